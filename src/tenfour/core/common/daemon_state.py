"""Which process is the background one. It starts, and ends, in a transaction, so no call for it is missed.

What the background process is needed for. The module of `runtime` with a duty's name carries it out.
"""

import os
from pathlib import Path

from tenfour.core.common import feed
from tenfour.core.mail import outbox
from tenfour.store.database import Transaction
from tenfour.system.filesystem import PRIVATE_FILE

TOPIC = "background"
START = "start"
"""A ring that the hub answers, by starting the process once the transaction has committed."""
STOP_FILE = "stop"
START_TIMEOUT = 10.0  # Seconds in which one that was started is expected to report in.


def pid(tx: Transaction) -> int | None:
    found: int | None = tx.value("SELECT pid FROM background WHERE life IS NOT NULL AND alive(life)")
    return found


def is_starting(tx: Transaction) -> bool:
    return bool(tx.value("SELECT abs(? - called) <= ? FROM background", tx.now, START_TIMEOUT))


def request(tx: Transaction) -> None:
    """There is new work for it."""
    tx.notify(TOPIC)
    if not pid(tx) and not is_starting(tx):
        tx.run("UPDATE background SET called = ?", tx.now)
        tx.notify(START)


def start(home: Path) -> None:
    import subprocess

    from tenfour.config import environment
    from tenfour.system import programs

    null = subprocess.DEVNULL
    programs.detach(
        [*programs.PYTHON, "-m", "tenfour", "background"],
        cwd=home,
        env=environment.for_daemon(home),
        stdin=null,
        stdout=null,
        stderr=null,
    )


def claim(tx: Transaction, life: str) -> bool:
    if pid(tx):
        return False
    tx.run("UPDATE background SET life = ?, pid = ?, stopping = 0, called = NULL", life, os.getpid())
    (tx.home / STOP_FILE).unlink(missing_ok=True)
    feed.record(tx, "agent", None, "started its background process")
    tx.notify(TOPIC)
    return True


def release(tx: Transaction, life: str) -> None:
    if tx.run("UPDATE background SET life = NULL, pid = NULL WHERE life = ?", life):
        feed.record(tx, "agent", None, "ended its background process")
        tx.notify(TOPIC)


def request_stop(tx: Transaction) -> None:
    tx.run("UPDATE background SET stopping = 1")
    tx.notify(TOPIC)


def request_stop_by_file(home: Path) -> None:
    """Dismiss it on a full disk, which takes no change to the store but does take an empty file."""
    (home / STOP_FILE).touch(PRIVATE_FILE)


def is_stop_requested(tx: Transaction) -> bool:
    return bool(tx.value("SELECT stopping FROM background")) or (tx.home / STOP_FILE).exists()


def wanted(tx: Transaction) -> list[str]:
    needs = {
        "residents": tx.value("SELECT 1 FROM residents LIMIT 1"),
        "errands": tx.value("SELECT 1 FROM errands LIMIT 1"),
        "links": outbox.has_links(tx, brokered=False),
        "fleets": outbox.has_links(tx, brokered=True),
        "schedules": tx.value("SELECT 1 FROM schedules LIMIT 1"),
    }
    return [duty for duty, is_needed in needs.items() if is_needed]


def is_missing(tx: Transaction) -> bool:
    """Tell whether work lacks its process after a crash or a reboot, as opposed to `tenfour stop`."""
    if pid(tx) or is_stop_requested(tx) or is_starting(tx):
        return False
    return bool(wanted(tx))


def revive(tx: Transaction) -> None:
    if is_missing(tx):
        request(tx)
