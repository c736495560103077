"""Locks, bells and syncing on Windows."""

import _winapi
import math
import os
import sys
from contextlib import suppress
from io import FileIO
from pathlib import Path

import pywintypes
import win32con
import win32event
import win32file
import winerror

from tenfour.system import access, pipes

assert sys.platform == "win32"


class _Lockable:
    """A file whose first byte stands for its lock. While it is open, nobody can delete it."""

    def __init__(self, path: Path | str, *, create: bool = True) -> None:
        rights = win32con.GENERIC_READ | win32con.GENERIC_WRITE * create
        sharing = win32con.FILE_SHARE_READ | win32con.FILE_SHARE_WRITE
        opening = win32con.OPEN_ALWAYS if create else win32con.OPEN_EXISTING
        with access.AsOSError():
            self._file = win32file.CreateFile(
                str(path), rights, sharing, None, opening, win32con.FILE_FLAG_OVERLAPPED, None
            )
        self._request = pywintypes.OVERLAPPED()
        self._request.hEvent = win32event.CreateEvent(None, True, False, None)

    def lock(self, flags: int, seconds: float = math.inf) -> bool:
        """Returns whether it got the lock in time."""
        try:
            win32file.LockFileEx(self._file, flags, 1, 0, self._request)
        except pywintypes.error as error:
            if error.winerror == winerror.ERROR_LOCK_VIOLATION:
                return False
            with access.AsOSError():
                return self._await(seconds, error)
        return True

    def _await(self, seconds: float, error: pywintypes.error) -> bool:
        if error.winerror != winerror.ERROR_IO_PENDING:
            raise error
        if win32event.WaitForSingleObject(self._request.hEvent, pipes.milliseconds(seconds)):
            win32file.CancelIo(self._file)
        try:
            win32file.GetOverlappedResult(self._file, self._request, True)
        except pywintypes.error:
            return False
        return True

    def unlock(self) -> None:
        with access.AsOSError():
            win32file.UnlockFileEx(self._file, 1, 0, self._request)

    def close(self) -> None:
        self._file.Close()


class Turnstile(_Lockable):
    """Queues writers in the kernel. SQLite's own busy handler polls, and so can starve one of them."""

    def __init__(self, path: Path, timeout: float) -> None:
        super().__init__(path)
        self._timeout = timeout

    def __enter__(self) -> None:
        if not self.lock(win32con.LOCKFILE_EXCLUSIVE_LOCK, self._timeout):
            raise TimeoutError

    def __exit__(self, *_: object) -> None:
        self.unlock()


class Life(_Lockable):
    """A file that is locked until it is closed, or its process ends."""

    def __init__(self, path: Path) -> None:
        super().__init__(path)
        self._path = path
        self.lock(win32con.LOCKFILE_EXCLUSIVE_LOCK)

    def close(self) -> None:
        self.unlock()  # Closing would too, but in its own time.
        super().close()
        with suppress(OSError):
            self._path.unlink()


def is_held(path: str) -> bool:
    try:
        file = _Lockable(path, create=False)
    except (FileNotFoundError, PermissionError):  # The second, while it is being deleted.
        return False
    try:
        if is_free := file.lock(win32con.LOCKFILE_FAIL_IMMEDIATELY):
            file.unlock()
        return not is_free
    finally:
        file.close()


class Bell:
    """One waiter's named pipe, which connecting to rings. An empty file of the same name lists it."""

    def __init__(self, path: Path) -> None:
        self._path = path
        self._pipe = pipes.create(path.name, alone=True)
        self._ringing = _winapi.ConnectNamedPipe(self._pipe, overlapped=True)
        path.touch()

    def wait(self, seconds: float) -> bool:
        """Returns whether it rang."""
        if not pipes.is_done(self._ringing, seconds):
            return False
        pipes.disconnect(self._pipe)
        self._ringing = _winapi.ConnectNamedPipe(self._pipe, overlapped=True)
        return True

    def close(self) -> None:
        with suppress(OSError):
            self._path.unlink()
        self._ringing.cancel()
        _winapi.CloseHandle(self._pipe)


def press(path: str) -> None:
    with suppress(OSError):  # One that is busy has been rung, and its waiter has yet to look.
        try:
            _winapi.CloseHandle(pipes.dial(os.path.basename(path)))
        except FileNotFoundError:  # Its waiter is dead.
            os.unlink(path)


def sync(file: FileIO) -> None:
    os.fsync(file)


def sync_folder(path: Path) -> None:
    """Windows has no such call. NTFS logs a rename, and the next sync of any file flushes that log."""
