"""Responding to a request. Each acceptance is a numbered attempt with one owner.

Work whose owner has gone quiet or died. A slow owner keeps its work; only death or the person takes it.
"""

from typing import Literal

from tenfour.config import limits
from tenfour.core.agents import addresses, identity, machines, residents
from tenfour.core.agents.addresses import Address
from tenfour.core.common import access, daemon_state, feed
from tenfour.core.common.states import REQUESTS
from tenfour.core.mail import deliveries, messages, notices, outbox
from tenfour.core.mail.messages import Header
from tenfour.core.requests import frozen_tasks, lifecycle
from tenfour.core.requests.lifecycle import RequestStatus
from tenfour.errors import Conflict, Invalid, Refused
from tenfour.store.database import Transaction

ResponseKind = Literal["accepted", "in_progress", "completed", "failed", "refused"]


def respond(
    tx: Transaction,
    agent_id: str,
    session_id: int | None,
    header: Header,
    response: ResponseKind,
    text: str | None,
    attempt: int | None,
) -> None:
    """Any response to a request that nobody owns accepts it first."""
    if text is not None:
        limits.validate_body(text)
    now = lifecycle.status_of(tx, header)
    may_have_other_owner = not now.owner_id or (machines.key_of(agent_id) and agent_id != now.owner_id)
    if may_have_other_owner and not now.has_ended and frozen_tasks.is_frozen(tx, header):
        frozen_tasks.defer(tx, header, agent_id=agent_id, response=response, text=text)
        return
    if header.route:
        access.require_may_send_remote(tx, header.route.via)
    _check_responder(tx, agent_id, header, now, response, attempt)
    if not machines.key_of(agent_id):
        identity.mark_progress(tx, agent_id)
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
        lifecycle.close_if_unwanted(tx, header)
    else:
        _grant(tx, agent_id, session_id, header, now, response, text)


def _check_responder(
    tx: Transaction,
    agent_id: str,
    header: Header,
    now: RequestStatus,
    response: ResponseKind,
    attempt: int | None,
) -> None:
    if now.owner_id and now.owner_id != agent_id:
        owner = addresses.name_of(tx, now.owner_id)
        raise Conflict(
            f"{owner} got request {header.id} first, and it is {now.state}. Only its owner answers."
        )
    asked = tx.value(
        "SELECT 1 FROM deliveries WHERE seq = ? AND agent_id = ? AND state NOT IN ('held', 'refused')",
        header.seq,
        agent_id,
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
    now: RequestStatus,
    response: ResponseKind,
    text: str | None,
) -> None:
    if now.state == "queued" and response != "refused":
        _accept(tx, agent_id, session_id, header, now.attempt + 1)
    if response != "accepted" or now.state not in ("queued", "in_progress"):
        lifecycle.move(tx, agent_id, header, response)
    _tell_asker(tx, agent_id, header, response, text)


def _accept(tx: Transaction, agent_id: str, session_id: int | None, header: Header, attempt: int) -> None:
    lifecycle.move(tx, agent_id, header, "accepted")
    tx.run("INSERT INTO attempts VALUES (?, ?, ?, ?, NULL)", header.seq, attempt, agent_id, session_id)
    report_owner(tx, header, agent_id)


def report_owner(tx: Transaction, header: Header, owner_id: str | None) -> None:
    tx.run("UPDATE deliveries SET wake = 0 WHERE seq = ?", header.seq)
    owner = addresses.name_of(tx, owner_id) if owner_id else "An agent elsewhere"
    news = f"{owner} took task {header.id} in {header.to.label}. Leave it to them."
    for other_id in tx.column(
        """SELECT agent_id FROM deliveries JOIN agents ON id = agent_id
           WHERE seq = ? AND agent_id IS NOT ? AND state IN ('queued', 'delivered') AND machine IS NULL""",
        header.seq,
        owner_id,
    ):
        notices.send(tx, other_id, news, about=header)


def _tell_asker(
    tx: Transaction, agent_id: str, header: Header, response: ResponseKind, text: str | None
) -> None:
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
    now: RequestStatus,
    response: ResponseKind,
    text: str | None,
) -> None:
    """The asker's machine decides, so that a partition cannot yield two owners. Until then nothing moves."""
    if now.has_ended:
        REQUESTS.check(f"Request {header.id}", now.state, response)
    if (
        (now.state, response) == ("queued", "refused")
        and header.to.channel_id
        and not lifecycle.is_pending(tx, agent_id, header)
    ):
        _decline(tx, agent_id, header)
    else:
        claim = (header.seq, agent_id, session_id, response, text)
        tx.run("INSERT OR REPLACE INTO claims VALUES (?, ?, ?, ?, ?)", *claim)
    send_response(tx, agent_id, header, response, text)


def send_response(tx: Transaction, agent_id: str, header: Header, response: str, text: str | None) -> None:
    now = lifecycle.status_of(tx, header)
    who = {"agent_id": agent_id, "name": addresses.name_of(tx, agent_id)}
    attempt = now.attempt if now.owner_id else None
    outbox.add(tx, "response", header, **who, response=response, text=text, attempt=attempt)


_ORPHANED = """SELECT seq FROM attempts INDEXED BY one_owner WHERE outcome IS NULL AND session_id IS NOT NULL
    AND NOT EXISTS (SELECT 1 FROM sessions WHERE id = session_id AND alive(life))"""


def has_orphans(tx: Transaction) -> bool:
    return bool(tx.value(f"{_ORPHANED} LIMIT 1"))


def requeue_orphans(tx: Transaction) -> None:
    """A dead owner's task goes back to its channel. A direct request has nobody else, so it waits.

    A flow's goal goes back in any case, and is offered anew when its agent returns.
    A resident takes its turn again when its process returns, which is before another machine could hear
    of the death. So it keeps all but a task from here.
    """
    for header in messages.headers(tx, f"seq IN ({_ORPHANED})"):
        tx.run("UPDATE attempts SET session_id = NULL WHERE seq = ?", header.seq)
        owner_id = str(lifecycle.status_of(tx, header).owner_id)
        if (header.to.agent_id or header.origin) and residents.is_resident(tx, owner_id):
            daemon_state.revive(tx)
        elif header.origin:
            send_response(tx, owner_id, header, "died", None)
        else:
            requeue_orphan(tx, header)


def requeue_orphan(tx: Transaction, header: Header) -> None:
    if header.to.channel_id or tx.value("SELECT is_goal FROM requests WHERE seq = ?", header.seq):
        reassign(tx, None, header, None)
    elif header.sender_id:
        news = f"{header.to.label} went offline during request {header.id}. It stays theirs for now."
        notices.send(tx, header.sender_id, news, about=header)


def reassign(tx: Transaction, by: str | None, header: Header, to: Address | None) -> None:
    """Put a request back in the queue, for whoever was asked or for another agent."""
    if to and to.agent_id in (None, header.sender_id):
        raise Invalid("Reassign it to one agent other than its asker.")
    if header.origin:
        raise Refused(f"The asker's machine decides. Reassign it on {machines.label(tx, header.origin)}.")
    now, asked = lifecycle.status_of(tx, header), lifecycle.possible_answerers(tx, header.seq)
    has_it = "SELECT 1 FROM deliveries WHERE seq = ? AND agent_id = ? AND state IN ('forwarded', 'delivered')"
    if to and machines.key_of(to.agent_id) and not tx.value(has_it, header.seq, to.agent_id):
        raise Invalid(f"{to.label} is on another machine, and never got it. Cancel it, and ask them.")
    if by:  # The user's decision, as opposed to an owner's death.
        frozen_tasks.unfreeze(tx, header)
    if now.state != "queued":
        lifecycle.move(tx, by, header, "queued")
    if to and to.agent_id:
        tx.run(
            "UPDATE messages SET recipient_id = ?, channel_id = NULL WHERE seq = ?", to.agent_id, header.seq
        )
        tx.run("DELETE FROM declines WHERE seq = ?", header.seq)
        feed.record(tx, "request", by, f"reassigned to {to.label}", header.id)
        deliveries.end_unread(tx, header, "withdrawn", f"reassigned to {to.label}", except_for=to.agent_id)
        outbox.add(tx, "standing", header)
    if to and to.agent_id and not machines.key_of(to.agent_id):
        tx.run("DELETE FROM deliveries WHERE seq = ? AND agent_id = ? AND settled", header.seq, to.agent_id)
        if not tx.value("SELECT 1 FROM deliveries WHERE seq = ? AND agent_id = ?", header.seq, to.agent_id):
            deliveries.offer(tx, header, to.agent_id, wake=True)
    report_requeue(tx, header, now.owner_id, asked, to and to.agent_id)


def report_requeue(
    tx: Transaction, header: Header, owner_id: str | None, asked: list[str], heir_id: str | None
) -> None:
    losers = (
        [each for each in asked if each != heir_id] if heir_id else [owner_id] * bool(header.to.channel_id)
    )
    for loser_id in filter(None, losers):
        news = f"Request {header.id} was taken back from you. Stop work on it; your answer would be refused."
        notices.send(tx, loser_id, news, about=header)
    if heir_id or frozen_tasks.is_frozen(tx, header):
        return
    for candidate_id in set(lifecycle.possible_answerers(tx, header.seq)).difference(losers):
        news = f"Request {header.id} has no owner again. To take it, look at it and accept it."
        notices.send(tx, candidate_id, news, about=header, wake=True)
