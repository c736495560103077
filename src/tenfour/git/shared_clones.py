"""Makes a clone that borrows the objects and settings of a checkout, and has refs of its own.

A linked worktree shares the stash, the branches and the settings, so a command in it can destroy the user's.
No git command in one of these clones changes its source. The files are written here as gitrepository-layout
describes them, since `git clone --shared` copies a shallow source, and carries over no filter or key.
"""

import os
import re
import shutil
from collections.abc import Iterable, Mapping
from contextlib import suppress
from pathlib import Path
from typing import NamedTuple

from tenfour.git import checkout, git_cli

_ALTERNATES = ".git/objects/info/alternates"
_SPARSE_PATTERNS = "info/sparse-checkout"


class CloneSource(NamedTuple):
    """A checkout that is cloned."""

    root: str
    shared: Path
    """The git folder that all worktrees of its repository share."""
    own: Path
    """The git folder of this worktree."""
    is_sparse: bool


def describe_source(root: str) -> CloneSource:
    listed = git_cli.run_for_line(
        root, "rev-parse", "--path-format=absolute", "--git-common-dir", "--git-dir"
    )
    shared, own = map(Path, listed.split("\n"))
    is_sparse = (own / _SPARSE_PATTERNS).exists() and (
        git_cli.run_for_line(root, "config", "--type=bool", "core.sparseCheckout", accept=(0, 1)) == "true"
    )
    return CloneSource(root, shared, own, is_sparse)


def copied_refs(root: str) -> dict[str, str]:
    """Return the id of each ref that a clone starts with. The stash is not among them."""
    return git_cli.refs(root, "refs/heads", "refs/tags", "refs/remotes")


def create(folder: str, source: CloneSource, *, commit: str, refs: Mapping[str, str]) -> None:
    """Make a clone whose HEAD is detached at the commit. No file is checked out."""
    git = Path(folder, ".git")
    for name in ("objects/info", "refs/heads", "refs/tags", "info"):
        (git / name).mkdir(parents=True, exist_ok=True)
    _write(Path(folder, _ALTERNATES), [(source.shared / "objects").as_posix()])
    _write(Path(folder, checkout.SOURCE_NOTE), [source.root])
    _write(git / "packed-refs", (f"{target} {name}" for name, target in refs.items()))
    _write(git / "config", _config(source, is_sha256=len(commit) == 64))
    for name in ("shallow", "info/attributes", "info/exclude"):
        with suppress(FileNotFoundError):
            shutil.copyfile(source.shared / name, git / name)
    if source.is_sparse:
        shutil.copyfile(source.own / _SPARSE_PATTERNS, git / _SPARSE_PATTERNS)
    for each in (source.shared, source.own):
        with suppress(FileNotFoundError):  # The filters of git-crypt look for their keys here.
            shutil.copytree(each / "git-crypt", git / "git-crypt", dirs_exist_ok=True)
    detach_head(folder, commit)


def _config(source: CloneSource, *, is_sha256: bool) -> list[str]:
    """Return the clone's settings. Git takes its format and its working tree from no included file."""
    return [
        f"[core] repositoryFormatVersion = {1 if is_sha256 else 0}",
        "[extensions] objectFormat = sha256" if is_sha256 else "",
        f"[lfs] storage = {_quoted(source.shared / 'lfs')}",
        f"[include] path = {_quoted(source.shared / 'config')}",
        f"[include] path = {_quoted(source.own / 'config.worktree')}",
        "[core] bare = false",
        f"[core] sparseCheckout = {'true' if source.is_sparse else 'false'}",
        "[core] sparseCheckoutCone = false",  # So that single files can be added to a cone's patterns.
        "[index] sparse = false",
        "[gc] auto = 0",
        "[maintenance] auto = false",
        f"[tenfour] sourceGitDir = {_quoted(source.shared)}",
    ]


def _quoted(path: Path) -> str:
    escaped = re.sub(r'["\\]', r"\\\g<0>", path.as_posix())
    return f'"{escaped}"'


def _write(file: Path, lines: Iterable[str], mode: str = "wb") -> None:
    with file.open(mode) as opened:
        opened.writelines(os.fsencode(f"{line}\n") for line in lines)


def literal_pattern(path: str) -> str:
    """Return the pattern that stands for one path from the top of a checkout, as in .gitignore."""
    return "/" + re.sub(r"[\\*?\[ ]", r"\\\g<0>", path).replace("\n", "?")


def detach_head(folder: str, commit: str) -> None:
    _write(Path(folder, ".git/HEAD"), [commit])


def is_detached_at(folder: str, commit: str) -> bool:
    with suppress(OSError):
        return Path(folder, ".git/HEAD").read_bytes().strip() == commit.encode()
    return False


def ignore(folder: str, paths: Iterable[str]) -> None:
    """Have git ignore these paths in the clone."""
    _write(Path(folder, ".git/info/exclude"), ["", *map(literal_pattern, paths)], "ab")


def widen(folder: str, patterns: Iterable[str]) -> None:
    """Add to what a sparse clone checks out."""
    _write(Path(folder, ".git", _SPARSE_PATTERNS), ["", *patterns], "ab")


def copy_tree_to_source(folder: str, source: CloneSource, *, tree: str, base: str) -> None:
    """Give the source those objects of a tree that only the clone has. The source has the commit `base`."""
    wanted = f"{tree}\n^{base}^{{tree}}\n".encode()
    options = ("--revs", "--local", "--missing=allow-promisor", "--window=0", "--quiet", "--stdout")
    pack = git_cli.run(folder, "pack-objects", *options, stdin=wanted, slow=True)
    git_cli.run(source.root, "unpack-objects", "-q", stdin=pack, slow=True)
