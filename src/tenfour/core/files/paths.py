"""From any spelling of a path or a glob to the one pattern that stands for it."""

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


class FileTarget(NamedTuple):
    path: str
    """Absolute, with symlinks followed and forward slashes. For showing."""
    root: str
    pattern: str

    @property
    def shown(self) -> str:
        return for_display(self.path, self.root)

    def repository_pattern(self, repository: str | None) -> str | None:
        """The pattern that the same files have in every checkout of the repository."""
        within = self.pattern.split("/")[len(self.root.rstrip("/").split("/")) :]
        return repository and "/".join([repository, *within])


def for_display(path: str, root: str) -> str:
    return path.removeprefix(f"{root}/") if checkout.is_git(root) and path != f"{root}/" else path


def resolved(path: str) -> str:
    return forward_slashes(os.path.realpath(path))


def of_file(path: str, *, tree: bool = False) -> FileTarget:
    """That very path, whatever characters it holds."""
    real = resolved(path)
    spelled, _ = _path_pattern(real)
    return FileTarget(_storable(real), _storable(checkout.root(real)), _storable(spelled) + BENEATH * tree)


def entry_pattern(path: str) -> str:
    """The pattern of a name in a folder, as git sees it: a symlink is not followed."""
    folder, name = os.path.split(path)
    spelled, ignores_case = _path_pattern(resolved(folder))
    return _storable(f"{spelled}/{patterns.escape(_fold(name, ignores_case))}")


def parse(folder: str, text: str) -> FileTarget:
    """A file, a folder or a glob, which need not exist."""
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
    return FileTarget(
        _storable(path.rstrip("/") + "/" * is_folder),
        _storable(checkout.root(real)),
        _storable(pattern.removesuffix(BENEATH) + BENEATH if covers_beneath else pattern),
    )


def _split(folder: str, text: str) -> tuple[str, list[str]]:
    """The part that names one place, and the segments from the first wildcard on."""
    drive, text = os.path.splitdrive(text)
    fixed = os.path.join(folder, drive + "/" * text.startswith("/"))
    rest = [segment for segment in text.split("/") if segment not in ("", ".")]
    # What exists is meant literally: `app/[id]` is then no set of letters. Braces may span segments.
    while rest and (
        os.path.lexists(os.path.join(fixed, rest[0])) or not ("{" in rest[0] or patterns.is_glob(rest[0]))
    ):
        fixed = os.path.join(fixed, rest.pop(0))
    return fixed, rest


def _path_pattern(real: str) -> tuple[str, bool]:
    """A real path as a pattern, folded where its folder ignores case; and whether that holds beneath it."""
    drive, names = os.path.splitdrive(real)
    folder, spelled, ignores_case = f"{drive}/", patterns.escape(drive.casefold()), bool(drive)
    for name in filter(None, names.split("/")):
        ignores_case = _ignores_case(folder, name, ignores_case)
        spelled += "/" + patterns.escape(_fold(name, ignores_case))
        folder = os.path.join(folder, name)
    return spelled, _ignores_case(folder, "", ignores_case)


def _ignores_case(folder: str, name: str, inherited: bool) -> bool:
    """Asks for an entry under its other case: the given one, or failing that a neighbour."""
    if (verdict := _answers_to_both(folder, name)) is not None:
        return verdict
    with suppress(OSError), os.scandir(folder) as entries:
        for entry in islice(entries, 20):
            if (verdict := _answers_to_both(folder, entry.name)) is not None:
                return verdict
    return inherited


def _answers_to_both(folder: str, name: str) -> bool | None:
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


def _storable(path: str) -> str:
    """A file's name may hold any bytes, and the database only text."""
    return path.encode(errors="surrogateescape").decode(errors="replace")
