"""File locks, which the operating system releases however their holder ends."""

import fcntl
import os
import threading
from contextlib import suppress
from pathlib import Path

from tenfour.store.home import PRIVATE_FILE


def _open(path: Path) -> int:
    return os.open(path, os.O_RDWR | os.O_CREAT, PRIVATE_FILE)


class Turnstile:
    """Queues writers in the kernel. SQLite's own busy handler polls, and so can starve one of them."""

    def __init__(self, path: Path) -> None:
        self._path = path
        self._file = _open(path)

    def enter(self, timeout: float) -> bool:
        try:
            fcntl.flock(self._file, fcntl.LOCK_EX | fcntl.LOCK_NB)
        except BlockingIOError:
            return self._queue(timeout)
        return True

    def _queue(self, timeout: float) -> bool:
        # flock has no timeout, and the holder may be a stopped process, so a thread does the waiting.
        def wait(twin: int) -> None:
            fcntl.flock(twin, fcntl.LOCK_EX)
            os.close(twin)
            entered.set()

        entered, in_time = threading.Event(), False
        threading.Thread(target=wait, args=(os.dup(self._file),), daemon=True).start()
        try:
            in_time = entered.wait(timeout)
        finally:
            if not in_time:  # The twin is now the last reference, so closing it lets the lock go.
                os.close(self._file)
                self._file = _open(self._path)
        return in_time

    def leave(self) -> None:
        fcntl.flock(self._file, fcntl.LOCK_UN)

    def close(self) -> None:
        os.close(self._file)


class Lives:
    """Tells whether the process behind a token still runs, with no heartbeat to wait for."""

    def __init__(self, folder: Path) -> None:
        self.folder = folder
        self._held: dict[str, int] = {}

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
            os.close(file)
