"""Explains to an agent why it is kept out of a file: who has it, why, since when, and how to reach them."""

import json
from collections.abc import Callable

from tenfour.config import durations, limits
from tenfour.core.agents import addresses, identity
from tenfour.core.files import reservations
from tenfour.core.files.reservations import ReservationRow
from tenfour.errors import Conflict
from tenfour.store.database import Transaction
from tenfour.structs import as_json

LISTED_HOLDERS = 100  # In an error's details.

ContactHint = Callable[[str], str]
"""Takes an agent's name, and returns the command or the tool call that sends that agent a message."""


def contact_by_command(name: str) -> str:
    return f"tenfour send @{name} TEXT"


def contact_by_tool(name: str) -> str:
    return f'peer_send_message(target="@{name}", message=...)'


def conflict(tx: Transaction, rows: list[ReservationRow], contact_hint: ContactHint) -> Conflict:
    """Return the error for a caller whom these reservations keep out."""
    return Conflict(describe(tx, rows, contact_hint), **details(tx, rows))


def details(tx: Transaction, rows: list[ReservationRow]) -> dict[str, object]:
    return {"holders": as_json([reservations.as_record(tx, row) for row in rows[:LISTED_HOLDERS]])}


def describe(tx: Transaction, rows: list[ReservationRow], contact_hint: ContactHint) -> str:
    lines = [_describe_one(tx, row, contact_hint) for row in rows[: limits.LISTED_ITEMS]]
    return limits.abridge(lines, total=len(rows))


def _describe_one(tx: Transaction, row: ReservationRow, contact_hint: ContactHint) -> str:
    name = addresses.name_of(tx, row.agent_id)
    if row.wait_id:
        verb = "is queued for"
    elif row.shared:
        verb = "shares a reservation of"
    else:
        verb = "reserved"
    facts = [f"{durations.approximate(tx.now - row.time)} ago"]
    if row.expires:
        facts.append(f"{durations.approximate(row.expires - tx.now)} left")
    if row.reason:
        facts.append(f"their reason: {json.dumps(row.reason, ensure_ascii=False)}")
    else:
        facts.append("no reason given")
    if identity.is_flagged_stuck(tx, row.agent_id):
        facts.append("they seem stuck")
    return f"{name} {verb} {row.display_path} ({'; '.join(facts)}). Reach them with: {contact_hint(name)}"
