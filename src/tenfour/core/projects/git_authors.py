"""Who works in a repository, and which agent made each commit and stash there."""

from collections.abc import Iterable
from typing import Literal, TypeAlias

from tenfour.store.database import Transaction

ObjectKind: TypeAlias = Literal["commit", "stash"]
SHORT_ID = 7  # A commit goes by this much of its id, as in the feed.


def record(
    tx: Transaction, agent_id: str, kind: ObjectKind, objects: Iterable[str], *, root: str, certain: bool
) -> None:
    """Record an author. The first one stands, unless it was only likely and this one is certain."""
    for each in objects:
        tx.run(
            """INSERT INTO git_authors VALUES (?1, ?2, ?3, ?4, ?5, ?6)
               ON CONFLICT DO UPDATE SET agent_id = ?4, certain = ?5 WHERE ?5 > certain""",
            kind,
            each,
            root,
            agent_id,
            certain,
            tx.now,
        )


def of_commits(tx: Transaction, root: str) -> dict[str, str]:
    """Map the short id of each commit that an agent made in this checkout to that agent."""
    return dict(tx.all("SELECT object, agent_id FROM git_authors WHERE root = ? AND +kind = 'commit'", root))


def author(tx: Transaction, kind: ObjectKind, object_id: str) -> str | None:
    query = "SELECT agent_id FROM git_authors WHERE kind = ? AND object = ?"
    agent_id: str | None = tx.value(query, kind, object_id)
    return agent_id


def forget(tx: Transaction, kind: ObjectKind, object_id: str) -> None:
    tx.run("DELETE FROM git_authors WHERE kind = ? AND object = ?", kind, object_id)


def prune(tx: Transaction, cutoff: float) -> None:
    tx.run("DELETE FROM git_authors WHERE time < ?", cutoff)


def workplaces(tx: Transaction) -> list[tuple[str, str]]:
    """Return (agent id, folder) for wherever an agent is live, has edited while live, or holds files."""
    rows = tx.all(
        """WITH live AS MATERIALIZED (SELECT DISTINCT agent_id FROM sessions WHERE alive(life))
           SELECT id, folder FROM live JOIN agents ON id = agent_id WHERE folder != '' AND NOT person
           UNION SELECT agent_id, root FROM edits JOIN live USING (agent_id)
           UNION SELECT agent_id, root FROM reservations
           WHERE wait_id IS NULL AND (session_id IS NULL OR agent_id IN live)"""
    )
    return [(agent_id, folder) for agent_id, folder in rows]


def is_running_command(tx: Transaction, agent_id: str) -> bool:
    query = """SELECT 1 FROM tool_calls JOIN sessions ON sessions.id = session_id
               WHERE agent_id = ? AND is_shell AND alive(life)"""
    return bool(tx.value(query, agent_id))
