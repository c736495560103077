"""Sleeps on a session's doorbell, and asks its host for a turn when the core grants one."""

import logging
import threading
from collections.abc import Callable

from tenfour.config.settings import Settings
from tenfour.core.agents import addresses
from tenfour.core.agents.sessions import Session
from tenfour.core.hub import Hub, Interrupt
from tenfour.core.mail import deliveries, wakes
from tenfour.errors import TenfourError
from tenfour.store.database import Transaction

SETTLE_ROUNDS = 10  # Mail that never stops must still wake the session in the end.
RETRY_SECONDS = 5.0

log = logging.getLogger(__name__)


class Waker(threading.Thread):
    def __init__(
        self,
        hub: Hub,
        session: Session,
        settings: Settings,
        wake: Callable[[], None],
        tell: Callable[[str], None],
    ) -> None:
        super().__init__(daemon=True)
        self._hub, self._session, self._settings = hub, session, settings
        self._wake, self._tell = wake, tell
        self._interrupt = Interrupt()
        self._stopped = threading.Event()
        self._held_told = 0

    def run(self) -> None:
        complaint = ""
        while not self._stopped.is_set():
            try:
                if self._hub.wait(self._session.agent_id, self._has_news, None, self._interrupt):
                    self._mention_held_mail()
                    self._wake_once_quiet()
            except TenfourError as error:
                if complaint != (complaint := str(error)):
                    self._tell(complaint)
                self._stopped.wait(RETRY_SECONDS)
            except Exception:  # The session must not go deaf.
                log.exception("Waking a session failed")
                self._stopped.wait(RETRY_SECONDS)

    def _has_news(self, tx: Transaction) -> bool:
        return (
            bool(wakes.pending_wakers(tx, self._session))
            or deliveries.latest_held(tx, self._session.agent_id) > self._held_told
        )

    def _mention_held_mail(self) -> None:
        with self._hub.read() as tx:
            latest, name = (
                deliveries.latest_held(tx, self._session.agent_id),
                addresses.name_of(tx, self._session.agent_id),
            )
        if latest > self._held_told:
            self._held_told = latest
            self._tell(f"Mail for {name} is held until you decide. See `tenfour held`.")

    def _wake_once_quiet(self) -> None:
        before: dict[str, int] = {}
        for _ in range(SETTLE_ROUNDS):
            with self._hub.read() as tx:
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
