"""From pieces to changes. A host's changes are all worked out before one is made."""

import codecs
import json
import os
import shutil
from collections.abc import Callable, Iterable, Iterator
from dataclasses import dataclass
from functools import partial, reduce
from hashlib import sha256
from itertools import groupby
from pathlib import Path

from tenfour.config import home as homes
from tenfour.errors import Conflict, Invalid
from tenfour.hosts.codex import hook_trust
from tenfour.hosts.setup.install_items import HookEntry, InstallItem, PluginFolder, SettingsEntry, files_in
from tenfour.system.filesystem import real_path, write_atomically


@dataclass(frozen=True)
class FileChange:
    description: str
    make: Callable[[], None]
    is_last: bool = False
    """It edits a file that another change may rewrite whole, and so must follow that one."""


def plan(pieces: Iterable[InstallItem], *, remove: bool) -> list[FileChange]:
    found: list[FileChange] = []
    for path, group in groupby(pieces, key=lambda piece: piece.path):
        of_path = list(group)
        if isinstance(of_path[0], PluginFolder):
            found += _for_folder(of_path[0], remove)
        else:
            try:
                found += _for_file(
                    path, [piece for piece in of_path if not isinstance(piece, PluginFolder)], remove
                )
            except ValueError as error:
                raise Invalid(
                    f"{path} cannot be edited ({error}), and was left alone. Correct it and try again."
                ) from None
    return sorted(found, key=lambda change: change.is_last)


def _for_folder(folder: PluginFolder, remove: bool) -> Iterator[FileChange]:
    def delete() -> None:
        folder.path.unlink() if folder.path.is_symlink() else shutil.rmtree(folder.path)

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
    record = _record(path)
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
        yield FileChange(description, partial(_rewrite, path, now, wanted, original, remove))
        hooks = [edit for edit in edits if isinstance(edit, HookEntry)]
        yield from _for_trust(hooks, text, (wanted or b"").decode("utf-8-sig"))


def _for_trust(hooks: list[HookEntry], before: str, after: str) -> Iterator[FileChange]:
    if not hooks or not (trust_file := hooks[0].trust_file) or not trust_file.exists():
        return
    new_positions = hook_trust.moves(hooks, before, after)

    def moved() -> bytes:
        return hook_trust.with_moves(trust_file.read_bytes().decode(), hooks[0].path, new_positions).encode()

    if new_positions and moved() != trust_file.read_bytes():
        description = f"keep the trust in your own hooks in {trust_file}"
        yield FileChange(description, lambda: write_atomically(trust_file, moved()), is_last=True)


def _rewrite(
    path: Path, read: bytes | None, content: bytes | None, original: bytes | None, remove: bool
) -> None:
    if (path.read_bytes() if path.exists() else None) != read:
        raise Conflict(
            f"{path} was changed meanwhile, perhaps by its host, and was left alone. Run this again."
        )
    record = _record(path)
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


def _record(path: Path) -> Path:
    return homes.locate() / "setup" / f"{sha256(bytes(real_path(path))).hexdigest()[:32]}.json"
