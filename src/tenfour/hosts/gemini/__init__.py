"""Connects Gemini CLI, through its hooks and `tenfour mcp`.

Hooks bring the mail and run the guards. The MCP server offers the tools. Gemini CLI has no supported way to
start a turn from outside, so an idle session gets its mail with its next turn.
"""

import sys
from collections.abc import Iterator
from dataclasses import replace
from pathlib import Path
from typing import TYPE_CHECKING

from tenfour.guards.reads import ReadSpec
from tenfour.guards.tool_specs import ToolSpec
from tenfour.hosts.gemini import settings_files
from tenfour.hosts.host_files import read_settings
from tenfour.hosts.host_spec import RENAME_BY_TOOL, Host, SetupScope

if TYPE_CHECKING:
    from tenfour.hosts.setup.install_items import InstallItem

EVENTS = (
    "SessionStart",
    "BeforeAgent",
    "BeforeTool",
    "Notification",
    "AfterTool",
    "AfterAgent",
    "SessionEnd",
)


def _install_items(scope: SetupScope) -> Iterator["InstallItem"]:
    from tenfour.hosts.setup import install_items

    file = (scope.project / ".gemini" if scope.project else settings_files.folder()) / "settings.json"
    for hook in install_items.hooks(file, "gemini", EVENTS, allows_comments=True):
        yield replace(hook, has_name=True)
    yield install_items.mcp_server(file, "mcpServers", "gemini", allows_comments=True)


def _problems(project: Path) -> Iterator[str]:
    for file in (settings_files.folder() / "settings.json", project / ".gemini/settings.json"):
        if read_settings(file, "hooksConfig").get("enabled") is False:
            yield f"{file} turns hooksConfig off, so no mail arrives and nothing is guarded. Remove that."
    if settings_files.trust_in(project) is False:
        yield f"it runs no hook or server in {project}, which is untrusted. Change that with /permissions."


def _spellings(path: str) -> list[str]:
    """Return the files that a path may mean. A leading @ is dropped unless such a file exists."""
    return [path, path[1:].lstrip("/\\")] if path.startswith("@") else [path]


HOST = Host(
    "gemini",
    guarded_tools={
        "write_file": ToolSpec(path="file_path", content="content", spellings=_spellings),
        "replace": ToolSpec(path="file_path", spellings=_spellings),
        "run_shell_command": ToolSpec(
            command="command",
            folder="dir_path",
            detached="is_background",
            languages=("powershell",) if sys.platform == "win32" else ("bash",),
        ),
    },
    read_tools={"read_file": ReadSpec(path="file_path", default_limit=2_000)},
    question_tools=["ask_user"],
    settings_folder=settings_files.folder,
    install_items=_install_items,
    problems=_problems,
    advice=[
        "Restart Gemini CLI. It runs Tenfour only in trusted folders, and asks before each peer_* tool "
        "until you allow the server's tools. It cannot be woken, so mail arrives with its next turn."
    ],
    has_hook_commands=True,
    rename_hint=RENAME_BY_TOOL,
)
