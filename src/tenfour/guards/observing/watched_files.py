"""Finds the files in a checkout that agents have reserved or changed, and tells cheaply if any differs.

A hook asks this twice for each command. So the list is kept between calls, and is made again only when the
reservations, the edits or the names in a reserved folder have changed.
"""

import os
import re
import sys
import time
from collections import defaultdict
from collections.abc import Iterator
from contextlib import suppress
from pathlib import Path
from typing import NamedTuple, TypeAlias

from tenfour.core.files import edits, paths, patterns, reservations
from tenfour.core.files.edits import OpenEdit
from tenfour.core.files.reservations import ReservationRow
from tenfour.guards import ownership
from tenfour.store.database import Transaction

Stamp: TypeAlias = tuple[int, int, int, int]
"""A file's change time, modification time, size and inode."""

_CACHE_MARKERS = {"CACHEDIR.TAG", "pyvenv.cfg"}
_WILDCARD = re.compile(r"(?<!\\)[*?\[{]")
_SECOND_NS = 1_000_000_000
_TICK_CHECK_SECONDS = 0.0002
_TICK_CHECKS = 500  # The wait must end even if the clock is set back.
PATHSPECS = 200  # More would not fit on a command line everywhere.

if sys.platform == "linux":
    _CLOCK_REALTIME_COARSE = 5

    def file_clock() -> int:
        """Return the earliest change time that a file written from now on can get."""
        return time.clock_gettime_ns(_CLOCK_REALTIME_COARSE)

else:

    def file_clock() -> int:
        """Return the earliest change time that a file written from now on can get."""
        return time.time_ns() - 20_000_000


def wait_for_file_clock(moment: int) -> None:
    """Wait until a file that is written gets a later change time than this. That takes a tick at most."""
    for _ in range(_TICK_CHECKS):
        if file_clock() > moment:
            return
        time.sleep(_TICK_CHECK_SECONDS)


def stamp_of(path: str) -> Stamp | None:
    try:
        status = os.lstat(path)
    except OSError:
        return None
    return status.st_ctime_ns, status.st_mtime_ns, status.st_size, status.st_ino


def parse_stamp(stored: str) -> Stamp | None:
    numbers = [int(each) for each in re.findall(r"-?\d+", stored)]
    return (numbers[0], numbers[1], numbers[2], numbers[3]) if numbers else None


def change_time(stamp: Stamp) -> int:
    return max(stamp[:2]) if sys.platform == "win32" else stamp[0]  # There, the first is its creation.


def is_settled(stamp: Stamp | None, clock: int) -> bool:
    """Return whether any write after `clock` must give the file another stamp."""
    if stamp is None:
        return True
    changed = change_time(stamp)
    return changed < (clock if changed % _SECOND_NS else clock - 2 * _SECOND_NS)  # Some disks count seconds.


class Owners(NamedTuple):
    reserved: list[ReservationRow]
    edited: list[OpenEdit]

    @property
    def certain_ids(self) -> set[str]:
        editors = {edit.agent_id for edit in self.edited if edit.certain}
        return {row.agent_id for row in self.reserved} | editors

    @property
    def agent_ids(self) -> list[str]:
        """The holders come first, and then the editors, from the latest back."""
        editors = [edit.agent_id for edit in reversed(self.edited)]
        return list(dict.fromkeys([row.agent_id for row in self.reserved] + editors))


class WatchedFiles:
    """The watched files of one checkout, or of a folder that is in none."""

    def __init__(self, home: Path, root: str) -> None:
        self.root = root
        self.files: list[str] = []
        self.ignored: set[str] = set()
        """The files in reserved folders that git ignores."""
        self.edits: dict[str, list[OpenEdit]] = {}
        self.compared_stamps: list[Stamp | None] | None = None
        """The stamps of `files` when this process last compared them, if those can be relied on."""
        self.reflog_length: int | None = None
        self._home = paths.resolved(str(home))
        self._summaries: tuple[object, object] = (None, None)
        self._by_path: dict[str, list[ReservationRow]] = {}
        self._by_folder: dict[str, list[ReservationRow]] = {}
        self._globs: dict[str, list[ReservationRow]] = {}
        self._reserved_files: set[str] | None = None
        self._folders: dict[str, tuple[Stamp | None, set[str]]] = {}
        self._is_listed = False

    def load(self, tx: Transaction) -> None:
        """Read the reservations and the edits, if they have changed."""
        roots = edits.roots_within(tx, self.root)
        summaries = reservations.summary_by_agent(tx, roots), edits.summary_by_agent(tx, roots)
        if summaries[0] != self._summaries[0]:
            self._index(reservations.held_in(tx, roots))
        if summaries[1] != self._summaries[1]:
            self.edits = {}
            for edit in edits.open_in(tx, roots):
                self.edits.setdefault(edit.path, []).append(edit)
        if summaries != self._summaries:
            self._summaries, self._is_listed, self.compared_stamps = summaries, False, None

    def _index(self, rows: list[ReservationRow]) -> None:
        self._by_path, self._by_folder, self._globs = {}, {}, {}
        self._reserved_files = None
        for row in rows:
            if wildcard := _WILDCARD.search(row.pattern.removesuffix(paths.BENEATH)):
                depth = row.pattern.count("/", 0, wildcard.start())
                self._globs.setdefault("/".join(row.path.split("/")[:depth]), []).append(row)
            elif row.pattern.endswith(paths.BENEATH):
                self._by_folder.setdefault(row.path.rstrip("/"), []).append(row)
            else:
                self._by_path.setdefault(row.path, []).append(row)

    def list_files(self) -> None:
        """Bring `files` up to date. This may walk folders and run git, so call it outside a transaction."""
        if self._reserved_files is None or not self._folders_are_unchanged():
            self._reserved_files, self._is_listed = self._walk_reserved(), False
        if not self._is_listed:
            self.files = list(dict.fromkeys([*self.edits, *self._by_path, *self._reserved_files]))
            self.compared_stamps, self._is_listed = None, True

    def owners(self, path: str) -> Owners:
        reserved = list(self._by_path.get(path, ()))
        for folder in _at_and_above(path):
            reserved += self._by_folder.get(folder, ())
            reserved += [row for row in self._globs.get(folder, ()) if _matches(row.pattern, path)]
        return Owners(reserved, self.edits.get(path, []))

    def _folders_are_unchanged(self) -> bool:
        clock = file_clock()
        for folder, (known, names) in self._folders.items():
            stamp = stamp_of(folder)
            if stamp is None or stamp != known:
                if {entry.name for entry in folder_entries(folder)} != names or (known and not stamp):
                    return False
                self._folders[folder] = (stamp if is_settled(stamp, clock) else None, names)
        return True

    def _walk_reserved(self) -> set[str]:
        self._folders = {}
        depths: dict[str, float] = defaultdict(float)
        for folder, rows in self._globs.items():
            for row in rows:
                depth = float("inf") if "**" in row.pattern else row.pattern.count("/")
                depths[folder] = max(depths[folder], depth)
        depths |= dict.fromkeys(self._by_folder, float("inf"))
        # Of a reservation above this checkout, only the part inside it is watched from here.
        starts = [(max(folder, self.root, key=len), depth) for folder, depth in depths.items()]
        self.ignored = ignored_paths(self.root, [folder for folder, _ in starts])
        # A reserved name that is not a folder yet may turn out to be a file.
        found = set(self._by_folder)
        for folder, depth in starts:
            found.update(path for path in self._walk(folder, depth) if self.owners(path).reserved)
        return found

    def _walk(self, top: str, depth: float) -> Iterator[str]:
        pending = [top]
        while pending:
            folder = pending.pop()
            if folder != top and is_cache(folder):
                continue
            clock, stamp = file_clock(), stamp_of(folder)
            entries = folder_entries(folder)
            names = {entry.name for entry in entries}
            self._folders[folder] = (stamp if is_settled(stamp, clock) else None, names)
            for entry in entries:
                path = f"{folder}/{entry.name}"
                if entry.name == ".git" or path == self._home:
                    continue
                if not entry.is_dir(follow_symlinks=False):
                    yield path
                elif path not in self.ignored and path.count("/") < depth:
                    pending.append(path)


def is_folder(path: str) -> bool:
    """Return whether a path is a folder itself, and not a symlink to one."""
    return os.path.isdir(path) and not os.path.islink(path)


def is_cache(folder: str) -> bool:
    """Return whether a folder is known to hold only what a program can make again."""
    return folder.endswith("/__pycache__") or any(
        os.path.lexists(f"{folder}/{name}") for name in _CACHE_MARKERS
    )


def folder_entries(folder: str) -> list[os.DirEntry[str]]:
    with suppress(OSError), os.scandir(folder) as entries:
        return list(entries)
    return []


def folders_down_to(root: str, folder: str) -> list[str]:
    """Return a folder and those above it, from the top down, as far as they are beneath the root."""
    return [each for each in _at_and_above(folder) if len(each) > len(root)][::-1]


def _at_and_above(path: str) -> Iterator[str]:
    while path:
        yield path
        path = path.rpartition("/")[0]


def _matches(pattern: str, path: str) -> bool:
    # The ending rules out most files, at a fraction of the cost.
    ending = re.split(r"[*?\]}/\\]", pattern)[-1]
    return path.casefold().endswith(ending.casefold()) and patterns.overlap(
        pattern, paths.entry_pattern(path)
    )


def ignored_paths(root: str, folders: list[str]) -> set[str]:
    """Return the files and folders beneath these that git ignores. Outside git, there are none."""
    if not folders:
        return set()
    within = folders if len(folders) <= PATHSPECS else [os.path.commonpath(folders)]
    found = ownership.uncommitted_files(root, within, ignored="matching")
    return {path for path, status in found.items() if status.ignored}
