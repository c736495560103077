"""Residents: agents with no terminal, whose host is launched whenever they have mail."""

from typing import NamedTuple

from tenfour.core import agents, background, deliveries, feed
from tenfour.errors import Conflict
from tenfour.store.database import Transaction

TOPIC = "residents"


class Resident(NamedTuple):
    agent_id: str
    worker: str
    folder: str
    profile: str | None
    conversation: str | None = None
    trouble: str | None = None


def is_resident(tx: Transaction, agent_id: str) -> bool:
    return bool(tx.value("SELECT 1 FROM residents WHERE agent_id = ?", agent_id))


def everyone(tx: Transaction) -> dict[str, Resident]:
    rows = tx.all(f"SELECT {', '.join(Resident._fields)} FROM residents")
    return {row[0]: Resident(*row) for row in rows}


def add(tx: Transaction, name: str, worker: str, folder: str, profile: str | None) -> str:
    """Adding one again changes it. It keeps its conversation if that can still be resumed."""
    agent_id = agents.register(tx, name)
    earlier = everyone(tx).get(agent_id)
    if not earlier and (agents.is_live(tx, agent_id) or agent_id == agents.person(tx)):
        raise Conflict(f"{name} is in use. Choose another name.")
    now = Resident(agent_id, worker, folder, profile)
    now = now._replace(conversation=earlier.conversation) if earlier and earlier[:4] == now[:4] else now
    tx.run("INSERT OR REPLACE INTO residents VALUES (?, ?, ?, ?, ?, ?)", *now)
    deliveries.hold_unallowed(tx, agent_id)
    feed.record(tx, "agent", agent_id, "became a resident")
    tx.rings.add(TOPIC)
    background.call(tx)
    return agent_id


def remove(tx: Transaction, agent_id: str) -> None:
    tx.run("DELETE FROM residents WHERE agent_id = ?", agent_id)
    tx.rings |= {TOPIC, background.TOPIC}


def note_turn(tx: Transaction, before: Resident, conversation: str | None, trouble: str | None) -> None:
    tx.run(
        """UPDATE residents SET conversation = ?, trouble = ?
           WHERE (agent_id, worker, folder) = (?, ?, ?) AND profile IS ?""",
        *(conversation, trouble, *before[:4]),
    )


def rouse(tx: Transaction, agent_id: str) -> None:
    """Mail has come, perhaps after a reboot or `tenfour stop`."""
    if is_resident(tx, agent_id) and not background.pid(tx):
        background.call(tx)
