"""The one way in which work reaches a shared branch, for a crew's task and for `tenfour land` alike.

The work is merged with the branch's tip without touching any checkout. The result is checked, and the branch
moves only from the tip that the result was built on. So it only ever points to a commit that has passed.
"""

from collections.abc import Callable
from typing import NamedTuple, Protocol

from tenfour.git import git_cli


class MergeTarget(Protocol):
    """A branch that work is merged into."""

    root: str

    def tip(self) -> str:
        """Return the commit that the branch points to."""

    def advance_from(self, tip: str, commit: str) -> bool:
        """Move the branch to the commit. Return False, and do nothing, if it has left `tip`."""


class MergedTree(NamedTuple):
    """What merging some work with a branch's tip gives."""

    tip: str
    tree: str
    conflicts: list[str]
    """The files that have conflict markers in the tree."""


class MergeConflicted(Exception):
    """The work does not merge with the branch's tip."""

    def __init__(self, merged: MergedTree) -> None:
        self.merged = merged


def merge(target: MergeTarget, work: str, commit_and_check: Callable[[MergedTree], str]) -> str:
    """Merge the commit `work` into the target, and return the target's new commit.

    `commit_and_check` returns a commit of the merged tree, or raises if that may not be merged. It is called
    again if someone else moves the target meanwhile.
    """
    while True:
        tip = target.tip()
        merged = MergedTree(tip, *git_cli.merge_tree(target.root, tip, work))
        if merged.conflicts:
            raise MergeConflicted(merged)
        commit = commit_and_check(merged)
        if target.advance_from(tip, commit):
            return commit
