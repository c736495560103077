"""Sessions: which live process speaks for an agent, and which agent a host's conversation becomes."""

from typing import NamedTuple

from tenfour.core import agents, crossing, deliveries, feed, inbox, reservations, subagents
from tenfour.errors import StoreError
from tenfour.store.database import Transaction

_NAMED_CONVERSATION = """SELECT named FROM sessions JOIN agents ON agents.id = agent_id
    WHERE sessions.id = ? AND conversation IS NOT NULL"""


class Session(NamedTuple):
    id: int
    agent_id: str


class Place(NamedTuple):
    host: str
    folder: str
    model: str = ""


def attend(tx: Transaction, agent_id: str, life: str) -> int:
    """Show a connected script or a waiting command as present. Several may share an agent."""
    crossing.resume(tx)
    known: int | None = tx.value("SELECT id FROM sessions WHERE agent_id = ? AND life = ?", agent_id, life)
    return known or tx.insert("INSERT INTO sessions (agent_id, life) VALUES (?, ?)", agent_id, life)


def current(tx: Transaction, session_id: int) -> Session:
    agent_id = tx.value("SELECT agent_id FROM sessions WHERE id = ?", session_id)
    if agent_id is None:
        raise StoreError("This session is gone from the store. Restart it.")
    return Session(session_id, agent_id)


def lasting(tx: Transaction, agent_id: str, own: int | None = None) -> int | None:
    """The session that an agent's work lives and dies with: its conversation, or else the caller's own."""
    query = "SELECT id FROM sessions WHERE agent_id = ? AND conversation IS NOT NULL AND alive(life)"
    found: int | None = tx.value(query, agent_id) or tx.value("SELECT id FROM sessions WHERE id = ?", own)
    return found


def note_visit(tx: Transaction, agent_id: str, place: Place) -> None:
    """Record where a script or command acted, unless a host's session says where the agent is."""
    if not tx.value("SELECT seen FROM agents WHERE id = ?", agent_id):
        feed.record(tx, "agent", agent_id, f"joined from {place.host}")
    if not lasting(tx, agent_id):
        _locate(tx, agent_id, place)
    agents.note_heard(tx, agent_id)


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
        session = _open(tx, next(free, None) or agents.register(tx, None), life, conversation)
    if seat:
        tx.run("UPDATE agents SET seat = NULL WHERE seat = ?", seat)
        tx.run("UPDATE agents SET seat = ? WHERE id = ?", seat, session.agent_id)
    tx.run("INSERT OR IGNORE INTO conversations VALUES (?, ?)", conversation, session.agent_id)
    return session


def _is_free(tx: Transaction, agent_id: str | None) -> bool:
    return agent_id is not None and agent_id != agents.person(tx) and not lasting(tx, agent_id)


def begin_as(
    tx: Transaction, life: str, conversation: str, agent_id: str, previous: Session | None
) -> Session:
    """Bind a conversation to a given agent or, while another conversation has that, to a subagent of it."""
    if previous and (
        previous.agent_id == agent_id
        or (agent_id in agents.lineage(tx, previous.agent_id) and lasting(tx, agent_id))
    ):
        tx.run("UPDATE sessions SET conversation = ? WHERE id = ?", conversation, previous.id)
        return previous
    reap(tx)
    if previous:
        end(tx, previous)
    if lasting(tx, agent_id):
        return begin_under(tx, life, conversation, agent_id)
    return _open(tx, agent_id, life, conversation)


def begin_under(tx: Transaction, life: str, conversation: str, parent_id: str) -> Session:
    return _open(tx, subagents.register(tx, parent_id), life, conversation)


def _open(tx: Transaction, agent_id: str, life: str, conversation: str) -> Session:
    feed.record(tx, "agent", agent_id, "joined")
    crossing.resume(tx)
    insert = "INSERT INTO sessions (agent_id, life, conversation) VALUES (?, ?, ?)"
    return Session(tx.insert(insert, agent_id, life, conversation), agent_id)


def report(
    tx: Transaction,
    session: Session,
    place: Place,
    *,
    working: bool,
    wakeable: bool,
    unguarded: bool,
    skips_approvals: bool,
) -> None:
    if (
        tx.run(
            "UPDATE sessions SET skips_approvals = ?1 WHERE id = ?2 AND skips_approvals != ?1",
            *(skips_approvals, session.id),
        )
        and skips_approvals
    ):
        deliveries.hold_unallowed(tx, session.agent_id)
    tx.run(
        # A wake that could not be made is tried again once the session can be woken.
        """UPDATE sessions SET working = ?, woken_for = iif(wakeable, woken_for, 0), wakeable = ?,
           unguarded = ? WHERE id = ?""",
        *(working, wakeable, unguarded, session.id),
    )
    if not working:
        tx.run("DELETE FROM tool_calls WHERE session_id = ?", session.id)
    _locate(tx, session.agent_id, place)
    agents.note_heard(tx, session.agent_id)
    tx.rings.add(session.agent_id)


def _locate(tx: Transaction, agent_id: str, place: Place) -> None:
    printable = (part.encode(errors="replace").decode() for part in place)  # A path may hold any bytes.
    tx.run("UPDATE agents SET host = ?, folder = ?, model = ? WHERE id = ?", *printable, agent_id)


def end(tx: Transaction, session: Session) -> None:
    if tx.run("DELETE FROM reservations WHERE session_id = ?", session.id):
        feed.record(tx, "reservation", session.agent_id, "let go of all its reservations")
        tx.rings.add(reservations.TOPIC)
        if tx.value(
            _NAMED_CONVERSATION, session.id
        ):  # Resumed, its model would think that it still has them.
            deliveries.notify(tx, session.agent_id, "Your reservations ended with your last session.")
    if tx.value("DELETE FROM sessions WHERE id = ? RETURNING conversation", session.id):
        feed.record(tx, "agent", session.agent_id, "went offline")
        subagents.bequeath(tx, session.agent_id)


def leave(tx: Transaction, life: str) -> None:
    """A script that closes its connection is not dead: its next run may finish what it accepted."""
    own = "SELECT id FROM sessions WHERE life = ? AND conversation IS NULL"
    tx.run(f"UPDATE attempts SET session_id = NULL WHERE outcome IS NULL AND session_id IN ({own})", life)
    reap(tx, also=life)


def reap(tx: Transaction, also: str | None = None) -> None:
    """Clear away what dead processes left, and `also` what is held under one live token.

    Nothing waits for this: readers ask `alive` themselves.
    """
    gone = "life IS ? OR NOT alive(life)"
    for session_id, agent_id, life in tx.all(
        f"SELECT id, agent_id, life FROM sessions WHERE {gone} ORDER BY id DESC", also
    ):
        end(tx, Session(session_id, agent_id))
        inbox.give_back(tx, agent_id, life)
    tx.run(f"DELETE FROM waits WHERE {gone}", also)
