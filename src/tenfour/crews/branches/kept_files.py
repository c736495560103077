"""Finds the source files that git ignores, and keeps what a task's commit cannot hold.

They go to `kept/RUN/AGENT` in the home, where they stay for as long as the run is kept. The user is then
told, and has some more time before they are deleted.
"""

import os
import shutil
from collections.abc import Callable, Iterator
from contextlib import suppress
from fnmatch import fnmatchcase
from pathlib import Path

from tenfour.config import durations
from tenfour.core.hub import Hub
from tenfour.core.mail import notices
from tenfour.flows.runs import run_store

STASH_PATCH = "tenfour-stash-{}.patch"
EDITED_COPIES = "tenfour-edited"
"""Holds a task's edits to what Tenfour provided. They are not put back, or they would be committed."""
SHORTEST_WARNING = 7 * 86_400
_WARNED = "deletion-announced"
"""A file that holds the time at which the user was told that a run's folder will be deleted."""

# What tools make again by themselves. Names such as `build` and `lib` are left out: source has them too.
_GENERATED = (
    ".git",
    "node_modules",
    "__pycache__",
    "*.egg-info",
    ".tox",
    ".nox",
    ".hypothesis",
    "htmlcov",
    ".nyc_output",
    ".next",
    ".nuxt",
    ".svelte-kit",
    ".turbo",
    ".gradle",
    ".cache",
    ".eslintcache",
    ".coverage",
    ".DS_Store",
    "*.pyc",
    "*.log",
    "*.tsbuildinfo",
)
_PACKAGE_FOLDERS = {"vendor", ".bundle", "bower_components", ".yarn"}
_MARKS_OF_GENERATED_FOLDERS = ("CACHEDIR.TAG", "pyvenv.cfg")
_SNIFFED_BYTES = 8_000  # As many as git reads to tell text from binary.


def run_folder(home: Path, run_id: str) -> Path:
    return home / "kept" / run_id


def prune(hub: Hub, retention: float) -> None:
    """Delete the folders of runs that are gone. If one holds work, tell the user a retention period ahead."""
    warning = max(retention, SHORTEST_WARNING)
    for folder in hub.store.home.glob("kept/*/"):
        with hub.read() as tx:
            now, is_run_kept = tx.now, run_store.label_of(tx, folder.name)
        note = folder / _WARNED
        if is_run_kept:
            note.unlink(missing_ok=True)  # A restore may have brought the run back.
        elif not any(folder.glob("*/")):  # It has only the notes about a pull request.
            shutil.rmtree(folder, ignore_errors=True)
        elif not (note.is_file() and (warned := note.read_text(encoding="utf-8")).isdigit()):
            notice = (
                f"The tasks of run {folder.name} left files that are in no commit. They will be deleted in "
                f"{durations.approximate(warning)}. Move any that you want out of {folder}"
            )
            with hub.write() as tx:
                notices.send_to_user(tx, hub.settings, notice)
            note.write_text(str(int(now)), encoding="utf-8")
        elif now > int(warned) + warning:
            shutil.rmtree(folder, ignore_errors=True)


def describe(task: str, folder: str) -> str:
    return f"Task {task} left files that are in no commit. They are kept in {folder}"


def files_in(folder: str, entry: str, *, skip: Callable[[str], bool]) -> Iterator[str]:
    """Yield the files at or beneath a relative path, except for caches and installed packages."""
    # Git lists the entries of a cache one by one if the cache has a .gitignore of its own, as pytest's does.
    if not any(is_marked_as_generated(Path(folder, each)) for each in Path(entry).parents[:-1]):
        yield from _walk(folder, entry, skip=skip)


def is_package_folder(entry: str) -> bool:
    return not _PACKAGE_FOLDERS.isdisjoint(entry.split("/"))


def is_marked_as_generated(folder: Path) -> bool:
    return any(os.path.exists(folder / each) for each in _MARKS_OF_GENERATED_FOLDERS)


def _walk(folder: str, entry: str, *, skip: Callable[[str], bool]) -> Iterator[str]:
    path = Path(folder, entry)
    if skip(entry) or any(fnmatchcase(part, each) for part in entry.split("/") for each in _GENERATED):
        return
    if path.is_symlink() or path.is_file():
        yield entry
    elif not is_marked_as_generated(path):
        with suppress(OSError):
            for name in sorted(os.listdir(path)):
                yield from _walk(folder, f"{entry}/{name}", skip=skip)


def is_source(file: Path) -> bool:
    """Say whether a file is text. One that cannot be read may be."""
    if file.is_symlink() or file.name == ".gitignore":
        return False
    try:
        with file.open("rb") as opened:
            return b"\0" not in opened.read(_SNIFFED_BYTES)
    except OSError:
        return True


def keep(folder: str, name: str, kept: Path) -> None:
    """Move a file or a folder out of a worktree, to the same relative path in `kept`."""
    target = kept / name
    while os.path.lexists(target):  # An earlier attempt's is not overwritten.
        target = target.with_name(f"{target.name}~")
    target.parent.mkdir(parents=True, exist_ok=True)
    try:
        Path(folder, name).rename(target)
    except FileNotFoundError:
        return
    except OSError:  # Its folder is read-only, or on another disk.
        copy = shutil.copytree if Path(folder, name).is_dir() else shutil.copy2
        copy(Path(folder, name), target)


def put_back(kept: Path, folder: str) -> None:
    """Return kept files to the worktree of a task that goes on, wherever no file is in their way."""
    for parent, folders, files in os.walk(kept):
        folders[:] = [each for each in folders if each.rstrip("~") not in (".git", EDITED_COPIES)]
        for name in files:
            file = Path(parent, name)
            target = Path(folder, file.relative_to(kept))
            is_ours = name == ".git" or fnmatchcase(name, STASH_PATCH.format("*"))
            if not is_ours and not os.path.lexists(target):
                with suppress(OSError):
                    os.renames(file, target)  # This also removes the folders that it leaves empty.
