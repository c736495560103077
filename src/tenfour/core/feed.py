"""The append-only record of what happened. It holds no message text."""

from typing import Literal

from tenfour.core import names
from tenfour.core.records import Event, moment
from tenfour.store.database import Transaction

TOPIC = "feed"
EventKind = Literal[
    "agent", "channel", "message", "receipt", "request", "wake", "reservation", "edit", "commit", "run"
]


def record(
    tx: Transaction, kind: EventKind, agent_id: str | None, action: str, subject: str | None = None
) -> None:
    tx.run(
        """INSERT INTO events (time, kind, agent, action, subject)
           VALUES (?, ?, coalesce((SELECT name FROM agents WHERE id = ?), ?), ?, ?)""",
        *(tx.now, kind, agent_id, names.SYSTEM, action, subject),
    )
    tx.rings.add(TOPIC)


def events(
    tx: Transaction, *, after: int | None, kind: EventKind | None, agent: str | None, limit: int
) -> list[Event]:
    """The first events after a given one, or else the latest; oldest first either way."""
    rows = tx.all(
        f"""SELECT seq, time, kind, agent, action, subject FROM events
            WHERE seq > ?1 AND (?2 IS NULL OR kind = ?2) AND (?3 IS NULL OR agent = ?3 COLLATE NOCASE)
            ORDER BY seq {"DESC" if after is None else "ASC"} LIMIT ?4""",
        *(after or 0, kind, agent, limit),
    )
    return [Event(seq, moment(time), *rest) for seq, time, *rest in sorted(rows)]
