"""Who is there, and when mail can reach them."""

import json

from tenfour.core import addresses, checkout
from tenfour.core.records import Agent, moment
from tenfour.core.states import Presence
from tenfour.store.database import Transaction

RECENTLY = 86_400


def everyone(tx: Transaction, folder: str, *, all: bool) -> list[Agent]:
    """The live, the recently seen and those with mail, or else all; those in this project first."""
    ids = tx.column(
        f"""SELECT id FROM agents WHERE {addresses.REMEMBERED}
            AND (? OR seen > ? OR unread OR id IN (SELECT agent_id FROM sessions WHERE alive(life)))""",
        *(all, tx.now - RECENTLY),
    )
    project = checkout.root(folder)
    return sorted(
        (of(tx, agent_id) for agent_id in ids),
        key=lambda agent: (
            checkout.root(agent.folder) != project,
            agent.state == "offline",
            agent.name.lower(),
        ),
    )


def of(tx: Transaction, agent_id: str) -> Agent:
    name = addresses.name_of(tx, agent_id)
    [(host, folder, model, role, capabilities, status, policy, unread, seen)] = tx.all(
        """SELECT host, folder, model, role, capabilities, status, policy, unread, seen
           FROM agents WHERE id = ?""",
        agent_id,
    )
    state, waiting_on = _state(tx, agent_id)
    return Agent(
        *(agent_id, name, state, waiting_on, host, folder, folder and checkout.branch(folder), model),
        *(role, json.loads(capabilities), status, policy, unread, seen and moment(seen)),
    )


def _state(tx: Transaction, agent_id: str) -> tuple[Presence, list[str]]:
    working = tx.value("SELECT max(working) FROM sessions WHERE agent_id = ? AND alive(life)", agent_id)
    if working is None:
        return "offline", []
    # An idle asker waits for all its answers; a working one only for those that block it.
    awaited = tx.column(
        """SELECT DISTINCT coalesce(agents.name, '#' || channels.name)
           FROM requests CROSS JOIN messages USING (seq)
           LEFT JOIN attempts ON attempts.seq = requests.seq AND outcome IS NULL
           LEFT JOIN agents ON agents.id = coalesce(attempts.agent_id, recipient_id)
           LEFT JOIN channels ON channels.id = channel_id
           WHERE ended IS NULL AND sender_id = ?
           AND (NOT ? OR requests.seq IN (SELECT seq FROM waits WHERE alive(life)))""",
        *(agent_id, working),
    )
    return "waiting" if awaited else "working" if working else "idle", awaited


def outlook(tx: Transaction, agent_id: str, sender_id: str | None, seq: int, *, wake: bool) -> str:
    """When a queued message can be delivered."""
    session = tx.one(
        """SELECT conversation, working, wakeable, woken_for FROM sessions WHERE agent_id = ? AND alive(life)
           ORDER BY conversation IS NULL LIMIT 1""",
        agent_id,
    )
    if session is None:
        return "offline; it waits until they are back"
    conversation, working, wakeable, woken_for = session
    if conversation is None:
        return "connected; it arrives when they next read"
    if working:
        return "working; it arrives after their current tool call or turn"
    if not wake:
        return "idle, and not woken by this; it arrives with their next turn"
    if not wakeable:
        return "idle, and their host cannot be woken; it arrives with their next turn"
    if tx.value("SELECT paused FROM machine"):
        return "wakes are paused; it arrives with their next turn, or after `tenfour resume`"
    if tx.value("SELECT 1 FROM stopped_loops WHERE agent_id = ? AND waker_id = ?", agent_id, sender_id):
        return "woken too often; it arrives with their next turn, or after `tenfour resume`"
    return (
        "idle; being woken now" if seq > woken_for else "idle; a wake was sent, and no turn has read it yet"
    )
