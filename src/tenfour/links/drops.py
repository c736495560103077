"""Counts of what came from other machines and was thrown away."""

from tenfour.store.database import Transaction


class Dropped(Exception):
    """Its one argument is the reason under which it is counted."""


def count(tx: Transaction, reason: str) -> None:
    tx.run("INSERT INTO drops VALUES (?, 1) ON CONFLICT DO UPDATE SET count = count + 1", reason)
