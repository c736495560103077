"""Connects Claude Code, through its hooks, its inbox socket and `tenfour mcp`.

Hooks bring the mail and run the guards. The MCP server offers the tools. An idle session is woken by a fixed
prompt, which is sent to the socket that Claude Code names in its hooks' environment.

With no such socket, as on Bedrock or Vertex, mail arrives with the next turn. A version that does not know
one of `EVENTS` warns of it at launch. One that is too old to set the variables in `_is_parent` is served as a
plain MCP client.
"""

import os
from collections.abc import Iterator
from contextlib import suppress
from pathlib import Path
from typing import TYPE_CHECKING

from tenfour.guards.reads import ReadSpec
from tenfour.guards.tool_specs import ToolSpec
from tenfour.hosts import host_files
from tenfour.hosts.host_spec import RENAME_BY_TOOL, Host, SetupScope

if TYPE_CHECKING:
    from tenfour.hosts.setup.install_items import InstallItem

EVENTS = (
    "SessionStart",
    "UserPromptSubmit",
    "PreToolUse",
    "PermissionRequest",
    "Notification",
    "PostToolBatch",
    "Stop",
    "StopFailure",
    "Interrupt",
    "SubagentStart",
    "SubagentStop",
    "SessionEnd",
)


def _folder() -> Path:
    return Path(os.environ.get("CLAUDE_CONFIG_DIR") or "~/.claude").expanduser()


def _install_items(scope: SetupScope) -> Iterator["InstallItem"]:
    from tenfour.hosts.setup import install_items

    if scope.project:
        settings, servers = scope.project / ".claude/settings.local.json", scope.project / ".mcp.json"
    else:
        settings = _folder() / "settings.json"
        servers = (_folder() if os.environ.get("CLAUDE_CONFIG_DIR") else Path.home()) / ".claude.json"
    yield from install_items.hooks(settings, "claude", EVENTS)
    yield install_items.mcp_server(servers, "mcpServers", "claude")


def _problems(project: Path) -> Iterator[str]:
    return host_files.disabled_hooks([_folder() / "settings.json", *project.glob(".claude/settings*.json")])


def _is_parent(process_id: int) -> bool:
    """Say whether the process is Claude Code, and not Copilot CLI, Cursor or another that runs its hooks.

    Those set none of its variables. Claude Code gives its conversation's id to hooks and servers, and its pid
    to hooks and shells. So a program started from one of those shells has both, and passes them on unchanged.
    """
    pid, conversation = os.environ.get("CLAUDE_PID"), os.environ.get("CLAUDE_CODE_SESSION_ID")
    if pid is None:
        return bool(conversation)
    if pid == str(process_id):
        return True

    import psutil

    with suppress(psutil.Error):
        variables = psutil.Process(process_id).environ()
        return conversation not in (None, variables.get("CLAUDE_CODE_SESSION_ID"))
    return False


HOST = Host(
    "claude",
    guarded_tools={
        "Write": ToolSpec(path="file_path", content="content"),
        "Edit": ToolSpec(path="file_path"),
        "NotebookEdit": ToolSpec(path="notebook_path"),
        "Bash": ToolSpec(command="command", detached="run_in_background"),
        "PowerShell": ToolSpec(command="command", detached="run_in_background", languages=("powershell",)),
        "Monitor": ToolSpec(command="command", always_detached=True),
        "ExitWorktree": ToolSpec(actions={"remove": "git worktree remove ."}),
    },
    read_tools={"Read": ReadSpec(path="file_path", default_limit=2_000)},
    question_tools=["AskUserQuestion"],
    settings_folder=_folder,
    install_items=_install_items,
    problems=_problems,
    advice=[
        "Restart Claude Code. It asks before each peer_* tool until you allow mcp__tenfour in /permissions. "
        "After `setup --project`, it first asks whether to use the tenfour server."
    ],
    has_hook_commands=True,
    is_parent=_is_parent,
    rename_hint=RENAME_BY_TOOL,
)
