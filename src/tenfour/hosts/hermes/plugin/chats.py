"""Keeps a session open for each chat that the owner has named, whether or not anyone has spoken in it."""

import logging
import threading
import time
from typing import Any

from . import gateway, internals
from .child import Failure
from .gateway import Route
from .internals import Window
from .windows import GLANCE_SECONDS, Windows

IDLE_SECONDS = 3_600  # After which a chat's other conversations, such as threads, give up their sessions.
SWEEP_SECONDS = 600

log = logging.getLogger(__name__)


class Chats:
    def __init__(self, windows: Windows) -> None:
        self._windows = windows
        self._named: dict[str, Any] = {}
        self._own_slots: dict[str, str] = {}
        """For each named chat, the conversation that its mail wakes."""
        self._spoken: dict[str, float] = {}

    def start(self) -> None:
        threading.Thread(target=self._follow, name="tenfour-chats", daemon=True).start()

    def note(self, route: Route, conversation: str | None = None, model: str = "") -> str:
        """Someone spoke there, or with a conversation, a turn began. Returns its slot."""
        window = self._window(route)
        if conversation:
            window = window._replace(conversation=conversation, model=model, working=True)
        elif known := self._windows.from_hooks.get(window.slot):
            window = known._replace(route=route)
        self._windows.from_hooks[window.slot] = window
        self._spoken[window.slot] = time.monotonic()
        return window.slot

    def _window(self, route: Route) -> Window:
        slot, folder = gateway.session_key(route), internals.default_folder()
        chat = gateway.chat_of(route, getattr(self._windows.ctx, "profile_name", "default"))
        title = route.get("chat_name") or route.get("user_name") or ""
        return Window(slot, slot, folder, "", False, False, chat=chat, title=title, route=route)

    def _follow(self) -> None:
        while True:
            time.sleep(GLANCE_SECONDS)
            try:
                if gateway.is_serving():
                    self._catch_up(self._windows.ask("host.chats", known=self._named, timeout=SWEEP_SECONDS))
            except Failure:
                pass  # The person has been told.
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
        changed |= self._forget_the_idle(own)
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
        self._spoken.setdefault(window.slot, time.monotonic())
        return True

    def _forget_the_idle(self, own: set[str]) -> set[Any]:
        """Returns their chats."""
        cutoff = time.monotonic() - IDLE_SECONDS
        idle = [
            window
            for slot, window in self._windows.current().items()
            if self._spoken.get(slot, cutoff) < cutoff and slot not in own and not window.working
        ]
        for window in idle:
            del self._windows.from_hooks[window.slot], self._spoken[window.slot]
        return {window.chat for window in idle}
