"""Requests: messages that expect an answer. Each acceptance is a numbered attempt with one owner."""

import json
from dataclasses import replace
from typing import Literal, NamedTuple

from tenfour.core import addresses, agents, crossing, deliveries, feed, limits, machines, mail, messages
from tenfour.core.messages import Header
from tenfour.core.records import Request, moment
from tenfour.core.states import REQUESTS, RequestState
from tenfour.errors import Conflict, Invalid, Refused
from tenfour.store.database import Transaction

Response = Literal["accepted", "in_progress", "completed", "failed", "refused"]


class Standing(NamedTuple):
    state: RequestState
    attempt: int
    owner_id: str | None
    """Of the latest attempt, unless the request went back in the queue."""


def standing(tx: Transaction, header: Header) -> Standing:
    if header.kind != "request":
        raise Invalid(f"{header.id} is not a request. Send a message in reply (--reply-to, or reply_to).")
    [row] = tx.all(
        """SELECT state, coalesce(number, 0), iif(outcome IS 'queued', NULL, agent_id)
           FROM requests LEFT JOIN attempts USING (seq) WHERE seq = ? ORDER BY number DESC LIMIT 1""",
        header.seq,
    )
    return Standing(*row)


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
    header = mail.post(tx, "request", asker_id, target, text, key=key, lifetime=deadline, wake=True)
    if header.to.agent_id == asker_id:
        raise Invalid("You cannot ask yourself. Name another agent, or a channel.")
    if tx.run(
        "INSERT OR IGNORE INTO requests (seq, state, schema) VALUES (?, 'queued', ?)", header.seq, schema
    ):
        close_if_unwanted(tx, header, tell=False)
    return header


def mark_as_goal(tx: Transaction, request_id: str) -> None:
    tx.run("UPDATE requests SET is_goal = 1 WHERE seq = (SELECT seq FROM messages WHERE id = ?)", request_id)


def owned_by(tx: Transaction, agent_id: str) -> list[Header]:
    owned = "seq IN (SELECT seq FROM attempts WHERE outcome IS NULL AND agent_id = ?) ORDER BY seq"
    return messages.headers(tx, owned, agent_id)


def is_awaiting(tx: Transaction, agent_id: str, *, since: Header) -> bool:
    """Whether something that it asked after that message is still open."""
    query = """SELECT 1 FROM requests CROSS JOIN messages USING (seq)
               WHERE ended IS NULL AND seq > ? AND sender_id = ?"""
    return bool(tx.value(query, since.seq, agent_id))


def respond(
    tx: Transaction,
    agent_id: str,
    session_id: int | None,
    header: Header,
    response: Response,
    text: str | None,
    attempt: int | None,
) -> None:
    """Any response to a request that nobody owns accepts it first."""
    if text is not None:
        limits.body(text)
    now = standing(tx, header)
    _check_responder(tx, agent_id, header, now, response, attempt)
    if not machines.of(agent_id):
        agents.note_work(tx, agent_id)
    if now.state == response and (response == "accepted" or REQUESTS.is_final(response)):
        if response == "accepted" or text == tx.value(
            "SELECT answer FROM requests WHERE seq = ?", header.seq
        ):
            return  # A retry of a call whose reply was lost.
        raise Conflict(f"Request {header.id} is already {response}. Send any correction as a reply.")
    if header.origin:
        _claim(tx, agent_id, session_id, header, now, response, text)
    elif now.state == "queued" and response == "refused" and header.to.channel_id:
        _decline(tx, agent_id, header)
        close_if_unwanted(tx, header)
    else:
        _grant(tx, agent_id, session_id, header, now, response, text)


def _decline(tx: Transaction, agent_id: str, header: Header) -> None:
    tx.run("INSERT OR IGNORE INTO declines VALUES (?, ?)", header.seq, agent_id)
    feed.record(tx, "request", agent_id, "declined", header.id)


def _claim(
    tx: Transaction,
    agent_id: str,
    session_id: int | None,
    header: Header,
    now: Standing,
    response: Response,
    text: str | None,
) -> None:
    """The asker's machine decides, so that a partition cannot yield two owners. Until then nothing moves."""
    if REQUESTS.is_final(now.state):
        REQUESTS.check(f"Request {header.id}", now.state, response)
    if (
        (now.state, response) == ("queued", "refused")
        and header.to.channel_id
        and not is_pending(tx, agent_id, header)
    ):
        _decline(tx, agent_id, header)
    else:
        claim = (header.seq, agent_id, session_id, response, text)
        tx.run("INSERT OR REPLACE INTO claims VALUES (?, ?, ?, ?, ?)", *claim)
    send_response(tx, agent_id, header, response, text)


def send_response(tx: Transaction, agent_id: str, header: Header, response: str, text: str | None) -> None:
    now = standing(tx, header)
    who = {"agent_id": agent_id, "name": addresses.name_of(tx, agent_id)}
    attempt = now.attempt if now.owner_id else None
    crossing.send(tx, "response", header, **who, response=response, text=text, attempt=attempt)


def is_pending(tx: Transaction, agent_id: str, header: Header) -> bool:
    """Whether this agent's response has yet to be granted by the asker's machine."""
    query = "SELECT 1 FROM claims WHERE seq = ? AND agent_id = ?"
    return bool(header.origin and tx.value(query, header.seq, agent_id))


def _grant(
    tx: Transaction,
    agent_id: str,
    session_id: int | None,
    header: Header,
    now: Standing,
    response: Response,
    text: str | None,
) -> None:
    if now.state == "queued" and response != "refused":
        _accept(tx, agent_id, session_id, header, now.attempt + 1)
    if response != "accepted" or now.state not in ("queued", "in_progress"):
        move(tx, agent_id, header, response)
    _tell_asker(tx, agent_id, header, response, text)


def _check_responder(
    tx: Transaction, agent_id: str, header: Header, now: Standing, response: Response, attempt: int | None
) -> None:
    if now.owner_id and now.owner_id != agent_id:
        owner = addresses.name_of(tx, now.owner_id)
        raise Conflict(
            f"{owner} got request {header.id} first, and it is {now.state}. Only its owner answers."
        )
    asked = tx.value(
        "SELECT 1 FROM deliveries WHERE seq = ? AND agent_id = ? AND state NOT IN ('held', 'refused')",
        *(header.seq, agent_id),
    )
    superseded = "SELECT 1 FROM attempts WHERE seq = ? AND agent_id = ? AND outcome = 'queued'"
    if not now.owner_id and response != "accepted" and tx.value(superseded, header.seq, agent_id):
        raise Conflict(f"Your attempt at request {header.id} was taken back. To start again, accept it anew.")
    if not asked or header.to.agent_id not in (None, agent_id):
        raise Refused(f"Request {header.id} has not come to you. Leave it to {header.to.label}.")
    if attempt is not None and (attempt != now.attempt or not now.owner_id):
        raise Conflict(f"Attempt {attempt} is not the current one of request {header.id}. Stop work on it.")


def _accept(tx: Transaction, agent_id: str, session_id: int | None, header: Header, attempt: int) -> None:
    move(tx, agent_id, header, "accepted")
    tx.run("INSERT INTO attempts VALUES (?, ?, ?, ?, NULL)", header.seq, attempt, agent_id, session_id)
    tell_the_others(tx, header, agent_id)


def tell_the_others(tx: Transaction, header: Header, owner_id: str | None) -> None:
    tx.run("UPDATE deliveries SET wake = 0 WHERE seq = ?", header.seq)
    owner = addresses.name_of(tx, owner_id) if owner_id else "An agent elsewhere"
    news = f"{owner} took task {header.id} in {header.to.label}. Leave it to them."
    for other_id in tx.column(
        """SELECT agent_id FROM deliveries JOIN agents ON id = agent_id
           WHERE seq = ? AND agent_id IS NOT ? AND state IN ('queued', 'delivered') AND machine IS NULL""",
        *(header.seq, owner_id),
    ):
        deliveries.notify(tx, other_id, news, about=header)


def _tell_asker(tx: Transaction, agent_id: str, header: Header, response: Response, text: str | None) -> None:
    """The end of a request wakes its asker. Progress waits for the asker's next turn."""
    final = REQUESTS.is_final(response)
    tx.run(f"UPDATE requests SET {'answer' if final else 'progress'} = ? WHERE seq = ?", text, header.seq)
    if (text or final) and header.sender_id:
        label = response.replace("_", " ")
        body = text if text and response == "completed" else f"{label}: {text}" if text else label
        asker = addresses.of_agent(tx, header.sender_id)
        reply = messages.store(tx, "answer" if final else "notice", agent_id, asker, body, parent=header)
        deliveries.offer(tx, reply, header.sender_id, wake=final)


def move(tx: Transaction, agent_id: str | None, header: Header, new: RequestState) -> None:
    REQUESTS.check(f"Request {header.id}", standing(tx, header).state, new)
    record(tx, agent_id, header, new)
    crossing.send(tx, "standing", header)


def record(tx: Transaction, agent_id: str | None, header: Header, new: RequestState) -> None:
    ended = tx.now if REQUESTS.is_final(new) else None
    tx.run("UPDATE requests SET state = ?, ended = ? WHERE seq = ?", new, ended, header.seq)
    if ended or new == "queued":
        tx.run("UPDATE attempts SET outcome = ? WHERE seq = ? AND outcome IS NULL", new, header.seq)
        tx.run("UPDATE deliveries SET wake = ? WHERE seq = ?", not ended, header.seq)
    feed.record(tx, "request", agent_id, new, header.id)
    if header.sender_id:
        tx.rings.add(header.sender_id)


def close_if_unwanted(tx: Transaction, header: Header, *, tell: bool = True) -> None:
    """A request is refused once everyone who was asked has declined it or turned it away."""
    unwanted = tx.value(
        """SELECT min(state IN ('refused', 'unreachable')
                      OR agent_id IN (SELECT agent_id FROM declines WHERE seq = ?1))
           FROM deliveries WHERE seq = ?1""",
        header.seq,
    )
    if unwanted and not header.origin and standing(tx, header).state == "queued":
        move(tx, None, header, "refused")
        if tell and header.sender_id:
            text = f"Your request {header.id} to {header.to.label} was refused."
            deliveries.notify(tx, header.sender_id, text, about=header, wake=True)


def cancel(tx: Transaction, header: Header) -> None:
    if standing(tx, header).state != "cancelled":
        _call_off(tx, header.sender_id, header, "cancelled")
        deliveries.recall(tx, header, "withdrawn", "the request was cancelled")


def expire(tx: Transaction, header: Header) -> None:
    if not REQUESTS.is_final(standing(tx, header).state) and header.sender_id:
        _call_off(tx, None, header, "expired")
        text = f"Your request {header.id} to {header.to.label} passed its deadline unanswered."
        deliveries.notify(tx, header.sender_id, text, about=header, wake=True)


def _call_off(tx: Transaction, agent_id: str | None, header: Header, state: RequestState) -> None:
    """Advisory: whoever may be working on it is told, and nothing is interrupted."""
    owner_id = standing(tx, header).owner_id
    move(tx, agent_id, header, state)
    tell_to_stop(tx, header, owner_id, state)


def tell_to_stop(tx: Transaction, header: Header, owner_id: str | None, state: RequestState) -> None:
    readers = "SELECT agent_id FROM deliveries WHERE seq = ? AND (state = 'delivered' OR takes)"
    for worker_id in [owner_id] if owner_id else tx.column(readers, header.seq):
        deliveries.notify(tx, worker_id, f"Request {header.id} is {state}. Stop work on it.", about=header)


def view(tx: Transaction, viewer_id: str, header: Header, *, with_body: bool = False) -> Request:
    state, attempt, owner_id = standing(tx, header)
    [(progress, answer, deadline, schema)] = tx.all(
        "SELECT progress, answer, expires, schema FROM requests JOIN messages USING (seq) WHERE seq = ?",
        header.seq,
    )
    sent = mail.view(tx, viewer_id, header, with_body=with_body)
    if is_pending(tx, viewer_id, header):
        machine = machines.label(tx, str(header.origin))
        sent = replace(sent, notes=[*sent.notes, f"Your response is pending until {machine} grants it."])
    if header.route and (progress or answer) and _is_reply_kept(tx, viewer_id, header):
        progress = answer = None
        why = "The text of the response is held, since the person has not allowed its machine."
        sent = replace(sent, notes=[*sent.notes, why])
    return Request(
        **vars(sent),
        state=state,
        owner=owner_id and addresses.name_of(tx, owner_id),
        attempt=attempt,
        progress=progress,
        answer=answer,
        deadline=deadline and moment(deadline),
        schema=schema and json.loads(schema),
    )


def _is_reply_kept(tx: Transaction, viewer_id: str, header: Header) -> bool:
    """What a stranger's machine answered must not reach by a view an agent that it may not reach by mail."""
    return bool(
        tx.value(
            f"""SELECT 1 FROM messages WHERE seq > ?2 AND reply_to = ?3 AND kind IN ('answer', 'notice')
                AND sender_id IN ({machines.STRANGERS_AGENTS}) AND {machines.UNWATCHED}
                AND NOT {messages.VISIBLE}""",
            *(viewer_id, header.seq, header.id),
        )
    )


def open_for(tx: Transaction, agent_id: str) -> list[Request]:
    """What the agent asked, what it owns, and what it was asked that nobody owns yet."""
    found = messages.headers(
        tx,
        f"""seq IN (SELECT seq FROM requests WHERE ended IS NULL) AND {messages.VISIBLE} AND (
                sender_id = ?1
                OR ?1 = (SELECT agent_id FROM attempts WHERE seq = messages.seq AND outcome IS NULL)
                OR (SELECT state FROM requests WHERE seq = messages.seq) = 'queued'
                AND EXISTS (SELECT 1 FROM deliveries WHERE seq = messages.seq AND agent_id = ?1)
                AND NOT EXISTS (SELECT 1 FROM declines WHERE seq = messages.seq AND agent_id = ?1)
            ) ORDER BY seq""",
        agent_id,
    )
    return [view(tx, agent_id, header, with_body=True) for header in found]
