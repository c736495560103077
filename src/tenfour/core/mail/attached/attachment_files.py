"""The bytes of attachments: one read-only file for each content, in the home's folder `attachments`.

A file is named by its SHA-256 and an extension, so no name that a peer chose is ever a path there. New
content grows as a draft in the folder `incoming`, and is moved into place under the store's write lock. Files
are deleted only under that lock too.
"""

import errno
import hashlib
import itertools
import os
import re
import shutil
import stat
import time
import unicodedata
from collections.abc import Callable, Iterator
from contextlib import contextmanager, suppress
from io import FileIO
from pathlib import Path
from typing import NamedTuple

from tenfour.config import home as homes
from tenfour.config import limits
from tenfour.errors import StoreError
from tenfour.system import sync
from tenfour.system.filesystem import PRIVATE_FILE, READ_ONLY_FILE

BLOCK_BYTES = 1 << 20
SPARE_BYTES = 2 << 20  # A file leaves this much of the disk free, so that mail can still be stored.
WHOLE_TIME = 946_684_800  # A stored file has this time of change, so that any later write to it shows.

_DEVICE = re.compile(r"(con|prn|aux|nul|com\d|lpt\d|conin\$|conout\$) *(\.|$)|\.git$", re.IGNORECASE)
_EXTENSION = re.compile(r"(\.tar)?\.[a-z0-9]{1,10}$", re.IGNORECASE | re.ASCII)
_DRAFT = re.compile(r"(?P<owner>[0-9a-z]+)-(?P<sha256>[0-9a-f]{64})-(?P<size>[0-9]+)")


def safe_name(name: str) -> str:
    """Return a name that is one plain file's on every system, and that shows as what it is."""
    characters = (
        "_" if each in '/\\:*?"<>|' or unicodedata.category(each) in ("Cc", "Cf", "Cs", "Zl", "Zp") else each
        for each in name
    )
    name = "".join(characters).rstrip(". ").lstrip()
    if _DEVICE.match(name):
        name = f"_{name}"
    if len(name.encode()) > limits.ATTACHMENT_NAME_BYTES:
        ending = extension(name)
        start = name.encode()[: limits.ATTACHMENT_NAME_BYTES - len(ending)].decode(errors="ignore")
        name = f"{start}{ending}".rstrip(". ")
    return name or "file"


def extension(name: str) -> str:
    """Return a name's extension, by which a host's tools tell an image from text."""
    found = _EXTENSION.search(name, 1)
    return found[0] if found else ""


class Draft(NamedTuple):
    """A file that is being copied, uploaded or fetched. Its name says what it will be once it is whole."""

    path: Path
    owner: str
    sha256: str
    size: int

    @property
    def length(self) -> int:
        """How much of it is here."""
        with suppress(FileNotFoundError):
            return self.path.stat().st_size
        return 0


def incoming_folder(home: Path) -> Path:
    homes.prepare(home, home / homes.ATTACHMENTS, home / homes.INCOMING)
    return home / homes.INCOMING


def draft_of(home: Path, *, owner: str, sha256: str, size: int) -> Draft:
    return Draft(home / homes.INCOMING / f"{owner}-{sha256}-{size}", owner, sha256, size)


def list_drafts(home: Path) -> list[Draft]:
    found = ((path, _DRAFT.fullmatch(path.name)) for path in (home / homes.INCOMING).glob("*"))
    return [Draft(path, name["owner"], name["sha256"], int(name["size"])) for path, name in found if name]


def open_draft(home: Path, draft: Draft) -> FileIO:
    """Open a draft to add to it. Raise the error of a full disk if the rest of it would not fit."""
    incoming_folder(home)
    require_free_space(home, draft.size - draft.length)
    draft.path.touch(PRIVATE_FILE)
    return FileIO(draft.path, "a")


def require_free_space(home: Path, size: int) -> None:
    if size > 0 and shutil.disk_usage(home).free < size + SPARE_BYTES:
        raise OSError(errno.ENOSPC, os.strerror(errno.ENOSPC))


def delete_idle_drafts(home: Path, *, seconds: float, is_alive: Callable[[str], bool]) -> None:
    """Delete the drafts that have not grown for so long, unless a process that is sending one is alive."""
    for path in (home / homes.INCOMING).glob("*"):
        with suppress(OSError):
            is_idle = abs(time.time() - path.stat().st_mtime) > seconds  # The clock may have been set back.
            if is_idle and not is_alive(path.name.partition("-")[0]):
                path.unlink()


def write_all(target: FileIO, data: bytes) -> None:
    """Write all of the data. A disk that is filling up takes only a part, and fails at the next write."""
    rest = memoryview(data)
    while rest:
        rest = rest[target.write(rest) :]


def copy(source: FileIO, target: FileIO, *, most: int) -> tuple[str, int]:
    """Copy until the end, or just past `most` bytes, and flush. Return the SHA-256 and size of the copy."""
    digest, size = hashlib.sha256(), 0
    while size <= most and (block := source.read(BLOCK_BYTES)):
        digest.update(block)
        write_all(target, block)
        size += len(block)
    sync(target)
    return digest.hexdigest(), size


def hash_of(path: Path) -> "hashlib._Hash":
    with path.open("rb") as file:
        return hashlib.file_digest(file, "sha256")


def move_into_place(draft: Path, target: Path) -> None:
    draft.chmod(READ_ONLY_FILE)
    draft.replace(target)
    os.utime(target, (WHOLE_TIME, WHOLE_TIME))


def is_whole(path: Path, *, size: int, sha256: str) -> bool:
    """Return whether a stored file still has its content. Being read-only stops neither root nor `sed -i`."""
    try:
        found = path.stat()
        if found.st_size != size:
            return False
        if found.st_mtime == WHOLE_TIME:
            return True
        if hash_of(path).hexdigest() != sha256:
            return False
    except OSError:
        return False
    with suppress(OSError):  # It was only copied, as into a backup.
        os.utime(path, (WHOLE_TIME, WHOLE_TIME))
    return True


def read_part(path: Path, *, offset: int, length: int) -> bytes:
    with path.open("rb") as file:
        file.seek(offset)
        return file.read(length)


def open_regular(path: Path) -> FileIO:
    """Open a file to read it. A link is not followed, and a pipe or a device is refused without waiting."""
    flags = sum(getattr(os, name, 0) for name in ("O_NOFOLLOW", "O_NONBLOCK"))
    file = FileIO(path, opener=lambda name, usual: os.open(name, usual | flags))
    if not stat.S_ISREG(os.fstat(file.fileno()).st_mode):
        file.close()
        raise OSError(errno.EINVAL, "It is not a regular file")
    return file


@contextmanager
def new_file(folder: Path, name: str) -> Iterator[FileIO]:
    """Create a file that is not executable. A name that is taken gets a number. A failure deletes it."""
    file = _create_unused(folder, name)
    try:
        with file:
            yield file
    except BaseException:
        os.unlink(file.name)
        raise


def _create_unused(folder: Path, name: str) -> FileIO:
    for candidate in _numbered(safe_name(name)):
        if not os.path.lexists(folder / candidate):
            with suppress(FileExistsError):
                return FileIO(folder / candidate, "x")
    raise AssertionError("The names never run out.")


def _numbered(name: str) -> Iterator[str]:
    yield name
    ending = extension(name)
    for number in itertools.count(2):
        yield f"{name.removesuffix(ending)}-{number}{ending}"


def save_copy(stored: Path, folder: Path, *, name: str, sha256: str) -> Path:
    """Copy a stored file into a folder, and return the copy's path."""
    with FileIO(stored) as source, new_file(folder, name) as target:
        copied, _ = copy(source, target, most=limits.ATTACHMENT_BYTES)
        if copied != sha256:
            raise StoreError(f"{stored} was changed after it was stored. Have {name} sent again.")
    return Path(str(target.name))
