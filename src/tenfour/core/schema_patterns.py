"""Compiles a JSON Schema's patterns for the `regex` library, whose matches take a time limit.

A pattern means what it means to Python's `re`.
"""

import re
from functools import lru_cache
from re import _parser  # type: ignore[attr-defined]
from typing import Any

import regex

LONGEST_EXPANSION = 10_000

# Each is plain text to `re` and syntax to `regex`: a brace that holds no count (a fuzzy match), a colon after
# a bracket (a POSIX class), and unusual white space (skipped in verbose mode).
_AMBIGUOUS = re.compile(r"(?P<escape>\\N\{|\\.)|\{(?![0-9]*,?[0-9]*\})|(?<=\[):|[^\S \t\n\r\f\v]", re.DOTALL)


@lru_cache(maxsize=128)
def compile_pattern(pattern: str) -> "regex.Pattern[str]":
    """Raise ValueError, with the reason, if the pattern cannot be used."""
    try:
        # The library copies a repeated part once for each repeat, and its time limit does not cover that.
        if _expanded_size(_parser.parse(pattern)) > LONGEST_EXPANSION + 4 * len(pattern):
            raise ValueError(
                f"its repeats come to over {LONGEST_EXPANSION:,} characters; use minLength for a long text"
            )
        escaped = _AMBIGUOUS.sub(lambda found: found["escape"] or f"\\{found[0]}", pattern)
        return regex.compile(escaped, regex.VERSION0, cache_pattern=False)
    except (re.error, regex.error, OverflowError, RecursionError) as error:
        raise ValueError(str(error)) from None


def _expanded_size(node: Any) -> int:
    """Count the parts of a parsed pattern, with each repeat written out as often as it must match."""
    if isinstance(node, _parser.SubPattern):
        size = 0
        for code, argument in node:
            if code in (_parser.MAX_REPEAT, _parser.MIN_REPEAT, _parser.POSSESSIVE_REPEAT):
                least, _, part = argument
                size += (least + 1) * _expanded_size(part)
            else:
                size += _expanded_size(argument)
            size += 1
        return size
    if isinstance(node, tuple | list):
        return sum(_expanded_size(each) for each in node)
    return 0
