"""The `host.*` methods of `serve --stdio`, through which a plugin inside a host runs its sessions.

A slot is the plugin's name for a window or chat, which outlasts the conversations in it. The plugin is
sent two notifications: `host.wake {slot}` and `host.tell {slot, text}`, which is for the person.
"""

import threading
from collections.abc import Callable
from dataclasses import replace
from functools import partial
from pathlib import Path
from typing import Any, Literal

from tenfour.api import text as texts
from tenfour.api import tools
from tenfour.api.caller import Caller, name_in_environment
from tenfour.api.connection import Connection
from tenfour.api.declare import declared, operation
from tenfour.core import addresses, sessions, wakes
from tenfour.core.hub import Hub, Interrupt
from tenfour.core.settings import FILE, Settings
from tenfour.errors import Invalid, Refused
from tenfour.hosts import slash
from tenfour.hosts.session import Handover, HostSession
from tenfour.hosts.waker import Waker
from tenfour.store import home as homes

PROTOCOL = 1


class Bridge:
    """The sessions of one host process."""

    def __init__(self, notify: Callable[[str, dict[str, Any]], None]) -> None:
        self.host = ""
        self.lock = threading.RLock()
        self._notify = notify
        self._hub: Hub | None = None
        self._slots: dict[str, tuple[HostSession, Waker]] = {}

    def start(self, host: str, token: str) -> None:
        if self._hub or not (token.isascii() and token.isalnum()):
            raise Invalid("Call host.start once, with a token of letters and digits.")
        home = homes.locate()
        hub = Hub(home, home, token)
        with hub.write(durable=False) as tx:
            sessions.reap(tx, also=token)  # A plugin that restarts its child keeps its token.
            hub.life()
        self.host, self._hub = host, hub

    @property
    def hub(self) -> Hub:
        if self._hub is None:
            raise Invalid("Call host.start first.")
        return self._hub

    def __getitem__(self, slot: str) -> HostSession:
        if slot not in self._slots:
            raise Invalid(f"No session is open in slot {slot!r:.80}. Call host.report first.")
        return self._slots[slot][0]

    def bind(
        self, slot: str, conversation: str, folder: str, seat: str | None, *, is_person: bool
    ) -> HostSession:
        old = self[slot] if slot in self._slots else None
        if old and old.conversation == conversation:
            return old
        settings = Settings(self.hub.store.home, Path(folder))
        with self.hub.write(durable=False) as tx:
            session = sessions.begin(
                tx,
                self.hub.token,
                f"{self.host}:{conversation}",
                previous=old.session if old else None,
                wanted=name_in_environment(),
                seat=seat and f"{self.host}:{seat}:{folder}",
            )
            name = addresses.name_of(tx, session.agent_id)
            wakes.rearm(tx, session.agent_id)
        self.hub.attending.add(session.agent_id)
        self._drop(slot)
        tell = partial(self._tell, slot)
        new = HostSession(session, conversation, Caller(self.hub, session.agent_id, folder, is_person), tell)
        waker = Waker(self.hub, session, settings, partial(self._notify, "host.wake", {"slot": slot}), tell)
        self._slots[slot] = new, waker
        waker.start()
        if not old or old.session != session:
            tell(f"This session is {name}. /peer-name changes that, and /peers shows the others.")
        return new

    def _tell(self, slot: str, words: str) -> None:
        self._notify("host.tell", {"slot": slot, "text": texts.inert(words)})

    def _drop(self, slot: str) -> HostSession | None:
        if slot not in self._slots:
            return None
        dropped, waker = self._slots.pop(slot)
        waker.stop()
        dropped.settle()
        return dropped

    def end(self, slot: str) -> None:
        if dropped := self._drop(slot):
            with self.hub.write(durable=False) as tx:
                sessions.end(tx, dropped.session)

    def close(self) -> None:
        for slot in list(self._slots):
            self.end(slot)
        if self._hub:
            self._hub.close()


class HostCall:
    def __init__(self, bridge: Bridge, interrupt: Interrupt) -> None:
        self._bridge = bridge
        self._interrupt = interrupt

    @operation("local")
    def describe(self) -> dict[str, Any]:
        """The tools and slash commands to register. It works even when the store does not."""
        return {"protocol": PROTOCOL, "tools": tools.schemas(), "commands": slash.descriptions()}

    @operation("local")
    def start(self, host: str, token: str) -> None:
        """Open the store. The host's shells carry the token in TENFOUR_HOST."""
        self._bridge.start(host, token)

    @operation("local")
    def report(
        self,
        slot: str,
        conversation: str,
        folder: str,
        model: str = "",
        working: bool = False,
        wakeable: bool = False,
        seat: str | None = None,
        chat: str | None = None,
    ) -> None:
        """Say how a slot is now, opening its session if need be. A `chat` is open to other people."""
        bridge, hub = self._bridge, self._bridge.hub
        with bridge.lock:
            if chat and chat not in Settings(hub.store.home, hub.store.home)[f"{bridge.host}.chats"]:
                bridge.end(slot)
                raise Refused(
                    f'Tenfour is off in this chat. Its owner can add "{chat}" to `chats` '
                    f"under [{bridge.host}] in Tenfour's {FILE}."
                )
            host_session = bridge.bind(slot, conversation, folder, seat, is_person=not chat)
            host_session.caller = replace(host_session.caller, folder=folder)
            if not working:
                host_session.settle()
            with hub.write(durable=False) as tx:
                place = sessions.Place(bridge.host, folder, model)
                sessions.report(tx, host_session.session, place, working=working, wakeable=wakeable)

    @operation("local")
    def close(self, slot: str) -> None:
        """End a slot's session."""
        with self._bridge.lock:
            self._bridge.end(slot)

    @operation("local")
    def collect(
        self, slot: str, turn: Literal["typed", "automatic"] | None = None, compacted: bool = False
    ) -> Handover:
        """What to add to the model's context, at the start of a turn or after a tool."""
        host_session = self._bridge[slot]
        if turn:
            host_session.settle()
        if turn == "typed":
            with self._bridge.hub.write(durable=False) as tx:
                wakes.forgive(tx, host_session.session.agent_id)
        if compacted:
            host_session.forget_brief()
        return host_session.collect()

    @operation("local")
    def settle(self, slot: str, seen: list[str]) -> None:
        """The model has replied to a request that held these marks."""
        self._bridge[slot].settle(seen)

    @operation("local")
    def tool(self, slot: str, name: str, arguments: dict[str, Any]) -> Handover:
        """Run a tool for the model."""
        return self._bridge[slot].use_tool(name, arguments, self._interrupt)

    @operation("local")
    def command(self, slot: str, name: str, text: str) -> str:
        """Run a slash command for the person."""
        return slash.run(Connection(self._bridge[slot].caller), name, text)

    @operation("local")
    def shell(self, slot: str, running: bool) -> None:
        """A shell command starts or ends. `tenfour` within it acts as this session."""
        with self._bridge.hub.write(durable=False) as tx:
            sessions.count_shell(tx, self._bridge[slot].session, 1 if running else -1)


METHODS = {f"host.{name}": method for name, method in declared(HostCall).items()}
