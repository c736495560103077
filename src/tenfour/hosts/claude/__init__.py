"""Claude Code, through its hooks, its inbox socket and `tenfour mcp`."""

import json
import os
from collections.abc import Iterator
from contextlib import suppress
from importlib import import_module
from pathlib import Path

from tenfour.guards.shapes import Shape
from tenfour.hosts.host import BY_TOOL, Host, Scope
from tenfour.hosts.setup import pieces

EVENTS = (
    *("SessionStart", "UserPromptSubmit", "PreToolUse", "PostToolBatch", "Stop", "StopFailure", "Interrupt"),
    *("SubagentStart", "SubagentStop", "SessionEnd"),
)


def _folder() -> Path:
    return Path(os.environ.get("CLAUDE_CONFIG_DIR") or "~/.claude").expanduser()


def _pieces(scope: Scope) -> Iterator[pieces.Piece]:
    if scope.project:
        settings, servers = scope.project / ".claude/settings.local.json", scope.project / ".mcp.json"
    else:
        settings = _folder() / "settings.json"
        servers = (_folder() if os.environ.get("CLAUDE_CONFIG_DIR") else Path.home()) / ".claude.json"
    yield from pieces.hooks(settings, "claude", EVENTS)
    yield pieces.mcp_server(servers, "mcpServers", "claude")


def _faults(project: Path) -> Iterator[str]:
    for file in (_folder() / "settings.json", *project.glob(".claude/settings*.json")):
        with suppress(OSError, ValueError, AttributeError):
            if json.loads(file.read_bytes()).get("disableAllHooks"):
                yield f"{file} sets disableAllHooks, so no mail arrives and nothing is guarded. Remove that."


HOST = Host(
    "claude",
    shapes={
        "Write": Shape(path="file_path"),
        "Edit": Shape(path="file_path"),
        "NotebookEdit": Shape(path="notebook_path"),
        "Bash": Shape(command="command", detached="run_in_background"),
    },
    folder=_folder,
    pieces=_pieces,
    faults=_faults,
    advice=[
        "Restart Claude Code. It asks before each peer_* tool until you allow mcp__tenfour in /permissions, "
        "and in a project it first asks whether to use the tenfour server."
    ],
    hooked=lambda: import_module("tenfour.hosts.claude.desk").ClaudeDesk,
    naming=BY_TOOL,
)
