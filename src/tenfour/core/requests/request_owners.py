"""Attempts: responding to a request, and taking it back from its owner.

Each acceptance is a numbered attempt with one owner. A slow owner keeps its work. It loses a request only
when the user reassigns it, or when its session dies, which makes the attempt an orphan.

A shell has no session, so its death cannot be seen. Since a board must outlast those who work from it, such
an owner of a task on a board counts as dead once it has been silent for `limits.TASK_SILENCE`.
"""

import json
from collections.abc import Sequence
from typing import Literal

from tenfour.config import limits
from tenfour.core import feed, visibility
from tenfour.core.agents import addresses, identity, machines, residents
from tenfour.core.agents.addresses import Address
from tenfour.core.files import reservations
from tenfour.core.home_wide import daemon_state
from tenfour.core.mail import deliveries, messages, notices, outbox
from tenfour.core.mail.attached import attachments
from tenfour.core.mail.attached.attachments import AttachedFile, FileSource
from tenfour.core.mail.messages import Header
from tenfour.core.requests import lifecycle
from tenfour.core.requests.lifecycle import RequestStatus
from tenfour.core.states import REQUESTS, RequestState
from tenfour.errors import Conflict, Invalid, Refused
from tenfour.store.database import Transaction

ResponseKind = Literal["accepted", "in_progress", "completed", "failed", "refused"]

# This takes the time now.
_ORPHANED = f"""SELECT seq FROM attempts INDEXED BY one_owner WHERE outcome IS NULL AND iif(
    session_id IS NOT NULL,
    NOT EXISTS (SELECT 1 FROM sessions WHERE id = session_id AND alive(life)),
    (SELECT seen + {limits.TASK_SILENCE} <= ? AND NOT person FROM agents WHERE id = agent_id)
    AND (SELECT board IS NOT NULL FROM requests WHERE seq = attempts.seq)
    AND NOT EXISTS (SELECT 1 FROM sessions WHERE agent_id = attempts.agent_id AND alive(life))
)"""


# Responding


def respond(
    tx: Transaction,
    agent_id: str,
    header: Header,
    response: ResponseKind,
    *,
    session_id: int | None = None,
    text: str | None = None,
    attempt: int | None = None,
    files: Sequence[AttachedFile] = (),
) -> None:
    """Apply an agent's response. Any response to a request that nobody owns accepts it first.

    If `attempt` is given, it must be the current one. The owner counts as dead once `session_id` has ended.
    """
    text = _checked_text(header, response, text, files)
    status = lifecycle.status_of(tx, header)
    may_have_other_owner = not status.owner_id or (machines.key_of(agent_id) and agent_id != status.owner_id)
    if may_have_other_owner and not status.has_ended and lifecycle.is_frozen(tx, header):
        lifecycle.defer_response(tx, header, agent_id=agent_id, response=response, text=text, files=files)
        return
    if header.route:
        visibility.require_may_send_remote(tx, header.route.via)
    _check_responder(tx, agent_id, header, status, response=response, attempt=attempt)
    if not machines.key_of(agent_id):
        identity.mark_progress(tx, agent_id)
    if status.state == response and (response == "accepted" or REQUESTS.is_final(response)):
        stored_answer = "SELECT answer FROM requests WHERE seq = ?"
        is_same = response == "accepted" or text == tx.value(stored_answer, header.seq)
        if is_same and attachments.were_in_response(tx, header.seq, files):
            return  # This is a retry of a call whose reply was lost.
        raise Conflict(f"Request {header.id} is already {response}. Send any correction as a reply.")
    if header.origin:
        _claim(tx, agent_id, header, status, session_id=session_id, response=response, text=text, files=files)
    elif response == "refused" and lifecycle.is_on_board(tx, header):
        _give_back(tx, agent_id, header, text)
    elif status.state == "queued" and response == "refused" and header.to.channel_id:
        _decline(tx, agent_id, header)
        lifecycle.close_if_unwanted(tx, header)
    else:
        _grant(tx, agent_id, header, status, session_id=session_id, response=response, text=text, files=files)


def _checked_text(
    header: Header, response: ResponseKind, text: str | None, files: Sequence[AttachedFile]
) -> str | None:
    if files and response == "refused" and header.to.channel_id:
        raise Invalid("Turning down a task carries no files. Send them in a reply.")
    if files:
        text = attachments.body_for(text or "", files)
    return None if text is None else limits.validate_body(text)


def _check_responder(
    tx: Transaction,
    agent_id: str,
    header: Header,
    status: RequestStatus,
    *,
    response: ResponseKind,
    attempt: int | None,
) -> None:
    if status.owner_id and status.owner_id != agent_id:
        owner = addresses.name_of(tx, status.owner_id)
        raise Conflict(
            f"{owner} got request {header.id} first, and it is {status.state}. Only its owner answers."
        )
    if not status.owner_id and response != "accepted" and was_taken_back(tx, header, agent_id):
        raise Conflict(f"Your attempt at request {header.id} was taken back. To start again, accept it anew.")
    if lifecycle.is_on_board(tx, header):
        visibility.require_allowed(tx, "change the board")
        if not status.owner_id:
            advice = "" if status.has_ended else f" To take it: tenfour task claim {header.id}"
            raise Conflict(f"Task {header.id} is {status.state}, and is not yours.{advice}")
        was_asked = True
    else:
        was_asked = deliveries.state_of(tx, header, agent_id) not in (None, "held", "refused")
    if not was_asked or header.to.agent_id not in (None, agent_id):
        raise Refused(f"Request {header.id} has not come to you. Leave it to {header.to.label}.")
    if attempt is not None and (attempt != status.attempt or not status.owner_id):
        raise Conflict(f"Attempt {attempt} is not the current one of request {header.id}. Stop work on it.")


def was_taken_back(tx: Transaction, header: Header, agent_id: str) -> bool:
    """Return whether an attempt of this agent's ended with the request going back in the queue."""
    query = "SELECT 1 FROM attempts WHERE seq = ? AND agent_id = ? AND outcome = 'queued'"
    return bool(tx.value(query, header.seq, agent_id))


def _give_back(tx: Transaction, agent_id: str, header: Header, reason: str | None) -> None:
    """Return a task that its owner turns down to the board, where it is not that agent's next task again."""
    lifecycle.move(tx, agent_id, header, "queued")
    _decline(tx, agent_id, header)
    if reason:
        lifecycle.store_text(tx, header, reason, is_answer=False)
    _report_return(tx, header, agent_id)


def _report_return(tx: Transaction, header: Header, owner_id: str) -> None:
    if (author_id := header.sender_id) and _wants_news(tx, header, owner_id):
        text = f"Task {header.id} is back on the board. {addresses.name_of(tx, owner_id)} did not finish it."
        notices.send(tx, author_id, text, about=header, wake=True)


def _wants_news(tx: Transaction, header: Header, owner_id: str) -> bool:
    """Return whether the author of a task on a board is someone else, who is still there to be told."""
    return header.sender_id != owner_id and addresses.is_known(tx, str(header.sender_id))


def _decline(tx: Transaction, agent_id: str, header: Header) -> None:
    tx.run("INSERT OR IGNORE INTO declines VALUES (?, ?)", header.seq, agent_id)
    feed.record(tx, "request", agent_id, "declined", header.id)


def _grant(
    tx: Transaction,
    agent_id: str,
    header: Header,
    status: RequestStatus,
    *,
    session_id: int | None,
    response: ResponseKind,
    text: str | None,
    files: Sequence[AttachedFile],
) -> None:
    if status.state == "queued" and response != "refused":
        lifecycle.move(tx, agent_id, header, "accepted")
        add(tx, header, number=status.attempt + 1, agent_id=agent_id, session_id=session_id)
        report_owner(tx, header, agent_id)
    if response != "accepted" or status.state not in ("queued", "in_progress"):
        lifecycle.move(tx, agent_id, header, response)
    _reply_to_asker(tx, agent_id, header, response=response, text=text, files=files)


def add(
    tx: Transaction,
    header: Header,
    *,
    number: int,
    agent_id: str | None,
    session_id: int | None = None,
    outcome: RequestState | None = None,
) -> None:
    """Store an attempt. One with no outcome is the current one."""
    tx.run("INSERT INTO attempts VALUES (?, ?, ?, ?, ?)", header.seq, number, agent_id, session_id, outcome)


def report_owner(tx: Transaction, header: Header, owner_id: str | None) -> None:
    """Tell the others who were asked that a request has an owner, and stop it from waking them."""
    deliveries.set_wake(tx, header, False)
    owner = addresses.name_of(tx, owner_id) if owner_id else "An agent elsewhere"
    text = f"{owner} took task {header.id} in {header.to.label}. Leave it to them."
    for other_id in tx.column(
        """SELECT agent_id FROM deliveries JOIN agents ON id = agent_id
           WHERE seq = ? AND agent_id IS NOT ? AND state IN ('queued', 'delivered') AND machine IS NULL""",
        header.seq,
        owner_id,
    ):
        notices.send(tx, other_id, text, about=header)


def _reply_to_asker(
    tx: Transaction,
    agent_id: str,
    header: Header,
    *,
    response: ResponseKind,
    text: str | None,
    files: Sequence[AttachedFile],
) -> None:
    """Send a response to the asker as mail. An end wakes the asker, and progress waits for its next turn."""
    is_final = REQUESTS.is_final(response)
    lifecycle.store_text(tx, header, text, is_answer=is_final)
    machine = machines.key_of(agent_id)
    source = FileSource(machine, header.route.via, header.id) if machine and header.route else None
    if is_final:
        attachments.add(tx, header.seq, files, part="answer", source=source)
    if not header.sender_id or not (text or is_final):
        return
    if lifecycle.is_on_board(tx, header) and not _wants_news(tx, header, agent_id):
        return
    label = response.replace("_", " ")
    if not text:
        body = label
    elif response == "completed":
        body = text
    else:
        body = f"{label}: {text}"
    reply = messages.store(
        tx,
        "answer" if is_final else "notice",
        sender_id=agent_id,
        to=addresses.of_agent(tx, header.sender_id),
        body=body,
        parent=header,
    )
    attachments.add(tx, reply.seq, files, source=source)
    deliveries.offer(tx, reply, header.sender_id, wake=is_final)


# Responding to another machine's request


def _claim(
    tx: Transaction,
    agent_id: str,
    header: Header,
    status: RequestStatus,
    *,
    session_id: int | None,
    response: ResponseKind,
    text: str | None,
    files: Sequence[AttachedFile],
) -> None:
    """Store a response and send it to the asker's machine. The request does not move until that grants it."""
    if status.has_ended:
        REQUESTS.check(f"Request {header.id}", status.state, response)
    if files and not machines.supports(tx, str(header.origin), "attachments"):
        raise Refused(
            f"Nothing was sent, since the Tenfour on {machines.label(tx, str(header.origin))} is too old to "
            "take files. Answer with text alone, or have it upgraded."
        )
    attachments.add(tx, header.seq, files, part="response")
    is_declining = status.state == "queued" and response == "refused" and header.to.channel_id
    if is_declining and not lifecycle.is_pending(tx, agent_id, header):
        _decline(tx, agent_id, header)
    else:
        insert = "INSERT OR REPLACE INTO claims VALUES (?, ?, ?, ?, ?, ?)"
        tx.run(
            insert, header.seq, agent_id, session_id, response, text, json.dumps(attachments.describe(files))
        )
    send_response(tx, agent_id, header, response=response, text=text, files=files)


def send_response(
    tx: Transaction,
    agent_id: str,
    header: Header,
    *,
    response: str,
    text: str | None,
    files: Sequence[AttachedFile] = (),
) -> None:
    status = lifecycle.status_of(tx, header)
    outbox.add(
        tx,
        "response",
        header,
        agent_id=agent_id,
        name=addresses.name_of(tx, agent_id),
        response=response,
        text=text,
        files=attachments.describe(files),
        attempt=status.attempt if status.owner_id else None,
    )


def drop_claims(tx: Transaction, header: Header, agent_id: str | None = None) -> bool:
    """Delete one agent's claim on a request, or every claim. Return whether there was any."""
    delete = "DELETE FROM claims WHERE seq = ?1 AND (?2 IS NULL OR agent_id = ?2)"
    return bool(tx.run(delete, header.seq, agent_id))


# Owners that died


def detach_from_scripts(tx: Transaction, process_token: str) -> None:
    """Let the attempts of this process's script sessions outlast it, so that they do not become orphans."""
    for seq in tx.column(
        """UPDATE attempts SET session_id = NULL WHERE outcome IS NULL
           AND session_id IN (SELECT id FROM sessions WHERE life = ? AND conversation IS NULL)
           RETURNING seq""",
        process_token,
    ):
        reservations.detach_task(tx, seq)


def return_to_board(tx: Transaction, agent_id: str) -> None:
    """Put each task that an agent has claimed back on its board."""
    for header in lifecycle.owned_by(tx, agent_id):
        if lifecycle.is_on_board(tx, header):
            lifecycle.move(tx, None, header, "queued")
            _report_return(tx, header, agent_id)


def has_orphans(tx: Transaction) -> bool:
    return bool(tx.value(f"{_ORPHANED} LIMIT 1", tx.now))


def requeue_orphans(tx: Transaction) -> None:
    """Deal with each request whose owner's session has died.

    A resident takes its turn again when the daemon returns, which is before another machine could hear
    of its death. So it keeps everything but a task that was asked on this machine.
    """
    for header in messages.by_seqs(tx, tx.column(_ORPHANED, tx.now)):
        tx.run("UPDATE attempts SET session_id = NULL WHERE seq = ?", header.seq)
        owner_id = str(lifecycle.status_of(tx, header).owner_id)
        if (header.to.agent_id or header.origin) and residents.is_resident(tx, owner_id):
            daemon_state.revive(tx)
        elif header.origin:
            send_response(tx, owner_id, header, response="died", text=None)
        else:
            requeue_orphan(tx, header)


def requeue_orphan(tx: Transaction, header: Header) -> None:
    """Put a dead owner's task or goal back in the queue. Any other request has nobody else, so it waits."""
    if header.to.channel_id or tx.value("SELECT is_goal FROM requests WHERE seq = ?", header.seq):
        owner_id = lifecycle.status_of(tx, header).owner_id
        reassign(tx, None, header, None)
        if owner_id and lifecycle.is_on_board(tx, header):
            _report_return(tx, header, owner_id)
    elif header.sender_id:
        text = f"{header.to.label} went offline during request {header.id}. It stays theirs for now."
        notices.send(tx, header.sender_id, text, about=header)


# Reassigning


def reassign(tx: Transaction, by: str | None, header: Header, to: Address | None) -> None:
    """Put a request back in the queue, for whoever was asked or for another agent."""
    if to and to.agent_id in (None, header.sender_id):
        raise Invalid("Reassign it to one agent other than its asker.")
    if to and lifecycle.is_on_board(tx, header):
        raise Invalid(f"A task on the board is claimed. Reassign it to nobody, and have {to.label} claim it.")
    if header.origin:
        raise Refused(f"The asker's machine decides. Reassign it on {machines.label(tx, header.origin)}.")
    status, asked = lifecycle.status_of(tx, header), lifecycle.possible_answerers(tx, header.seq)
    is_remote = bool(to and machines.key_of(to.agent_id))
    if to and is_remote and deliveries.state_of(tx, header, to.agent_id) not in ("forwarded", "delivered"):
        raise Invalid(f"{to.label} is on another machine, and never got it. Cancel it, and ask them.")
    if by:  # This is the user's decision, as opposed to an owner's death.
        lifecycle.unfreeze(tx, header)
    if status.state != "queued":
        lifecycle.move(tx, by, header, "queued")
    if to and to.agent_id:
        messages.redirect(tx, header, to.agent_id)
        tx.run("DELETE FROM declines WHERE seq = ?", header.seq)
        feed.record(tx, "request", by, f"reassigned to {to.label}", header.id)
        deliveries.end_unread(tx, header, "withdrawn", "reassigned", except_for=to.agent_id, value=to.label)
        outbox.add(tx, "standing", header)
        if not is_remote:
            deliveries.offer_again(tx, header, to.agent_id)
    report_requeue(tx, header, owner_id=status.owner_id, asked=asked, new_recipient_id=to and to.agent_id)


def report_requeue(
    tx: Transaction, header: Header, *, owner_id: str | None, asked: list[str], new_recipient_id: str | None
) -> None:
    """Tell those who have lost a request to stop, and those who can now take it that it is free.

    `owner_id` and `asked` are its owner and its possible answerers from before it went back in the queue.
    """
    if new_recipient_id:
        losers = [each for each in asked if each != new_recipient_id]
    elif owner_id and header.to.channel_id:
        losers = [owner_id]
    else:
        losers = []
    for loser_id in losers:
        text = f"Request {header.id} was taken back from you. Stop work on it; your answer would be refused."
        notices.send(tx, loser_id, text, about=header)
    if new_recipient_id or lifecycle.is_frozen(tx, header):
        return
    for candidate_id in set(lifecycle.possible_answerers(tx, header.seq)).difference(losers):
        text = f"Request {header.id} has no owner again. To take it, look at it and accept it."
        notices.send(tx, candidate_id, text, about=header, wake=True)
