"""`tenfour serve --stdio`: a JSON-RPC message a line. Calls run in order; one that waits lets others by."""

import json
import logging
import sys
import threading
from collections.abc import Callable, Iterator
from concurrent.futures import ThreadPoolExecutor
from contextlib import suppress
from typing import TYPE_CHECKING, Any, BinaryIO, TextIO

from tenfour.api.caller import Caller, identify
from tenfour.api.connection import OPERATIONS, Connection
from tenfour.core import sessions, tokens
from tenfour.core.hub import Interrupt
from tenfour.core.limits import CALL_BYTES
from tenfour.errors import TooLarge
from tenfour.hosts.methods import METHODS as HOST_METHODS
from tenfour.hosts.methods import HostCall, Plugin
from tenfour.rpc import protocol
from tenfour.rpc.calls import Calls, unknown
from tenfour.rpc.protocol import Json
from tenfour.system import streams

if TYPE_CHECKING:
    from tenfour.api.offers import Offers

log = logging.getLogger(__name__)


class Server(Calls):
    def __init__(self, name: str | None, flows: list[str], runs_at_once: int, output: TextIO) -> None:
        super().__init__()
        self._output = output
        self._name, self._flows, self._runs_at_once = name, flows, runs_at_once
        self._caller: Caller | None = None
        self._offers: Offers | None = None
        self._plugin = Plugin(self._notify)
        self._connecting = threading.RLock()
        self._writing = threading.Lock()

    def handle(self, line: bytes, make_way: Callable[[], None]) -> None:
        try:
            reply = self.answer(line, make_way)
            reply.settle(was_sent=bool(reply.message) and self._write_line(reply.text))
        except Exception:  # The pool would keep it to itself.
            log.exception("Finishing a call failed")
        finally:
            make_way()

    def _invoke(self, method: str, params: Json, interrupt: Interrupt, readers: list[Caller]) -> Any:
        if host_method := HOST_METHODS.get(method):
            return host_method.call(HostCall(self._plugin, interrupt), params)
        # With flows on offer, `run` is what it is over a network.
        if method in OPERATIONS and not (self._flows and method == "run"):
            readers.append(caller := self._connect().for_one_call(interrupt))
            return OPERATIONS[method].call(Connection(caller), params)
        from tenfour.api.served import SERVED, Served  # It loads the engine, which no host's plugin needs.

        if method not in SERVED:
            raise unknown(method, OPERATIONS | SERVED)
        grant = tokens.Grant(self._name, (tokens.EVERY_FLOW,), handoff=True)
        return SERVED[method].call(
            Served(self._connect().for_one_call(interrupt), grant, self.offers()), params
        )

    def offers(self) -> "Offers":
        from tenfour.api.offers import Offers

        with self._connecting:
            self._offers = self._offers or Offers(self._connect(), self._flows, self._runs_at_once)
            return self._offers

    def _connect(self) -> Caller:
        # Not at the start: a host's plugin speaks for its sessions, and is nobody itself.
        with self._connecting:
            if self._caller is None:
                self._caller = identify(self._name, None, "rpc").attend()
            with self._caller.hub.read() as tx:  # It may have taken another agent's name.
                session = sessions.current(tx, self._caller.session_id or 0)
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
        if self._plugin.bridge:
            self._plugin.bridge.close()
        if self._caller:
            self._caller.hub.close()


def _lines(given: BinaryIO) -> Iterator[bytes | None]:
    """None stands for a line that is too long."""
    while line := given.readline(CALL_BYTES):
        if len(line) == CALL_BYTES and not line.endswith(b"\n"):
            while line and not line.endswith(b"\n"):
                line = given.readline(CALL_BYTES)
            yield None
        elif line.strip():
            yield line


def serve(name: str | None, flows: list[str], runs_at_once: int, output: TextIO) -> None:
    """Until standard input ends, which ends every session that it carried."""
    server, given = Server(name, flows, runs_at_once, output), streams.reserve_input()
    if flows:
        server.offers().resume_all()
    with ThreadPoolExecutor(max_workers=sys.maxsize) as calls:
        try:
            for line in _lines(given):
                if line is None:
                    server.write(protocol.refusal(None, TooLarge()))
                    continue
                done_or_waiting = threading.Event()
                calls.submit(server.handle, line, done_or_waiting.set)
                done_or_waiting.wait()
        finally:
            server.end()
    server.close()
