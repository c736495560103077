"""Waits for a session's mail, and asks its host for a turn when the rules in `core.mail.wakes` allow one.

A host treats injected text as typing. So a wake is one fixed sentence, and the mail follows by hook.
"""

import logging
import threading
from collections.abc import Callable

from tenfour.config.settings import Settings
from tenfour.core.agents import addresses, interrupts
from tenfour.core.agents.sessions import Session
from tenfour.core.hub import Hub, Interrupt
from tenfour.core.mail import deliveries, wakes
from tenfour.errors import TenfourError
from tenfour.store.database import Transaction

SETTLE_ROUNDS = 10  # Mail that never stops must still wake the session in the end.
RETRY_SECONDS = 5.0

log = logging.getLogger(__name__)


class Waker(threading.Thread):
    """The thread that wakes one session, ends its turn on an interrupt, and tells the user of held mail."""

    def __init__(
        self,
        hub: Hub,
        session: Session,
        settings: Settings,
        wake: Callable[[], None],
        tell: Callable[[str], None],
        *,
        end_turn: Callable[[], None] = lambda: None,
    ) -> None:
        super().__init__(daemon=True)
        self._hub, self._session, self._settings = hub, session, settings
        self._wake, self._tell, self._end_turn = wake, tell, end_turn
        self._interrupt = Interrupt()
        self._stopped = threading.Event()
        self._last_held_shown = 0
        self._last_interrupt_id = 0

    def run(self) -> None:
        last_error = ""
        while not self._stopped.is_set():
            try:
                if self._hub.wait(self._session.agent_id, self._has_news, None, self._interrupt):
                    self._end_interrupted_turn()
                    self._mention_held_mail()
                    self._wake_once_quiet()
            except TenfourError as error:
                if str(error) != last_error:
                    last_error = str(error)
                    self._tell(last_error)
                self._stopped.wait(RETRY_SECONDS)
            except Exception:  # The session must stay wakeable.
                log.exception("Waking a session failed")
                self._stopped.wait(RETRY_SECONDS)

    def _has_news(self, tx: Transaction) -> bool:
        return (
            bool(wakes.pending_wakers(tx, self._session))
            or deliveries.latest_held(tx, self._session.agent_id) > self._last_held_shown
            or self._new_interrupt(tx) is not None
        )

    def _new_interrupt(self, tx: Transaction) -> int | None:
        found = interrupts.pending(tx, self._session.id)
        return found.id if found and found.id > self._last_interrupt_id else None

    def _end_interrupted_turn(self) -> None:
        with self._hub.read() as tx:
            interrupt_id = self._new_interrupt(tx)
        if interrupt_id:
            self._last_interrupt_id = interrupt_id
            self._end_turn()

    def _mention_held_mail(self) -> None:
        with self._hub.expire_and_read() as tx:
            latest = deliveries.latest_held(tx, self._session.agent_id)
            name = addresses.name_of(tx, self._session.agent_id)
        if latest > self._last_held_shown:
            self._last_held_shown = latest
            self._tell(f"Mail for {name} is held until you decide. See `tenfour held`.")

    def _wake_once_quiet(self) -> None:
        """Wait for a pause in the mail, so that a burst costs one turn. Then wake the session if allowed."""
        before: dict[str, int] = {}
        for _ in range(SETTLE_ROUNDS):
            with self._hub.expire_and_read() as tx:
                now = wakes.pending_wakers(tx, self._session)
            if now == before:
                break
            before = now
            if self._stopped.wait(self._settings["wake.settle"]):
                return
        with self._hub.write(durable=False) as tx:
            decision = wakes.decide(tx, self._session, self._settings)
        for warning in decision.warnings:
            self._tell(warning)
        if decision.wake:
            log.info("Waking agent %s", self._session.agent_id)
            self._wake()

    def stop(self) -> None:
        self._stopped.set()
        self._interrupt.set()
        self.join()
