"""Removing an agent. Its history stays, and so does its unread mail, for whoever takes its name."""

from tenfour.core import addresses, agents, channels, feed, reservations, residents
from tenfour.core.addresses import Address
from tenfour.errors import Conflict
from tenfour.store.database import Transaction


def remove(tx: Transaction, agent: Address) -> bool:
    """A resident, or an agent that is offline. Returns whether it has nothing open, and so is forgotten."""
    name, agent_id = agent.label, str(agent.agent_id)
    if residents.is_resident(tx, agent_id):
        residents.remove(tx, agent_id)
    elif tx.value("SELECT 1 FROM chats WHERE agent_id = ?", agent_id):
        raise Conflict(f"{name} is a chat. Turn that off first: tenfour chat remove {name}")
    elif agent_id == agents.person(tx):
        raise Conflict(f"{name} is you. For another name: tenfour me --name NAME")
    elif agents.is_live(tx, agent_id):
        raise Conflict(f"{name} is live. End its session or its program first.")
    reservations.drop(tx, reservations.held_within(tx, agent_id, None), None, "released")
    for channel in channels.joined_by(tx, agent_id):
        channels.leave(tx, agent_id, channel)
    agents.retire(tx, agent_id)
    feed.record(tx, "agent", agent_id, "was removed")
    return not addresses.is_remembered(tx, agent_id)
