"""Compiles the patterns of JSON Schemas for the `regex` library, which can stop a match at a time limit.

A pattern is ECMAScript with the `u` flag, as the standard asks, and is translated. One that only Python can
read, such as `(?i)yes`, means what it does to `re`: stored runs and Python programs' schemas hold those.
"""

import re
from collections.abc import Iterator
from dataclasses import dataclass
from functools import lru_cache
from re import _parser  # type: ignore[attr-defined]
from typing import Any

import regex

LONGEST_EXPANSION = 10_000

_ESCAPE = r"""\\(?: [pP]\{[\w=]+\} | u\{[0-9a-fA-F]{1,8}\} | u[dD][89abAB]\w\w\\u[dD][c-fC-F]\w\w
    | u[0-9a-fA-F]{4} | x[0-9a-fA-F]{2} | c[A-Za-z] | 0[0-9]? | . )"""
_MEMBER = re.compile(f"{_ESCAPE} | .", re.VERBOSE | re.DOTALL)
_TOKEN = re.compile(
    rf"""(?P<set> \[ (?: \\. | [^\]\\] )*+ \] )
    | (?P<capture> \(\?<(?P<name>[\w$]+)> | \((?!\?) )
    | (?P<group> \(\?(?: -?i: | [:=!] | <[=!] ) )
    | (?P<repeat> (?: [*+?] | \{{(?P<least>[0-9]+)(?:,[0-9]*)?\}} ) \?? )
    | (?P<reference> \\(?P<number>[1-9][0-9]*) | \\k<(?P<target>[\w$]+)> )
    | (?P<other> \{{, | {_ESCAPE} | . )""",
    re.VERBOSE | re.DOTALL,
)
_WORD = "[0-9A-Z_a-z]"
_OUTSIDE_SETS = {
    "^": r"\A",
    "$": r"\Z",
    "|": "|",
    ".": r"[^\n\r\u2028\u2029]",
    r"\b": f"(?:(?<={_WORD})(?!{_WORD})|(?<!{_WORD})(?={_WORD}))",
    r"\B": f"(?:(?<={_WORD})(?={_WORD})|(?<!{_WORD})(?!{_WORD}))",
}
_CLASSES = {
    r"\d": "0-9",
    r"\D": r"\x00-\x2f\x3a-\U0010ffff",
    r"\w": "0-9A-Z_a-z",
    r"\W": r"\x00-\x2f\x3a-\x40\x5b-\x5e\x60\x7b-\U0010ffff",
    r"\s": r"\t-\r\p{Zs}\u2028\u2029\ufeff",
    r"\S": r"\x00-\x08\x0e-\x1f\x21-\x9f\xa1-\u167f\u1681-\u1fff\u200b-\u2027\u202a-\u202e"
    r"\u2030-\u205e\u2060-\u2fff\u3001-\ufefe\uff00-\U0010ffff",
}
_CONTROLS = {"b": 8, "t": 9, "n": 10, "v": 11, "f": 12, "r": 13, "0": 0}

# Each is plain text to `re` and syntax to `regex`: a brace that holds no count (a fuzzy match), a colon after
# a bracket (a POSIX class), and unusual white space (skipped in verbose mode).
_AMBIGUOUS = re.compile(r"(?P<escape>\\N\{|\\.)|\{(?![0-9]*,?[0-9]*\})|(?<=\[):|[^\S \t\n\r\f\v]", re.DOTALL)


@lru_cache(maxsize=128)
def compile_pattern(pattern: str, *, as_python: bool = False) -> "regex.Pattern[str]":
    """Compile a schema's pattern. Raise ValueError, with the reason, if it cannot be used."""
    try:
        try:
            translated, size = _from_python(pattern) if as_python else _from_ecmascript(pattern)
        except ValueError:
            translated, size = _from_python(pattern)
        # The library copies a repeated part once for each repeat, and its time limit does not cover that.
        if size > LONGEST_EXPANSION + 4 * len(pattern):
            raise ValueError(
                f"its repeats come to over {LONGEST_EXPANSION:,} characters; use minLength for a long text"
            )
        return regex.compile(translated, regex.VERSION0, cache_pattern=False)
    except regex.error as error:  # Its position is one in the translation.
        raise ValueError(str(error).partition(" at position")[0]) from None
    except (re.error, OverflowError, RecursionError) as error:
        raise ValueError(str(error)) from None


@dataclass
class _OpenGroup:
    number: int | None
    """None if it captures nothing."""
    size: int = 1


def _from_ecmascript(pattern: str) -> tuple[str, int]:
    """Return the translation, and its size with each repeat written out as often as it must match."""
    tokens = list(_tokens(pattern))
    numbers = _group_numbers(tokens)
    parts: list[str] = []
    groups, captures, last_size = [_OpenGroup(None)], 0, 0
    for token in tokens:
        text, size = token[0], 1
        if token["capture"]:
            captures += 1
            groups.append(_OpenGroup(captures))
            text, size = "(", 0
        elif token["group"]:
            groups.append(_OpenGroup(None))
            size = 0
        elif text == ")" and len(groups) > 1:
            size = groups.pop().size
        elif token["repeat"]:
            if not last_size:
                raise ValueError("nothing to repeat")
            groups[-1].size += last_size * int(token["least"] or text.startswith("+"))
            size = 0
        elif token["reference"]:
            text = _reference(numbers.get(token["number"] or token["target"], []), groups)
            size = len(text)
        else:
            text, size = _atom(token)
        parts.append(text)
        groups[-1].size += size
        last_size = size
    if len(groups) > 1:
        raise ValueError("a group is not closed")
    return "".join(parts), groups[0].size


def _tokens(pattern: str) -> Iterator[re.Match[str]]:
    for token in _TOKEN.finditer(pattern):
        if token["other"] in ("(", "[", "]", "{,", "\\"):
            raise ValueError(f"{token[0]} is out of place")
        yield token


def _group_numbers(tokens: list[re.Match[str]]) -> dict[str, list[int]]:
    """Return the groups that each number and each name refers to. Alternatives may share a name."""
    numbers: dict[str, list[int]] = {}
    for number, capture in enumerate((each for each in tokens if each["capture"]), 1):
        numbers[str(number)] = [number]
        if capture["name"]:
            numbers.setdefault(capture["name"], []).append(number)
    return numbers


def _reference(numbers: list[int], groups: list[_OpenGroup]) -> str:
    """Translate a back reference. One to a group that has not matched yet matches the empty text."""
    if not numbers:
        raise ValueError("there is no such group")
    still_open = {group.number for group in groups}
    return "(?:" + "".join(rf"(?({n})\g<{n}>)" for n in numbers if n not in still_open) + ")"


def _atom(token: re.Match[str]) -> tuple[str, int]:
    text = token[0]
    if token["set"]:
        return _set(text[1:-1])
    if text == ")":
        raise ValueError("a group is not opened")
    return _OUTSIDE_SETS.get(text) or (f"[{_member(text)}]" if _is_class(text) else _member(text)), 1


def _set(inside: str) -> tuple[str, int]:
    negation = "^" if inside.startswith("^") else ""
    members = _MEMBER.findall(inside.removeprefix("^"))
    if not members:
        return "(?s:.)" if negation else "(?:(?!))", 1
    parts, index = [], 0
    while index < len(members):
        match members[index : index + 3]:
            case [low, "-", high] if not (_is_class(low) or _is_class(high)):
                parts.append(f"{_member(low)}-{_member(high)}")
                index += 3
            case _:
                parts.append(_member(members[index]))
                index += 1
    return f"[{negation}{''.join(parts)}]", len(parts)


def _is_class(member: str) -> bool:
    return member in _CLASSES or member.startswith((r"\p{", r"\P{"))


def _member(text: str) -> str:
    """Translate a character or a class of them, in a form that can stand inside brackets."""
    if _is_class(text):
        return _CLASSES.get(text, text)
    return rf"\U{_code_point(text):08x}"


def _code_point(text: str) -> int:
    if len(text) == 1:
        return ord(text)
    kind, rest = text[1], text[2:]
    if kind == "u" and "\\" in rest:
        return ord(bytes.fromhex(rest.replace(r"\u", "")).decode("utf-16-be"))
    if kind in "ux" and rest:
        return ord(chr(int(rest.strip("{}"), 16)))
    if kind == "c" and rest:
        return ord(rest) % 32
    if kind in _CONTROLS and not rest:
        return _CONTROLS[kind]
    if kind.isascii() and kind.isalnum():
        raise ValueError(f"{text} is no escape")
    return ord(kind)


def _from_python(pattern: str) -> tuple[str, int]:
    size = _expanded_size(_parser.parse(pattern))
    return _AMBIGUOUS.sub(lambda found: found["escape"] or f"\\{found[0]}", pattern), size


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
