"""A tool call over MCP, and a hook, get a reply whatever goes wrong behind them."""

import json
import os
import sys

import psutil
import pytest

from tenfour.hosts.setup.command_lines import hook_command
from tests.rig import faults
from tests.rig.mcp_client import Mcp
from tests.rig.needs import need_posix
from tests.rig.waiting import eventually

pytestmark = pytest.mark.timeout(120)

IMPATIENT = """
import sys
from tenfour.__main__ import main
from tenfour.hosts import relay
relay.TIMEOUT_SECONDS = 0.5
sys.exit(main())
"""
RELAY = """
import sys
from tenfour.hosts import relay
relay.TIMEOUT_SECONDS = float(sys.argv.pop())
relay.main()
"""
# A host that runs one hook, and then the rest of its arguments. Its hook server ends with it.
HOST = """
import subprocess, sys
hook, event, *command = sys.argv[1:]
subprocess.run(hook, shell=True, input=event.encode(), stdout=subprocess.DEVNULL if command else None)
if command:
    subprocess.run(command)
"""


def hook_server_in(home):
    def found():
        return [
            each
            for each in psutil.process_iter(["cmdline", "cwd"])
            if "tenfour.hosts.hook_server" in (each.info["cmdline"] or ())
            and each.info["cwd"] == str(home / "hosts")
        ]

    return eventually(found)[0]


@pytest.fixture
def hosted(run, home, user):
    """Starts `tenfour mcp --host claude` by this command. Gives its client, and its session's hook server."""
    need_posix("signals")

    def hosted(*command):
        start = json.dumps({"hook_event_name": "SessionStart", "session_id": "s", "cwd": str(user)})
        mcp = [*command, "mcp", "--host", "claude"]
        client = Mcp(run.script(HOST, hook_command("claude"), start, *mcp, CLAUDE_CODE_SESSION_ID="s"))
        eventually(lambda: not client.call("peer_list_agents")[0])  # An impatient one may give up at first.
        return client, hook_server_in(home)

    return hosted


def test_a_flow_that_is_a_symlink_loop_gets_a_clear_error(run, user):
    need_posix("symbolic links")
    (user / "loop").symlink_to("loop")
    is_error, text = Mcp(run.start("mcp")).call("peer_flow", flow="loop")
    assert is_error
    assert "loop of symbolic links" in text


def test_a_tool_that_crashes_gets_an_error_and_the_server_goes_on(run, user, home):
    client = Mcp(run.start("mcp", **faults.faulty(user)))
    for kind in faults.KINDS:
        is_error, text = client.call("peer_profile", role=f"raise {kind}")
        assert is_error
        assert f"failed unexpectedly ({kind})" in text
        assert f"A tool call failed: {kind} at " in faults.log_of(home)
    assert faults.SECRET not in faults.log_of(home)
    assert "role: tests" in client.call("peer_profile", role="tests")[1]


def test_many_waiting_calls_do_not_hold_up_another(run):
    client = Mcp(run.start("mcp", "--as", "guest"))
    for _ in range(45):
        client.begin("peer_read_inbox", wait=200)
    assert "role: tests" in client.call("peer_profile", role="tests")[1]


def test_a_call_fails_when_its_hook_server_is_killed_and_the_next_starts_another(
    hosted, run, alice, shop, home
):
    client, server = hosted(run.program)
    alice.reserve("src")
    client.begin("peer_reserve", paths=[str(shop / "src")], wait=200)
    eventually(lambda: len(alice.reservations()) == 2)
    server.kill()
    assert "helper process has stopped" in client.reply()[1]
    assert "no reply from the hook server" in faults.log_of(home)
    assert "helper process" not in client.call("peer_list_agents")[1]


def test_a_call_fails_when_its_hook_server_is_frozen(hosted, closing):
    client, server = hosted(sys.executable, "-c", IMPATIENT)
    server.suspend()
    closing.callback(server.kill)
    is_error, text = client.call("peer_list_agents")
    assert is_error
    assert "does not answer" in text


@pytest.mark.parametrize(("host", "field"), [("claude", "systemMessage"), ("copilot", "message")])
def test_the_user_is_told_when_a_frozen_hook_server_leaves_a_tool_unchecked(run, home, closing, host, field):
    need_posix("signals")

    def hook(seconds):
        process = run.script(RELAY, host, str(os.getpid()), str(seconds))
        return process.communicate(json.dumps({"hook_event_name": "PreToolUse"}))[0]

    hook(60)
    server = hook_server_in(home)
    closing.callback(server.kill)
    server.suspend()
    assert "went on without mail and guards" in json.loads(hook(0.5))[field]


def test_a_hook_whose_event_crashes_the_hook_server_is_answered_and_logged(run, home):
    need_posix("a shell")
    reply = json.loads(
        run.script(HOST, hook_command("claude"), "[" * 100_000, CLAUDE_CODE_SESSION_ID="s").stdout.read()
    )
    assert "failed unexpectedly (RecursionError)" in reply["systemMessage"]
    assert "ERROR hook-server[" in faults.log_of(home)
