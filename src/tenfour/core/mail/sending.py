"""Sending mail, taking it back, and letting it expire."""

from collections.abc import Iterator

from tenfour.config import limits, names
from tenfour.core.agents import addresses, identity, machines
from tenfour.core.common import feed
from tenfour.core.common.records import Sent
from tenfour.core.common.states import MessageKind, ReceiptState
from tenfour.core.mail import channels, deliveries, inbox_limits, messages, notices, outbox
from tenfour.core.mail import receipts as mail_receipts
from tenfour.core.mail.messages import Header
from tenfour.errors import Conflict, Invalid
from tenfour.store.database import Transaction

COUNTED_UNREAD = 20  # Only the latest are looked at, since each may cost every send a page.


def post(
    tx: Transaction,
    kind: MessageKind,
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
    limits.validate_body(body)
    key = limits.validate_label(key, "key") if key else None
    if lifetime == 0:
        raise Invalid("With no time to live it would expire unread. Give it a longer one, or none.")
    sender = addresses.of_agent(tx, sender_id)
    identity.mark_seen(tx, sender_id)
    to = addresses.resolve(tx, target)
    if key and (earlier := messages.find_repeat(tx, kind, sender_id, to, body, key)):
        return earlier
    parent = messages.find(tx, sender_id, reply_to) if reply_to else None
    route = outbox.route(tx, sender, to, parent)
    if route and to.channel_id and not names.is_flow_or_schedule(sender.label):
        channels.join(tx, sender_id, to.label)  # Its readers may write back, and only members can be reached.
    header = messages.store(
        tx, kind, sender_id, to, body, parent=parent, key=key, lifetime=lifetime, route=route
    )
    states = distribute(tx, header, body, wake=wake, now=now)
    if key and to.agent_id and states == ["refused"] and inbox_limits.has_refused(tx, header):
        tx.run("UPDATE messages SET key = NULL WHERE seq = ?", header.seq)  # The sender is told to try again.
    if route and route.toward and now and states == ["queued"] and not machines.is_online(tx, route.toward):
        deliveries.move(
            tx, header.seq, header.id, str(to.agent_id), "queued", "unreachable", deliveries.OFFLINE
        )
    elif to.channel_id or states == ["queued"]:
        outbox.add(tx, "mail", header, wake=wake, now=now)
    return header


def distribute(tx: Transaction, header: Header, body: str, *, wake: bool, now: bool) -> list[ReceiptState]:
    """Offer a stored message to its recipients here and, if it starts here, elsewhere.

    A post wakes those that it mentions.
    """
    if header.to.agent_id:
        states = [deliveries.offer(tx, header, header.to.agent_id, wake=True, now=now)]
    else:
        mentioned = names.mentioned(body)
        if header.route and (here := machines.own_key(tx)):
            label = machines.label(tx, here)
            spellings = (f"@{label}", f"@{label.rpartition('-')[0]}")
            mentioned |= {each.partition("@")[0] for each in mentioned if each.endswith(spellings)}
        states = [
            deliveries.offer(tx, header, member_id, wake=wake or name.lower() in mentioned, now=now)
            for member_id, name in channels.members(tx, header.to, here_only=bool(header.origin)).items()
            if member_id != header.sender_id
        ]
    if header.kind == "request":
        feed.record(tx, "request", header.sender_id, f"asked {header.to.label}", header.id)
    else:
        feed.record(tx, "message", header.sender_id, f"wrote to {header.to.label}", header.id)
    return states


def view(tx: Transaction, viewer_id: str, header: Header, *, with_body: bool = False) -> Sent:
    receipts = mail_receipts.for_message(tx, header)
    notes = []
    if header.route and not header.origin and outbox.awaits_approval(tx, header.route.via):
        notes.append("No other machine gets it until this one is approved. See `tenfour status`.")
    elif header.to.channel_id and not header.route and outbox.was_linked(tx, header.to.channel_id):
        notes.append(f"The link of {header.to.label} has closed, so this stays on this machine.")
    elif not receipts:
        known = "is known to be" if header.route else "is"
        notes.append(f"Nobody else {known} in {header.to.label}. Whoever joins gets its recent posts.")
    if viewer_id == header.sender_id:
        notes += _reminders(tx, viewer_id, header)
        is_withdrawn = "SELECT withdrawn FROM messages WHERE seq = ?"
        if header.route and tx.value(is_withdrawn, header.seq) and is_unread_remotely(tx, header):
            notes.append("Other machines will withdraw their copies, unless those are read first.")
    sender = addresses.name_of(tx, header.sender_id) if header.sender_id else names.SYSTEM
    body = messages.load(tx, header).body if with_body else None
    return Sent(header.id, sender, header.to.label, receipts, notes, body)


def _reminders(tx: Transaction, sender_id: str, header: Header) -> Iterator[str]:
    [(looked_at, unread)] = tx.all(
        """SELECT count(*), count(*) FILTER (WHERE ?3 IN (sender_id, channel_id)) FROM (
               SELECT seq FROM deliveries WHERE agent_id = ?1 AND state = 'queued' AND taken_by IS NULL
               ORDER BY seq DESC LIMIT +?2
           ) JOIN messages USING (seq)""",
        sender_id,
        COUNTED_UNREAD,
        header.to.agent_id or header.to.channel_id,
    )
    if unread:
        yield f"You have {unread}{'+' * (looked_at == COUNTED_UNREAD)} unread from {header.to.label}."
    if header.thread != header.id and (
        request_id := tx.value(
            """SELECT id FROM messages JOIN requests USING (seq) WHERE ended IS NULL AND sender_id != ?
               AND id = (SELECT reply_to FROM messages WHERE seq = ?)""",
            sender_id,
            header.seq,
        )
    ):
        yield f"A reply does not end request {request_id}. If that was your answer, complete the request too."


def has_replied(tx: Transaction, agent_id: str, header: Header, after: int) -> bool:
    """Whether, after the message with that number, it has written to where this one came from."""
    query = """SELECT 1 FROM messages WHERE seq > ? AND sender_id = ? AND kind = 'message'
               AND ? IN (recipient_id, channel_id)"""
    return bool(tx.value(query, after, agent_id, header.to.channel_id or header.sender_id))


def withdraw(tx: Transaction, header: Header) -> None:
    """Take back the copies that are unread."""
    deliveries.end_unread(tx, header, "withdrawn", "taken back by its sender")
    fates = {r.detail if r.state == "queued" else r.state for r in mail_receipts.for_message(tx, header)}
    if fates and "withdrawn" not in fates and not is_unread_remotely(tx, header):
        raise Conflict(
            f"Message {header.id} is already {' or '.join(sorted(fates))}. Send a correction instead."
        )
    tx.run("UPDATE messages SET withdrawn = 1 WHERE seq = ?", header.seq)
    outbox.add(tx, "withdrawal", header)


def is_unread_remotely(tx: Transaction, header: Header) -> bool:
    query = """SELECT 1 FROM deliveries JOIN agents ON id = agent_id
               WHERE seq = ? AND settled IS NULL AND machine IS NOT NULL"""
    return bool(header.route and tx.value(query, header.seq))


def expire(tx: Transaction, header: Header) -> None:
    report_expiry(tx, header, deliveries.end_unread(tx, header, "expired", deliveries.TOO_LATE))


def report_expiry(tx: Transaction, header: Header, missed: list[str]) -> None:
    if missed and header.kind == "message" and header.sender_id:
        text = f"Your message {header.id} expired before {', '.join(missed)} read it."
        notices.send(tx, header.sender_id, text, about=header)
