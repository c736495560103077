"""The tool calls that the guard has allowed and that have not ended, with what each is expected to change."""

import json
from typing import NamedTuple

from tenfour.store.database import Transaction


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


def begin(
    tx: Transaction, session_id: int | None, call_id: str, *, is_shell: bool, expected: ExpectedChanges
) -> None:
    stored = json.dumps(expected._asdict())
    tx.run("INSERT OR REPLACE INTO tool_calls VALUES (?, ?, ?, ?)", session_id, call_id, is_shell, stored)


def expected_of(tx: Transaction, session_id: int | None, call_id: str) -> ExpectedChanges:
    """Return what a call was expected to change. A call that the guard never saw changes nothing."""
    stored = tx.value("SELECT expected FROM tool_calls WHERE session_id = ? AND id = ?", session_id, call_id)
    return _decode(stored) if stored else ExpectedChanges(files=[], commits_in=[], since=0)


def expected_files(tx: Transaction) -> list[tuple[str, str]]:
    """Return (path, agent id) for each file that a running call of a live session is expected to change."""
    rows = tx.all(
        "SELECT agent_id, expected FROM tool_calls, sessions WHERE sessions.id = session_id AND alive(life)"
    )
    return [(file.path, agent_id) for agent_id, stored in rows for file in _decode(stored).files]


def end(tx: Transaction, session_id: int | None, call_id: str) -> None:
    tx.run("DELETE FROM tool_calls WHERE session_id = ? AND id = ?", session_id, call_id)


def end_all(tx: Transaction, session_id: int) -> None:
    tx.run("DELETE FROM tool_calls WHERE session_id = ?", session_id)


def _decode(stored: str) -> ExpectedChanges:
    expected = ExpectedChanges(**json.loads(stored))
    return expected._replace(files=[ExpectedFile(*file) for file in expected.files])
