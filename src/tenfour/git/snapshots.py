"""Commits all that a checkout holds, without changing its files, its index, its stash or any ref."""

import os
import shutil
from collections.abc import Sequence
from contextlib import suppress
from pathlib import Path
from tempfile import TemporaryDirectory
from typing import NamedTuple

from tenfour.git import git_cli

SUBMODULE_MODE = "160000"


class CheckoutSnapshot(NamedTuple):
    commit: str
    """This is the parent itself if nothing differs from it."""
    changed: list[str]
    left_out: list[str]
    """The submodules, the inner repositories, and the files that git could not add."""


def take(root: str, *, parent: str | None, message: str, unchanged: Sequence[str] = ()) -> CheckoutSnapshot:
    """Commit the staged, unstaged and untracked work on top of `parent`, with nothing that git ignores.

    The paths in `unchanged` stay as the parent has them.
    """
    base = parent or git_cli.run_for_line(root, "hash-object", "-t", "tree", "--stdin")
    with TemporaryDirectory(prefix="tenfour-index-") as folder:
        index = Path(folder, "index")
        with suppress(FileNotFoundError):  # Git needs the copy's time to tell which files may have changed.
            shutil.copy2(Path(root, git_cli.run_for_line(root, "rev-parse", "--git-path", "index")), index)

        def git(*arguments: str, stdin: bytes = b"", accept: Sequence[int] = (0,)) -> list[str]:
            settings = ("-c", "core.splitIndex=false", "-c", "core.safecrlf=false", "--literal-pathspecs")
            variables = {"GIT_INDEX_FILE": str(index)}
            return git_cli.run_for_list(
                root, *settings, *arguments, variables=variables, stdin=stdin, accept=accept, slow=True
            )

        git("add", "--all", "--sparse", "--ignore-errors", accept=(0, 1))
        left_out = git("ls-files", "-z", "--modified", "--others", "--exclude-standard")
        staged = git("ls-files", "-z", "--stage")
        left_out += [each.partition("\t")[2] for each in staged if each.startswith(SUBMODULE_MODE)]
        if unchanged:
            names = b"\0".join(map(os.fsencode, unchanged))
            git("reset", "--quiet", base, "--pathspec-from-file=-", "--pathspec-file-nul", stdin=names)
        tree = git("write-tree")[0].strip()
    changed = git_cli.changed_files(root, base, tree)
    commit = parent
    if changed or commit is None:
        parents = ["-p", parent] if parent else []
        commit = git_cli.run_as_user(root, "commit-tree", "--no-gpg-sign", "-m", message, *parents, tree)
    return CheckoutSnapshot(commit, changed, sorted({name.rstrip("/") for name in left_out}))
