"""Locks, listeners, syncing and file privacy on Linux and macOS."""

import errno
import fcntl
import os
import select
import sys
import threading
import time
from contextlib import suppress
from io import FileIO
from pathlib import Path

assert sys.platform != "win32"

PRIVATE_FOLDER = 0o700
RETRY_SECONDS = 0.02  # Before a writer queues, since being woken from the queue costs as much as a commit.


def _open(path: Path) -> FileIO:
    return FileIO(os.open(path, os.O_RDWR | os.O_CREAT, 0o600), "r+")


class FileLock:
    """An exclusive lock whose waiters queue in the kernel. SQLite's own busy handler can starve one."""

    def __init__(self, path: Path, timeout: float) -> None:
        self._path = path
        self._timeout = timeout
        self._file = _open(path)

    def __enter__(self) -> None:
        deadline = time.monotonic() + RETRY_SECONDS
        while time.monotonic() < deadline:
            try:
                fcntl.flock(self._file, fcntl.LOCK_EX | fcntl.LOCK_NB)
                return
            except BlockingIOError:
                os.sched_yield()
        self._queue()

    def _queue(self) -> None:
        # flock has no timeout, and the holder may be a stopped process, so a thread does the waiting.
        def wait(duplicate: int) -> None:
            fcntl.flock(duplicate, fcntl.LOCK_EX)
            os.close(duplicate)
            entered.set()

        entered, in_time = threading.Event(), False
        threading.Thread(target=wait, args=(os.dup(self._file.fileno()),), daemon=True).start()
        try:
            in_time = entered.wait(self._timeout)
        finally:
            if not in_time:  # The duplicate is now the last reference, so closing it releases the lock.
                self._file.close()
                self._file = _open(self._path)
        if not in_time:
            raise TimeoutError

    def __exit__(self, *_: object) -> None:
        fcntl.flock(self._file, fcntl.LOCK_UN)

    def close(self) -> None:
        self._file.close()


class LivenessLock:
    """A file that is locked until it is closed, or its process ends."""

    def __init__(self, path: Path) -> None:
        self._path = path
        # Locked before it gets its name, so that nobody ever sees it unlocked and takes it for dead.
        draft = path.with_name(f".{path.name}")
        self._file = _open(draft)
        fcntl.flock(self._file, fcntl.LOCK_EX)
        draft.rename(path)

    def close(self) -> None:
        with suppress(OSError):
            self._path.unlink()
        self._file.close()


def is_held(path: str) -> bool:
    """Return whether a running process holds the `LivenessLock` at this path."""
    try:
        file = os.open(path, os.O_RDONLY)
    except FileNotFoundError:
        return False
    try:
        fcntl.flock(file, fcntl.LOCK_SH | fcntl.LOCK_NB)
    except BlockingIOError:
        return True
    finally:
        os.close(file)
    return False


class Listener:
    """A FIFO on which one process sleeps until it is notified.

    On macOS, `poll` misses a FIFO's end and writes that overfill it. So this holds both ends open, and a
    notification is one byte.
    """

    def __init__(self, path: Path) -> None:
        self._path = path
        # Opened before it gets its name, since `notify_listener` removes a FIFO that nobody has open.
        draft = path.with_name(f".{path.name}")
        os.mkfifo(draft, 0o600)
        self._pipe = os.open(draft, os.O_RDWR | os.O_NONBLOCK)
        draft.rename(path)
        self._poll = select.poll()
        self._poll.register(self._pipe, select.POLLIN)

    def fileno(self) -> int:
        """Return a descriptor that is readable once a notification has come, for an event loop."""
        return self._pipe

    def wait(self, seconds: float) -> bool:
        """Sleep for up to this long, and return whether a notification came."""
        return bool(self._poll.poll(max(seconds, 0) * 1000) and os.read(self._pipe, 1 << 16))

    def close(self) -> None:
        with suppress(OSError):
            self._path.unlink()
        os.close(self._pipe)


def notify_listener(path: str) -> None:
    """Wake the listener at this path, or remove it if its process has died."""
    try:
        pipe = os.open(path, os.O_WRONLY | os.O_NONBLOCK)
        try:
            os.write(pipe, b"!")
        finally:
            os.close(pipe)
    except OSError as error:
        if error.errno == errno.ENXIO:  # Its waiter is dead.
            with suppress(FileNotFoundError):
                os.unlink(path)


if sys.platform == "darwin":

    def sync(file: FileIO) -> None:
        """Flush a file to the disk. On macOS, `fsync` stops at the drive's cache."""
        try:
            fcntl.fcntl(file, fcntl.F_FULLFSYNC)
        except OSError as error:
            if error.errno not in (errno.ENOTSUP, errno.ENOTTY, errno.EINVAL):
                raise
            os.fsync(file)  # Some file systems can do no better.

else:
    sync = os.fdatasync


def sync_folder(path: Path) -> None:
    folder = os.open(path, os.O_RDONLY)
    try:
        os.fsync(folder)
    finally:
        os.close(folder)


def is_stopped(pid: int) -> bool:
    """Return whether a process is suspended, as by Ctrl-Z."""
    if sys.platform == "linux":  # Importing psutil would slow down each send.
        with suppress(OSError), open(f"/proc/{pid}/stat", "rb") as status:
            return status.read().rpartition(b") ")[2].startswith(b"T")
    else:
        import psutil

        with suppress(psutil.Error):
            return psutil.Process(pid).status() == psutil.STATUS_STOPPED
    return False


def is_mine(path: Path) -> bool:
    return path.stat().st_uid == os.geteuid()


def make_private(folder: Path) -> None:
    folder.chmod(PRIVATE_FOLDER)


def is_exposed(path: Path) -> bool:
    """Return whether other users have any access to this path."""
    return bool(path.stat().st_mode & 0o077)


def privacy_command(paths: list[Path]) -> str:
    """Return the shell command that would make these paths private."""
    import shlex

    return shlex.join(["chmod", "go-rwx", *map(str, paths)])
