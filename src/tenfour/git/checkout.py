"""Reads a checkout's root, branch, stashes and commits from git's own files, so that no process is started.

A reftable repository keeps its refs in a binary form. There git is asked, once for each change of a ref.
"""

import os
import re
from functools import lru_cache
from pathlib import Path

from tenfour.errors import TenfourError
from tenfour.system.filesystem import forward_slashes

# These are compiled on first use, since every command imports this module.
_COMMIT = r"(?m)^\w+ (\w{7})\w* ([^<\n]*) <.*\tcommit(?: \([\w-]+\))?: (.*)$"
_COMMIT_MESSAGE = r"commit(?: \([\w-]+\))?: (.*)"
SOURCE_NOTE = ".git/tenfour-source"
_LOG_BYTES = 1 << 16
_LOG_ENTRIES = 400  # About as many as fit in those bytes.


def is_git(top: str) -> bool:
    return os.path.exists(f"{top}/.git")


def root(folder: str) -> str:
    """Return the top of the checkout, or the folder itself if it is in none."""
    top = folder = forward_slashes(folder)
    while not is_git(top):
        parent = os.path.dirname(top)
        if parent == top:
            return folder
        top = parent
    return top


def source_root(folder: str) -> str | None:
    """Return the checkout that a folder is a clone of, if `shared_clones` made it."""
    try:
        return os.fsdecode(Path(folder, SOURCE_NOTE).read_bytes()).removesuffix("\n")
    except OSError:
        return None


def _own_file(top: str, name: str) -> Path:
    git = Path(top, ".git")
    if git.is_file():  # A linked worktree or a submodule.
        git = git.parent / git.read_text("utf-8", errors="replace").removeprefix("gitdir:").strip()
    return git / name


def index_file(top: str) -> str:
    return str(_own_file(top, "index"))


def is_sparse(top: str) -> bool:
    return _own_file(top, "info/sparse-checkout").exists()


def tracked_count(top: str) -> int:
    """Return how many files git tracks, from the header of its index. Outside git there are none."""
    try:
        with open(index_file(top), "rb") as index:
            return int.from_bytes(index.read(12)[8:])
    except OSError:
        return 0


def state_files(top: str) -> list[str]:
    """Return git's own files that say what is tracked and what is ignored."""
    return [index_file(top), f"{common_folder(top)}/info/exclude"]


def common_folder(top: str) -> str:
    """Return the git folder that all the worktrees of a repository share."""
    pointer = _own_file(top, "commondir")
    relative = pointer.read_text("utf-8", errors="replace").strip() if pointer.is_file() else "."
    return forward_slashes(os.path.realpath(pointer.parent / relative))


def worktrees(top: str) -> list[str]:
    """Return the roots of a repository's linked worktrees."""
    return [
        forward_slashes(
            os.path.realpath(file.parent / file.read_text("utf-8", errors="replace").strip() / "..")
        )
        for file in Path(common_folder(top), "worktrees").glob("*/gitdir")
    ]


def _reftables(top: str) -> bytes | None:
    """Return a reftable repository's list of tables, which changes whenever a ref does. Others have none."""
    try:
        return _own_file(top, "reftable/tables.list").read_bytes()
    except OSError:
        return None


@lru_cache(maxsize=256)
def _branch_from_git(top: str, _reftables: bytes) -> str:
    from tenfour.git import git_cli

    return git_cli.branch(top)


@lru_cache(maxsize=32)
def _reflog_from_git(top: str, _reftables: bytes) -> list[tuple[str, str, str]]:
    from tenfour.git import git_cli

    return git_cli.reflog(top)


@lru_cache(maxsize=32)
def _stashes_from_git(top: str, _reftables: bytes) -> list[str]:
    from tenfour.git import git_cli

    return git_cli.run_for_line(top, "stash", "list", "--format=%H").split()


def stashes(top: str) -> list[str]:
    """Return the commit of each stash, newest first."""
    try:
        common = Path(common_folder(top))
        if (tables := common / "reftable/tables.list").exists():
            return _stashes_from_git(top, tables.read_bytes())
        entries = (common / "logs/refs/stash").read_bytes().splitlines()
    except (OSError, TenfourError):
        return []
    return [commit.decode(errors="replace") for entry in reversed(entries) for commit in entry.split()[1:2]]


def head_at(top: str, length: int) -> str:
    """Return the commit that was checked out when the reflog had this length. It must have grown since."""
    try:
        if (reftables := _reftables(top)) is not None:
            return "".join(entry[0] for entry in _reflog_from_git(top, reftables)[:length][-1:])
        with _own_file(top, "logs/HEAD").open("rb") as log:
            log.seek(length)
            return log.readline().partition(b" ")[0].decode(errors="replace")
    except (OSError, TenfourError):
        return ""


def branch(folder: str) -> str:
    top = root(folder)
    try:
        head = _own_file(top, "HEAD").read_text("utf-8", errors="replace").strip()
        if head == "ref: refs/heads/.invalid":  # This is all that the file ever says with reftable.
            return _branch_from_git(top, _reftables(top) or b"")
    except (OSError, TenfourError):
        return ""
    return head.removeprefix("ref: refs/heads/") if head.startswith("ref:") else head[:8]


def reflog_length(top: str, if_unknown: int = 0) -> int:
    """Return the reflog's size in bytes or, with reftable, in entries. An unborn branch has none to show."""
    try:
        if (reftables := _reftables(top)) is not None:
            return len(_reflog_from_git(top, reftables))
        return _own_file(top, "logs/HEAD").stat().st_size
    except TenfourError:
        return if_unknown
    except OSError:
        return 0


def commits(top: str, start: int, end: int) -> list[tuple[str, str, str]]:
    """Return the short id, committer and subject of each commit between two lengths of the reflog."""
    try:
        if (reftables := _reftables(top)) is not None:
            entries = _reflog_from_git(top, reftables)[max(start, end - _LOG_ENTRIES) : end]
            return [
                (commit[:7], committer, found[1])
                for commit, committer, message in entries
                if (found := re.fullmatch(_COMMIT_MESSAGE, message))
            ]
        start = max(start, end - _LOG_BYTES)
        with _own_file(top, "logs/HEAD").open("rb") as log:
            log.seek(start)
            return re.findall(_COMMIT, log.read(max(end - start, 0)).decode(errors="replace"))
    except (OSError, TenfourError):
        return []
