"""What a host's module says must be in its settings. Each edit is a function from text to text."""

import json
from collections.abc import Callable, Iterator, Sequence
from dataclasses import dataclass
from pathlib import Path
from typing import TYPE_CHECKING, Any

from tenfour.hosts.setup.files import COMMAND, hook_command

if TYPE_CHECKING:
    from tenfour.hosts.setup.documents import Document

NAME = "tenfour"
COMMAND_FILE = "command.json"


@dataclass(frozen=True)
class Folder:
    """A folder that is wholly ours: a copy of `source`, and a file that says how to start Tenfour."""

    path: Path
    source: Path

    @property
    def files(self) -> dict[str, bytes]:
        return files_in(self.source) | {COMMAND_FILE: json.dumps(COMMAND).encode()}


def files_in(folder: Path) -> dict[str, bytes]:
    return {path.name: path.read_bytes() for path in folder.glob("*") if path.is_file()}


@dataclass(frozen=True)
class Listed:
    """An item in a list of a JSON or YAML file. Without `wanted`, one that must not be there."""

    path: Path
    location: Sequence[str]
    item: Any
    is_ours: Callable[[Any], bool] = lambda item: item == NAME
    wanted: bool = True

    def add(self, text: str) -> str:
        ours = [item for item in _document(self.path, text).get(self.location, list) if self.is_ours(item)]
        if ours == [self.item] * self.wanted:
            return text
        document = _document(self.path, self.remove(text))
        if self.wanted:
            document.append(self.location, self.item)
        return document.text

    def remove(self, text: str) -> str:
        document = _document(self.path, text)
        items = list(enumerate(document.get(self.location, list)))
        indexes = [index for index, item in reversed(items) if self.is_ours(item)]
        for index in indexes:
            document.remove([*self.location, index])
        return document.text if indexes else text


@dataclass(frozen=True)
class Entry:
    """A table named for Tenfour, under `section` in a JSON or TOML file. Keys added to it are kept."""

    path: Path
    section: str
    values: dict[str, Any]

    def add(self, text: str) -> str:
        present = self._present(text) or {}
        if self.values.items() <= present.items():
            return text
        if self.path.suffix == ".toml":
            import tomlkit

            settings = tomlkit.parse(text)
            section = settings.setdefault(self.section, tomlkit.table(is_super_table=True))
            section[NAME] = present | self.values
            added = tomlkit.dumps(settings)
            return added.replace("\r\n", "\n").replace("\n", "\r\n") if "\r\n" in text else added
        document = _document(self.path, self.remove(text))
        document.put([self.section, NAME], present | self.values)
        return document.text

    def remove(self, text: str) -> str:
        if self._present(text) is None:
            return text
        if self.path.suffix == ".toml":
            import tomlkit

            settings: Any = tomlkit.parse(text)
            del settings[self.section][NAME]
            return tomlkit.dumps(settings)
        document = _document(self.path, text)
        document.remove([self.section, NAME])
        return document.text

    def _present(self, text: str) -> dict[str, Any] | None:
        import tomllib

        is_toml = self.path.suffix == ".toml"
        section = (tomllib.loads(text) if is_toml else _document(self.path, text).get([], dict)).get(
            self.section
        ) or {}
        if not isinstance(section, dict) or not isinstance(section.get(NAME, {}), dict):
            raise ValueError(f"{self.section} should hold a table for each server")
        return section.get(NAME)


Edit = Listed | Entry
Piece = Folder | Edit


def _document(path: Path, text: str) -> "Document":
    from tenfour.hosts.setup.documents import Document  # Its parser is slow to import.

    return Document(text, is_json=path.suffix == ".json")


def hooks(path: Path, host: str, events: Sequence[str]) -> Iterator[Listed]:
    """In the layout that Claude Code and Codex share."""

    def is_ours(group: Any) -> bool:
        return json.dumps(group).count('"command": "') == json.dumps(group).count(' # tenfour"') > 0

    for event in events:
        yield Listed(
            path, ["hooks", event], {"hooks": [{"type": "command", "command": hook_command(host)}]}, is_ours
        )


def mcp_server(path: Path, section: str, host: str, **more: Any) -> Entry:
    return Entry(
        path, section, {"command": COMMAND[0], "args": [*COMMAND[1:], "mcp", "--host", host], **more}
    )
