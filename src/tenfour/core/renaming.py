"""Choosing a name. An offline agent's name comes with all that is its."""

from tenfour.core import addresses, agents, deliveries, feed, names, sessions, wakes
from tenfour.errors import Conflict, Refused
from tenfour.store.database import Transaction


def take(tx: Transaction, agent_id: str, session_id: int | None, typed: str) -> str:
    """Returns the agent that the caller is from now on."""
    name, old = names.checked(typed, "@"), addresses.name_of(tx, agent_id)
    holder = agents.find(tx, name)
    if agents.lineage(tx, agent_id)[1:]:
        raise Refused(f"A subagent keeps its address under its parent. Stay {old}.")
    if holder in (None, agent_id):
        tx.run("UPDATE agents SET name = ?, named = 1 WHERE id = ?", name, agent_id)
        feed.record(tx, "agent", agent_id, f"is the new name of {old}")
    elif holder and agents.is_live(tx, holder):
        raise Conflict(f"{name} is live in another session. Choose another name, or end that session.")
    elif holder and agents.person(tx) not in (holder, agent_id):
        _become(tx, agent_id, sessions.lasting(tx, agent_id, session_id), holder)
        feed.record(tx, "agent", holder, f"was taken over by the session of {old}")
    else:
        raise Refused(
            f"{name} is taken, by the person or by an agent that you may not become. Choose another."
        )
    tx.run(
        """UPDATE OR IGNORE agents SET name = ?2 || substr(name, length(?1) + 1)
           WHERE name GLOB ?1 || '/*' AND id IN (SELECT agent_id FROM sessions)""",
        *(old, name),
    )
    return holder or agent_id


def _become(tx: Transaction, old: str, session_id: int | None, new: str) -> None:
    """The session moves, with what lives and dies with it. A named agent stays behind with its inbox."""
    sessions.reap(tx)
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
            *(new, old, seat),
        )
    tx.run("UPDATE agents SET named = 1 WHERE id = ?", new)
    if not named:
        _absorb(tx, new, old)
    deliveries.hold_unallowed(tx, new)
    wakes.rearm(tx, new)


def _absorb(tx: Transaction, heir: str, gone: str) -> None:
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
    tx.run("UPDATE agents SET policy = ? WHERE id = ?", max(policies, key=agents.STRICTNESS.index), heir)
    tx.run("DELETE FROM agents WHERE id = ?", gone)
    agents.recount(tx, heir)
