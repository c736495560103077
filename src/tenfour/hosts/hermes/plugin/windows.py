"""Keeps the child told of every conversation in this Hermes process, and carries out what it asks."""

import logging
import os
import threading
import time
from collections.abc import Callable, Iterator, Sequence
from contextlib import contextmanager, suppress
from typing import Any

from . import gateway, internals, parts
from .child import SILENT, Child, Failure, Rejection, time_left
from .internals import Window

CANNOT_WAKE = "Mail is waiting, and this Hermes cannot be woken for it. It arrives with your next message."
GLANCE_SECONDS = 0.5
RETRY_SECONDS = 20.0

log = logging.getLogger(__name__)


class Windows:
    def __init__(self, ctx: Any) -> None:
        self.ctx = ctx
        self.from_hooks: dict[str, Window] = {}
        """Conversations that only the hooks know of: one-shots, editors, chats."""
        self.tools_offered: bool | None = None
        """False once Hermes has been seen to hide them behind its search."""
        self._surveyed: dict[str, bool] = {}
        self._token = os.environ["TENFOUR_HOST"] = os.urandom(8).hex()
        self._child: Child | None = None
        self._reported: dict[str, Window] = {}
        self._refused: dict[str, tuple[Window, str]] = {}
        self._unwakeable: set[str] = set()
        self._told: set[str] = set()
        self._outage: tuple[float, str] = (0.0, "")
        self._lock = threading.RLock()

    @contextmanager
    def _locked(self) -> Iterator[None]:
        """Another thread may hold the lock while it waits for the child, and a hook's time is limited."""
        if not self._lock.acquire(timeout=time_left(threading.TIMEOUT_MAX)):
            raise Failure(SILENT)
        try:
            yield
        finally:
            self._lock.release()

    def start(self) -> None:
        threading.Thread(target=self._keep_up, name="tenfour-windows", daemon=True).start()

    def _keep_up(self) -> None:
        while True:
            time.sleep(GLANCE_SECONDS)
            try:
                self.sync()
            except Failure:
                pass  # The person has been told.
            except Exception:
                log.debug("Could not look at the open conversations", exc_info=True)

    def current(self) -> dict[str, Window]:
        found = {window.slot: window for window in internals.windows(self.ctx)} | self.from_hooks
        mounts = internals.mounts() if found else None
        return {slot: self._as_it_is(window)._replace(mounts=mounts) for slot, window in found.items()}

    def _as_it_is(self, window: Window) -> Window:
        if window.route:
            wakeable = gateway.can_wake(self.ctx, window.route)
            window = window._replace(
                working=gateway.is_working(window.slot, window.working), wakeable=wakeable
            )
        return window._replace(
            wakeable=window.wakeable and window.slot not in self._unwakeable,
            skips_approvals=internals.skips_approvals(window),
        )

    def sync(self, again: Sequence[str] = ()) -> None:
        """Report what has changed. When nothing has, this touches nothing outside the process.

        The slots in `again` are reported first, and in any case.
        """
        with self._locked():
            current = self.current()
            if current:
                self._connected()
            if current or (self._child and self._child.running):
                self._report_parts()
            for slot in self._reported.keys() - current.keys():
                del self._reported[slot]
                self._call("host.close", slot=slot)
            self._refused = {slot: each for slot, each in self._refused.items() if slot in current}
            for slot in filter(current.__contains__, again):
                self._report(current[slot])
            for slot, window in current.items():
                if window not in (self._reported.get(slot), self._refused.get(slot, [None])[0]):
                    self._report(window)

    def _report_parts(self) -> None:
        """Tell the child which parts of Hermes are missing, for `tenfour doctor`."""
        found = parts.survey(self.ctx)
        if self.tools_offered is not None:
            found[parts.OFFERED] = self.tools_offered
        if found != self._surveyed:
            with suppress(Rejection):
                self._call("host.parts", found=found)
            self._surveyed = found

    def _report(self, window: Window) -> None:
        self._refused.pop(window.slot, None)
        try:
            report = window._asdict()
            self._call("host.report", slot=report.pop("slot"), report=report)
            self._reported[window.slot] = window
        except Rejection as rejection:
            self._reported.pop(window.slot, None)
            self._refused[window.slot] = window, str(rejection)
            if not (window.chat or window.parent):
                self._tell_once(window.slot, str(rejection))

    def is_open(self, slot: str | None) -> bool:
        return slot in self._reported

    def reconsider(self, slot: str) -> None:
        """Ask again for a session that was refused: its settings may have changed."""
        with self._locked():
            self._refused.pop(slot, None)
        if slot in self.from_hooks:
            self._unwakeable.discard(slot)

    def ask(self, method: str, /, **params: Any) -> Any:
        """A call that belongs to no slot, and may wait for as long as it likes."""
        return self._call(method, lambda: False, **params)

    def call(
        self, method: str, slot: str, give_up: Callable[[], bool] | None = None, /, **params: Any
    ) -> Any:
        self.sync()
        if refused := self._refused.get(slot):
            raise Rejection(refused[1])
        return self._call(method, give_up, slot=slot, **params)

    def _call(self, method: str, give_up: Callable[[], bool] | None = None, /, **params: Any) -> Any:
        child = self._connected()
        try:
            return child.call(method, give_up, **params)
        except Rejection:
            raise
        except Failure as failure:
            if child.running:
                self._back_off(failure)
            raise

    def _connected(self) -> Child:
        with self._locked():
            until, reason = self._outage
            if time.monotonic() < until:
                raise Failure(reason)
            if not (self._child and self._child.running):
                self._child = None
                self._reported.clear()
                self._child = self._spawn()
            return self._child

    def _spawn(self) -> Child:
        child = None
        try:
            child = Child(self._on_notification)
            child.call("host.start", host="hermes", token=self._token)
            return child
        except Failure as failure:
            if child:
                child.close()
            self._back_off(failure)
            raise Failure(str(failure)) from None

    def _back_off(self, failure: Failure) -> None:
        """While Tenfour is broken, hooks return at once instead of each waiting for it."""
        self._outage = time.monotonic() + RETRY_SECONDS, str(failure)
        self._tell_once(
            next(iter(self.current()), None), f"{failure} Hermes goes on without peers meanwhile."
        )

    def _on_notification(self, method: str, params: dict[str, Any]) -> None:
        slot = params["slot"]
        if method == "host.tell":
            self._tell(slot, params["text"])
        elif method == "host.wake" and not self._wake(slot, params["text"]):
            self._unwakeable.add(slot)
            self._tell_once(slot, CANNOT_WAKE)

    def _wake(self, slot: str, text: str) -> bool:
        try:
            window = self.current()[slot]
            if window.route:
                return gateway.wake(self.ctx, window.route, text)
            return internals.wake(self.ctx, window, text)
        except Exception:
            log.warning("Could not wake a session", exc_info=True)
            return False

    def _tell_once(self, slot: str | None, text: str) -> None:
        if text not in self._told:
            self._told.add(text)
            self._tell(slot, text)

    def _tell(self, slot: str | None, text: str) -> None:
        if slot in self.from_hooks:  # Nobody is at a terminal, and a one-shot's output is parsed.
            log.info("%s", text)
            return
        with suppress(Exception):
            internals.tell(slot, f"Tenfour: {text}")
