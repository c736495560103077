"""Sessions: which live process speaks for an agent, and which agent a shell belongs to.

A session is a host's conversation or, if it has none, a connected script or a waiting command. This module
keeps the rows. `core.agent_lifecycle` decides which agent a conversation becomes, and what its end does.
"""

import json
from typing import NamedTuple

from tenfour import system
from tenfour.config import limits
from tenfour.core import feed
from tenfour.core.agents import identity, residents
from tenfour.core.states import ActivityKind
from tenfour.errors import Invalid, StoreError
from tenfour.store.database import Transaction
from tenfour.structs import Struct

_IN_HOSTS = "sessions JOIN agents ON agents.id = agent_id WHERE conversation IS NOT NULL AND alive(life)"
_IS_RUNNING_A_SHELL = "EXISTS (SELECT 1 FROM tool_calls WHERE session_id = sessions.id AND is_shell)"


class Session(NamedTuple):
    id: int
    agent_id: str


class Location(Struct):
    host: str
    folder: str
    model: str = ""


def add(tx: Transaction, agent_id: str, process_token: str, conversation: str | None) -> Session:
    insert = "INSERT INTO sessions (agent_id, life, conversation) VALUES (?, ?, ?)"
    return Session(tx.insert(insert, agent_id, process_token, conversation), agent_id)


def get(tx: Transaction, session_id: int) -> Session:
    """Return a session with the agent that it speaks for now, which a change of name may have changed."""
    agent_id = tx.value("SELECT agent_id FROM sessions WHERE id = ?", session_id)
    if agent_id is None:
        raise StoreError("This session is gone from the store. Restart it.")
    return Session(session_id, agent_id)


def of_process(tx: Transaction, agent_id: str, process_token: str) -> int | None:
    query = "SELECT id FROM sessions WHERE agent_id = ? AND life = ?"
    session_id: int | None = tx.value(query, agent_id, process_token)
    return session_id


def main_session(tx: Transaction, agent_id: str, own: int | None = None) -> int | None:
    """Return the session that an agent's work ends with: its conversation, or else the caller's own."""
    query = "SELECT id FROM sessions WHERE agent_id = ? AND conversation IS NOT NULL AND alive(life)"
    found: int | None = tx.value(query, agent_id) or tx.value("SELECT id FROM sessions WHERE id = ?", own)
    return found


def list_dead(tx: Transaction, also: str | None) -> list[tuple[Session, str]]:
    """List the sessions of dead processes and of the token `also`, newest first, each with its token."""
    query = "SELECT id, agent_id, life FROM sessions WHERE life IS ? OR NOT alive(life) ORDER BY id DESC"
    return [(Session(session_id, agent_id), token) for session_id, agent_id, token in tx.all(query, also)]


def delete(tx: Transaction, session_id: int) -> bool:
    """Delete a session, and return whether it was a host's conversation."""
    return bool(tx.value("DELETE FROM sessions WHERE id = ? RETURNING conversation", session_id))


def move(tx: Transaction, session_id: int, agent_id: str) -> None:
    """Make a session speak for another agent, also when its conversation is resumed later."""
    tx.run("UPDATE sessions SET agent_id = ? WHERE id = ?", agent_id, session_id)
    tx.run(
        "UPDATE conversations SET agent_id = ? WHERE id = (SELECT conversation FROM sessions WHERE id = ?)",
        agent_id,
        session_id,
    )


# Conversations


def set_conversation(tx: Transaction, session_id: int, conversation: str) -> None:
    tx.run("UPDATE sessions SET conversation = ? WHERE id = ?", conversation, session_id)


def remember_conversation(tx: Transaction, conversation: str, agent_id: str) -> None:
    """Record which agent a conversation becomes when it is resumed, unless that is known."""
    insert = "INSERT INTO conversations VALUES (?1, ?2, ?3) ON CONFLICT DO UPDATE SET used = ?3"
    tx.run(insert, conversation, agent_id, tx.now)


def prune_conversations(tx: Transaction, cutoff: float) -> None:
    """Forget the conversations that were last open before the cutoff, apart from each agent's latest."""
    tx.run("UPDATE conversations SET used = ? WHERE id IN (SELECT conversation FROM sessions)", tx.now)
    tx.run(
        """DELETE FROM conversations AS old
           WHERE used < ? AND used < (SELECT max(used) FROM conversations WHERE agent_id = old.agent_id)""",
        cutoff,
    )


def agent_of_conversation(tx: Transaction, conversation: str) -> str | None:
    agent_id: str | None = tx.value("SELECT agent_id FROM conversations WHERE id = ?", conversation)
    return agent_id


def has_conversation(tx: Transaction, agent_id: str) -> bool:
    """Return whether an agent runs in a host on this machine, or has done so."""
    return bool(tx.value("SELECT 1 FROM conversations WHERE agent_id = ?", agent_id))


def is_named_conversation(tx: Transaction, session_id: int) -> bool:
    """Return whether a session is a host's conversation, and its agent has a chosen name."""
    query = """SELECT named FROM sessions JOIN agents ON agents.id = agent_id
               WHERE sessions.id = ? AND conversation IS NOT NULL"""
    return bool(tx.value(query, session_id))


# What a session is doing


def set_state(tx: Transaction, session_id: int, *, working: bool, wakeable: bool, unguarded: bool) -> None:
    tx.run(
        # A wake that could not be made is tried again once the session can be woken.
        """UPDATE sessions SET working = ?, woken_for = iif(wakeable, woken_for, 0), wakeable = ?,
           unguarded = ? WHERE id = ?""",
        working,
        wakeable,
        unguarded,
        session_id,
    )


def set_skips_approvals(tx: Transaction, session_id: int, skips_approvals: bool) -> bool:
    """Store whether a session acts with nobody asked, and return whether that is a change."""
    update = "UPDATE sessions SET skips_approvals = ?1 WHERE id = ?2 AND skips_approvals != ?1"
    return bool(tx.run(update, skips_approvals, session_id))


def set_host_pid(tx: Transaction, session_id: int, pid: int) -> None:
    tx.run("UPDATE sessions SET host_pid = ? WHERE id = ?", pid, session_id)


def is_suspended(tx: Transaction, agent_id: str) -> bool:
    """Return whether the process of an agent's host is stopped, as by Ctrl-Z."""
    pids = tx.column(
        "SELECT host_pid FROM sessions WHERE agent_id = ? AND host_pid AND alive(life)", agent_id
    )
    return any(map(system.is_stopped, pids))


def has_died(tx: Transaction, agent_id: str) -> bool:
    """Return whether an agent has sessions that were not ended, and none of their processes is alive."""
    return bool(tx.value("SELECT NOT max(alive(life)) FROM sessions WHERE agent_id = ?", agent_id))


def is_active_in_shell(tx: Transaction, agent_id: str) -> bool:
    """Return whether an agent ran a command lately. A shell agent has no session between its commands."""
    query = "SELECT host = 'shell' AND NOT stuck AND abs(? - seen) < ? FROM agents WHERE id = ?"
    if not tx.value(query, tx.now, limits.ACTIVE_SECONDS, agent_id):
        return False
    return not (has_died(tx, agent_id) or residents.is_resident(tx, agent_id))


def set_printed_kinds(tx: Transaction, session_id: int, kinds: list[ActivityKind]) -> None:
    """Mark a session as a worker's launch, which reads these kinds of activity from the worker's output."""
    tx.run("UPDATE sessions SET printed_kinds = ?, working = 1 WHERE id = ?", json.dumps(kinds), session_id)


def is_printed_elsewhere(tx: Transaction, session: Session, kind: ActivityKind) -> bool:
    """Return whether a launch of this session's agent already records this kind of activity."""
    query = """SELECT 1 FROM sessions, json_each(printed_kinds)
               WHERE agent_id = ? AND sessions.id != ? AND value = ? AND alive(life)"""
    return bool(tx.value(query, session.agent_id, session.id, kind))


def set_location(tx: Transaction, agent_id: str, location: Location) -> None:
    identity.set_location(tx, agent_id, host=location.host, folder=location.folder, model=location.model)


def record_visit(tx: Transaction, agent_id: str, location: Location) -> None:
    """Record where a script or command acted, unless a host's session says where the agent is."""
    if not tx.value("SELECT seen FROM agents WHERE id = ?", agent_id):
        feed.record(tx, "agent", agent_id, f"joined from {location.host}")
    if not main_session(tx, agent_id):
        set_location(tx, agent_id, location)
    identity.mark_seen(tx, agent_id)


def mark_woken(tx: Transaction, session_id: int, seq: int) -> None:
    """Record the latest message that a session has been woken for."""
    tx.run("UPDATE sessions SET woken_for = ? WHERE id = ?", seq, session_id)


def rearm_wake(tx: Transaction, agent_id: str) -> None:
    """Let mail that is still queued wake the agent again."""
    tx.run("UPDATE sessions SET woken_for = 0 WHERE agent_id = ?", agent_id)
    tx.notify(agent_id)
    residents.ensure_daemon(tx, agent_id)


# Whose shell a command runs in


def find_by_conversation(tx: Transaction, conversations: list[str]) -> Session | None:
    """Return the newest live session that has, or whose agent had, one of these conversations."""
    found = tx.one(
        f"""WITH named AS (SELECT value FROM json_each(?))
            SELECT sessions.id, agent_id FROM {_IN_HOSTS} AND (
                conversation IN named OR agent_id IN (SELECT agent_id FROM conversations WHERE id IN named)
            ) ORDER BY conversation IN named DESC, sessions.id DESC""",
        json.dumps(conversations),
    )
    return Session(*found) if found else None


def newest_live_process(tx: Transaction, process_tokens: list[str]) -> str:
    """Return the token of the live host process that started last among these, or an empty string."""
    query = """SELECT value FROM json_each(?) WHERE alive(value)
               ORDER BY (SELECT min(id) FROM sessions WHERE life = value) DESC"""
    return str(tx.value(query, json.dumps([token for token in process_tokens if token.isalnum()])) or "")


def has_live_process(tx: Transaction, host: str) -> bool:
    """Say whether a process of this host, which must be one whose hooks are commands, has a session."""
    return bool(tx.value("SELECT 1 FROM sessions WHERE life GLOB ? AND alive(life)", f"{host}[0-9]*"))


def shell_owner(tx: Transaction, process_token: str, named: Session | None) -> str | None:
    """Return the agent of a shell whose variables name this host process, or this session.

    A host that was started from another's shell inherits that one's variables too, so the newer one wins.
    """
    agents = f"SELECT agent_id FROM {_IN_HOSTS}"
    first_of_process = "SELECT coalesce(min(id), 0) FROM sessions WHERE life = ?"
    if named and named.id > tx.value(first_of_process, process_token):
        in_family = f"{agents} AND ?1 IN (agent_id, parent_id) AND {_IS_RUNNING_A_SHELL}"
        return _only(tx.column(in_family, named.agent_id)) or named.agent_id
    running_a_shell = _only(tx.column(f"{agents} AND life = ? AND {_IS_RUNNING_A_SHELL}", process_token))
    return running_a_shell or _only(tx.column(f"{agents} AND life = ? AND parent_id IS NULL", process_token))


def _only(candidates: list[str]) -> str | None:
    if len(candidates) > 1:
        raise Invalid(
            "This host has several sessions, and it is unclear whose shell this is. "
            "Use the peer_* tools, or give your name with --as."
        )
    return candidates[0] if candidates else None
