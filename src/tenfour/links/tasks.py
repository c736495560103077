"""Requests across machines. The asker's machine decides, and the others follow what it announces."""

from tenfour.core import (
    crossing,
    deliveries,
    machines,
    messages,
    requests,
    residents,
    responses,
    sessions,
    waits,
    wakes,
    work,
)
from tenfour.core.messages import Header
from tenfour.core.states import REQUESTS, RequestState
from tenfour.errors import TenfourError
from tenfour.links import arrivals, visitors
from tenfour.links.drops import Dropped
from tenfour.links.membership import Link
from tenfour.links.news import Rejection, Response, Standing, Who
from tenfour.links.schema_checks import SchemaChecks
from tenfour.store.database import Transaction

_WAS_KEPT_FROM = "SELECT 1 FROM deliveries WHERE seq = ? AND agent_id = ? AND state IN ('held', 'refused')"


def decide(
    tx: Transaction, link: Link, machine: str, news: Response, *, text: str, checks: SchemaChecks
) -> None:
    """By the same rules as a response from this machine."""
    header = arrivals.find(tx, link, news.id, None)
    if not header or header.kind != "request":
        return
    if not (agent_id := arrivals.reader(tx, header, machine, news.agent)):
        return
    if news.response == "died":
        now = requests.standing(tx, header)
        if (now.owner_id, now.attempt) == (agent_id, news.attempt) and not now.has_ended:
            work.mourn(tx, header)
        return
    if (old := arrivals.state_of(tx, header, agent_id)) in ("queued", "held"):  # Receipts travel slower.
        deliveries.move(tx, header.seq, header.id, agent_id, old, "forwarded", "")
    try:
        with tx.savepoint():
            schema = tx.value("SELECT schema FROM requests WHERE seq = ?", header.seq)
            if schema and news.response == "completed":
                checks.require(schema, text)
            responses.respond(tx, agent_id, None, header, news.response, text or None, news.attempt)
    except TenfourError as error:
        crossing.send(tx, "rejection", header, agent_id=f"{news.agent.id}@{machine}", why=str(error))
    else:
        if requests.standing(tx, header).owner_id == agent_id:  # Even if nothing moved, it awaits word.
            crossing.send(tx, "standing", header)


def take_rejection(tx: Transaction, link: Link, machine: str, news: Rejection, why: str) -> None:
    header = arrivals.find(tx, link, news.id, machine)
    if header and tx.run("DELETE FROM claims WHERE seq = ? AND agent_id = ?", header.seq, news.agent):
        is_allowed = tx.value("SELECT allowed FROM machines WHERE key = ?", machine)
        reason = f" {machines.label(tx, machine)} says: {why[:500]}" if is_allowed else ""
        text = f"Your response to request {header.id} was not granted.{reason}"
        deliveries.notify(tx, news.agent, text, about=header, wake=True)


def follow(tx: Transaction, link: Link, machine: str, news: Standing) -> None:
    """One announcement may cover several moves."""
    header = arrivals.find(tx, link, news.id, machine)
    if not header or header.kind != "request":
        return
    before = requests.standing(tx, header)
    if before.has_ended or news.attempt < before.attempt:
        return
    owner_id = _agent(tx, header, news.owner)
    if tx.value(_WAS_KEPT_FROM, header.seq, owner_id):  # An owner may read the request.
        raise Dropped("malformed")
    header = _take_back(tx, header, before, news, owner_id)
    if news.attempt > before.attempt:
        _begin_attempt(tx, header, news, owner_id)
    if news.state != requests.standing(tx, header).state:
        requests.record(tx, owner_id, header, news.state)
    if news.state in ("cancelled", "expired"):
        _stop_work(tx, header, owner_id, news.state)
    _settle_claims(tx, header, news, owner_id)


def _stop_work(tx: Transaction, header: Header, owner_id: str | None, state: RequestState) -> None:
    requests.tell_to_stop(tx, header, owner_id, state)
    deliveries.recall(tx, header, "expired" if state == "expired" else "withdrawn", "")


def _take_back(
    tx: Transaction, header: Header, before: requests.Standing, news: Standing, owner_id: str | None
) -> Header:
    """If it went back in the queue, or to another agent. Returns the request as it is now addressed."""
    asked, heir_id = waits.could_answer(tx, header.seq), _agent(tx, header, news.to)
    was_requeued = before.state != "queued" and (news.state == "queued" or news.attempt > before.attempt)
    if was_requeued:
        requests.record(tx, None, header, "queued")
    if heir_id and heir_id != header.to.agent_id:
        tx.run("UPDATE messages SET recipient_id = ?, channel_id = NULL WHERE seq = ?", heir_id, header.seq)
        [header] = messages.headers(tx, "seq = ?", header.seq)
        deliveries.recall(tx, header, "withdrawn", "reassigned", sparing=heir_id)
        work.tell_of_requeue(tx, header, before.owner_id, asked, heir_id)
        if news.state == "queued":
            text = f"Request {header.id} is now for you alone."
            deliveries.notify(tx, heir_id, text, about=header, wake=True)
    elif was_requeued and owner_id != before.owner_id:
        work.tell_of_requeue(tx, header, before.owner_id, asked, owner_id)
    return header


def _agent(tx: Transaction, header: Header, place: tuple[str, Who] | None) -> str | None:
    """One that is not known here is shown as the asker, who at least is not anyone here."""
    if place is None:
        return None
    machine, who = place
    if machine == machines.own(tx):
        copies = (
            "SELECT agent_id FROM deliveries WHERE seq = ?1 AND (agent_id = ?2 OR ?3) ORDER BY agent_id != ?2"
        )
        found = tx.value(copies, header.seq, who.id, bool(header.route and header.route.toward))
    elif machine == header.origin:
        found = visitors.receive(tx, machine, who)
    else:
        found = tx.value("SELECT id FROM agents WHERE id = ?", f"{who.id}@{machine}")
    return str(found or header.sender_id)


def _begin_attempt(tx: Transaction, header: Header, news: Standing, owner_id: str | None) -> None:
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
    session_id = claim[0] if claim else sessions.lasting(tx, owner_id)
    tx.run("INSERT INTO attempts VALUES (?, ?, ?, ?, NULL)", header.seq, news.attempt, owner_id, session_id)
    responses.tell_the_others(tx, header, owner_id)
    is_awaited = tx.value(
        "SELECT 1 FROM waits WHERE agent_id = ? AND seq = ? AND alive(life)", owner_id, header.seq
    )
    if REQUESTS.is_final(news.state) or is_awaited:
        return
    if residents.is_resident(tx, owner_id) and deliveries.is_unread(tx, header, owner_id):
        wakes.repeat(tx, owner_id, header)
    elif header.to.channel_id:
        deliveries.notify(tx, owner_id, f"Task {header.id} is granted to you.", about=header, wake=True)


def _settle_claims(tx: Transaction, header: Header, news: Standing, owner_id: str | None) -> None:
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
            tx.rings.add(agent_id)


def abandon(tx: Transaction, link: Link, machine: str) -> None:
    """No request is left to wait on a machine that will not be heard again."""
    still_open = "seq IN (SELECT seq FROM requests WHERE ended IS NULL) AND via = ?"
    for header in messages.headers(tx, still_open, link.channel_id):
        owner_id = requests.standing(tx, header).owner_id
        if header.origin == machine:
            requests.record(tx, None, header, "cancelled")
            _stop_work(tx, header, owner_id, "cancelled")
            tx.run("DELETE FROM claims WHERE seq = ?", header.seq)
        elif header.origin:
            continue
        elif machines.of(header.to.agent_id) == machine:
            requests.refuse(tx, header)
        elif machines.of(owner_id) == machine:
            work.reassign(tx, None, header, None)
        else:
            requests.close_if_unwanted(tx, header)
