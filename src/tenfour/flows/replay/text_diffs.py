"""Shows how two texts differ, by words or by lines, in bounded time and space.

Comparing takes quadratic time, so what the texts share is skipped, and the library is given one window of
words or lines at a time. Changes are found only as they are shown, so the limit on output limits the work.
"""

import re
from collections.abc import Iterator
from itertools import accumulate, chain, islice
from typing import NamedTuple

from rapidfuzz.distance import Indel, Levenshtein, Postfix, Prefix

WINDOW = 10_000
ANCHOR = 8  # So many equal words or lines in a row are taken for the same place in both texts.
CONTEXT_WORDS, CONTEXT_LINES = 8, 3
CONTEXT_CHARACTERS = 200
MORE = "… more differences are not shown"
LONGEST_WORD = 40  # Text whose words are longer, on average, is not parted by spaces.
SAMPLE = 2_000
_BLOCK = 1 << 16


class _Unit(NamedTuple):
    pattern: re.Pattern[str]
    separators: str


_WORDS = _Unit(re.compile(r"\S+\s*|\s+"), " \n\t")
# A run of letters, or any other character. Thai, Chinese and Japanese put no spaces between words.
_PIECES = _Unit(re.compile(r"[^\W\u0e00-\u0eff\u2e80-\u9fff]+|.", re.DOTALL), ",")
_LINES = _Unit(re.compile(r"[^\n]*\n"), "\n")


class _Change(NamedTuple):
    """The offsets of a stretch of the old text, and of what replaces it in the new."""

    old_start: int
    old_end: int
    new_start: int
    new_end: int


def _changes(old: str, new: str, unit: _Unit) -> Iterator[_Change]:
    i = j = 0
    while True:
        shared = _shared_length(old, i, new, j)
        if i + shared == len(old) and j + shared == len(new):
            return
        skipped = _start_of_unit(old, i, i + shared, unit) - i
        found = _next_changes(old, i + skipped, new, j + skipped, unit)
        yield from found
        i, j = found[-1].old_end, found[-1].new_end


def _start_of_unit(text: str, first: int, end: int, unit: _Unit) -> int:
    """Return where the last word or line before `end` starts, so that a window begins at a difference."""
    start = max(first, *(text.rfind(each, first, end) + 1 for each in unit.separators))
    if (found := unit.pattern.match(text, start)) and found.end() < end:  # Other characters part them here.
        *_, last = unit.pattern.finditer(text, max(start, end - CONTEXT_CHARACTERS), end)
        return last.start()
    return start


def _shared_length(old: str, i: int, new: str, j: int) -> int:
    length, step = 0, _BLOCK
    while step == _BLOCK:
        step = Prefix.similarity(old[i + length : i + length + _BLOCK], new[j + length : j + length + _BLOCK])
        length += step
    return length


def _next_changes(old: str, i: int, new: str, j: int, unit: _Unit) -> list[_Change]:
    """Return the changes in the window that starts at these offsets, where the texts differ."""
    one = [found[0] for found in islice(unit.pattern.finditer(old, i), WINDOW)]
    other = [found[0] for found in islice(unit.pattern.finditer(new, j), WINDOW)]
    old_at, new_at = list(accumulate(map(len, one), initial=i)), list(accumulate(map(len, other), initial=j))
    # The first replaces a word where it stands, which reads better. The second may find more that is shared.
    blocks = Levenshtein.editops(one, other).as_matching_blocks()
    if 2 * sum(block.size for block in blocks) < Indel.similarity(one, other):
        blocks = Indel.editops(one, other).as_matching_blocks()
    if old_at[-1] < len(old) or new_at[-1] < len(new):
        # What follows the last sure match may belong with text beyond the window.
        anchors = [index for index, block in enumerate(blocks) if block.size >= ANCHOR and block.a + block.b]
        if anchors:
            blocks = blocks[: anchors[-1] + 1]
        elif skipped := _long_change(old, old_at, new, new_at, unit):
            return [skipped]
    found, a, b = [], 0, 0
    for block in blocks:
        if (block.a, block.b) != (a, b):
            found.append(_Change(old_at[a], old_at[block.a], new_at[b], new_at[block.b]))
        a, b = block.a + block.size, block.b + block.size
    return found


def _long_change(old: str, old_at: list[int], new: str, new_at: list[int], unit: _Unit) -> _Change | None:
    """Find a change that is longer than a window, by looking for the middle of each window further on."""
    i, j = old_at[0], new_at[0]
    places = []
    if (place := _find_middle(old, old_at, new, j)) is not None:
        places.append(place)
    if (place := _find_middle(new, new_at, old, i)) is not None:
        places.append((place[1], place[0]))
    if not places:
        return None
    old_end, new_end = min(places, key=sum)
    shared = Postfix.similarity(old[i:old_end], new[j:new_end])
    starts = ((old, old_end - shared, i), (new, new_end - shared, j))
    if all(start == first or text[start - 1] in unit.separators for text, start, first in starts):
        return _Change(i, old_end - shared, j, new_end - shared)
    ends = (old.find(each, old_end - shared, old_end) for each in unit.separators)
    if not (ends_of_units := [end + 1 for end in ends if end >= 0]):
        return None
    back = old_end - min(ends_of_units)
    return _Change(i, old_end - back, j, new_end - back)


def _find_middle(text: str, offsets: list[int], other: str, start: int) -> tuple[int, int] | None:
    """Return where the middle of a window is in its own text, and in the other."""
    middle = offsets[len(offsets) // 2 :][: ANCHOR + 1]
    if len(middle) <= ANCHOR or (found := other.find(text[middle[0] : middle[-1]], start)) < 0:
        return None
    return middle[0], found


def _word_changes(old: str, new: str) -> Iterator[_Change]:
    return chain.from_iterable(_narrowed(old, new, change) for change in _changes(old, new, _WORDS))


def _narrowed(old: str, new: str, change: _Change) -> Iterator[_Change]:
    """Yield the changes within one, if it is a slight edit of text without spaces, such as compact JSON."""
    i, j = change.old_start, change.new_start
    removed, added = old[i : change.old_end], new[j : change.new_end]
    one, other = removed[:SAMPLE], added[:SAMPLE]
    has_spaces = len(one) <= LONGEST_WORD * len(one.split())
    if has_spaces or Indel.normalized_similarity(*map(_PIECES.pattern.findall, (one, other))) < 0.7:
        yield change
        return
    for part in _changes(removed, added, _PIECES):
        yield _Change(i + part.old_start, i + part.old_end, j + part.new_start, j + part.new_end)


def _clipped(text: str, room: int) -> str:
    if len(text) <= room + 50:
        return text
    half = room // 2
    return f"{text[:half]} … {len(text) - 2 * half:,} characters … {text[-half:]}"


def by_words(old: str, new: str, room: int) -> str:
    """Show the difference as `git diff --word-diff` does, in about `room` characters."""
    shown, position = "", 0
    for change in _word_changes(old, new):
        if len(shown) > room:
            return f"{shown}\n{MORE}"
        removed, added = old[change.old_start : change.old_end], new[change.new_start : change.new_end]
        head, tail = _shared_ends(removed, added)
        shown += _context(old[position : change.old_start + head])
        if gone := removed[head : len(removed) - tail]:
            shown += f"[-{_clipped(gone, room // 4)}-]"
        if come := added[head : len(added) - tail]:
            shown += f"{{+{_clipped(come, room // 4)}+}}"
        position = change.old_end - tail
    return shown + _context(old[position:])


def _shared_ends(removed: str, added: str) -> tuple[int, int]:
    """Count the characters at each end of a change that need no mark. A short word is marked whole."""
    head = Prefix.similarity(removed, added)
    if head < CONTEXT_CHARACTERS:
        is_whole_word = not (removed[head : head + 1] + added[head : head + 1]).strip()
        if not is_whole_word:
            head = max(removed.rfind(each, 0, head) + 1 for each in _WORDS.separators)
    tail = Postfix.similarity(removed[head:], added[head:])
    if tail < CONTEXT_CHARACTERS:
        tail = min(tail, len(removed) - len(removed.rstrip()))
    return head, tail


def _context(same: str) -> str:
    """Keep a few words at each end of a stretch that did not change."""
    first = "".join(_WORDS.pattern.findall(same[:CONTEXT_CHARACTERS])[:CONTEXT_WORDS])
    last = "".join(_WORDS.pattern.findall(same[-CONTEXT_CHARACTERS:])[-CONTEXT_WORDS:])
    if 2 * len(same) <= 3 * (len(first) + len(last)):
        return same
    return f"{first.rstrip()} … {last}"


def by_lines(old: str, new: str, room: int) -> str:
    """Show the difference as the hunks of a unified diff, in about `room` characters."""
    old, new = f"{old}\n", f"{new}\n"
    hunks: list[_Hunk] = []
    position, old_line, new_line, used = 0, 1, 1, 0
    for change in _changes(old, new, _LINES):
        same = old[position : change.old_start]
        count = same.count("\n")
        if hunks and count <= 2 * CONTEXT_LINES and used <= room:
            hunks[-1].lines.extend(_context_lines(same.split("\n")[:-1]))
        else:
            if hunks:
                hunks[-1].lines.extend(_first_lines(same))
            if used > room:
                return "\n".join([*map(str, hunks), MORE])
            before = _context_lines(same.rsplit("\n", CONTEXT_LINES + 1)[-CONTEXT_LINES - 1 : -1])
            hunks.append(_Hunk(old_line + count - len(before), new_line + count - len(before), before))
        removed, added = old[change.old_start : change.old_end], new[change.new_start : change.new_end]
        shared = Prefix.similarity(removed, added)
        marked = [*_marked("-", removed, shared, room // 4), *_marked("+", added, shared, room // 4)]
        hunks[-1].lines.extend(marked)
        used += sum(map(len, marked)) + min(len(same), 2 * CONTEXT_LINES * CONTEXT_CHARACTERS)
        position = change.old_end
        old_line += count + removed.count("\n")
        new_line += count + added.count("\n")
    if hunks:
        hunks[-1].lines.extend(_first_lines(old[position:]))
    return "\n".join(map(str, hunks))


class _Hunk(NamedTuple):
    old_line: int
    new_line: int
    lines: list[str]

    def __str__(self) -> str:
        old_size = sum(not line.startswith("+") for line in self.lines)
        new_size = sum(not line.startswith("-") for line in self.lines)
        return "\n".join([f"@@ -{self.old_line},{old_size} +{self.new_line},{new_size} @@", *self.lines])


def _first_lines(same: str) -> list[str]:
    return _context_lines(same.split("\n", CONTEXT_LINES)[:-1])


def _context_lines(lines: list[str]) -> list[str]:
    return [f" {_clipped(line, 2 * CONTEXT_CHARACTERS)}" for line in lines]


def _marked(sign: str, stretch: str, shared: int, room: int) -> list[str]:
    """Put the sign before each line. A long line is shown from near its first difference, at `shared`."""
    if len(stretch) > room and shared > CONTEXT_CHARACTERS:
        stretch = f"… {stretch[shared - CONTEXT_CHARACTERS :]}"
    return [sign + line for line in _clipped(stretch, room).split("\n")[:-1]]
