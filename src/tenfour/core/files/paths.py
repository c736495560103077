"""Turns any spelling of a path or a glob into the one pattern that stands for it."""

import os
import unicodedata
from contextlib import suppress
from itertools import islice
from typing import NamedTuple

from tenfour.core.files import patterns
from tenfour.errors import Invalid
from tenfour.git import checkout
from tenfour.system import filesystem
from tenfour.system.filesystem import IGNORES_COMPOSITION, forward_slashes

BENEATH = "/**"

# Python reads a byte that is not UTF-8 as a surrogate. It is stored as a character that is for private use.
_TO_STORED = {0xDC00 + byte: 0x10FE00 + byte for byte in range(128, 256)}
_FROM_STORED = {stored: surrogate for surrogate, stored in _TO_STORED.items()}


class FileTarget(NamedTuple):
    """A file, a folder or a glob, with the root of the checkout that it is in."""

    path: str
    """The absolute path, with symlinks followed and forward slashes. It is for display."""
    root: str
    pattern: str

    @property
    def display_path(self) -> str:
        return for_display(self.path, self.root)

    def repository_pattern(self, repository: str | None) -> str | None:
        """Return the pattern that the same files have in every checkout of the repository."""
        within = self.pattern.split("/")[len(self.root.rstrip("/").split("/")) :]
        return repository and "/".join([repository, *within])


def for_display(path: str, root: str) -> str:
    """Return a path relative to its checkout, if it is in one."""
    return path.removeprefix(f"{root}/") if checkout.is_git(root) and path != f"{root}/" else path


def resolved(path: str) -> str:
    return forward_slashes(os.path.realpath(path))


def of_file(path: str, *, tree: bool = False) -> FileTarget:
    """Return the target for exactly this path. No character in it counts as a wildcard."""
    real = resolved(path)
    spelled, _ = _path_pattern(real)
    pattern = spelled + BENEATH if tree else spelled
    return FileTarget(storable(real), storable(checkout.root(real)), storable(pattern))


def of_entry(path: str) -> FileTarget:
    """Return the target for a name in a folder. If it is a symlink, that is the link itself."""
    if not os.path.islink(path):
        return of_file(path)
    folder = resolved(os.path.dirname(path))
    entry = forward_slashes(os.path.join(folder, os.path.basename(path)))
    root = checkout.root(folder)
    return FileTarget(
        storable(entry), storable(root if checkout.is_git(root) else entry), entry_pattern(entry)
    )


def entry_pattern(path: str) -> str:
    """Return the pattern of a name in a folder as git sees it, which does not follow a symlink."""
    folder, name = os.path.split(path)
    spelled, ignores_case = _path_pattern(resolved(folder))
    return storable(f"{spelled}/{patterns.escape(_fold(name, ignores_case))}")


def parse(folder: str, text: str) -> FileTarget:
    """Return the target for a file, a folder or a glob as the user typed it. It need not exist."""
    if not text.strip() or "\0" in text or len(text) > patterns.MAX_LENGTH:
        raise Invalid(f"{text!r:.40} is not a path. Give one of up to {patterns.MAX_LENGTH:,} characters.")
    text = forward_slashes(os.path.expanduser(text))
    fixed, rest = _split(folder, text)
    if ".." in rest:
        raise Invalid(f"{text!r:.80} has `..` after a wildcard, so it could mean anything. Spell it without.")
    real = forward_slashes(str(filesystem.real_path(fixed)))
    spelled, ignores_case = _path_pattern(real)
    path = forward_slashes(os.path.join(real, *rest))
    pattern = "/".join([spelled, *(_fold(part, ignores_case) for part in rest)])
    if os.path.exists(path):
        is_folder = covers_beneath = os.path.isdir(path)
    else:  # With no dot in its name, it may turn out to be a folder.
        is_folder = text.endswith("/")
        covers_beneath = is_folder or "." not in os.path.basename(path)
    patterns.anchors(pattern)  # Refuses one that is past the limits.
    path = path.rstrip("/")
    if is_folder:
        path += "/"
    if covers_beneath:
        pattern = pattern.removesuffix(BENEATH) + BENEATH
    return FileTarget(storable(path), storable(checkout.root(real)), storable(pattern))


def _split(folder: str, text: str) -> tuple[str, list[str]]:
    """Split a glob into the part that names one place, and the segments from the first wildcard on."""
    drive, text = os.path.splitdrive(text)
    fixed = os.path.join(folder, f"{drive}/" if text.startswith("/") else drive)
    rest = [segment for segment in text.split("/") if segment not in ("", ".")]
    # What exists is meant literally: `app/[id]` is then no set of letters. Braces may span segments.
    while rest and (
        os.path.lexists(os.path.join(fixed, rest[0])) or not ("{" in rest[0] or patterns.is_glob(rest[0]))
    ):
        fixed = os.path.join(fixed, rest.pop(0))
    return fixed, rest


def _path_pattern(real: str) -> tuple[str, bool]:
    """Return a real path as a pattern, case-folded where the disk ignores case, and whether it does there."""
    drive, names = os.path.splitdrive(real)
    folder, spelled, ignores_case = f"{drive}/", patterns.escape(drive.casefold()), bool(drive)
    for name in filter(None, names.split("/")):
        ignores_case = _ignores_case(folder, name, ignores_case)
        spelled += "/" + patterns.escape(_fold(name, ignores_case))
        folder = os.path.join(folder, name)
    return spelled, _ignores_case(folder, "", ignores_case)


def _ignores_case(folder: str, name: str, inherited: bool) -> bool:
    """Find out whether a folder ignores case, by looking up this entry, or another, in the opposite case."""
    if (verdict := _has_both_cases(folder, name)) is not None:
        return verdict
    with suppress(OSError), os.scandir(folder) as entries:
        for entry in islice(entries, 20):
            if (verdict := _has_both_cases(folder, entry.name)) is not None:
                return verdict
    return inherited


def _has_both_cases(folder: str, name: str) -> bool | None:
    other = name.encode(errors="replace").swapcase().decode()  # ASCII letters only: their case is simple.
    if other == name or not os.path.lexists(os.path.join(folder, name)):
        return None
    with suppress(OSError):  # Both spellings may also be two files.
        return os.path.lexists(os.path.join(folder, other)) and not {name, other} <= set(os.listdir(folder))
    return False


def _fold(name: str, ignores_case: bool) -> str:
    if ignores_case or IGNORES_COMPOSITION:
        name = unicodedata.normalize("NFC", name)
    return name.casefold() if ignores_case else name


def storable(path: str) -> str:
    """Replace what is not UTF-8, since a file's name may hold any bytes and the database only text."""
    return path if path.isascii() else path.translate(_TO_STORED)


def on_disk(stored: str) -> str:
    """Return the path that `storable` was given."""
    return stored if stored.isascii() else stored.translate(_FROM_STORED)
