"""The outbox: what has to go to other machines. The core adds to it, and `links` signs and carries it.

`links` reports here which channels span machines, and the state of each. The core reads none of its tables.
"""

import json
from typing import Literal

from tenfour.config import names
from tenfour.core.agents import machines
from tenfour.core.agents.addresses import Address
from tenfour.core.home_wide import daemon_state
from tenfour.core.mail import deliveries, messages
from tenfour.core.mail.messages import Header, Route
from tenfour.core.states import ReceiptReason
from tenfour.errors import Refused
from tenfour.store.database import Transaction

TOPIC = "links"
LINGER_SECONDS = 3.0  # A link stays up for this long after its last local member left, to tell the others.

OutboxKind = Literal["mail", "withdrawal", "response", "standing", "rejection", "presence", "charter"]


def add(tx: Transaction, kind: OutboxKind, header: Header, **details: object) -> None:
    """Queue a message, or a change to it, for the machines that have it. A local message needs nothing."""
    if header.route:
        _insert(tx, header.route.via, kind, seq=header.seq, details=details)


def announce(tx: Transaction, kind: OutboxKind, channel_id: str) -> None:
    """Queue an entry that is about a linked channel, and not about one message."""
    _insert(tx, channel_id, kind, seq=None, details={})


def announce_members(tx: Transaction, channel_id: str) -> None:
    """Tell the other machines in a channel, if there are any, that an agent here joined or left."""
    if is_linked(tx, channel_id):
        announce(tx, "presence", channel_id)


def _insert(tx: Transaction, channel_id: str, kind: OutboxKind, *, seq: int | None, details: object) -> None:
    insert = """INSERT INTO outbox (channel_id, kind, seq, details)
                SELECT channel_id, ?2, ?3, ?4 FROM linked_channels WHERE channel_id = ?1"""
    if tx.run(insert, channel_id, kind, seq, json.dumps(details)):
        tx.notify(TOPIC)
        if not daemon_state.pid(tx):
            daemon_state.request(tx)


def take(tx: Transaction, row_id: int) -> str:
    """Remove a row from the outbox, and return its details as JSON."""
    details: str = tx.value("DELETE FROM outbox WHERE id = ? RETURNING details", row_id)
    return details


def abandon(tx: Transaction, channel_id: str, reason: ReceiptReason, machine: str | None = None) -> None:
    """Mark as unreachable the mail that was on its way through this channel, to one machine or to any."""
    for seq, agent_id in tx.all(
        """SELECT seq, agent_id FROM agents
           CROSS JOIN deliveries INDEXED BY inboxes ON agent_id = agents.id JOIN messages USING (seq)
           WHERE machine IS NOT NULL AND machine = coalesce(?, machine) AND state = 'queued' AND via = ?""",
        machine,
        channel_id,
    ):
        deliveries.move(
            tx, messages.by_seq(tx, seq), agent_id, old="queued", new="unreachable", reason=reason
        )


# Routes


def route(tx: Transaction, sender: Address, to: Address, parent: Header | None) -> Route | None:
    """Return how a new message would reach other machines. A reply keeps to the channel of its question."""
    if to.channel_id:
        return Route(to.channel_id, None, None) if is_linked(tx, to.channel_id) else None
    if not (machine := machines.key_of(to.agent_id)):
        return None
    best = tx.one(
        """SELECT id, name, id IN (SELECT channel_id FROM members WHERE agent_id = ?1) AS is_shared
           FROM members JOIN linked_channels USING (channel_id) JOIN channels ON id = channel_id
           WHERE agent_id = ?2 AND closed IS NULL ORDER BY is_shared DESC, id IS ?3 DESC, name""",
        sender.agent_id,
        to.agent_id,
        parent and parent.route and parent.route.via,
    )
    remedy = "Link a channel with that machine first."
    if best:
        channel_id, channel_name, is_shared = best
        if is_shared or names.is_flow_or_schedule(sender.label):
            return Route(channel_id, None, machine)
        remedy = f"Join {channel_name} first."
    raise Refused(f"{to.label} is on another machine, and you share no channel with them. {remedy}")


def is_linked(tx: Transaction, channel_id: str | None) -> bool:
    return bool(tx.value("SELECT 1 FROM linked_channels WHERE channel_id = ? AND closed IS NULL", channel_id))


def was_linked(tx: Transaction, channel_id: str | None) -> bool:
    return bool(
        tx.value("SELECT 1 FROM linked_channels WHERE channel_id = ? AND closed IS NOT NULL", channel_id)
    )


def open_links(tx: Transaction) -> list[str]:
    """List the ids of the channels whose links should be up."""
    query = "SELECT channel_id FROM linked_channels WHERE closed IS NULL OR abs(closed - ?) < ?"
    return tx.column(query, tx.now, LINGER_SECONDS)


def has_links(tx: Transaction) -> bool:
    return bool(open_links(tx))


def resume_links(tx: Transaction) -> None:
    """Start the daemon if there are links, since someone is about to read mail. It may have been stopped."""
    if has_links(tx) and not daemon_state.pid(tx):
        daemon_state.request(tx)


def awaits_approval(tx: Transaction, channel_id: str) -> bool:
    """Return whether the channel's owner has yet to admit this machine."""
    return bool(tx.value("SELECT awaits_approval FROM linked_channels WHERE channel_id = ?", channel_id))


# What `links` reports of each channel


def mark_linked(tx: Transaction, channel_id: str) -> None:
    insert = "INSERT INTO linked_channels (channel_id) VALUES (?) ON CONFLICT DO UPDATE SET closed = NULL"
    tx.run(insert, channel_id)


def mark_closed(tx: Transaction, channel_id: str) -> None:
    tx.run("UPDATE linked_channels SET closed = ? WHERE channel_id = ?", tx.now, channel_id)


def set_paused(tx: Transaction, channel_id: str, is_paused: bool) -> None:
    tx.run("UPDATE linked_channels SET paused = ? WHERE channel_id = ?", is_paused, channel_id)


def set_awaits_approval(tx: Transaction, channel_id: str, is_waiting: bool) -> None:
    tx.run("UPDATE linked_channels SET awaits_approval = ? WHERE channel_id = ?", is_waiting, channel_id)
