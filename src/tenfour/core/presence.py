"""Who is there, and what they are doing."""

import json

from tenfour.config import durations, limits
from tenfour.core.agents import addresses, identity, machines
from tenfour.core.common import feed
from tenfour.core.common.records import Agent, to_datetime
from tenfour.core.common.states import Presence
from tenfour.core.files import reservations
from tenfour.core.mail import notices
from tenfour.core.requests import lifecycle, waits
from tenfour.git import checkout
from tenfour.store.database import Transaction

RECENTLY = 86_400


def list_agents(tx: Transaction, folder: str, *, all: bool) -> list[Agent]:
    """The live, the recently seen and those with mail, or else all; those in this project first."""
    ids = tx.column(
        f"""SELECT id FROM agents WHERE {addresses.IS_KNOWN}
            AND (? OR seen > ? OR unread OR id IN (SELECT agent_id FROM sessions WHERE alive(life)))""",
        all,
        tx.now - RECENTLY,
    )
    project = checkout.root(folder)
    return sorted(
        (view(tx, agent_id) for agent_id in ids),
        key=lambda agent: (
            bool(agent.machine),
            checkout.root(agent.folder) != project,
            agent.state == "offline",
            agent.name.lower(),
        ),
    )


def view(tx: Transaction, agent_id: str) -> Agent:
    name = addresses.name_of(tx, agent_id)
    [(host, folder, model, role, capabilities, status, policy, unread, seen)] = tx.all(
        """SELECT host, folder, model, role, capabilities, status, policy, unread, seen
           FROM agents WHERE id = ?""",
        agent_id,
    )
    state, waiting_on = state_of(tx, agent_id)
    if machine := machines.key_of(agent_id):
        seen = machines.last_heard(tx, machine)
    unguarded = tx.value("SELECT 1 FROM sessions WHERE agent_id = ? AND unguarded AND alive(life)", agent_id)
    return Agent(
        id=agent_id,
        name=name,
        state=state,
        waiting_on=waiting_on,
        stuck=is_stuck(tx, agent_id),
        unguarded=bool(unguarded),
        host=host,
        folder=folder,
        branch=folder and checkout.branch(folder),
        model=model,
        role=role,
        capabilities=json.loads(capabilities),
        status=status,
        policy=policy,
        unread=unread,
        last_seen=seen and to_datetime(seen),
        machine=machines.label(tx, machine) if machine else "",
    )


def state_of(tx: Transaction, agent_id: str) -> tuple[Presence, list[str]]:
    if machine := machines.key_of(agent_id):
        reported = tx.value("SELECT reported FROM agents WHERE id = ?", agent_id)
        return reported if reported and machines.is_online(tx, machine) else "offline", []
    working = tx.value("SELECT max(working) FROM sessions WHERE agent_id = ? AND alive(life)", agent_id)
    if working is None:
        return "offline", []
    # An idle asker waits for all its answers; a working one only for those that block it.
    awaited = tx.column(
        """SELECT coalesce(agents.name, '#' || channels.name)
           FROM requests CROSS JOIN messages USING (seq)
           LEFT JOIN attempts ON attempts.seq = requests.seq AND outcome IS NULL
           LEFT JOIN agents ON agents.id = coalesce(attempts.agent_id, recipient_id)
           LEFT JOIN channels ON channels.id = channel_id
           WHERE ended IS NULL AND sender_id = ?
           AND (NOT ? OR requests.seq IN (SELECT seq FROM waits WHERE alive(life)))""",
        agent_id,
        working,
    )
    for wait in waits.current(tx, "agent_id = ? AND seq IS NULL", agent_id):
        awaited += [addresses.name_of(tx, blocker) for blocker in wait.blockers]
    return "waiting" if awaited else "working" if working else "idle", list(dict.fromkeys(awaited))


_CAN_WORK = """(agents.id IN (SELECT agent_id FROM sessions WHERE alive(life))
    OR agents.id IN (SELECT agent_id FROM residents))"""


def can_work(tx: Transaction, agent_id: str | None) -> bool:
    return bool(tx.value(f"SELECT {_CAN_WORK} FROM agents WHERE id = ?", agent_id))


def least_busy(tx: Transaction, capability: str) -> str | None:
    """Of those who can work and have that capability, the name of the one with the fewest open requests."""
    name: str | None = tx.value(
        f"""SELECT name FROM agents WHERE ? IN (SELECT value FROM json_each(capabilities))
            AND policy = 'accept' AND {_CAN_WORK} ORDER BY (
                SELECT count(*) FROM requests CROSS JOIN messages USING (seq)
                WHERE ended IS NULL AND recipient_id = agents.id
            ), name LIMIT 1""",
        capability,
    )
    return name


def holds_work(tx: Transaction, agent_id: str) -> bool:
    return bool(
        tx.value("SELECT 1 FROM attempts WHERE outcome IS NULL AND agent_id = ?", agent_id)
        or reservations.select(tx, "agent_id = ? AND wait_id IS NULL", agent_id)
    )


def is_stuck(tx: Transaction, agent_id: str) -> bool:
    return bool(tx.value("SELECT stuck FROM agents WHERE id = ?", agent_id)) and holds_work(tx, agent_id)


def flag_stuck_agents(tx: Transaction, threshold: float) -> None:
    for agent_id, nudged in tx.all("SELECT id, nudged FROM agents WHERE watched + ? <= ?", threshold, tx.now):
        is_blocked = bool(waits.current(tx, "agent_id = ?", agent_id))
        stuck = holds_work(tx, agent_id) and not is_blocked and agent_id != identity.user(tx)
        watched = tx.now if is_blocked else None
        tx.run(
            "UPDATE agents SET stuck = ?1, nudged = nudged OR ?1, watched = ?2 WHERE id = ?3",
            stuck,
            watched,
            agent_id,
        )
        if stuck:
            _report_stuck(tx, agent_id, durations.approximate(threshold), nudge=not nudged)


def _report_stuck(tx: Transaction, agent_id: str, silence: str, *, nudge: bool) -> None:
    feed.record(tx, "agent", agent_id, "is stuck")
    owned = lifecycle.owned_by(tx, agent_id)
    waiting = {header.sender_id for header in owned if header.sender_id}
    waiting |= {wait.agent_id for wait in waits.current(tx) if agent_id in wait.blockers}
    name = addresses.name_of(tx, agent_id)
    for waiter_id in waiting:
        news = f"{name}, whom you wait on, has been silent for {silence}. Only the person can take its work."
        notices.send(tx, waiter_id, news, wake=True)
    if nudge:
        held = ", ".join(f"request {header.id}" for header in owned[: limits.LISTED_ITEMS]) or "reservations"
        news = f"You hold {held} and have been silent for {silence}. Finish, report progress, or let go."
        notices.send(tx, agent_id, news, wake=bool(waiting))  # Nobody pays for a turn that helps nobody.
