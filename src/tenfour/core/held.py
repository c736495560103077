"""Mail that is kept from its recipient until the person decides: by a policy, or for its machine."""

from typing import Literal

from tenfour.core import deliveries, feed, limits, machines, messages, requests, wakes
from tenfour.core.records import Message
from tenfour.errors import NotFound
from tenfour.store.database import Transaction

_COPIES = """deliveries WHERE state = 'held' AND (?1 IS NULL OR agent_id = ?1)
    AND (SELECT machine IS NULL FROM agents WHERE id = agent_id)"""
HELD = f"SELECT seq FROM {_COPIES}"


def listing(tx: Transaction, agent_id: str | None) -> list[Message]:
    """What is held for one agent, or for any."""
    query = f"SELECT {messages.COLUMNS} FROM messages WHERE seq IN ({HELD}) ORDER BY seq"
    return [messages.record(row) for row in tx.all(query, agent_id)]


def latest(tx: Transaction, agent_id: str) -> int:
    seq: int = tx.value(f"SELECT coalesce(max(seq), 0) FROM ({HELD})", agent_id)
    return seq


def cause(tx: Transaction, seq: int) -> Literal["policy", "machine"] | None:
    """Why a message is held on this machine, if it is."""
    details = tx.column(f"SELECT detail FROM {_COPIES} AND seq = ?2", None, seq)
    return "machine" if deliveries.FROM_A_STRANGER in details else "policy" if details else None


def decide(tx: Transaction, agent_id: str | None, message_id: str, *, accept: bool) -> Message:
    found = messages.headers(
        tx, f"id = ?2 AND seq IN ({HELD})", agent_id, limits.label(message_id, "id").lower()
    )
    if not found:
        raise NotFound(f"No message {message_id!r:.40} is being held. `tenfour held` lists those that are.")
    [header] = found
    for recipient_id in tx.column(f"SELECT agent_id FROM {_COPIES} AND seq = ?2", agent_id, header.seq):
        if accept:
            deliveries.move(tx, header.seq, header.id, recipient_id, "held", "queued", deliveries.RELEASED)
            wakes.rearm(tx, recipient_id)
        else:
            deliveries.move(
                tx, header.seq, header.id, recipient_id, "held", "refused", "refused by the person"
            )
    if header.kind == "request":
        requests.close_if_unwanted(tx, header)
    return messages.load(tx, header)


def allow(tx: Transaction, by: str, key: str) -> None:
    """Let a machine's mail reach agents that nobody watches, starting with what was held."""
    if tx.run("UPDATE machines SET allowed = 1, holding = NULL WHERE key = ? AND NOT allowed", key):
        feed.record(tx, "agent", by, f"allowed the machine {machines.label(tx, key)}")
    for seq, message_id, agent_id in tx.all(
        """SELECT seq, id, agent_id FROM deliveries INDEXED BY held_mail JOIN messages USING (seq)
           WHERE state = 'held' AND detail = ? AND sender_id IN (SELECT id FROM agents WHERE machine = ?)""",
        *(deliveries.FROM_A_STRANGER, key),
    ):
        deliveries.move(tx, seq, message_id, agent_id, "held", "queued", "")
        wakes.rearm(tx, agent_id)


def disallow(tx: Transaction, by: str, key: str) -> None:
    if tx.run("UPDATE machines SET allowed = 0 WHERE key = ? AND allowed", key):
        feed.record(tx, "agent", by, f"stopped allowing the machine {machines.label(tx, key)}")
        for agent_id in tx.column("SELECT id FROM agents WHERE unread AND machine IS NULL"):
            deliveries.hold_from_strangers(tx, agent_id)
