"""The feed: an append-only log of what happened. It holds no message text."""

from typing import Literal

from tenfour.config import names
from tenfour.core import spellings, visibility
from tenfour.core.records import Event, to_datetime
from tenfour.store.database import Transaction

TOPIC = "feed"
EventKind = Literal[
    "agent", "channel", "message", "receipt", "request", "wake", "reservation", "edit", "commit", "run"
]

# A token acting as agent ?1 sees what became of the mail that it may read, and its own agent's other events.
# Events of channels and wakes are left out, since they name channels and peers in their text.
_FOR_A_TOKEN = f"""CASE
    WHEN kind IN ('message', 'receipt', 'request')
    THEN EXISTS (SELECT 1 FROM messages WHERE id = subject AND {visibility.MESSAGE_VISIBLE})
    ELSE kind IN ('agent', 'reservation', 'run') AND agent = (SELECT name FROM agents WHERE id = ?1)
END"""


def record(
    tx: Transaction, kind: EventKind, agent_id: str | None, action: str, subject: str | None = None
) -> None:
    """Add an event. `action` completes a sentence that starts with the agent's name, or with Tenfour's."""
    tx.run(
        """INSERT INTO events (time, kind, agent, action, subject)
           VALUES (?, ?, coalesce((SELECT name FROM agents WHERE id = ?), ?), ?, ?)""",
        tx.now,
        kind,
        agent_id,
        names.SYSTEM,
        action,
        subject,
    )
    tx.notify(TOPIC)


def events(
    tx: Transaction,
    viewer_id: str,
    *,
    after: int | None,
    kind: EventKind | None,
    agent: str | None,
    limit: int,
) -> list[Event]:
    """Return the first events after a given one, or else the latest. Either way the oldest comes first."""
    rows = tx.all(
        f"""SELECT seq, time, kind, agent, action, subject FROM events
            WHERE seq > ?2 AND (?3 IS NULL OR kind = ?3) AND (?4 IS NULL OR agent = ?4 COLLATE NOCASE)
            AND (caller_token() IS NULL OR {_FOR_A_TOKEN})
            ORDER BY seq {"DESC" if after is None else "ASC"} LIMIT ?5""",
        viewer_id,
        after or 0,
        kind,
        agent and spellings.of_agent(tx, agent),
        limit,
    )
    return [Event(seq, to_datetime(time), *rest) for seq, time, *rest in sorted(rows)]


def prune(tx: Transaction, *, cutoff: float, keep: int, batch: int) -> None:
    """Delete up to `batch` events that are older than the cutoff, or are not among the latest `keep`.

    Events are counted as well as dated, because one that a wrong clock stamped may never grow old.
    """
    is_due = "(time < ?1 OR seq < (SELECT max(seq) FROM events) - ?2)"
    if tx.value(f"SELECT {is_due} FROM events ORDER BY seq LIMIT 1", cutoff, keep):
        tx.run(
            # The last event stays, or its number would be used again and followers would miss that one.
            f"""DELETE FROM events WHERE {is_due}
                AND seq < min((SELECT max(seq) FROM events), (SELECT min(seq) FROM events) + ?3)""",
            cutoff,
            keep,
            batch,
        )
