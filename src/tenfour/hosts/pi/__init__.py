"""Connects pi, through the extension in this folder.

The extension runs `tenfour serve --stdio` as its child, and calls the methods in `hosts.plugin_methods`.
"""

import os
import re
import unicodedata
from pathlib import Path

from tenfour.guards.reads import ReadSpec
from tenfour.guards.tool_specs import ToolSpec
from tenfour.hosts.host_spec import Host, SetupScope
from tenfour.hosts.setup.install_items import NAME, PluginFolder


def _folder() -> Path:
    return Path(os.environ.get("PI_CODING_AGENT_DIR") or "~/.pi/agent").expanduser()


def _install_items(scope: SetupScope) -> list[PluginFolder]:
    settings = scope.project / ".pi" if scope.project else _folder()
    return [PluginFolder(settings / "extensions" / NAME, Path(__file__).with_name("extension"))]


def _written_paths(path: str) -> list[str]:
    """Return the files that `write` may take a path to mean.

    From 1.11 pi takes it as it is. Earlier versions drop a leading @, and make every space a plain one.
    """
    from urllib.request import url2pathname  # Slow to import.

    older = re.sub("[\u00a0\u2000-\u200a\u202f\u205f\u3000]", " ", path.removeprefix("@"))
    return [
        url2pathname(re.sub("^file://(localhost)?", "", each)) if each.startswith("file://") else each
        for each in dict.fromkeys([path, older])
    ]


def _edited_paths(path: str) -> list[str]:
    """Return the files that `edit` may mean. If none has the typed name, it tries macOS's spellings."""
    found = []
    for written in _written_paths(path):
        found.append(re.sub(r"(?i) ([AP]M\.)", "\u202f\\1", written))
        for form in (written, unicodedata.normalize("NFD", written)):
            found += [form, form.replace("'", "\u2019")]
    return list(dict.fromkeys(found))


HOST = Host(
    "pi",
    guarded_tools={
        "write": ToolSpec(path="path", content="content", spellings=_written_paths),
        "edit": ToolSpec(path="path", spellings=_edited_paths),
        "bash": ToolSpec(command="command"),
        "powershell": ToolSpec(command="command", languages=("powershell",)),
    },
    read_tools={"read": ReadSpec(path="path", default_limit=2_000)},
    settings_folder=_folder,
    install_items=_install_items,
    advice=["Start `pi`, and type /peers. It loads a project's extensions only once you trust the project."],
)
