"""Works out which lines of a file a tool call shows to the model.

Hosts cut long results, so each read counts only as far as every host is sure to show it.
"""

import os
import re
from collections.abc import Mapping
from typing import Any, NamedTuple

from tenfour.guards.tool_specs import ToolSpec, host_path
from tenfour.structs import Struct

TOOL_BYTES = 30_000
SHELL_BYTES = 9_000

_FILE = r"""(?P<path>'[^'\0]+'|"[^"$`\\\0]+"|[\w./~@+,:=-]+)"""
_LINES = r"""sed -n ['"]?(?P<first>\d{1,9}),(?P<last>\d{1,9}|\$)p['"]?"""
_SHOWS_A_FILE = rf"(?:cat|cat -n|nl -ba|Get-Content|{_LINES}) +{_FILE}"


class FileRead(NamedTuple):
    path: str
    first_line: int
    """Lines count from 1."""
    most_lines: int | None
    most_bytes: int

    def lines_shown(self, lines: list[bytes]) -> range:
        """Return the numbers of the lines that this read shows, of a file that has these."""
        room, end = self.most_bytes, self.first_line
        for line in lines[self.first_line - 1 :][: self.most_lines]:
            room -= len(line)
            if room < 0:
                break
            end += 1
        return range(self.first_line, end)


class ReadSpec(Struct):
    """Describes a host's tool that reads a file, from the line `offset` on and for `limit` lines."""

    path: str
    """The name of the argument that holds the file."""
    default_limit: int
    most_bytes: int = TOOL_BYTES
    """How much it shows before it cuts its result short."""

    @property
    def arguments(self) -> list[str]:
        return [self.path, "offset", "limit"]


def of_call(
    spec: ReadSpec | ToolSpec, arguments: Mapping[str, Any], folder: str, mounts: Mapping[str, str] | None
) -> FileRead | None:
    """Return what a read tool shows, or a shell command that does nothing but print one file."""
    if isinstance(spec, ReadSpec):
        read = FileRead(
            path=str(arguments.get(spec.path)),
            first_line=_number(arguments.get("offset")) or 1,
            most_lines=min(_number(arguments.get("limit")) or spec.default_limit, 2_000),
            most_bytes=spec.most_bytes,
        )
    else:
        found = re.fullmatch(_SHOWS_A_FILE, str(arguments.get(spec.command)).strip())
        if not found or spec.is_detached(arguments):
            return None
        folder = spec.working_folder(arguments, folder)
        first, last = _number(found["first"]) or 1, _number(found["last"])
        read = FileRead(
            path=found["path"].strip("'\""),
            first_line=first,
            most_lines=max(last - first + 1, 1) if last else None,
            most_bytes=SHELL_BYTES,
        )
    if not (folder + read.path).isprintable():
        return None
    path = host_path(os.path.join(folder, os.path.expanduser(read.path)), mounts)
    return read._replace(path=path) if path else None


def _number(value: object) -> int:
    """Return an argument as a whole number, or 0 if it is none. Some plugins pass every argument as text."""
    return int(str(value)) if re.fullmatch("[0-9]{1,9}", str(value)) else 0
