"""Sending a message, showing its sender what became of it, withdrawing it, and letting it expire."""

from collections.abc import Iterator, Sequence

from tenfour.config import limits, names
from tenfour.core import feed
from tenfour.core.agents import addresses, identity, machines
from tenfour.core.agents.addresses import Address
from tenfour.core.mail import channels, deliveries, mentions, messages, notices, outbox, receipts, retention
from tenfour.core.mail.attached import attachments
from tenfour.core.mail.attached.attachments import AttachedFile
from tenfour.core.mail.messages import Header
from tenfour.core.records import Sent
from tenfour.core.states import MessageKind, ReceiptState
from tenfour.errors import Conflict, Invalid
from tenfour.store.database import Transaction

COUNTED_UNREAD = 20  # Only the latest are looked at, since each may cost every send a page.
RECHECK_EXPIRY_SECONDS = 5.0


def post(
    tx: Transaction,
    kind: MessageKind,
    *,
    sender_id: str,
    target: str | Address,
    body: str,
    reply_to: str | None = None,
    key: str | None = None,
    lifetime: float | None = None,
    wake: bool = False,
    now: bool = False,
    files: Sequence[AttachedFile] = (),
) -> Header:
    """Store a message and offer it to each recipient. A key that was used before sends nothing new."""
    body = limits.validate_body(attachments.body_for(body, files))
    key = limits.validate_label(key, "key") if key else None
    if lifetime == 0:
        raise Invalid("With no time to live it would expire unread. Give it a longer one, or none.")
    sender = addresses.of_agent(tx, sender_id)
    identity.mark_seen(tx, sender_id)
    to = target if isinstance(target, Address) else addresses.resolve(tx, target)
    if to.channel_id and (project := channels.project_of(tx, to)):
        channels.of_project(tx, project)
        if sender_id == identity.user(tx):  # The user is in no team, and would miss the replies.
            channels.add_member(tx, project.id, sender_id)
    if key and (
        earlier := messages.find_repeat(tx, kind, sender_id=sender_id, to=to, body=body, key=key, files=files)
    ):
        return earlier
    parent = messages.find(tx, sender_id, reply_to) if reply_to else None
    route = outbox.route(tx, sender, to, parent)
    if route and to.channel_id and not names.is_flow_or_schedule(sender.label):
        channels.join(tx, sender_id, to.label)  # Its readers may write back, and only members can be reached.
    header = messages.store(
        tx,
        kind,
        sender_id=sender_id,
        to=to,
        body=body,
        parent=parent,
        key=key,
        lifetime=lifetime,
        route=route,
    )
    attachments.add(tx, header.seq, files)
    states = distribute(tx, header, body, wake=wake, now=now)
    if key and to.agent_id and states == ["refused"] and retention.was_refused_as_full(tx, header):
        messages.clear_key(tx, header)  # The sender is told to try again.
    if route and route.toward and now and states == ["queued"] and not machines.is_online(tx, route.toward):
        deliveries.move(tx, header, str(to.agent_id), old="queued", new="unreachable", reason="offline")
    elif to.channel_id or states == ["queued"]:
        outbox.add(tx, "mail", header, wake=wake, now=now)
    return header


def distribute(tx: Transaction, header: Header, body: str, *, wake: bool, now: bool) -> list[ReceiptState]:
    """Offer a stored message to its recipients here and, if it starts here, to those on other machines.

    A direct message wakes its recipient, and a post wakes those that it mentions.
    """
    if header.to.agent_id:
        states = [deliveries.offer(tx, header, header.to.agent_id, wake=True, now=now)]
    else:
        members = channels.members(tx, header.to, here_only=bool(header.origin))
        mentioned = mentions.of_post(tx, header, body, members)
        states = [
            deliveries.offer(tx, header, member_id, wake=wake or member_id in mentioned, now=now)
            for member_id in members
            if member_id != header.sender_id
        ]
    if header.kind == "request":
        feed.record(tx, "request", header.sender_id, f"asked {header.to.label}", header.id)
    else:
        feed.record(tx, "message", header.sender_id, f"wrote to {header.to.label}", header.id)
    return states


def view(tx: Transaction, viewer_id: str, header: Header, *, with_body: bool = False) -> Sent:
    """Describe a message with its receipts, and with notes on what the viewer should know."""
    copies = receipts.for_message(tx, header)
    notes = []
    if header.route and not header.origin and outbox.awaits_approval(tx, header.route.via):
        notes.append("No other machine gets it until this one is approved. See `tenfour status`.")
    elif header.to.channel_id and not header.route and outbox.was_linked(tx, header.to.channel_id):
        notes.append(f"The link of {header.to.label} has closed, so this stays on this machine.")
    elif not copies and channels.project_of(tx, header.to):
        notes.append("No other agent is in this project. For those who come later, write a note.")
    elif not copies:
        known = "is known to be" if header.route else "is"
        notes.append(f"Nobody else {known} in {header.to.label}. Whoever joins gets its recent posts.")
    files = attachments.of_message(tx, header.seq)
    if files and header.route and not header.origin and header.to.channel_id:
        notes += _machines_without_files(tx, header.route.via)
    message = messages.load(tx, header) if with_body else None
    if viewer_id == header.sender_id:
        notes += _reminders(tx, viewer_id, header)
        if header.route and messages.is_withdrawn(tx, header) and _is_unread_remotely(tx, header):
            notes.append("Other machines will withdraw their copies, unless those are read first.")
    return Sent(
        id=header.id,
        sender=addresses.name_of(tx, header.sender_id) if header.sender_id else names.SYSTEM,
        to=header.to.label,
        receipts=copies,
        notes=notes,
        body=message.body if message else None,
        from_user=bool(message and message.from_user),
        attachments=files,
    )


def _machines_without_files(tx: Transaction, channel_id: str) -> Iterator[str]:
    for key in machines.in_channel(tx, channel_id):
        if not machines.supports(tx, key, "attachments"):
            yield f"The Tenfour on {machines.label(tx, key)} is too old for files, and gets only the text."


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
        or_more = "+" if looked_at == COUNTED_UNREAD else ""
        yield f"You have {unread}{or_more} unread from {header.to.label}."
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
    """Return whether an agent has written to where this message came from, after message number `after`."""
    query = """SELECT 1 FROM messages WHERE seq > ? AND sender_id = ? AND kind = 'message'
               AND ? IN (recipient_id, channel_id)"""
    return bool(tx.value(query, after, agent_id, header.to.channel_id or header.sender_id))


def withdraw(tx: Transaction, header: Header) -> None:
    """Take back the copies that are unread. It is a conflict if there are copies, and none can be taken."""
    deliveries.end_unread(tx, header, "withdrawn", "withdrawn_by_sender")
    copies = receipts.for_message(tx, header)
    is_too_late = copies and not any(copy.state == "withdrawn" for copy in copies)
    if is_too_late and not _is_unread_remotely(tx, header):
        fates = sorted({copy.detail if copy.state == "queued" else copy.state for copy in copies})
        raise Conflict(f"Message {header.id} is already {' or '.join(fates)}. Send a correction instead.")
    messages.mark_withdrawn(tx, header)
    outbox.add(tx, "withdrawal", header)


def _is_unread_remotely(tx: Transaction, header: Header) -> bool:
    return bool(header.route) and deliveries.has_unread_copy(tx, header, remote=True)


def expire(tx: Transaction, header: Header) -> None:
    """End the unread copies of a message whose time has run out, and tell its sender."""
    report_expiry(tx, header, deliveries.end_unread(tx, header, "expired", "timed_out"))
    # A copy that is being handed over is left alone, but its reader may yet die.
    is_unfinished = deliveries.has_unread_copy(tx, header, remote=False)
    messages.set_due(tx, header, tx.now + RECHECK_EXPIRY_SECONDS if is_unfinished else None)


def report_expiry(tx: Transaction, header: Header, missed: list[str]) -> None:
    """Tell a sender the names of those who did not read its message in time."""
    if missed and header.kind == "message" and header.sender_id:
        text = f"Your message {header.id} expired before {', '.join(missed)} read it."
        notices.send(tx, header.sender_id, text, about=header)
