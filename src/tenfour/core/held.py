"""Mail that is kept from its recipient until the user decides.

The cause is the recipient's policy, or a machine or a token that the user has not allowed to reach an agent
that acts without approvals. `deliveries` holds a copy as it arrives, and stores the cause as a code.
"""

from tenfour.core import deliveries, feed, limits, machines, messages, person, requests, wakes
from tenfour.core.records import Message
from tenfour.core.settings import Settings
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


def cause(tx: Transaction, seq: int) -> deliveries.Hold | None:
    """Why a message is held on this machine, if it is."""
    query = f"SELECT hold FROM {_COPIES} AND seq = ?2 ORDER BY hold = 'policy'"
    code: deliveries.Hold | None = tx.value(query, None, seq)
    return code


def decide(tx: Transaction, agent_id: str | None, message_id: str, *, accept: bool) -> Message:
    found = messages.headers(
        tx, f"id = ?2 AND seq IN ({HELD})", agent_id, limits.label(message_id, "id").lower()
    )
    if not found:
        raise NotFound(f"No message {message_id!r:.40} is being held. `tenfour held` lists those that are.")
    [header] = found
    for recipient_id in tx.column(f"SELECT agent_id FROM {_COPIES} AND seq = ?2", agent_id, header.seq):
        if accept:
            detail = deliveries.HOLD_DETAILS["released"]
            deliveries.move(
                tx, header.seq, header.id, recipient_id, "held", "queued", detail, hold="released"
            )
            wakes.rearm(tx, recipient_id)
        else:
            deliveries.move(
                tx, header.seq, header.id, recipient_id, "held", "refused", "refused by the person"
            )
    if header.kind == "request":
        requests.close_if_unwanted(tx, header)
    return messages.load(tx, header)


def allow_machine(tx: Transaction, by: str, key: str) -> None:
    """Let a machine's mail reach agents that nobody watches, starting with what was held."""
    if tx.run("UPDATE machines SET allowed = 1 WHERE key = ? AND NOT allowed", key):
        feed.record(tx, "agent", by, f"allowed the machine {machines.label(tx, key)}")
    release_from(tx, key)


def disallow_machine(tx: Transaction, by: str | None, key: str) -> None:
    if tx.run("UPDATE machines SET allowed = 0 WHERE key = ? AND allowed", key):
        feed.record(tx, "agent", by, f"stopped allowing the machine {machines.label(tx, key)}")
        review_inboxes(tx)


def release_from(tx: Transaction, source: str) -> None:
    """Release what was held for coming by a machine or a token, given its key or its id."""
    tx.run("DELETE FROM held_sources WHERE source = ?", source)
    for seq, message_id, agent_id in tx.all(
        f"""SELECT seq, id, agent_id FROM deliveries INDEXED BY held_mail JOIN messages USING (seq)
            WHERE state = 'held' AND hold IN ('machine', 'token') AND {deliveries.SOURCE} = ?""",
        source,
    ):
        deliveries.move(tx, seq, message_id, agent_id, "held", "queued", "")
        wakes.rearm(tx, agent_id)


def review_inboxes(tx: Transaction) -> None:
    """Hold the unread mail of a machine or a token that is no longer allowed, as its new mail would be."""
    for agent_id in tx.column("SELECT id FROM agents WHERE unread AND machine IS NULL"):
        deliveries.hold_unallowed(tx, agent_id)


def tell_user(tx: Transaction, settings: Settings) -> None:
    """Give the user one notice for each machine or token whose mail has begun to be held."""
    for source, kind in tx.all("UPDATE held_sources SET told = 1 WHERE NOT told RETURNING source, cause"):
        if kind == "machine":
            label = machines.label(tx, source)
            sender = f"the machine {label}"
            remedy = f"If you trust that machine, run `tenfour pairing allow {label}`."
        elif agent := tx.value("SELECT agent FROM tokens WHERE id = ?", source):
            sender = f"the token of {agent}"
            remedy = f"If you trust that token, run `tenfour token allow {source}`."
        else:
            sender = "a revoked token, or the one in a server's TENFOUR_TOKEN,"
            remedy = "`tenfour token create NAME --allow` makes a token whose mail is not held."
        text = (
            f"Mail from {sender} is held, because its reader acts without approvals. `tenfour held` shows it."
        )
        person.notify(tx, settings, f"{text} {remedy}")
