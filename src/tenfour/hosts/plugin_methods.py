"""The `host.*` methods of `serve --stdio`, through which a plugin inside a host runs its sessions.

The plugin is sent three notifications: `host.wake {slot, text}`, `host.tell {slot, text}` for the user, and
`host.end_turn {slot}` if it has reported that it can do so.
"""

from collections.abc import Callable
from typing import Any

from tenfour.api import tools
from tenfour.api.connection import Connection
from tenfour.api.declare import operation, operations_of
from tenfour.core.agents import chats
from tenfour.core.hub import Interrupt
from tenfour.errors import Invalid
from tenfour.hosts import missing_parts, registry
from tenfour.hosts.sessions import slash_commands
from tenfour.hosts.sessions.host_sessions import (
    WAKE_PROMPT,
    Handover,
    HostSession,
    SessionManager,
    SlotReport,
)
from tenfour.system import programs

PROTOCOL = 1


class PluginConnection:
    """The plugin at the other end of one `serve --stdio`."""

    def __init__(self, notify: Callable[[str, dict[str, Any]], None]) -> None:
        self.notify = notify
        self.manager: SessionManager | None = None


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
            end_turn=lambda slot: self._plugin.notify("host.end_turn", {"slot": slot}),
            host_pid=programs.caller_pid(),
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
    def command(self, slot: str, name: str, text: str, typed: bool = True) -> str:
        """Run a slash command for the user. It is not `typed` if the host got it as an argument."""

        def run(session: HostSession) -> str:
            caller = session.caller._replace(is_typed=typed and session.caller.is_user)
            return slash_commands.run(Connection(caller), name, text)

        return self._manager.use(slot, run)

    @operation("local")
    def replied(self, slot: str, text: str) -> None:
        """Report what the model said to the user."""
        self._manager[slot].turns.recorder.reply(text)

    @operation("local")
    def asking(self, slot: str, question: str, call: str = "") -> None:
        """Report that the host waits for the user: to permit this call, or else to answer the question."""
        self._manager[slot].turns.begin_asking(question, call)

    @operation("local")
    def answered(self, slot: str) -> None:
        """Report that the host no longer waits for the user."""
        self._manager[slot].turns.end_asking()

    @operation("local")
    def begin_tool(
        self, slot: str, call: str, tool: str, arguments: dict[str, Any], folder: str, reply: str = ""
    ) -> Handover:
        """Report a call of any tool. If there is text in the result, deny the call with it."""
        return self._manager[slot].begin_tool(call, tool, arguments, folder, reply=reply)

    @operation("local")
    def end_tool(self, slot: str, call: str) -> None:
        """Report that a call of any tool has ended."""
        self._manager[slot].turns.end_call(call)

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
