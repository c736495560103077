"""Connects GitHub Copilot CLI, through its hooks, its sessions' event logs, an extension and `tenfour mcp`.

Hooks bring the mail and run the guards. The MCP server offers the tools. The event log tells what no hook
does. The extension wakes a session and ends its turn, but Copilot loads it only in its experimental mode.
"""

import os
from collections.abc import Iterator
from pathlib import Path

from tenfour.guards.reads import ReadSpec
from tenfour.guards.tool_specs import ToolSpec
from tenfour.hosts import host_files
from tenfour.hosts.host_spec import RENAME_BY_TOOL, Host, SetupScope
from tenfour.hosts.setup import install_items
from tenfour.hosts.setup.install_items import NAME

# An event that is spelled with a capital comes in Claude Code's format, which gives several tools one name.
EVENTS = (
    "SessionStart",
    "UserPromptSubmit",
    "preToolUse",
    "preMcpToolCall",
    "postToolUse",
    "postToolUseFailure",
    "Stop",
    "SubagentStop",
    "SessionEnd",
)
HOOKS_FILE = f"hooks/{NAME}.json"


def folder() -> Path:
    return Path(os.environ.get("COPILOT_HOME") or "~/.copilot").expanduser()


def _install_items(scope: SetupScope) -> Iterator[install_items.InstallItem]:
    settings = scope.project / ".github" if scope.project else folder()
    servers = settings / ("mcp.json" if scope.project else "mcp-config.json")
    yield from install_items.hooks(settings / HOOKS_FILE, "copilot", EVENTS)
    yield install_items.mcp_server(servers, "mcpServers", "copilot", allows_comments=True)
    yield install_items.PluginFolder(settings / "extensions" / NAME, Path(__file__).with_name("extension"))


def _problems(project: Path) -> Iterator[str]:
    files = [folder() / "settings.json", *project.glob(".github/copilot/settings*.json")]
    return host_files.disabled_hooks(files)


def will_run_hooks(project: Path) -> bool:
    """Say whether the settings hold our hooks. None runs before the first prompt, to show that they do."""
    is_set_up = any((each / HOOKS_FILE).exists() for each in (folder(), project / ".github"))
    return is_set_up and not any(_problems(project))


def _is_parent(process_id: int) -> bool:
    """Say whether the process is Copilot CLI, and not an editor that reads its hooks.

    It tells its children the id of its first process, which may have started a second to do the work.
    """
    first = os.environ.get("COPILOT_LOADER_PID")
    if str(process_id) in (first, os.environ.get("COPILOT_EXTENSION_PARENT_PID")):
        return True

    import psutil

    return "COPILOT_SUPERVISED" in os.environ and str(psutil.Process(process_id).ppid()) == first


HOST = Host(
    "copilot",
    guarded_tools={
        "create": ToolSpec(path="path", content="file_text"),
        "edit": ToolSpec(path="path"),
        "apply_patch": ToolSpec(patch="input"),
        "bash": ToolSpec(command="command", detached="detach"),
        "powershell": ToolSpec(command="command", detached="detach", languages=("powershell",)),
    },
    read_tools={"view": ReadSpec(path="path", default_limit=2_000, most_bytes=20_000)},
    question_tools=["ask_user"],
    settings_folder=folder,
    install_items=_install_items,
    problems=_problems,
    advice=[
        "Restart Copilot CLI. It asks before a peer_* tool until you allow it. Mail wakes it only if you "
        "turn on its experimental mode, which loads extensions. Otherwise mail arrives with your next turn."
    ],
    has_hook_commands=True,
    is_parent=_is_parent,
    starts_others_servers=True,
    rename_hint=RENAME_BY_TOOL,
)
