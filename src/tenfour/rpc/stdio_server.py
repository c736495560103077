"""Serves JSON-RPC on standard input and output, one message a line, for `tenfour serve --stdio`.

Calls run in order, except that later calls go ahead while an earlier one waits.
"""

import json
import logging
import sys
import threading
from collections.abc import Callable, Iterator
from concurrent.futures import ThreadPoolExecutor
from contextlib import suppress
from typing import TYPE_CHECKING, Any, BinaryIO, TextIO

from tenfour.api.connection import OPERATIONS, Connection
from tenfour.api.resolve_caller import identify_caller
from tenfour.config.limits import CALL_BYTES
from tenfour.core import tokens
from tenfour.core.agents import sessions
from tenfour.core.caller import Caller, UnconfirmedMail
from tenfour.core.hub import Interrupt
from tenfour.errors import TooLarge
from tenfour.hosts.plugin_methods import METHODS as HOST_METHODS
from tenfour.hosts.plugin_methods import PluginConnection, PluginMethods
from tenfour.rpc import jsonrpc
from tenfour.rpc.jsonrpc import CallHandler, Json, unknown_method
from tenfour.system import standard_streams

if TYPE_CHECKING:
    from tenfour.rpc.offered_flows import OfferedFlows

log = logging.getLogger(__name__)


class StdioServer(CallHandler):
    """Answers the one local program at the other end of standard input and output."""

    def __init__(self, name: str | None, flows: list[str], runs_at_once: int, output: TextIO) -> None:
        super().__init__()
        self._output = output
        self._name, self._flows, self._runs_at_once = name, flows, runs_at_once
        self._caller: Caller | None = None
        self._offers: OfferedFlows | None = None
        self._plugin = PluginConnection(self._notify)
        self._connecting = threading.RLock()
        self._writing = threading.Lock()

    def handle(self, line: bytes, on_wait: Callable[[], None]) -> None:
        try:
            reply = self.answer(line, on_wait)
            reply.settle(was_sent=bool(reply.message) and self._write_line(reply.text))
        except Exception:  # The thread pool would hide it.
            log.exception("Finishing a call failed")
        finally:
            on_wait()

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
        self.write({"jsonrpc": "2.0", "method": method, "params": params})

    def write(self, message: object) -> bool:
        return self._write_line(json.dumps(message))

    def _write_line(self, line: str) -> bool:
        with self._writing, suppress(OSError):
            print(line, file=self._output, flush=True)
            return True
        return False

    def close(self) -> None:
        if self._offers:
            self._offers.close()
        if self._plugin.manager:
            self._plugin.manager.close()
        if self._caller:
            self._caller.hub.close()


def _lines(given: BinaryIO) -> Iterator[bytes | None]:
    """Yield each line that is not blank, or None in place of one that is too long."""
    while line := given.readline(CALL_BYTES):
        if len(line) == CALL_BYTES and not line.endswith(b"\n"):
            while line and not line.endswith(b"\n"):
                line = given.readline(CALL_BYTES)
            yield None
        elif line.strip():
            yield line


def serve(name: str | None, flows: list[str], runs_at_once: int, output: TextIO) -> None:
    """Serve until standard input ends, and then end every session that it carried."""
    server, given = StdioServer(name, flows, runs_at_once, output), standard_streams.reserve_input()
    if flows:
        server.offers().resume_all()
    with ThreadPoolExecutor(max_workers=sys.maxsize) as calls:
        try:
            for line in _lines(given):
                if line is None:
                    server.write(jsonrpc.error_reply(None, TooLarge()))
                    continue
                done_or_waiting = threading.Event()
                calls.submit(server.handle, line, done_or_waiting.set)
                done_or_waiting.wait()
        finally:
            server.end()
    server.close()
