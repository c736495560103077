"""The effects that a tool call can have on files that someone else may be working on."""

import glob
from fnmatch import fnmatchcase
from typing import TYPE_CHECKING, Literal, TypeAlias

from tenfour.structs import Struct

if TYPE_CHECKING:
    from tenfour.git.git_cli import FileStatus

ChangeKind: TypeAlias = Literal["all", "tracked", "untracked", "ignored", "staged", "nothing"]
ALL_STASHES = "*"


class FileWrite(Struct):
    """A path is created, changed or removed."""

    path: str  # absolute, with symlinks unresolved
    tree: bool = False  # and so is everything beneath it
    partial: bool = False  # it keeps what the file holds, as an edit or an append does
    removes: bool = False
    relinks: bool = False  # as `mv` and `ln` do, it changes a symlink itself, and not what that points to


class GitEffect(Struct):
    """A git command takes or disturbs work in a repository, whoever did that work."""

    folder: str  # where git runs, or the worktree that it removes
    command: str  # such as "git stash"
    paths: tuple[str, ...]  # the absolute pathspecs that limit it; none means the whole checkout
    instead: str  # the narrow command to offer
    takes: ChangeKind
    takes_ignored: bool = False
    revision: str = ""  # whose files replace those in the checkout
    only_switches: bool = False  # so it does nothing if that is the current commit
    excluded: tuple[str, ...] = ()  # the absolute pathspecs that it leaves alone
    aborts: bool = False  # so what changed in the meantime may be the aborted command's own doing
    moves_to: str = ""  # the revision that the branch is moved to, which drops the commits after it
    drops_stash: str = ""  # such as "stash@{0}", or ALL_STASHES
    removes_checkouts: bool = False  # those in or beneath `folder` that it reaches
    hooks: tuple[str, ...] = ()  # the git hooks that it runs

    def endangers(self, path: str, change: "FileStatus") -> bool:
        """Return whether it would take this change, given the absolute path of a file in its checkout."""
        taken: dict[ChangeKind, bool] = {
            "all": True,
            "tracked": not change.untracked,
            "untracked": change.untracked,
            "ignored": change.ignored,
            "staged": change.staged,
            "nothing": False,
        }
        return taken[self.takes] and self.reaches(path)

    def reaches(self, path: str) -> bool:
        if any(self._selects(spec, path) for spec in self.excluded):
            return False
        return not self.paths or any(self._selects(spec, path) for spec in self.paths)

    def _selects(self, pathspec: str, path: str) -> bool:
        # As in fnmatch, a wildcard in a pathspec matches slashes too.
        pattern = pathspec.replace(self.folder, glob.escape(self.folder), 1)
        return f"{path}/".startswith(f"{pathspec.rstrip('/')}/") or fnmatchcase(path, pattern)


class LimitReached(Struct):
    """A limit kept part of the call from being read, so it may have further effects."""

    folder: str
    reason: str


Effect: TypeAlias = FileWrite | GitEffect | LimitReached
