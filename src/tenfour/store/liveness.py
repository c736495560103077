"""Tells which processes are alive, by file locks that are released however a process ends."""

import os
from contextlib import suppress
from pathlib import Path

from tenfour.system import LivenessLock, is_held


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
