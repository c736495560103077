"""The words for being kept out of a file: who has it, why, since when, and the call that reaches them."""

import json
from collections.abc import Callable

from tenfour.config.durations import approximate
from tenfour.config.limits import LISTED_ITEMS, abridge
from tenfour.core import presence
from tenfour.core.agents import addresses
from tenfour.core.files import paths, reservations
from tenfour.core.files.reservations import ReservationRow
from tenfour.errors import Conflict
from tenfour.store.database import Transaction
from tenfour.structs import as_json

ContactHint = Callable[[str], str]


def contact_by_command(name: str) -> str:
    return f"tenfour send @{name} TEXT"


def contact_by_tool(name: str) -> str:
    return f'peer_send_message(target="@{name}", message=...)'


def describe(tx: Transaction, reserved: list[ReservationRow], reach: ContactHint) -> str:
    def line(reservation: ReservationRow) -> str:
        name = addresses.name_of(tx, reservation.agent_id)
        verb = (
            "is queued for"
            if reservation.wait_id
            else "shares a reservation of"
            if reservation.shared
            else "reserved"
        )
        facts = [
            f"{approximate(tx.now - reservation.time)} ago",
            reservation.expires and f"{approximate(reservation.expires - tx.now)} left",
            f"their reason: {json.dumps(reservation.reason, ensure_ascii=False)}"
            if reservation.reason
            else "no reason given",
            presence.is_stuck(tx, reservation.agent_id) and "they seem stuck",
        ]
        where = paths.for_display(reservation.path, reservation.root)
        known = "; ".join(fact for fact in facts if fact)
        return f"{name} {verb} {where} ({known}). Reach them with: {reach(name)}"

    return abridge(
        [line(reservation) for reservation in reserved[:LISTED_ITEMS]] + [""] * len(reserved[LISTED_ITEMS:])
    )


def details(tx: Transaction, reserved: list[ReservationRow]) -> dict[str, object]:
    return {"holders": as_json([reservations.as_record(tx, reservation) for reservation in reserved[:100]])}


def conflict(tx: Transaction, reserved: list[ReservationRow], reach: ContactHint) -> Conflict:
    return Conflict(describe(tx, reserved, reach), **details(tx, reserved))
