"""Requests: messages that expect an answer. How one is asked, stands, moves and ends."""

import json
from typing import NamedTuple

from tenfour.config import limits
from tenfour.core.agents import addresses, machines, sessions
from tenfour.core.common import access, feed
from tenfour.core.common.records import Message, Request, to_datetime
from tenfour.core.common.states import REQUESTS, RequestState
from tenfour.core.mail import deliveries, messages, notices, outbox, sending
from tenfour.core.mail.deliveries import _COPIES, HELD
from tenfour.core.mail.messages import Header
from tenfour.core.requests import frozen_tasks
from tenfour.errors import Invalid, NotFound
from tenfour.store.database import Transaction


class RequestStatus(NamedTuple):
    state: RequestState
    attempt: int
    owner_id: str | None
    """Of the latest attempt, unless the request went back in the queue."""

    @property
    def has_ended(self) -> bool:
        return REQUESTS.is_final(self.state)


def status_of(tx: Transaction, header: Header) -> RequestStatus:
    if header.kind != "request":
        raise Invalid(f"{header.id} is not a request. Send a message in reply (--reply-to, or reply_to).")
    [row] = tx.all(
        """SELECT state, coalesce(number, 0), iif(outcome IS 'queued', NULL, agent_id)
           FROM requests LEFT JOIN attempts USING (seq) WHERE seq = ? ORDER BY number DESC LIMIT 1""",
        header.seq,
    )
    return RequestStatus(*row)


def ask(
    tx: Transaction,
    asker_id: str,
    target: str,
    text: str,
    *,
    key: str | None,
    deadline: float | None,
    schema: str | None,
) -> Header:
    header = sending.post(tx, "request", asker_id, target, text, key=key, lifetime=deadline, wake=True)
    if header.to.agent_id == asker_id:
        raise Invalid("You cannot ask yourself. Name another agent, or a channel.")
    if tx.run(
        "INSERT OR IGNORE INTO requests (seq, state, schema) VALUES (?, 'queued', ?)", header.seq, schema
    ):
        close_if_unwanted(tx, header, tell=False)
    return header


def mark_as_goal(tx: Transaction, header: Header) -> None:
    tx.run("UPDATE requests SET is_goal = 1 WHERE seq = ?", header.seq)


def owned_by(tx: Transaction, agent_id: str) -> list[Header]:
    owned = "seq IN (SELECT seq FROM attempts WHERE outcome IS NULL AND agent_id = ?) ORDER BY seq"
    return messages.headers(tx, owned, agent_id)


def unanswered_by(tx: Transaction, agent_id: str) -> list[Header]:
    """What it has yet to answer. A direct request has no rival, so that work need not wait for a grant."""
    return messages.headers(
        tx,
        """seq IN (SELECT seq FROM attempts WHERE outcome IS NULL AND agent_id = ?1
                   UNION SELECT seq FROM claims JOIN messages USING (seq)
                   WHERE agent_id = ?1 AND recipient_id = ?1)
           AND seq NOT IN (SELECT seq FROM claims WHERE agent_id = ?1
                           AND response NOT IN ('accepted', 'in_progress')) ORDER BY seq""",
        agent_id,
    )


def discard_replies(tx: Transaction, header: Header, agent_id: str) -> None:
    """For a flow's or a schedule's own agent. It never reads, and its inbox must not fill."""
    replies = deliveries.peek(tx, deliveries.Selection(agent_id, reply_to=header.id))
    deliveries.confirm(tx, agent_id, {reply.id: "" for reply in replies})


def is_awaiting(tx: Transaction, agent_id: str, *, since: Header) -> bool:
    """Whether something that it asked after that message is still open."""
    query = """SELECT 1 FROM requests CROSS JOIN messages USING (seq)
               WHERE ended IS NULL AND seq > ? AND sender_id = ?"""
    return bool(tx.value(query, since.seq, agent_id))


def is_pending(tx: Transaction, agent_id: str, header: Header) -> bool:
    """Whether this agent's response has yet to be granted by the asker's machine."""
    query = "SELECT 1 FROM claims WHERE seq = ? AND agent_id = ?"
    return bool(header.origin and tx.value(query, header.seq, agent_id))


def move(tx: Transaction, agent_id: str | None, header: Header, new: RequestState) -> None:
    REQUESTS.check(f"Request {header.id}", status_of(tx, header).state, new)
    set_state(tx, agent_id, header, new)
    outbox.add(tx, "standing", header)


def set_state(tx: Transaction, agent_id: str | None, header: Header, new: RequestState) -> None:
    ended = tx.now if REQUESTS.is_final(new) else None
    tx.run("UPDATE requests SET state = ?, ended = ? WHERE seq = ?", new, ended, header.seq)
    if ended or new == "queued":
        tx.run("UPDATE attempts SET outcome = ? WHERE seq = ? AND outcome IS NULL", new, header.seq)
        is_on_offer = not ended and not frozen_tasks.is_frozen(tx, header)
        tx.run("UPDATE deliveries SET wake = ? WHERE seq = ?", is_on_offer, header.seq)
    feed.record(tx, "request", agent_id, new, header.id)
    if header.sender_id:
        tx.notify(header.sender_id)


def close_if_unwanted(tx: Transaction, header: Header, *, tell: bool = True) -> None:
    """A request is refused once everyone who was asked has declined it or turned it away."""
    unwanted = tx.value(
        """SELECT min(state IN ('refused', 'unreachable')
                      OR agent_id IN (SELECT agent_id FROM declines WHERE seq = ?1))
           FROM deliveries WHERE seq = ?1""",
        header.seq,
    )
    if unwanted and not header.origin and status_of(tx, header).state == "queued":
        refuse(tx, header, tell=tell)


def refuse(tx: Transaction, header: Header, *, tell: bool = True) -> None:
    move(tx, None, header, "refused")
    if tell and header.sender_id:
        text = f"Your request {header.id} to {header.to.label} was refused."
        notices.send(tx, header.sender_id, text, about=header, wake=True)


def cancel(tx: Transaction, header: Header) -> None:
    if status_of(tx, header).state != "cancelled":
        _end_unanswered(tx, header.sender_id, header, "cancelled")
        deliveries.end_unread(tx, header, "withdrawn", "the request was cancelled")


def expire(tx: Transaction, header: Header) -> None:
    if not status_of(tx, header).has_ended and header.sender_id:
        _end_unanswered(tx, None, header, "expired")
        text = f"Your request {header.id} to {header.to.label} passed its deadline unanswered."
        notices.send(tx, header.sender_id, text, about=header, wake=True)


def _end_unanswered(tx: Transaction, agent_id: str | None, header: Header, state: RequestState) -> None:
    """Advisory: whoever may be working on it is told, and nothing is interrupted."""
    owner_id = status_of(tx, header).owner_id
    move(tx, agent_id, header, state)
    tell_to_stop(tx, header, owner_id, state)


def tell_to_stop(tx: Transaction, header: Header, owner_id: str | None, state: RequestState) -> None:
    readers = "SELECT agent_id FROM deliveries WHERE seq = ? AND (state = 'delivered' OR takes)"
    for worker_id in [owner_id] if owner_id else tx.column(readers, header.seq):
        notices.send(tx, worker_id, f"Request {header.id} is {state}. Stop work on it.", about=header)


def view(tx: Transaction, viewer_id: str, header: Header, *, with_body: bool = False) -> Request:
    state, attempt, owner_id = status_of(tx, header)
    [(progress, answer, deadline, schema)] = tx.all(
        "SELECT progress, answer, expires, schema FROM requests JOIN messages USING (seq) WHERE seq = ?",
        header.seq,
    )
    sent = sending.view(tx, viewer_id, header, with_body=with_body)
    if is_pending(tx, viewer_id, header):
        machine = machines.label(tx, str(header.origin))
        sent = sent._replace(notes=[*sent.notes, f"Your response is pending until {machine} grants it."])
    if state == "queued" and frozen_tasks.is_frozen(tx, header):
        sent = sent._replace(notes=[*sent.notes, frozen_tasks.explanation(header)])
    if (progress or answer) and _is_reply_held(tx, viewer_id, header):
        progress = answer = None
        why = "The text of the response is held, since the person has not allowed its machine or token."
        sent = sent._replace(notes=[*sent.notes, why])
    return Request(
        **vars(sent),
        state=state,
        owner=owner_id and addresses.name_of(tx, owner_id),
        attempt=attempt,
        progress=progress,
        answer=answer,
        deadline=deadline and to_datetime(deadline),
        schema=schema and json.loads(schema),
    )


def _is_reply_held(tx: Transaction, viewer_id: str, header: Header) -> bool:
    """Tell whether a response's text is kept from the viewer as mail, so that a view leaves it out too."""
    if not tx.value(f"SELECT {access.IS_UNATTENDED}", viewer_id):
        return False
    replies = "seq > ?2" if header.route else "seq IN (SELECT seq FROM token_messages WHERE seq > ?2)"
    return bool(
        tx.value(
            f"""SELECT 1 FROM messages WHERE {replies} AND reply_to = ?3 AND kind IN ('answer', 'notice')
                AND {access.UNALLOWED_SOURCE} IS NOT NULL AND NOT {access.MESSAGE_VISIBLE}""",
            viewer_id,
            header.seq,
            header.id,
        )
    )


def open_for(tx: Transaction, agent_id: str) -> list[Request]:
    """What the agent asked, what it owns, and what it was asked that nobody owns yet."""
    found = messages.headers(
        tx,
        f"""seq IN (SELECT seq FROM requests WHERE ended IS NULL) AND {access.MESSAGE_VISIBLE} AND (
                sender_id = ?1
                OR ?1 = (SELECT agent_id FROM attempts WHERE seq = messages.seq AND outcome IS NULL)
                OR (SELECT state FROM requests WHERE seq = messages.seq) = 'queued'
                AND EXISTS (SELECT 1 FROM deliveries WHERE seq = messages.seq AND agent_id = ?1)
                AND NOT EXISTS (SELECT 1 FROM declines WHERE seq = messages.seq AND agent_id = ?1)
            ) ORDER BY seq""",
        agent_id,
    )
    return [view(tx, agent_id, header, with_body=True) for header in found]


def decide_held(tx: Transaction, agent_id: str | None, message_id: str, *, accept: bool) -> Message:
    found = messages.headers(
        tx, f"id = ?2 AND seq IN ({HELD})", agent_id, limits.validate_label(message_id, "id").lower()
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
            sessions.rearm_wake(tx, recipient_id)
        else:
            deliveries.move(
                tx, header.seq, header.id, recipient_id, "held", "refused", "refused by the person"
            )
    if header.kind == "request":
        close_if_unwanted(tx, header)
    return messages.load(tx, header)


def possible_answerers(tx: Transaction, seq: int) -> list[str]:
    """A request's owner or, while it has none, those who could accept it."""
    return tx.column("SELECT agent_id FROM attempts WHERE seq = ? AND outcome IS NULL", seq) or tx.column(
        """SELECT agent_id FROM deliveries JOIN requests USING (seq) JOIN messages USING (seq)
           WHERE seq = ?1 AND ended IS NULL AND deliveries.state != 'refused'
           AND agent_id = coalesce(recipient_id, agent_id)
           AND agent_id NOT IN (SELECT agent_id FROM declines WHERE seq = ?1)""",
        seq,
    )
