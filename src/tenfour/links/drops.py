"""Counts the input from other machines that was thrown away, by reason, for `tenfour status`."""

from typing import Literal

from tenfour.store.database import Transaction

DropReason = Literal[
    "from a newer Tenfour",
    "malformed",
    "malformed frame",
    "not from the owner",
    "out of order",
    "oversized",
    "oversized frame",
    "replayed",
    "too early",
    "too many streams",
    "too much before a proof",
    "wrong proof",
    "wrongly signed",
]
"""These are stored, and are keys in the JSON of `status`, so they cannot be reworded."""


class Dropped(Exception):
    """An entry or a message from another machine must be thrown away."""

    def __init__(self, reason: DropReason) -> None:
        super().__init__(reason)
        self.reason = reason


def count(tx: Transaction, reason: DropReason) -> None:
    tx.run("INSERT INTO drops VALUES (?, 1) ON CONFLICT DO UPDATE SET count = count + 1", reason)
