"""Locks, listeners and syncing on Windows."""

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
    """An exclusive lock whose waiters queue in the kernel. SQLite's own busy handler can starve one."""

    def __init__(self, path: Path, timeout: float) -> None:
        self._timeout = timeout
        # The mutex is named for the file's identity, which every spelling of its path shares.
        with path.open("ab") as file, windows_security.AsOSError():
            identity = os.fstat(file.fileno()).st_ino
            name = rf"Global\tenfour-{windows_security.user()}-{identity}"
            self._mutex: Any = win32event.CreateMutex(windows_security.private(), False, name)

    def __enter__(self) -> None:
        """Wait for the lock. Windows passes it on if its holder dies."""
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
    """Return whether a process holds this `LivenessLock`, by opening it in a mode that allows no writer."""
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
    """A named pipe on which one process sleeps until a client connects. An empty file lists it."""

    def __init__(self, path: Path) -> None:
        self._path = path
        self._pipe = named_pipes.create(path.name, alone=True)
        self._connecting = _winapi.ConnectNamedPipe(self._pipe, overlapped=True)
        path.touch()

    def wait(self, seconds: float) -> bool:
        """Sleep for up to this long, and return whether a notification came."""
        if not named_pipes.is_done(self._connecting, seconds):
            return False
        named_pipes.disconnect(self._pipe)
        self._connecting = _winapi.ConnectNamedPipe(self._pipe, overlapped=True)
        return True

    def notify(self) -> None:
        notify_listener(str(self._path))

    def close(self) -> None:
        with suppress(OSError):
            self._path.unlink()
        self._connecting.cancel()
        _winapi.CloseHandle(self._pipe)


def notify_listener(path: str) -> None:
    with suppress(OSError):  # A busy pipe has already been notified.
        try:
            _winapi.CloseHandle(named_pipes.open_client(os.path.basename(path)))
        except FileNotFoundError:  # Its waiter is dead.
            os.unlink(path)


def sync(file: FileIO) -> None:
    os.fsync(file)


def sync_folder(path: Path) -> None:
    """Do nothing. NTFS logs a rename, and the next sync of any file flushes that log."""
