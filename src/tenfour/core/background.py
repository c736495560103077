"""Which process is the background one. It starts, and ends, in a transaction, so no call for it is missed."""

import os
from pathlib import Path

from tenfour.core import feed
from tenfour.store.database import Transaction
from tenfour.store.home import PRIVATE_FILE

TOPIC = "background"
START = "start"
"""A ring that the hub answers, by starting the process once the transaction has committed."""
STOP_FILE = "stop"
PATIENCE = 10.0  # Seconds in which one that was started is expected to report in.


def pid(tx: Transaction) -> int | None:
    found: int | None = tx.value("SELECT pid FROM background WHERE life IS NOT NULL AND alive(life)")
    return found


def is_starting(tx: Transaction) -> bool:
    return bool(tx.value("SELECT abs(? - called) <= ? FROM background", tx.now, PATIENCE))


def call(tx: Transaction) -> None:
    """There is new work for it."""
    tx.rings.add(TOPIC)
    if not pid(tx) and not is_starting(tx):
        tx.run("UPDATE background SET called = ?", tx.now)
        tx.rings.add(START)


def start(home: Path) -> None:
    import subprocess

    from tenfour.core import environment
    from tenfour.system import programs

    null = subprocess.DEVNULL
    programs.detach(
        [*programs.PYTHON, "-m", "tenfour", "background"],
        cwd=home,
        env=environment.for_background(home),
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
    tx.rings.add(TOPIC)
    return True


def resign(tx: Transaction, life: str) -> None:
    if tx.run("UPDATE background SET life = NULL, pid = NULL WHERE life = ?", life):
        feed.record(tx, "agent", None, "ended its background process")
        tx.rings.add(TOPIC)


def dismiss(tx: Transaction) -> None:
    tx.run("UPDATE background SET stopping = 1")
    tx.rings.add(TOPIC)


def dismiss_by_file(home: Path) -> None:
    """Dismiss it on a full disk, which takes no change to the store but does take an empty file."""
    (home / STOP_FILE).touch(PRIVATE_FILE)


def is_dismissed(tx: Transaction) -> bool:
    return bool(tx.value("SELECT stopping FROM background")) or (tx.home / STOP_FILE).exists()
