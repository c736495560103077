"""Private copies of files, in the home. Each is named by the digest of its content, and is stored once."""

import os
import stat
import zlib
from _blake2 import blake2b  # As in `hashlib`, which would also load 4 MB of OpenSSL into each session.
from collections.abc import Container
from contextlib import closing, suppress
from pathlib import Path
from typing import NamedTuple, Self

from tenfour.config import limits
from tenfour.system import PRIVATE_FOLDER, FileLock
from tenfour.system.filesystem import PRIVATE_FILE

FOLDER = "copies"
LOCKS = "locks"
LOCK_SECONDS = 0.2  # How long pruning waits for copying to end.
UNUSED_SECONDS = 600  # A copy is written a moment before the row that refers to it.


class FileVersion(NamedTuple):
    """One state of a file or a symlink."""

    mode: int
    """The type and permissions, or 0 if there is no file."""
    digest: str
    """It is empty if there is no copy."""

    @classmethod
    def decode(cls, stored: str) -> Self:
        mode, _, digest = stored.partition(" ")
        return cls(int(mode or "0", 8), digest)

    def encode(self) -> str:
        return f"{self.mode:o} {self.digest}" if self.mode else ""

    @property
    def lacks_copy(self) -> bool:
        return bool(self.mode) and not self.digest


ABSENT = FileVersion(0, "")


def take(home: Path, path: str, *, with_content: bool = True) -> FileVersion:
    """Copy a file as it is now. One that is too large or cannot be copied gets a version with no digest."""
    try:
        status = os.lstat(path)
    except OSError:
        return ABSENT
    is_link = stat.S_ISLNK(status.st_mode)
    if not is_link and not stat.S_ISREG(status.st_mode):
        return ABSENT
    if with_content and status.st_size <= limits.COPY_BYTES:
        with suppress(OSError):
            content = os.fsencode(os.readlink(path)) if is_link else Path(path).read_bytes()
            return FileVersion(status.st_mode, save(home, content))
    return FileVersion(status.st_mode, "")


def save(home: Path, content: bytes) -> str:
    """Keep a copy of the content, and return its digest."""
    digest = _digest(content)
    copy = location(home, digest)
    with suppress(FileNotFoundError):
        if copy.stat().st_size == len(content):  # A power cut can leave an empty one.
            os.utime(copy)
            return digest
    copy.parent.mkdir(PRIVATE_FOLDER, exist_ok=True)
    draft = copy.with_name(f"{digest}.{os.urandom(4).hex()}")
    with open(draft, "wb", opener=lambda name, flags: os.open(name, flags, PRIVATE_FILE)) as file:
        file.write(content)
    draft.replace(copy)
    return digest


def _digest(content: bytes) -> str:
    return blake2b(content, digest_size=32).hexdigest()


def location(home: Path, digest: str) -> Path:
    return home / FOLDER / digest


def load(home: Path, version: FileVersion) -> bytes | None:
    """Return a version's content, which is empty for no file. Return None if there is no intact copy."""
    if version == ABSENT:
        return b""
    with suppress(OSError):
        content = location(home, version.digest).read_bytes()
        if _digest(content) == version.digest:
            return content
    return None


def size(home: Path, digest: str) -> int:
    with suppress(OSError):
        return location(home, digest).stat().st_size if digest else 0
    return 0


def lock_file(home: Path, root: str) -> Path:
    """Return the file that is locked while a checkout's files are copied, until their rows are stored."""
    (home / LOCKS).mkdir(PRIVATE_FOLDER, exist_ok=True)
    # Checkouts share a few lock files, so that none ever has to be deleted.
    return home / LOCKS / f"copies-{zlib.crc32(root.encode()) % 256:02x}"


def are_being_taken(home: Path) -> bool:
    """Return whether a process is copying the files of any checkout, and does not finish in a moment."""
    for path in (home / LOCKS).glob("copies-*"):
        try:
            with closing(FileLock(path, LOCK_SECONDS)) as lock, lock:
                pass
        except TimeoutError:
            return True
    return False


def delete_unused(home: Path, used: Container[str], now: float) -> None:
    """Delete the copies whose digests are not in use."""
    cutoff = now - UNUSED_SECONDS
    with suppress(FileNotFoundError), os.scandir(home / FOLDER) as entries:
        for entry in entries:
            with suppress(OSError):
                if entry.name not in used and entry.stat().st_mtime < cutoff:
                    os.unlink(entry)
