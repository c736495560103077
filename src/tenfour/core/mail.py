"""Sending mail, taking it back, and letting it expire."""

from collections.abc import Iterator

from tenfour.core import addresses, agents, channels, deliveries, feed, limits, messages, names
from tenfour.core.messages import Header
from tenfour.core.records import Sent
from tenfour.core.states import Kind
from tenfour.errors import Conflict, Invalid
from tenfour.store.database import Transaction

COUNTED_UNREAD = 200  # Only the latest are looked at, or a flooded inbox would slow every send.


def post(
    tx: Transaction,
    kind: Kind,
    sender_id: str,
    target: str,
    body: str,
    *,
    reply_to: str | None = None,
    key: str | None = None,
    lifetime: float | None = None,
    wake: bool = False,
    now: bool = False,
) -> Header:
    """Store a message and offer it to each recipient. Repeating a key repeats nothing."""
    limits.body(body)
    key = limits.label(key, "key") if key else None
    if lifetime == 0:
        raise Invalid("With no time to live it would expire unread. Give it a longer one, or none.")
    addresses.of_agent(tx, sender_id)
    agents.note_heard(tx, sender_id)
    to = addresses.resolve(tx, target)
    if key and (earlier := messages.find_repeat(tx, kind, sender_id, to, body, key)):
        return earlier
    parent = messages.find(tx, sender_id, reply_to) if reply_to else None
    header = messages.store(tx, kind, sender_id, to, body, parent=parent, key=key, lifetime=lifetime)
    if to.agent_id:
        deliveries.offer(tx, header, to.agent_id, wake=True, now=now)
    else:
        mentioned = names.mentioned(body)
        for member_id, name in channels.members(tx, to).items():
            if member_id != sender_id:
                deliveries.offer(tx, header, member_id, wake=wake or name.lower() in mentioned, now=now)
    if kind == "request":
        feed.record(tx, "request", sender_id, f"asked {to.label}", header.id)
    else:
        feed.record(tx, "message", sender_id, f"wrote to {to.label}", header.id)
    return header


def view(tx: Transaction, viewer_id: str, header: Header, *, with_body: bool = False) -> Sent:
    receipts = deliveries.receipts(tx, header)
    notes = []
    if not receipts:
        notes.append(f"Nobody else is in {header.to.label}. Whoever joins gets its recent posts.")
    if viewer_id == header.sender_id:
        notes += _reminders(tx, viewer_id, header)
    sender = addresses.name_of(tx, header.sender_id) if header.sender_id else names.SYSTEM
    body = messages.load(tx, header).body if with_body else None
    return Sent(header.id, sender, header.to.label, receipts, notes, body)


def _reminders(tx: Transaction, sender_id: str, header: Header) -> Iterator[str]:
    unread = tx.value(
        """SELECT count(*) FROM (
               SELECT seq FROM deliveries WHERE agent_id = ? AND state = 'queued' AND taken_by IS NULL
               ORDER BY seq DESC LIMIT +?
           ) JOIN messages USING (seq) WHERE ? IN (sender_id, channel_id)""",
        *(sender_id, COUNTED_UNREAD, header.to.agent_id or header.to.channel_id),
    )
    if unread:
        yield f"You have {unread}{'+' * (unread == COUNTED_UNREAD)} unread from {header.to.label}."
    if header.thread != header.id and (
        request_id := tx.value(
            """SELECT id FROM messages JOIN requests USING (seq) WHERE ended IS NULL AND sender_id != ?
               AND id = (SELECT reply_to FROM messages WHERE seq = ?)""",
            *(sender_id, header.seq),
        )
    ):
        yield f"A reply does not end request {request_id}. If that was your answer, complete the request too."


def withdraw(tx: Transaction, header: Header) -> None:
    """Take back the copies that are unread."""
    deliveries.recall(tx, header, "withdrawn", "taken back by its sender")
    fates = {r.detail if r.state == "queued" else r.state for r in deliveries.receipts(tx, header)}
    if fates and "withdrawn" not in fates:
        raise Conflict(
            f"Message {header.id} is already {' or '.join(sorted(fates))}. Send a correction instead."
        )
    tx.run("UPDATE messages SET withdrawn = 1 WHERE seq = ?", header.seq)


def expire(tx: Transaction, header: Header) -> None:
    missed = deliveries.recall(tx, header, "expired", "its time ran out before it was read")
    if missed and header.kind == "message" and header.sender_id:
        text = f"Your message {header.id} expired before {', '.join(missed)} read it."
        deliveries.notify(tx, header.sender_id, text, about=header)
