"""Lists the files named by a patch in the V4A format, which several hosts edit with."""

import re
from collections.abc import Iterator

_HEADER = re.compile(r"(\s*)\*\*\*\s*(?:(Add|Update|Delete|Move)\s+File|Move\s+to):(.*)")


def paths(patch: str) -> list[str]:
    """Return each file that is added, updated, deleted, moved or moved onto: once, in order, as spelled."""
    return list(dict.fromkeys(name for name, _ in _entries(patch)))


def replaced(patch: str) -> set[str]:
    """Return the files whose whole content is replaced or deleted."""
    return {name for name, is_replaced in _entries(patch) if is_replaced}


def _entries(patch: str) -> Iterator[tuple[str, bool]]:
    updating = False
    for line in patch.split("\n"):
        if not (header := _HEADER.match(line)):
            continue
        indent, action, rest = header.groups()
        # Codex accepts an indented header, except within an update, where the line is context.
        if indent and updating:
            continue
        updating = action in ("Update", None)
        if action == "Move":
            source, _, target = rest.partition("->")
            entries = [(source, False), (target, True)]
        else:
            entries = [(rest, action != "Update")]
        yield from ((name.strip(), is_replaced) for name, is_replaced in entries if name.strip())
