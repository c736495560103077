"""Edits someone else's JSON or YAML by splicing its text, so that all the rest stays byte for byte."""

import io
import json
import re
from collections.abc import Sequence
from contextlib import suppress
from typing import Any

from ruamel.yaml import YAML
from ruamel.yaml.error import YAMLError
from ruamel.yaml.nodes import MappingNode, Node, ScalarNode, SequenceNode

DocumentPath = Sequence[str | int]
"""A path of keys and list indexes, from the top of the document down."""

# Each also matches strings, so that what only looks like a comment or a comma is passed over.
_STRING = r'"(?:[^"\\]|\\.)*+"?'
_COMMENT = re.compile(rf"{_STRING}|(//[^\r\n]*|/\*.*?\*/)", re.DOTALL)
_TRAILING_COMMA = re.compile(rf"{_STRING}|[\[{{]\s*,|(,)(?=\s*[\]}}])")


class JsonYamlEditor:
    """Edits one document. It raises ValueError for unreadable text, and for a value of the wrong type.

    With `allows_comments`, JSON may have comments and trailing commas, and they are kept.
    """

    def __init__(self, text: str, *, is_json: bool, allows_comments: bool = False) -> None:
        self._is_json = is_json
        self._allows_comments = is_json and allows_comments
        self._newline = "\r\n" if "\r\n" in text else "\n"
        self.text = text
        if is_json and not self._bare.strip():
            comments = text.rstrip() + self._newline if text.strip() else ""
            self.text = comments + "{}" + self._newline
        self.get([], dict)

    @property
    def _bare(self) -> str:
        """The text with spaces in place of JSON's comments and trailing commas, so that positions hold."""
        return _blank(_TRAILING_COMMA, _blank(_COMMENT, self.text)) if self._allows_comments else self.text

    def get(self, location: Sequence[str], kind: type[Any]) -> Any:
        """Return the mapping or list at the location, or an empty one if there is none."""
        try:
            value = json.loads(self._bare) if self._is_json else YAML(typ="safe", pure=True).load(self.text)
        except (YAMLError, RecursionError) as error:
            raise ValueError(" ".join(str(error).split())) from None
        for depth, step in enumerate(location):
            value = _require_type(value, dict, location[:depth]).get(step)
        return _require_type(value, kind, location)

    def put(self, location: Sequence[str], value: Any) -> None:
        """Add a key that is not there, and any mappings above it."""
        self._add(location[:-1], {location[-1]: value})

    def append(self, location: Sequence[str], item: Any) -> None:
        self._add(location, [item])

    def _add(self, location: Sequence[str], addition: Any) -> None:
        old = self.get(location, type(addition))
        expected = [old | addition] if isinstance(old, dict) else [old + addition, addition + old]
        others = self._all_but(location)
        self._insert(location, addition)
        with suppress(RecursionError):  # A YAML value that holds itself cannot be compared.
            if self.get(location, type(addition)) in expected and self._all_but(location) == others:
                return
        raise ValueError(f"{'.'.join(location)} is written in a way that cannot safely be added to")

    def _all_but(self, location: Sequence[str]) -> list[Any]:
        """Return everything that a change at the location must leave as it is."""
        levels = ((self.get(location[:depth], dict), key) for depth, key in enumerate(location))
        return [{name: value for name, value in level.items() if name != key} for level, key in levels]

    def _insert(self, location: Sequence[str], addition: Any) -> None:
        nodes = self._nodes_along(location)
        for key in reversed(location[max(len(nodes) - 1, 0) :]):
            addition = {key: addition}
        node = nodes[-1] if nodes else None
        if isinstance(node, ScalarNode) and len(nodes) > 1:  # A key with no value.
            colon = self.text.index(":", _entry(nodes[-2], location[len(nodes) - 2])[0].end_mark.index)
            self._splice(
                colon + 1, node.end_mark.index if node.value else colon + 1, f" {json.dumps(addition)}"
            )
        elif isinstance(node, MappingNode | SequenceNode) and node.flow_style:
            self._add_to_flow(node, addition)
        elif node is None or len(nodes) == 1:
            gap = "\n" if self.text and not self.text.endswith("\n") else ""
            self._splice(len(self.text), len(self.text), gap + _block(addition))
        else:  # In front, since where a block ends among its comments is unclear.
            start, column = node.start_mark.index, node.start_mark.column
            if isinstance(node, SequenceNode):
                start = self.text.rindex("-", 0, node.value[0].start_mark.index)
                column = start - self._line_start(start)
            self._splice(start, start, _block(addition).replace("\n", "\n" + " " * column))

    def _add_to_flow(self, node: MappingNode | SequenceNode, addition: Any) -> None:
        entries = _entries(node)
        start = entries[-1][1].end_mark.index if entries else node.start_mark.index + 1
        first = entries[0][0].start_mark.index if entries else start
        # Comments and a trailing comma stay with the entry that they follow.
        tail = self.text[start : node.end_mark.index - 1].rstrip() if self._allows_comments else ""
        is_on_lines = "\n" in self.text[node.start_mark.index : first] or "//" in tail
        if is_on_lines or (self._is_json and not entries):
            line = self.text[self._line_start(node.start_mark.index) :]
            margin = line[: len(line) - len(line.lstrip(" \t"))]
            step = re.search(r"^[ \t]+(?=\")", self.text, re.MULTILINE)
            inner = json.dumps(addition, indent=step[0] if step else 2, ensure_ascii=False)[1:-1]
            inner = (inner.rstrip() if entries or tail else inner).replace("\n", "\n" + margin)
        else:
            inner = json.dumps(addition, ensure_ascii=False)[1:-1]
            if entries:
                inner = f" {inner}"
        if "," in _blank(_COMMENT, tail):
            self._splice(start + len(tail), start + len(tail), f"{inner},")
        elif entries or tail:
            comma = "," if entries else ""
            self._splice(start, start + len(tail), comma + tail.replace(self._newline, "\n") + inner)
        else:
            self._splice(start, node.end_mark.index - 1, inner)

    def remove(self, location: DocumentPath) -> None:
        """Take out what is there, and each mapping or list above it that is left without even a comment."""
        parent: Any = self._nodes_along(location[:-1])[-1]
        entries = _entries(parent)
        gaps = _gaps(parent) if self._allows_comments else []
        has_comments = any("/" in self.text[gap] for gap in gaps)
        if len(entries) == 1 and len(location) > 1 and not has_comments:
            return self.remove(location[:-1])
        index = entries.index(_entry(parent, location[-1]))
        if has_comments:
            return self._remove_between(gaps[index], gaps[index + 1])
        start, end = entries[index][0].start_mark.index, _end(entries[index][1])
        if not parent.flow_style:
            start, end = self._line_start(start), self.text.find("\n", end) + 1 or len(self.text)
        elif index:
            start = _end(entries[index - 1][1])
        elif len(entries) > 1:
            end = entries[1][0].start_mark.index
        else:
            start, end = parent.start_mark.index + 1, parent.end_mark.index - 1
        return self._splice(start, end, "")

    def _remove_between(self, before: slice, after: slice) -> None:
        """Take out the entry between two gaps, and one comma. The comments in the gaps stay."""
        leading, following = self.text[before], self.text[after]
        if "," in _blank(_COMMENT, following):
            following = _without_comma(following)
        else:
            leading = _without_comma(leading)
        if following.startswith(("\r", "\n")) or "//" not in leading:
            leading = leading.rstrip()
        self._splice(before.start, after.stop, (leading + following).replace(self._newline, "\n"))

    def _nodes_along(self, location: DocumentPath) -> list[Node]:
        """Return the nodes from the top down to the location, or as far as it exists."""
        # Only positions are needed here, and YAML is stricter than JSON about tabs and control characters.
        plain = re.sub("[\t\x7f-\x9f\u2028\u2029\ufffe\uffff]", " ", self._bare)
        try:
            node = YAML(typ="safe", pure=True).compose(plain)
        except YAMLError:
            raise ValueError("a key is over 1,024 characters, or not on the line of its colon") from None
        nodes = [node] if node else []
        for step in location:
            try:
                nodes.append(_entry(nodes[-1], step)[1])
            except IndexError:
                break
        return nodes

    def _line_start(self, index: int) -> int:
        return self.text.rfind("\n", 0, index) + 1

    def _splice(self, start: int, end: int, new: str) -> None:
        self.text = self.text[:start] + new.replace("\n", self._newline) + self.text[end:]
        self.get([], dict)


def _blank(pattern: re.Pattern[str], text: str) -> str:
    """Return the text with spaces in place of what the pattern's group matches. Line ends are kept."""
    return pattern.sub(lambda found: re.sub(r"[^\r\n]", " ", found[0]) if found[1] else found[0], text)


def _without_comma(gap: str) -> str:
    index = _blank(_COMMENT, gap).find(",")
    return gap if index < 0 else gap[:index] + gap[index + 1 :]


def _gaps(node: Node) -> list[slice]:
    """Return the stretches inside a JSON mapping or list that lie before, between and after its entries."""
    starts = [node.start_mark.index + 1, *(last.end_mark.index for _, last in _entries(node))]
    ends = [*(first.start_mark.index for first, _ in _entries(node)), node.end_mark.index - 1]
    return [slice(start, end) for start, end in zip(starts, ends, strict=True)]


def _require_type(value: Any, kind: type[Any], location: DocumentPath) -> Any:
    if value is not None and not isinstance(value, kind):
        where = ".".join(map(str, location)) or "the top level"
        raise ValueError(f"{where} should be a {'list' if kind is list else 'mapping'}")
    return value or kind()


def _entries(node: Node) -> list[tuple[Node, Node]]:
    """Return the first and the last node of each entry."""
    if isinstance(node, SequenceNode):
        return [(item, item) for item in node.value]
    return list(node.value) if isinstance(node, MappingNode) else []


def _entry(node: Node, step: str | int) -> tuple[Node, Node]:
    if isinstance(step, int):
        return _entries(node)[step]
    return [entry for entry in _entries(node) if entry[0].value == step][-1]


def _end(node: Node) -> int:
    """Return where the node's text ends. A block's own end mark lies past the comments that follow it."""
    is_block = _entries(node) and not getattr(node, "flow_style", False)
    return _end(_entries(node)[-1][1]) if is_block else int(node.end_mark.index)


def _block(value: Any) -> str:
    yaml, text = YAML(), io.StringIO()
    yaml.dump(value, text)
    return text.getvalue()
