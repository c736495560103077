"""From what the core left in the outbox, to the news that other machines are told."""

import json
from collections import defaultdict
from collections.abc import Iterator
from typing import Any, NamedTuple

from tenfour.config import limits
from tenfour.core.agents import machines
from tenfour.core.common.states import REQUESTS
from tenfour.core.mail import messages, wakes
from tenfour.core.mail.messages import Header
from tenfour.core.requests import lifecycle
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
    news: Payload
    toward: str | None = None
    text: str = ""
    acknowledges: tuple[tuple[int, int], ...] = ()


def from_outbox(tx: Transaction, kind: str, seq: int, details: str) -> OutgoingPayload:
    [header] = messages.headers(tx, "seq = ?", seq)
    assert header.route
    given: dict[str, Any] = json.loads(details)
    match kind:
        case "mail":
            return _mail(tx, header, given)
        case "withdrawal":
            return OutgoingPayload(WithdrawalPayload(id=header.id), header.route.toward)
        case "standing":
            return OutgoingPayload(request_status(tx, header), header.route.toward)
        case "rejection":
            agent_id, _, machine = given["agent_id"].partition("@")
            return OutgoingPayload(RejectionPayload(id=header.id, agent=agent_id), machine, given["why"])
    agent = AgentRef(id=given["agent_id"], name=given["name"])
    response = ResponsePayload(
        id=header.id, agent=agent, response=given["response"], attempt=given["attempt"]
    )
    return OutgoingPayload(response, header.origin, given["text"] or "")


def _mail(tx: Transaction, header: Header, given: dict[str, Any]) -> OutgoingPayload:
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
        wake=given["wake"],
        now=given["now"],
    )
    return OutgoingPayload(mail, toward, body)


def request_status(tx: Transaction, header: Header) -> StatusPayload:
    def place(agent_id: str | None) -> tuple[str, AgentRef] | None:
        if not agent_id:
            return None
        if machine := machines.key_of(agent_id):
            return machine, agent_ref(tx, agent_id)
        is_member = "SELECT 1 FROM members WHERE agent_id = ? AND channel_id = ?"
        is_visible = header.route and tx.value(is_member, agent_id, header.route.via)
        return str(machines.own_key(tx)), agent_ref(tx, agent_id if is_visible else str(header.sender_id))

    state, attempt, owner_id = lifecycle.status_of(tx, header)
    return StatusPayload(
        id=header.id, state=state, attempt=attempt, owner=place(owner_id), to=place(header.to.agent_id)
    )


def copy_for_owner(parcel: OutgoingPayload, own_key: str) -> OutgoingPayload | None:
    """Return a task's outcome for its owner's machine alone, since such an entry is kept until it arrives."""
    told = parcel.news
    if parcel.toward or not isinstance(told, StatusPayload) or not REQUESTS.is_final(told.state):
        return None
    if told.owner is None or told.owner[0] == own_key:
        return None
    return OutgoingPayload(told, told.owner[0])


def acknowledgements(tx: Transaction, link: Link, own_key: str) -> Iterator[OutgoingPayload]:
    """Tell each machine how far this one has the entries that it wrote for it, so that it may prune them."""
    for machine, heads in entry_log.take_owed_acknowledgements(tx, link, own_key).items():
        for start in range(0, len(heads), payloads.MAX_ACKNOWLEDGEMENTS):
            chosen = tuple(heads[start : start + payloads.MAX_ACKNOWLEDGEMENTS])
            yield OutgoingPayload(ReceiptsPayload(receipts=[]), machine, acknowledges=chosen)


def receipts(tx: Transaction, link: Link) -> Iterator[OutgoingPayload]:
    """The latest state of each copy, in one entry for each sending machine, and for that machine alone."""
    owed: defaultdict[str, list[Any]] = defaultdict(list)
    for seq, agent_id, name, origin, message_id, state, detail in tx.all(
        """SELECT seq, agent_id, name, origin, messages.id, state, detail
           FROM deliveries INDEXED BY owed_receipts CROSS JOIN messages USING (seq)
           JOIN agents ON agents.id = agent_id WHERE owed AND via = ?""",
        link.channel_id,
    ):
        tx.run("UPDATE deliveries SET owed = 0 WHERE seq = ? AND agent_id = ?", seq, agent_id)
        fate = "forwarded" if state == "queued" else state
        owed[origin].append(
            (message_id, AgentRef(id=agent_id, name=name), fate, detail[: limits.LABEL_CHARACTERS])
        )
    for origin, rows in owed.items():
        for start in range(0, len(rows), payloads.MAX_RECEIPTS):
            yield OutgoingPayload(
                ReceiptsPayload(receipts=rows[start : start + payloads.MAX_RECEIPTS]), origin
            )


def agent_ref(tx: Transaction, agent_id: str) -> AgentRef:
    """As its own machine knows it."""
    name = tx.value("SELECT name FROM agents WHERE id = ?", agent_id)
    return AgentRef(id=agent_id.partition("@")[0], name=name.partition("@")[0])
