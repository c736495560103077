"""Wakes waiting processes. A notification carries no data: it only says "look at the database again"."""

import os
from collections.abc import Container, Iterator
from contextlib import contextmanager, suppress
from pathlib import Path

from tenfour.system import Listener, notify_listener


class Notifier:
    """Each listener is a file in one folder, and its name starts with the topic that it waits on."""

    def __init__(self, folder: Path) -> None:
        self.folder = folder
        self._spare: dict[str, list[Listener]] = {}

    @contextmanager
    def listening(self, topic: str) -> Iterator[Listener]:
        # Listeners are reused: making a file for each wait would slow the next fsync.
        spare = self._spare.setdefault(topic, [])
        try:
            listener = spare.pop()
        except IndexError:
            listener = Listener(self.folder / f"{topic}.{os.urandom(6).hex()}")
        try:
            yield listener
        finally:
            spare.append(listener)

    def notify(self, topics: Container[str] | None = None) -> None:
        """Wake the listeners of these topics, or all. Errors are ignored, since waiters also poll."""
        with suppress(OSError):
            for name in os.listdir(self.folder):
                topic = name.rpartition(".")[0]
                if not name.startswith(".") and (topics is None or topic in topics):
                    notify_listener(f"{self.folder}/{name}")

    def close(self) -> None:
        for spare in self._spare.values():
            while spare:
                spare.pop().close()
