"""Records who last edited each file, and warns of work on the same file in another checkout.

It also tracks the edits that are under way: the tool calls that the guard has allowed and that have not
ended, with what each is expected to change.
"""

import json
import os
from collections.abc import Iterable
from typing import Any, NamedTuple

from tenfour.config import limits
from tenfour.core import feed
from tenfour.core.agents import addresses, machines
from tenfour.core.files import observed_calls, paths, patterns, reservations
from tenfour.core.files.paths import FileTarget
from tenfour.core.mail import messages, notices
from tenfour.core.projects import checkouts
from tenfour.core.records import Message, to_datetime
from tenfour.git import checkout
from tenfour.store.database import Transaction
from tenfour.structs import as_json

_BY_LIVE_AGENT = "EXISTS (SELECT 1 FROM sessions WHERE sessions.agent_id = edits.agent_id AND alive(life))"
_OPEN_IN_ROOTS = "root IN (SELECT value FROM json_each(?1)) AND NOT committed"
_IS_PROTECTED = """(agent_id IN (SELECT agent_id FROM sessions)
    OR agent_id IN (SELECT agent_id FROM exits WHERE exits.time > ?2))"""


class FileEdit(NamedTuple):
    path: str
    agent_id: str
    root: str
    head: str | None
    """The commit that the edit was made on top of."""
    time: float


class NewEdit(NamedTuple):
    agent_id: str
    target: FileTarget
    repository: str | None
    head: str | None
    changed: int | None
    """The file's change time afterwards, in nanoseconds. It is None if the file was deleted."""
    certain: bool = True
    """If not, it may be another agent's, or only output. The file is then watched, but blocks nothing."""


class OpenEdit(NamedTuple):
    """An edit that is not known to be committed, by an agent that is live or has lately exited."""

    path: str
    """The path as it is on disk, which need not be UTF-8."""
    agent_id: str
    head: str | None
    time: float
    changed: int | None
    certain: bool


def record(tx: Transaction, edit: NewEdit, *, announce: bool = True) -> None:
    """Store an edit. To announce it is to put it in the feed, and warn those in other checkouts."""
    target = edit.target
    tx.run(
        """INSERT INTO edits (pattern, agent_id, twin, path, head, root, time, changed, certain)
           VALUES (?1, ?2, ?3, ?4, ?5, ?6, ?7, ?8, ?9)
           ON CONFLICT DO UPDATE SET twin = ?3, path = ?4, head = ?5, root = ?6, time = ?7, changed = ?8,
           certain = ?9 OR (certain AND NOT committed AND head IS ?5), committed = 0""",
        target.pattern,
        edit.agent_id,
        target.repository_pattern(edit.repository),
        target.path,
        edit.head,
        target.root,
        tx.now,
        edit.changed,
        edit.certain,
    )
    if announce:
        feed.record(tx, "edit", edit.agent_id, f"edited {target.display_path}")
        warn_of_other_checkouts(tx, edit.agent_id, target, edit.repository)


def is_recorded(tx: Transaction, path: str, changed: int) -> bool:
    """Return whether it is known who made the change that a file had at this time."""
    return bool(tx.value("SELECT 1 FROM edits WHERE path = ? AND changed = ?", paths.storable(path), changed))


def update_change_time(tx: Transaction, path: str, *, old: int, new: int) -> None:
    """Note that only a file's change time has changed, so that nobody else counts as its author."""
    tx.run("UPDATE edits SET changed = ? WHERE path = ? AND changed = ?", new, paths.storable(path), old)


def mark_committed(tx: Transaction, edit: OpenEdit) -> None:
    update = "UPDATE edits SET committed = 1 WHERE path = ? AND agent_id = ? AND time = ?"
    tx.run(update, paths.storable(edit.path), edit.agent_id, edit.time)


def marked_committed(tx: Transaction, root: str) -> list[tuple[str, int | None]]:
    """Return the path and the change time of each edit in a checkout that counts as committed."""
    rows = tx.all("SELECT path, changed FROM edits WHERE root = ? AND committed", root)
    return [(paths.on_disk(path), changed) for path, changed in rows]


def mark_uncommitted(tx: Transaction, path: str, changed: int) -> None:
    tx.run("UPDATE edits SET committed = 0 WHERE path = ? AND changed = ?", paths.storable(path), changed)


def forget(tx: Transaction, agent_id: str, path: str) -> None:
    tx.run("DELETE FROM edits WHERE path = ? AND agent_id = ?", paths.storable(path), agent_id)


def forget_uncertain(tx: Transaction, files: Iterable[str]) -> None:
    for path in files:
        tx.run("DELETE FROM edits WHERE path = ? AND NOT certain", paths.storable(path))


def transfer(tx: Transaction, old_agent_id: str, new_agent_id: str) -> None:
    """Count one agent's edits, and those that its commands are yet found to have made, as another's."""
    tx.run("UPDATE OR REPLACE edits SET agent_id = ? WHERE agent_id = ?", new_agent_id, old_agent_id)
    observed_calls.transfer(tx, old_agent_id, new_agent_id)


def record_exit(tx: Transaction, agent_id: str) -> None:
    """Note that an agent's session has ended. Its edits stay watched for a while."""
    tx.run("INSERT OR REPLACE INTO exits VALUES (?, ?)", agent_id, tx.now)


def prune(tx: Transaction, cutoff: float) -> None:
    """Forget the edits, calls and warnings from before this time, except a live agent's uncommitted edits."""
    tx.run(f"DELETE FROM edits WHERE time < ? AND (committed OR NOT {_BY_LIVE_AGENT})", cutoff)
    tx.run("DELETE FROM warnings WHERE time < ?", cutoff)
    observed_calls.prune(tx, cutoff)


def roots_within(tx: Transaction, folder: str) -> list[str]:
    """Return the roots under which a checkout's, or a plain folder's, edits and reservations are stored.

    Outside git, each path is its own root. A reserved plain folder may also have checkouts inside it.
    """
    roots, above = [folder], folder
    while (parent := os.path.dirname(above)) != above:
        roots.append(above := parent)
    if not checkout.is_git(folder):
        beneath = "root > ?1 || '/' AND root < ?1 || '0'"  # '0' follows '/'.
        roots += tx.column(
            f"""SELECT root FROM edits WHERE {beneath}
                UNION SELECT root FROM reservations WHERE {beneath} AND wait_id IS NULL""",
            folder,
        )
    return [root for root in roots if root == folder or not checkout.is_git(root)]


def inner_checkouts(tx: Transaction, root: str) -> list[str]:
    """Return the checkouts inside this one that have open edits."""
    roots = tx.column(
        f"""SELECT DISTINCT root FROM edits INDEXED BY open_edits
            WHERE root > ?1 || '/' AND root < ?1 || '0' AND NOT committed AND {_IS_PROTECTED}""",
        root,
        tx.now - limits.PROTECTED_AFTER_EXIT,
    )
    return list(filter(checkout.is_git, roots)) if roots and checkout.is_git(root) else []


def summary_by_agent(tx: Transaction, roots: list[str]) -> dict[str, tuple[Any, ...]]:
    """For each agent with open edits under these roots, return numbers that change whenever those do."""
    rows = tx.all(
        f"""SELECT agent_id, count(*), max(time) FROM edits INDEXED BY open_edits WHERE {_OPEN_IN_ROOTS}
            GROUP BY agent_id HAVING {_IS_PROTECTED}""",
        json.dumps(roots),
        tx.now - limits.PROTECTED_AFTER_EXIT,
    )
    return {row[0]: row for row in rows}


def open_in(tx: Transaction, roots: list[str]) -> list[OpenEdit]:
    rows = tx.all(
        f"""SELECT {", ".join(OpenEdit._fields)} FROM edits WHERE {_OPEN_IN_ROOTS} AND {_IS_PROTECTED}
            ORDER BY time""",
        json.dumps(roots),
        tx.now - limits.PROTECTED_AFTER_EXIT,
    )
    return [OpenEdit(paths.on_disk(path), *rest) for path, *rest in rows]


def notify_urgently(tx: Transaction, agent_id: str, text: str, *, stops_next_edit: bool = False) -> None:
    """Send a notice that goes into the agent's next tool result, whatever other mail is waiting."""
    seq = notices.send(tx, agent_id, text).seq
    tx.run("INSERT INTO urgent_notices VALUES (?)", seq)
    if stops_next_edit:
        tx.run("INSERT INTO losses VALUES (?)", seq)


def urgent_notices(tx: Transaction, agent_id: str) -> list[Message]:
    """Return the first few urgent notices that no reader has taken."""
    rows = tx.all(
        f"""SELECT {messages.COLUMNS} FROM urgent_notices CROSS JOIN deliveries USING (seq)
            JOIN messages USING (seq)
            WHERE deliveries.agent_id = ? AND deliveries.state = 'queued' AND taken_by IS NULL
            ORDER BY seq LIMIT ?""",
        agent_id,
        limits.LISTED_ITEMS,
    )
    return [messages.from_row(tx, row) for row in rows]


def latest(tx: Transaction, limit: int) -> list[dict[str, str]]:
    """Return who last changed what, newest first."""
    rows = tx.all(
        """SELECT path, root, name, time FROM edits JOIN agents ON id = agent_id WHERE certain
           ORDER BY time DESC LIMIT ?""",
        limit,
    )
    return [
        {"path": path, "checkout": root, "agent": name, "time": as_json(to_datetime(time))}
        for path, root, name, time in rows
    ]


def in_checkout(tx: Transaction, root: str) -> list[FileEdit]:
    """Return live agents' edits in one checkout."""
    return _select(tx, "root = ?", root)


def is_edited_by_other(tx: Transaction, path: str, agent_id: str) -> bool:
    """Return whether any agent but this one, live or not, has an uncommitted edit of a file."""
    query = "SELECT 1 FROM edits WHERE path = ? AND agent_id != ? AND NOT committed"
    return bool(tx.value(query, path, agent_id))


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
    rows = tx.all(
        f"SELECT {columns} FROM edits WHERE ({where}) AND certain AND {_BY_LIVE_AGENT} ORDER BY time", value
    )
    return [FileEdit(*row) for row in rows]


def mark_warned(tx: Transaction, agent_id: str, subject: str) -> bool:
    """Record that an agent is warned about a subject. Return whether this is the first time."""
    return bool(tx.run("INSERT OR IGNORE INTO warnings VALUES (?, ?, ?)", agent_id, subject, tx.now))


def was_warned(tx: Transaction, agent_id: str, subject: str) -> bool:
    return bool(tx.value("SELECT 1 FROM warnings WHERE agent_id = ? AND subject = ?", agent_id, subject))


def mark_as_one_job(tx: Transaction, one_id: str, other_id: str) -> None:
    """Keep two agents from being warned of each other, since one holds files on the other's behalf."""
    mark_warned(tx, one_id, other_id)
    mark_warned(tx, other_id, one_id)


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
        if other_id != agent_id and other_root != target.root and not was_warned(tx, agent_id, other_id):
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


def replace_remote_reservations(
    tx: Transaction, channel_id: str, machine: str, reserved: set[tuple[str, str]]
) -> set[tuple[str, str]]:
    """Store what another machine's agents have reserved, as agent id and pattern. Return the new ones."""
    before = tx.all(
        """DELETE FROM distant_reservations WHERE channel_id = ?
           AND agent_id IN (SELECT id FROM agents WHERE machine = ?) RETURNING agent_id, pattern""",
        channel_id,
        machine,
    )
    for agent_id, pattern in reserved:
        tx.run("INSERT INTO distant_reservations VALUES (?, ?, ?)", channel_id, agent_id, pattern)
    return reserved.difference(before)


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
    git_states: list[dict[str, Any]]
    """What `guards.observing.git_changes` noted of the refs before the call."""


def begin_tool_call(
    tx: Transaction, session_id: int | None, call_id: str, *, is_shell: bool, expected: ExpectedChanges
) -> None:
    stored = json.dumps(expected._asdict())
    tx.run("INSERT OR REPLACE INTO tool_calls VALUES (?, ?, ?, ?)", session_id, call_id, is_shell, stored)


def expected_changes(tx: Transaction, session_id: int | None, call_id: str) -> ExpectedChanges:
    """Return what a call was expected to change. A call that the guard never saw changes nothing."""
    stored = tx.value("SELECT expected FROM tool_calls WHERE session_id = ? AND id = ?", session_id, call_id)
    return (
        _decode_expected(stored)
        if stored
        else ExpectedChanges(files=[], commits_in=[], since=0, git_states=[])
    )


def expected_files(tx: Transaction) -> list[tuple[str, str]]:
    """Return (path, agent id) for each file that a running call of a live session is expected to change."""
    rows = tx.all(
        "SELECT agent_id, expected FROM tool_calls, sessions WHERE sessions.id = session_id AND alive(life)"
    )
    return [(file.path, agent_id) for agent_id, stored in rows for file in _decode_expected(stored).files]


def running_file_tools(tx: Transaction) -> list[tuple[str, ExpectedChanges]]:
    """Return (agent id, what it may change) for each call of a file tool whose end has not been reported."""
    rows = tx.all(
        """SELECT agent_id, expected FROM tool_calls, sessions
           WHERE sessions.id = session_id AND NOT is_shell AND alive(life)"""
    )
    return [(agent_id, _decode_expected(stored)) for agent_id, stored in rows]


def end_tool_call(tx: Transaction, session_id: int | None, call_id: str) -> None:
    tx.run("DELETE FROM tool_calls WHERE session_id = ? AND id = ?", session_id, call_id)


def end_tool_calls(tx: Transaction, session_id: int) -> None:
    tx.run("DELETE FROM tool_calls WHERE session_id = ?", session_id)


def _decode_expected(stored: str) -> ExpectedChanges:
    expected = ExpectedChanges(**{"git_states": []} | json.loads(stored))  # An older process stores none.
    return expected._replace(files=[ExpectedFile(*file) for file in expected.files])
