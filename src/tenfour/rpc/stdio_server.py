"""Serves the operations on standard input and output, for `tenfour serve --stdio`."""

import threading
from collections.abc import Callable
from typing import TYPE_CHECKING, Any, TextIO

from tenfour.api import housekeeping
from tenfour.api.connection import OPERATIONS, Connection
from tenfour.api.resolve_caller import identify_caller
from tenfour.core import tokens
from tenfour.core.agents import sessions
from tenfour.core.caller import Caller, UnconfirmedMail
from tenfour.core.hub import Interrupt
from tenfour.hosts.plugin_methods import METHODS as HOST_METHODS
from tenfour.hosts.plugin_methods import PluginConnection, PluginMethods
from tenfour.rpc.call_handler import CallHandler
from tenfour.rpc.jsonrpc import Json, unknown_method
from tenfour.rpc.line_transport import LineTransport

if TYPE_CHECKING:
    from tenfour.rpc.offered_flows import OfferedFlows


class StdioServer(CallHandler):
    """Answers the one local program at the other end of standard input and output."""

    def __init__(
        self, name: str | None, flows: list[str], runs_at_once: int, transport: LineTransport
    ) -> None:
        super().__init__()
        self._transport = transport
        self._name, self._flows, self._runs_at_once = name, flows, runs_at_once
        self._caller: Caller | None = None
        self._offers: OfferedFlows | None = None
        self._plugin = PluginConnection(self._notify)
        self._connecting = threading.RLock()

    def handle(self, line: bytes, on_wait: Callable[[], None]) -> None:
        reply = self.answer(line, on_wait)
        reply.settle(was_sent=bool(reply.message) and self._transport.write_line(reply.text))

    def _invoke(self, method: str, params: Json, interrupt: Interrupt, mail: list[UnconfirmedMail]) -> Any:
        if host_method := HOST_METHODS.get(method):
            return host_method.call(PluginMethods(self._plugin, interrupt), params)
        # With flows on offer, `run` is the server's method, as it is over a network.
        if method in OPERATIONS and not (self._flows and method == "run"):
            caller, unconfirmed = self._connect().begin_call(interrupt)
            mail.append(unconfirmed)
            return OPERATIONS[method].call(Connection(caller), params)
        # This loads the flow engine, which a host's plugin does not need.
        from tenfour.rpc.offered_flows import SERVER_OPERATIONS, ServerOperations

        if method not in SERVER_OPERATIONS:
            raise unknown_method(method, OPERATIONS | SERVER_OPERATIONS)
        grant = tokens.Grant(self._name, (tokens.EVERY_FLOW,), handoff=True)
        caller, _ = self._connect().begin_call(interrupt)
        return SERVER_OPERATIONS[method].call(ServerOperations(caller, grant, self.offers()), params)

    def offers(self) -> "OfferedFlows":
        from tenfour.rpc.offered_flows import OfferedFlows

        with self._connecting:
            self._offers = self._offers or OfferedFlows(self._connect(), self._flows, self._runs_at_once)
            return self._offers

    def _connect(self) -> Caller:
        # This waits for the first operation, since a host's plugin acts for its sessions and is no agent.
        with self._connecting:
            if self._caller is None:
                self._caller = identify_caller(self._name, None, "rpc").with_session()
            with self._caller.hub.read() as tx:  # It may have taken another agent's name.
                session = sessions.get(tx, self._caller.session_id or 0)
            return self._caller._replace(agent_id=session.agent_id)

    def _notify(self, method: str, params: Json) -> None:
        self._transport.write({"jsonrpc": "2.0", "method": method, "params": params})

    def close(self) -> None:
        if self._offers:
            self._offers.close()
        if self._plugin.manager:
            self._plugin.manager.close()
        if self._caller:
            self._caller.hub.close()


def serve(name: str | None, flows: list[str], runs_at_once: int, output: TextIO) -> None:
    """Serve until standard input ends, and then end every session that it carried."""
    housekeeping.keep_process_light()
    transport = LineTransport(output)
    server = StdioServer(name, flows, runs_at_once, transport)
    if flows:
        server.offers().resume_all()
    transport.serve(server.handle, on_end=server.end)
    server.close()
