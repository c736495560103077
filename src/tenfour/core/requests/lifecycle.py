"""A request's life cycle: asking it, changing its state, ending it, and describing it.

A task that was open when the home was restored is frozen. The home may have granted it in the time that the
restore undid, so it grants it to nobody until the user reassigns it. An owner that it knows of, or hears of
again from another machine, can still answer.
"""

import json
from collections.abc import Sequence
from typing import NamedTuple

from tenfour.core import feed, visibility
from tenfour.core.agents import addresses, identity, machines
from tenfour.core.agents.addresses import Address
from tenfour.core.files import reservations
from tenfour.core.mail import deliveries, messages, notices, outbox, sending
from tenfour.core.mail.attached import attachments, shared_code
from tenfour.core.mail.attached.attachments import AttachedFile
from tenfour.core.mail.messages import Header
from tenfour.core.records import Message, Request, to_datetime
from tenfour.core.requests import dependencies
from tenfour.core.states import REQUESTS, ReceiptState, RequestState
from tenfour.errors import Conflict, Invalid
from tenfour.store.database import Transaction
from tenfour.structs import Struct

BOARD_TOPIC = "board"

# No other machine can have been granted a task of a board, so those are never frozen.
_OPEN_TASKS = """SELECT seq FROM requests CROSS JOIN messages USING (seq)
    WHERE ended IS NULL AND board IS NULL AND channel_id IS NOT NULL AND origin IS NULL"""


class RequestStatus(NamedTuple):
    state: RequestState
    attempt: int
    owner_id: str | None
    """This is the agent of the latest attempt, unless the request went back in the queue."""

    @property
    def has_ended(self) -> bool:
        return REQUESTS.is_final(self.state)


class HeldAnswer(Struct):
    """An answer that waits for the user's decision, or that the user has refused."""

    id: str
    state: ReceiptState


# Asking


def ask(
    tx: Transaction,
    asker_id: str,
    target: str | Address,
    text: str,
    *,
    key: str | None,
    deadline: float | None,
    schema: str | None,
    files: Sequence[AttachedFile] = (),
) -> Header:
    """Send a request. It is refused at once if every recipient turns it away."""
    header = sending.post(
        tx,
        "request",
        sender_id=asker_id,
        target=target,
        body=text,
        key=key,
        lifetime=deadline,
        wake=True,
        files=files,
    )
    if header.to.agent_id == asker_id:
        raise Invalid("You cannot ask yourself. Name another agent, or a channel.")
    if add(tx, header, schema):
        close_if_unwanted(tx, header, tell=False)
    return header


def add(tx: Transaction, header: Header, schema: str | None) -> bool:
    """Make a stored message a queued request. Return False if it is one already, as after a repeated key."""
    insert = "INSERT OR IGNORE INTO requests (seq, state, schema) VALUES (?, 'queued', ?)"
    return bool(tx.run(insert, header.seq, schema))


def mark_as_goal(tx: Transaction, header: Header) -> None:
    """Have a request go back in the queue if its owner dies, even when nobody else was asked."""
    tx.run("UPDATE requests SET is_goal = 1 WHERE seq = ?", header.seq)


def discard_replies(tx: Transaction, header: Header, agent_id: str) -> None:
    """Mark the replies to a request as read, for a flow's or a schedule's agent, whose inbox would fill."""
    replies = deliveries.peek(tx, deliveries.Selection(agent_id, reply_to=header.id))
    deliveries.confirm(tx, agent_id, [reply.id for reply in replies])


# Looking up


def status_of(tx: Transaction, header: Header) -> RequestStatus:
    if header.kind != "request":
        raise Invalid(f"{header.id} is not a request. Send a message in reply (--reply-to, or reply_to).")
    row = tx.one(
        """SELECT state, coalesce(number, 0), iif(outcome IS 'queued', NULL, agent_id)
           FROM requests LEFT JOIN attempts USING (seq) WHERE seq = ? ORDER BY number DESC LIMIT 1""",
        header.seq,
    )
    if not row:
        raise messages.no_longer_kept(header)
    return RequestStatus(*row)


def is_on_board(tx: Transaction, header: Header) -> bool:
    """Return whether a message is a task on a project's board."""
    return bool(header.to.channel_id and tx.value("SELECT board FROM requests WHERE seq = ?", header.seq))


def may_cancel(tx: Transaction, agent_id: str, header: Header) -> bool:
    """Return whether an agent sent a message. The user decides on any task of a board, too."""
    return agent_id == header.sender_id or (is_on_board(tx, header) and agent_id == identity.user(tx))


def schema_of(tx: Transaction, header: Header) -> str | None:
    """Return the JSON Schema that a request's answer must fit, as JSON."""
    schema: str | None = tx.value("SELECT schema FROM requests WHERE seq = ?", header.seq)
    return schema


def owned_by(tx: Transaction, agent_id: str) -> list[Header]:
    query = "SELECT seq FROM attempts WHERE outcome IS NULL AND agent_id = ?"
    return messages.by_seqs(tx, tx.column(query, agent_id))


def unanswered_by(tx: Transaction, agent_id: str) -> list[Header]:
    """List what an agent has taken on and not yet answered.

    A direct request from another machine counts before it is granted, because nobody else could get it.
    """
    seqs = tx.column(
        """SELECT seq FROM attempts WHERE outcome IS NULL AND agent_id = ?1
           UNION SELECT seq FROM claims JOIN messages USING (seq) WHERE agent_id = ?1 AND recipient_id = ?1
           EXCEPT SELECT seq FROM claims
           WHERE agent_id = ?1 AND response NOT IN ('accepted', 'in_progress')""",
        agent_id,
    )
    return messages.by_seqs(tx, seqs)


def open_via(tx: Transaction, channel_id: str) -> list[Header]:
    """List the open requests that a linked channel carries, in either direction."""
    query = """SELECT seq FROM requests CROSS JOIN messages USING (seq)
               WHERE ended IS NULL AND board IS NULL AND via = ?"""
    return messages.by_seqs(tx, tx.column(query, channel_id))


def possible_answerers(tx: Transaction, seq: int) -> list[str]:
    """Return a request's owner or, while it has none, the agents that could accept it."""
    return tx.column("SELECT agent_id FROM attempts WHERE seq = ? AND outcome IS NULL", seq) or tx.column(
        """SELECT agent_id FROM deliveries JOIN requests USING (seq) JOIN messages USING (seq)
           WHERE seq = ?1 AND ended IS NULL AND deliveries.state != 'refused'
           AND agent_id = coalesce(recipient_id, agent_id)
           AND agent_id NOT IN (SELECT agent_id FROM declines WHERE seq = ?1)""",
        seq,
    )


def is_awaiting(tx: Transaction, agent_id: str, *, since: Header) -> bool:
    """Return whether something that an agent asked after that message is still open."""
    query = """SELECT 1 FROM requests CROSS JOIN messages USING (seq)
               WHERE ended IS NULL AND board IS NULL AND seq > ? AND sender_id = ?"""
    return bool(tx.value(query, since.seq, agent_id))


def is_pending(tx: Transaction, agent_id: str, header: Header) -> bool:
    """Return whether the asker's machine has yet to grant this agent's response."""
    query = "SELECT 1 FROM claims WHERE seq = ? AND agent_id = ?"
    return bool(header.origin and tx.value(query, header.seq, agent_id))


# Changing the state


def move(tx: Transaction, agent_id: str | None, header: Header, new: RequestState) -> None:
    """Move a request to a new state, if the table of requests allows that, and tell other machines."""
    REQUESTS.check(f"Request {header.id}", status_of(tx, header).state, new)
    set_state(tx, agent_id, header, new)
    outbox.add(tx, "standing", header)


def set_state(tx: Transaction, agent_id: str | None, header: Header, new: RequestState) -> None:
    """Store a new state without checking or announcing it, as when the asker's machine has decided it."""
    ended = tx.now if REQUESTS.is_final(new) else None
    tx.run("UPDATE requests SET state = ?, ended = ? WHERE seq = ?", new, ended, header.seq)
    if ended or new == "queued":
        tx.run("UPDATE attempts SET outcome = ? WHERE seq = ? AND outcome IS NULL", new, header.seq)
        is_on_offer = not ended and not is_frozen(tx, header)
        deliveries.set_wake(tx, header, is_on_offer)
        if is_on_board(tx, header):
            reservations.release_for_task(tx, header)
            if ended:
                dependencies.settle(tx, header, new)
            tx.notify(BOARD_TOPIC)
    feed.record(tx, "request", agent_id, new, header.id)
    if header.sender_id:
        tx.notify(header.sender_id)


def store_text(tx: Transaction, header: Header, text: str | None, *, is_answer: bool) -> None:
    """Store a request's answer, or its latest report of progress."""
    column = "answer" if is_answer else "progress"
    tx.run(f"UPDATE requests SET {column} = ? WHERE seq = ?", text, header.seq)


def close_if_unwanted(tx: Transaction, header: Header, *, tell: bool = True) -> None:
    """Refuse a request once everyone who was asked has declined it or turned it away."""
    unwanted = tx.value(
        """SELECT min(state IN ('refused', 'unreachable')
                      OR agent_id IN (SELECT agent_id FROM declines WHERE seq = ?1))
           FROM deliveries WHERE seq = ?1""",
        header.seq,
    )
    if unwanted and not header.origin and status_of(tx, header).state == "queued":
        refuse(tx, header, tell=tell)


def decide_held(tx: Transaction, agent_id: str | None, message_id: str, *, accept: bool) -> Message:
    """Release or refuse a held message. If it is a request that nobody is left to take, that ends it."""
    header = deliveries.settle_held(tx, agent_id, message_id, accept=accept)
    if header.kind == "request":
        close_if_unwanted(tx, header)
    elif header.kind == "answer":
        tx.notify(str(header.to.agent_id))  # A flow may be waiting for this decision.
    return messages.load(tx, header)


def refuse(tx: Transaction, header: Header, *, tell: bool = True) -> None:
    move(tx, None, header, "refused")
    if tell and header.sender_id:
        text = f"Your request {header.id} to {header.to.label} was refused."
        notices.send(tx, header.sender_id, text, about=header, wake=True)


def cancel(tx: Transaction, header: Header, *, by: str | None = None) -> None:
    if status_of(tx, header).state != "cancelled":
        _end_unanswered(tx, by or header.sender_id, header, "cancelled")
        deliveries.end_unread(tx, header, "withdrawn", "request_cancelled")


def expire(tx: Transaction, header: Header) -> None:
    if not status_of(tx, header).has_ended and header.sender_id:
        _end_unanswered(tx, None, header, "expired")
        text = f"Your request {header.id} to {header.to.label} passed its deadline unanswered."
        notices.send(tx, header.sender_id, text, about=header, wake=True)


def _end_unanswered(tx: Transaction, agent_id: str | None, header: Header, state: RequestState) -> None:
    owner_id = status_of(tx, header).owner_id
    move(tx, agent_id, header, state)
    tell_to_stop(tx, header, owner_id, state)


def tell_to_stop(tx: Transaction, header: Header, owner_id: str | None, state: RequestState) -> None:
    """Send a notice to whoever may be working on a request that has ended. Nobody is interrupted."""
    readers = "SELECT agent_id FROM deliveries WHERE seq = ? AND (state = 'delivered' OR takes)"
    for worker_id in [owner_id] if owner_id else tx.column(readers, header.seq):
        notices.send(tx, worker_id, f"Request {header.id} is {state}. Stop work on it.", about=header)


# Describing


def view(tx: Transaction, viewer_id: str, header: Header, *, with_body: bool = False) -> Request:
    state, attempt, owner_id = status_of(tx, header)
    [(progress, answer, deadline, schema)] = tx.all(
        "SELECT progress, answer, expires, schema FROM requests JOIN messages USING (seq) WHERE seq = ?",
        header.seq,
    )
    sent = sending.view(tx, viewer_id, header, with_body=with_body)
    notes = [] if is_on_board(tx, header) else list(sent.notes)  # They are about its copies, and it has none.
    if is_pending(tx, viewer_id, header):
        notes.append(f"Your response is pending until {machines.label(tx, str(header.origin))} grants it.")
    if state == "queued" and is_frozen(tx, header):
        notes.append(explain_frozen(header))
    answer_files = attachments.of_message(tx, header.seq, "answer") if answer else []
    if (progress or answer) and _is_reply_held(tx, viewer_id, header):
        progress = answer = None
        answer_files = []
        notes.append("The text of the response is held, since the user has not allowed its machine or token.")
    if header.route and (crossing := explain_crossing_files(tx, header)):
        notes.append(crossing)
    code = shared_code.CodeView(None, None, [])
    if shared_code.bundle_among(sent.attachments):
        code = shared_code.view_of_request(tx, seq=header.seq, request_id=header.id, viewer_id=viewer_id)
        notes += code.notes
    return Request(
        id=sent.id,
        sender=sent.sender,
        to=sent.to,
        receipts=sent.receipts,
        notes=notes,
        body=sent.body,
        state=state,
        owner=owner_id and addresses.name_of(tx, owner_id),
        attempt=attempt,
        progress=progress,
        answer=answer,
        deadline=deadline and to_datetime(deadline),
        schema=schema and json.loads(schema),
        attachments=sent.attachments,
        answer_attachments=answer_files,
        worktree=code.worktree,
        branch=code.branch,
        from_user=sent.from_user,
        answer_from_user=bool(answer) and _is_answer_from_user(tx, header),
    )


def _is_answer_from_user(tx: Transaction, header: Header) -> bool:
    """Compare the words too, since a request that the user gave up may get another's answer."""
    query = """SELECT 1 FROM user_messages CROSS JOIN messages USING (seq)
               CROSS JOIN requests ON requests.seq = ?1 WHERE user_messages.seq > ?1
               AND reply_to = ?2 AND kind = 'answer' AND body IN (answer, state || ': ' || answer)"""
    return bool(tx.value(query, header.seq, header.id))


def explain_crossing_files(tx: Transaction, header: Header) -> str | None:
    """Say that the files of a request's answer have yet to cross, and which machine they wait for."""
    if header.origin:
        if not attachments.is_uncollected(tx, header.seq):
            return None
        label = machines.label(tx, header.origin)
        return f"{label} fetches the response's files from this machine, which must be online for that."
    if not (source := attachments.answer_arriving_from(tx, header.seq)):
        return None
    label = machines.label(tx, source)
    if machines.is_online(tx, source):
        return f"The answer arrives once its files have come from {label}."
    return f"The answer's files are on {label}, which is silent. It arrives with them once that is back."


def responders(tx: Transaction, header: Header) -> list[str]:
    """List the agents here that have responded to another machine's request, granted or not."""
    query = """SELECT agent_id FROM claims WHERE seq = ?1
               UNION SELECT agent_id FROM attempts JOIN agents ON agents.id = agent_id
                     WHERE seq = ?1 AND machine IS NULL"""
    return tx.column(query, header.seq)


def _is_reply_held(tx: Transaction, viewer_id: str, header: Header) -> bool:
    """Return whether a response's text is kept from the viewer as mail, so that a view must leave it out."""
    if not visibility.is_unattended(tx, viewer_id):
        return viewer_id == header.sender_id and bool(held_answer(tx, header))
    replies = "seq > ?2" if header.route else "seq IN (SELECT seq FROM token_messages WHERE seq > ?2)"
    query = f"""SELECT 1 FROM messages WHERE {replies} AND reply_to = ?3 AND kind IN ('answer', 'notice')
                AND {visibility.UNALLOWED_SOURCE} IS NOT NULL AND NOT {visibility.MESSAGE_VISIBLE}"""
    return bool(tx.value(query, viewer_id, header.seq, header.id))


def held_answer(tx: Transaction, header: Header) -> HeldAnswer | None:
    """Return a request's answer, if it is kept from the asker since its machine or token is not allowed."""
    row = tx.one(
        """SELECT id, state FROM deliveries INDEXED BY inboxes JOIN messages USING (seq)
            WHERE agent_id = ? AND state IN ('held', 'refused') AND reply_to = ? AND kind = 'answer'
            AND reason IN ('held_machine', 'held_token', 'refused_by_user')""",
        header.sender_id,
        header.id,
    )
    return HeldAnswer(*row) if row else None


def open_for(tx: Transaction, agent_id: str) -> list[Request]:
    """List the open requests that an agent asked or owns, and those that it could still accept.

    Of the tasks on a board, these are only the ones that it owns.
    """
    seqs = tx.column(
        f"""SELECT seq FROM messages
            WHERE seq IN (SELECT seq FROM requests WHERE ended IS NULL AND board IS NULL
                          UNION SELECT seq FROM attempts WHERE outcome IS NULL AND agent_id = ?1)
            AND {visibility.MESSAGE_VISIBLE} AND (
                sender_id = ?1
                OR ?1 = (SELECT agent_id FROM attempts WHERE seq = messages.seq AND outcome IS NULL)
                OR (SELECT state FROM requests WHERE seq = messages.seq) = 'queued'
                AND EXISTS (SELECT 1 FROM deliveries WHERE seq = messages.seq AND agent_id = ?1)
                AND NOT EXISTS (SELECT 1 FROM declines WHERE seq = messages.seq AND agent_id = ?1)
            )""",
        agent_id,
    )
    return [view(tx, agent_id, header, with_body=True) for header in messages.by_seqs(tx, seqs)]


# Frozen tasks


def freeze_open_tasks(tx: Transaction) -> None:
    """Freeze each open task that this home decides. Its owner keeps it, although its session is gone."""
    tx.run(f"INSERT OR IGNORE INTO frozen_tasks {_OPEN_TASKS}")
    tx.run(f"UPDATE attempts SET session_id = NULL WHERE outcome IS NULL AND seq IN ({_OPEN_TASKS})")
    for header in messages.by_seqs(tx, tx.column(_OPEN_TASKS)):
        deliveries.set_wake(tx, header, False)


def freeze(tx: Transaction, header: Header) -> None:
    """Freeze a task that this home asked after its backup was made, and has got back from another machine."""
    tx.run("INSERT INTO frozen_tasks VALUES (?)", header.seq)
    deliveries.set_wake(tx, header, False)


def is_frozen(tx: Transaction, header: Header) -> bool:
    return bool(header.to.channel_id and tx.value("SELECT 1 FROM frozen_tasks WHERE seq = ?", header.seq))


def frozen_ids(tx: Transaction) -> list[str]:
    frozen = tx.column(f"SELECT seq FROM frozen_tasks INTERSECT {_OPEN_TASKS}")
    return [header.id for header in messages.by_seqs(tx, frozen)]


def explain_frozen(header: Header) -> str:
    return (
        f"Task {header.id} was open when this home was restored from a backup, and may have been done since. "
        f"It gets no new owner until the user runs `tenfour reassign {header.id}`."
    )


def defer_response(
    tx: Transaction,
    header: Header,
    *,
    agent_id: str,
    response: str,
    text: str | None,
    files: Sequence[AttachedFile],
) -> None:
    """Keep the response of a remote agent, which may prove to be the owner. Refuse that of a local one."""
    if not machines.key_of(agent_id):
        raise Conflict(explain_frozen(header))
    insert = "REPLACE INTO deferred_responses VALUES (?, ?, ?, ?, ?)"
    tx.run(insert, header.seq, agent_id, response, text, json.dumps(attachments.describe(files)))


def take_deferred_response(
    tx: Transaction, header: Header, agent_id: str
) -> tuple[str, str | None, list[AttachedFile]] | None:
    """Remove and return the response that was kept for an agent, with its text and files."""
    query = "DELETE FROM deferred_responses WHERE seq = ? AND agent_id = ? RETURNING response, text, files"
    row = tx.one(query, header.seq, agent_id)
    return (row[0], row[1], attachments.from_description(row[2])) if row else None


def unfreeze(tx: Transaction, header: Header) -> None:
    """Let a task be granted again. Those whose responses were kept are told to respond anew."""
    for agent_id in tx.column("SELECT agent_id FROM deferred_responses WHERE seq = ?", header.seq):
        why = "The asker's home was restored from a backup. To take the task, accept it again."
        outbox.add(tx, "rejection", header, agent_id=agent_id, why=why)
    if tx.run("DELETE FROM frozen_tasks WHERE seq = ?", header.seq):
        deliveries.set_wake(tx, header, True)
