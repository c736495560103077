"""Which agent a shell belongs to."""

import json

from tenfour.errors import Invalid
from tenfour.store.database import Transaction

_IN_HOSTS = "sessions JOIN agents ON agents.id = agent_id WHERE conversation IS NOT NULL AND alive(life)"


def session_named(tx: Transaction, conversations: list[str]) -> tuple[int, str] | None:
    """The youngest live session, and its agent, that has or had one of these conversations."""
    found = tx.one(
        f"""WITH named AS (SELECT value FROM json_each(?))
            SELECT sessions.id, agent_id FROM {_IN_HOSTS} AND (
                conversation IN named OR agent_id IN (SELECT agent_id FROM conversations WHERE id IN named)
            ) ORDER BY conversation IN named DESC, sessions.id DESC""",
        json.dumps(conversations),
    )
    return (found[0], found[1]) if found else None


def youngest(tx: Transaction, lives: list[str]) -> str:
    """Of the host processes that a shell's variables name, the live one that came last, if any."""
    query = "SELECT value FROM json_each(?) WHERE alive(value)"
    order = "ORDER BY (SELECT min(id) FROM sessions WHERE life = value) DESC"
    return str(tx.value(f"{query} {order}", json.dumps([life for life in lives if life.isalnum()])) or "")


def owner(tx: Transaction, life: str, named: tuple[int, str] | None) -> str | None:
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
