"""The store's record of the daemon: which process it is, whether it is needed, and whether it must stop.

Code that adds background work calls `request` in the same transaction. The daemon decides to exit in a
transaction too, so no request is missed. Only the daemon knows what the work is.
"""

import os
from contextlib import suppress
from pathlib import Path

from tenfour.core import feed
from tenfour.store.database import Store, Transaction
from tenfour.system.filesystem import PRIVATE_FILE

TOPIC = "background"
STOP_FILE = "stop"
START_TIMEOUT = 10.0  # Seconds in which a daemon that was started is expected to register.


def pid(tx: Transaction) -> int | None:
    """Return the daemon's process id, or None if it is not running."""
    found: int | None = tx.value("SELECT pid FROM background WHERE life IS NOT NULL AND alive(life)")
    return found


def process_token(tx: Transaction) -> str | None:
    """Return the process token of the daemon that registered last, unless it has signed off."""
    found: str | None = tx.value("SELECT life FROM background")
    return found


def is_starting(tx: Transaction) -> bool:
    """Tell whether a daemon was started a moment ago, and has not registered yet."""
    return bool(tx.value("SELECT abs(? - called) <= ? FROM background", tx.now, START_TIMEOUT))


def has_started(tx: Transaction) -> bool:
    """Tell whether the daemon that was last requested has registered, even if it has since exited."""
    return bool(pid(tx) or tx.value("SELECT called IS NULL FROM background"))


def request(tx: Transaction) -> None:
    """Tell the daemon that it has new work. If none is running, one is started after the commit."""
    tx.notify(TOPIC)
    tx.run("UPDATE background SET needed = 1 WHERE NOT needed")
    if not pid(tx) and not is_starting(tx):
        tx.run("UPDATE background SET called = ?", tx.now)
        tx.after_commit.append(_start_after_commit)


def _start_after_commit(store: Store) -> None:
    with suppress(OSError):  # The commit stands, and the next request tries again.
        start(store.home)


def start(home: Path) -> None:
    """Start a daemon process that outlives this one."""
    import subprocess

    from tenfour.config import environment
    from tenfour.system import programs

    programs.detach(
        [*programs.PYTHON, "-m", "tenfour", "background"],
        cwd=home,
        env=environment.for_daemon(home),
        stdin=subprocess.DEVNULL,
        stdout=subprocess.DEVNULL,
        stderr=subprocess.DEVNULL,
    )


def claim(tx: Transaction, process_token: str) -> bool:
    """Register this process as the daemon. Return False if another one is running."""
    if pid(tx):
        return False
    tx.run(
        "UPDATE background SET life = ?, pid = ?, needed = 1, stopping = 0, called = NULL",
        process_token,
        os.getpid(),
    )
    (tx.home / STOP_FILE).unlink(missing_ok=True)
    feed.record(tx, "agent", None, "started its background process")
    tx.notify(TOPIC)
    return True


def release(tx: Transaction, process_token: str) -> None:
    """Record that this process is no longer the daemon."""
    if tx.run("UPDATE background SET life = NULL, pid = NULL WHERE life = ?", process_token):
        feed.record(tx, "agent", None, "ended its background process")
        tx.notify(TOPIC)


def mark_unneeded(tx: Transaction) -> None:
    """Record that there is no work left, so that nobody revives the daemon. Only the daemon calls this."""
    tx.run("UPDATE background SET needed = 0")


def request_stop(tx: Transaction) -> None:
    """Ask the daemon to exit. It is not revived until there is new work."""
    tx.run("UPDATE background SET stopping = 1")
    tx.notify(TOPIC)


def request_stop_by_file(home: Path) -> None:
    """Ask the daemon to exit on a full disk, where the store cannot be written but an empty file can."""
    (home / STOP_FILE).touch(PRIVATE_FILE)


def is_stop_requested(tx: Transaction) -> bool:
    return bool(tx.value("SELECT stopping FROM background")) or (tx.home / STOP_FILE).exists()


def is_missing(tx: Transaction) -> bool:
    """Tell whether the daemon is needed but gone, as after a crash or a reboot and not `tenfour stop`.

    A landing that is killed cannot ask for the daemon, so its record does.
    """
    if not tx.value("SELECT needed OR EXISTS (SELECT 1 FROM landings WHERE NOT alive(life)) FROM background"):
        return False
    return not (pid(tx) or is_stop_requested(tx) or is_starting(tx))


def revive(tx: Transaction) -> None:
    """Start the daemon again if it is missing."""
    if is_missing(tx):
        request(tx)
