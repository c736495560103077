"""The store's record of desktop notifications: what has been shown, and which process sends them.

A transaction after which something may need the user notifies `TOPIC`. The hub then calls `request`, which
starts a short-lived process, so that no hook or command waits for the desktop. That process is in
`api.needs`. There is one at a time, and it decides to exit in a transaction, so no news is missed.
"""

import json
from contextlib import suppress

from tenfour.store.database import Store, Transaction

TOPIC = "needs_you"
START_TIMEOUT = 10.0  # Seconds in which a process that was started is expected to register.


def request(tx: Transaction) -> None:
    """Have the user's needs looked at. If no process is doing that, one is started after the commit."""
    from tenfour.system import desktop

    if not desktop.can_notify():
        return
    tx.run("UPDATE desktop_notifier SET has_news = 1")
    start = """UPDATE desktop_notifier SET started = ?1
        WHERE (life IS NULL OR NOT alive(life)) AND (started IS NULL OR abs(?1 - started) > ?2)"""
    if tx.run(start, tx.now, START_TIMEOUT):
        tx.after_commit.append(_start)


def _start(store: Store) -> None:
    import subprocess

    from tenfour.config import environment
    from tenfour.system import programs

    with suppress(OSError):  # The commit stands, and the next request tries again.
        programs.detach(
            [*programs.PYTHON, "-m", "tenfour", "_notify"],
            cwd=store.home,
            env=environment.for_desktop(store.home),
            stdin=subprocess.DEVNULL,
            stdout=subprocess.DEVNULL,
            stderr=subprocess.DEVNULL,
        )


def claim(tx: Transaction, process_token: str) -> bool:
    """Register this process as the sender. Return False if another one is running."""
    update = "UPDATE desktop_notifier SET life = ?, started = NULL WHERE life IS NULL OR NOT alive(life)"
    return bool(tx.run(update, process_token))


def take_news(tx: Transaction) -> bool:
    """Return whether the needs must be looked at again. If not, this process is no longer the sender."""
    if tx.run("UPDATE desktop_notifier SET has_news = 0 WHERE has_news"):
        return True
    tx.run("UPDATE desktop_notifier SET life = NULL, started = NULL")
    return False


def seconds_since_sent(tx: Transaction) -> float:
    return abs(tx.now - float(tx.value("SELECT coalesce(last_sent, 0) FROM desktop_notifier")))


def take_new(tx: Transaction, keys: list[str]) -> set[str]:
    """Return the keys that have not been shown, and count them as shown. Keys not given are forgotten."""
    listed = json.dumps(keys)
    tx.run("DELETE FROM notified_needs WHERE key NOT IN (SELECT value FROM json_each(?))", listed)
    new = tx.column(
        "INSERT OR IGNORE INTO notified_needs SELECT value FROM json_each(?) RETURNING key", listed
    )
    if new:
        tx.run("UPDATE desktop_notifier SET last_sent = ?", tx.now)
    return set(new)
