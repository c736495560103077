"""Works out the file changes that install or remove a host's items. None is made until all are known."""

import codecs
import json
import os
import shutil
from collections.abc import Iterable, Iterator
from functools import partial, reduce
from hashlib import sha256
from itertools import groupby
from pathlib import Path

from tenfour.config import home as homes
from tenfour.errors import Conflict, Invalid
from tenfour.hosts.setup.install_items import (
    FileChange,
    HookEntry,
    InstallItem,
    PluginFolder,
    SettingsEntry,
    files_in,
)
from tenfour.system.filesystem import real_path, write_atomically


def plan(items: Iterable[InstallItem], *, remove: bool) -> list[FileChange]:
    """Return the changes that are needed, in the order in which to make them."""
    found: list[FileChange] = []
    for path, group in groupby(items, key=lambda item: item.path):
        of_path = list(group)
        if isinstance(of_path[0], PluginFolder):
            found += _for_folder(of_path[0], remove)
        else:
            try:
                found += _for_file(
                    path, [item for item in of_path if not isinstance(item, PluginFolder)], remove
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
