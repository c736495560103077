"""Work whose owner has gone quiet or died. A slow owner keeps its work; only death or the person takes it."""

from tenfour.core import (
    addresses,
    agents,
    crossing,
    deliveries,
    duties,
    feed,
    frozen_tasks,
    machines,
    messages,
    presence,
    refusals,
    requests,
    residents,
    responses,
    waits,
)
from tenfour.core.addresses import Address
from tenfour.core.messages import Header
from tenfour.errors import Invalid, Refused
from tenfour.store.database import Transaction

_ORPHANED = """SELECT seq FROM attempts INDEXED BY one_owner WHERE outcome IS NULL AND session_id IS NOT NULL
    AND NOT EXISTS (SELECT 1 FROM sessions WHERE id = session_id AND alive(life))"""


def has_orphans(tx: Transaction) -> bool:
    return bool(tx.value(f"{_ORPHANED} LIMIT 1"))


def recover(tx: Transaction) -> None:
    """A dead owner's task goes back to its channel. A direct request has nobody else, so it waits.

    A flow's goal goes back in any case, and is offered anew when its agent returns.
    A resident takes its turn again when its process returns, which is before another machine could hear
    of the death. So it keeps all but a task from here.
    """
    for header in messages.headers(tx, f"seq IN ({_ORPHANED})"):
        tx.run("UPDATE attempts SET session_id = NULL WHERE seq = ?", header.seq)
        owner_id = str(requests.standing(tx, header).owner_id)
        if (header.to.agent_id or header.origin) and residents.is_resident(tx, owner_id):
            duties.revive(tx)
        elif header.origin:
            responses.send_response(tx, owner_id, header, "died", None)
        else:
            mourn(tx, header)


def mourn(tx: Transaction, header: Header) -> None:
    if header.to.channel_id or tx.value("SELECT is_goal FROM requests WHERE seq = ?", header.seq):
        reassign(tx, None, header, None)
    elif header.sender_id:
        news = f"{header.to.label} went offline during request {header.id}. It stays theirs for now."
        deliveries.notify(tx, header.sender_id, news, about=header)


def reassign(tx: Transaction, by: str | None, header: Header, to: Address | None) -> None:
    """Put a request back in the queue, for whoever was asked or for another agent."""
    if to and to.agent_id in (None, header.sender_id):
        raise Invalid("Reassign it to one agent other than its asker.")
    if header.origin:
        raise Refused(f"The asker's machine decides. Reassign it on {machines.label(tx, header.origin)}.")
    now, asked = requests.standing(tx, header), waits.could_answer(tx, header.seq)
    has_it = "SELECT 1 FROM deliveries WHERE seq = ? AND agent_id = ? AND state IN ('forwarded', 'delivered')"
    if to and machines.of(to.agent_id) and not tx.value(has_it, header.seq, to.agent_id):
        raise Invalid(f"{to.label} is on another machine, and never got it. Cancel it, and ask them.")
    if by:  # The user's decision, as opposed to an owner's death.
        frozen_tasks.unfreeze(tx, header)
    if now.state != "queued":
        requests.move(tx, by, header, "queued")
    if to and to.agent_id:
        tx.run(
            "UPDATE messages SET recipient_id = ?, channel_id = NULL WHERE seq = ?", to.agent_id, header.seq
        )
        tx.run("DELETE FROM declines WHERE seq = ?", header.seq)
        feed.record(tx, "request", by, f"reassigned to {to.label}", header.id)
        deliveries.recall(tx, header, "withdrawn", f"reassigned to {to.label}", sparing=to.agent_id)
        crossing.send(tx, "standing", header)
    if to and to.agent_id and not machines.of(to.agent_id):
        tx.run("DELETE FROM deliveries WHERE seq = ? AND agent_id = ? AND settled", header.seq, to.agent_id)
        if not tx.value("SELECT 1 FROM deliveries WHERE seq = ? AND agent_id = ?", header.seq, to.agent_id):
            deliveries.offer(tx, header, to.agent_id, wake=True)
    tell_of_requeue(tx, header, now.owner_id, asked, to and to.agent_id)


def tell_of_requeue(
    tx: Transaction, header: Header, owner_id: str | None, asked: list[str], heir_id: str | None
) -> None:
    losers = (
        [each for each in asked if each != heir_id] if heir_id else [owner_id] * bool(header.to.channel_id)
    )
    for loser_id in filter(None, losers):
        news = f"Request {header.id} was taken back from you. Stop work on it; your answer would be refused."
        deliveries.notify(tx, loser_id, news, about=header)
    if heir_id or frozen_tasks.is_frozen(tx, header):
        return
    for candidate_id in set(waits.could_answer(tx, header.seq)).difference(losers):
        news = f"Request {header.id} has no owner again. To take it, look at it and accept it."
        deliveries.notify(tx, candidate_id, news, about=header, wake=True)


def review_the_silent(tx: Transaction, threshold: float) -> None:
    for agent_id, nudged in tx.all("SELECT id, nudged FROM agents WHERE watched + ? <= ?", threshold, tx.now):
        is_blocked = bool(waits.current(tx, "agent_id = ?", agent_id))
        stuck = presence.holds_work(tx, agent_id) and not is_blocked and agent_id != agents.person(tx)
        watched = tx.now if is_blocked else None
        tx.run(
            "UPDATE agents SET stuck = ?1, nudged = nudged OR ?1, watched = ?2 WHERE id = ?3",
            stuck,
            watched,
            agent_id,
        )
        if stuck:
            _report(tx, agent_id, refusals.span(threshold), nudge=not nudged)


def _report(tx: Transaction, agent_id: str, silence: str, *, nudge: bool) -> None:
    feed.record(tx, "agent", agent_id, "is stuck")
    owned = requests.owned_by(tx, agent_id)
    waiting = {header.sender_id for header in owned if header.sender_id}
    waiting |= {wait.agent_id for wait in waits.current(tx) if agent_id in wait.blockers}
    name = addresses.name_of(tx, agent_id)
    for waiter_id in waiting:
        news = f"{name}, whom you wait on, has been silent for {silence}. Only the person can take its work."
        deliveries.notify(tx, waiter_id, news, wake=True)
    if nudge:
        held = ", ".join(f"request {header.id}" for header in owned[: refusals.LISTED]) or "reservations"
        news = f"You hold {held} and have been silent for {silence}. Finish, report progress, or let go."
        deliveries.notify(tx, agent_id, news, wake=bool(waiting))  # Nobody pays for a turn that helps nobody.
