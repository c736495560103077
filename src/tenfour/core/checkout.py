"""Which checkout a folder is in, read from git's files so that no process is started."""

import os
from pathlib import Path


def root(folder: str) -> str:
    """The top of the checkout, or the folder itself where there is none."""
    here = Path(folder)
    return str(next((up for up in (here, *here.parents) if os.path.exists(up / ".git")), here))


def branch(folder: str) -> str:
    git = Path(root(folder), ".git")
    try:
        if git.is_file():  # A linked worktree or a submodule.
            git = git.parent / git.read_text(errors="replace").removeprefix("gitdir:").strip()
        head = (git / "HEAD").read_text(errors="replace").strip()
    except OSError:
        return ""
    return head.removeprefix("ref: refs/heads/") if head.startswith("ref:") else head[:8]
