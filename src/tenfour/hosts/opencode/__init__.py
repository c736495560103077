"""Connects OpenCode, through the plugin in this folder.

OpenCode runs a server and a window in separate threads, and each loads plugins of its own. The server's half
runs `tenfour serve --stdio` as its child, and calls the methods in `hosts.plugin_methods`. The window's half
tells it which conversation is on the screen, and shows its notices.

A wake uses the OpenCode agent and model of the conversation on the screen, so plan mode stays on. On the home
screen it starts a conversation, with those of the last prompt or the command line. A conversation that is
prompted while another's turn is still running is a subagent for that turn.
"""

import os
from pathlib import Path

from tenfour.guards.reads import ReadSpec
from tenfour.guards.tool_specs import ToolSpec
from tenfour.hosts.host_spec import RENAME_BY_TOOL, Host, SetupScope
from tenfour.hosts.setup.install_items import NAME, InstallItem, ListEntry, PluginFile, PluginFolder

_PLUGIN = Path(__file__).with_name("plugin")
_STDIO_CLIENT = Path(__file__).parents[1] / "pi/extension/child.js"


def _folder() -> Path:
    return Path(os.environ.get("XDG_CONFIG_HOME") or Path.home() / ".config", "opencode")


def _install_items(scope: SetupScope) -> list[InstallItem]:
    settings = scope.project / ".opencode" if scope.project else _folder()
    return [
        PluginFolder(settings / NAME, _PLUGIN, shared_files=[_STDIO_CLIENT]),
        PluginFile(
            settings / "plugins" / f"{NAME}.js", f'export {{ default }} from "../{NAME}/server.js";\n'
        ),
        # A new tui.json would keep OpenCode from moving the user's theme and keys there. It reads both files.
        ListEntry(settings / "tui.jsonc", ["plugin"], item=f"./{NAME}/window.js", allows_comments=True),
    ]


HOST = Host(
    "opencode",
    guarded_tools={
        "write": ToolSpec(path="filePath", content="content"),
        "edit": ToolSpec(path="filePath"),
        "apply_patch": ToolSpec(patch="patchText"),
        "bash": ToolSpec(
            command="command",
            folder="workdir",
            languages=("bash", "powershell") if os.name == "nt" else ("bash",),
        ),
    },
    read_tools={"read": ReadSpec(path="filePath", default_limit=2_000)},
    question_tools=["question"],
    settings_folder=_folder,
    install_items=_install_items,
    advice=["Start `opencode`. Its last line says which agent it is."],
    rename_hint=RENAME_BY_TOOL,
)
