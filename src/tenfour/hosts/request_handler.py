"""Answers one connection from the relay or from `tenfour mcp`.

The caller sends a request and gets a reply. It then confirms that it passed the reply on to the host, or
hangs up. Mail in a reply that was not confirmed becomes unread again.
"""

import json
import threading
import time
from collections.abc import Callable
from contextlib import closing, suppress
from typing import Any, NamedTuple

from tenfour.core.hub import Interrupt
from tenfour.errors import Invalid, StoreError, TenfourError
from tenfour.hosts import relay
from tenfour.hosts.host_spec import Host
from tenfour.hosts.sessions.host_sessions import SessionManager
from tenfour.render import text
from tenfour.system import logs

RETRY_SECONDS = 20.0

Json = dict[str, Any]


class RelayReply(NamedTuple):
    """The JSON to send back, and what to do afterwards."""

    body: Json
    on_sent: Callable[[bool], None] = lambda _: None
    """It is called once the reply is sent, with whether the caller passed it on to the host."""


class RequestHandler:
    """Runs tools for the sessions of one host process. A subclass says which session is calling."""

    def __init__(self, host: Host, token: str, host_pid: int | None = None) -> None:
        self.host = host
        self._host_pid = host_pid
        self.lock = threading.RLock()
        self._token = token
        self._manager: SessionManager | None = None
        self._outage = (0.0, "")

    def slot_of_call(self, meta: Json) -> str:
        """Return the slot that made a tool call, given the call's MCP metadata."""
        raise NotImplementedError

    def folder_of_call(self, meta: Json) -> str | None:
        """Return the folder of the caller's shell, if that can differ from the session's."""
        return None

    def on_hook(self, event: Json) -> RelayReply:
        return RelayReply({})

    def wake(self, slot: str) -> None:
        """Start a turn in the slot."""

    def end_turn(self, slot: str) -> None:
        """End the turn of a slot whose report says that this can be done."""

    def tell(self, slot: str, words: str) -> None:
        """Show text to the user."""

    def encode(self, body: Json) -> bytes:
        """Return a reply as the host reads it."""
        return json.dumps(body).encode()

    def delivers_by_hook(self) -> bool:
        """Say whether hooks bring the mail. If not, each tool result says how much is unread."""
        return False

    @property
    def manager(self) -> SessionManager:
        """Return the session manager. While the store is broken, fail at once, so that no hook waits."""
        with self.lock:
            until, reason = self._outage
            if time.monotonic() < until:
                raise StoreError(reason, repeated=True)
            self._manager = self._manager or SessionManager(
                self.host, self._token, self.wake, self.tell, end_turn=self.end_turn, host_pid=self._host_pid
            )
            return self._manager

    def back_off_after(self, error: TenfourError) -> None:
        """Stop trying the store for a while, if the error shows that it is broken."""
        if isinstance(error, StoreError) and not error.details:
            self._outage = time.monotonic() + RETRY_SECONDS, str(error)

    def serve(self, connection: "relay.RelaySocket") -> None:
        """Answer one request, and wait for the caller to confirm the reply or hang up."""
        with closing(connection), suppress(OSError, TenfourError):
            request = relay.receive(connection)
            interrupt, taken = Interrupt(), threading.Event()

            def listen() -> None:
                with suppress(OSError):
                    if connection.recv(1) == relay.TAKEN:
                        taken.set()
                interrupt.set()  # A caller that hangs up cancels its call.

            listener = threading.Thread(target=listen, daemon=True)
            listener.start()
            reply, has_failed = RelayReply({}), False
            try:
                reply = self._answer(request, interrupt)
                data = self.encode(reply.body) if reply.body else b""
            except BaseException as error:  # Even after sys.exit(), the caller must get a reply.
                data, has_failed = json.dumps(self._failure(request, error)).encode(), True
            with suppress(OSError):
                relay.send(connection, data)
            listener.join()
            reply.on_sent(taken.is_set() and not has_failed)

    def _answer(self, request: bytes, interrupt: Interrupt) -> RelayReply:
        try:
            body = json.loads(request[1:])
        except ValueError:
            return RelayReply({})  # This also answers the empty request that checks that the server is alive.
        if request[:1] == relay.HOOK:
            with logs.call(f"Hook {body.get('hook_event_name')}"):
                return self.on_hook(body)
        with logs.call(f"Tool {body['name']}"):
            return self._on_tool(body, interrupt)

    def _failure(self, request: bytes, error: BaseException) -> Json:
        is_hook = request[:1] == relay.HOOK
        failure = logs.as_failure("A hook" if is_hook else "A tool call", error)
        self.back_off_after(failure)
        words = text.sanitize(str(failure))
        return {"systemMessage": words} if is_hook else {"text": words, "failed": True}

    def _on_tool(self, call: Json, interrupt: Interrupt) -> RelayReply:
        from tenfour.api import tool_calls  # It loads every operation, which a session's start does not need.

        if not isinstance(call.get("arguments"), dict):
            raise Invalid("Give the tool's arguments as an object.")
        slot, folder = self.slot_of_call(call["meta"]), self.folder_of_call(call["meta"])
        handover = self.manager.use(
            slot, lambda s: s.use_tool(call["name"], call["arguments"], folder, interrupt)
        )
        session, result = self.manager[slot], handover.text
        if not self.delivers_by_hook():
            result += tool_calls.unread_note(session.caller)

        def on_sent(taken: bool) -> None:
            if handover.mark:
                session.settle([handover.mark] if taken else [], only=handover.mark)

        return RelayReply({"text": result}, on_sent)

    def close(self) -> None:
        if self._manager:
            self._manager.close()
