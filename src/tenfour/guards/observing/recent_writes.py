"""Narrows the search for what commands wrote to the paths that have changed since the last search.

In a large checkout, `git status` takes longer than a hook should. On Linux the system says where to look.
Elsewhere, and with more folders than can be watched, each search covers the whole checkout.
"""

import os
import sys
import threading
from collections.abc import Iterator
from contextlib import contextmanager, suppress
from typing import TYPE_CHECKING

from tenfour.git import checkout
from tenfour.guards.observing.watched_files import (
    PATHSPECS,
    folder_entries,
    ignored_paths,
    is_folder,
    stamp_of,
)

if TYPE_CHECKING:
    from tenfour.system.folder_watch import FolderWatch

LARGE_CHECKOUT = 5_000  # With fewer files, a whole search is quick.


class RecentWrites:
    """The paths of one checkout that this process has yet to search."""

    def __init__(self, root: str) -> None:
        self.is_worth_watching = False
        """Whether a hook has had to wait for a search. An agent that is alone takes no watches."""
        self._root = root
        self._lock = threading.Lock()
        self._watch: FolderWatch | None = None
        self._can_watch = sys.platform == "linux"
        self._git_state: object = None
        self._ignore_files: set[str] = set()
        self._unsearched: set[str] = set()

    @contextmanager
    def searching(self) -> Iterator[list[str]]:
        """Give the files and folders to search. They count as searched once the block ends with no error."""
        with self._lock:  # Another thread's hook must not return while these are still being searched.
            self._unsearched |= self._changed()
            is_whole = self._root in self._unsearched or len(self._unsearched) > PATHSPECS
            yield [self._root] if is_whole else sorted(self._unsearched)
            self._unsearched = set()

    def _changed(self) -> set[str]:
        if not (self.is_worth_watching and self._can_watch):
            return {self._root}
        if not self._watch and checkout.tracked_count(self._root) <= LARGE_CHECKOUT:
            return {self._root}
        from tenfour.system.folder_watch import FolderWatch  # Slow to import.

        try:
            self._watch = self._watch or FolderWatch()
            return self._follow(self._watch)
        except OSError:
            if self._watch:
                self._watch.close()
            self._watch, self._can_watch = None, False
            return {self._root}

    def _follow(self, watch: "FolderWatch") -> set[str]:
        """Return what has changed, and watch the folders that are new."""
        written = watch.changed()
        # Git can make a file uncommitted, or stop ignoring it, and leave the file itself as it is.
        git_state = checkout.reflog_length(self._root), [*map(stamp_of, checkout.state_files(self._root))]
        if written is None or git_state != self._git_state:
            written, self._git_state = {self._root}, git_state
        # The watch does not report deletions.
        deleted = {path for path in self._ignore_files if not os.path.lexists(path)}
        self._ignore_files -= deleted
        changed = {path.removesuffix("/.gitignore") for path in written | deleted}
        folders = [path for path in changed if is_folder(path)]
        ignored = ignored_paths(self._root, folders)
        while folders:
            folder = folders.pop()
            if folder in ignored or folder.endswith("/.git"):
                continue
            with suppress(FileNotFoundError, NotADirectoryError, PermissionError):
                watch.add(folder)  # This comes first, so that a subfolder is either listed or reported.
            entries = folder_entries(folder)
            self._ignore_files.update(entry.path for entry in entries if entry.name == ".gitignore")
            folders += [entry.path for entry in entries if entry.is_dir(follow_symlinks=False)]
        return changed
