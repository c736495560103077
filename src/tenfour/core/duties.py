"""What the background process is needed for. The module of `runtime` with a duty's name carries it out."""

from tenfour.core import background, crossing
from tenfour.store.database import Transaction


def wanted(tx: Transaction) -> list[str]:
    needs = {
        "residents": tx.value("SELECT 1 FROM residents LIMIT 1"),
        "errands": tx.value("SELECT 1 FROM errands LIMIT 1"),
        "links": crossing.is_linked(tx, brokered=False),
        "fleets": crossing.is_linked(tx, brokered=True),
        "schedules": tx.value("SELECT 1 FROM schedules LIMIT 1"),
    }
    return [duty for duty, is_needed in needs.items() if is_needed]


def is_unserved(tx: Transaction) -> bool:
    """Tell whether work lacks its process after a crash or a reboot, as opposed to `tenfour stop`."""
    if background.pid(tx) or background.is_dismissed(tx) or background.is_starting(tx):
        return False
    return bool(wanted(tx))


def revive(tx: Transaction) -> None:
    if is_unserved(tx):
        background.call(tx)
