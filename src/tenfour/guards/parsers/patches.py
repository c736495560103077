"""Lists the files named by a patch in the V4A format, which several hosts edit with."""

import re

_HEADER = re.compile(r"(\s*)\*\*\*\s*(?:(Add|Update|Delete|Move)\s+File|Move\s+to):(.*)")


def paths(patch: str) -> list[str]:
    """Return each file that is added, updated, deleted, moved or moved onto: once, in order, as spelled."""
    names: list[str] = []
    updating = False
    for line in patch.split("\n"):
        if not (header := _HEADER.match(line)):
            continue
        indent, action, rest = header.groups()
        # Codex accepts an indented header, except within an update, where the line is context.
        if not (indent and updating):
            updating = action in ("Update", None)
            names += rest.split("->", 1) if action == "Move" else [rest]
    return list(dict.fromkeys(filter(None, map(str.strip, names))))
