"""Moves a branch forward, with the checkout that has it, and never over work that is not committed.

Git cannot change a ref, an index and files in one step. So a move runs in a process of its own, which goes on
if its caller is killed. It holds the checkout's index lock throughout, so no commit can record half of it. It
also writes a journal first. If that process is killed too, or fails half way, the lock and the journal stay,
and the next move finishes the work.
"""

import json
import os
import shutil
import subprocess
import sys
import time
from collections.abc import Iterator
from contextlib import closing, contextmanager, suppress
from functools import partial
from pathlib import Path, PurePosixPath
from typing import Any, NamedTuple

from tenfour.errors import Conflict, TenfourError
from tenfour.git import git_cli
from tenfour.system import FileLock, filesystem, process_tree, programs

LOCK_SECONDS = 3_600.0
GIT_LOCK_SECONDS = 3.0  # For another git command, such as an editor's `git status`, to release its lock.

_JOURNAL = "move.json"
_LOCK_TEXT = b"Tenfour was moving this checkout's branch. `tenfour land` finishes that.\n"
_UNFINISHED = {"MERGE_HEAD": "merge", "CHERRY_PICK_HEAD": "cherry-pick", "REVERT_HEAD": "revert"}
_REBASES = ("rebase-merge/head-name", "rebase-apply/head-name")


class BranchMove(NamedTuple):
    """A branch of the repository at `root`, the commit that it is at, and the one that it is to be at."""

    root: str
    branch: str
    old: str
    new: str


def state_folder(root: str) -> Path:
    """Return the folder, inside a repository's git folder, that holds Tenfour's locks and journal."""
    folder = _git_folder(root, "--git-common-dir") / "tenfour"
    folder.mkdir(exist_ok=True)
    return folder


def tip(root: str, branch: str) -> str:
    """Return a branch's commit, or an empty string if there is no such branch."""
    return git_cli.run_for_line(
        root, "show-ref", "--verify", "--hash", f"refs/heads/{branch}", accept=(0, 128)
    )


def checkouts(root: str) -> dict[str, str]:
    """Map each checkout of a repository to its branch, or to "" if it is on none. The main one is first."""
    found, folder = {}, ""
    for field in git_cli.run_for_list(root, "worktree", "list", "--porcelain", "-z"):
        kind, _, value = field.partition(" ")
        if kind == "worktree":
            folder = value
        elif kind in ("branch", "detached") and os.path.isdir(folder):
            if not os.path.exists(f"{folder}/.git"):  # For a submodule, git lists its git folder.
                folder = git_cli.run_for_line(folder, "rev-parse", "--show-toplevel", accept=(0, 128)) or root
            found[folder] = value.removeprefix("refs/heads/")
    return found


def checkout_of(root: str, branch: str) -> str | None:
    """Return the checkout that is on a branch. Refuse a branch that is in the middle of something."""
    found = []
    for folder, name in checkouts(root).items():
        if name == branch:
            found.append(folder)
            for file, command in _UNFINISHED.items():
                if (_git_folder(folder) / file).exists():
                    raise Conflict(f"A {command} on {branch} is under way in {folder}. Let it finish first.")
        elif not name and any(_read(_git_folder(folder) / each).strip() == _ref(branch) for each in _REBASES):
            raise Conflict(f"A rebase of {branch} is under way in {folder}. Let it finish first.")
    if len(found) > 1:
        raise Conflict(f"{branch} is checked out in both {found[0]} and {found[1]}. Switch one to another.")
    return found[0] if found else None


def require_room(folder: str, old: str, new: str) -> None:
    """Refuse if going from one commit to another would touch a file of the checkout that is not committed."""
    changes = _changes(folder, old, new)
    at_risk = set(git_cli.uncommitted(folder)) & changes.keys()
    removed = {name for name, change in changes.items() if change.status == "D"}
    for name in (name for name, change in changes.items() if change.status == "A"):
        at_risk.update(_in_the_way(folder, name, removed))
    if at_risk:
        raise Conflict(f"That would overwrite uncommitted work in {folder}.", files=sorted(at_risk))


def move(wanted: BranchMove) -> bool:
    """Make the move. Return False, and change nothing, if the branch is no longer at its old commit."""
    try:
        return _in_own_process(wanted.root, wanted)
    except Conflict:
        raise
    except TenfourError:  # If that process or its git was killed, this finishes the move from the journal.
        return _in_own_process(wanted.root, wanted)


def finish_interrupted(root: str) -> None:
    """Finish a move in this repository that was killed half way."""
    state = state_folder(root)
    if (state / _JOURNAL).exists() or _own_index_locks(state.parent):
        _in_own_process(root, None)


def _in_own_process(root: str, wanted: BranchMove | None) -> bool:
    process = subprocess.Popen(
        [*programs.PYTHON, "-m", __spec__.name, json.dumps([root, wanted])],
        env={name: value for name, value in os.environ.items() if name != process_tree.MARKER},
        stdin=subprocess.DEVNULL,
        stdout=subprocess.PIPE,
        stderr=subprocess.DEVNULL,
        **programs.NEW_PROCESS_GROUP,
    )
    output, _ = process.communicate()
    if not output:
        raise TenfourError(f"The process that moves a branch in {root} was killed. Run the command again.")
    reply = json.loads(output)
    if "error" in reply:
        raise (Conflict if reply["is_conflict"] else TenfourError)(reply["error"], **reply["details"])
    return bool(reply["moved"])


# What follows runs in the move's own process.


def _main(root: str, fields: list[str] | None) -> dict[str, Any]:
    try:
        state = state_folder(root)
        lock = FileLock(state / "moving", LOCK_SECONDS)
        with closing(lock), lock:
            return {"moved": _finish_and_move(root, BranchMove(*fields) if fields else None, state)}
    except TenfourError as error:
        return {"error": str(error), "is_conflict": isinstance(error, Conflict), "details": error.details}
    except OSError as error:
        text = f"A branch in {root} could not be moved ({error}). Fix that, and run the command again."
        return {"error": text, "is_conflict": False, "details": {}}


def _finish_and_move(root: str, wanted: BranchMove | None, state: Path) -> bool:
    journal = state / _JOURNAL
    try:
        if journal.exists():
            _resume(BranchMove(root, *json.loads(journal.read_bytes())), journal)
        for abandoned in _own_index_locks(state.parent):
            abandoned.unlink()
        return bool(wanted and _begin(wanted, journal))
    except (TenfourError, OSError) as error:
        if not (journal.exists() and _own_index_locks(state.parent)):
            raise
        raise TenfourError(
            f"A checkout of {root} is half updated, so git stays locked there: {error}\n"
            "Fix that, and run `tenfour land` again.",
            unfinished=True,
        ) from None


def _begin(wanted: BranchMove, journal: Path) -> bool:
    root, branch, old, new = wanted
    if (current := tip(root, branch)) != old:
        return current == new
    record = partial(filesystem.write_atomically, journal, json.dumps([branch, old, new]).encode())
    if folder := checkout_of(root, branch):
        with _locked_index(folder, journal) as index:
            if (checkout_of(root, branch), tip(root, branch)) != (folder, old):
                return False
            require_room(folder, old, new)
            try:
                index.update(old, new, "--dry-run")
            except TenfourError as error:  # Such as an edit that `--assume-unchanged` hides.
                raise Conflict(f"That would overwrite uncommitted work in {folder}: {error}") from None
            record()
            has_moved = _carry_out(wanted, index, journal)
    else:
        record()
        has_moved = _set_ref(wanted, root)
    journal.unlink(missing_ok=True)
    return has_moved


def _resume(wanted: BranchMove, journal: Path) -> None:
    """Finish a move, unless someone has since put the branch elsewhere."""
    root, branch, old, new = wanted
    if tip(root, branch) in (old, new):
        folder = checkout_of(root, branch)
        _remove_abandoned(_ref_locks(wanted, folder or root), wanted)
        if folder:
            with _locked_index(folder, journal) as index:
                index.adopt_written_files(old, new)
                _carry_out(wanted, index, journal)
        else:
            _set_ref(wanted, root)
    journal.unlink(missing_ok=True)


def _carry_out(wanted: BranchMove, index: "_DraftIndex", journal: Path) -> bool:
    index.update(wanted.old, wanted.new)
    has_moved = False
    try:
        has_moved = _set_ref(wanted, index.folder)
    finally:
        if has_moved:
            index.install()
        else:
            index.update(wanted.new, wanted.old)
        journal.unlink()
    return has_moved


def _set_ref(wanted: BranchMove, folder: str) -> bool:
    """Move the ref if it is at its old commit. In the branch's checkout, that adds to HEAD's reflog too."""
    root, branch, old, new = wanted
    try:
        git_cli.run(folder, "update-ref", "-m", "tenfour land", f"refs/heads/{branch}", new, old)
    except TenfourError:
        locks = _ref_locks(wanted, folder)
        if _read(locks[0]).strip() == new.encode():
            _remove_abandoned(locks, wanted)
        if (current := tip(root, branch)) == old:
            raise
        return current == new
    return True


def _ref_locks(wanted: BranchMove, folder: str) -> list[Path]:
    common = _git_folder(folder, "--git-common-dir")
    return [common / f"refs/heads/{wanted.branch}.lock", _git_folder(folder) / "HEAD.lock"]


def _remove_abandoned(locks: list[Path], wanted: BranchMove) -> None:
    """Remove the locks that this move's `update-ref` left when it was killed. Another command's soon go."""
    deadline = time.monotonic() + GIT_LOCK_SECONDS
    while any(map(os.path.exists, locks)) and time.monotonic() < deadline:
        time.sleep(0.05)
    for lock in filter(os.path.exists, locks):
        if _read(lock).strip() in (b"", wanted.new.encode()):
            lock.unlink(missing_ok=True)


class _FileChange(NamedTuple):
    status: str
    mode: str
    blob: str


class _DraftIndex:
    """A copy of a checkout's index, through which its files are changed. It replaces the index at the end."""

    def __init__(self, folder: str, index: Path) -> None:
        self.folder, self._index, self._draft = folder, index, index.with_name("tenfour-index")
        self.discard()
        shutil.copy2(index, self._draft)  # With its time, by which git knows which files need no reading.

    def _git(self, *arguments: str, **options: Any) -> list[str]:
        variables = {"GIT_INDEX_FILE": str(self._draft)}
        return git_cli.run_for_list(self.folder, *arguments, variables=variables, slow=True, **options)

    def update(self, old: str, new: str, *options: str) -> None:
        self._git("update-index", "-q", "--refresh", accept=(0, 1))
        self._git("read-tree", "-m", "-u", "--no-recurse-submodules", *options, old, new)

    def adopt_written_files(self, old: str, new: str) -> None:
        """Keep each file that is no longer the old one: the killed move wrote it, or someone edited it."""
        self._git("update-index", "-q", "--refresh", accept=(0, 1))
        modified = set(self._git("diff-files", "-z", "--name-only"))
        entries = []
        for name, change in _changes(self.folder, old, new).items():
            file = Path(self.folder, name)
            is_touched = name in modified or (change.status == "A" and os.path.lexists(file))
            if is_touched and change.status != "D" and self._is_half_written(name, change):
                file.unlink()
            if is_touched and (change.status == "D" or os.path.lexists(file)):
                entries.append(os.fsencode(f"{change.mode} {change.blob}\t{name}\0"))
        if entries:
            self._git("update-index", "-z", "--index-info", stdin=b"".join(entries))

    def _is_half_written(self, name: str, change: _FileChange) -> bool:
        file = Path(self.folder, name)
        if file.is_symlink() or not file.is_file() or not change.mode.startswith("100"):
            return False
        whole = git_cli.run(self.folder, "cat-file", "--filters", f"--path={name}", change.blob, slow=True)
        return file.stat().st_size < len(whole) and whole.startswith(file.read_bytes())

    def install(self) -> None:
        self._draft.replace(self._index)

    def discard(self) -> None:
        self._draft.unlink(missing_ok=True)
        self._draft.with_suffix(".lock").unlink(missing_ok=True)


@contextmanager
def _locked_index(folder: str, journal: Path) -> Iterator[_DraftIndex]:
    """Lock a checkout's index, or take over the lock of an unfinished move. It stays while a journal does."""
    index = _git_folder(folder) / "index"
    lock, deadline = index.with_suffix(".lock"), time.monotonic() + GIT_LOCK_SECONDS
    while not (_read(lock) == _LOCK_TEXT or _create(lock)):
        if time.monotonic() > deadline:
            raise Conflict(f"A git command is running in {folder}. If none is, remove {lock}.")
        time.sleep(0.05)
    try:
        draft = _DraftIndex(folder, index)
        try:
            yield draft
        finally:
            draft.discard()
    finally:
        if not journal.exists():
            lock.unlink(missing_ok=True)


def _create(lock: Path) -> bool:
    try:
        file = lock.open("xb")
    except FileExistsError:
        return False
    try:
        with file:
            file.write(_LOCK_TEXT)
    except OSError:  # On a full disk it stays empty. It would pass for git's own, and block every commit.
        lock.unlink()
        raise
    return True


def _own_index_locks(common: Path) -> list[Path]:
    locks = [common / "index.lock", *common.glob("worktrees/*/index.lock")]
    return [lock for lock in locks if _read(lock) == _LOCK_TEXT]


def _changes(folder: str, old: str, new: str) -> dict[str, _FileChange]:
    fields = git_cli.run_for_list(folder, "diff-tree", "-r", "-z", "--raw", "--no-renames", old, new)
    changes = {}
    for summary, name in zip(fields[::2], fields[1::2], strict=True):
        _, mode, _, blob, status = summary.split()
        changes[name] = _FileChange(status, mode, blob)
    return changes


def _in_the_way(folder: str, name: str, removed: set[str]) -> list[str]:
    """List what a new file would replace, apart from the removed files. Git would overwrite ignored ones."""
    path = Path(folder, name)
    for parent in reversed(PurePosixPath(name).parents[:-1]):
        if os.path.lexists(above := Path(folder, parent)) and not _is_folder(above):
            return [] if str(parent) in removed else [str(parent)]
    if _is_folder(path):
        inside = (each.relative_to(folder).as_posix() for each in path.rglob("*") if not _is_folder(each))
        return [each for each in inside if each not in removed]
    if not os.path.lexists(path):
        return []
    # Where letter case does not count, a file that is renamed in case alone is in its own way.
    twins = (Path(folder, each) for each in removed if each.casefold() == name.casefold())
    return [] if any(each.exists() and each.samefile(path) for each in twins) else [name]


def _is_folder(path: Path) -> bool:
    return path.is_dir() and not path.is_symlink()


def _git_folder(root: str, which: str = "--git-dir") -> Path:
    return Path(git_cli.run_for_line(root, "rev-parse", "--path-format=absolute", which))


def _ref(branch: str) -> bytes:
    return os.fsencode(f"refs/heads/{branch}")


def _read(file: Path) -> bytes:
    with suppress(OSError):
        return file.read_bytes()
    return b""


if __name__ == "__main__":
    print(json.dumps(_main(*json.loads(sys.argv[1]))))
