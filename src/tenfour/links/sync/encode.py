"""Builds the payloads that tell other machines what has happened here."""

import json
from collections import defaultdict
from collections.abc import Iterator, Sequence
from typing import Any, NamedTuple

from tenfour.core.agents import identity, machines
from tenfour.core.mail import channels, deliveries, messages, wakes
from tenfour.core.mail.attached import attachments
from tenfour.core.mail.messages import Header
from tenfour.core.requests import lifecycle
from tenfour.core.states import REQUESTS, ReceiptReason
from tenfour.links.membership import Link
from tenfour.links.sync import entry_log, payloads
from tenfour.links.sync.payloads import (
    AgentRef,
    MailPayload,
    Payload,
    ReceiptsPayload,
    RejectionPayload,
    ResponsePayload,
    StatusPayload,
    WithdrawalPayload,
)
from tenfour.store.database import Transaction


class OutgoingPayload(NamedTuple):
    """A payload that is ready to be written as an entry, for the machine `toward` or for everyone."""

    payload: Payload
    toward: str | None = None
    text: str = ""
    acknowledges: tuple[tuple[int, int], ...] = ()


class OutgoingReceipt(NamedTuple):
    message_id: str
    agent: AgentRef
    state: payloads.ReportedState
    reason: ReceiptReason | None


def from_outbox(tx: Transaction, kind: str, seq: int, stored_details: str) -> OutgoingPayload:
    """Build the payload for a row of the core's outbox."""
    header = messages.by_seq(tx, seq)
    assert header.route
    details: dict[str, Any] = json.loads(stored_details)
    match kind:
        case "mail":
            return _mail(tx, header, details)
        case "withdrawal":
            return OutgoingPayload(WithdrawalPayload(id=header.id), header.route.toward)
        case "standing":
            return OutgoingPayload(request_status(tx, header), header.route.toward)
        case "rejection":
            agent_id, _, machine = details["agent_id"].partition("@")
            return OutgoingPayload(RejectionPayload(id=header.id, agent=agent_id), machine, details["why"])
    agent = AgentRef.of(details["agent_id"], details["name"])
    response = ResponsePayload(
        id=header.id,
        agent=agent,
        response=details["response"],
        attempt=details["attempt"],
        files=[tuple(each) for each in details.get("files", ())],
    )
    return OutgoingPayload(response, header.origin, details["text"] or "")


def _mail(tx: Transaction, header: Header, details: dict[str, Any]) -> OutgoingPayload:
    assert header.route
    [(time, reply_to, thread, expires, schema, body)] = tx.all(
        """SELECT time, reply_to, thread, expires, schema, body FROM messages LEFT JOIN requests USING (seq)
           WHERE seq = ?""",
        header.seq,
    )
    toward = header.route.toward
    mail = MailPayload(
        kind="request" if header.kind == "request" else "message",
        id=header.id,
        sender=agent_ref(tx, str(header.sender_id)),
        to=agent_ref(tx, str(header.to.agent_id)) if toward else None,
        time=time,
        reply_to=reply_to,
        thread=thread,
        expires=expires,
        answer_schema=schema,
        chain=wakes.chain_of(tx, header),
        wake=details["wake"],
        now=details["now"],
        files=[(file.name, file.size, file.sha256) for file in attachments.of_message(tx, header.seq)],
    )
    return OutgoingPayload(mail, toward, body)


def request_status(tx: Transaction, header: Header) -> StatusPayload:
    """Describe a request as it is now. A local agent that is not in the channel appears as the asker."""

    def locate(agent_id: str | None) -> tuple[str, AgentRef] | None:
        if not agent_id:
            return None
        if machine := machines.key_of(agent_id):
            return machine, agent_ref(tx, agent_id)
        is_visible = header.route and channels.is_member(tx, header.route.via, agent_id)
        return str(machines.own_key(tx)), agent_ref(tx, agent_id if is_visible else str(header.sender_id))

    state, attempt, owner_id = lifecycle.status_of(tx, header)
    return StatusPayload(
        id=header.id, state=state, attempt=attempt, owner=locate(owner_id), to=locate(header.to.agent_id)
    )


def copy_for_owner(outgoing: OutgoingPayload, own_key: str) -> OutgoingPayload | None:
    """Return a task's outcome for its owner's machine alone, since such an entry is kept until it arrives."""
    payload = outgoing.payload
    if outgoing.toward or not isinstance(payload, StatusPayload) or not REQUESTS.is_final(payload.state):
        return None
    if payload.owner is None or payload.owner[0] == own_key:
        return None
    return OutgoingPayload(payload, payload.owner[0])


def acknowledgements(tx: Transaction, link: Link, own_key: str) -> Iterator[OutgoingPayload]:
    """Tell each machine which of its entries for this one have arrived, so that it can prune them."""
    for machine, heads in entry_log.take_owed_acknowledgements(tx, link, own_key).items():
        for start in range(0, len(heads), payloads.MAX_ACKNOWLEDGEMENTS):
            chosen = tuple(heads[start : start + payloads.MAX_ACKNOWLEDGEMENTS])
            yield OutgoingPayload(ReceiptsPayload(receipts=[]), machine, acknowledges=chosen)


def owed_receipts(tx: Transaction, link: Link) -> Iterator[OutgoingPayload]:
    """Yield the receipts that have changed, in payloads that are each for one sending machine."""
    by_origin: defaultdict[str, list[OutgoingReceipt]] = defaultdict(list)
    for owed in deliveries.take_owed_receipts(tx, link.channel_id):
        state = "forwarded" if owed.state == "queued" or owed.reason == "awaiting_files" else owed.state
        agent = AgentRef.of(owed.agent_id, owed.name)
        by_origin[owed.origin].append(OutgoingReceipt(owed.message_id, agent, state, owed.reason))
    for origin, receipts in by_origin.items():
        for start in range(0, len(receipts), payloads.MAX_RECEIPTS):
            yield OutgoingPayload(receipts_payload(receipts[start : start + payloads.MAX_RECEIPTS]), origin)


def receipts_payload(receipts: Sequence[OutgoingReceipt]) -> ReceiptsPayload:
    """Encode receipts. Each reason goes both as its code and in the form that 0.1.0 reads."""
    rows = []
    reasons: list[str | None] = []
    for message_id, agent, state, reason in receipts:
        shared = reason if reason in payloads.SHARED_REASONS else None
        rows.append((message_id, agent, state, payloads.SHARED_REASONS[shared] if shared else ""))
        reasons.append(shared)
    return ReceiptsPayload(receipts=rows, reasons=reasons)


def agent_ref(tx: Transaction, agent_id: str) -> AgentRef:
    """Name an agent as its own machine does."""
    name = identity.name_on_links(tx, agent_id)
    return AgentRef.of(agent_id.partition("@")[0], name.partition("@")[0])
