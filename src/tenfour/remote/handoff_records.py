"""The table `handoffs`, which has a row for each move of a run from this home or to it.

The receiver knows a repeated hand-off by its row, also once the run itself has been pruned. So that the row
need not stay for ever, a sender repeats a hand-off only for a limited time, and the row outlasts that.
"""

from typing import NamedTuple

from tenfour.store.database import Transaction

REPEAT_DAYS = 30
KEPT_DAYS = REPEAT_DAYS + 1
_DAY = 86_400


class Hop(NamedTuple):
    """A hop is one move of a run. The defaults describe a run that has never moved."""

    number: int = 0
    url: str | None = None
    """Where the run is going. It is None for a run that came here."""
    sent: int = 0
    """How many times the run was sent and not refused."""
    time: float = 0
    """When the run was first sent, or when it came."""


def latest(tx: Transaction, run_id: str) -> Hop:
    row = tx.one("SELECT hop, url, sent, time FROM handoffs WHERE run = ? ORDER BY hop DESC LIMIT 1", run_id)
    return Hop(*row) if row else Hop()


def save(tx: Transaction, run_id: str, hop: Hop) -> None:
    tx.run("INSERT OR REPLACE INTO handoffs (run, hop, url, sent, time) VALUES (?, ?, ?, ?, ?)", run_id, *hop)


def delete_unsent(tx: Transaction, run_id: str) -> None:
    tx.run("DELETE FROM handoffs WHERE run = ? AND url IS NOT NULL AND NOT sent", run_id)


def add_to_sent(tx: Transaction, run_id: str, number: int, url: str, *, change: int) -> bool:
    """Change how often a run counts as sent, and return whether it still has that hop."""
    update = "UPDATE handoffs SET sent = sent + ? WHERE run = ? AND hop = ? AND url = ?"
    return bool(tx.run(update, change, run_id, number, url))


def has_arrived(tx: Transaction, run_id: str, number: int) -> bool:
    return bool(tx.value("SELECT 1 FROM handoffs WHERE run = ? AND hop = ? AND url IS NULL", run_id, number))


def is_too_old_to_repeat(tx: Transaction, hop: Hop) -> bool:
    return bool(hop.sent) and tx.now - hop.time > REPEAT_DAYS * _DAY


def prune(tx: Transaction, cutoff: float) -> None:
    """Delete the old hops of the runs that have been pruned."""
    before = min(cutoff, tx.now - KEPT_DAYS * _DAY)
    tx.run("DELETE FROM handoffs WHERE time < ? AND run NOT IN (SELECT id FROM runs)", before)
