"""What leaves this machine. The core notes it in the outbox, and `links` signs and carries it."""

import json
from typing import Literal

from tenfour.config import names
from tenfour.core.agents import machines
from tenfour.core.agents.addresses import Address
from tenfour.core.common import daemon_state
from tenfour.core.mail import deliveries
from tenfour.core.mail.messages import Header, Route
from tenfour.errors import Refused
from tenfour.store.database import Transaction

TOPIC = "links"
LINGER_SECONDS = 3.0  # Seconds that a link stays up after its last local member left, to tell the others.
OPEN = f"(closed IS NULL OR abs(closed - ?1) < {LINGER_SECONDS})"
CARRIED = "(?2 IS NULL OR ?2 = (broker IS NOT NULL))"  # By a broker, from peer to peer, or either way.

OutboxKind = Literal["mail", "withdrawal", "response", "standing", "rejection", "presence", "charter"]


def has_links(tx: Transaction, *, brokered: bool | None = None) -> bool:
    return bool(tx.value(f"SELECT 1 FROM links WHERE {OPEN} AND {CARRIED}", tx.now, brokered))


def resume_links(tx: Transaction) -> None:
    """Someone wants mail, so links that were stopped, or that a reboot ended, come back."""
    if has_links(tx) and not daemon_state.pid(tx):
        daemon_state.request(tx)


def is_linked(tx: Transaction, channel_id: str | None) -> bool:
    return bool(tx.value("SELECT 1 FROM links WHERE channel_id = ? AND closed IS NULL", channel_id))


def awaits_approval(tx: Transaction, channel_id: str) -> bool:
    return bool(
        tx.value(
            """SELECT owner != ?2 AND NOT EXISTS (
                   SELECT 1 FROM admissions WHERE channel_id = ?1 AND machine = ?2 AND state = 'admitted'
               ) FROM links WHERE channel_id = ?1 AND owner IS NOT NULL""",
            channel_id,
            machines.own_key(tx),
        )
    )


def was_linked(tx: Transaction, channel_id: str | None) -> bool:
    return bool(tx.value("SELECT 1 FROM links WHERE channel_id = ? AND closed IS NOT NULL", channel_id))


def route(tx: Transaction, sender: Address, to: Address, parent: Header | None) -> Route | None:
    """How a new message would cross. A reply keeps to the channel that its question came by."""
    if to.channel_id:
        return Route(to.channel_id, None, None) if is_linked(tx, to.channel_id) else None
    if not (machine := machines.key_of(to.agent_id)):
        return None
    theirs = tx.all(
        """SELECT id, name, id IN (SELECT channel_id FROM members WHERE agent_id = ?1) AS is_shared
           FROM members JOIN links USING (channel_id) JOIN channels ON id = channel_id
           WHERE agent_id = ?2 AND closed IS NULL ORDER BY is_shared DESC, id IS ?3 DESC, name""",
        sender.agent_id,
        to.agent_id,
        parent and parent.route and parent.route.via,
    )
    if not theirs or not (theirs[0][2] or names.is_flow_or_schedule(sender.label)):
        remedy = f"Join {theirs[0][1]} first." if theirs else "Link a channel with that machine first."
        raise Refused(f"{to.label} is on another machine, and you share no channel with them. {remedy}")
    return Route(theirs[0][0], None, machine)


def add(tx: Transaction, kind: OutboxKind, header: Header, **details: object) -> None:
    """News of a message, for the machines that have it. One that never crossed has none."""
    if header.route:
        _insert(tx, header.route.via, kind, header.seq, details)


def announce(tx: Transaction, kind: OutboxKind, channel_id: str) -> None:
    _insert(tx, channel_id, kind, None, {})


def _insert(tx: Transaction, channel_id: str, kind: OutboxKind, seq: int | None, details: object) -> None:
    if tx.run(
        "INSERT INTO outbox (channel_id, kind, seq, details) SELECT channel_id, ?2, ?3, ?4 FROM links "
        "WHERE channel_id = ?1",
        channel_id,
        kind,
        seq,
        json.dumps(details),
    ):
        tx.notify(TOPIC)
        if not daemon_state.pid(tx):
            daemon_state.request(tx)


def announce_members(tx: Transaction, channel_id: str) -> None:
    """An agent here joined or left."""
    if is_linked(tx, channel_id):
        announce(tx, "presence", channel_id)


def close(tx: Transaction, channel_id: str) -> None:
    if tx.run("UPDATE links SET closed = ? WHERE channel_id = ? AND closed IS NULL", tx.now, channel_id):
        announce(tx, "presence", channel_id)
        for key in machines.in_channel(tx, channel_id):
            part(tx, channel_id, key)


def part(tx: Transaction, channel_id: str, key: str) -> None:
    """That machine's agents are no longer seen in this channel."""
    for table in ("members", "distant_reservations"):
        theirs = "agent_id IN (SELECT id FROM agents WHERE machine = ?)"
        tx.run(f"DELETE FROM {table} WHERE channel_id = ? AND {theirs}", channel_id, key)


def abandon(tx: Transaction, channel_id: str, why: str, key: str | None = None) -> None:
    """Mail that was on its way through this channel, to that machine or to any, will never arrive."""
    for seq, message_id, agent_id in tx.all(
        """SELECT seq, messages.id, agent_id FROM agents
           CROSS JOIN deliveries INDEXED BY inboxes ON agent_id = agents.id JOIN messages USING (seq)
           WHERE machine IS NOT NULL AND machine = coalesce(?, machine) AND state = 'queued' AND via = ?""",
        key,
        channel_id,
    ):
        deliveries.move(tx, seq, message_id, agent_id, "queued", "unreachable", why)
