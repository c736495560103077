"""Wakes waiting processes. A ring carries no data: it only says "look at the database again"."""

import errno
import os
import select
from collections.abc import Container, Iterator
from contextlib import contextmanager, suppress
from pathlib import Path

from tenfour.store.home import PRIVATE_FILE


class Bell:
    """One waiter's FIFO, named for the topic that it listens to."""

    def __init__(self, folder: Path, topic: str) -> None:
        self._path = folder / f"{topic}.{os.urandom(6).hex()}"
        # Opened before it gets its name, since a ringer removes a FIFO that nobody has open.
        draft = folder / f".{self._path.name}"
        os.mkfifo(draft, PRIVATE_FILE)
        self._pipe = os.open(draft, os.O_RDWR | os.O_NONBLOCK)
        draft.rename(self._path)
        self._poll = select.poll()
        self._poll.register(self._pipe, select.POLLIN)

    def fileno(self) -> int:
        """Readable once it has rung, for an event loop."""
        return self._pipe

    def wait(self, seconds: float) -> bool:
        """Returns whether it rang."""
        return bool(self._poll.poll(max(seconds, 0) * 1000) and os.read(self._pipe, 1 << 16))

    def close(self) -> None:
        with suppress(OSError):
            self._path.unlink()
        os.close(self._pipe)


class Doorbell:
    def __init__(self, folder: Path) -> None:
        self.folder = folder
        self._spare: dict[str, list[Bell]] = {}

    @contextmanager
    def listening(self, topic: str) -> Iterator[Bell]:
        # Bells are reused: making a file for each wait would slow the next fsync.
        spare = self._spare.setdefault(topic, [])
        try:
            bell = spare.pop()
        except IndexError:
            bell = Bell(self.folder, topic)
        try:
            yield bell
        finally:
            spare.append(bell)

    def ring(self, topics: Container[str] | None = None) -> None:
        """Ring for these topics, or for all. Never fails: the commit stands, and waiters re-check."""
        with suppress(OSError):
            for name in os.listdir(self.folder):
                topic = name.partition(".")[0]
                if topic and (topics is None or topic in topics):
                    _press(f"{self.folder}/{name}")

    def close(self) -> None:
        for spare in self._spare.values():
            while spare:
                spare.pop().close()


def _press(path: str) -> None:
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
