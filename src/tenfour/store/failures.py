"""Turns the failures of the disk and of SQLite into advice."""

import errno
from collections.abc import Iterator
from contextlib import contextmanager
from pathlib import Path

import apsw

from tenfour.errors import StoreError


class DiskFull(StoreError):
    """The disk has no room for a change. The store can still be read."""


def disk_full(home: Path) -> DiskFull:
    return DiskFull(
        f"The disk under {home} is full, so the change was not made. Free some space and try again. "
        "Until then, `tenfour read --peek` shows your mail."
    )


def damaged(path: Path, cause: object) -> StoreError:
    return StoreError(
        f"{path} is damaged ({cause}), and was left as it is. Stop your agents and move {path.name}* "
        "to another folder, to restore a backup or start afresh. "
        f"`sqlite3 {path.name} .recover` there salvages what it can."
    )


def is_out_of_room(error: BaseException) -> bool:
    return (
        isinstance(error, apsw.FullError)
        or getattr(error, "extendedresult", 0) == apsw.SQLITE_IOERR_SHMSIZE
        or getattr(error, "errno", 0) in (errno.ENOSPC, errno.EDQUOT)
    )


@contextmanager
def already_stored(status: str) -> Iterator[None]:
    """Wrap the rest of a call that has stored something. A failure then says so, to prevent a repeat."""
    try:
        yield
    except StoreError as error:
        raise StoreError(f"{status} After that: {error}") from error


class FailureExplainer:
    """A context in which such a failure is raised as a StoreError."""

    def __init__(self, database: Path) -> None:
        self._database = database

    def __enter__(self) -> None:
        pass

    def __exit__(self, _type: object, error: BaseException | None, _traceback: object) -> None:
        if error and (explained := self._explained(error)):
            raise explained from error

    def _explained(self, error: BaseException) -> StoreError | None:
        home = self._database.parent
        if is_out_of_room(error):
            return disk_full(home)
        if isinstance(error, apsw.CorruptError | apsw.NotADBError):
            return damaged(self._database, error)
        if isinstance(error, apsw.BusyError | TimeoutError):
            return StoreError(
                f"Another process is keeping {self._database} locked, so the change was not made. "
                "If it is suspended (Ctrl-Z), resume or end it, then try again."
            )
        if isinstance(error, OSError | apsw.IOError | apsw.ReadOnlyError | apsw.CantOpenError):
            return StoreError(
                f"Cannot write to {home} ({getattr(error, 'strerror', error)}), so the change was not made. "
                "Make it a writable folder on a disk with free space, or set TENFOUR_HOME to one."
            )
        return None
