"""Requests across machines. The asker's machine decides, and the others follow the status that it sends.

A response to a remote request is stored as a claim, and sent to the asker's machine. That machine applies it
by the same rules as a local response, and replies with the request's status or with a rejection.

Schemas and answers from other machines are checked outside the write lock. An entry that needs a check is
left waiting, as an early entry is, and is tried again once the check has run.

A machine that has skipped pruned entries has a gap. It reports which of their origin's requests it still has
open. The origin replies with the status of each, and sends again its own answers that are still pending.

A restored home gets back from other machines the statuses that it had sent, and learns from them who owns its
tasks.
"""

import json
from collections.abc import Iterator
from typing import cast

from tenfour.core.agents import machines, residents, sessions
from tenfour.core.mail import deliveries, messages, notices, outbox, wakes
from tenfour.core.mail.attached import attachments
from tenfour.core.mail.messages import Header
from tenfour.core.requests import lifecycle, request_owners, schemas
from tenfour.core.states import REQUESTS
from tenfour.errors import Invalid, TenfourError
from tenfour.links.membership import Link
from tenfour.links.sync import apply, encode, entry_log, payloads
from tenfour.links.sync.encode import OutgoingPayload
from tenfour.links.sync.entries import Dropped
from tenfour.links.sync.payloads import (
    AgentRef,
    ReceiptsPayload,
    RejectionPayload,
    ResponsePayload,
    StatusPayload,
)
from tenfour.store.database import Transaction


class CheckPending(Exception):
    """The entry must wait for a check."""


class SchemaChecks:
    """The results of the checks for one batch of entries."""

    def __init__(self) -> None:
        self._problems: dict[tuple[str, str | None], str | None] = {}
        self._pending: tuple[str, str | None] | None = None

    @property
    def is_pending(self) -> bool:
        return self._pending is not None

    def require(self, schema: str, answer: str | None = None) -> None:
        """Raise Invalid if the answer does not fit or, with no answer, if the schema cannot be used."""
        if (schema, answer) not in self._problems:
            self._pending = (schema, answer)
            raise CheckPending
        if problem := self._problems[schema, answer]:
            raise Invalid(problem)

    def run_pending(self) -> None:
        """Run the check that an entry waits for. Call this outside any transaction."""
        assert self._pending
        pending, self._pending = self._pending, None
        self._problems[pending] = _schema_problem(*pending)


def _schema_problem(schema_text: str, answer: str | None) -> str | None:
    try:
        schema = json.loads(schema_text)
        if not isinstance(schema, dict):
            return "The schema is not a JSON object."
        if answer is None:
            schemas.validate_schema(schema)
        else:
            schemas.check_answer(schema, answer)
    except (Invalid, ValueError, RecursionError) as error:
        return str(error)
    return None


def apply_response(
    tx: Transaction, link: Link, machine: str, payload: ResponsePayload, *, text: str, checks: SchemaChecks
) -> None:
    """Grant or reject a remote agent's response to a request that was asked here."""
    header = apply.find_message(tx, link, payload.id, None)
    if not header or header.kind != "request":
        return
    if not (agent_id := apply.resolve_recipient(tx, header, machine, payload.agent)):
        return
    if payload.response == "died":
        status = lifecycle.status_of(tx, header)
        if (status.owner_id, status.attempt) == (agent_id, payload.attempt) and not status.has_ended:
            request_owners.requeue_orphan(tx, header)
        return
    old = deliveries.track_remote(tx, header, agent_id)
    if old in ("queued", "held"):  # A response can overtake its receipt.
        deliveries.move(tx, header, agent_id, old=old, new="forwarded")
    try:
        with tx.savepoint():
            schema = lifecycle.schema_of(tx, header)
            if schema and payload.response == "completed":
                checks.require(schema, text)
            request_owners.respond(
                tx,
                agent_id,
                header,
                payload.response,
                text=text or None,
                attempt=payload.attempt,
                files=apply.attached_files(payload.files),
            )
    except TenfourError as error:
        outbox.add(tx, "rejection", header, agent_id=f"{payload.agent.id}@{machine}", why=str(error))
    else:
        # The responder waits for a status, even if the request's state has not changed.
        if lifecycle.status_of(tx, header).owner_id == agent_id:
            outbox.add(tx, "standing", header)


def apply_rejection(
    tx: Transaction, link: Link, machine: str, payload: RejectionPayload, *, why: str
) -> None:
    """Drop a local agent's claim, and tell it. The reason is shown only if the machine is allowed."""
    header = apply.find_message(tx, link, payload.id, machine)
    if header and request_owners.drop_claims(tx, header, payload.agent):
        is_allowed = machines.is_allowed(tx, machine)
        reason = f" {machines.label(tx, machine)} says: {why[:500]}" if is_allowed else ""
        text = f"Your response to request {header.id} was not granted.{reason}"
        notices.send(tx, payload.agent, text, about=header, wake=True)


def apply_status(tx: Transaction, link: Link, machine: str, payload: StatusPayload) -> None:
    """Bring a remote request up to date. One status may cover several changes of state."""
    header = apply.find_message(tx, link, payload.id, machine)
    if not header or header.kind != "request":
        return
    before = lifecycle.status_of(tx, header)
    if before.has_ended or payload.attempt < before.attempt:
        return
    owner_id = _resolve_party(tx, header, payload.owner)
    if owner_id and deliveries.state_of(tx, header, owner_id) in ("held", "refused"):
        raise Dropped("malformed")  # An owner can read the request, so this would bypass the hold.
    header = _apply_requeue(tx, header, payload, before=before, owner_id=owner_id)
    if payload.attempt > before.attempt:
        _begin_attempt(tx, header, payload, owner_id)
    if payload.state != lifecycle.status_of(tx, header).state:
        lifecycle.set_state(tx, owner_id, header, payload.state)
    if payload.state in ("cancelled", "expired"):
        lifecycle.tell_to_stop(tx, header, owner_id, payload.state)
        deliveries.end_unread(tx, header, "expired" if payload.state == "expired" else "withdrawn")
    _resolve_claims(tx, header, payload, owner_id)


def _apply_requeue(
    tx: Transaction,
    header: Header,
    payload: StatusPayload,
    *,
    before: lifecycle.RequestStatus,
    owner_id: str | None,
) -> Header:
    """Apply a request's return to the queue or its reassignment, if any. Return its current header."""
    asked, assignee_id = lifecycle.possible_answerers(tx, header.seq), _resolve_party(tx, header, payload.to)
    was_requeued = before.state != "queued" and (
        payload.state == "queued" or payload.attempt > before.attempt
    )
    if was_requeued:
        lifecycle.set_state(tx, None, header, "queued")
    if assignee_id and assignee_id != header.to.agent_id:
        header = messages.redirect(tx, header, assignee_id)
        deliveries.end_unread(tx, header, "withdrawn", "reassigned", except_for=assignee_id)
        request_owners.report_requeue(
            tx, header, owner_id=before.owner_id, asked=asked, new_recipient_id=assignee_id
        )
        if payload.state == "queued":
            text = f"Request {header.id} is now for you alone."
            notices.send(tx, assignee_id, text, about=header, wake=True)
    elif was_requeued and owner_id != before.owner_id:
        request_owners.report_requeue(
            tx, header, owner_id=before.owner_id, asked=asked, new_recipient_id=owner_id
        )
    return header


def _resolve_party(tx: Transaction, header: Header, party: tuple[str, AgentRef] | None) -> str | None:
    """Return the local id of an agent that a status names.

    An unknown agent is replaced by the asker, so that it is never mistaken for a local one.
    """
    if party is None:
        return None
    machine, who = party
    if machine == machines.own_key(tx):
        copies = (
            "SELECT agent_id FROM deliveries WHERE seq = ?1 AND (agent_id = ?2 OR ?3) ORDER BY agent_id != ?2"
        )
        found = tx.value(copies, header.seq, who.id, bool(header.route and header.route.toward))
    elif machine == header.origin:
        found = apply.resolve_agent(tx, machine, who)
    else:
        found = tx.value("SELECT id FROM agents WHERE id = ?", f"{who.id}@{machine}")
    return str(found or header.sender_id)


def _begin_attempt(tx: Transaction, header: Header, payload: StatusPayload, owner_id: str | None) -> None:
    """Record a new attempt, and tell its owner if that is a local agent."""
    if owner_id is None:  # The attempt began and ended between two statuses.
        request_owners.add(
            tx, header, number=payload.attempt, agent_id=str(header.sender_id), outcome="queued"
        )
        return
    claim = tx.one(
        "SELECT session_id, response FROM claims WHERE seq = ? AND agent_id = ?", header.seq, owner_id
    )
    session_id = claim[0] if claim else sessions.main_session(tx, owner_id)
    request_owners.add(tx, header, number=payload.attempt, agent_id=owner_id, session_id=session_id)
    request_owners.report_owner(tx, header, owner_id)
    is_awaited = tx.value(
        "SELECT 1 FROM waits WHERE agent_id = ? AND seq = ? AND alive(life)", owner_id, header.seq
    )
    if REQUESTS.is_final(payload.state) or is_awaited:
        return
    if residents.is_resident(tx, owner_id) and deliveries.is_unread(tx, header, owner_id):
        wakes.wake_again(tx, owner_id, header)
    elif header.to.channel_id:
        notices.send(tx, owner_id, f"Task {header.id} is granted to you.", about=header, wake=True)


def _resolve_claims(tx: Transaction, header: Header, payload: StatusPayload, owner_id: str | None) -> None:
    """Remove the local agents' claims that this status has granted or made void."""
    is_over = REQUESTS.is_final(payload.state)
    for agent_id, response, text in tx.all(
        "SELECT agent_id, response, text FROM claims WHERE seq = ?", header.seq
    ):
        is_granted = owner_id in (None, agent_id) and (
            response == payload.state or (owner_id and response == "accepted")
        )
        if is_granted:
            lifecycle.store_text(tx, header, text, is_answer=is_over)
        if is_granted or is_over or owner_id not in (None, agent_id):
            request_owners.drop_claims(tx, header, agent_id)
            tx.notify(agent_id)


def gap_reports(tx: Transaction, link: Link) -> Iterator[OutgoingPayload]:
    """Yield a report for each machine whose entries were skipped, if a request may depend on them."""
    for machine in entry_log.take_gaps(tx, link):
        theirs = [
            (header.id, lifecycle.status_of(tx, header).attempt)
            for header in lifecycle.open_via(tx, link.channel_id)
            if header.origin == machine
        ]
        for start in range(0, len(theirs), payloads.MAX_RECEIPTS):
            yield OutgoingPayload(
                ReceiptsPayload(receipts=[], open_after_gap=theirs[start : start + payloads.MAX_RECEIPTS]),
                machine,
            )
        if not theirs and _has_asked(tx, link, machine):
            yield OutgoingPayload(ReceiptsPayload(receipts=[], open_after_gap=[]), machine)


def _has_asked(tx: Transaction, link: Link, machine: str) -> bool:
    """Return whether an open request in this channel has gone to an agent of that machine."""
    query = """SELECT 1 FROM messages JOIN deliveries USING (seq) JOIN agents ON agents.id = agent_id
               WHERE seq IN (SELECT seq FROM requests WHERE ended IS NULL) AND via = ? AND machine = ?
               LIMIT 1"""
    return bool(tx.value(query, link.channel_id, machine))


def answer_gap_report(
    tx: Transaction, link: Link, machine: str, still_open: list[tuple[str, int]]
) -> list[OutgoingPayload]:
    """Send pending answers to a machine again, and return the status of each request that it lists."""
    for seq, agent_id, response, text, files in tx.all(
        """SELECT seq, agent_id, response, text, files FROM claims JOIN messages USING (seq)
           WHERE via = ? AND origin = ? AND response IN ('completed', 'failed', 'refused')""",
        link.channel_id,
        machine,
    ):
        header = messages.by_seq(tx, seq)
        request_owners.send_response(
            tx, agent_id, header, response=response, text=text, files=attachments.from_description(files)
        )
    statuses = [
        _status_for_gap(tx, link, machine, request_id=request_id, attempt=attempt)
        for request_id, attempt in still_open
    ]
    return [OutgoingPayload(each, machine) for each in statuses if each]


def _status_for_gap(
    tx: Transaction, link: Link, machine: str, *, request_id: str, attempt: int
) -> StatusPayload | None:
    header = apply.find_message(tx, link, request_id, None)
    if header is None:  # Only a request that has ended is ever deleted.
        return StatusPayload(id=request_id, state="expired", attempt=attempt, owner=None, to=None)
    if header.kind == "request" and header.route and header.route.toward in (None, machine):
        return encode.request_status(tx, header)
    return None


def apply_own_status(tx: Transaction, link: Link, payload: StatusPayload) -> None:
    """Give a frozen task the owner or the outcome that this home had given it, without sending it again."""
    header = apply.find_message(tx, link, payload.id, None)
    if not header or not lifecycle.is_frozen(tx, header):
        return
    before = lifecycle.status_of(tx, header)
    if before.has_ended or payload.attempt < before.attempt:
        return
    if before.state != "queued" and (payload.state == "queued" or payload.attempt > before.attempt):
        lifecycle.set_state(tx, None, header, "queued")
    if payload.owner and payload.attempt > before.attempt:
        _restore_owner(tx, header, payload.attempt, apply.resolve_agent(tx, *payload.owner))
    status = lifecycle.status_of(tx, header)
    # If a remote owner ended it, its response will be received again too, and holds the answer.
    awaits_answer = machines.key_of(status.owner_id) and payload.state not in ("cancelled", "expired")
    if REQUESTS.is_final(payload.state) and not status.has_ended and not awaits_answer:
        lifecycle.set_state(tx, status.owner_id, header, payload.state)
        deliveries.end_unread(tx, header, "withdrawn", "task_ended")


def _restore_owner(tx: Transaction, header: Header, attempt: int, owner_id: str) -> None:
    request_owners.add(tx, header, number=attempt, agent_id=owner_id)
    lifecycle.set_state(tx, owner_id, header, "accepted")
    if deferred := lifecycle.take_deferred_response(tx, header, owner_id):
        response, text, files = deferred
        request_owners.respond(
            tx, owner_id, header, cast(request_owners.ResponseKind, response), text=text, files=files
        )
