"""Describes a call of any host's tool in the terms that `tenfour who` and `tenfour tail` show."""

import os
from collections.abc import Mapping
from typing import Any

from tenfour.config import limits
from tenfour.core.agents.activity import ToolUse
from tenfour.guards.parsers import patches
from tenfour.hosts.host_spec import Host
from tenfour.structs import as_text


def describe(host: Host, tool: str, arguments: Mapping[str, Any], folder: str) -> ToolUse:
    """Say what a call does. A path inside `folder` is given relative to it."""
    given = {name: value for name, value in arguments.items() if isinstance(value, str)}
    if (reader := host.read_tools.get(tool)) and (path := given.get(reader.path)):
        return ToolUse("read", relative(path, folder), relative(path, folder))
    if spec := host.guarded_tools.get(tool):
        if command := given.get(spec.command):
            return ToolUse("run", command)
        files = [given[spec.path]] if given.get(spec.path) else patches.paths(given.get(spec.patch, ""))
        if files:
            return editing(files, folder)
    listed = ", ".join(f"{name}: {as_text(value)}" for name, value in arguments.items())
    return ToolUse("other", f"{tool} ({listed})" if listed else tool)


def editing(files: list[str], folder: str) -> ToolUse:
    shown = limits.abridge([relative(file, folder) for file in files], ", ")
    return ToolUse("edit", shown, shown)


def relative(path: str, folder: str) -> str:
    return path.removeprefix(os.path.join(folder, "")) if folder else path
