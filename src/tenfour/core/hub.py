"""One process's way into the core: transactions in which no deadline is overdue, and waiting."""

import math
import threading
import time
from collections.abc import Callable, Iterator
from contextlib import contextmanager, suppress
from pathlib import Path
from typing import TypeVar

from tenfour.config import names
from tenfour.config.settings import Settings
from tenfour.core import maintenance, restores, session_lifecycle
from tenfour.core.agents import identity
from tenfour.core.common import daemon_state
from tenfour.core.mail import deliveries, notices
from tenfour.core.requests import attempts
from tenfour.errors import Invalid, StoreError
from tenfour.store.database import Store, Transaction
from tenfour.store.failures import DiskFull

T = TypeVar("T")

RECHECK_SECONDS = 5.0  # Seconds. Covers a sender that was killed between its commit and its ring.
RETRY_SECONDS = 0.5


class Interrupt:
    """Lets another thread know that a call has begun to wait, and end that wait."""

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
        """What is `urgent` must not fail on a mistake in the settings: it reads none and prunes none.

        With a `token_id`, every transaction reaches only what that network token may.
        """
        self.settings = Settings() if urgent else Settings(home, folder)
        self.store = Store(home, token_id)
        self.token = token or names.new_id()
        self.has_script_session = False
        self._is_urgent, self._closing = urgent, threading.Event()
        self._insisting: list[threading.Thread] = []
        self._next_revival = 0.0
        self.restore_notice = self._notice_restore()
        """What to tell the user, if this is the first process to open a restored home."""
        self._tidy_if_due()
        self._revive_background()

    def _notice_restore(self) -> str | None:
        with self.store.read() as tx:
            if restores.is_known_file(tx, self.store.file_id):
                return None
        with self.store.write() as tx:  # With no sweep, which would act on the old state.
            notice = restores.adopt_file(tx, self.settings, self.store.file_id)
            notices.report_held_mail(tx, self.settings)
        return notice

    def _revive_background(self) -> None:
        """Start the background process again if it has died with work to do. A death rings no bell."""
        if self._is_urgent or time.monotonic() < self._next_revival:
            return
        self._next_revival = time.monotonic() + RECHECK_SECONDS
        with suppress(StoreError):  # The caller's own work goes on, for example on a full disk.
            with self.store.read() as tx:
                if not daemon_state.is_missing(tx):
                    return
            with self.write(durable=False) as tx:
                daemon_state.revive(tx)

    def _tidy_if_due(self) -> None:
        with self.store.read() as tx:
            self._looked = tx.now
            if self._is_urgent or not maintenance.is_prune_due(tx):
                return
        settings = self.settings.reloaded()
        with self.write(durable=False, optional=True) as tx:
            self._looked = tx.now
            identity.user(tx)
            maintenance.prune(tx, settings)
            maintenance.prune_old_records(tx, settings)
            self.store.liveness.remove_dead()
        self.store.notifier.notify()  # Ringing clears away the bells of the dead.
        from tenfour.core import saved_environments  # Only here, since its imports would slow each command.

        with suppress(DiskFull):
            saved_environments.delete_unused(self.store)

    def life(self) -> str:
        """The token under which this process holds sessions, mail and waits. Call it in a transaction."""
        self.store.liveness.hold(self.token)
        return self.token

    @contextmanager
    def write(self, *, durable: bool = True, optional: bool = False) -> Iterator[Transaction]:
        """An optional one is for what a reader notes in passing. A full disk drops it with no error."""
        with self.store.write(durable=durable, optional=optional) as tx:
            if maintenance.next_deadline(tx, self.settings) <= tx.now:
                maintenance.expire_overdue(tx, self.settings)
            yield tx
            if deliveries.NEW_HELD_SOURCE in tx.topics:
                notices.report_held_mail(tx, self.settings)
        if not tx.is_committed:
            return
        if daemon_state.START in tx.topics:
            with suppress(OSError):  # The commit stands, and the next call for it tries again.
                daemon_state.start(self.store.home)
        if abs(tx.now - self._looked) > maintenance.PRUNE_SECONDS:
            with suppress(StoreError, Invalid):  # The commit stands.
                self._tidy_if_due()

    def retry_cleanup(self, change: Callable[[Transaction], object]) -> None:
        """End something that this process holds. If the store cannot be written now, it is done once it can.

        Otherwise a moment's full disk would leave others waiting for as long as this process lives.
        """

        def is_done() -> bool:
            with suppress(StoreError):
                with self.write(durable=False) as tx:
                    change(tx)
                return True
            return False

        def insist() -> None:
            while not (self._closing.wait(RETRY_SECONDS) or is_done()):
                pass

        if not is_done():
            (thread := threading.Thread(target=insist, daemon=True)).start()
            self._insisting.append(thread)

    @contextmanager
    def read(self) -> Iterator[Transaction]:
        with self.store.read() as tx:
            if maintenance.next_deadline(tx, self.settings) > tx.now:
                yield tx
                return
        with self.write(optional=True) as tx:
            yield tx

    def requeue_orphans(self) -> None:
        """Take work back from owners that died. A death rings no bell, so this is asked, not waited for."""
        with self.read() as tx:
            if not attempts.has_orphans(tx):
                return
        with self.write(optional=True) as tx:
            attempts.requeue_orphans(tx)

    def wait(
        self,
        topic: str,
        look: Callable[[Transaction], T],
        timeout: float | None,
        interrupt: Interrupt,
        *,
        if_notified: T | None = None,
    ) -> T:
        """Sleep until `look` finds something, or time is up. Returns what it last found.

        A caller that will look for itself gives `rung`, which a ring then returns at once.
        """
        give_up = time.monotonic() + (math.inf if timeout is None else timeout)
        interrupt.on_interrupt = lambda: self.store.notifier.notify({topic})
        with self.store.explaining_failures, self.store.notifier.listening(topic) as listener:
            while True:
                with self.read() as tx:
                    found = look(tx)
                    left = give_up - time.monotonic()
                    if found or left <= 0:
                        return found
                    nap = min(left, RECHECK_SECONDS, maintenance.next_deadline(tx, self.settings) - tx.now)
                interrupt.on_sleep()  # Even if interrupted: its caller must know that it waited.
                if interrupt.is_set:
                    return found
                rang = listener.wait(nap)
                self._revive_background()
                if not rang:
                    self.requeue_orphans()
                elif if_notified and not interrupt.is_set:
                    return if_notified

    def close(self) -> None:
        self._closing.set()
        for thread in self._insisting:
            thread.join()
        if self.has_script_session:
            self.has_script_session = False
            with suppress(StoreError), self.write(durable=False) as tx:  # The lock's release is what counts.
                session_lifecycle.disconnect(tx, self.token)
                attempts.requeue_orphans(tx)
        self.store.close()
