"""Counts what other machines sent and this one threw away, by reason."""

from typing import Literal

from tenfour.store.database import Transaction

DropReason = Literal[
    "newer_version",
    "malformed",
    "malformed_frame",
    "not_from_owner",
    "out_of_order",
    "oversized",
    "oversized_frame",
    "replayed",
    "too_early",
    "too_many_streams",
    "too_much_before_proof",
    "wrong_proof",
    "wrongly_signed",
]

_STATUS_KEYS: dict[DropReason, str] = {
    "newer_version": "from a newer Tenfour",
    "malformed": "malformed",
    "malformed_frame": "malformed frame",
    "not_from_owner": "not from the owner",
    "out_of_order": "out of order",
    "oversized": "oversized",
    "oversized_frame": "oversized frame",
    "replayed": "replayed",
    "too_early": "too early",
    "too_many_streams": "too many streams",
    "too_much_before_proof": "too much before a proof",
    "wrong_proof": "wrong proof",
    "wrongly_signed": "wrongly signed",
}
"""What `status` calls each reason. Programs read these in its JSON."""


def count(tx: Transaction, reason: DropReason) -> None:
    tx.run("INSERT INTO drops VALUES (?, 1) ON CONFLICT DO UPDATE SET count = count + 1", reason)


def for_status(tx: Transaction) -> dict[str, int]:
    rows = tx.all("SELECT reason, count FROM drops")
    return dict(sorted((_STATUS_KEYS[reason], number) for reason, number in rows))
