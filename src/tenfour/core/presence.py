"""Presence: which agents are online, what they are doing, and which are stuck.

An agent is stuck if it holds a request or a reservation, and has been silent for `work.stuck_after`. It
keeps its work. Those who wait on it are told, and it gets one reminder.
"""

from typing import NamedTuple

from tenfour.config import durations, limits, names
from tenfour.core import feed
from tenfour.core.agents import activity, addresses, identity, machines, sessions
from tenfour.core.files import paths, reservations
from tenfour.core.home_wide import desktop_notifications
from tenfour.core.mail import notices
from tenfour.core.projects import project_lookup
from tenfour.core.records import Agent, to_datetime
from tenfour.core.requests import lifecycle, wait_graph
from tenfour.core.states import LinkPresence, Presence
from tenfour.git import checkout
from tenfour.store.database import Transaction

RECENT_SECONDS = 86_400

_CAN_WORK = """(agents.id IN (SELECT agent_id FROM sessions WHERE alive(life))
    OR agents.id IN (SELECT agent_id FROM residents))"""


def list_agents(tx: Transaction, folder: str, *, all: bool, for_user: bool = False) -> list[Agent]:
    """List the agents that are live, were seen lately or have mail, or else all, with flows and schedules.

    Those that need the user are first, and then this project's.
    """
    rows = tx.all(
        f"""SELECT id, name FROM agents WHERE {addresses.IS_KNOWN}
            AND (? OR seen > ? OR unread OR id IN (SELECT agent_id FROM sessions WHERE alive(life)))""",
        all,
        tx.now - RECENT_SECONDS,
    )
    ids = [agent_id for agent_id, name in rows if all or not names.is_flow_or_schedule(name)]
    project = project_lookup.find(tx, folder)
    return sorted(
        (view(tx, agent_id, for_user=for_user) for agent_id in ids),
        key=lambda agent: (
            agent.state != "needs_you",
            bool(agent.machine),
            project_lookup.of_agent(tx, agent.id) != project,
            agent.state == "offline",
            agent.name.lower(),
        ),
    )


class LocalPeer(NamedTuple):
    """Another agent in the same checkout, and the paths that it has reserved there."""

    agent_id: str
    name: str
    reserved: list[str]


def peers_in_checkout(tx: Transaction, agent_id: str, folder: str) -> list[LocalPeer]:
    """List the other agents that work in a folder's checkout. Those that hold files come first.

    A shell agent has no session between its commands, so it counts for as long as its reservations would
    last. The user and subagents count only while they hold files.
    """
    root = checkout.root(paths.resolved(folder))
    present = tx.all(
        """SELECT id, folder FROM agents WHERE NOT person AND parent_id IS NULL AND folder != ''
           AND (id IN (SELECT agent_id FROM sessions WHERE alive(life)) OR host = 'shell' AND seen > ?)""",
        tx.now - limits.SHELL_RESERVATION,
    )
    here = {
        place for place in {place for _, place in present} if checkout.root(paths.resolved(place)) == root
    }
    reserved: dict[str, list[str]] = {peer_id: [] for peer_id, place in present if place in here}
    for row in reservations.held_in(tx, [root]):
        reserved.setdefault(row.agent_id, []).append(row.path.removeprefix(f"{root}/") or "./")
    lineage = identity.lineage(tx, agent_id)
    peers = [
        LocalPeer(peer_id, addresses.name_of(tx, peer_id), held)
        for peer_id, held in reserved.items()
        if peer_id not in lineage
    ]
    return sorted(peers, key=lambda peer: (not peer.reserved, peer.name.lower()))


def view(tx: Transaction, agent_id: str, *, for_user: bool = False) -> Agent:
    """Describe an agent. Only the user gets the words of its activity, and a token gets none of it."""
    name = addresses.name_of(tx, agent_id)  # This explains the case of an agent that was merged away.
    profile = identity.profile(tx, agent_id)
    state, waiting_on = state_of(tx, agent_id)
    machine = machines.key_of(agent_id)
    seen = machines.last_heard(tx, machine) if machine else profile.seen
    unguarded = tx.value("SELECT 1 FROM sessions WHERE agent_id = ? AND unguarded AND alive(life)", agent_id)
    doing = None if tx.token_id else activity.current(tx, agent_id)
    return Agent(
        id=agent_id,
        name=name,
        state=state,
        waiting_on=waiting_on,
        stuck=is_stuck(tx, agent_id),
        unguarded=bool(unguarded),
        host=profile.host,
        folder=profile.folder,
        branch=profile.folder and checkout.branch(profile.folder),
        model=profile.model,
        role=profile.role,
        capabilities=profile.capabilities,
        status=profile.status,
        policy=profile.policy,
        unread=profile.unread,
        last_seen=to_datetime(seen) if seen else None,
        machine=machines.label(tx, machine) if machine else "",
        activity="" if doing is None else _describe(doing, for_user=for_user),
        activity_since=None if doing is None else to_datetime(doing.since),
        suspended=sessions.is_suspended(tx, agent_id),
        is_user=bool(tx.value("SELECT person FROM agents WHERE id = ?", agent_id)),
    )


def _describe(doing: activity.OpenEntry, *, for_user: bool) -> str:
    return doing.text if for_user else doing.text_for_peers


def state_of(tx: Transaction, agent_id: str) -> tuple[Presence, list[str]]:
    """Return an agent's state, and the names of those that it waits on."""
    if machine := machines.key_of(agent_id):
        reported = tx.value("SELECT reported FROM agents WHERE id = ?", agent_id)
        return reported if reported and machines.is_online(tx, machine) else "offline", []
    working = tx.value("SELECT max(working) FROM sessions WHERE agent_id = ? AND alive(life)", agent_id)
    if working is None:
        return "active" if sessions.is_active_in_shell(tx, agent_id) else "offline", []
    if not tx.token_id and agent_id in activity.asking_agents(tx):
        return "needs_you", []
    # An idle asker waits for all its answers, and a working one only for those that block it.
    awaited = tx.column(
        """SELECT coalesce(agents.name, '#' || channels.name)
           FROM requests CROSS JOIN messages USING (seq)
           LEFT JOIN attempts ON attempts.seq = requests.seq AND outcome IS NULL
           LEFT JOIN agents ON agents.id = coalesce(attempts.agent_id, recipient_id)
           LEFT JOIN channels ON channels.id = channel_id
           WHERE ended IS NULL AND board IS NULL AND sender_id = ?
           AND (NOT ? OR requests.seq IN (SELECT seq FROM waits WHERE alive(life)))""",
        agent_id,
        working,
    )
    for wait in wait_graph.of_agent(tx, agent_id):
        if wait.seq is None:
            awaited += [addresses.name_of(tx, blocker) for blocker in wait.blockers]
    if awaited:
        return "waiting", list(dict.fromkeys(awaited))
    return "working" if working else "idle", []


def state_for_links(tx: Transaction, agent_id: str) -> LinkPresence:
    """Return an agent's state as other machines are told it."""
    match state_of(tx, agent_id)[0]:
        case "needs_you":
            return "working"
        case "active":
            return "idle"
        case state:
            return state


def can_work(tx: Transaction, agent_id: str | None) -> bool:
    """Return whether an agent is live, or is a resident that mail would launch."""
    return bool(tx.value(f"SELECT {_CAN_WORK} FROM agents WHERE id = ?", agent_id))


def least_busy(tx: Transaction, capability: str) -> str | None:
    """Return the name of the agent with the fewest open requests that can work and has this capability."""
    name: str | None = tx.value(
        f"""SELECT name FROM agents WHERE ? IN (SELECT value FROM json_each(capabilities))
            AND policy = 'accept' AND {_CAN_WORK} ORDER BY (
                SELECT count(*) FROM requests CROSS JOIN messages USING (seq)
                WHERE ended IS NULL AND board IS NULL AND recipient_id = agents.id
            ), name LIMIT 1""",
        capability,
    )
    return name


# Stuck agents


def is_stuck(tx: Transaction, agent_id: str) -> bool:
    """Return whether an agent holds work and has gone silent. One that was killed is only offline."""
    if not identity.is_flagged_stuck(tx, agent_id):
        return False
    return _holds_work(tx, agent_id) and not sessions.has_died(tx, agent_id)


def stuck_agents(tx: Transaction) -> list[str]:
    """List the ids of the agents that are stuck, by name."""
    flagged = tx.column("SELECT id FROM agents WHERE stuck ORDER BY name")
    return [agent_id for agent_id in flagged if is_stuck(tx, agent_id)]


def _holds_work(tx: Transaction, agent_id: str) -> bool:
    owns_request = tx.value("SELECT 1 FROM attempts WHERE outcome IS NULL AND agent_id = ?", agent_id)
    return bool(owns_request or reservations.held_by(tx, agent_id))


def flag_stuck_agents(tx: Transaction, silence: float) -> None:
    """Flag each agent that holds work and has been silent for this many seconds, unless it is blocked."""
    for agent_id, was_reminded in identity.silent_for(tx, silence):
        is_blocked = bool(wait_graph.of_agent(tx, agent_id))
        stuck = _holds_work(tx, agent_id) and not is_blocked and agent_id != identity.user(tx)
        identity.settle_silence(tx, agent_id, is_stuck=stuck, keep_watching=is_blocked)
        if stuck:
            _report_stuck(tx, agent_id, durations.approximate(silence), remind=not was_reminded)


def _report_stuck(tx: Transaction, agent_id: str, silence: str, *, remind: bool) -> None:
    feed.record(tx, "agent", agent_id, "is stuck")
    tx.notify(desktop_notifications.TOPIC)
    owned = lifecycle.owned_by(tx, agent_id)
    waiting = {header.sender_id for header in owned if header.sender_id}
    waiting |= {wait.agent_id for wait in wait_graph.list_all(tx) if agent_id in wait.blockers}
    name = addresses.name_of(tx, agent_id)
    for waiter_id in waiting:
        text = f"{name}, whom you wait on, has been silent for {silence}. Only the user can take its work."
        if asked := [header.id for header in owned if header.sender_id == waiter_id and not header.origin]:
            text += f" If it is gone, that is `tenfour reassign {asked[0]}`."
        notices.send(tx, waiter_id, text, wake=True)
    if remind:
        held = ", ".join(f"request {header.id}" for header in owned[: limits.LISTED_ITEMS]) or "reservations"
        text = f"You hold {held} and have been silent for {silence}. Finish, report progress, or give it up."
        notices.send(
            tx, agent_id, text, wake=bool(waiting)
        )  # A turn is worth its cost only if someone waits.
