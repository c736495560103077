"""The effects that a tool call can have on files that someone else may be working on."""

import glob
from dataclasses import dataclass
from fnmatch import fnmatchcase
from typing import Literal, TypeAlias

from tenfour.git.git_cli import FileStatus

ChangeKind: TypeAlias = Literal["all", "tracked", "untracked", "staged"]


@dataclass(frozen=True)
class FileWrite:
    """A path is created, changed or removed."""

    path: str  # absolute, with symlinks unresolved
    tree: bool = False  # and so is everything beneath it


@dataclass(frozen=True)
class GitEffect:
    """A git command destroys or absorbs uncommitted work, whoever did it."""

    folder: str  # where git runs, or the worktree that it removes
    command: str  # such as "git stash"
    paths: tuple[str, ...]  # the absolute pathspecs that limit it; none means the whole checkout
    instead: str  # the narrow command to offer
    takes: ChangeKind
    takes_ignored: bool = False
    revision: str = ""  # whose files replace those in the checkout
    only_switches: bool = False  # so it does nothing if that is the current branch

    def endangers(self, path: str, change: FileStatus) -> bool:
        """Return whether it would take this change, given the absolute path of a file in its checkout."""
        taken: dict[ChangeKind, bool] = {
            "all": True,
            "tracked": not change.untracked,
            "untracked": change.untracked,
            "staged": change.staged,
        }
        return taken[self.takes] and self.reaches(path)

    def reaches(self, path: str) -> bool:
        return not self.paths or any(self._selects(spec, path) for spec in self.paths)

    def _selects(self, pathspec: str, path: str) -> bool:
        # As in fnmatch, a wildcard in a pathspec matches slashes too.
        pattern = pathspec.replace(self.folder, glob.escape(self.folder), 1)
        return f"{path}/".startswith(f"{pathspec.rstrip('/')}/") or fnmatchcase(path, pattern)


Effect: TypeAlias = FileWrite | GitEffect
