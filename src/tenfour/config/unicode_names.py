"""Unicode's rules for names that are not ASCII: which characters they may hold, and which look alike.

The rules are those of UAX 31 and UTS 39. Import this only for such a name, since it loads their data.
"""

import json
import re
import unicodedata
from bisect import bisect
from functools import lru_cache
from itertools import groupby
from pathlib import Path

MOST_MARKS = 4

_DATA = json.loads(Path(__file__).with_suffix(".json").read_bytes())
_RANGES: list[tuple[int, int, str]] = _DATA["ranges"]
_PROTOTYPES = str.maketrans(_DATA["prototypes"])
_HIDDEN_DOT = re.compile("(?<=[ijl])\u0307")  # It falls on the letter's own dot or stem.
_LIKE_LATIN = {"Cyrl", "Grek"}
# These are written without spaces between words or, as Korean is, with endings attached to a name.
_UNSPACED = {"Hani", "Hira", "Kana", "Hang", "Bopo", "Thai", "Laoo", "Khmr", "Mymr", "Tibt"}


def _scripts(character: str) -> set[str] | None:
    """Return the scripts that use a character, which are none if any may. None means that no name has it."""
    code = ord(character)
    first, last, scripts = _RANGES[bisect(_RANGES, code, key=lambda each: each[0]) - 1]
    return set(scripts.split()) if first <= code <= last else None


def is_allowed(character: str) -> bool:
    return _scripts(character) is not None


def _is_mark(character: str) -> bool:
    return unicodedata.category(character).startswith("M")


def is_unspaced(character: str) -> bool:
    """Return whether a word may start or end at this character with no space beside it."""
    scripts = _scripts(character)
    return bool(scripts and scripts & _UNSPACED and "Latn" not in scripts)


def fault(name: str) -> str | None:
    """Say what keeps text in NFC from being a name, if anything does."""
    if odd := next((each for each in name if not is_allowed(each)), None):
        return f"It holds {_describe(odd)}."
    if not (name[0].isalnum() or name[0] == "_"):
        return f"It starts with {_describe(name[0])}."
    base, marks = "", ""
    for character in unicodedata.normalize("NFD", name):
        if not _is_mark(character):
            base, marks = character, ""
            continue
        scripts = _scripts(character)
        if not base.isalpha() or (scripts and scripts.isdisjoint(_scripts(base) or scripts)):
            return f"It has {_describe(character)} where that does not belong."
        if unicodedata.category(character) == "Mn":
            if character in marks or len(marks) == MOST_MARKS:
                return f"It stacks {_describe(character)} on other marks."
            marks += character
    return None


def _describe(character: str) -> str:
    return f"U+{ord(character):04X} {unicodedata.name(character, '')}".rstrip()


def mixes_scripts(name: str) -> bool:
    """Return whether a word of a name is in several scripts, other than Latin and one that is unlike it.

    That is the level that UTS 39 calls moderately restrictive. Japanese and Korean each count as one script.
    """
    for word in re.split("[-._/]", name):
        used = [scripts for scripts in map(_scripts, word) if scripts]
        others = [scripts for scripts in used if "Latn" not in scripts]
        if others:
            shared = set.intersection(*others)
            if not (shared if len(others) == len(used) else shared - _LIKE_LATIN):
                return True
    return False


@lru_cache(maxsize=4096)
def appearances(name: str) -> frozenset[str]:
    """Return the ways that a name can look. Two names look alike if they share one.

    Its owner may write it in either case, and right-to-left letters are not shown in the order that they
    are stored in.
    """
    found = set()
    for spelling in {name, name.lower(), name.upper()}:
        runs = [(is_reversed, _skeleton(_skeleton(run).casefold())) for is_reversed, run in _runs(spelling)]
        found.add("".join(run[::-1] if is_reversed else run for is_reversed, run in runs))
        if reversed_runs := [run for is_reversed, run in runs if is_reversed]:
            # Where the other runs fall among these depends on the text around the name.
            others = sorted(run for is_reversed, run in runs if not is_reversed)
            found.add(f"{' '.join(reversed_runs)} | {' '.join(others)}")
    return frozenset(found)


def _runs(name: str) -> list[tuple[bool, str]]:
    """Split a name where its direction changes. Give each part with whether it runs from right to left."""
    if name.isascii():
        return [(False, name)]
    runs: list[tuple[bool, str]] = []
    for character in name:
        is_reversed = unicodedata.bidirectional(character) in ("R", "AL")
        if runs and (runs[-1][0] == is_reversed or _is_mark(character)):
            runs[-1] = (runs[-1][0], runs[-1][1] + character)
        else:
            runs.append((is_reversed, character))
    return runs


def _skeleton(text: str) -> str:
    """Replace each character with the one that stands for all that look like it (UTS 39, section 4)."""
    mapped = unicodedata.normalize("NFD", text).translate(_PROTOTYPES)
    decomposed = _HIDDEN_DOT.sub("", unicodedata.normalize("NFD", mapped))
    if decomposed.isascii():
        return decomposed
    # The marks on one letter can look the same in any order, as a Thai vowel and tone do.
    groups = groupby(decomposed, _is_mark)
    return "".join("".join(sorted(group) if are_marks else group) for are_marks, group in groups)
