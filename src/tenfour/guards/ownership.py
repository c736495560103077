"""Works out which uncommitted changes in a checkout belong to which agent. All paths here are absolute."""

import errno
import os
from bisect import bisect_left
from collections import defaultdict
from collections.abc import Iterable, Iterator
from contextlib import suppress

from tenfour.core.files import edits, paths, patterns
from tenfour.core.files.edits import FileEdit
from tenfour.core.files.paths import FileTarget
from tenfour.errors import TenfourError
from tenfour.git import checkout, git_cli
from tenfour.guards.effects import FileWrite
from tenfour.store.database import Transaction
from tenfour.system.filesystem import forward_slashes

EXAMPLES = 20  # The files to find for each reservation. Any one of them is enough to block a call.
EMPTY_TREE = "4b825dc642cb6eb9a060e54bf8d69288fbee4904"


def target_of(write: FileWrite) -> FileTarget:
    """Return what a write changes. Removing or replacing a symlink leaves the file that it points to."""
    if (write.removes or write.relinks) and not write.tree:
        return paths.of_entry(write.path)
    return paths.of_file(write.path, tree=write.tree)


def uncommitted_files(
    root: str, within: Iterable[str] = (), *, ignored: git_cli.IgnoredMode = "no", strict: bool = False
) -> dict[str, git_cli.FileStatus]:
    """Return the files that differ from HEAD.

    If git fails, as a guarded git command then will, there are none. With `strict`, that raises `OSError`,
    and no submodule is passed over.
    """
    try:
        found = git_cli.uncommitted(root, *within, ignored=ignored, all_submodules=strict)
    except TenfourError as error:
        if strict:
            raise OSError(errno.EIO, "`git status` fails there") from error
        return {}
    return {f"{root}/{name}": status for name, status in found.items()}


def is_ignored(root: str, path: str) -> bool:
    with suppress(TenfourError):
        return git_cli.is_ignored(root, path)
    return False


def head(root: str) -> str | None:
    with suppress(TenfourError):
        return git_cli.head(root)
    return None


def changed_between(root: str, old: str, new: str) -> set[str]:
    with suppress(TenfourError):
        return {f"{root}/{name}" for name in git_cli.changed_files(root, old, new)}
    return set()


def not_since_committed(root: str, made: Iterable[FileEdit]) -> list[FileEdit]:
    """Return the edits whose files no commit has changed since.

    Once anyone has committed a file, that work is safe, and later changes to the file are someone else's.
    """
    made = list(made)
    heads = {edit.head for edit in made}
    committed = {head: changed_between(root, head or EMPTY_TREE, "HEAD") for head in heads}
    return [edit for edit in made if edit.path not in committed[edit.head]]


def still_uncommitted(made: Iterable[FileEdit]) -> Iterator[FileEdit]:
    """Yield the edits that have been neither committed nor undone. Outside git, that is all of them."""
    by_root = defaultdict(list)
    for edit in made:
        by_root[edit.root].append(edit)
    for root, in_root in by_root.items():
        if not checkout.is_git(root):
            yield from in_root
            continue
        common = os.path.commonpath([edit.path for edit in in_root])
        dirty = {path.casefold() for path in uncommitted_files(root, [common])}
        yield from not_since_committed(root, (edit for edit in in_root if edit.path.casefold() in dirty))


def edits_in_progress(tx: Transaction, root: str) -> list[tuple[str, str]]:
    """Return (path, agent id) for each file in a checkout that a running tool call is expected to change."""
    found = [(paths.resolved(path), agent_id) for path, agent_id in edits.expected_files(tx)]
    return [(path, agent_id) for path, agent_id in found if path.startswith(f"{root}/")]


class FileIndex:
    """A sorted list of files, in which a pattern's files are found without comparing it with each one."""

    def __init__(self, files: Iterable[str]) -> None:
        self._sorted = sorted((path.casefold(), path) for path in files)

    def covered_by(self, pattern: str) -> list[str]:
        """Return the first few files that the pattern covers."""
        head, tail = (anchor.casefold() for anchor in patterns.anchors(pattern))
        found: list[str] = []
        for index in range(bisect_left(self._sorted, (head, "")), len(self._sorted)):
            key, path = self._sorted[index]
            if not key.startswith(head) or len(found) == EXAMPLES:
                break
            if key.endswith(tail) and patterns.overlap(pattern, paths.of_file(path).pattern):
                found.append(path)
        return found


def files_beneath(folder: str) -> Iterator[str]:
    return (f"{forward_slashes(parent)}/{name}" for parent, _, names in os.walk(folder) for name in names)
