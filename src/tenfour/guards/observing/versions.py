"""Compares and merges versions of a text file, line by line. It does no I/O."""

from difflib import SequenceMatcher
from typing import NamedTuple

DIFF_CHARACTERS = 2_500
LINE_CHARACTERS = 200
CONTEXT_LINES = 2
COMPARED_LINES = 5_000  # Matching is quadratic at worst, so a longer stretch counts as replaced whole.


class Hunk(NamedTuple):
    """Lines that take the place of those from `start` up to `end`."""

    start: int
    end: int
    lines: list[bytes]


def is_binary(content: bytes) -> bool:
    return b"\0" in content


def unified_diff(old: bytes, new: bytes) -> str:
    """Return the start of the difference between two versions, in the manner of `diff -u`."""
    if is_binary(old) or is_binary(new):
        return f"(binary: {len(old):,} bytes before, and {len(new):,} after)"
    base = old.splitlines(keepends=True)
    hunks = _hunks(base, new.splitlines(keepends=True))
    shown: list[str] = []
    room, shown_to = DIFF_CHARACTERS, 0
    for hunk, next_start in zip(hunks, [*(each.start for each in hunks[1:]), len(base)], strict=False):
        start = max(hunk.start - CONTEXT_LINES, shown_to)
        if start > shown_to or not shown:
            shown.append(f"@@ line {start + 1} @@")
        shown_to = min(hunk.end + CONTEXT_LINES, next_start)
        parts = [
            (" ", base[start : hunk.start]),
            ("-", base[hunk.start : hunk.end]),
            ("+", hunk.lines),
            (" ", base[hunk.end : shown_to]),
        ]
        for sign, lines in parts:
            for line in lines:
                text = line.decode(errors="replace").rstrip("\r\n")
                if len(text) > LINE_CHARACTERS:
                    text = f"{text[:LINE_CHARACTERS]} [...]"
                room -= len(text) + 8  # A reader adds a margin to each line.
                if room < 0:
                    return "\n".join([*shown, "(The rest of the difference is left out.)"])
                shown.append(sign + text)
    return "\n".join(shown)


def undo(old: bytes, new: bytes, current: bytes) -> tuple[bytes, bool]:
    """Take the change from `old` to `new` out of `current`. Return the result, and whether it is clean.

    Where both touch the same lines, both are kept, between conflict markers. Unlike in git, changes to
    neighbouring lines do not conflict.
    """
    base = new.splitlines(keepends=True)
    undoing = _hunks(base, old.splitlines(keepends=True))
    since = _hunks(base, current.splitlines(keepends=True))
    newline = b"\r\n" if b"\r\n" in old else b"\n"
    merged: list[bytes] = []
    position, is_clean = 0, True
    for start, end, undone, written in _overlapping(undoing, since):
        merged += base[position:start]
        position = end
        recovered, kept = _applied(base, start, end, undone), _applied(base, start, end, written)
        if not undone or recovered == kept:
            merged += kept
        elif not written:
            merged += recovered
        else:
            is_clean = False
            merged += [
                b"<<<<<<< recovered",
                *recovered,
                b"=======",
                *kept,
                b">>>>>>> written since" + newline,
            ]
    merged += base[position:]
    # What was a file's last line may have no line ending, and need not be the last any more.
    ended = [line if line.endswith((b"\n", b"\r")) else line + newline for line in merged[:-1]]
    return b"".join(ended + merged[-1:]), is_clean


def _hunks(old: list[bytes], new: list[bytes]) -> list[Hunk]:
    start, old_end, new_end = 0, len(old), len(new)
    while start < min(old_end, new_end) and old[start] == new[start]:
        start += 1
    while start < min(old_end, new_end) and old[old_end - 1] == new[new_end - 1]:
        old_end, new_end = old_end - 1, new_end - 1
    if max(old_end, new_end) - start > COMPARED_LINES:
        return [Hunk(start, old_end, new[start:new_end])]
    steps = SequenceMatcher(None, old[start:old_end], new[start:new_end]).get_opcodes()
    return [
        Hunk(start + old_from, start + old_to, new[start + new_from : start + new_to])
        for kind, old_from, old_to, new_from, new_to in steps
        if kind != "equal"
    ]


def _overlapping(ours: list[Hunk], theirs: list[Hunk]) -> list[tuple[int, int, list[Hunk], list[Hunk]]]:
    """Group the hunks that share a line or insert at one place. Return each group's range and both sides."""
    groups: list[tuple[int, int, list[Hunk], list[Hunk]]] = []
    for hunk, is_ours in sorted([(each, True) for each in ours] + [(each, False) for each in theirs]):
        if groups and (hunk.start < groups[-1][1] or groups[-1][:2] == (hunk.start, hunk.end)):
            start, end, our_side, their_side = groups.pop()
        else:
            start, end, our_side, their_side = hunk.start, hunk.end, [], []
        (our_side if is_ours else their_side).append(hunk)
        groups.append((start, max(end, hunk.end), our_side, their_side))
    return groups


def _applied(base: list[bytes], start: int, end: int, hunks: list[Hunk]) -> list[bytes]:
    lines = []
    for hunk in hunks:
        lines += base[start : hunk.start] + hunk.lines
        start = hunk.end
    return lines + base[start:end]
