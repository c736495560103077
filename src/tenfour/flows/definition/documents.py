"""Reads YAML 1.2 and JSON into plain values, within limits, and knows the line of each part."""

import json
import math
import re
from collections.abc import Callable, Iterator, Sequence
from dataclasses import dataclass
from pathlib import Path
from typing import Any

from ruamel.yaml import YAML, events
from ruamel.yaml.error import YAMLError

from tenfour.config import limits
from tenfour.errors import Invalid
from tenfour.system import filesystem

KeyPath = Sequence[str | int]

SUFFIXES = (".yaml", ".yml", ".json")

_WORDS = {"": None, "~": None, "null": None, "true": True, "false": False}
_NUMBER = re.compile(r"[-+]?(?:(?:0|[1-9][0-9]{0,99})(\.[0-9]*)?|(\.[0-9]+))([eE][-+]?[0-9]{1,2})?")
_FENCED = re.compile(r"```(?:json)?(.*)```", re.DOTALL | re.IGNORECASE)
_ODD_SPACE = re.compile(r"^ *(?:- *)?(?:[\w-]+:)?\xa0", re.MULTILINE)
_TOO_DEEP = f"it is over the limit of {limits.NESTING} levels of nesting. Flatten it"


@dataclass(frozen=True)
class Document:
    name: str
    value: Any
    text: str = ""
    """The file's text. It is empty for a document that comes from a record."""

    def error_at(self, place: KeyPath, message: str) -> Invalid:
        """Return an error that names the line of that key. Lines are found only now, as errors are rare."""
        line = 1
        try:
            tree = _YamlTree(self.text.replace("\t", " "), self.name)
            value = tree.value
            for key in place:
                line, value = tree.lines.get((id(value), key), line), value[key]
        except (Invalid, LookupError, TypeError):
            pass
        return Invalid(f"{self.name}:{line}: {message}" if self.text else f"{self.name}: {message}")


def read(file: Path, max_bytes: int = limits.FLOW_BYTES) -> Document:
    is_json = file.suffix.lower() == ".json"
    text = filesystem.read_text(file, max_bytes if is_json else limits.FLOW_BYTES)
    value = from_json(text, str(file)) if is_json else _YamlTree(text, str(file)).value
    return Document(str(file), value, text)


def read_object(
    given: str | dict[str, Any] | None, what: str, locate: Callable[[str], Path]
) -> dict[str, Any]:
    """Return the object that was given as it is, as JSON text, or as the name of a file."""
    found: Any = {} if given is None else given
    if isinstance(given, str):
        is_text = given.lstrip().startswith(("{", "["))
        found = from_json(given, f"--{what}") if is_text else read(locate(given), limits.OUTPUT_BYTES).value
    if not isinstance(found, dict):
        raise Invalid(f'The {what} is not an object. Write it as {{"name": "value"}}.')
    return found


def from_json(text: str, name: str, max_depth: int = limits.NESTING) -> Any:
    try:
        value = json.loads(text, object_pairs_hook=_unique, parse_constant=_finite, parse_float=_finite)
    except json.JSONDecodeError as error:
        raise Invalid(f"{name}:{error.lineno}: this is not JSON ({error.msg}). Correct it.") from None
    except ValueError as error:
        raise Invalid(f"{name}: {error}. Correct it.") from None
    except RecursionError:
        raise Invalid(f"{name}: {_TOO_DEEP}.") from None
    level = [value]
    for _ in range(max_depth):
        level = [part for each in level for part in _parts(each) if isinstance(part, dict | list)]
    if level:
        raise Invalid(f"{name}: {_TOO_DEEP}.")
    return value


def from_reply(reply: str, name: str = "The answer") -> Any:
    """Parse JSON as a model writes it, which may be inside a Markdown code fence."""
    fenced = _FENCED.fullmatch(reply := reply.removeprefix("\ufeff").strip())
    return from_json(fenced[1] if fenced else reply, name)


def _unique(pairs: list[tuple[str, Any]]) -> dict[str, Any]:
    found: dict[str, Any] = {}
    for key, value in pairs:
        if key in found:
            raise ValueError(f"the key {key!r:.40} appears twice")
        found[key] = value
    return found


def _finite(number: str) -> float:
    if not math.isfinite(value := float(number)):
        raise ValueError(f"{number:.40} is not a JSON number")
    return value


def _parts(value: Any) -> Any:
    return value.values() if isinstance(value, dict) else value if isinstance(value, list) else ()


class _YamlTree:
    """A value built from the parser's events, so that no tag makes an object and aliases count in full."""

    def __init__(self, text: str, name: str) -> None:
        self.lines: dict[tuple[int, str | int], int] = {}
        self.value: Any = None
        self._name = name
        self._anchors: dict[str, tuple[Any, int, int]] = {}
        self._size = self._deepest = 0
        self._events: Iterator[Any] = YAML(typ="safe", pure=True).parse(text)
        try:
            starts = (event for event in self._events if isinstance(event, events.NodeEvent))
            if first := next(starts, None):
                self.value = self._node(first, 0)
            if (second := next(starts, None)) and getattr(second, "value", None) != "":
                raise self._error_at(second, "a second document starts here. Keep one in each file")
        # It asserts on a %YAML version that it does not know, and trusts an escape to name a character.
        except (YAMLError, AssertionError, ValueError, OverflowError) as error:
            if odd := _ODD_SPACE.search(text):  # The parser trips over it only a line or more later.
                line = text.count("\n", 0, odd.end()) + 1
                raise Invalid(
                    f"{name}:{line}: YAML takes a no-break space for a letter. Type a plain one."
                ) from None
            mark = getattr(error, "problem_mark", None)
            line = mark.line + 1 if mark else text.count("\n", 0, getattr(error, "position", 0)) + 1
            problem = getattr(error, "problem", None) or str(error).partition("\n")[0]
            raise Invalid(
                f"{name}:{line}: this is not YAML ({problem}). Check the indentation and the quotes."
            ) from None

    def _error_at(self, event: Any, message: str) -> Invalid:
        return Invalid(f"{self._name}:{event.start_mark.line + 1}: {message}.")

    def _count(self, event: Any, size: int, depth: int) -> None:
        self._size += size
        self._deepest = max(self._deepest, depth)
        if depth > limits.NESTING:
            raise self._error_at(event, _TOO_DEEP)
        if self._size > 2 * limits.FLOW_BYTES:
            raise self._error_at(
                event, "with its aliases written out it is over the limit of 2 MiB. Use fewer"
            )

    def _node(self, event: Any, depth: int) -> Any:
        if isinstance(event, events.AliasEvent):
            if event.anchor not in self._anchors:
                raise self._error_at(
                    event, f"*{event.anchor} names no finished anchor. If it is text, quote it"
                )
            value, size, height = self._anchors[event.anchor]
            self._count(event, size, depth + height)
            return value
        if event.tag not in (None, "tag:yaml.org,2002:str"):
            raise self._error_at(event, "tags such as !name are not read. If it is text, quote it")
        before, max_depth, self._deepest = self._size, self._deepest, depth
        if isinstance(event, events.ScalarEvent):
            self._count(event, len(event.value) + 1, depth)
            value = event.value if event.style or event.tag else _scalar(event.value)
        else:
            self._count(event, 1, depth + 1)
            value = (self._mapping if isinstance(event, events.MappingStartEvent) else self._list)(depth + 1)
        if event.anchor:
            self._anchors[event.anchor] = value, self._size - before, self._deepest - depth
        self._deepest = max(max_depth, self._deepest)
        return value

    def _list(self, depth: int) -> list[Any]:
        found: list[Any] = []
        while not isinstance(event := next(self._events), events.SequenceEndEvent):
            self.lines[id(found), len(found)] = event.start_mark.line + 1
            found.append(self._node(event, depth))
        return found

    def _mapping(self, depth: int) -> dict[str, Any]:
        found: dict[str, Any] = {}
        while not isinstance(event := next(self._events), events.MappingEndEvent):
            if not isinstance(event, events.ScalarEvent):
                raise self._error_at(event, "a key must be text. A value that starts with {{ needs quotes")
            if event.value in found:
                raise self._error_at(event, f"the key {event.value!r:.40} appears twice. Remove one")
            self._count(event, len(event.value), depth)
            self.lines[id(found), event.value] = event.start_mark.line + 1
            found[event.value] = self._node(next(self._events), depth)
        if isinstance(found.get("<<"), dict):
            found.update(found.pop("<<") | found)
        return found


def _scalar(text: str) -> Any:
    """Only true and false are booleans. A date, or a number such as 0755, stays as it was written."""
    if text.lower() in _WORDS:
        return _WORDS[text.lower()]
    if number := _NUMBER.fullmatch(text):
        return float(text) if any(number.groups()) else int(text)
    return text
