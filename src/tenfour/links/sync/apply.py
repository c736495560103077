"""Applies other machines' mail, withdrawals and receipts to the core, and maps their agents to local rows."""

from tenfour.config import limits, names
from tenfour.core.agents import addresses, identity, machines
from tenfour.core.mail import channels, deliveries, messages, notices, receipts, sending, wakes
from tenfour.core.mail.attached import attachment_files, attachments
from tenfour.core.mail.attached.attachments import AttachedFile, FileSource
from tenfour.core.mail.messages import Header, Route
from tenfour.core.requests import lifecycle
from tenfour.core.spellings import RemoteNames
from tenfour.core.states import RECEIPTS, ReceiptReason
from tenfour.errors import Invalid
from tenfour.links import membership
from tenfour.links.membership import Link
from tenfour.links.sync import encode, payloads
from tenfour.links.sync.encode import OutgoingPayload, OutgoingReceipt
from tenfour.links.sync.entries import Dropped, LinkEntry
from tenfour.links.sync.payloads import AgentRef, MailPayload, ReceiptsPayload
from tenfour.store.database import Transaction

CATCH_UP_SECONDS = 600.0  # How long after its first entry a new link treats old posts as history.


def find_message(tx: Transaction, link: Link, message_id: str, origin: str | None) -> Header | None:
    """Find a message by its id, if it came through this channel from `origin`, where None is this machine.

    This keeps a machine from referring to mail that it has no part in.
    """
    return messages.by_route(tx, message_id, via=link.channel_id, origin=origin)


def attached_files(listed: payloads.Files) -> list[AttachedFile]:
    """Return the files that a payload lists, each with a name that is safe to show and to save under."""
    limits.validate_attachments(count=len(listed), size=sum(size for _, size, _ in listed))
    return [AttachedFile(attachment_files.safe_name(name), size, sha256) for name, size, sha256 in listed]


def apply_mail(
    tx: Transaction, link: Link, entry: LinkEntry, mail: MailPayload, *, body: str
) -> OutgoingPayload | None:
    """Store and deliver a message or a request. If its recipient has left, return a receipt that says so."""
    if bool(mail.to) != bool(entry.toward):
        raise Dropped("malformed")
    if messages.by_id(tx, mail.id):  # It was sent again, perhaps by a restored home.
        if header := find_message(tx, link, mail.id, entry.machine):
            deliveries.owe_receipts(tx, header)
        return None
    limits.validate_body(body)
    origin = None if entry.machine == machines.own_key(tx) else entry.machine
    to = link.address
    if mail.to:
        agent_id = (
            _local_member(tx, link, mail.to) if origin else resolve_agent(tx, str(entry.toward), mail.to)
        )
        if agent_id is None:
            receipt = OutgoingReceipt(mail.id, mail.to, "unreachable", "left_channel")
            return OutgoingPayload(encode.receipts_payload([receipt]), origin)
        to = addresses.of_agent(tx, agent_id)
    header = messages.store_remote(
        tx,
        message_id=mail.id,
        kind=mail.kind,
        sender_id=_sender(tx, link, entry.machine, mail.sender),
        to=to,
        body=body,
        time=mail.time,
        reply_to=mail.reply_to,
        thread=mail.thread,
        expires=mail.expires,
        route=Route(link.channel_id, origin, entry.toward),
    )
    source = FileSource(origin, link.channel_id, mail.id) if origin else None
    attachments.add(tx, header.seq, attached_files(mail.files), source=source)
    if mail.kind == "request":
        lifecycle.add(tx, header, mail.answer_schema or None)
    wakes.store_chain(tx, header, mail.chain)
    is_history = not mail.to and _is_history(tx, link, mail)
    sending.distribute(
        tx, header, "" if is_history else body, wake=mail.wake and not is_history, now=mail.now
    )
    if header.kind == "request" and not origin and not mail.to:
        # This home asked it after its backup was made, and may have granted it.
        lifecycle.freeze(tx, header)
    if is_history:
        deliveries.trim_history(tx, header, since=membership.linked_since(tx, link))
    return None


def _local_member(tx: Transaction, link: Link, who: AgentRef) -> str | None:
    """Find a recipient among the channel's local members.

    Its id is gone if it has since been merged into a named agent, so its name is tried too.
    """
    agent_id = _local_agent(tx, who) or identity.find(tx, who.shown_name)
    return agent_id if agent_id and channels.is_member(tx, link.channel_id, agent_id) else None


def _sender(tx: Transaction, link: Link, machine: str, who: AgentRef) -> str:
    """Return the id of a message's sender. A new one joins the channel, since its roster may be behind."""
    is_new = machine != machines.own_key(tx) and not identity.exists(tx, f"{who.id}@{machine}")
    sender_id = resolve_agent(tx, machine, who)
    if is_new and not link.closed and not names.is_flow_or_schedule(who.name):
        channels.add_member(tx, link.channel_id, sender_id)
    return sender_id


def _is_history(tx: Transaction, link: Link, mail: MailPayload) -> bool:
    """Return whether a post is from before this machine joined.

    This applies only to a new link, so that a sender with a slow clock is not taken for history for ever.
    """
    query = "SELECT ? < since AND ? < first_heard + ? FROM links WHERE channel_id = ?"
    return bool(tx.value(query, mail.time, tx.now, CATCH_UP_SECONDS, link.channel_id))


def apply_withdrawal(tx: Transaction, link: Link, machine: str, message_id: str) -> None:
    if (header := find_message(tx, link, message_id, machine)) and header.kind == "message":
        deliveries.end_unread(tx, header, "withdrawn", "withdrawn_by_sender")
        messages.mark_withdrawn(tx, header)


def apply_receipts(tx: Transaction, link: Link, machine: str, payload: ReceiptsPayload) -> None:
    for (message_id, who, state, _), reason in zip(payload.receipts, _reasons(payload), strict=True):
        header = find_message(tx, link, message_id, None)
        if not header or not (agent_id := resolve_recipient(tx, header, machine, who)):
            continue
        old = deliveries.track_remote(tx, header, agent_id)
        if state == old == "forwarded":
            deliveries.set_remote_reason(tx, header, agent_id, reason)
        elif state != old and state in RECEIPTS[old].moves:
            deliveries.move(tx, header, agent_id, old=old, new=state, reason=reason)
            if state == "expired":
                sending.report_expiry(tx, header, [addresses.name_of(tx, agent_id)])
            if reason in deliveries.FILE_REASONS.values():
                name = addresses.name_of(tx, agent_id)
                text = f"{name} did not get your {header.kind} {header.id}: {receipts.explain(reason)}."
                notices.send(tx, str(header.sender_id), text, about=header)
            if state in ("refused", "unreachable") and header.kind == "request":
                lifecycle.close_if_unwanted(tx, header)


def _reasons(payload: ReceiptsPayload) -> list[ReceiptReason | None]:
    """Return the reason of each receipt. Receipts are never held, so an unknown reason is left out."""
    if payload.reasons is None:
        by_sentence = {sentence: code for code, sentence in payloads.SHARED_REASONS.items() if sentence}
        return [by_sentence.get(sentence) for *_, sentence in payload.receipts]
    if len(payload.reasons) != len(payload.receipts):
        raise Dropped("malformed")
    return [code if code in payloads.SHARED_REASONS else None for code in payload.reasons]


def resolve_recipient(tx: Transaction, header: Header, machine: str, who: AgentRef) -> str | None:
    """Return the recipient that a machine means, or None if the message did not go to that machine."""
    assert header.route
    if header.route.toward is None:
        return resolve_agent(tx, machine, who)
    # A direct message has one recipient, even if another agent has taken it over on that machine.
    query = "SELECT agent_id FROM deliveries JOIN agents ON id = agent_id WHERE seq = ? AND machine = ?"
    agent_id: str | None = tx.value(query, header.seq, machine)
    return agent_id


def _local_agent(tx: Transaction, who: AgentRef) -> str | None:
    """Return the id of an agent of this machine, if it exists."""
    return who.id if identity.exists(tx, who.id) else None


def resolve_agent(tx: Transaction, machine: str, who: AgentRef, taken: RemoteNames | None = None) -> str:
    """Return the local id of an agent of a known machine, adding the agent if it is new."""
    if machine == machines.own_key(tx):  # A restored home gets back mail from agents that it has forgotten.
        return _local_agent(tx, who) or _register_again(tx, who)
    agent_id = f"{who.id}@{machine}"
    if not identity.exists(tx, agent_id):
        name = f"{who.shown_name}@{machines.label(tx, machine)}"
        taken = taken or RemoteNames(tx, machine)
        if identity.find(tx, name) or not taken.claim(agent_id, name):
            name = _fallback_name(agent_id, name)
        identity.add_remote(tx, agent_id, name=name, machine=machine)
    return agent_id


def _register_again(tx: Transaction, who: AgentRef) -> str:
    try:
        with tx.savepoint():
            return identity.register(tx, who.shown_name)
    except Invalid:  # A name that looks like it has been taken since, which must not cost the mail.
        return identity.register(tx, _with_id(who.name, who.id))


def rename_agent(tx: Transaction, agent_id: str, name: str, taken: RemoteNames) -> None:
    """Give a remote agent the name that its machine reports. An agent that had the name gets another.

    A name that only looks like another agent's is not given as it is.
    """
    name = f"{name}@{machines.label(tx, str(machines.key_of(agent_id)))}"
    holder = identity.find(tx, name)
    if holder != agent_id and not taken.claim(agent_id, name):
        name = _fallback_name(agent_id, name)
    elif holder not in (None, agent_id):
        identity.set_name(tx, str(holder), _fallback_name(str(holder), name))
    identity.set_name(tx, agent_id, name)


def _fallback_name(agent_id: str, name: str) -> str:
    """Return a name that is unique, because it includes the agent's id."""
    bare, _, label = name.partition("@")
    return f"{_with_id(bare, agent_id.partition('@')[0])}@{label}"


def _with_id(name: str, own_id: str) -> str:
    return f"{names.as_ascii(name).replace('/', '.')[:50]}.{own_id}"
