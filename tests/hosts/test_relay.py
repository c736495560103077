"""The hook command, run as a host runs it. Whatever is wrong, it exits 0 and blocks nothing."""

import json
import subprocess
import sys

import pytest

from tenfour.hosts.setup.command_lines import hook_command
from tests.rig.waiting import eventually

HOST = """
import json, subprocess, sys
for line in sys.stdin:
    done = subprocess.run(sys.argv[1], shell=True, input=line, capture_output=True, text=True)
    print(json.dumps([done.returncode, done.stdout, done.stderr]))
"""


@pytest.fixture
def start(run, user):
    """Starts a process that runs hooks. Returns it, and a function that fires one and gives the reply."""

    def start(command=hook_command("claude"), **env):  # noqa: B008
        host = run.script(HOST, command, **{"CLAUDE_CODE_SESSION_ID": "s"} | env)

        def fire(name, **fields):
            event = {"hook_event_name": name, "session_id": "s", "cwd": str(user), **fields}
            print(json.dumps(event) if name else "{not json", file=host.stdin, flush=True)
            status, output, errors = json.loads(host.stdout.readline())
            assert (status, errors) == (0, "")
            return json.loads(output or "{}")

        return host, fire

    return start


WRITE = {"tool_name": "Write", "tool_use_id": "1", "tool_input": {"file_path": "mine.txt"}}


def test_the_hook_server_serves_a_home_with_a_long_path_and_ends_with_its_host(start, user):
    home = user / ("deep" * 40)
    host, fire = start(TENFOUR_HOME=str(home))
    assert "This session is" in fire("SessionStart")["systemMessage"]
    assert fire("PreToolUse", **WRITE) == {}
    host.kill(), host.wait()
    eventually(lambda: [path.name for path in home.glob("hosts/*")] == ["start.lock"])
    assert list(home.glob("lives/*")) == []


@pytest.mark.parametrize("fault", ["missing", "damaged", "a file", "bad settings"])
def test_a_broken_tenfour_is_mentioned_at_most_once(start, home, fault):
    command = hook_command("claude")
    if fault == "missing":
        command = command.replace("relay.py", "gone.py")
    elif fault == "a file":
        home.write_text("")
    else:
        home.mkdir()
        (home / ("tenfour.db" if fault == "damaged" else "config.toml")).write_text("junk" * 100)
    _, fire = start(command)
    assert ("systemMessage" in fire("SessionStart")) == (fault != "missing")
    assert fire("PreToolUse", **WRITE) == fire("Stop") == {}


def test_a_locked_store_holds_up_one_hook_and_blocks_none(start, alice):
    _, fire = start()
    fire("SessionStart")
    with alice._hub.write():
        assert list(fire("PreToolUse", **WRITE)) == ["systemMessage"]
        assert fire("PreToolUse", **WRITE) == {}


def test_an_event_that_makes_no_sense_blocks_nothing(start):
    _, fire = start()
    assert fire(None) == {}
    assert "hookSpecificOutput" not in fire("PreToolUse", tool_name="Write")


def test_the_relay_imports_nothing_slow():
    relay = hook_command("claude").split()[6]
    script = f"import sys; exec(open({relay!r}).read(), {{'__name__': ''}}); print(*sys.modules)"
    loaded = subprocess.check_output([sys.executable, "-I", "-S", "-c", script], text=True).split()
    assert not {"json", "re", "socket", "subprocess", "typing", "tenfour"} & set(loaded)
