"""Subagents: each has an address under its parent, and leaves what is open to its parent when it ends."""

from tenfour.core import addresses, agents, deliveries, messages, wakes
from tenfour.store.database import Transaction


def register(tx: Transaction, parent_id: str) -> str:
    parent = addresses.name_of(tx, parent_id)
    number = tx.value("SELECT count(*) + 1 FROM agents WHERE parent_id = ?", parent_id)
    while agents.find(tx, f"{parent}/{number}"):
        number += 1
    agent_id = agents.register(tx, f"{parent}/{number}")
    tx.run("UPDATE agents SET named = 0, parent_id = ? WHERE id = ?", parent_id, agent_id)
    return agent_id


def siblings(tx: Transaction, agent_id: str) -> list[str]:
    return tx.column(
        """SELECT name FROM agents WHERE id != ?1 AND parent_id = (SELECT parent_id FROM agents WHERE id = ?1)
           AND id IN (SELECT agent_id FROM sessions) ORDER BY name""",
        agent_id,
    )


def bequeath(tx: Transaction, child_id: str) -> None:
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
        agents.recount(tx, agent_id)
    wakes.rearm(tx, parent_id)
