"""Tries to merge checkouts as they are, uncommitted work included, and changes none of them.

It happens in a scratch repository that borrows the objects of each, and receives all that git writes.
"""

import os
import re
import shutil
from collections.abc import Iterator
from contextlib import contextmanager
from itertools import combinations
from pathlib import Path
from tempfile import TemporaryDirectory

from tenfour.errors import TenfourError
from tenfour.git import git_cli

_IDENTITY = ("-c", "user.name=Tenfour", "-c", "user.email=tenfour@localhost")


def merge_conflicts(roots: list[str]) -> dict[tuple[str, str], list[str]]:
    """Return, for each pair of checkouts, the relative paths that would conflict if they were merged now."""
    with _scratch_repository(roots) as (scratch, shallow):
        return _merge_pairs(scratch, roots, shallow=shallow)


def conflicts_with(root: str, repository: str, commit: str) -> list[str]:
    """Return the paths that would conflict if a checkout were merged now with a commit of that repository."""
    with _scratch_repository([root, repository]) as (scratch, _):
        return _merge(scratch, _snapshot(scratch, root), commit)


def lacks(root: str, tip: str, *, repository: str, commit: str) -> bool:
    """Say whether a commit on a branch of that repository has work that this checkout's `tip` does not.

    Work that was squashed or rebased has other commits. So a commit that is on no branch any more does not
    count, and nor does one whose merge would change nothing.
    """
    if commit == tip or not os.path.isdir(repository):
        return False
    # A status over 1 means that the repository does not have the commit.
    if git_cli.run_for_line(root, "merge-base", commit, tip, accept=(0, 1, 128)) == commit:
        return False
    on_branch = ("for-each-ref", "--count=1", "--contains", commit, "refs/heads")
    if not git_cli.run(repository, *on_branch, accept=(0, 129)):
        return False
    return would_change(root, tip, repository=repository, commit=commit)


def would_change(root: str, tip: str, *, repository: str, commit: str) -> bool:
    """Say whether merging a commit of that repository into this checkout's `tip` would change any file."""
    with _scratch_repository([root, repository]) as (scratch, _):
        tree, _conflicts = git_cli.merge_tree(scratch, tip, commit, "--allow-unrelated-histories")
        return tree != git_cli.run_for_line(scratch, "rev-parse", f"{tip}^{{tree}}")


@contextmanager
def _scratch_repository(roots: list[str]) -> Iterator[tuple[str, bool]]:
    """Yield a repository that can read the commits of each root, and whether any root is shallow."""
    git_cli.require_version(roots[0])
    try:
        with TemporaryDirectory(prefix="tenfour-merge-") as scratch:
            object_format = git_cli.run_for_line(roots[0], "rev-parse", "--show-object-format")
            git_cli.run(scratch, "init", "--template=", f"--object-format={object_format}")
            yield scratch, _borrow_history(scratch, roots)
    except OSError as error:
        raise TenfourError(f"Could not try the merge ({error}). Check that TMPDIR has room.") from None


def _merge_pairs(scratch: str, roots: list[str], *, shallow: bool) -> dict[tuple[str, str], list[str]]:
    snapshots = {root: _snapshot(scratch, root) for root in roots}
    found = {}
    for a, b in combinations(roots, 2):
        ours, theirs = snapshots[a], snapshots[b]
        if shallow and not git_cli.run_for_line(scratch, "merge-base", ours, theirs, accept=(0, 1)):
            raise TenfourError(
                f"{a} and {b} have no commit in common. Run `git fetch --unshallow` in the shallow one."
            )
        found[a, b] = _merge(scratch, ours, theirs)
    return found


def _merge(scratch: str, ours: str, theirs: str) -> list[str]:
    # Git reads rules such as `merge=union` from the working tree. Status 1 means that there are none.
    git_cli.run(scratch, "checkout", "--no-overlay", ours, "--", ":(glob)**/.gitattributes", accept=(0, 1))
    _, names = git_cli.merge_tree(scratch, ours, theirs, "--allow-unrelated-histories")
    # A file that is in a folder's way is reported under the name it would be moved to.
    return sorted({re.sub(f"~({ours}|{theirs})$", "", name) for name in names})


def _borrow_history(scratch: str, roots: list[str]) -> bool:
    """Let the scratch repository read the commits of each root, and return whether any root is shallow."""
    stores = b"".join(os.fsencode(_git_path(root, "objects").as_posix()) + b"\n" for root in roots)
    Path(scratch, ".git/objects/info/alternates").write_bytes(stores)
    boundaries = [path.read_bytes() for root in roots if (path := _git_path(root, "shallow")).exists()]
    if boundaries:
        Path(scratch, ".git/shallow").write_bytes(b"".join(boundaries))
    return bool(boundaries)


def _snapshot(scratch: str, root: str) -> str:
    """Commit everything in the checkout to the scratch repository, on top of the checkout's HEAD."""
    parent = git_cli.head(root)
    index = Path(scratch, ".git/snapshot-index")
    index.unlink(missing_ok=True)
    if (original := _git_path(root, "index")).exists():
        shutil.copy2(original, index)  # with its time, by which git knows which files need no reading
    variables = {"GIT_INDEX_FILE": str(index), "GIT_OBJECT_DIRECTORY": f"{scratch}/.git/objects"}
    settings = (
        "-c",
        "core.splitIndex=false",  # the shared half would be written beside the real index
        "-c",
        "core.safecrlf=false",
        "-c",
        f"lfs.storage={scratch}/.git/lfs",
    )
    # Status 1 means that something was skipped, such as a nested repository with no commit.
    git_cli.run(root, *settings, "add", "--all", "--ignore-errors", accept=(0, 1), variables=variables)
    tree = git_cli.run(root, *settings, "write-tree", variables=variables).decode().strip()
    parents = ("-p", parent) if parent else ()
    return git_cli.run_for_line(
        scratch, *_IDENTITY, "commit-tree", "--no-gpg-sign", "-m", "Snapshot", *parents, tree
    )


def _git_path(root: str, name: str) -> Path:
    return Path(git_cli.run_for_line(root, "rev-parse", "--path-format=absolute", "--git-path", name))
