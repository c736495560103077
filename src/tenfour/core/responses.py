"""Responding to a request. Each acceptance is a numbered attempt with one owner."""

from typing import Literal

from tenfour.core import (
    access,
    addresses,
    agents,
    crossing,
    deliveries,
    feed,
    frozen_tasks,
    limits,
    machines,
    messages,
    requests,
)
from tenfour.core.messages import Header
from tenfour.core.requests import Standing
from tenfour.core.states import REQUESTS
from tenfour.errors import Conflict, Refused
from tenfour.store.database import Transaction

Response = Literal["accepted", "in_progress", "completed", "failed", "refused"]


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
    now = requests.standing(tx, header)
    may_have_other_owner = not now.owner_id or (machines.of(agent_id) and agent_id != now.owner_id)
    if may_have_other_owner and not now.has_ended and frozen_tasks.is_frozen(tx, header):
        frozen_tasks.defer(tx, header, agent_id=agent_id, response=response, text=text)
        return
    if header.route:
        access.require_may_cross(tx, header.route.via)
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
        requests.close_if_unwanted(tx, header)
    else:
        _grant(tx, agent_id, session_id, header, now, response, text)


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


def _decline(tx: Transaction, agent_id: str, header: Header) -> None:
    tx.run("INSERT OR IGNORE INTO declines VALUES (?, ?)", header.seq, agent_id)
    feed.record(tx, "request", agent_id, "declined", header.id)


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
        requests.move(tx, agent_id, header, response)
    _tell_asker(tx, agent_id, header, response, text)


def _accept(tx: Transaction, agent_id: str, session_id: int | None, header: Header, attempt: int) -> None:
    requests.move(tx, agent_id, header, "accepted")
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
    if now.has_ended:
        REQUESTS.check(f"Request {header.id}", now.state, response)
    if (
        (now.state, response) == ("queued", "refused")
        and header.to.channel_id
        and not requests.is_pending(tx, agent_id, header)
    ):
        _decline(tx, agent_id, header)
    else:
        claim = (header.seq, agent_id, session_id, response, text)
        tx.run("INSERT OR REPLACE INTO claims VALUES (?, ?, ?, ?, ?)", *claim)
    send_response(tx, agent_id, header, response, text)


def send_response(tx: Transaction, agent_id: str, header: Header, response: str, text: str | None) -> None:
    now = requests.standing(tx, header)
    who = {"agent_id": agent_id, "name": addresses.name_of(tx, agent_id)}
    attempt = now.attempt if now.owner_id else None
    crossing.send(tx, "response", header, **who, response=response, text=text, attempt=attempt)
