"""The `host.*` methods of `serve --stdio`, through which a plugin inside a host runs its sessions.

The plugin is sent two notifications: `host.wake {slot, text}`, and `host.tell {slot, text}` for the user.
"""

from collections.abc import Callable
from dataclasses import dataclass
from typing import Any

from tenfour.api import tools
from tenfour.api.connection import Connection
from tenfour.api.declare import operation, operations_of
from tenfour.core.agents import chats
from tenfour.core.hub import Interrupt
from tenfour.errors import Invalid
from tenfour.hosts import missing_parts, registry, slash_commands
from tenfour.hosts.host_sessions import WAKE_PROMPT, Handover, SessionManager, SlotReport

PROTOCOL = 1


@dataclass
class PluginConnection:
    """The plugin at the other end of one `serve --stdio`."""

    notify: Callable[[str, dict[str, Any]], None]
    manager: SessionManager | None = None


class PluginMethods:
    """The methods that a plugin can call. There is one instance for each call."""

    def __init__(self, plugin: PluginConnection, interrupt: Interrupt) -> None:
        self._plugin = plugin
        self._interrupt = interrupt

    @property
    def _manager(self) -> SessionManager:
        if self._plugin.manager is None:
            raise Invalid("Call host.start first.")
        return self._plugin.manager

    @operation("local")
    def describe(self, host: str) -> dict[str, Any]:
        """List the tools and slash commands to register, and the tools to guard. This needs no store."""
        return {
            "protocol": PROTOCOL,
            "tools": tools.tool_schemas(),
            "commands": slash_commands.descriptions(),
            "guarded": {tool: spec.arguments for tool, spec in registry.load(host).watched_tools.items()},
        }

    @operation("local")
    def start(self, host: str, token: str) -> None:
        """Open the store. The host's shells carry the token in TENFOUR_HOST."""
        if self._plugin.manager or not (token.isascii() and token.isalnum()):
            raise Invalid("Call host.start once, with a token of letters and digits.")
        self._plugin.manager = SessionManager(
            registry.load(host),
            token,
            wake=lambda slot: self._plugin.notify("host.wake", {"slot": slot, "text": WAKE_PROMPT}),
            tell=lambda slot, text: self._plugin.notify("host.tell", {"slot": slot, "text": text}),
        )

    @operation("local")
    def report(self, slot: str, report: dict[str, Any]) -> None:
        """Report a slot's state, opening its session if needed."""
        self._manager.report(slot, SlotReport(**report))

    @operation("local")
    def parts(self, found: dict[str, bool]) -> None:
        """Say which of the host's private parts the plugin found, so that `doctor` can name the others."""
        missing_parts.record(self._manager.hub.store.home, self._manager.host.name, found)

    @operation("local")
    def close(self, slot: str) -> None:
        """End a slot's session."""
        self._manager.end(slot)

    @operation("local")
    def chats(self, known: dict[str, Any], timeout: float) -> dict[str, Any]:
        """Return the chats that the user has named, once they differ from `known` or the time is up."""
        hub = self._manager.hub
        hub.wait(chats.TOPIC, lambda tx: chats.named(tx) != known, timeout, self._interrupt)
        with hub.read() as tx:
            return chats.named(tx)

    @operation("local")
    def collect(self, slot: str, prompt: str | None = None, compacted: bool = False) -> Handover:
        """Return text for the model's context, after a tool or, given its prompt, at the start of a turn."""
        session = self._manager[slot]
        if compacted:
            session.forget_brief()
        return session.collect() if prompt is None else session.begin_turn(prompt)

    @operation("local")
    def settle(self, slot: str, seen: list[str]) -> None:
        """Report that the model has replied to a request that held these marks."""
        self._manager[slot].settle(seen)

    @operation("local")
    def tool(self, slot: str, name: str, arguments: dict[str, Any], folder: str | None = None) -> Handover:
        """Run one of Tenfour's tools for the model. `folder` is where its shell is."""
        return self._manager.use(
            slot, lambda session: session.use_tool(name, arguments, folder, self._interrupt)
        )

    @operation("local")
    def command(self, slot: str, name: str, text: str) -> str:
        """Run a slash command for the user."""
        return self._manager.use(
            slot, lambda session: slash_commands.run(Connection(session.caller), name, text)
        )

    @operation("local")
    def before_tool(
        self, slot: str, call: str, tool: str, arguments: dict[str, Any], folder: str, reply: str = ""
    ) -> str | None:
        """Return the reason why one of the host's own tools must not run, or None if it may."""
        return self._manager[slot].before_tool(call, tool, arguments, folder, reply=reply)

    @operation("local")
    def after_tool(self, slot: str, call: str) -> None:
        """Report that the tool has ended."""
        self._manager[slot].after_tool(call)


METHODS = {f"host.{name}": method for name, method in operations_of(PluginMethods).items()}
