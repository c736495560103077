"""`tenfour serve --stdio`: a JSON-RPC message a line. Calls run in order; one that waits lets others by."""

import json
import sys
import threading
from collections.abc import Callable, Iterator
from concurrent.futures import ThreadPoolExecutor
from contextlib import suppress
from dataclasses import replace
from typing import Any

from tenfour.api.caller import Caller, identify
from tenfour.api.connection import OPERATIONS, Connection
from tenfour.core import limits, names, sessions
from tenfour.core.hub import Interrupt
from tenfour.errors import TenfourError
from tenfour.hosts.methods import METHODS as HOST_METHODS
from tenfour.hosts.methods import HostCall, Plugin
from tenfour.rpc import protocol
from tenfour.rpc.protocol import Json

LINE_BYTES = 8 * limits.MESSAGE_BYTES  # JSON may spell one byte of a message as six.


class Server:
    def __init__(self, name: str | None) -> None:
        self._name = name
        self._caller: Caller | None = None
        self._plugin = Plugin(self._notify)
        self._waits: dict[Any, Interrupt] = {}
        self._connecting = threading.Lock()
        self._writing = threading.Lock()

    def handle(self, line: bytes, make_way: Callable[[], None]) -> None:
        try:
            self._handle(line, make_way)
        finally:
            make_way()

    def _handle(self, line: bytes, make_way: Callable[[], None]) -> None:
        readers: list[Caller] = []

        def invoke(method: str, params: Json, call_id: Any) -> Any:
            if method == "$/cancel":
                return self._cancel(params.get("id"))
            interrupt = self._waits[ticket := object() if call_id is None else call_id] = Interrupt(make_way)
            try:
                if host_method := HOST_METHODS.get(method):
                    return host_method.call(HostCall(self._plugin, interrupt), params)
                if method not in OPERATIONS:
                    hint = (
                        names.suggestion(method, OPERATIONS) or f" The methods are {', '.join(OPERATIONS)}."
                    )
                    raise protocol.UnknownMethod(f"There is no method {method!r:.40}.{hint}")
                caller = self._connect().for_one_call(interrupt)
                if call_id is not None:  # What a notification reads reaches nobody.
                    readers.append(caller)
                return OPERATIONS[method].call(Connection(caller), params)
            finally:
                self._waits.pop(ticket, None)

        if (reply := protocol.respond(line, invoke)) and self.write(reply):
            for reader in readers:
                with suppress(TenfourError):  # Unconfirmed mail comes again.
                    reader.confirm()

    def _connect(self) -> Caller:
        # Not at the start: a host's plugin speaks for its sessions, and is nobody itself.
        with self._connecting:
            if self._caller is None:
                self._caller = identify(self._name, None, "rpc").attend()
            with self._caller.hub.read() as tx:  # It may have taken another agent's name.
                session = sessions.current(tx, self._caller.session_id or 0)
            return replace(self._caller, agent_id=session.agent_id)

    def _cancel(self, call_id: Any) -> bool:
        interrupt = self._waits.get(call_id) if isinstance(call_id, str | int | float) else None
        if interrupt:
            interrupt.set()
        return bool(interrupt)

    def _notify(self, method: str, params: Json) -> None:
        self.write({"jsonrpc": "2.0", "method": method, "params": params})

    def write(self, message: object) -> bool:
        with self._writing, suppress(OSError):
            print(json.dumps(message), file=sys.__stdout__, flush=True)
            return True
        return False

    def stop_waiting(self) -> None:
        for interrupt in list(self._waits.values()):
            interrupt.set()

    def close(self) -> None:
        if self._plugin.bridge:
            self._plugin.bridge.close()
        if self._caller:
            self._caller.hub.close()


def _lines() -> Iterator[bytes | None]:
    """None stands for a line that is too long."""
    while line := sys.stdin.buffer.readline(LINE_BYTES):
        if len(line) == LINE_BYTES and not line.endswith(b"\n"):
            while line and not line.endswith(b"\n"):
                line = sys.stdin.buffer.readline(LINE_BYTES)
            yield None
        elif line.strip():
            yield line


def serve(name: str | None) -> None:
    """Until standard input ends, which ends every session that it carried."""
    server = Server(name)
    sys.stdout = sys.stderr  # What a flow's Python step prints must not pass for a reply.
    with ThreadPoolExecutor(max_workers=sys.maxsize) as calls:
        try:
            for line in _lines():
                if line is None:
                    server.write(
                        protocol.failure(
                            None, protocol.INVALID_REQUEST, "The line is over the limit of 8 MiB."
                        )
                    )
                    continue
                done_or_waiting = threading.Event()
                calls.submit(server.handle, line, done_or_waiting.set)
                done_or_waiting.wait()
        finally:
            server.stop_waiting()
    server.close()
