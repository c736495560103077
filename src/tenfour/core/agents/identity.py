"""Agents: lasting identities, each with a name, a profile and an inbox.

Subagents: each has an address under its parent, and leaves what is open to its parent when it ends.
"""

import json
from itertools import count

from tenfour.config import limits, names
from tenfour.core.agents import addresses
from tenfour.core.common.states import Policy
from tenfour.errors import Invalid
from tenfour.store.database import Transaction

POLICIES_BY_STRICTNESS: tuple[Policy, ...] = ("accept", "hold", "refuse")


def find(tx: Transaction, name: str) -> str | None:
    agent_id: str | None = tx.value("SELECT id FROM agents WHERE name = ?", name)
    return agent_id


def register(tx: Transaction, name: str | None) -> str:
    """The agent of that name, made if it is new. With no name, a new agent under a made-up one."""
    if name and (known := find(tx, name)):
        tx.run("UPDATE agents SET named = 1 WHERE id = ?", known)
        return known
    agent_id = names.new_id()
    chosen = name or next(made for made in map(names.generate, count()) if not find(tx, made))
    tx.run("INSERT INTO agents (id, name, named) VALUES (?, ?, ?)", agent_id, chosen, name is not None)
    return agent_id


def retire(tx: Transaction, agent_id: str) -> None:
    """Like one that was never named, it is forgotten once it has nothing open."""
    tx.run("UPDATE agents SET named = 0, watched = NULL, stuck = 0 WHERE id = ?", agent_id)


def launch_depth(tx: Transaction, agent_id: str) -> int:
    return max(int(tx.value("SELECT depth FROM agents WHERE id = ?", each)) for each in lineage(tx, agent_id))


def user(tx: Transaction) -> str:
    """The person is an agent too, at first under their login name."""
    agent_id: str | None = tx.value("SELECT id FROM agents WHERE person")
    if agent_id is None:
        agent_id = register(tx, names.login_name())
        tx.run("UPDATE agents SET person = 1 WHERE id = ?", agent_id)
    return agent_id


def is_live(tx: Transaction, agent_id: str) -> bool:
    return bool(tx.value("SELECT 1 FROM sessions WHERE agent_id = ? AND alive(life)", agent_id))


def lineage(tx: Transaction, agent_id: str) -> list[str]:
    """The agent and, if it is a subagent, those above it."""
    line = [agent_id]
    while (
        parent_id := tx.value("SELECT parent_id FROM agents WHERE id = ?", line[-1])
    ) and parent_id not in line:
        line.append(parent_id)
    return line


def mark_seen(tx: Transaction, agent_id: str) -> None:
    tx.run(
        "UPDATE agents SET seen = ?1, watched = iif(watched OR stuck, ?1, NULL), stuck = 0 WHERE id = ?2",
        tx.now,
        agent_id,
    )


def mark_progress(tx: Transaction, agent_id: str) -> None:
    """It took on work, or reported on some. Silence from here on may earn it one nudge."""
    tx.run("UPDATE agents SET seen = ?1, watched = ?1, stuck = 0, nudged = 0 WHERE id = ?2", tx.now, agent_id)


def recount_unread(tx: Transaction, agent_id: str) -> None:
    tx.run(
        """UPDATE agents SET (unread, unread_bytes) = (
               SELECT count(*), coalesce(sum(octet_length(body)), 0) FROM deliveries JOIN messages USING (seq)
               WHERE agent_id = ?1 AND settled IS NULL
           ) WHERE id = ?1""",
        agent_id,
    )


def is_looser_policy(tx: Transaction, agent_id: str, policy: Policy) -> bool:
    current = tx.value("SELECT policy FROM agents WHERE id = ?", agent_id)
    return POLICIES_BY_STRICTNESS.index(policy) < POLICIES_BY_STRICTNESS.index(current)


def update_profile(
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
        words = ",".join(capabilities).split(",")
        capabilities = sorted({limits.validate_label(word.lower(), "capability") for word in words} - {""})
        if len(capabilities) > limits.CAPABILITIES:
            raise Invalid(f"That is over the limit of {limits.CAPABILITIES} capabilities. List fewer.")
    tx.run(
        """UPDATE agents SET role = coalesce(?, role), capabilities = coalesce(?, capabilities),
           status = coalesce(?, status), policy = coalesce(?, policy) WHERE id = ?""",
        role and limits.validate_label(role, "role"),
        None if capabilities is None else json.dumps(capabilities),
        status and limits.validate_label(status, "status"),
        policy,
        agent_id,
    )


def register_subagent(tx: Transaction, parent_id: str) -> str:
    parent = addresses.name_of(tx, parent_id)
    number = tx.value("SELECT count(*) + 1 FROM agents WHERE parent_id = ?", parent_id)
    while find(tx, f"{parent}/{number}"):
        number += 1
    agent_id = register(tx, f"{parent}/{number}")
    tx.run("UPDATE agents SET named = 0, parent_id = ? WHERE id = ?", parent_id, agent_id)
    return agent_id


def siblings(tx: Transaction, agent_id: str) -> list[str]:
    return tx.column(
        """SELECT name FROM agents WHERE id != ?1 AND parent_id = (SELECT parent_id FROM agents WHERE id = ?1)
           AND id IN (SELECT agent_id FROM sessions) ORDER BY name""",
        agent_id,
    )
