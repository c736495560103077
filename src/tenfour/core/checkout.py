"""What can be told of a checkout from git's own files, so that no process is started."""

import os
import re
from pathlib import Path

from tenfour.system.spelling import slashed

_COMMIT = re.compile(r"^\w+ (\w{7})\w* ([^<\n]*) <.*\tcommit(?: \([\w-]+\))?: (.*)$", re.MULTILINE)
_LOG_BYTES = 1 << 16


def is_git(top: str) -> bool:
    return os.path.exists(f"{top}/.git")


def root(folder: str) -> str:
    """The top of the checkout, or the folder itself where there is none."""
    up = folder = slashed(folder)
    while not is_git(up):
        if up == (up := os.path.dirname(up)):
            return folder
    return up


def _own_file(top: str, name: str) -> Path:
    git = Path(top, ".git")
    if git.is_file():  # A linked worktree or a submodule.
        git = git.parent / git.read_text("utf-8", errors="replace").removeprefix("gitdir:").strip()
    return git / name


def branch(folder: str) -> str:
    try:
        head = _own_file(root(folder), "HEAD").read_text("utf-8", errors="replace").strip()
    except OSError:
        return ""
    return head.removeprefix("ref: refs/heads/") if head.startswith("ref:") else head[:8]


def log_length(top: str) -> int:
    try:
        return _own_file(top, "logs/HEAD").stat().st_size
    except OSError:
        return 0


def commits(top: str, start: int, end: int) -> list[tuple[str, str, str]]:
    """The short id, committer and subject of each commit in a stretch of the reflog."""
    start = max(start, end - _LOG_BYTES)
    try:
        with _own_file(top, "logs/HEAD").open("rb") as log:
            log.seek(start)
            return _COMMIT.findall(log.read(max(end - start, 0)).decode(errors="replace"))
    except OSError:
        return []
