"""Wakes waiting processes. A ring carries no data: it only says "look at the database again"."""

import os
from collections.abc import Container, Iterator
from contextlib import contextmanager, suppress
from pathlib import Path

from tenfour.system import Listener, notify_listener


class Notifier:
    def __init__(self, folder: Path) -> None:
        self.folder = folder
        self._spare: dict[str, list[Listener]] = {}

    @contextmanager
    def listening(self, topic: str) -> Iterator[Listener]:
        # Bells are reused: making a file for each wait would slow the next fsync.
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
        """Ring for these topics, or for all. Never fails: the commit stands, and waiters re-check."""
        with suppress(OSError):
            for name in os.listdir(self.folder):
                topic = name.partition(".")[0]
                if topic and (topics is None or topic in topics):
                    notify_listener(f"{self.folder}/{name}")

    def close(self) -> None:
        for spare in self._spare.values():
            while spare:
                spare.pop().close()
