"""Renaming an agent, making it a resident and removing it, with what that does to its mail and its work."""

from tenfour.config import names
from tenfour.core import session_lifecycle
from tenfour.core.agents import addresses, chats, identity, residents, sessions
from tenfour.core.agents.addresses import Address
from tenfour.core.agents.residents import Resident
from tenfour.core.common import daemon_state, feed
from tenfour.core.files import edits, reservations
from tenfour.core.mail import channels, deliveries, messages
from tenfour.errors import Conflict, Refused
from tenfour.store.database import Transaction


def rename(tx: Transaction, agent_id: str, session_id: int | None, typed: str) -> str:
    """Give the caller a name, and return the id of the agent that it is from now on.

    If an offline agent has that name, the caller becomes that agent, with its inbox and its work.
    """
    name, old_name = names.validate(typed, "@"), addresses.name_of(tx, agent_id)
    holder = identity.find(tx, name) or agent_id
    if identity.parent_of(tx, agent_id):
        raise Refused(f"A subagent keeps its address under its parent. Stay {old_name}.")
    if holder == agent_id:
        identity.set_name(tx, agent_id, name)
        identity.mark_named(tx, agent_id)
        feed.record(tx, "agent", agent_id, f"is the new name of {old_name}")
    elif identity.is_live(tx, holder):
        raise Conflict(f"{name} is live in another session. Choose another name, or end that session.")
    elif identity.user(tx) in (holder, agent_id):
        raise Refused(f"{name} is taken, by the user or by an agent that you may not become. Choose another.")
    else:
        _take_over(tx, agent_id, holder, session_id=sessions.main_session(tx, agent_id, session_id))
        feed.record(tx, "agent", holder, f"was taken over by the session of {old_name}")
    identity.rename_subagents(tx, old_name, name)
    return holder


def _take_over(tx: Transaction, old_id: str, new_id: str, *, session_id: int | None) -> None:
    """Move a session to another agent, with all that ends when the session does.

    If the old agent has a chosen name, it stays behind with its inbox. Nobody would come back for a
    generated name, so that agent is merged into the new one.
    """
    session_lifecycle.end_dead(tx)
    if session_id:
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


def add_resident(tx: Transaction, name: str, worker: str, folder: str, profile: str | None) -> str:
    """Make the agent with this name a resident, or change how it is launched. Return its id."""
    agent_id = identity.register(tx, name)
    is_new = not residents.is_resident(tx, agent_id)
    if is_new and (identity.is_live(tx, agent_id) or agent_id == identity.user(tx)):
        raise Conflict(f"{name} is in use. Choose another name.")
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
    reservations.release(tx, reservations.held_by(tx, agent_id), None, "released")
    for channel in channels.joined_by(tx, agent_id):
        channels.leave(tx, agent_id, channel)
    identity.retire(tx, agent_id)
    feed.record(tx, "agent", agent_id, "was removed")
    return not addresses.is_known(tx, agent_id)
