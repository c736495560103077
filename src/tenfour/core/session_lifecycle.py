from tenfour.core.agents import identity, sessions
from tenfour.core.agents.sessions import Location, Session, main_session, set_location
from tenfour.core.common import feed
from tenfour.core.files import reservations
from tenfour.core.mail import deliveries, messages, notices, outbox
from tenfour.store.database import Transaction


def _reparent(tx: Transaction, child_id: str) -> None:
    """Nobody will ever read as this agent again, so its unread mail, open requests and edits move up."""
    parent_id = tx.value("SELECT parent_id FROM agents WHERE id = ?", child_id)
    if parent_id is None:
        return
    pair, still_open = (parent_id, child_id), "seq IN (SELECT seq FROM requests WHERE ended IS NULL)"
    inherited = f"agent_id = ?2 AND (settled IS NULL OR {still_open})"
    tx.run(f"UPDATE OR IGNORE deliveries SET agent_id = ?1, taken_by = NULL WHERE {inherited}", *pair)
    for seq, state in tx.all(
        "SELECT seq, state FROM deliveries WHERE agent_id = ? AND settled IS NULL", child_id
    ):
        [post] = messages.headers(tx, "seq = ?", seq)
        deliveries.move(tx, seq, post.id, child_id, state, "withdrawn", "it ended, and its parent has a copy")
    tx.run(f"UPDATE messages SET recipient_id = ? WHERE recipient_id = ? AND {still_open}", *pair)
    tx.run(f"UPDATE messages SET sender_id = ?, key = NULL WHERE sender_id = ? AND {still_open}", *pair)
    tx.run("UPDATE OR REPLACE edits SET agent_id = ? WHERE agent_id = ?", *pair)
    tx.run("UPDATE agents SET parent_id = ? WHERE parent_id = ?", *pair)
    for agent_id in pair:
        identity.recount_unread(tx, agent_id)
    sessions.rearm_wake(tx, parent_id)


_NAMED_CONVERSATION = """SELECT named FROM sessions JOIN agents ON agents.id = agent_id
    WHERE sessions.id = ? AND conversation IS NOT NULL"""


def begin_for_script(tx: Transaction, agent_id: str, life: str) -> int:
    """Show a connected script or a waiting command as present. Several may share an agent."""
    outbox.resume_links(tx)
    known: int | None = tx.value("SELECT id FROM sessions WHERE agent_id = ? AND life = ?", agent_id, life)
    return known or tx.insert("INSERT INTO sessions (agent_id, life) VALUES (?, ?)", agent_id, life)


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
    end_dead(tx)
    resumed = tx.value("SELECT agent_id FROM conversations WHERE id = ?", conversation)
    if previous and not _is_free(tx, resumed):
        session = previous
        tx.run("UPDATE sessions SET conversation = ? WHERE id = ?", conversation, session.id)
    else:
        if previous:
            end(tx, previous)
        named = identity.register(tx, wanted) if wanted and not _is_free(tx, resumed) else None
        seated = None if wanted else tx.value("SELECT id FROM agents WHERE seat = ?", seat)
        free = (agent_id for agent_id in (resumed, named, seated) if _is_free(tx, agent_id))
        session = _open(tx, next(free, None) or identity.register(tx, None), life, conversation)
    if seat:
        tx.run("UPDATE agents SET seat = NULL WHERE seat = ?", seat)
        tx.run("UPDATE agents SET seat = ? WHERE id = ?", seat, session.agent_id)
    tx.run("INSERT OR IGNORE INTO conversations VALUES (?, ?)", conversation, session.agent_id)
    return session


def _is_free(tx: Transaction, agent_id: str | None) -> bool:
    return agent_id is not None and agent_id != identity.user(tx) and not main_session(tx, agent_id)


def begin_as(
    tx: Transaction, life: str, conversation: str, agent_id: str, previous: Session | None
) -> Session:
    """Bind a conversation to a given agent or, while another conversation has that, to a subagent of it."""
    if previous and (
        previous.agent_id == agent_id
        or (agent_id in identity.lineage(tx, previous.agent_id) and main_session(tx, agent_id))
    ):
        tx.run("UPDATE sessions SET conversation = ? WHERE id = ?", conversation, previous.id)
        return previous
    end_dead(tx)
    if previous:
        end(tx, previous)
    if main_session(tx, agent_id):
        return begin_subagent(tx, life, conversation, agent_id)
    return _open(tx, agent_id, life, conversation)


def begin_subagent(tx: Transaction, life: str, conversation: str, parent_id: str) -> Session:
    return _open(tx, identity.register_subagent(tx, parent_id), life, conversation)


def _open(tx: Transaction, agent_id: str, life: str, conversation: str) -> Session:
    feed.record(tx, "agent", agent_id, "joined")
    outbox.resume_links(tx)
    insert = "INSERT INTO sessions (agent_id, life, conversation) VALUES (?, ?, ?)"
    return Session(tx.insert(insert, agent_id, life, conversation), agent_id)


def update(
    tx: Transaction,
    session: Session,
    place: Location,
    *,
    working: bool,
    wakeable: bool,
    unguarded: bool,
    skips_approvals: bool,
) -> None:
    if (
        tx.run(
            "UPDATE sessions SET skips_approvals = ?1 WHERE id = ?2 AND skips_approvals != ?1",
            skips_approvals,
            session.id,
        )
        and skips_approvals
    ):
        deliveries.hold_unallowed(tx, session.agent_id)
    tx.run(
        # A wake that could not be made is tried again once the session can be woken.
        """UPDATE sessions SET working = ?, woken_for = iif(wakeable, woken_for, 0), wakeable = ?,
           unguarded = ? WHERE id = ?""",
        working,
        wakeable,
        unguarded,
        session.id,
    )
    if not working:
        tx.run("DELETE FROM tool_calls WHERE session_id = ?", session.id)
    set_location(tx, session.agent_id, place)
    identity.mark_seen(tx, session.agent_id)
    tx.notify(session.agent_id)


def end(tx: Transaction, session: Session) -> None:
    if tx.run("DELETE FROM reservations WHERE session_id = ?", session.id):
        feed.record(tx, "reservation", session.agent_id, "let go of all its reservations")
        tx.notify(reservations.TOPIC)
        if tx.value(
            _NAMED_CONVERSATION, session.id
        ):  # Resumed, its model would think that it still has them.
            notices.send(tx, session.agent_id, "Your reservations ended with your last session.")
    if tx.value("DELETE FROM sessions WHERE id = ? RETURNING conversation", session.id):
        feed.record(tx, "agent", session.agent_id, "went offline")
        _reparent(tx, session.agent_id)


def disconnect(tx: Transaction, life: str) -> None:
    """A script that closes its connection is not dead: its next run may finish what it accepted."""
    own = "SELECT id FROM sessions WHERE life = ? AND conversation IS NULL"
    tx.run(f"UPDATE attempts SET session_id = NULL WHERE outcome IS NULL AND session_id IN ({own})", life)
    end_dead(tx, also=life)


def end_dead(tx: Transaction, also: str | None = None) -> None:
    """Clear away what dead processes left, and `also` what is held under one live token.

    Nothing waits for this: readers ask `alive` themselves.
    """
    gone = "life IS ? OR NOT alive(life)"
    for session_id, agent_id, life in tx.all(
        f"SELECT id, agent_id, life FROM sessions WHERE {gone} ORDER BY id DESC", also
    ):
        end(tx, Session(session_id, agent_id))
        deliveries.release(tx, agent_id, life)
    tx.run(f"DELETE FROM waits WHERE {gone}", also)
