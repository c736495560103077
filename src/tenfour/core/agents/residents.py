"""Residents: agents with no terminal, whose host the daemon launches whenever they have mail."""

from typing import NamedTuple

from tenfour.core.home_wide import daemon_state
from tenfour.store.database import Transaction

TOPIC = "residents"


class Resident(NamedTuple):
    agent_id: str
    worker: str
    folder: str
    profile: str | None
    conversation: str | None = None
    trouble: str | None = None
    """This says why its last launch failed."""


def is_resident(tx: Transaction, agent_id: str) -> bool:
    return bool(tx.value("SELECT 1 FROM residents WHERE agent_id = ?", agent_id))


def list_all(tx: Transaction) -> dict[str, Resident]:
    """Return every resident, by its agent's id."""
    rows = tx.all(f"SELECT {', '.join(Resident._fields)} FROM residents")
    return {row[0]: Resident(*row) for row in rows}


def save(tx: Transaction, resident: Resident) -> None:
    """Add or change a resident. It keeps its conversation if it is still launched in the same way."""
    earlier = list_all(tx).get(resident.agent_id)
    if earlier and _launch_of(earlier) == _launch_of(resident):
        resident = resident._replace(conversation=earlier.conversation)
    tx.run("INSERT OR REPLACE INTO residents VALUES (?, ?, ?, ?, ?, ?)", *resident)
    tx.notify(TOPIC)


def remove(tx: Transaction, agent_id: str) -> None:
    tx.run("DELETE FROM residents WHERE agent_id = ?", agent_id)
    tx.notify(TOPIC, daemon_state.TOPIC)


def record_turn(tx: Transaction, before: Resident, conversation: str | None, trouble: str | None) -> None:
    """Store how a launch went, unless the resident was changed while it ran."""
    tx.run(
        """UPDATE residents SET conversation = ?, trouble = ?
           WHERE (agent_id, worker, folder) = (?, ?, ?) AND profile IS ?""",
        conversation,
        trouble,
        before.agent_id,
        *_launch_of(before),
    )


def ensure_daemon(tx: Transaction, agent_id: str) -> None:
    """Start the daemon if this agent is a resident. Its mail may come after a reboot or `tenfour stop`."""
    if is_resident(tx, agent_id) and not daemon_state.pid(tx):
        daemon_state.request(tx)


def _launch_of(resident: Resident) -> tuple[str, str, str | None]:
    return resident.worker, resident.folder, resident.profile
