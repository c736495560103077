"""Residents: agents with no terminal, whose host is launched whenever they have mail."""

from typing import NamedTuple

from tenfour.core.common import daemon_state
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


def list_all(tx: Transaction) -> dict[str, Resident]:
    rows = tx.all(f"SELECT {', '.join(Resident._fields)} FROM residents")
    return {row[0]: Resident(*row) for row in rows}


def remove(tx: Transaction, agent_id: str) -> None:
    tx.run("DELETE FROM residents WHERE agent_id = ?", agent_id)
    tx.notify(TOPIC, daemon_state.TOPIC)


def record_turn(tx: Transaction, before: Resident, conversation: str | None, trouble: str | None) -> None:
    tx.run(
        """UPDATE residents SET conversation = ?, trouble = ?
           WHERE (agent_id, worker, folder) = (?, ?, ?) AND profile IS ?""",
        conversation,
        trouble,
        *before[:4],
    )


def ensure_daemon(tx: Transaction, agent_id: str) -> None:
    """Mail has come, perhaps after a reboot or `tenfour stop`."""
    if is_resident(tx, agent_id) and not daemon_state.pid(tx):
        daemon_state.request(tx)
