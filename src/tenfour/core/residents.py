"""Residents: agents with no terminal, whose host is launched whenever they have mail."""

from tenfour.store.database import Transaction


def is_resident(tx: Transaction, agent_id: str) -> bool:
    return bool(tx.value("SELECT 1 FROM residents WHERE agent_id = ?", agent_id))
