"""Tells which entries of some folders have changed, without looking at them. Only Linux imports this.

Linux queues each event before the write returns, so a reader misses nothing that has already happened. The
watchers of macOS and Windows report a little later, which is no use to a hook.
"""

import errno
from pathlib import Path

from inotify_simple import INotify, flags  # type: ignore[import-untyped]

SHARE_OF_WATCHES = 1 / 16  # The user's editors and build tools need some, and so does every other session.

# A write through a memory map shows only when the file is closed.
_WRITES = flags.MODIFY | flags.CLOSE_WRITE | flags.ATTRIB | flags.CREATE | flags.MOVED_TO


class FolderWatch:
    """Watches folders, each without its subfolders. At any of the system's limits, it raises `OSError`."""

    def __init__(self) -> None:
        self._most = int(Path("/proc/sys/fs/inotify/max_user_watches").read_text()) * SHARE_OF_WATCHES
        self._folders: dict[int, str] = {}
        self._events = INotify()

    def add(self, folder: str) -> None:
        if len(self._folders) >= self._most:
            raise OSError(errno.ENOSPC, "There are too many folders to watch")
        self._folders[self._events.add_watch(folder, _WRITES | flags.ONLYDIR | flags.DONT_FOLLOW)] = folder

    def changed(self) -> set[str] | None:
        """Return what was written, made or moved in since the last call, or None if that was too much."""
        events = self._events.read(timeout=0)
        paths = {f"{self._folders[event.wd]}/{event.name}" for event in events if event.name}
        for event in events:
            if event.mask & flags.IGNORED:  # The folder is gone.
                self._folders.pop(event.wd, None)
        return None if any(event.mask & flags.Q_OVERFLOW for event in events) else paths

    def close(self) -> None:
        self._events.close()
