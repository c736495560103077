"""The hub: one process's way into the core. It gives transactions, and waits for other processes.

Opening a hub only opens the store. `api.housekeeping.open_hub` also does what a process owes the home when it
starts: it notices a restore, prunes, and brings back a daemon that has died.
"""

import math
import threading
import time
from collections.abc import Callable, Iterator
from contextlib import AbstractContextManager, contextmanager, suppress
from pathlib import Path
from typing import TypeVar

from tenfour.config import names
from tenfour.config.settings import Settings
from tenfour.core import maintenance
from tenfour.core.home_wide import daemon_state, desktop_notifications
from tenfour.core.mail import deliveries, notices
from tenfour.errors import StoreError
from tenfour.store.database import Store, Transaction

T = TypeVar("T")

RECHECK_SECONDS = 5.0  # This covers a sender that was killed between its commit and its notification.
RETRY_SECONDS = 0.5


class Interrupt:
    """An interrupt lets another thread learn that a call has begun to wait, and end that wait."""

    def __init__(self, on_sleep: Callable[[], None] = lambda: None) -> None:
        self.is_set = False
        self.on_sleep = on_sleep
        self.on_interrupt: Callable[[], None] = lambda: None

    def set(self) -> None:
        self.is_set = True
        self.on_interrupt()


class Hub:
    def __init__(
        self,
        home: Path,
        folder: Path,
        token: str | None = None,
        *,
        urgent: bool = False,
        token_id: str | None = None,
    ) -> None:
        """Open the store of a home, with the settings that apply in a folder.

        `token` is the process token, if the caller needs a certain one. An `urgent` hub must not fail on a
        mistake in the settings, so it uses the defaults, and neither prunes nor revives the daemon. With a
        `token_id`, every transaction reaches only what that network token may.
        """
        self.settings = Settings() if urgent else Settings(home, folder)
        self.store = Store(home, token_id)
        self.token = token or names.new_id()
        self.is_urgent = urgent
        self.has_script_session = False
        self.restore_notice: str | None = None
        """This is what to tell the user, if this is the first process to open a restored home."""
        self.name_notice: str | None = None
        """This is what to tell the caller, if its name has just made a new agent beside a namesake."""
        self.last_prune_check = 0.0
        self._next_daemon_check = 0.0
        self._closing = threading.Event()
        self._retrying: list[threading.Thread] = []

    def process_token(self) -> str:
        """Return the token under which this process holds sessions, mail and waits, and mark it as alive.

        Call it in a write transaction.
        """
        self.store.liveness.hold(self.token)
        return self.token

    def read(self) -> AbstractContextManager[Transaction]:
        """Begin a transaction that only reads. It may show something whose deadline has just passed."""
        return self.store.read()

    @contextmanager
    def expire_and_read(self) -> Iterator[Transaction]:
        """Begin a transaction in which nothing is overdue. It is a write if something has to be ended."""
        with self.store.read() as tx:
            if not maintenance.is_overdue(tx, self.settings):
                yield tx
                return
        with self.write(optional=True) as tx:
            yield tx

    @contextmanager
    def write(self, *, durable: bool = True, optional: bool = False) -> Iterator[Transaction]:
        """Begin a write transaction, which keeps three rules for its caller.

        It first ends whatever is overdue, so that nothing acts on an expired request or reservation. If it
        begins to hold the mail of a machine or a token, it also stores the notice that tells the user. If it
        makes something need the user, their desktop is notified.

        An `optional` one is for what a reader records in passing. A full disk drops it with no error.
        """
        with self.store.write(durable=durable, optional=optional) as tx:
            if maintenance.is_overdue(tx, self.settings):
                maintenance.expire_overdue(tx, self.settings)
            yield tx
            if deliveries.NEW_HELD_SOURCE in tx.topics:
                notices.report_held_mail(tx, self.settings)
            if desktop_notifications.TOPIC in tx.topics and self.settings["notify.desktop"]:
                desktop_notifications.request(tx)

    def retry_cleanup(self, change: Callable[[Transaction], object]) -> None:
        """Release something that this process holds. If the store cannot be written, retry until it can.

        Otherwise a disk that was full for a moment would leave others waiting for as long as this process
        lives. The retries run in a thread, so this returns at once.
        """

        def try_once() -> bool:
            with suppress(StoreError):
                with self.write(durable=False) as tx:
                    change(tx)
                return True
            return False

        def retry() -> None:
            while not (self._closing.wait(RETRY_SECONDS) or try_once()):
                pass

        if not try_once():
            thread = threading.Thread(target=retry, daemon=True)
            thread.start()
            self._retrying.append(thread)

    def requeue_orphans(self) -> None:
        """Take requests back from owners that died. A death sends no notification, so it must be checked."""
        from tenfour.core.requests import request_owners  # A plain command need not load it.

        with self.read() as tx:
            if not request_owners.has_orphans(tx):
                return
        with self.write(optional=True) as tx:
            request_owners.requeue_orphans(tx)

    def revive_daemon(self) -> None:
        """Start the daemon again if it has died with work to do. This checks at most every few seconds."""
        if self.is_urgent or time.monotonic() < self._next_daemon_check:
            return
        self._next_daemon_check = time.monotonic() + RECHECK_SECONDS
        with suppress(StoreError):  # The caller's own work goes on, for example on a full disk.
            with self.read() as tx:
                if not daemon_state.is_missing(tx):
                    return
            with self.write(durable=False) as tx:
                daemon_state.revive(tx)

    def wait(
        self,
        topic: str,
        look: Callable[[Transaction], T],
        timeout: float | None,
        interrupt: Interrupt,
        *,
        if_notified: T | None = None,
    ) -> T:
        """Sleep until `look` finds something or the time is up, and return what it last found.

        What is awaited may depend on a deadline, a dead owner or a dead daemon, and none of these sends a
        notification. So a waiter also expires what is overdue, requeues orphans and revives the daemon.

        A caller that will look for itself gives `if_notified`, which a notification then returns at once,
        even one that came before this call.
        """
        give_up = time.monotonic() + (math.inf if timeout is None else timeout)
        interrupt.on_interrupt = lambda: self.store.notifier.notify({topic})
        with self.store.explaining_failures, self.store.notifier.listening(topic) as listener:
            is_notified = listener.wait(0)  # Left unread, an earlier notification would cut the sleep short.
            while True:
                if is_notified and if_notified and not interrupt.is_set and time.monotonic() < give_up:
                    return if_notified
                with self.expire_and_read() as tx:
                    found = look(tx)
                    left = give_up - time.monotonic()
                    if found or left <= 0:
                        return found
                    until_deadline = maintenance.next_deadline(tx, self.settings) - tx.now
                interrupt.on_sleep()  # Even if it was interrupted, its caller must know that it waited.
                if interrupt.is_set:
                    return found
                self.revive_daemon()  # After the sleep, it would delay what the caller is waiting for.
                is_notified = listener.wait(min(left, RECHECK_SECONDS, until_deadline))
                if not is_notified:
                    self.requeue_orphans()

    def close(self) -> None:
        self._closing.set()
        for thread in self._retrying:
            thread.join()
        if self.has_script_session:
            from tenfour.core import agent_lifecycle  # A plain command need not load these.
            from tenfour.core.requests import request_owners

            self.has_script_session = False
            # If this fails, closing the store still shows the process as dead.
            with suppress(StoreError), self.write(durable=False) as tx:
                agent_lifecycle.disconnect(tx, self.token)
                request_owners.requeue_orphans(tx)
        self.store.close()
