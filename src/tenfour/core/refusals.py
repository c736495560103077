"""The words for being kept out of a file: who has it, why, since when, and the call that reaches them."""

import json
from collections.abc import Callable

from tenfour.core import addresses, paths, presence, reservations
from tenfour.core.reservations import Lease
from tenfour.core.structs import as_json
from tenfour.errors import Conflict
from tenfour.store.database import Transaction

LISTED = 5

Reach = Callable[[str], str]


def by_command(name: str) -> str:
    return f"tenfour send @{name} TEXT"


def by_tool(name: str) -> str:
    return f'peer_send_message(target="@{name}", message=...)'


def span(seconds: float) -> str:
    for unit, size in (("d", 86_400), ("h", 3_600), ("min", 60)):
        if seconds >= 2 * size:
            return f"{seconds // size:.0f} {unit}"
    return f"{max(seconds, 0):.0f} s"


def listed(lines: list[str], separator: str = "\n") -> str:
    more = [f"and {len(lines) - LISTED} more"] if lines[LISTED:] else []
    return separator.join(lines[:LISTED] + more)


def describe(tx: Transaction, leases: list[Lease], reach: Reach) -> str:
    def line(lease: Lease) -> str:
        name = addresses.name_of(tx, lease.agent_id)
        verb = "is queued for" if lease.wait_id else "shares a reservation of" if lease.shared else "reserved"
        facts = [
            f"{span(tx.now - lease.time)} ago",
            lease.expires and f"{span(lease.expires - tx.now)} left",
            f"their reason: {json.dumps(lease.reason, ensure_ascii=False)}"
            if lease.reason
            else "no reason given",
            presence.is_stuck(tx, lease.agent_id) and "they seem stuck",
        ]
        where = paths.shown(lease.path, lease.root)
        known = "; ".join(fact for fact in facts if fact)
        return f"{name} {verb} {where} ({known}). Reach them with: {reach(name)}"

    return listed([line(lease) for lease in leases[:LISTED]] + [""] * len(leases[LISTED:]))


def details(tx: Transaction, leases: list[Lease]) -> dict[str, object]:
    return {"holders": as_json([reservations.view(tx, lease) for lease in leases[:100]])}


def conflict(tx: Transaction, leases: list[Lease], reach: Reach) -> Conflict:
    return Conflict(describe(tx, leases, reach), **details(tx, leases))
