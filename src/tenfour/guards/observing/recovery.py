"""Lists the changes that peers' commands made to agents' files, and undoes them.

Undoing is a three-way merge, so what was written after the change stays. It is itself recorded as a change,
which can be undone in turn.
"""

import os
import stat
from collections import defaultdict
from collections.abc import Iterator
from contextlib import suppress
from itertools import islice
from pathlib import Path
from typing import Literal

from tenfour.config import limits, names
from tenfour.core import feed
from tenfour.core.agents import addresses, identity
from tenfour.core.caller import Caller
from tenfour.core.files import copies, edits, overwrites, paths, patterns
from tenfour.core.files.copies import ABSENT, FileVersion
from tenfour.core.files.overwrites import OverwriteRow, SeenFile
from tenfour.core.mail import notices
from tenfour.core.projects import checkouts
from tenfour.core.records import Overwrite
from tenfour.errors import Conflict, NotFound, Refused, TenfourError
from tenfour.guards import ownership
from tenfour.guards.observing import observer, versions
from tenfour.guards.observing.watched_files import (
    change_time,
    folder_entries,
    folders_down_to,
    is_folder,
    stamp_of,
)
from tenfour.store.database import Transaction

LARGE_RESULT_BYTES = 16 * limits.COPY_BYTES  # Such a file is read into memory whole.

Problem = Literal["markers", "unmergeable", "no_copy", "unwritable"]


def list_changes(caller: Caller, typed: list[str], change_id: str | None, *, every: bool) -> list[Overwrite]:
    """Return the changes with this id or to these paths, or else those in the caller's checkout."""
    rows = _matching(caller, typed, change_id, listed_only=not every)
    with caller.hub.read() as tx:
        return overwrites.as_records(tx, rows)


def recover(caller: Caller, typed: list[str], change_id: str | None) -> list[Overwrite]:
    """Undo a command's changes. With no id, that is the latest command, or the latest for each path."""
    if caller.is_guest:
        raise Refused("A chat cannot recover files. Ask the user to run `tenfour recover`.")
    rows = _chosen(caller, typed, change_id)
    undo_id = names.new_id()[:8]
    by_root = defaultdict(list)
    for row in rows:
        by_root[row.root].append(row)
    problems: dict[OverwriteRow, Problem] = {}
    for root, in_root in by_root.items():
        try:
            with observer.locked(caller.hub, root):
                observer.compare_under_lock(caller.hub, root)
                problems |= _undo_all(caller, root, in_root, undo_id)
        except OSError as error:
            reason = error.strerror or "another process is comparing them"
            raise TenfourError(f"The files in {root} could not be recovered ({reason}). Try again.") from None
    if problems:
        raise Conflict(_explain(caller.hub.store.home, rows, problems, undo_id))
    with caller.hub.read() as tx:
        return [each._replace(undone=True, undo_id=undo_id) for each in overwrites.as_records(tx, rows)]


def _matching(
    caller: Caller, typed: list[str], change_id: str | None, *, listed_only: bool
) -> list[OverwriteRow]:
    caller.require_local("Recovering files")
    targets = [paths.parse(caller.folder, text) for text in typed]
    literal = {os.path.abspath(os.path.join(paths.resolved(caller.folder), text)) for text in typed}
    here = observer.scope_of(caller.folder)
    observer.catch_up(caller)
    with caller.hub.read() as tx:
        rows = overwrites.newest_first(tx, id=change_id, listed_only=listed_only and not change_id)
    if not targets:
        return rows if change_id else [row for row in rows if _is_near(row, here)]
    wanted = {
        path
        for path in {row.path for row in rows}
        if os.path.abspath(path) in literal  # The command may have put a symlink there.
        or any(patterns.overlap(target.pattern, paths.entry_pattern(path)) for target in targets)
    }
    return [row for row in rows if row.path in wanted]


def _is_near(row: OverwriteRow, folder: str) -> bool:
    return row.root == folder or row.path.startswith(f"{folder.rstrip('/')}/")


def _chosen(caller: Caller, typed: list[str], change_id: str | None) -> list[OverwriteRow]:
    found = _matching(caller, typed, change_id, listed_only=True)
    rows = [row for row in found if not row.undone and (change_id or row.cause in overwrites.BY_A_PEER)]
    if change_id:
        if found and not rows:
            raise Conflict(f"The change {change_id} has been undone already. See `tenfour recover --list`.")
    elif typed:
        latest = {row.path: row.id for row in reversed(rows)}
        rows = [row for row in rows if row.id == latest[row.path]]
    else:
        with caller.hub.read() as tx:
            if caller.agent_id != identity.user(tx):  # An agent does not undo what is between two others.
                rows = [row for row in rows if caller.agent_id in (row.owner_id, row.by_id)]
        rows = [row for row in rows if row.id == rows[0].id]
    if not rows:
        raise NotFound("There is no such change to undo. `tenfour recover --list --all` shows what is kept.")
    return rows


def _undo_all(
    caller: Caller, root: str, rows: list[OverwriteRow], undo_id: str
) -> dict[OverwriteRow, Problem]:
    hub, home = caller.hub, caller.hub.store.home
    repository, head = checkouts.repositories(hub.store, [root]).get(root), ownership.head(root)
    problems: dict[OverwriteRow, Problem] = {}
    done = []
    obstacles = {each.path: each for row in rows for each in _obstacles(home, row)}
    listed = {row.path for row in rows}
    rows = rows + [row for path, row in obstacles.items() if path not in listed]
    # A file that the command created may be where a folder has to come back.
    only_created = {row.path for row in rows} - {row.path for row in rows if row.old != ABSENT}
    for row in sorted(rows, key=lambda row: row.path not in only_created):
        current = copies.take(home, row.path)
        if current.lacks_copy and (large := _copy_large_result(home, row)):
            current = large
            result, problem = _merged(home, row._replace(new=large), current)
        else:
            result, problem = _merged(home, row, current)
        if problem:
            problems[row] = problem
        if result is None:
            continue
        # What is replaced is on record before the file is touched.
        with hub.write(durable=False) as tx:
            if overwrites.is_undone(tx, row):
                continue
            undoing = OverwriteRow(
                id=undo_id,
                root=root,
                path=row.path,
                owner_id=row.by_id or row.owner_id,
                by_id=caller.agent_id,
                by_was_owner=True,
                cause="recovery",
                old=current,
                new=result,
                time=tx.now,
            )
            overwrites.add(tx, undoing)
        if not _write(home, row.path, result):
            problems[row] = "unwritable"
            continue
        stamp, target = stamp_of(row.path), paths.of_entry(row.path)
        with hub.write(durable=False) as tx:
            overwrites.mark_undone(tx, row)
            overwrites.mark_seen(tx, root, row.path, SeenFile(overwrites.UNRELIABLE, result))
            if row.by_id and not row.by_was_owner and result == row.old:
                edits.forget(tx, row.by_id, target.path)
            if stamp:
                edit = edits.NewEdit(row.owner_id, target, repository, head, change_time(stamp))
                edits.record(tx, edit, announce=False)
        done.append(row)
    if done:
        with hub.write() as tx:
            _announce(tx, caller.agent_id, done, undo_id)
    return problems


def _copy_large_result(home: Path, row: OverwriteRow) -> FileVersion | None:
    """Copy a file that the command made too large to watch, if it has not changed since."""
    stamp = stamp_of(row.path)
    if row.new.lacks_copy and stamp and stamp[2] <= LARGE_RESULT_BYTES and not _is_newer(row.path, row):
        with suppress(OSError):
            return FileVersion(row.new.mode, copies.save(home, Path(row.path).read_bytes()))
    return None


def _is_newer(path: str, row: OverwriteRow) -> bool:
    stamp = stamp_of(path)
    return stamp is not None and change_time(stamp) / 1e9 > row.time


def _obstacles(home: Path, row: OverwriteRow) -> list[OverwriteRow]:
    """Return, as files that the command created, what it left in the place of a deleted file or its folder.

    There are none if any of them is newer than the change, or cannot be copied.
    """
    if row.old == ABSENT or row.new != ABSENT:
        return []
    above = folders_down_to(row.root, os.path.dirname(row.path))
    found = [path for path in above if os.path.islink(path) or os.path.isfile(path)][:1]
    if not found and is_folder(row.path):
        found = list(islice(_entries_beneath(row.path), limits.PATHS + 1))
    if len(found) > limits.PATHS or any(_is_newer(path, row) for path in found):
        return []
    created = [row._replace(path=path, old=ABSENT, new=copies.take(home, path), seq=0) for path in found]
    return created if all(each.new.digest for each in created) else []


def _entries_beneath(folder: str) -> Iterator[str]:
    for entry in folder_entries(folder):
        path = f"{folder}/{entry.name}"
        if entry.is_dir(follow_symlinks=False):
            yield from _entries_beneath(path)
        else:
            yield path


def _remove_empty_folders(top: Path) -> None:
    """Remove a folder that holds only folders. One that holds a file raises `OSError`."""
    for folder, _, _ in os.walk(top, topdown=False):
        os.rmdir(folder)


def _merged(home: Path, row: OverwriteRow, current: FileVersion) -> tuple[FileVersion | None, Problem | None]:
    """Return the version that the file should get, if any, and what keeps that from being a clean undo."""
    old, new, now = (copies.load(home, version) for version in (row.old, row.new, current))
    if old is None:
        return None, "no_copy"
    if now is None:  # What is there now could not be kept.
        return None, "unmergeable"
    if current in (row.new, row.old):
        return row.old, None
    is_text = all(stat.S_ISREG(version.mode) for version in (row.old, current)) and not (
        stat.S_ISLNK(row.new.mode) or versions.is_binary(old + (new or b"") + now)
    )
    if new is None or not is_text:
        return None, "unmergeable"
    content, is_clean = versions.undo(old, new, now)
    mode = row.old.mode if current.mode == row.new.mode else current.mode
    return FileVersion(mode, copies.save(home, content)), None if is_clean else "markers"


def _write(home: Path, path: str, version: FileVersion) -> bool:
    """Put a version in place, whole or not at all. Nothing is written through a symlink."""
    file, content = Path(path), copies.load(home, version)
    draft = file.with_name(f".tenfour-{names.new_id()}")
    if content is None or paths.resolved(str(file.parent)) != file.parent.as_posix():
        return False
    try:
        if version == ABSENT:
            file.unlink(missing_ok=True)
            return True
        file.parent.mkdir(parents=True, exist_ok=True)
        if stat.S_ISLNK(version.mode):
            draft.symlink_to(os.fsdecode(content))
        else:
            draft.touch(0o600)
            draft.write_bytes(content)
            draft.chmod(stat.S_IMODE(version.mode))
        if is_folder(path):
            _remove_empty_folders(file)
        draft.replace(file)
    except OSError:
        with suppress(OSError):
            draft.unlink()
        return False
    return True


def _announce(tx: Transaction, agent_id: str, rows: list[OverwriteRow], undo_id: str) -> None:
    files = limits.abridge(list(dict.fromkeys(row.display_path for row in rows)), ", ")
    feed.record(tx, "edit", agent_id, f"recovered {files}", undo_id)
    text = (
        f"{addresses.name_of(tx, agent_id)} undid a change to {files}. Read what you need of that again. "
        f"What was replaced is kept: `tenfour recover --id {undo_id}` brings it back."
    )
    owners = {row.owner_id for row in rows}
    for owner_id in owners - {agent_id}:
        edits.notify_urgently(tx, owner_id, text)
    for by_id in {row.by_id for row in rows if row.by_id} - owners - {agent_id}:
        notices.send(tx, by_id, text)


def _explain(
    home: Path, rows: list[OverwriteRow], problems: dict[OverwriteRow, Problem], undo_id: str
) -> str:
    lines = []
    for row, problem in problems.items():
        copy = copies.location(home, row.old.digest)
        earlier = f"The earlier version is in {copy}." if row.old.digest else "It did not exist before."
        explanations: dict[Problem, str] = {
            "markers": "has changed since in the same lines. It holds both between conflict markers: "
            f"edit it, or go back with `tenfour recover --id {undo_id}`.",
            "unmergeable": f"has changed since and cannot be merged, so it was left as it is. {earlier}",
            "unwritable": f"could not be written. {earlier}",
            "no_copy": "was left as it is, because there is no copy of the earlier version.",
        }
        lines.append(f"{row.display_path} {explanations[problem]}")
    others = {row.path for row in rows} - {row.path for row in problems}
    recovered = f"\nThe other files ({len(others)}) were recovered." if others else ""
    return limits.abridge(lines) + recovered
