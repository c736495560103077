"""Sessions: which live process speaks for an agent, and which agent a host's conversation becomes.

Which agent a shell belongs to.
"""

import json
from typing import NamedTuple

from tenfour.core.agents import identity, residents
from tenfour.core.common import feed
from tenfour.errors import Invalid, StoreError
from tenfour.store.database import Transaction


class Session(NamedTuple):
    id: int
    agent_id: str


class Location(NamedTuple):
    host: str
    folder: str
    model: str = ""


def get(tx: Transaction, session_id: int) -> Session:
    agent_id = tx.value("SELECT agent_id FROM sessions WHERE id = ?", session_id)
    if agent_id is None:
        raise StoreError("This session is gone from the store. Restart it.")
    return Session(session_id, agent_id)


def main_session(tx: Transaction, agent_id: str, own: int | None = None) -> int | None:
    """The session that an agent's work lives and dies with: its conversation, or else the caller's own."""
    query = "SELECT id FROM sessions WHERE agent_id = ? AND conversation IS NOT NULL AND alive(life)"
    found: int | None = tx.value(query, agent_id) or tx.value("SELECT id FROM sessions WHERE id = ?", own)
    return found


def record_visit(tx: Transaction, agent_id: str, place: Location) -> None:
    """Record where a script or command acted, unless a host's session says where the agent is."""
    if not tx.value("SELECT seen FROM agents WHERE id = ?", agent_id):
        feed.record(tx, "agent", agent_id, f"joined from {place.host}")
    if not main_session(tx, agent_id):
        set_location(tx, agent_id, place)
    identity.mark_seen(tx, agent_id)


def set_location(tx: Transaction, agent_id: str, place: Location) -> None:
    printable = (part.encode(errors="replace").decode() for part in place)  # A path may hold any bytes.
    tx.run("UPDATE agents SET host = ?, folder = ?, model = ? WHERE id = ?", *printable, agent_id)


_IN_HOSTS = "sessions JOIN agents ON agents.id = agent_id WHERE conversation IS NOT NULL AND alive(life)"


def find_by_conversation(tx: Transaction, conversations: list[str]) -> tuple[int, str] | None:
    """The youngest live session, and its agent, that has or had one of these conversations."""
    found = tx.one(
        f"""WITH named AS (SELECT value FROM json_each(?))
            SELECT sessions.id, agent_id FROM {_IN_HOSTS} AND (
                conversation IN named OR agent_id IN (SELECT agent_id FROM conversations WHERE id IN named)
            ) ORDER BY conversation IN named DESC, sessions.id DESC""",
        json.dumps(conversations),
    )
    return (found[0], found[1]) if found else None


def newest_live_process(tx: Transaction, lives: list[str]) -> str:
    """Of the host processes that a shell's variables name, the live one that came last, if any."""
    query = "SELECT value FROM json_each(?) WHERE alive(value)"
    order = "ORDER BY (SELECT min(id) FROM sessions WHERE life = value) DESC"
    return str(tx.value(f"{query} {order}", json.dumps([life for life in lives if life.isalnum()])) or "")


def shell_owner(tx: Transaction, life: str, named: tuple[int, str] | None) -> str | None:
    """Given the host process, or the session, that the shell's variables name.

    A host that was started from another's shell inherits that one's variables too, so the younger wins.
    """
    if named and named[0] > tx.value("SELECT coalesce(min(id), 0) FROM sessions WHERE life = ?", life):
        return _running_a_shell(tx, "?1 IN (agent_id, parent_id)", named[1]) or named[1]
    top = f"SELECT agent_id FROM {_IN_HOSTS} AND life = ? AND parent_id IS NULL"
    return _running_a_shell(tx, "life = ?", life) or _only(tx.column(top, life))


def _running_a_shell(tx: Transaction, where: str, value: str) -> str | None:
    is_running = "EXISTS (SELECT 1 FROM tool_calls WHERE session_id = sessions.id AND is_shell)"
    return _only(tx.column(f"SELECT agent_id FROM {_IN_HOSTS} AND {where} AND {is_running}", value))


def _only(candidates: list[str]) -> str | None:
    if candidates[1:]:
        raise Invalid(
            "This host has several sessions, and it is unclear whose shell this is. "
            "Use the peer_* tools, or give your name with --as."
        )
    return candidates[0] if candidates else None


def rearm_wake(tx: Transaction, agent_id: str) -> None:
    """Let mail that is still queued wake the agent again."""
    tx.run("UPDATE sessions SET woken_for = 0 WHERE agent_id = ?", agent_id)
    tx.notify(agent_id)
    residents.ensure_daemon(tx, agent_id)
