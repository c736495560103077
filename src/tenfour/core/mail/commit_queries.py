"""Asking another machine which of some commits it has, so that only the rest are sent.

The asker's process adds a query, and waits for its reply. `links` carries both. On the other machine, the
daemon looks in its repositories. A query is only a saving: with no reply, the whole history is sent.
"""

import json
from typing import NamedTuple

from tenfour.core.home_wide import daemon_state
from tenfour.core.mail import outbox
from tenfour.store.database import Transaction

TOPIC = "commit_queries"
MOST_COMMITS = 500
MOST_INCOMING = 100  # From one machine, at one time.
LIFETIME_SECONDS = 600.0


class CommitQuery(NamedTuple):
    id: str
    machine: str
    """The other machine."""
    channel_id: str
    repository: str
    commits: list[str]
    held: list[str] | None = None
    """The reply: those of the commits that the machine which was asked has."""


def add(tx: Transaction, query: CommitQuery, *, is_incoming: bool) -> None:
    tx.run("DELETE FROM commit_queries WHERE abs(time - ?) > ?", tx.now, LIFETIME_SECONDS)
    unanswered = "SELECT count(*) FROM commit_queries WHERE machine = ? AND is_incoming"
    if is_incoming and tx.value(unanswered, query.machine) >= MOST_INCOMING:
        return
    tx.run(
        "INSERT OR IGNORE INTO commit_queries VALUES (?, ?, ?, ?, ?, ?, NULL, 0, ?)",
        query.id,
        query.machine,
        is_incoming,
        query.channel_id,
        query.repository,
        json.dumps(query.commits),
        tx.now,
    )
    tx.notify(outbox.TOPIC)
    daemon_state.request(tx)


def set_held(tx: Transaction, query_id: str, machine: str, held: list[str], *, is_incoming: bool) -> None:
    update = "UPDATE commit_queries SET held = ? WHERE id = ? AND machine = ? AND is_incoming = ?"
    tx.run(update, json.dumps(held), query_id, machine, is_incoming)
    tx.notify(outbox.TOPIC if is_incoming else TOPIC)


def unanswered(tx: Transaction) -> list[CommitQuery]:
    """List the other machines' queries that have no reply yet."""
    return _select(tx, "is_incoming AND held IS NULL")


def outgoing(tx: Transaction, query_id: str) -> list[CommitQuery]:
    """Return a query of this machine's, once for each machine that was asked."""
    return _select(tx, "id = ? AND NOT is_incoming", query_id)


def remove(tx: Transaction, query_id: str) -> None:
    tx.run("DELETE FROM commit_queries WHERE id = ? AND NOT is_incoming", query_id)


def take_unwritten(tx: Transaction, channel_id: str) -> list[CommitQuery]:
    """Return the queries and the replies that have to go over a link. A reply is one with `held`."""
    is_unwritten = "channel_id = ? AND NOT is_written AND is_incoming = (held IS NOT NULL)"
    if found := _select(tx, is_unwritten, channel_id):
        tx.run(f"UPDATE commit_queries SET is_written = 1 WHERE {is_unwritten}", channel_id)
        tx.run("DELETE FROM commit_queries WHERE is_incoming AND is_written")
    return found


def _select(tx: Transaction, where: str, *values: object) -> list[CommitQuery]:
    rows = tx.all(f"SELECT {', '.join(CommitQuery._fields)} FROM commit_queries WHERE {where}", *values)
    return [
        CommitQuery(query_id, machine, channel_id, repository, json.loads(commits), held and json.loads(held))
        for query_id, machine, channel_id, repository, commits, held in rows
    ]
