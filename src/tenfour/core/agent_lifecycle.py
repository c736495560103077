"""Choosing a name. An offline agent's name comes with all that is its.

Removing an agent. Its history stays, and so does its unread mail, for whoever takes its name.
"""

from tenfour.config import names
from tenfour.core import session_lifecycle
from tenfour.core.agents import addresses, identity, residents, sessions
from tenfour.core.agents.addresses import Address
from tenfour.core.agents.residents import TOPIC, Resident, list_all
from tenfour.core.common import daemon_state, feed
from tenfour.core.files import reservations
from tenfour.core.mail import channels, deliveries
from tenfour.errors import Conflict, Refused
from tenfour.store.database import Transaction


def rename(tx: Transaction, agent_id: str, session_id: int | None, typed: str) -> str:
    """Returns the agent that the caller is from now on."""
    name, old = names.validate(typed, "@"), addresses.name_of(tx, agent_id)
    holder = identity.find(tx, name)
    if identity.lineage(tx, agent_id)[1:]:
        raise Refused(f"A subagent keeps its address under its parent. Stay {old}.")
    if holder in (None, agent_id):
        tx.run("UPDATE agents SET name = ?, named = 1 WHERE id = ?", name, agent_id)
        feed.record(tx, "agent", agent_id, f"is the new name of {old}")
    elif holder and identity.is_live(tx, holder):
        raise Conflict(f"{name} is live in another session. Choose another name, or end that session.")
    elif holder and identity.user(tx) not in (holder, agent_id):
        _take_over(tx, agent_id, sessions.main_session(tx, agent_id, session_id), holder)
        feed.record(tx, "agent", holder, f"was taken over by the session of {old}")
    else:
        raise Refused(
            f"{name} is taken, by the person or by an agent that you may not become. Choose another."
        )
    tx.run(
        """UPDATE OR IGNORE agents SET name = ?2 || substr(name, length(?1) + 1)
           WHERE name GLOB ?1 || '/*' AND id IN (SELECT agent_id FROM sessions)""",
        old,
        name,
    )
    return holder or agent_id


def _take_over(tx: Transaction, old: str, session_id: int | None, new: str) -> None:
    """The session moves, with what lives and dies with it. A named agent stays behind with its inbox."""
    session_lifecycle.end_dead(tx)
    [(named, seat)] = tx.all("SELECT named, seat FROM agents WHERE id = ?", old)
    if session_id:
        tx.run("UPDATE sessions SET agent_id = ? WHERE id = ?", new, session_id)
        tx.run("UPDATE reservations SET agent_id = ? WHERE session_id = ?", new, session_id)
        tx.run("UPDATE OR REPLACE edits SET agent_id = ? WHERE agent_id = ?", new, old)
        tx.run("UPDATE agents SET parent_id = ? WHERE parent_id = ?", new, old)
        conversation = "(SELECT conversation FROM sessions WHERE id = ?)"
        tx.run(f"UPDATE conversations SET agent_id = ? WHERE id = {conversation}", new, session_id)
        tx.run("UPDATE agents SET seat = NULL WHERE id = ?", old)
        tx.run(
            """UPDATE agents SET seat = ?3,
               (host, folder, model, seen) = (SELECT host, folder, model, seen FROM agents WHERE id = ?2)
               WHERE id = ?1""",
            new,
            old,
            seat,
        )
    tx.run("UPDATE agents SET named = 1 WHERE id = ?", new)
    if not named:
        _merge(tx, new, old)
    deliveries.hold_unallowed(tx, new)
    sessions.rearm_wake(tx, new)


def _merge(tx: Transaction, heir: str, gone: str) -> None:
    """Nobody would come back for a made-up name's inbox, work, channels and history."""
    tx.run("UPDATE messages SET key = NULL WHERE sender_id = ? AND key IS NOT NULL", gone)
    references = tx.all(
        """SELECT tables.name, keys."from" FROM sqlite_schema AS tables,
           pragma_foreign_key_list(tables.name) AS keys WHERE keys."table" = 'agents'"""
    )
    for table, column in references:
        tx.run(f"UPDATE OR IGNORE {table} SET {column} = ? WHERE {column} = ?", heir, gone)
        tx.run(f"DELETE FROM {table} WHERE {column} = ?", gone)  # What both had, such as one post.
    policies = tx.column("SELECT policy FROM agents WHERE id IN (?, ?)", heir, gone)
    tx.run(
        "UPDATE agents SET policy = ? WHERE id = ?",
        max(policies, key=identity.POLICIES_BY_STRICTNESS.index),
        heir,
    )
    tx.run("DELETE FROM agents WHERE id = ?", gone)
    identity.recount_unread(tx, heir)


def remove(tx: Transaction, agent: Address) -> bool:
    """A resident, or an agent that is offline. Returns whether it has nothing open, and so is forgotten."""
    name, agent_id = agent.label, str(agent.agent_id)
    if residents.is_resident(tx, agent_id):
        residents.remove(tx, agent_id)
    elif tx.value("SELECT 1 FROM chats WHERE agent_id = ?", agent_id):
        raise Conflict(f"{name} is a chat. Turn that off first: tenfour chat remove {name}")
    elif agent_id == identity.user(tx):
        raise Conflict(f"{name} is you. For another name: tenfour me --name NAME")
    elif identity.is_live(tx, agent_id):
        raise Conflict(f"{name} is live. End its session or its program first.")
    reservations.release(tx, reservations.held_within(tx, agent_id, None), None, "released")
    for channel in channels.joined_by(tx, agent_id):
        channels.leave(tx, agent_id, channel)
    identity.retire(tx, agent_id)
    feed.record(tx, "agent", agent_id, "was removed")
    return not addresses.is_known(tx, agent_id)


def add_resident(tx: Transaction, name: str, worker: str, folder: str, profile: str | None) -> str:
    """Adding one again changes it. It keeps its conversation if that can still be resumed."""
    agent_id = identity.register(tx, name)
    earlier = list_all(tx).get(agent_id)
    if not earlier and (identity.is_live(tx, agent_id) or agent_id == identity.user(tx)):
        raise Conflict(f"{name} is in use. Choose another name.")
    now = Resident(agent_id, worker, folder, profile)
    now = now._replace(conversation=earlier.conversation) if earlier and earlier[:4] == now[:4] else now
    tx.run("INSERT OR REPLACE INTO residents VALUES (?, ?, ?, ?, ?, ?)", *now)
    deliveries.hold_unallowed(tx, agent_id)
    feed.record(tx, "agent", agent_id, "became a resident")
    tx.notify(TOPIC)
    daemon_state.request(tx)
    return agent_id
