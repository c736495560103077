"""File locks, which the operating system releases however their holder ends."""

import fcntl
import os
import threading
from contextlib import suppress
from io import FileIO
from pathlib import Path

from tenfour.store.home import PRIVATE_FILE


def _open(path: Path) -> FileIO:
    return FileIO(os.open(path, os.O_RDWR | os.O_CREAT, PRIVATE_FILE), "r+")


class Turnstile:
    """Queues writers in the kernel. SQLite's own busy handler polls, and so can starve one of them."""

    def __init__(self, path: Path, timeout: float) -> None:
        self._path = path
        self._timeout = timeout
        self._file = _open(path)

    def __enter__(self) -> None:
        try:
            fcntl.flock(self._file, fcntl.LOCK_EX | fcntl.LOCK_NB)
        except BlockingIOError:
            self._queue()

    def _queue(self) -> None:
        # flock has no timeout, and the holder may be a stopped process, so a thread does the waiting.
        def wait(twin: int) -> None:
            fcntl.flock(twin, fcntl.LOCK_EX)
            os.close(twin)
            entered.set()

        entered, in_time = threading.Event(), False
        threading.Thread(target=wait, args=(os.dup(self._file.fileno()),), daemon=True).start()
        try:
            in_time = entered.wait(self._timeout)
        finally:
            if not in_time:  # The twin is now the last reference, so closing it lets the lock go.
                self._file.close()
                self._file = _open(self._path)
        if not in_time:
            raise TimeoutError

    def __exit__(self, *_: object) -> None:
        fcntl.flock(self._file, fcntl.LOCK_UN)

    def close(self) -> None:
        self._file.close()


class Lives:
    """Tells whether the process behind a token still runs, with no heartbeat to wait for."""

    def __init__(self, folder: Path) -> None:
        self.folder = folder
        self._held: dict[str, FileIO] = {}

    def hold(self, token: str) -> None:
        if token not in self._held:
            # Locked before it gets its name, so that nobody ever sees it unlocked and takes it for dead.
            draft = self.folder / f".{token}"
            file = _open(draft)
            fcntl.flock(file, fcntl.LOCK_EX)
            draft.rename(self.folder / token)
            self._held[token] = file

    def alive(self, token: str) -> bool:
        if token in self._held:
            return True
        try:
            file = os.open(f"{self.folder}/{token}", os.O_RDONLY)
        except FileNotFoundError:
            return False
        try:
            fcntl.flock(file, fcntl.LOCK_SH | fcntl.LOCK_NB)
        except BlockingIOError:
            return True
        finally:
            os.close(file)
        return False

    def bury_dead(self) -> None:
        for token in os.listdir(self.folder):
            if not token.startswith(".") and not self.alive(token):
                (self.folder / token).unlink(missing_ok=True)

    def close(self) -> None:
        while self._held:
            token, file = self._held.popitem()
            with suppress(OSError):
                (self.folder / token).unlink()
            file.close()
