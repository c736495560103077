"""Requests across machines. The asker's machine decides, and the others follow what it announces.

Bringing requests up to date after a machine has skipped entries that were pruned before it got them.

The machine that skipped them reports which of their origin's requests it holds as open. The origin replies
with how each stands, and with any answers of its own that have yet to be granted.

What a restored home learns from its own announcements of tasks, which other machines give back to it.
"""

from collections.abc import Iterator
from typing import cast

from tenfour.core.agents import machines, residents, sessions
from tenfour.core.common.states import REQUESTS, RequestState
from tenfour.core.mail import deliveries, messages, notices, outbox, wakes
from tenfour.core.mail.messages import Header
from tenfour.core.requests import attempts, frozen_tasks, lifecycle
from tenfour.errors import TenfourError
from tenfour.links.drops import Dropped
from tenfour.links.membership import Link
from tenfour.links.sync import apply, encode, entry_log, payloads
from tenfour.links.sync.encode import OutgoingPayload
from tenfour.links.sync.payloads import (
    AgentRef,
    ReceiptsPayload,
    RejectionPayload,
    ResponsePayload,
    StatusPayload,
)
from tenfour.links.sync.schema_checks import SchemaChecks
from tenfour.store.database import Transaction

_WAS_KEPT_FROM = "SELECT 1 FROM deliveries WHERE seq = ? AND agent_id = ? AND state IN ('held', 'refused')"


def apply_response(
    tx: Transaction, link: Link, machine: str, news: ResponsePayload, *, text: str, checks: SchemaChecks
) -> None:
    """By the same rules as a response from this machine."""
    header = apply.find_message(tx, link, news.id, None)
    if not header or header.kind != "request":
        return
    if not (agent_id := apply.resolve_recipient(tx, header, machine, news.agent)):
        return
    if news.response == "died":
        now = lifecycle.status_of(tx, header)
        if (now.owner_id, now.attempt) == (agent_id, news.attempt) and not now.has_ended:
            attempts.requeue_orphan(tx, header)
        return
    if (old := apply.delivery_state(tx, header, agent_id)) in ("queued", "held"):  # Receipts travel slower.
        deliveries.move(tx, header.seq, header.id, agent_id, old, "forwarded", "")
    try:
        with tx.savepoint():
            schema = tx.value("SELECT schema FROM requests WHERE seq = ?", header.seq)
            if schema and news.response == "completed":
                checks.require(schema, text)
            attempts.respond(tx, agent_id, None, header, news.response, text or None, news.attempt)
    except TenfourError as error:
        outbox.add(tx, "rejection", header, agent_id=f"{news.agent.id}@{machine}", why=str(error))
    else:
        if lifecycle.status_of(tx, header).owner_id == agent_id:  # Even if nothing moved, it awaits word.
            outbox.add(tx, "standing", header)


def apply_rejection(tx: Transaction, link: Link, machine: str, news: RejectionPayload, why: str) -> None:
    header = apply.find_message(tx, link, news.id, machine)
    if header and tx.run("DELETE FROM claims WHERE seq = ? AND agent_id = ?", header.seq, news.agent):
        is_allowed = tx.value("SELECT allowed FROM machines WHERE key = ?", machine)
        reason = f" {machines.label(tx, machine)} says: {why[:500]}" if is_allowed else ""
        text = f"Your response to request {header.id} was not granted.{reason}"
        notices.send(tx, news.agent, text, about=header, wake=True)


def apply_status(tx: Transaction, link: Link, machine: str, news: StatusPayload) -> None:
    """One announcement may cover several moves."""
    header = apply.find_message(tx, link, news.id, machine)
    if not header or header.kind != "request":
        return
    before = lifecycle.status_of(tx, header)
    if before.has_ended or news.attempt < before.attempt:
        return
    owner_id = _agent(tx, header, news.owner)
    if tx.value(_WAS_KEPT_FROM, header.seq, owner_id):  # An owner may read the request.
        raise Dropped("malformed")
    header = _apply_requeue(tx, header, before, news, owner_id)
    if news.attempt > before.attempt:
        _begin_attempt(tx, header, news, owner_id)
    if news.state != lifecycle.status_of(tx, header).state:
        lifecycle.set_state(tx, owner_id, header, news.state)
    if news.state in ("cancelled", "expired"):
        _stop_work(tx, header, owner_id, news.state)
    _resolve_claims(tx, header, news, owner_id)


def _stop_work(tx: Transaction, header: Header, owner_id: str | None, state: RequestState) -> None:
    lifecycle.tell_to_stop(tx, header, owner_id, state)
    deliveries.end_unread(tx, header, "expired" if state == "expired" else "withdrawn", "")


def _apply_requeue(
    tx: Transaction,
    header: Header,
    before: lifecycle.RequestStatus,
    news: StatusPayload,
    owner_id: str | None,
) -> Header:
    """If it went back in the queue, or to another agent. Returns the request as it is now addressed."""
    asked, heir_id = lifecycle.possible_answerers(tx, header.seq), _agent(tx, header, news.to)
    was_requeued = before.state != "queued" and (news.state == "queued" or news.attempt > before.attempt)
    if was_requeued:
        lifecycle.set_state(tx, None, header, "queued")
    if heir_id and heir_id != header.to.agent_id:
        tx.run("UPDATE messages SET recipient_id = ?, channel_id = NULL WHERE seq = ?", heir_id, header.seq)
        [header] = messages.headers(tx, "seq = ?", header.seq)
        deliveries.end_unread(tx, header, "withdrawn", "reassigned", except_for=heir_id)
        attempts.report_requeue(tx, header, before.owner_id, asked, heir_id)
        if news.state == "queued":
            text = f"Request {header.id} is now for you alone."
            notices.send(tx, heir_id, text, about=header, wake=True)
    elif was_requeued and owner_id != before.owner_id:
        attempts.report_requeue(tx, header, before.owner_id, asked, owner_id)
    return header


def _agent(tx: Transaction, header: Header, place: tuple[str, AgentRef] | None) -> str | None:
    """One that is not known here is shown as the asker, who at least is not anyone here."""
    if place is None:
        return None
    machine, who = place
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


def _begin_attempt(tx: Transaction, header: Header, news: StatusPayload, owner_id: str | None) -> None:
    if owner_id is None:  # It came and went between two announcements.
        tx.run(
            "INSERT INTO attempts VALUES (?, ?, ?, NULL, 'queued')",
            header.seq,
            news.attempt,
            header.sender_id,
        )
        return
    claim = tx.one(
        "SELECT session_id, response FROM claims WHERE seq = ? AND agent_id = ?", header.seq, owner_id
    )
    session_id = claim[0] if claim else sessions.main_session(tx, owner_id)
    tx.run("INSERT INTO attempts VALUES (?, ?, ?, ?, NULL)", header.seq, news.attempt, owner_id, session_id)
    attempts.report_owner(tx, header, owner_id)
    is_awaited = tx.value(
        "SELECT 1 FROM waits WHERE agent_id = ? AND seq = ? AND alive(life)", owner_id, header.seq
    )
    if REQUESTS.is_final(news.state) or is_awaited:
        return
    if residents.is_resident(tx, owner_id) and deliveries.is_unread(tx, header, owner_id):
        wakes.wake_again(tx, owner_id, header)
    elif header.to.channel_id:
        notices.send(tx, owner_id, f"Task {header.id} is granted to you.", about=header, wake=True)


def _resolve_claims(tx: Transaction, header: Header, news: StatusPayload, owner_id: str | None) -> None:
    is_over = REQUESTS.is_final(news.state)
    for agent_id, response, text in tx.all(
        "SELECT agent_id, response, text FROM claims WHERE seq = ?", header.seq
    ):
        is_granted = owner_id in (None, agent_id) and (
            response == news.state or (owner_id and response == "accepted")
        )
        if is_granted:
            tx.run(
                f"UPDATE requests SET {'answer' if is_over else 'progress'} = ? WHERE seq = ?",
                text,
                header.seq,
            )
        if is_granted or is_over or owner_id not in (None, agent_id):
            tx.run("DELETE FROM claims WHERE seq = ? AND agent_id = ?", header.seq, agent_id)
            tx.notify(agent_id)


_OPEN = "seq IN (SELECT seq FROM requests WHERE ended IS NULL) AND via = ?"


def gap_reports(tx: Transaction, link: Link) -> Iterator[OutgoingPayload]:
    """Yield a report for each machine whose entries were skipped, if a request may depend on them."""
    for machine in entry_log.take_gaps(tx, link):
        theirs = [
            (header.id, lifecycle.status_of(tx, header).attempt)
            for header in messages.headers(tx, f"{_OPEN} AND origin = ?", link.channel_id, machine)
        ]
        for start in range(0, len(theirs), payloads.MAX_RECEIPTS):
            yield OutgoingPayload(
                ReceiptsPayload(receipts=[], open_after_gap=theirs[start : start + payloads.MAX_RECEIPTS]),
                machine,
            )
        if not theirs and _has_asked(tx, link, machine):
            yield OutgoingPayload(ReceiptsPayload(receipts=[], open_after_gap=[]), machine)


def _has_asked(tx: Transaction, link: Link, machine: str) -> bool:
    query = f"""SELECT 1 FROM messages JOIN deliveries USING (seq) JOIN agents ON agents.id = agent_id
                WHERE {_OPEN} AND machine = ? LIMIT 1"""
    return bool(tx.value(query, link.channel_id, machine))


def answer_gap_report(
    tx: Transaction, link: Link, machine: str, still_open: list[tuple[str, int]]
) -> list[OutgoingPayload]:
    """Send pending answers to that machine again, and return the standing of each request that it lists."""
    for seq, agent_id, response, text in tx.all(
        """SELECT seq, agent_id, response, text FROM claims JOIN messages USING (seq)
           WHERE via = ? AND origin = ? AND response IN ('completed', 'failed', 'refused')""",
        link.channel_id,
        machine,
    ):
        [header] = messages.headers(tx, "seq = ?", seq)
        attempts.send_response(tx, agent_id, header, response, text)
    standings = [
        _status_for_gap(tx, link, machine, request_id, attempt) for request_id, attempt in still_open
    ]
    return [OutgoingPayload(each, machine) for each in standings if each]


def _status_for_gap(
    tx: Transaction, link: Link, machine: str, request_id: str, attempt: int
) -> StatusPayload | None:
    header = apply.find_message(tx, link, request_id, None)
    if header is None:  # Only a request that has ended is ever deleted.
        return StatusPayload(id=request_id, state="expired", attempt=attempt, owner=None, to=None)
    if header.kind == "request" and header.route and header.route.toward in (None, machine):
        return encode.request_status(tx, header)
    return None


def apply_own_status(tx: Transaction, link: Link, news: StatusPayload) -> None:
    """Give a frozen task the owner or the end that this home had given it. Nothing is announced again."""
    header = apply.find_message(tx, link, news.id, None)
    if not header or not frozen_tasks.is_frozen(tx, header):
        return
    before = lifecycle.status_of(tx, header)
    if before.has_ended or news.attempt < before.attempt:
        return
    if before.state != "queued" and (news.state == "queued" or news.attempt > before.attempt):
        lifecycle.set_state(tx, None, header, "queued")
    if news.owner and news.attempt > before.attempt:
        _restore_owner(tx, header, news.attempt, apply.resolve_agent(tx, *news.owner))
    now = lifecycle.status_of(tx, header)
    # An owner elsewhere ended it by a response. That comes back too, and holds the answer.
    awaits_answer = machines.key_of(now.owner_id) and news.state not in ("cancelled", "expired")
    if REQUESTS.is_final(news.state) and not now.has_ended and not awaits_answer:
        lifecycle.set_state(tx, now.owner_id, header, news.state)
        deliveries.end_unread(tx, header, "withdrawn", "the task has ended")


def _restore_owner(tx: Transaction, header: Header, attempt: int, owner_id: str) -> None:
    tx.run("INSERT INTO attempts VALUES (?, ?, ?, NULL, NULL)", header.seq, attempt, owner_id)
    lifecycle.set_state(tx, owner_id, header, "accepted")
    if deferred := frozen_tasks.take_deferred(tx, header, owner_id):
        response, text = deferred
        attempts.respond(tx, owner_id, None, header, cast(attempts.ResponseKind, response), text, None)
