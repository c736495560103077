"""Beginning, updating and ending a session, with what that does to mail, requests and files."""

from tenfour.core.agents import identity, sessions
from tenfour.core.agents.sessions import Location, Session
from tenfour.core.common import feed
from tenfour.core.files import edits, reservations, tool_calls
from tenfour.core.mail import deliveries, messages, notices, outbox
from tenfour.core.requests import attempts, waits
from tenfour.store.database import Transaction


def begin_for_script(tx: Transaction, agent_id: str, process_token: str) -> int:
    """Show a connected script or a waiting command as online. Several may share an agent."""
    outbox.resume_links(tx)
    known = sessions.of_process(tx, agent_id, process_token)
    return known or sessions.add(tx, agent_id, process_token, None).id


def begin(
    tx: Transaction,
    process_token: str,
    conversation: str,
    *,
    previous: Session | None = None,
    wanted: str | None = None,
    seat: str | None = None,
) -> Session:
    """Begin a session for a host's conversation, as the first of these agents that no other conversation has.

    1. The agent that the conversation had before, if it is resumed.
    2. The agent of the `previous` session in this window, after a new conversation or a branch.
    3. The agent with the name that was `wanted` at launch.
    4. The agent that was last in this `seat`, after a restart in the same terminal and folder.
    5. A new agent.
    """
    end_dead(tx)
    resumed = sessions.agent_of_conversation(tx, conversation)
    if previous and not _is_free(tx, resumed):
        session = previous
        sessions.set_conversation(tx, session.id, conversation)
    else:
        if previous:
            end(tx, previous)
        named = identity.register(tx, wanted) if wanted and not _is_free(tx, resumed) else None
        seated = None if wanted else identity.in_seat(tx, seat)
        free = (agent_id for agent_id in (resumed, named, seated) if _is_free(tx, agent_id))
        session = _open(tx, next(free, None) or identity.register(tx, None), process_token, conversation)
    if seat:
        identity.set_seat(tx, session.agent_id, seat)
    sessions.remember_conversation(tx, conversation, session.agent_id)
    return session


def _is_free(tx: Transaction, agent_id: str | None) -> bool:
    return agent_id is not None and agent_id != identity.user(tx) and not sessions.main_session(tx, agent_id)


def begin_as(
    tx: Transaction, process_token: str, conversation: str, agent_id: str, previous: Session | None
) -> Session:
    """Begin a session as a given agent or, while another conversation has that agent, as a subagent of it."""
    if previous and (
        previous.agent_id == agent_id
        or (agent_id in identity.lineage(tx, previous.agent_id) and sessions.main_session(tx, agent_id))
    ):
        sessions.set_conversation(tx, previous.id, conversation)
        return previous
    end_dead(tx)
    if previous:
        end(tx, previous)
    if sessions.main_session(tx, agent_id):
        return begin_subagent(tx, process_token, conversation, agent_id)
    return _open(tx, agent_id, process_token, conversation)


def begin_subagent(tx: Transaction, process_token: str, conversation: str, parent_id: str) -> Session:
    return _open(tx, identity.register_subagent(tx, parent_id), process_token, conversation)


def _open(tx: Transaction, agent_id: str, process_token: str, conversation: str) -> Session:
    feed.record(tx, "agent", agent_id, "joined")
    outbox.resume_links(tx)
    return sessions.add(tx, agent_id, process_token, conversation)


def update(
    tx: Transaction,
    session: Session,
    location: Location,
    *,
    working: bool,
    wakeable: bool,
    unguarded: bool,
    skips_approvals: bool,
) -> None:
    """Store what a host reports about a session. If it now skips approvals, unallowed mail is held."""
    if sessions.set_skips_approvals(tx, session.id, skips_approvals) and skips_approvals:
        deliveries.hold_unallowed(tx, session.agent_id)
    sessions.set_state(tx, session.id, working=working, wakeable=wakeable, unguarded=unguarded)
    if not working:
        tool_calls.end_all(tx, session.id)
    sessions.set_location(tx, session.agent_id, location)
    identity.mark_seen(tx, session.agent_id)
    tx.notify(session.agent_id)


def end(tx: Transaction, session: Session) -> None:
    """End a session and release its reservations. A subagent leaves what is open to its parent."""
    had_reservations = reservations.release_for_session(tx, session.id, session.agent_id)
    if had_reservations and sessions.is_named_conversation(tx, session.id):
        # If the conversation is resumed, its model would think that it still has them.
        notices.send(tx, session.agent_id, "Your reservations ended with your last session.")
    if sessions.delete(tx, session.id):
        feed.record(tx, "agent", session.agent_id, "went offline")
        if parent_id := identity.parent_of(tx, session.agent_id):
            _reparent(tx, session.agent_id, parent_id)


def _reparent(tx: Transaction, child_id: str, parent_id: str) -> None:
    """Give a subagent's unread mail, open requests, edits and own subagents to its parent."""
    deliveries.move_to_parent(tx, child_id, parent_id)
    messages.move_open_requests(tx, child_id, parent_id)
    edits.transfer(tx, child_id, parent_id)
    identity.move_subagents(tx, child_id, parent_id)
    sessions.rearm_wake(tx, parent_id)


def disconnect(tx: Transaction, process_token: str) -> None:
    """End the sessions of a process that closes its connection.

    A script keeps the requests that it accepted, because its next run may finish them.
    """
    attempts.detach_from_scripts(tx, process_token)
    end_dead(tx, also=process_token)


def end_dead(tx: Transaction, also: str | None = None) -> None:
    """End the sessions and waits of dead processes, and those of the live process token `also`.

    Nothing depends on when this runs, because every query asks `alive` for itself.
    """
    for session, process_token in sessions.list_dead(tx, also):
        end(tx, session)
        deliveries.release(tx, session.agent_id, process_token)
    waits.delete_dead(tx, also)
