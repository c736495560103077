"""The kinds of item that a host needs in its settings, and the file changes that install or remove them.

An entry in a settings file has `add` and `remove`, which take the file's text and return the new text.
`plan_changes` works out all of a host's changes before any is made.
"""

import codecs
import json
import os
import shutil
from collections.abc import Callable, Iterable, Iterator, Sequence
from dataclasses import dataclass
from functools import partial, reduce
from hashlib import sha256
from itertools import groupby
from pathlib import Path
from typing import TYPE_CHECKING, Any

from tenfour.config import home as homes
from tenfour.errors import Conflict, Invalid
from tenfour.hosts.setup import toml_editor
from tenfour.hosts.setup.command_lines import COMMAND, HOOK_MARK, hook_command
from tenfour.system.filesystem import real_path, write_atomically

if TYPE_CHECKING:
    from tenfour.hosts.setup.json_yaml_editor import JsonYamlEditor


NAME = "tenfour"
COMMAND_FILE = "command.json"


@dataclass(frozen=True)
class FileChange:
    """One change to the user's files, which has not been made yet."""

    description: str
    make: Callable[[], None]
    is_last: bool = False
    """It edits a file that another change may rewrite whole, and so must follow that one."""


HookFollowUp = Callable[[list["HookEntry"], str, str], Iterable[FileChange]]
"""It is given our hooks and their file's text before and after an edit, and returns further changes."""


@dataclass(frozen=True)
class PluginFolder:
    """A folder that is wholly ours: a copy of `source`, and a file that says how to start Tenfour."""

    path: Path
    source: Path
    shared_files: Sequence[Path] = ()
    """Files from elsewhere in the package, which are copied in beside the others."""

    @property
    def files(self) -> dict[str, bytes]:
        shared = {file.name: file.read_bytes() for file in self.shared_files}
        return files_in(self.source) | shared | {COMMAND_FILE: json.dumps(COMMAND).encode()}


@dataclass(frozen=True)
class PluginFile:
    """A file that is wholly ours, in a folder that the user's own plugins share."""

    path: Path
    text: str


def files_in(folder: Path) -> dict[str, bytes]:
    files = (path for path in folder.rglob("*") if path.is_file() and path.parent.name != "__pycache__")
    return {path.relative_to(folder).as_posix(): path.read_bytes() for path in files}


@dataclass(frozen=True)
class ListEntry:
    """Tenfour's item in a list in a YAML or JSON file. If `wanted` is false, it must not be in the list."""

    path: Path
    location: Sequence[str]
    wanted: bool = True
    item: str = NAME
    allows_comments: bool = False

    def add(self, text: str) -> str:
        if not self.wanted:
            return self._without(text)
        document = _document(self.path, text, self.allows_comments)
        if self.item not in document.get(self.location, list):
            document.append(self.location, self.item)
        return document.text

    def remove(self, text: str) -> str:
        return self._without(text) if self.wanted else text

    def _without(self, text: str) -> str:
        document = _document(self.path, text, self.allows_comments)
        while self.item in (listed := document.get(self.location, list)):
            document.remove([*self.location, listed.index(self.item)])
        return document.text


@dataclass(frozen=True)
class HookEntry:
    """A hook for one event, in the layout that Claude Code and Codex share."""

    path: Path
    location: Sequence[str]
    command: str
    follow_up: HookFollowUp | None = None
    """This is for a host that keeps something about each hook elsewhere, by the hook's position."""
    allows_comments: bool = False
    has_name: bool = False
    """This is for a host that shows the user a hook's whole command unless the hook has a name."""

    def add(self, text: str) -> str:
        if list(self._ours(_document(self.path, text, self.allows_comments)).values()) == [self.command]:
            return text
        document = _document(self.path, self.remove(text), self.allows_comments)
        name = {"name": NAME} if self.has_name else {}
        document.append(self.location, {"hooks": [{**name, "type": "command", "command": self.command}]})
        return document.text

    def remove(self, text: str) -> str:
        document = _document(self.path, text, self.allows_comments)
        ours = self._ours(document)
        for group, index in reversed(ours):
            document.remove([*self.location, group, "hooks", index])
        return document.text if ours else text

    def positions_of_others(self, text: str) -> list[tuple[int, int]]:
        """Return the group and index of each of the user's own hooks for this event."""
        document = _document(self.path, text, self.allows_comments)
        return sorted(self._commands(document).keys() - self._ours(document).keys())

    def _ours(self, document: "JsonYamlEditor") -> dict[tuple[int, int], str]:
        """Return our hooks by position. The user may have put hooks of their own in the same group."""
        commands = self._commands(document)
        return {position: command for position, command in commands.items() if command.endswith(HOOK_MARK)}

    def _commands(self, document: "JsonYamlEditor") -> dict[tuple[int, int], str]:
        """Return the command of each of the event's hooks, by its group and its index in that group."""
        return {
            (number, index): str(hook.get("command"))
            for number, group in enumerate(document.get(self.location, list))
            if isinstance(group, dict) and isinstance(group.get("hooks"), list)
            for index, hook in enumerate(group["hooks"])
            if isinstance(hook, dict)
        }


@dataclass(frozen=True)
class McpServerEntry:
    """Tenfour's MCP server, in a JSON or TOML file. Keys that the user adds to it are kept."""

    path: Path
    location: tuple[str, str]
    values: dict[str, Any]
    allows_comments: bool = False

    def add(self, text: str) -> str:
        present = self._present(text)
        if present and self.values.items() <= present.items():
            return text
        if present is not None:
            text = self._with(text, None)
        return self._with(text, (present or {}) | self.values)

    def remove(self, text: str) -> str:
        is_ours = "--host" in (self._present(text) or {}).get("args", ())  # And not written by hand.
        return self._with(text, None) if is_ours else text

    def _with(self, text: str, table: dict[str, Any] | None) -> str:
        if self.path.suffix == ".toml":
            return toml_editor.with_table(text, *self.location, table)
        document = _document(self.path, text, self.allows_comments)
        if table is None:
            document.remove(self.location)
        else:
            document.put(self.location, table)
        return document.text

    def _present(self, text: str) -> dict[str, Any] | None:
        is_toml = self.path.suffix == ".toml"
        section = (
            toml_editor.read(text)
            if is_toml
            else _document(self.path, text, self.allows_comments).get([], dict)
        ).get(self.location[0])
        if section and not (isinstance(section, dict) and isinstance(section.get(NAME, {}), dict)):
            raise ValueError(f"{self.location[0]} should hold a table for each server")
        return section.get(NAME) if section else None


SettingsEntry = ListEntry | HookEntry | McpServerEntry
InstallItem = PluginFolder | PluginFile | SettingsEntry


def _document(path: Path, text: str, allows_comments: bool = False) -> "JsonYamlEditor":
    """Open a file's text. Comments in JSON are an error, unless the host reads them too."""
    from tenfour.hosts.setup.json_yaml_editor import JsonYamlEditor  # Its parser is slow to import.

    return JsonYamlEditor(text, is_json=path.suffix in (".json", ".jsonc"), allows_comments=allows_comments)


def hooks(
    path: Path,
    host: str,
    events: Sequence[str],
    follow_up: HookFollowUp | None = None,
    *,
    allows_comments: bool = False,
) -> list[HookEntry]:
    """Return an entry for each event, which runs the relay."""
    return [
        HookEntry(path, ["hooks", event], hook_command(host), follow_up, allows_comments) for event in events
    ]


def mcp_server(
    path: Path, section: str, host: str, *, allows_comments: bool = False, **more: Any
) -> McpServerEntry:
    """Return the entry that starts `tenfour mcp` for the host."""
    values = {"command": COMMAND[0], "args": [*COMMAND[1:], "mcp", "--host", host], **more}
    return McpServerEntry(path, (section, NAME), values, allows_comments)


def plan_changes(items: Iterable[InstallItem], *, remove: bool) -> list[FileChange]:
    """Return the changes that are needed, in the order in which to make them."""
    found: list[FileChange] = []
    for path, group in groupby(items, key=lambda item: item.path):
        of_path = list(group)
        if isinstance(of_path[0], PluginFolder):
            found += _for_folder(of_path[0], remove)
        elif isinstance(of_path[0], PluginFile):
            found += _for_plugin_file(of_path[0], remove)
        else:
            try:
                found += _for_file(
                    path, [item for item in of_path if isinstance(item, SettingsEntry)], remove
                )
            except ValueError as error:
                raise Invalid(
                    f"{path} cannot be edited ({error}), and was left alone. Correct it and try again."
                ) from None
    return sorted(found, key=lambda change: change.is_last)


def _for_folder(folder: PluginFolder, remove: bool) -> Iterator[FileChange]:
    def delete() -> None:
        if folder.path.is_symlink():
            folder.path.unlink()
        else:
            shutil.rmtree(folder.path)

    def copy() -> None:
        if os.path.lexists(folder.path):
            delete()
        for name, content in folder.files.items():
            write_atomically(folder.path / name, content)

    if remove and os.path.lexists(folder.path):
        yield FileChange(f"delete {folder.path}", delete)
    elif not remove and files_in(folder.path) != folder.files:
        yield FileChange(f"write {folder.path}", copy)


def _for_plugin_file(file: PluginFile, remove: bool) -> Iterator[FileChange]:
    content = file.text.encode()
    if remove and os.path.lexists(file.path):
        yield FileChange(f"delete {file.path}", file.path.unlink)
    elif not remove and not (file.path.is_file() and file.path.read_bytes() == content):
        yield FileChange(f"write {file.path}", partial(write_atomically, file.path, content))


def _for_file(path: Path, edits: list[SettingsEntry], remove: bool) -> Iterator[FileChange]:
    now = path.read_bytes() if path.exists() else None
    text = (now or b"").decode("utf-8-sig")
    encoding = "utf-8-sig" if (now or b"").startswith(codecs.BOM_UTF8) else "utf-8"
    # Taking ours out cannot tell whether an emptied list, or the file, was there before. The record can.
    record = _record_path(path)
    kept = json.loads(record.read_bytes()) if record.exists() else {}
    if now is not None and kept.get("written") == sha256(now).hexdigest():
        original = kept["original"] if kept["original"] is None else kept["original"].encode()
    else:
        original = now and reduce(lambda text, edit: edit.remove(text), edits, text).encode(encoding)
    wanted = original if remove else reduce(lambda text, edit: edit.add(text), edits, text).encode(encoding)
    if wanted != now:
        places = dict.fromkeys(edit.location[0] for edit in edits)
        description = (
            f"{'take Tenfour out of' if remove else 'add Tenfour to'} {' and '.join(places)} in {path}"
        )
        rewrite = partial(_rewrite, path, expected=now, content=wanted, original=original, remove=remove)
        yield FileChange(description, rewrite)
        hooks = [edit for edit in edits if isinstance(edit, HookEntry)]
        if hooks and hooks[0].follow_up:
            yield from hooks[0].follow_up(hooks, text, (wanted or b"").decode("utf-8-sig"))


def _rewrite(
    path: Path, *, expected: bytes | None, content: bytes | None, original: bytes | None, remove: bool
) -> None:
    """Replace the file, unless it has changed since it was read. Record the original, for `--remove`."""
    if (path.read_bytes() if path.exists() else None) != expected:
        raise Conflict(
            f"{path} was changed meanwhile, perhaps by its host, and was left alone. Run this again."
        )
    record = _record_path(path)
    if not remove and content is not None:
        homes.prepare(homes.locate(), record.parent)
        kept = {
            "original": None if original is None else original.decode(),
            "written": sha256(content).hexdigest(),
        }
        write_atomically(record, json.dumps(kept).encode())
    if content is None:
        real_path(path).unlink()
    else:
        write_atomically(path, content)
    if remove:
        record.unlink(missing_ok=True)


def _record_path(path: Path) -> Path:
    """Return the file in the home that records what setup did to this file."""
    return homes.locate() / "setup" / f"{sha256(bytes(real_path(path))).hexdigest()[:32]}.json"
