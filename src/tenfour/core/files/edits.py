"""Records who last edited each file, and warns of work on the same file in another checkout.

It also tracks the edits that are under way: the tool calls that the guard has allowed and that have not
ended, with what each is expected to change.
"""

import json
from typing import NamedTuple

from tenfour.core import feed
from tenfour.core.agents import addresses, machines
from tenfour.core.files import paths, patterns, reservations
from tenfour.core.files.paths import FileTarget
from tenfour.core.mail import notices
from tenfour.core.projects import checkouts
from tenfour.core.records import to_datetime
from tenfour.store.database import Transaction
from tenfour.structs import as_json

_BY_LIVE_AGENT = "EXISTS (SELECT 1 FROM sessions WHERE sessions.agent_id = edits.agent_id AND alive(life))"


class FileEdit(NamedTuple):
    path: str
    agent_id: str
    root: str
    head: str | None
    """The commit that the edit was made on top of."""
    time: float


def record(
    tx: Transaction, agent_id: str, target: FileTarget, *, repository: str | None, head: str | None
) -> None:
    tx.run(
        """INSERT OR REPLACE INTO edits (pattern, agent_id, twin, path, head, root, time)
           VALUES (?, ?, ?, ?, ?, ?, ?)""",
        target.pattern,
        agent_id,
        target.repository_pattern(repository),
        target.path,
        head,
        target.root,
        tx.now,
    )
    feed.record(tx, "edit", agent_id, f"edited {target.display_path}")
    warn_of_other_checkouts(tx, agent_id, target, repository)


def transfer(tx: Transaction, old_agent_id: str, new_agent_id: str) -> None:
    """Count one agent's edits as another's."""
    tx.run("UPDATE OR REPLACE edits SET agent_id = ? WHERE agent_id = ?", new_agent_id, old_agent_id)


def prune(tx: Transaction, cutoff: float) -> None:
    """Forget the edits and warnings from before this time."""
    tx.run("DELETE FROM edits WHERE time < ?", cutoff)
    tx.run("DELETE FROM warnings WHERE time < ?", cutoff)


def latest(tx: Transaction, limit: int) -> list[dict[str, str]]:
    """Return who last changed what, newest first."""
    rows = tx.all(
        "SELECT path, root, name, time FROM edits JOIN agents ON id = agent_id ORDER BY time DESC LIMIT ?",
        limit,
    )
    return [
        {"path": path, "checkout": root, "agent": name, "time": as_json(to_datetime(time))}
        for path, root, name, time in rows
    ]


def in_checkout(tx: Transaction, root: str) -> list[FileEdit]:
    """Return live agents' edits in one checkout."""
    return _select(tx, "root = ?", root)


def touching(tx: Transaction, pattern: str) -> list[FileEdit]:
    """Return live agents' edits of this path or, if it is a folder, of anything in it."""
    return _at_or_beneath(tx, "pattern", pattern)


def _in_any_checkout(tx: Transaction, repository_pattern: str) -> list[FileEdit]:
    return _at_or_beneath(tx, "twin", repository_pattern)


def _at_or_beneath(tx: Transaction, column: str, pattern: str) -> list[FileEdit]:
    where = f"{column} = ?1 OR {column} > ?1 || '/' AND {column} < ?1 || '0'"  # '0' follows '/'.
    return _select(tx, where, pattern.removesuffix(paths.BENEATH))


def _select(tx: Transaction, where: str, value: str) -> list[FileEdit]:
    columns = ", ".join(FileEdit._fields)
    rows = tx.all(f"SELECT {columns} FROM edits WHERE ({where}) AND {_BY_LIVE_AGENT} ORDER BY time", value)
    return [FileEdit(*row) for row in rows]


def mark_warned(tx: Transaction, agent_id: str, subject: str) -> bool:
    """Record that an agent is warned about a subject. Return whether this is the first time."""
    return bool(tx.run("INSERT OR IGNORE INTO warnings VALUES (?, ?, ?)", agent_id, subject, tx.now))


def warn_of_other_checkouts(
    tx: Transaction, agent_id: str, target: FileTarget, repository: str | None
) -> list[str]:
    """Tell both sides, once, of work on the same files in another checkout. Return this agent's warnings."""
    pattern = target.repository_pattern(repository)
    if pattern is None:
        return []

    def warn(reader_id: str, worker_id: str, root: str) -> str:
        warning = (
            f"{addresses.name_of(tx, worker_id)} also works on {target.display_path}, in {root}. "
            "Nothing is blocked, but the two may not merge: see `tenfour conflicts`."
        )
        if mark_warned(tx, reader_id, f"{worker_id} {pattern}"):
            notices.send(tx, reader_id, warning)
        return warning

    held = reservations.held_overlapping(tx, [pattern], except_root=target.root)
    others = {(row.agent_id, row.root) for row in held}
    others |= {(edit.agent_id, edit.root) for edit in _in_any_checkout(tx, pattern)}
    warnings = []
    for other_id, other_root in sorted(others):
        if other_id != agent_id and other_root != target.root:
            warn(other_id, agent_id, target.root)
            warnings.append(warn(agent_id, other_id, other_root))
    remote = tx.all(
        "SELECT agent_id, pattern FROM distant_reservations WHERE pattern >= ?1 AND pattern < ?1 || '0'",
        repository,
    )
    for other_id, other_pattern in remote:
        if machines.is_online(tx, str(machines.key_of(other_id))) and patterns.overlap(
            pattern, other_pattern
        ):
            warnings.append(_warn_of_remote_holder(tx, agent_id, other_id, target.display_path))
    return list(dict.fromkeys(warnings))


def warn_of_remote_reservation(tx: Transaction, holder_id: str, pattern: str) -> None:
    """Tell the agents here that have reserved or edited files which an agent on another machine reserves."""
    patterns.anchors(pattern)  # This refuses a pattern that is past the limits.
    if not checkouts.is_known_repository(tx, pattern.partition("/")[0]):
        return
    for row in reservations.held_overlapping(tx, [pattern]):
        _warn_of_remote_holder(tx, row.agent_id, holder_id, row.display_path)
    for edit in _in_any_checkout(tx, pattern):
        _warn_of_remote_holder(tx, edit.agent_id, holder_id, paths.for_display(edit.path, edit.root))


def _warn_of_remote_holder(tx: Transaction, agent_id: str, holder_id: str, local_path: str) -> str:
    # It names only a path from this machine, so that no other machine can put text in a notice.
    warning = (
        f"{addresses.name_of(tx, holder_id)} has reserved files that overlap {local_path}, on their machine. "
        "Nothing is blocked, but the two may not merge."
    )
    if mark_warned(tx, agent_id, f"{holder_id} {local_path}"):
        notices.send(tx, agent_id, warning)
    return warning


class ExpectedFile(NamedTuple):
    path: str
    tree: bool
    """Everything beneath the path may change too."""
    stamp: list[int] | None
    """The file's inode, size and change time before the call, or None if it did not exist."""


class ExpectedChanges(NamedTuple):
    files: list[ExpectedFile]
    commits_in: list[str]
    """The roots of the checkouts in which the call may commit."""
    since: int
    """When the call began, in nanoseconds."""


def begin_tool_call(
    tx: Transaction, session_id: int | None, call_id: str, *, is_shell: bool, expected: ExpectedChanges
) -> None:
    stored = json.dumps(expected._asdict())
    tx.run("INSERT OR REPLACE INTO tool_calls VALUES (?, ?, ?, ?)", session_id, call_id, is_shell, stored)


def expected_changes(tx: Transaction, session_id: int | None, call_id: str) -> ExpectedChanges:
    """Return what a call was expected to change. A call that the guard never saw changes nothing."""
    stored = tx.value("SELECT expected FROM tool_calls WHERE session_id = ? AND id = ?", session_id, call_id)
    return _decode_expected(stored) if stored else ExpectedChanges(files=[], commits_in=[], since=0)


def expected_files(tx: Transaction) -> list[tuple[str, str]]:
    """Return (path, agent id) for each file that a running call of a live session is expected to change."""
    rows = tx.all(
        "SELECT agent_id, expected FROM tool_calls, sessions WHERE sessions.id = session_id AND alive(life)"
    )
    return [(file.path, agent_id) for agent_id, stored in rows for file in _decode_expected(stored).files]


def end_tool_call(tx: Transaction, session_id: int | None, call_id: str) -> None:
    tx.run("DELETE FROM tool_calls WHERE session_id = ? AND id = ?", session_id, call_id)


def end_tool_calls(tx: Transaction, session_id: int) -> None:
    tx.run("DELETE FROM tool_calls WHERE session_id = ?", session_id)


def _decode_expected(stored: str) -> ExpectedChanges:
    expected = ExpectedChanges(**json.loads(stored))
    return expected._replace(files=[ExpectedFile(*file) for file in expected.files])
