"""Keeps the child informed of every window and chat in this Hermes process, and carries out what it asks."""

import logging
import os
import threading
import time
from collections.abc import Callable, Iterator, Sequence
from contextlib import contextmanager, suppress
from typing import Any

from . import gateway, internals, parts
from .gateway import Route
from .internals import Window
from .stdio_client import NO_ANSWER, CallRejected, ClientError, StdioClient, time_left

CANNOT_WAKE = "Mail is waiting, and this Hermes cannot be woken for it. It arrives with your next message."
POLL_SECONDS = 0.5
RETRY_SECONDS = 20.0
IDLE_SECONDS = 3_600  # After this, a chat's other conversations, such as threads, lose their sessions.
EXPIRY_SECONDS = 600

log = logging.getLogger(__name__)


class WindowTracker:
    """Reports each window to the child as it opens, changes and closes. It restarts a child that stops."""

    def __init__(self, ctx: Any) -> None:
        self.ctx = ctx
        self.from_hooks: dict[str, Window] = {}
        """These are the windows that only the hooks know of: single queries, editors and chats."""
        self.tools_offered: bool | None = None
        """It is false once Hermes has been seen to hide them behind its search."""
        self._surveyed: dict[str, bool] = {}
        self._token = os.environ["TENFOUR_HOST"] = os.urandom(8).hex()
        self._child: StdioClient | None = None
        self._reported: dict[str, Window] = {}
        self._refused: dict[str, tuple[Window, str]] = {}
        self._unwakeable: set[str] = set()
        self._told: set[str] = set()
        self._outage: tuple[float, str] = (0.0, "")
        self._lock = threading.RLock()

    @contextmanager
    def _locked(self) -> Iterator[None]:
        """Take the lock within the hook's time limit. Its holder may be waiting for the child."""
        if not self._lock.acquire(timeout=time_left(threading.TIMEOUT_MAX)):
            raise ClientError(NO_ANSWER)
        try:
            yield
        finally:
            self._lock.release()

    def start(self) -> None:
        threading.Thread(target=self._poll, name="tenfour-windows", daemon=True).start()

    def _poll(self) -> None:
        while True:
            time.sleep(POLL_SECONDS)
            try:
                self.sync()
            except ClientError:
                pass  # The user has been told.
            except Exception:
                log.debug("Could not look at the open conversations", exc_info=True)

    def current(self) -> dict[str, Window]:
        """Return the open windows, by slot."""
        found = {window.slot: window for window in internals.windows(self.ctx)} | self.from_hooks
        mounts = internals.mounts() if found else None
        return {slot: self._with_live_state(window)._replace(mounts=mounts) for slot, window in found.items()}

    def _with_live_state(self, window: Window) -> Window:
        if window.route:
            wakeable = gateway.can_wake(self.ctx, window.route)
            window = window._replace(
                working=gateway.is_working(window.slot, window.working),
                wakeable=wakeable,
                can_end_turn=gateway.can_end_turn(),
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
            with suppress(CallRejected):
                self._call("host.parts", found=found)
            self._surveyed = found

    def _report(self, window: Window) -> None:
        self._refused.pop(window.slot, None)
        try:
            report = window._asdict()
            self._call("host.report", slot=report.pop("slot"), report=report)
            self._reported[window.slot] = window
        except CallRejected as rejection:
            self._reported.pop(window.slot, None)
            self._refused[window.slot] = window, str(rejection)
            if not (window.chat or window.parent):
                self._tell_once(window.slot, str(rejection))

    def is_open(self, slot: str | None) -> bool:
        return slot in self._reported

    def retry_refused(self, slot: str) -> None:
        """Ask again for a session that was refused: its settings may have changed."""
        with self._locked():
            self._refused.pop(slot, None)
        if slot in self.from_hooks:
            self._unwakeable.discard(slot)

    def call_and_wait(self, method: str, /, **params: Any) -> Any:
        """Make a call that belongs to no slot, and has no time limit."""
        return self._call(method, lambda: False, **params)

    def call(
        self, method: str, slot: str, give_up: Callable[[], bool] | None = None, /, **params: Any
    ) -> Any:
        """Make a call for a slot, after reporting whatever has changed."""
        self.sync()
        if refused := self._refused.get(slot):
            raise CallRejected(refused[1])
        return self._call(method, give_up, slot=slot, **params)

    def _call(self, method: str, give_up: Callable[[], bool] | None = None, /, **params: Any) -> Any:
        child = self._connected()
        try:
            return child.call(method, give_up, **params)
        except CallRejected:
            raise
        except ClientError as failure:
            if child.running:
                self._back_off(failure)
            raise

    def _connected(self) -> StdioClient:
        with self._locked():
            until, reason = self._outage
            if time.monotonic() < until:
                raise ClientError(reason)
            if not (self._child and self._child.running):
                self._child = None
                self._reported.clear()
                self._child = self._spawn()
            return self._child

    def _spawn(self) -> StdioClient:
        child = None
        try:
            child = StdioClient(self._on_notification)
            child.call("host.start", host="hermes", token=self._token)
            return child
        except ClientError as failure:
            if child:
                child.close()
            self._back_off(failure)
            raise ClientError(str(failure)) from None

    def _back_off(self, failure: ClientError) -> None:
        """Stop calling for a while, so that hooks return at once while Tenfour is broken."""
        self._outage = time.monotonic() + RETRY_SECONDS, str(failure)
        self._tell_once(
            next(iter(self.current()), None), f"{failure} Hermes goes on without peers meanwhile."
        )

    def _on_notification(self, method: str, params: dict[str, Any]) -> None:
        slot = params["slot"]
        if method == "host.tell":
            self._tell(slot, params["text"])
        elif method == "host.end_turn":
            # Hermes may run hooks as it does this, and their replies come through the present thread.
            threading.Thread(
                target=self._end_turn, args=(slot,), name="tenfour-interrupt", daemon=True
            ).start()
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

    def _end_turn(self, slot: str) -> None:
        try:
            if self.current()[slot].route:
                gateway.end_turn(slot)
            else:
                internals.end_turn(self.ctx, slot)
        except Exception:
            log.warning("Could not end a turn, so its tool calls are denied", exc_info=True)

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


class NamedChats:
    """Keeps a session open for each chat that the user has named, whether or not anyone has spoken in it."""

    def __init__(self, windows: WindowTracker) -> None:
        self._windows = windows
        self._named: dict[str, Any] = {}
        self._own_slots: dict[str, str] = {}
        """This maps each named chat to the slot that its mail wakes."""
        self._last_active: dict[str, float] = {}

    def start(self) -> None:
        threading.Thread(target=self._follow, name="tenfour-chats", daemon=True).start()

    def record_activity(self, route: Route, conversation: str | None = None, model: str = "") -> str:
        """Record that someone spoke or, given a conversation, that a turn began. Return the slot."""
        window = self._window(route)
        if conversation:
            window = window._replace(conversation=conversation, model=model, working=True)
        elif known := self._windows.from_hooks.get(window.slot):
            window = known._replace(route=route)
        self._windows.from_hooks[window.slot] = window
        self._last_active[window.slot] = time.monotonic()
        return window.slot

    def _window(self, route: Route) -> Window:
        slot, folder = gateway.session_key(route), internals.default_folder()
        chat = gateway.chat_of(route, getattr(self._windows.ctx, "profile_name", "default"))
        title = route.get("chat_name") or route.get("user_name") or ""
        return Window(
            slot=slot,
            conversation=slot,
            folder=folder,
            model="",
            working=False,
            wakeable=False,
            chat=chat,
            title=title,
            route=route,
        )

    def _follow(self) -> None:
        while True:
            time.sleep(POLL_SECONDS)
            try:
                if gateway.is_serving():
                    self._catch_up(
                        self._windows.call_and_wait("host.chats", known=self._named, timeout=EXPIRY_SECONDS)
                    )
            except ClientError:
                pass  # The user has been told.
            except Exception:
                log.warning("Could not open the sessions of the named chats", exc_info=True)

    def _catch_up(self, named: dict[str, Any]) -> None:
        before, self._named = self._named, named
        changed = {chat for chat in before.keys() | named.keys() if before.get(chat) != named.get(chat)}
        for chat in changed:
            self._own_slots.pop(chat, None)
        for chat in named.keys() - self._own_slots.keys():
            if (route := named[chat]["route"]) and self._open(chat, gateway.outside_threads(route)):
                changed.add(chat)
        own = set(self._own_slots.values())
        changed |= self._expire_idle(own)
        slots = [slot for slot, window in self._windows.current().items() if window.chat in changed]
        self._windows.sync(again=sorted(slots, key=lambda slot: slot not in own))

    def _open(self, chat: str, route: Route) -> bool:
        try:
            window = self._window(route)
        except ValueError:  # Its platform is one that only another profile has.
            return False
        if window.chat != chat or not gateway.is_allowed(route):
            return False
        self._own_slots[chat] = self._windows.from_hooks.setdefault(window.slot, window).slot
        self._last_active.setdefault(window.slot, time.monotonic())
        return True

    def _expire_idle(self, own: set[str]) -> set[Any]:
        """Close the conversations that have long been idle, and return their chats."""
        cutoff = time.monotonic() - IDLE_SECONDS
        idle = [
            window
            for slot, window in self._windows.current().items()
            if self._last_active.get(slot, cutoff) < cutoff and slot not in own and not window.working
        ]
        for window in idle:
            del self._windows.from_hooks[window.slot], self._last_active[window.slot]
        return {window.chat for window in idle}
