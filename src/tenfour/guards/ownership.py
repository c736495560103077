"""Who has a stake in which files of a checkout. git is slow, so it is asked only when a peer has one."""

import json
import os
from bisect import bisect_left
from collections import defaultdict
from collections.abc import Iterable, Iterator
from contextlib import suppress
from itertools import islice, takewhile

from tenfour.core.files import paths, patterns
from tenfour.core.files.edits import FileEdit
from tenfour.errors import TenfourError
from tenfour.git import checkout, git_cli
from tenfour.store.database import Transaction
from tenfour.system.filesystem import forward_slashes

EXAMPLES = 20  # Files that are found for each reservation. Any one of them decides the matter.


def changes(root: str, within: Iterable[str] = (), *, ignored: bool = False) -> dict[str, git_cli.FileStatus]:
    """By absolute path. Where git fails, so will the command that is being judged."""
    with suppress(TenfourError):
        return {
            f"{root}/{name}": change
            for name, change in git_cli.uncommitted(root, *within, ignored=ignored).items()
        }
    return {}


def differences(root: str, old: str, new: str) -> set[str]:
    with suppress(TenfourError):
        return {f"{root}/{name}" for name in git_cli.changed_files(root, old, new)}
    return set()


def not_since_committed(root: str, made: Iterable[FileEdit]) -> list[FileEdit]:
    """Whoever made the commit, the work in it is safe, and later changes to the file are someone else's."""
    made = list(made)
    empty = "4b825dc642cb6eb9a060e54bf8d69288fbee4904"  # git's tree with nothing in it.
    committed = {head: differences(root, head or empty, "HEAD") for head in {edit.head for edit in made}}
    return [edit for edit in made if edit.path not in committed[edit.head]]


def still_uncommitted(made: Iterable[FileEdit]) -> Iterator[FileEdit]:
    by_root = defaultdict(list)
    for edit in made:
        by_root[edit.root].append(edit)
    for root, of_root in by_root.items():
        if not checkout.is_git(root):
            yield from of_root
            continue
        dirty = {path.casefold() for path in changes(root, [os.path.commonpath([e.path for e in of_root])])}
        yield from not_since_committed(root, (edit for edit in of_root if edit.path.casefold() in dirty))


def under_way(tx: Transaction, root: str) -> list[tuple[str, str]]:
    """The files that running tool calls were expected to change, each with its agent."""
    rows = tx.all(
        "SELECT agent_id, expected FROM tool_calls, sessions WHERE sessions.id = session_id AND alive(life)"
    )
    found = [
        (paths.resolved(file[0]), agent_id) for agent_id, calls in rows for file in json.loads(calls)["files"]
    ]
    return [(path, agent_id) for path, agent_id in found if path.startswith(f"{root}/")]


class FileIndex:
    """Many files, among which those of a pattern are found without spelling out each."""

    def __init__(self, files: Iterable[str]) -> None:
        self._sorted = sorted((path.casefold(), path) for path in files)

    def covered_by(self, pattern: str) -> list[str]:
        head, tail = (anchor.casefold() for anchor in patterns.anchors(pattern))
        onwards = (
            self._sorted[index] for index in range(bisect_left(self._sorted, (head, "")), len(self._sorted))
        )
        near = (
            path
            for key, path in takewhile(lambda each: each[0].startswith(head), onwards)
            if key.endswith(tail)
        )
        return list(
            islice((p for p in near if patterns.overlap(pattern, paths.of_file(p).pattern)), EXAMPLES)
        )


def files_beneath(folder: str) -> Iterator[str]:
    return (f"{forward_slashes(parent)}/{name}" for parent, _, names in os.walk(folder) for name in names)
