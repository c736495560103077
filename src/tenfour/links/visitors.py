"""Between the way an entry names an agent, and this machine's row for it."""

from tenfour.core import agents, machines
from tenfour.links.news import Who
from tenfour.store.database import Transaction


def describe(tx: Transaction, agent_id: str) -> Who:
    """As its own machine knows it."""
    name = tx.value("SELECT name FROM agents WHERE id = ?", agent_id)
    return Who(id=agent_id.partition("@")[0], name=name.partition("@")[0])


def here(tx: Transaction, who: Who) -> str | None:
    """An agent of this machine."""
    agent_id: str | None = tx.value("SELECT id FROM agents WHERE id = ?", who.id)
    return agent_id


def receive(tx: Transaction, machine: str, who: Who) -> str:
    """An agent of a known machine, which is listed from now on if it is new."""
    if machine == machines.own(tx):  # A restored home gets back what it wrote, perhaps as a later agent.
        return here(tx, who) or agents.register(tx, who.name)
    agent_id = f"{who.id}@{machine}"
    if not tx.value("SELECT 1 FROM agents WHERE id = ?", agent_id):
        name = f"{who.name}@{machines.label(tx, machine)}"
        tx.run(
            "INSERT INTO agents (id, name, named, machine, seen) VALUES (?, ?, 0, ?, ?)",
            *(agent_id, _aside(agent_id, name) if agents.find(tx, name) else name, machine, tx.now),
        )
    return agent_id


def rename(tx: Transaction, agent_id: str, name: str) -> None:
    """Its machine says that the name is now this agent's, so whoever had it steps aside."""
    name = f"{name}@{machines.label(tx, str(machines.of(agent_id)))}"
    if (holder := agents.find(tx, name)) not in (None, agent_id):
        tx.run("UPDATE agents SET name = ? WHERE id = ?", _aside(str(holder), name), holder)
    tx.run("UPDATE agents SET name = ?1 WHERE id = ?2 AND name != ?1 COLLATE BINARY", name, agent_id)


def _aside(agent_id: str, name: str) -> str:
    bare, _, label = name.partition("@")
    return f"{bare.replace('/', '.')[:50]}.{agent_id.partition('@')[0]}@{label}"
