"""Picks out the files that `git status` does not list as uncommitted, but that may hold an agent's work.

Those are small ignored files, such as `.env`, and tracked files whose changes git has been told to overlook.
"""

import os
import re
from collections import Counter
from contextlib import suppress
from functools import lru_cache

from tenfour.config import limits
from tenfour.errors import TenfourError
from tenfour.git import checkout, git_cli
from tenfour.guards.observing.watched_files import is_cache, is_folder, stamp_of

_OUTPUT_NAME = re.compile(
    r"(?:\.(?:[ado]|class|dll|dylib|exe|gcda|gcno|lo|log(?:\.\d+)?|obj|out|pid|py[co]|so|sw[op]|tsbuildinfo)"
    r"|/\.(?:coverage(?:\.[^/]+)?|DS_Store|eslintcache)|-shm)$"
)
_PROGRAM_STARTS = (b"\x7fELF", b"\xcf\xfa\xed\xfe")  # On Linux and macOS, a program's name has no ending.
_JOURNAL_NAME = re.compile(r"(.+)-(?:wal|journal)")


def without_build_output(ignored: list[str]) -> list[str]:
    """Leave out of these ignored paths the folders, caches and logs, and what a build makes."""
    endings = Counter(map(_ending, ignored))
    return [
        path
        for path in ignored
        if endings[_ending(path)] <= limits.IGNORED_OF_A_KIND
        and not _OUTPUT_NAME.search(path)
        and not is_folder(path)
        and not is_cache(os.path.dirname(path))
        and not _is_program(path)
    ]


def _ending(path: str) -> str:
    return os.path.splitext(path)[1] or path


def _is_program(path: str) -> bool:
    if os.path.isfile(path) and os.access(path, os.X_OK):
        with suppress(OSError), open(path, "rb") as file:
            return file.read(4) in _PROGRAM_STARTS
    return False


def is_journal_of_kept_database(path: str) -> bool:
    """Return whether SQLite may have removed this file itself, once its data was in the database."""
    journal = _JOURNAL_NAME.fullmatch(path)
    return bool(journal and os.path.isfile(journal[1]))


def is_small(path: str) -> bool:
    stamp = stamp_of(path)
    return stamp is None or stamp[2] <= limits.IGNORED_BYTES


def overlooked(root: str) -> dict[str, str]:
    """Map each file that is marked `assume-unchanged` or `skip-worktree` to its blob in the index."""
    with suppress(TenfourError):
        return _overlooked(root, stamp_of(checkout.index_file(root)))
    return {}


def with_changes(root: str, files: list[str]) -> list[str]:
    """Return those of these overlooked files that differ from the index. Git itself wrote the others."""
    readable = list(filter(os.path.isfile, files))
    if readable:
        with suppress(TenfourError):
            in_index = overlooked(root)
            blobs = zip(readable, git_cli.blob_ids(root, readable), strict=False)
            return [path for path, blob in blobs if blob != in_index.get(path)]
    return readable


@lru_cache(maxsize=32)
def _overlooked(root: str, _index_stamp: object) -> dict[str, str]:
    # A sparse checkout marks each file that it leaves out, and git unmarks one that is written.
    blobs = git_cli.overlooked(root, skip_worktree=not checkout.is_sparse(root))
    return {f"{root}/{name}": blob for name, blob in blobs.items()}
