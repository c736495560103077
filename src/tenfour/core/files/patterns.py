r"""Decides which paths a pattern covers, and whether two could cover the same path. It does no I/O.

    *  ?               any run of characters, or any one, within a segment; dots too
    **                 as a whole segment, any number of segments; so `src/**` covers `src` itself
    [abc] [a-z] [!x]   one character of a set
    {a,b}              either alternative
    \x                 the character x

Brackets and braces also stand for themselves, so `app/[id]/*.tsx` covers the Next.js route.

Nothing is implied about what lies beneath a match: a folder is written `folder/**`. Otherwise `**/*.py`
and `**/*.md` would overlap at `x.py/y.md`. Absolute and relative patterns never meet.
"""

import re
from collections.abc import Callable, Iterable, Iterator, Sequence
from functools import lru_cache
from itertools import product, takewhile
from operator import eq
from typing import NamedTuple, TypeAlias, TypeVar

from tenfour.errors import Invalid

MAX_LENGTH = 4096
MAX_ALTERNATIVES = 128  # that braces may expand to
MAX_CHARACTERS = 16_384  # in all of those alternatives
MAX_EXACT_WORK = 400_000  # the two patterns' lengths, with braces expanded, multiplied
CHEAP_LENGTH = 400
CHEAP_INTRICATE = 16  # patterns with brackets or braces, in one list

# These are compiled on first use, since every command imports this module.
_SPECIAL = r"[\\*?\[\]{}]"
_ESCAPED = r"\\([^/])"
_CHARACTER = r"(?s)\\?."
_SET_OR_CHARACTER = r"(?s)\[[!^]?+\]?+(?:\\.|[^\\\]])*+\]|\\?."
_BRACE_TOKEN = r"(?s)\\.?|[{,}]|[^\\{,}]+"
_RANGE = r"(?s)\\?(.)(?:-\\?(.))?"


class _Set(NamedTuple):
    ranges: tuple[tuple[int, int], ...]
    negated: bool

    def holds(self, code: int) -> bool:
        return any(low <= code <= high for low, high in self.ranges) != self.negated

    def edges(self) -> set[int]:
        """Return every character at which a run of members could start."""
        return {0}.union(*((low, high + 1) for low, high in self.ranges))


# A pattern is a row of segments, and a segment is a row of atoms. In both, None is the star.
_Item = TypeVar("_Item")
_Atom: TypeAlias = str | _Set
_Segments: TypeAlias = tuple[str | None, ...]
_Atoms: TypeAlias = tuple[_Atom | None, ...]

_WILDCARDS = {"*": None, "?": _Set((), negated=True)}


def escape(path: str) -> str:
    """Return the pattern that covers exactly this path."""
    return re.sub(_SPECIAL, r"\\\g<0>", path)


def unescape(pattern: str) -> str:
    """Return the pattern without its escapes, for display."""
    return re.sub(_ESCAPED, r"\1", pattern)


def is_glob(segment: str) -> bool:
    """Return whether a segment, or a whole pattern, can match more than one spelling."""
    first, *others = _alternatives(segment)
    return bool(others) or not all(isinstance(atom, str) for atom in _all_atoms(first, absolute=False))


def covers(pattern: str, path: str) -> bool:
    return overlap(pattern, escape(path))


def overlap(a: str, b: str) -> bool:
    """Return whether some path is covered by both.

    It errs only towards True: over names that no file can have, as `.?` and `?.` share `..`, and for a pair
    so large that only their anchors are compared.
    """
    if _size(a) * _size(b) > MAX_EXACT_WORK:
        (start_a, end_a), (start_b, end_b) = anchors(a), anchors(b)
        return _starts_agree(start_a, start_b, eq) and _starts_agree(end_a[::-1], end_b[::-1], eq)
    pairs = product(_alternatives(a), _alternatives(b))
    return a.startswith("/") == b.startswith("/") and any(_rows_meet(x, y, _segments_meet) for x, y in pairs)


def anchors(pattern: str) -> tuple[str, str]:
    """Return text that every covered path starts with, and text that it ends with. The two may overlap."""
    rows = [list(_all_atoms(segments, pattern.startswith("/"))) for segments in _alternatives(pattern)]
    return _common_start(rows), _common_start([row[::-1] for row in rows])[::-1]


def simplify_costly(given: Iterable[str]) -> Iterator[str]:
    """Yield each pattern or, for one that would be slow to compare, the folder that holds all it covers.

    This is for another machine's patterns, which are compared under the write lock and only ever warn.
    """
    intricate = 0
    for pattern in given:
        is_intricate = not {"[", "{"}.isdisjoint(re.sub(_ESCAPED, "", pattern))
        intricate += is_intricate
        if len(pattern) > CHEAP_LENGTH or (is_intricate and intricate > CHEAP_INTRICATE):
            start = re.split(_SPECIAL, pattern[:CHEAP_LENGTH], maxsplit=1)[0]
            yield start.rpartition("/")[0] + "/**"
        else:
            yield pattern


def _size(pattern: str) -> int:
    return sum(len(segment or "**") + 1 for segments in _alternatives(pattern) for segment in segments)


def _common_start(rows: list[list[_Atom | None]]) -> str:
    columns = zip(*rows, strict=False)
    shared = takewhile(lambda column: isinstance(column[0], str) and len(set(column)) == 1, columns)
    return "".join(str(column[0]) for column in shared)


def _all_atoms(segments: _Segments, absolute: bool) -> Iterator[_Atom | None]:
    """Yield a whole pattern as atoms. The slashes beside `**` are left out, since it may match nothing."""
    needs_slash = absolute
    for segment in segments:
        if segment is None:
            yield None
        else:
            if needs_slash:
                yield "/"
            yield from _readings(segment)[0]
        needs_slash = segment is not None


@lru_cache(maxsize=1024)
def _alternatives(pattern: str) -> tuple[_Segments, ...]:
    if len(pattern) > 2 * MAX_LENGTH or len(unescape(pattern)) > MAX_LENGTH:
        raise Invalid(f"A path or pattern may have at most {MAX_LENGTH:,} characters. Use a shorter one.")
    return tuple(
        tuple(None if segment == "**" else segment for segment in alternative.split("/") if segment)
        for alternative in expand_braces(pattern, keep_spelling=True)
    )


@lru_cache(maxsize=4096)
def _readings(segment: str) -> tuple[_Atoms, ...]:
    """Return the segment with its brackets read as sets and then, if that differs, as plain characters."""
    readings = (tuple(map(_atom, re.findall(lexer, segment))) for lexer in (_SET_OR_CHARACTER, _CHARACTER))
    return tuple(dict.fromkeys(readings))


def _atom(token: str) -> _Atom | None:
    if token == "[" or not token.startswith("["):
        return _WILDCARDS.get(token, token[-1])
    negated = token[1] in "!^"
    members = re.findall(_RANGE, token[2:-1] if negated else token[1:-1])
    return _Set(tuple((ord(low), ord(high or low)) for low, high in members), negated)


@lru_cache(maxsize=4096)
def _segments_meet(a: str, b: str) -> bool:
    return a == b or any(_rows_meet(x, y, _atoms_meet) for x, y in product(_readings(a), _readings(b)))


@lru_cache(maxsize=4096)
def _atoms_meet(a: _Atom, b: _Atom) -> bool:
    if isinstance(a, str):
        return a == b if isinstance(b, str) else b.holds(ord(a))
    if isinstance(b, str):
        return a.holds(ord(b))
    return any(a.holds(code) and b.holds(code) for code in a.edges() | b.edges())


def _rows_meet(
    a: Sequence[_Item | None], b: Sequence[_Item | None], meet: Callable[[_Item, _Item], bool]
) -> bool:
    """Return whether one sequence could match both rows, where a star matches any run of items."""
    if None not in b:
        return _matches(a, b, meet)
    if None not in a:
        return _matches(b, a, meet)
    # Each row's stars can swallow the other's middle, so only the ends have to agree.
    return _starts_agree(a, b, meet) and _starts_agree(a[::-1], b[::-1], meet)


def _starts_agree(
    a: Sequence[_Item | None], b: Sequence[_Item | None], meet: Callable[[_Item, _Item], bool]
) -> bool:
    for x, y in zip(a, b, strict=False):
        if x is None or y is None:
            break
        if not meet(x, y):
            return False
    return True


def _matches(
    row: Sequence[_Item | None], starless: Sequence[_Item | None], meet: Callable[[_Item, _Item], bool]
) -> bool:
    """Match a row against one with no star. Stretching only the latest star keeps the time quadratic."""
    items = [item for item in starless if item is not None]
    here = there = 0
    retry: tuple[int, int] | None = None
    while there < len(items):
        if here < len(row) and row[here] is None:
            here += 1
            retry = here, there
        elif here < len(row) and (item := row[here]) is not None and meet(item, items[there]):
            here, there = here + 1, there + 1
        elif retry:
            here, there = retry = retry[0], retry[1] + 1
        else:
            return False
    return all(item is None for item in row[here:])


def expand_braces(text: str, *, keep_spelling: bool = False) -> list[str]:
    """Expand `a.{js,ts}` to `a.js` and `a.ts`. With `keep_spelling`, a group also stands for itself."""
    tokens: list[str] = re.findall(_BRACE_TOKEN, text)
    punctuation = _brace_punctuation(tokens)
    if not punctuation:
        return [text]
    current = [""]
    groups: list[tuple[int, list[str], list[str]]] = []  # where it opens, what precedes it, its choices
    for index, token in enumerate(tokens):
        if index not in punctuation:
            current = [head + token for head in current]
        elif token == "{":
            groups.append((index, current, []))
            current = [""]
        else:
            start, heads, choices = groups[-1]
            choices += current
            current = [""]
            _check_expansion_size(choices)
            if token == "}":
                groups.pop()
                if keep_spelling and not groups:
                    choices.append("".join(tokens[start : index + 1]))
                current = [head + choice for head in heads for choice in choices]
        _check_expansion_size(current)
    return current


def _brace_punctuation(tokens: list[str]) -> set[int]:
    """Return the positions of the braces and commas of real groups: those that close, and hold a comma."""
    found: set[int] = set()
    unclosed: list[list[int]] = []
    for index, token in enumerate(tokens):
        if token == "{":
            unclosed.append([index])
        elif token == "," and unclosed:
            unclosed[-1].append(index)
        elif token == "}" and unclosed and len(marks := unclosed.pop()) > 1:
            found.update(marks, [index])
    return found


def _check_expansion_size(alternatives: list[str]) -> None:
    if len(alternatives) > MAX_ALTERNATIVES or sum(map(len, alternatives)) > MAX_CHARACTERS:
        raise Invalid(
            f"Braces may expand to at most {MAX_ALTERNATIVES} alternatives and {MAX_CHARACTERS:,} characters."
            " Use a wildcard, or name the paths separately."
        )
