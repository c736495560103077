"""Picks out the files that `git status` does not list as uncommitted, but that may hold an agent's work.

Those are small ignored files, such as `.env`, and tracked files whose changes git has been told to overlook.
"""

import os
from collections import Counter
from contextlib import suppress
from functools import lru_cache

from tenfour.config import limits
from tenfour.errors import TenfourError
from tenfour.git import checkout, git_cli
from tenfour.guards.observing.watched_files import is_cache, is_folder, stamp_of


def without_build_output(ignored: list[str]) -> list[str]:
    """Leave out of these ignored paths the folders, the caches, and the kinds of which there are many."""
    endings = Counter(map(_ending, ignored))
    return [
        path
        for path in ignored
        if endings[_ending(path)] <= limits.IGNORED_OF_A_KIND
        and not is_folder(path)
        and not is_cache(os.path.dirname(path))
    ]


def _ending(path: str) -> str:
    return os.path.splitext(path)[1] or path


def is_small(path: str) -> bool:
    stamp = stamp_of(path)
    return stamp is None or stamp[2] <= limits.IGNORED_BYTES


def overlooked(root: str) -> list[str]:
    """Return the files that are marked `assume-unchanged` or `skip-worktree`."""
    with suppress(TenfourError):
        return _overlooked(root, stamp_of(checkout.index_file(root)))
    return []


@lru_cache(maxsize=32)
def _overlooked(root: str, _index_stamp: object) -> list[str]:
    # A sparse checkout marks each file that it leaves out, and git unmarks one that is written.
    names = git_cli.overlooked(root, skip_worktree=not checkout.is_sparse(root))
    return [f"{root}/{name}" for name in names]
