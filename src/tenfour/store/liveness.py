"""Tells which processes are alive, by file locks that are released however a process ends."""

import os
from collections.abc import Iterator
from contextlib import closing, contextmanager, suppress
from pathlib import Path

from tenfour.system import LivenessLock, is_held

FOLDER = "lives"


class Liveness:
    """The locks of one home. Each is a file named by a process token."""

    def __init__(self, folder: Path) -> None:
        self.folder = folder
        self._held: dict[str, LivenessLock] = {}

    def hold(self, token: str) -> None:
        if token not in self._held:
            self._held[token] = LivenessLock(self.folder / token)

    def alive(self, token: str) -> bool:
        return token in self._held or is_held(f"{self.folder}/{token}")

    def remove_dead(self) -> None:
        for token in os.listdir(self.folder):
            if not token.startswith(".") and not self.alive(token):
                with suppress(FileNotFoundError, PermissionError):  # Windows keeps a file that is open.
                    (self.folder / token).unlink()

    def close(self) -> None:
        while self._held:
            self._held.popitem()[1].close()


@contextmanager
def using(home: Path, name: str) -> Iterator[None]:
    """Mark something as in use until the block or the process ends. Several may use it at once.

    Pruning asks `is_in_use`, since age alone misleads after a suspend or a change of the clock.
    """
    with closing(LivenessLock(home / FOLDER / f"{name}-{os.urandom(6).hex()}")):
        yield


def is_in_use(home: Path, name: str) -> bool:
    locks = (each for each in os.listdir(home / FOLDER) if each.rpartition("-")[0] == name)
    return any(is_held(f"{home}/{FOLDER}/{each}") for each in locks)
