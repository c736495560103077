"""Copilot CLI and Cursor run the hooks and servers in Claude Code's settings. They are not Claude Code."""

import json
import os

import pytest
from mcp import Client, StdioServerParameters

# It stands between the test and the hook, as a host does.
HOST = """
import subprocess, sys
for line in sys.stdin:
    subprocess.run(sys.argv[1], shell=True, input=line, text=True, check=True)
"""
# What a program has that was started from a shell of Claude Code's.
INHERITED = {"CLAUDECODE": "1", "CLAUDE_PID": str(os.getppid()), "CLAUDE_CODE_SESSION_ID": "outer"}


def copilot_events(folder):
    """As Copilot CLI 1.0.102 sent them. Its only variable of Claude Code's is CLAUDE_PROJECT_DIR."""
    common = {"session_id": "e55853b8", "timestamp": "2026-12-29T09:42:48.191Z", "cwd": folder}
    write = {"tool_name": "Write", "tool_input": {"path": f"{folder}/src/db.py", "file_text": "x"}}
    return [
        {"hook_event_name": "SessionStart", **common, "source": "new", "initial_prompt": "go on"},
        {"hook_event_name": "UserPromptSubmit", **common, "prompt": "go on"},
        {"hook_event_name": "PreToolUse", **common, **write},
        {"hook_event_name": "Stop", **common, "transcript_path": "events.jsonl", "stop_reason": "end_turn"},
    ]


def cursor_events(folder):
    """As users of Cursor's CLI have reported it."""
    ids = {"conversation_id": "c", "generation_id": "g", "session_id": "c"}
    return [
        {
            "hook_event_name": "sessionStart",
            **ids,
            "cursor_version": "2026.08.11",
            "workspace_roots": [folder],
        }
    ]


@pytest.fixture
def project(run, user, shop):
    (user / ".claude").mkdir()
    run("setup", "claude", "--project", cwd=shop)
    return shop


@pytest.mark.parametrize(
    ("events", "inherited"),
    [(copilot_events, {}), (copilot_events, INHERITED), (cursor_events, {})],
    ids=["copilot", "copilot under claude", "cursor"],
)
def test_its_hooks_start_no_session_and_take_no_mail(run, project, alice, events, inherited):
    run("--as", "guest", "me")
    sent = alice.send("guest", "hello")
    hooks = json.loads((project / ".claude/settings.local.json").read_text())["hooks"]
    command = hooks["SessionStart"][0]["hooks"][0]["command"]
    host = run.script(HOST, command, TENFOUR_AS="guest", CLAUDE_PROJECT_DIR=str(project), **inherited)
    output, _ = host.communicate("".join(f"{json.dumps(event)}\n" for event in events(str(project))))
    assert (host.returncode, output) == (0, "")
    assert "claude" not in [agent.host for agent in alice.who(all=True)]
    assert alice.show(sent.id).receipts[0].state == "queued"


@pytest.fixture
def anyio_backend():
    return "asyncio"


@pytest.mark.anyio
@pytest.mark.parametrize("inherited", [{}, INHERITED], ids=["alone", "under claude"])
async def test_its_server_lists_it_as_an_unguarded_mcp_client(project, alice, inherited):
    entry = json.loads((project / ".mcp.json").read_text())["mcpServers"]["tenfour"]
    server = StdioServerParameters(
        command="sh",  # It stays as the server's parent, with the variables that the host would have.
        args=["-c", '"$@"; exit', "host", entry["command"], *entry["args"]],
        env=dict(os.environ) | {"COPILOT_AGENT_SESSION_ID": "e55853b8"} | inherited,
    )
    async with Client(server) as guest:
        assert not (await guest.call_tool("peer_list_agents", {})).is_error
        others = [(agent.host, agent.unguarded) for agent in alice.who() if agent.name != "alice"]
        assert others == [("mcp", True)]
