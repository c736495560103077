"""Sessions: which live process speaks for an agent, and which agent a host's conversation becomes."""

from typing import NamedTuple

from tenfour.core import agents, feed, inbox
from tenfour.errors import Conflict
from tenfour.store.database import Transaction


class Session(NamedTuple):
    id: int
    agent_id: str


class Place(NamedTuple):
    host: str
    folder: str
    model: str = ""


def attend(tx: Transaction, agent_id: str, life: str) -> None:
    """Show a connected script or a waiting command as present. Several may share an agent."""
    tx.run(
        """INSERT INTO sessions (agent_id, life) SELECT ?1, ?2
           WHERE NOT EXISTS (SELECT 1 FROM sessions WHERE agent_id = ?1 AND life = ?2)""",
        *(agent_id, life),
    )


def note_visit(tx: Transaction, agent_id: str, place: Place) -> None:
    """Record where a script or command acted, unless a host's session says where the agent is."""
    if not tx.value("SELECT seen FROM agents WHERE id = ?", agent_id):
        feed.record(tx, "agent", agent_id, f"joined from {place.host}")
    if not _in_conversation(tx, agent_id):
        _locate(tx, agent_id, place)


def begin(
    tx: Transaction,
    life: str,
    conversation: str,
    *,
    previous: Session | None = None,
    wanted: str | None = None,
    seat: str | None = None,
) -> Session:
    """Bind a conversation to the first of these agents that no other conversation has.

    The one that it had before (a resume); the one that this window had (a new conversation, a branch);
    the one named at launch; the one last in this terminal and folder (a restart); a new one.
    """
    reap(tx)
    resumed = tx.value("SELECT agent_id FROM conversations WHERE id = ?", conversation)
    if previous and not _is_free(tx, resumed):
        session = previous
        tx.run("UPDATE sessions SET conversation = ? WHERE id = ?", conversation, session.id)
    else:
        if previous:
            end(tx, previous)
        named = agents.register(tx, wanted) if wanted and not _is_free(tx, resumed) else None
        seated = None if wanted else tx.value("SELECT id FROM agents WHERE seat = ?", seat)
        free = (agent_id for agent_id in (resumed, named, seated) if _is_free(tx, agent_id))
        agent_id = next(free, None) or agents.register(tx, None)
        insert = "INSERT INTO sessions (agent_id, life, conversation) VALUES (?, ?, ?)"
        session = Session(tx.insert(insert, agent_id, life, conversation), agent_id)
        feed.record(tx, "agent", agent_id, "came online")
    if seat:
        tx.run("UPDATE agents SET seat = NULL WHERE seat = ?", seat)
        tx.run("UPDATE agents SET seat = ? WHERE id = ?", seat, session.agent_id)
    tx.run("INSERT OR IGNORE INTO conversations VALUES (?, ?)", conversation, session.agent_id)
    return session


def _is_free(tx: Transaction, agent_id: str | None) -> bool:
    return agent_id is not None and agent_id != agents.person(tx) and not _in_conversation(tx, agent_id)


def _in_conversation(tx: Transaction, agent_id: str) -> bool:
    query = "SELECT 1 FROM sessions WHERE agent_id = ? AND conversation IS NOT NULL AND alive(life)"
    return bool(tx.value(query, agent_id))


def report(tx: Transaction, session: Session, place: Place, *, working: bool, wakeable: bool) -> None:
    tx.run(
        # A wake that could not be made is tried again once the session can be woken.
        "UPDATE sessions SET working = ?, woken_for = iif(wakeable, woken_for, 0), wakeable = ? WHERE id = ?",
        *(working, wakeable, session.id),
    )
    _locate(tx, session.agent_id, place)
    tx.rings.add(session.agent_id)


def _locate(tx: Transaction, agent_id: str, place: Place) -> None:
    printable = (part.encode(errors="replace").decode() for part in place)  # A path may hold any bytes.
    tx.run(
        "UPDATE agents SET host = ?, folder = ?, model = ?, seen = ? WHERE id = ?",
        *printable,
        tx.now,
        agent_id,
    )


def count_shell(tx: Transaction, session: Session, change: int) -> None:
    tx.run("UPDATE sessions SET shells = max(shells + ?, 0) WHERE id = ?", change, session.id)


def owner_of_shell(tx: Transaction, life: str) -> str | None:
    """The agent whose shell this is, given the host process that the shell descends from."""
    rows = tx.all("SELECT agent_id, shells FROM sessions WHERE life = ? AND conversation IS NOT NULL", life)
    candidates = [agent_id for agent_id, shells in rows if shells or len(rows) == 1]
    if rows and len(candidates) != 1:
        raise Conflict(
            "This host has several sessions, and it is unclear whose shell this is. "
            "Use the peer_* tools, or give your name with --as."
        )
    return candidates[0] if candidates else None


def end(tx: Transaction, session: Session) -> None:
    if tx.value("DELETE FROM sessions WHERE id = ? RETURNING conversation", session.id):
        feed.record(tx, "agent", session.agent_id, "went offline")


def reap(tx: Transaction, also: str | None = None) -> None:
    """Clear away what dead processes left, and `also` what is held under one live token.

    Nothing waits for this: readers ask `alive` themselves.
    """
    gone = "life IS ? OR NOT alive(life)"
    for session_id, agent_id, life in tx.all(f"SELECT id, agent_id, life FROM sessions WHERE {gone}", also):
        end(tx, Session(session_id, agent_id))
        inbox.give_back(tx, agent_id, life)
    tx.run(f"DELETE FROM waits WHERE {gone}", also)
