"""A hook's way to its hook server over a named pipe, with a shell between the host and the relay."""

import json
import shutil
import sys

import pytest

from tenfour.errors import TenfourError
from tenfour.hosts.setup import command_lines
from tests.rig.sealed import IS_WINE, PATH
from tests.rig.waiting import eventually

HOST = """
import json, subprocess, sys
for line in sys.stdin.buffer:
    done = subprocess.run(sys.argv[1:], input=line, capture_output=True)
    print(json.dumps([done.returncode, done.stdout.decode(), done.stderr.decode()]))
"""


def through_cmd(host):
    """Wine has neither Git Bash nor PowerShell."""
    return ["cmd", "/c", sys.executable, *command_lines.RELAY_FLAGS.split(), str(command_lines.RELAY), host]


def through_its_own_shell(host):
    try:
        shell, *flags = command_lines.hook_shell(host)
    except TenfourError:
        shell = "sh"
    if not (found := shutil.which(shell, path=PATH)) or IS_WINE:
        pytest.skip(f"needs {shell}, which Wine lacks")
    return [found, *flags, command_lines.hook_command(host)]


@pytest.mark.parametrize("command", [through_cmd, through_its_own_shell])
@pytest.mark.parametrize("name", ["claude", "codex"])
def test_hooks_bring_mail_guard_files_and_end_with_their_host(run, alice, shop, home, name, command):
    host = run.script(HOST, *command(name), TENFOUR_AS="worker", CLAUDE_CODE_SESSION_ID="s")

    def fire(event, **fields):
        print(
            json.dumps({"hook_event_name": event, "session_id": "s", "cwd": str(shop), **fields}),
            file=host.stdin,
            flush=True,
        )
        status, output, errors = json.loads(host.stdout.readline())
        assert (status, errors) == (0, "")
        return json.loads(output or "{}")

    assert "This session is worker" in fire("SessionStart")["systemMessage"]
    alice.send("worker", "héllo"), alice.reserve("src/db.py")
    assert (
        "héllo" in fire("UserPromptSubmit", prompt="x" * 200_000)["hookSpecificOutput"]["additionalContext"]
    )
    reply = fire("PreToolUse", tool_name="Bash", tool_use_id="1", tool_input={"command": "rm SRC/db.py"})
    assert reply["hookSpecificOutput"]["permissionDecision"] == "deny"
    host.kill()
    eventually(lambda: [path.name for path in home.glob("hosts/*")] == ["start.lock"])
    assert ("worker", "offline") in [(agent.name, agent.state) for agent in alice.who()]


def test_a_tool_call_reaches_the_hook_server_and_a_waiting_one_can_be_cancelled(run, alice, user):
    server = run.start("mcp", "--host", "claude", TENFOUR_AS="worker", CLAUDE_CODE_SESSION_ID="s")

    def say(**message):
        print(json.dumps({"jsonrpc": "2.0", **message}), file=server.stdin, flush=True)

    hello = {
        "protocolVersion": "2025-06-18",
        "capabilities": {},
        "clientInfo": {"name": "test", "version": "1"},
    }
    say(id=1, method="initialize", params=hello)
    assert "result" in json.loads(server.stdout.readline())
    say(method="notifications/initialized")
    alice.reserve("a.txt")
    say(
        id=2,
        method="tools/call",
        params={"name": "peer_reserve", "arguments": {"paths": [str(user / "a.txt")], "wait": 200}},
    )
    eventually(lambda: any(each.queued for each in alice.reservations()))
    say(method="notifications/cancelled", params={"requestId": 2})
    eventually(lambda: len(alice.reservations()) == 1)
    say(id=3, method="tools/call", params={"name": "peer_list_agents", "arguments": {}})
    assert "alice" in next(line for line in server.stdout if json.loads(line).get("id") == 3)
