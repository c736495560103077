"""Passes one tool call to a `RequestHandler`, and tells it afterwards whether the client got the result."""

import json
import logging
import queue
import threading
from _socket import SHUT_RDWR
from collections.abc import Callable
from contextlib import closing, suppress

from tenfour.hosts import relay
from tenfour.rpc.jsonrpc import Json
from tenfour.system import logs

Connect = Callable[[], "relay.RelaySocket"]
"""It opens a connection to the request handler."""

log = logging.getLogger(__name__)


class ForwardedCall:
    """One tool call. Its connection stays open until `finish`, which settles the mail in its result."""

    def __init__(self, call_id: object, connect: Connect) -> None:
        self.id = call_id
        self.is_cancelled = False
        self._connect = connect
        self._connection: relay.RelaySocket | None = None
        self._outcome: queue.SimpleQueue[bytes | Exception] = queue.SimpleQueue()
        self._has_reply = False

    def run(self, request: Json) -> Json:
        """Return the handler's reply, or a failure in the same form."""
        try:
            self._connection = self._connect()
            data = relay.TOOL + json.dumps(request).encode()
            threading.Thread(target=self._exchange, args=(self._connection, data), daemon=True).start()
            reply: Json = json.loads(self._wait())
        except OSError as error:
            if not self.is_cancelled:
                log.error("A tool call got no reply from the hook server", exc_info=error)
            words = f"Tenfour is not working ({error}). Ask your user to run `tenfour doctor`."
            return {"text": words, "failed": True}
        except Exception as error:
            return {"text": str(logs.unexpected("A tool call", error)), "failed": True}
        self._has_reply = True
        return reply

    def cancel(self) -> None:
        """Make `run` return. Any thread may call this."""
        self.is_cancelled = True
        self._outcome.put(InterruptedError())

    def finish(self, *, was_sent: bool) -> None:
        """Hang up. Unless the client was sent the reply, that ends its wait and leaves its mail unread."""
        if self._connection:
            with closing(self._connection), suppress(OSError):
                if was_sent and self._has_reply:
                    self._connection.sendall(relay.TAKEN)
                self._connection.shutdown(SHUT_RDWR)

    def _exchange(self, connection: "relay.RelaySocket", data: bytes) -> None:
        try:
            self._outcome.put(_ask(connection, data))
        except Exception as error:
            self._outcome.put(error)

    def _wait(self) -> bytes:
        """Return the reply. A call may wait for a long time, so a second one detects a frozen hook server."""
        while True:
            with suppress(queue.Empty):
                outcome = self._outcome.get(timeout=relay.TIMEOUT_SECONDS)
                if isinstance(outcome, Exception):
                    raise outcome
                return outcome
            if not self._is_handler_alive() and self._outcome.empty():
                raise TimeoutError("its helper process does not answer")

    def _is_handler_alive(self) -> bool:
        with suppress(OSError), closing(self._connect()) as connection:
            connection.settimeout(relay.TIMEOUT_SECONDS)
            _ask(connection, b"")
            return True
        return False


def _ask(connection: "relay.RelaySocket", request: bytes) -> bytes:
    relay.send(connection, request)
    return relay.receive(connection)
