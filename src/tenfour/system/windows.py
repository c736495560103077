"""Locks, bells and syncing on Windows."""

import _winapi
import os
import sys
import time
from contextlib import suppress
from io import FileIO
from pathlib import Path
from typing import Any

import win32con
import win32event
import win32file
import winerror

from tenfour.system import named_pipes, windows_security

assert sys.platform == "win32"


class FileLock:
    """Queues writers in the kernel. SQLite's own busy handler polls, and so can starve one of them."""

    def __init__(self, path: Path, timeout: float) -> None:
        self._timeout = timeout
        # The mutex is named for the file's identity, which every spelling of its path shares.
        with path.open("ab") as file, windows_security.AsOSError():
            identity = os.fstat(file.fileno()).st_ino
            name = rf"Global\tenfour-{windows_security.user()}-{identity}"
            self._mutex: Any = win32event.CreateMutex(windows_security.private(), False, name)

    def __enter__(self) -> None:
        """If its holder dies, it is handed on."""
        waited = win32event.WaitForSingleObject(self._mutex, named_pipes.milliseconds(self._timeout))
        if waited == win32event.WAIT_TIMEOUT:
            raise TimeoutError

    def __exit__(self, *_: object) -> None:
        win32event.ReleaseMutex(self._mutex)

    def close(self) -> None:
        self._mutex.Close()


class LivenessLock:
    """A file that is open for writing until it is closed, or its process ends."""

    def __init__(self, path: Path) -> None:
        self._path = path
        for _ in range(100):
            with suppress(PermissionError):  # A dead one had this name, and somebody is looking at it.
                self._file = FileIO(path, "a")
                return
            time.sleep(0.01)
        self._file = FileIO(path, "a")

    def close(self) -> None:
        self._file.close()
        with suppress(OSError):
            self._path.unlink()


def is_held(path: str) -> bool:
    """Asks for it with no writer beside us."""
    sharing = win32con.FILE_SHARE_READ | win32con.FILE_SHARE_DELETE
    try:
        with windows_security.AsOSError():
            win32file.CreateFile(
                path, win32con.GENERIC_READ, sharing, None, win32con.OPEN_EXISTING, 0, None
            ).Close()
    except (FileNotFoundError, PermissionError) as error:  # It may also be gone, or being deleted.
        return error.winerror == winerror.ERROR_SHARING_VIOLATION
    return False


class Listener:
    """One waiter's named pipe, which connecting to rings. An empty file of the same name lists it."""

    def __init__(self, path: Path) -> None:
        self._path = path
        self._pipe = named_pipes.create(path.name, alone=True)
        self._ringing = _winapi.ConnectNamedPipe(self._pipe, overlapped=True)
        path.touch()

    def wait(self, seconds: float) -> bool:
        """Returns whether it rang."""
        if not named_pipes.is_done(self._ringing, seconds):
            return False
        named_pipes.disconnect(self._pipe)
        self._ringing = _winapi.ConnectNamedPipe(self._pipe, overlapped=True)
        return True

    def notify(self) -> None:
        notify_listener(str(self._path))

    def close(self) -> None:
        with suppress(OSError):
            self._path.unlink()
        self._ringing.cancel()
        _winapi.CloseHandle(self._pipe)


def notify_listener(path: str) -> None:
    with suppress(OSError):  # One that is busy has been rung, and its waiter has yet to look.
        try:
            _winapi.CloseHandle(named_pipes.open_client(os.path.basename(path)))
        except FileNotFoundError:  # Its waiter is dead.
            os.unlink(path)


def sync(file: FileIO) -> None:
    os.fsync(file)


def sync_folder(path: Path) -> None:
    """Windows has no such call. NTFS logs a rename, and the next sync of any file flushes that log."""
