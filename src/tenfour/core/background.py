"""Which process is the background one. It starts, and ends, in a transaction, so no call for it is missed."""

import os
import sys
from pathlib import Path

from tenfour.core import feed
from tenfour.store.database import Transaction
from tenfour.store.home import PRIVATE_FILE

TOPIC = "background"
START = "start"
"""A ring that the hub answers, by starting the process once the transaction has committed."""
LOG = "background.log"
LOG_BYTES = 1 << 20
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

    from tenfour.core.environment import outside_sessions
    from tenfour.system import programs

    command = [sys.executable, "-P", "-m", "tenfour", "background"]
    with open(os.open(home / LOG, os.O_WRONLY | os.O_CREAT | os.O_APPEND, PRIVATE_FILE), "ab") as log:
        if log.tell() > LOG_BYTES:
            log.truncate(log.seek(0))
        variables = outside_sessions() | {"TENFOUR_HOME": str(home)}
        programs.detach(command, cwd=home, env=variables, stdin=subprocess.DEVNULL, stdout=log, stderr=log)


def claim(tx: Transaction, life: str) -> bool:
    if pid(tx):
        return False
    tx.run("UPDATE background SET life = ?, pid = ?, stopping = 0, called = NULL", life, os.getpid())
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


def is_dismissed(tx: Transaction) -> bool:
    return bool(tx.value("SELECT stopping FROM background"))
