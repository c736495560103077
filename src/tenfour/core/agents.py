"""Agents: lasting identities, each with a name, a profile and an inbox."""

import json
from itertools import count

from tenfour.core import addresses, feed, limits, names
from tenfour.core.states import Policy
from tenfour.errors import Conflict, Invalid, Refused
from tenfour.store.database import Transaction

STRICTNESS: tuple[Policy, ...] = ("accept", "hold", "refuse")


def find(tx: Transaction, name: str) -> str | None:
    agent_id: str | None = tx.value("SELECT id FROM agents WHERE name = ?", name)
    return agent_id


def register(tx: Transaction, name: str | None) -> str:
    """The agent of that name, made if it is new. With no name, a new agent under a made-up one."""
    if name and (known := find(tx, name)):
        tx.run("UPDATE agents SET named = 1 WHERE id = ?", known)
        return known
    agent_id = names.new_id()
    chosen = name or next(made for made in map(names.made_up, count()) if not find(tx, made))
    tx.run("INSERT INTO agents (id, name, named) VALUES (?, ?, ?)", agent_id, chosen, name is not None)
    return agent_id


def person(tx: Transaction) -> str:
    """The person is an agent too, at first under their login name."""
    agent_id: str | None = tx.value("SELECT id FROM agents WHERE person")
    if agent_id is None:
        agent_id = register(tx, names.login())
        tx.run("UPDATE agents SET person = 1 WHERE id = ?", agent_id)
    return agent_id


def is_live(tx: Transaction, agent_id: str) -> bool:
    return bool(tx.value("SELECT 1 FROM sessions WHERE agent_id = ? AND alive(life)", agent_id))


def rename(tx: Transaction, agent_id: str, typed: str) -> None:
    name, old = names.checked(typed, "@"), addresses.name_of(tx, agent_id)
    holder = find(tx, name)
    if holder and holder != agent_id:
        if person(tx) in (holder, agent_id):
            raise Refused(f"{name} is taken, and an agent and the person cannot merge. Choose another name.")
        if is_live(tx, holder):
            raise Conflict(f"{name} is live in another session. Choose another name, or end that session.")
        _absorb(tx, agent_id, holder)
    tx.run("UPDATE agents SET name = ?, named = 1 WHERE id = ?", name, agent_id)
    if name != old:
        feed.record(tx, "agent", agent_id, f"is the new name of {old}")
        tx.rings.add(agent_id)


def _absorb(tx: Transaction, heir: str, gone: str) -> None:
    """Move an offline agent's inbox, work, channels and history to the agent that takes its name."""
    tx.run("DELETE FROM sessions WHERE agent_id = ?", gone)
    tx.run(
        """UPDATE messages SET key = NULL WHERE sender_id = ?
           AND key IN (SELECT key FROM messages WHERE sender_id = ? AND key IS NOT NULL)""",
        *(heir, gone),
    )
    references = tx.all(
        """SELECT tables.name, keys."from" FROM sqlite_schema AS tables,
           pragma_foreign_key_list(tables.name) AS keys WHERE keys."table" = 'agents'"""
    )
    for table, column in references:
        tx.run(f"UPDATE OR IGNORE {table} SET {column} = ? WHERE {column} = ?", heir, gone)
        tx.run(f"DELETE FROM {table} WHERE {column} = ?", gone)  # What both had, such as one post.
    policies = tx.column("SELECT policy FROM agents WHERE id IN (?, ?)", heir, gone)
    tx.run(
        """UPDATE agents SET
               role = iif(agents.role = '', gone.role, agents.role),
               capabilities = iif(agents.capabilities = '[]', gone.capabilities, agents.capabilities),
               policy = ?3,
               unread = (SELECT count(*) FROM deliveries WHERE agent_id = ?1 AND settled IS NULL)
           FROM agents AS gone WHERE agents.id = ?1 AND gone.id = ?2""",
        *(heir, gone, max(policies, key=STRICTNESS.index)),
    )
    tx.run("UPDATE sessions SET woken_for = 0 WHERE agent_id = ?", heir)
    tx.run("DELETE FROM agents WHERE id = ?", gone)


def loosens(tx: Transaction, agent_id: str, policy: Policy) -> bool:
    current = tx.value("SELECT policy FROM agents WHERE id = ?", agent_id)
    return STRICTNESS.index(policy) < STRICTNESS.index(current)


def describe(
    tx: Transaction,
    agent_id: str,
    *,
    role: str | None,
    capabilities: list[str] | None,
    status: str | None,
    policy: Policy | None,
) -> None:
    """Change the parts of the profile that are given."""
    if capabilities is not None:
        if len(capabilities) > limits.CAPABILITIES:
            raise Invalid(f"That is over the limit of {limits.CAPABILITIES} capabilities. List fewer.")
        capabilities = sorted({limits.label(word, "capability").lower() for word in capabilities} - {""})
    tx.run(
        """UPDATE agents SET role = coalesce(?, role), capabilities = coalesce(?, capabilities),
           status = coalesce(?, status), policy = coalesce(?, policy) WHERE id = ?""",
        role and limits.label(role, "role"),
        None if capabilities is None else json.dumps(capabilities),
        status and limits.label(status, "status"),
        *(policy, agent_id),
    )
