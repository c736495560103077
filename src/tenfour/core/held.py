"""Mail that a `hold` policy keeps from its recipient until the person decides."""

from tenfour.core import deliveries, limits, messages, requests, wakes
from tenfour.core.records import Message
from tenfour.errors import NotFound
from tenfour.store.database import Transaction

_HELD = "SELECT seq FROM deliveries WHERE state = 'held' AND (?1 IS NULL OR agent_id = ?1)"


def listing(tx: Transaction, agent_id: str | None) -> list[Message]:
    """What is held for one agent, or for any."""
    query = f"SELECT {messages.COLUMNS} FROM messages WHERE seq IN ({_HELD}) ORDER BY seq"
    return [messages.record(row) for row in tx.all(query, agent_id)]


def latest(tx: Transaction, agent_id: str) -> int:
    seq: int = tx.value(f"SELECT coalesce(max(seq), 0) FROM ({_HELD})", agent_id)
    return seq


def decide(tx: Transaction, agent_id: str | None, message_id: str, *, accept: bool) -> Message:
    found = messages.headers(
        tx, f"id = ?2 AND seq IN ({_HELD})", agent_id, limits.label(message_id, "id").lower()
    )
    if not found:
        raise NotFound(f"No message {message_id!r:.40} is being held. `tenfour held` lists those that are.")
    [header] = found
    for recipient_id in tx.column(
        "SELECT agent_id FROM deliveries WHERE seq = ?2 AND state = 'held' AND (?1 IS NULL OR agent_id = ?1)",
        *(agent_id, header.seq),
    ):
        if accept:
            deliveries.move(tx, header.seq, header.id, recipient_id, "held", "queued", "")
            wakes.rearm(tx, recipient_id)
        else:
            deliveries.move(
                tx, header.seq, header.id, recipient_id, "held", "refused", "refused by the person"
            )
    if header.kind == "request":
        requests.close_if_unwanted(tx, header)
    return messages.load(tx, header)
