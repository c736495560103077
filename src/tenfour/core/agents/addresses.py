"""Addresses: finding the agent or channel that a typed name means."""

from typing import NamedTuple

from tenfour.config import names
from tenfour.core import visibility
from tenfour.core.agents import machines
from tenfour.errors import Invalid, NotFound
from tenfour.store.database import Transaction

# An agent that was never named is forgotten once it has no session and nothing open. Its row stays
# while history refers to it, and resuming its conversation brings it back.
# A remote agent is known only while it is in a linked channel.
IS_KNOWN = """iif(
    agents.machine IS NOT NULL, EXISTS (SELECT 1 FROM members WHERE agent_id = agents.id),
    agents.named OR agents.unread
    OR EXISTS (SELECT 1 FROM sessions WHERE agent_id = agents.id AND alive(life))
    OR agents.id IN (SELECT agent_id FROM attempts WHERE outcome IS NULL)
    OR agents.id IN (SELECT sender_id FROM requests CROSS JOIN messages USING (seq) WHERE ended IS NULL)
)"""


class Address(NamedTuple):
    """An address is an agent or a channel, so exactly one of the two ids is set."""

    label: str
    agent_id: str | None = None
    channel_id: str | None = None


def resolve(tx: Transaction, typed: str) -> Address:
    """Find what `name`, `@name`, `#name` or `name@machine` means, among what the caller may reach."""
    sigil = typed[:1] if typed.startswith(("@", "#")) else ""
    name, _, machine = typed.removeprefix(sigil).partition("@")
    is_remote = machine and sigil != "#"
    name = names.validate(sigil + name if is_remote else typed, sigil, subagent=True)
    if is_remote:
        sigil, key = "@", machines.find(tx, machine)
        if key != machines.own_key(tx):
            name += f"@{machines.label(tx, key)}"
    if sigil == "#":
        visibility.require_channel(tx, name)
    found = tx.all(
        f"""SELECT name, id, NULL FROM agents
            WHERE name = ?1 AND ?2 != '#' AND {IS_KNOWN} AND {visibility.AGENT_IN_REACH}
            UNION ALL SELECT '#' || name, NULL, id FROM channels
            WHERE name = ?1 AND ?2 != '@' AND {visibility.CHANNEL_IN_REACH}""",
        name,
        sigil,
    )
    if len(found) == 2:
        raise Invalid(f"{name} is both an agent and a channel. Write @{name} or '#{name}'.")
    if not found and is_remote and names.is_flow_or_schedule(name):
        raise NotFound(f"{name} is a flow or a schedule, and reads only answers. Post in the channel.")
    if not found:
        raise _not_found(tx, name, sigil)
    return Address(*found[0])


def _not_found(tx: Transaction, name: str, sigil: str) -> NotFound:
    known = sorted(
        tx.column(f"SELECT name FROM agents WHERE {IS_KNOWN} AND {visibility.AGENT_IN_REACH}")
        + visibility.channels_in_reach(tx)
    )
    what = {"@": "agent", "#": "channel", "": "agent or channel"}[sigil]
    namesakes = " or ".join(each for each in known if each.lower().startswith(f"{name.lower()}@"))
    hint = f" Did you mean {namesakes}?" if namesakes else names.suggestion(name, known)
    hint = hint or f" See `tenfour {'channels' if sigil == '#' else 'who'}`."
    if tx.token_id and not sigil:
        hint += " A token reaches only the channels that it names."
    return NotFound(f"There is no {what} named {name}.{hint}")


def is_known(tx: Transaction, agent_id: str) -> bool:
    """Return whether an agent can be addressed, as opposed to forgotten."""
    return bool(tx.value(f"SELECT {IS_KNOWN} FROM agents WHERE id = ?", agent_id))


def of_agent(tx: Transaction, agent_id: str) -> Address:
    name = tx.value("SELECT name FROM agents WHERE id = ?", agent_id)
    if name is None:
        raise NotFound("Another session has taken over this agent's name and inbox. Connect again.")
    return Address(name, agent_id)


def name_of(tx: Transaction, agent_id: str) -> str:
    return of_agent(tx, agent_id).label
