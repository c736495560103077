"""How sessions begin and end, and how agents are renamed and removed.

Each of these changes an agent's mail, requests and files too, so this module sits above those packages.
"""

from tenfour.config import names
from tenfour.core import feed, visibility
from tenfour.core.agents import activity, addresses, chats, identity, residents, sessions
from tenfour.core.agents.addresses import Address
from tenfour.core.agents.residents import Resident
from tenfour.core.agents.sessions import Location, Session
from tenfour.core.files import edits, reservations
from tenfour.core.home_wide import daemon_state
from tenfour.core.mail import channels, deliveries, messages, notices, outbox
from tenfour.core.projects import project_lookup
from tenfour.core.projects.project_lookup import Project
from tenfour.core.requests import permission_requests, request_owners, wait_graph
from tenfour.errors import Conflict, Refused
from tenfour.store.database import Transaction

# Sessions


def begin_script_session(tx: Transaction, agent_id: str, process_token: str) -> int:
    """Show a connected script or a waiting command as online. Several may share an agent."""
    outbox.resume_links(tx)
    known = sessions.of_process(tx, agent_id, process_token)
    return known or sessions.add(tx, agent_id, process_token, None).id


def begin_session(
    tx: Transaction,
    process_token: str,
    conversation: str,
    *,
    previous: Session | None = None,
    wanted: str | None = None,
    seat: str | None = None,
    project: Project | None = None,
) -> Session:
    """Begin a session for a host's conversation, as the first of these agents that no other conversation has.

    1. The agent that the conversation had before, if it is resumed.
    2. The agent of the `previous` session in this window, after a new conversation or a branch.
    3. The agent with the name that was `wanted` at launch, within the `project` where it runs.
    4. The agent that was last in this `seat`, after a restart in the same terminal and folder.
    5. A new agent.
    """
    end_dead_sessions(tx)
    resumed = sessions.agent_of_conversation(tx, conversation)
    if previous and not _is_free(tx, resumed):
        session = previous
        sessions.set_conversation(tx, session.id, conversation)
    else:
        if previous:
            end_session(tx, previous)
        named = None
        if wanted and not _is_free(tx, resumed):
            identity.confine_if_busy_elsewhere(tx, wanted, project)
            named = identity.register(tx, wanted, project)
        seated = None if wanted else identity.in_seat(tx, seat)
        free = (agent_id for agent_id in (resumed, named, seated) if _is_free(tx, agent_id))
        session = _open_session(
            tx, next(free, None) or identity.register(tx, None), process_token, conversation
        )
    if seat:
        identity.set_seat(tx, session.agent_id, seat)
    sessions.remember_conversation(tx, conversation, session.agent_id)
    return session


def _is_free(tx: Transaction, agent_id: str | None) -> bool:
    return agent_id is not None and agent_id != identity.user(tx) and not sessions.main_session(tx, agent_id)


def begin_session_as(
    tx: Transaction, process_token: str, conversation: str, *, agent_id: str, previous: Session | None
) -> Session:
    """Begin a session as a given agent or, while another conversation has that agent, as a subagent of it."""
    if previous and (
        previous.agent_id == agent_id
        or (agent_id in identity.lineage(tx, previous.agent_id) and sessions.main_session(tx, agent_id))
    ):
        sessions.set_conversation(tx, previous.id, conversation)
        return previous
    end_dead_sessions(tx)
    if previous:
        end_session(tx, previous)
    if sessions.main_session(tx, agent_id):
        return begin_subagent_session(tx, process_token, conversation, agent_id)
    return _open_session(tx, agent_id, process_token, conversation)


def begin_subagent_session(tx: Transaction, process_token: str, conversation: str, parent_id: str) -> Session:
    return _open_session(tx, identity.register_subagent(tx, parent_id), process_token, conversation)


def _open_session(tx: Transaction, agent_id: str, process_token: str, conversation: str) -> Session:
    _clear_unallowed_role(tx, agent_id)
    feed.record(tx, "agent", agent_id, "joined")
    outbox.resume_links(tx)
    return sessions.add(tx, agent_id, process_token, conversation)


def update_session(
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
        edits.end_tool_calls(tx, session.id)
        activity.close(tx, session.id)
    sessions.set_location(tx, session.agent_id, location)
    identity.mark_seen(tx, session.agent_id)
    tx.notify(session.agent_id)


def end_session(tx: Transaction, session: Session) -> None:
    """End a session and release its reservations. A subagent leaves what is open to its parent."""
    permission_requests.close_all(tx, session)
    had_reservations = reservations.release_for_session(tx, session.id, session.agent_id)
    if had_reservations and sessions.is_named_conversation(tx, session.id):
        # If the conversation is resumed, its model would think that it still has them.
        notices.send(tx, session.agent_id, "Your reservations ended with your last session.")
    if sessions.delete(tx, session.id):
        edits.record_exit(tx, session.agent_id)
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
    request_owners.detach_from_scripts(tx, process_token)
    end_dead_sessions(tx, also=process_token)


def end_dead_sessions(tx: Transaction, also: str | None = None) -> None:
    """End the sessions and waits of dead processes, and those of the live process token `also`.

    Nothing depends on when this runs, because every query asks `alive` for itself.
    """
    for session, process_token in sessions.list_dead(tx, also):
        end_session(tx, session)
        deliveries.release(tx, session.agent_id, process_token)
        if process_token != also and identity.is_flagged_stuck(tx, session.agent_id):
            # It is offline, and counts as stuck again only if it goes on holding work.
            identity.settle_silence(tx, session.agent_id, is_stuck=False, keep_watching=True)
    wait_graph.delete_dead(tx, also)


# Agents


def rename(tx: Transaction, agent_id: str, session_id: int | None, typed: str) -> str:
    """Give the caller a name, and return the id of the agent that it is from now on.

    If an offline agent of its project has that name, the caller becomes it, with its inbox and its work.
    """
    name, old_name = names.validate(typed, "@"), addresses.name_of(tx, agent_id)
    project = None if agent_id == identity.user(tx) else identity.project_for_name(tx, agent_id)
    identity.confine_if_busy_elsewhere(tx, name, project)
    holder = identity.find_within(tx, name, project) or agent_id
    if identity.parent_of(tx, agent_id):
        raise Refused(f"A subagent keeps its address under its parent. Stay {old_name}.")
    if holder == agent_id:
        identity.give_name(tx, agent_id, name, project)
        feed.record(tx, "agent", agent_id, f"is the new name of {old_name}")
    elif identity.is_live(tx, holder):
        raise Conflict(f"{name} is live in another session. Choose another name, or end that session.")
    elif identity.user(tx) in (holder, agent_id):
        raise Refused(f"{name} is taken, by the user or by an agent that you may not become. Choose another.")
    else:
        _take_over(tx, agent_id, holder, session_id=sessions.main_session(tx, agent_id, session_id))
        feed.record(tx, "agent", holder, f"was taken over by the session of {old_name}")
    identity.rename_subagents(tx, old_name, addresses.name_of(tx, holder))
    return holder


def _take_over(tx: Transaction, old_id: str, new_id: str, *, session_id: int | None) -> None:
    """Move a session to another agent, with all that ends when the session does.

    If the old agent has a chosen name, it stays behind with its inbox. Nobody would come back for a
    generated name, so that agent is merged into the new one.
    """
    end_dead_sessions(tx)
    if session_id:
        _clear_unallowed_role(tx, new_id)
        sessions.move(tx, session_id, new_id)
        reservations.move_session(tx, session_id, new_id)
        edits.transfer(tx, old_id, new_id)
        identity.move_subagents(tx, old_id, new_id)
        identity.move_location(tx, old_id, new_id)
    identity.mark_named(tx, new_id)
    if not identity.is_named(tx, old_id):
        messages.clear_keys_of(tx, old_id)  # The two agents may have used the same key.
        identity.merge(tx, old_id, into=new_id)
    deliveries.hold_unallowed(tx, new_id)
    sessions.rearm_wake(tx, new_id)


def add_resident(tx: Transaction, name: str, *, worker: str, folder: str, profile: str | None) -> str:
    """Make the agent with this name a resident, or change how it is launched. Return its id."""
    agent_id = identity.register(tx, name, project_lookup.find(tx, folder))
    is_new = not residents.is_resident(tx, agent_id)
    if is_new and (identity.is_live(tx, agent_id) or agent_id == identity.user(tx)):
        raise Conflict(f"{name} is in use. Choose another name.")
    _clear_unallowed_role(tx, agent_id)
    residents.save(tx, Resident(agent_id, worker=worker, folder=folder, profile=profile))
    deliveries.hold_unallowed(tx, agent_id)
    feed.record(tx, "agent", agent_id, "became a resident")
    daemon_state.request(tx)
    return agent_id


def remove(tx: Transaction, agent: Address) -> bool:
    """Remove a resident or an offline agent. Return whether it has nothing open, and so is forgotten.

    Its history stays, and so does its unread mail, for whoever takes its name.
    """
    name, agent_id = agent.label, str(agent.agent_id)
    if residents.is_resident(tx, agent_id):
        residents.remove(tx, agent_id)
    elif chats.is_chat(tx, agent_id):
        raise Conflict(f"{name} is a chat. Turn that off first: tenfour chat remove {name}")
    elif agent_id == identity.user(tx):
        raise Conflict(f"{name} is you. For another name: tenfour me --name NAME")
    elif identity.is_live(tx, agent_id):
        raise Conflict(f"{name} is live. End its session or its program first.")
    request_owners.return_to_board(tx, agent_id)
    reservations.release(tx, reservations.held_by(tx, agent_id), None, "released")
    for channel in channels.joined_by(tx, agent_id):
        channels.leave(tx, agent_id, channel)
    identity.retire(tx, agent_id)
    feed.record(tx, "agent", agent_id, "was removed")
    return not addresses.is_known(tx, agent_id)


# What a token that is not allowed has written


def is_told_its_role(tx: Transaction, agent_id: str) -> bool:
    """Return whether a model on this machine is told the agent's role. Only an allowed token may set that."""
    return residents.is_resident(tx, agent_id) or sessions.has_conversation(tx, agent_id)


def _clear_unallowed_role(tx: Transaction, agent_id: str) -> None:
    """Clear the role if a token that is not allowed can have set it, as before a model takes the agent."""
    role = identity.profile(tx, agent_id).role
    if role and not is_told_its_role(tx, agent_id) and visibility.is_unallowed(tx, agent_id):
        identity.update_profile(tx, agent_id, role="", capabilities=None, status=None, policy=None)


def clear_unallowed_text(tx: Transaction, agent_id: str) -> None:
    """Clear what an agent's unallowed token can have written. Once that is revoked, nothing would hide it."""
    _clear_unallowed_role(tx, agent_id)
    identity.update_profile(tx, agent_id, role=None, capabilities=None, status="", policy=None)
    reservations.clear_reasons(tx, agent_id)
