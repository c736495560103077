"""Decides, for every network transport, whose a token is, what it may call, and how much at once.

The transports are asynchronous, but an operation is synchronous and may wait for hours. So they make each
call in a thread of its own, with `in_thread` or `answer_in_thread`.
"""

import asyncio
import sys
import threading
from collections.abc import Awaitable, Callable, Iterable, Iterator, Mapping
from concurrent.futures import ThreadPoolExecutor
from contextlib import contextmanager, suppress
from dataclasses import dataclass, field
from pathlib import Path
from time import monotonic
from typing import Any, Self, TypeVar

from tenfour.api.connection import OPERATIONS, Connection
from tenfour.api.housekeeping import open_hub
from tenfour.api.resolve_caller import require_stored
from tenfour.config import names
from tenfour.core import tokens
from tenfour.core.agents import identity, sessions
from tenfour.core.caller import Callbacks, Caller, UnconfirmedMail
from tenfour.core.hub import Hub, Interrupt
from tenfour.core.tokens import Grant
from tenfour.errors import Busy, Refused, StoreError, Unauthorized, Unreachable
from tenfour.rpc.call_handler import CallHandler, Method, RpcReply
from tenfour.rpc.jsonrpc import Json, unknown_method
from tenfour.rpc.offered_flows import RUNS_AT_ONCE, SERVER_OPERATIONS, OfferedFlows, ServerOperations
from tenfour.store.database import Transaction
from tenfour.system import logs

CALLS_AT_ONCE = 256
LINGER_SECONDS = 60
T = TypeVar("T")

_POOL = ThreadPoolExecutor(max_workers=sys.maxsize)  # The dispatcher bounds the calls.

NETWORK_OPERATIONS = {
    name: each for name, each in OPERATIONS.items() if each.kind == "agent"
} | SERVER_OPERATIONS
"""The operations that a token may call."""


@dataclass(eq=False)
class TokenSession:
    """A token's handle on the store. Mail that it took and did not confirm goes back when it is closed."""

    grant: Grant
    hub: Hub
    clients: set["ClientConnection"] = field(default_factory=set)
    last_used: float = field(default_factory=monotonic)


class Dispatcher:
    """Holds what all clients of one server share: the tokens, their sessions and the offered flows."""

    def __init__(
        self,
        home: Path,
        folder: Path,
        grants: Mapping[str, Grant],
        *,
        stored_tokens: bool = True,
        methods: Mapping[str, Method] | None = None,
        flows: Iterable[str] = (),
        runs_at_once: int = RUNS_AT_ONCE,
        tell: Callable[[str], None] = lambda _: None,
    ) -> None:
        """Open the home. `grants` maps tokens that are never stored, and `methods` adds methods."""
        self.home, self.folder, self.tell = home, folder, tell
        self.methods = dict(methods or {})
        self.call_slots = threading.BoundedSemaphore(CALLS_AT_ONCE)
        self._grants = {tokens.digest(token): grant for token, grant in grants.items()}
        self._unstored_id = names.new_id()  # No row has it, so it names no channel and is not allowed.
        self._accepts_stored_tokens = stored_tokens
        self._sessions: dict[object, TokenSession] = {}
        self._lock = threading.Lock()
        self._closing = Interrupt()
        self.hub = open_hub(home, folder)
        try:
            if self.hub.restore_notice:
                tell(self.hub.restore_notice)
            with self.hub.write(durable=False) as tx:
                for grant in grants.values():
                    tokens.agent_of(tx, grant)
                owner = Caller(
                    self.hub,
                    identity.user(tx),
                    str(folder),
                    is_user=False,
                    interrupt=Interrupt(),
                    callbacks=Callbacks(tell=tell),
                )
            self.offers = OfferedFlows(owner, flows, runs_at_once)
        except BaseException:
            self.hub.close()
            raise
        self._expirer = threading.Thread(target=self._expire_sessions, daemon=True)
        self._expirer.start()

    def authenticate(self, authorization: str) -> Grant:
        """Return the grant for the value of an Authorization header."""
        scheme, _, token = authorization.strip().partition(" ")
        return self.grant_of(token.strip() if scheme.lower() == "bearer" else None)

    def grant_of(self, token: str | None) -> Grant:
        if not token:
            raise Unauthorized("This server needs a token. Set TENFOUR_TOKEN, or send it as a bearer token.")
        grant = self._grants.get(tokens.digest(token))
        if not grant and self._accepts_stored_tokens:
            with self.hub.read() as tx:
                grant = tokens.grant_of(tx, token)
        if not grant:
            raise _wrong_token()
        return grant

    def require_valid(self, grant: Grant) -> None:
        """Raise if the token has been revoked since it was checked, or the server is stopping."""
        if self._closing.is_set:
            raise Busy("The server is stopping. Try again shortly.")
        with self.hub.read() as tx:
            if tokens.is_revoked(tx, grant):
                raise _wrong_token()

    @contextmanager
    def connection(self, grant: Grant, *, persistent: bool = False) -> Iterator["ClientConnection"]:
        """Yield the handler for one client's calls.

        A persistent connection, such as a WebSocket, has its own session. Others share their token's.
        """
        key = object() if persistent else grant
        with self._lock:
            if key not in self._sessions:
                token_id = None if grant.is_user else grant.token_id or self._unstored_id
                self._sessions[key] = TokenSession(grant, Hub(self.home, self.folder, token_id=token_id))
                self.hub.store.notifier.notify({tokens.TOPIC})
            session = self._sessions[key]
            session.clients.add(connection := ClientConnection(self, session, persistent))
        try:
            yield connection
        finally:
            connection.end()
            with self._lock:
                session.clients.discard(connection)
                session.last_used = monotonic()
                if persistent:
                    self._close_session(key)

    def _close_session(self, key: object) -> None:
        if key in self._sessions:
            self._sessions.pop(key).hub.close()

    def _expire_sessions(self) -> None:
        """Disconnect the clients of revoked tokens, and close idle sessions, until the server stops."""

        def is_due(tx: Transaction, session: TokenSession) -> bool:
            if not session.clients:
                return monotonic() - session.last_used > LINGER_SECONDS
            has_open_client = not all(each.is_ended for each in list(session.clients))
            return has_open_client and tokens.is_revoked(tx, session.grant)

        def look(tx: Transaction) -> list[tuple[object, TokenSession]]:
            return [(key, session) for key, session in list(self._sessions.items()) if is_due(tx, session)]

        while not self._closing.is_set:
            with suppress(StoreError):
                for key, session in self.hub.wait(tokens.TOPIC, look, None, self._closing):
                    with self._lock:
                        for connection in session.clients:
                            connection.disconnect()
                        if not session.clients:
                            self._close_session(key)
                continue
            threading.Event().wait(1)

    def disconnect_all(self) -> None:
        """End every wait and refuse further calls, because the server is stopping."""
        self._closing.set()
        with self._lock:
            for session in self._sessions.values():
                for connection in session.clients:
                    connection.disconnect()

    def __enter__(self) -> Self:
        return self

    def __exit__(self, *_: object) -> None:
        self.disconnect_all()
        self._expirer.join()
        self.offers.close()
        with self._lock:
            while self._sessions:
                self._sessions.popitem()[1].hub.close()
        self.hub.close()


def _wrong_token() -> Unauthorized:
    return Unauthorized("That token is wrong, or revoked. `tenfour token create` on the server makes one.")


class ClientConnection(CallHandler):
    """Carries out the calls of one HTTP request, NATS request or WebSocket, as its token's agent."""

    def __init__(self, dispatcher: Dispatcher, session: TokenSession, is_persistent: bool) -> None:
        super().__init__()
        self._dispatcher, self._session, self._is_persistent = dispatcher, session, is_persistent
        self.grant = session.grant
        self.on_disconnect: Callable[[], object] = lambda: None
        self.request_id: object = None
        """The id by which another of its token's connections can end this one."""

    def end_request(self, request_id: object) -> None:
        """End this token's connections that carry that request."""
        for connection in list(self._session.clients):
            if request_id is not None and connection.request_id == request_id:
                connection.end()

    def disconnect(self) -> None:
        self.end()
        self.on_disconnect()

    def call(self, method: str, params: Json) -> Any:
        """Call a method for the transport's own use. It must be one that hands over no mail."""
        return self.carry_out(lambda caller: self._dispatch(caller, method, params), [])

    def carry_out(self, work: Callable[[Caller], T], mail: list[UnconfirmedMail]) -> T:
        """Do work as the token's agent. What it hands over is added to `mail`, to be settled later."""
        interrupt = self._waits[key := object()] = Interrupt()
        if self.is_ended:
            interrupt.set()
        try:
            return self._as_agent(work, interrupt, mail)
        finally:
            del self._waits[key]

    def _invoke(self, method: str, params: Json, interrupt: Interrupt, mail: list[UnconfirmedMail]) -> Any:
        return self._as_agent(lambda caller: self._dispatch(caller, method, params), interrupt, mail)

    def _as_agent(self, work: Callable[[Caller], T], interrupt: Interrupt, mail: list[UnconfirmedMail]) -> T:
        dispatcher, grant = self._dispatcher, self._session.grant
        dispatcher.require_valid(grant)
        if not dispatcher.call_slots.acquire(blocking=False):
            raise Busy(f"The server has its limit of {CALLS_AT_ONCE} calls under way. Try again shortly.")
        has_waited, on_wait = False, interrupt.on_sleep

        def on_sleep() -> None:
            nonlocal has_waited
            has_waited = True
            on_wait()

        interrupt.on_sleep = on_sleep
        try:
            caller, unconfirmed = self._caller().begin_call(interrupt)
            mail.append(unconfirmed)
            return work(caller)
        finally:
            dispatcher.call_slots.release()
            if interrupt.is_set and has_waited:
                self._raise_if_cut_off(mail)

    def _raise_if_cut_off(self, mail: list[UnconfirmedMail]) -> None:
        """Raise if a revocation or a shutdown ended the wait, which would otherwise look like a timeout."""
        try:
            self._dispatcher.require_valid(self._session.grant)
        except (Busy, Unauthorized) as error:
            for each in mail:
                each.give_back()
            if isinstance(error, Busy):  # Busy would tell the client that nothing was done.
                raise Unreachable("The server stopped while this call waited. Try again shortly.") from None
            raise

    def server_operations(self, caller: Caller) -> ServerOperations:
        return ServerOperations(caller, self.grant, self._dispatcher.offers)

    def _dispatch(self, caller: Caller, method: str, params: Json) -> Any:
        if method in self._dispatcher.methods:
            return self._dispatcher.methods[method](caller, params)
        if method in SERVER_OPERATIONS:
            return SERVER_OPERATIONS[method].call(self.server_operations(caller), params)
        if method not in OPERATIONS:
            raise unknown_method(method, NETWORK_OPERATIONS)
        if OPERATIONS[method].kind == "local":
            raise Refused(f"{method} is never offered over a network. Do it on the server's machine.")
        return OPERATIONS[method].call(Connection(caller), params)

    def _caller(self) -> Caller:
        grant, hub = self._session.grant, self._session.hub
        with hub.write(durable=False, optional=True) as tx:
            agent_id = tokens.agent_of(tx, grant)
            if not grant.is_user:
                sessions.record_visit(
                    tx, agent_id, sessions.Location("network", str(self._dispatcher.folder))
                )
        if not tx.is_committed:
            require_stored(hub, agent_id)
        caller = Caller(
            hub,
            agent_id,
            str(self._dispatcher.folder),
            is_user=grant.is_user,
            interrupt=Interrupt(),
            is_remote=True,
            is_typed=grant.is_user,  # Only the control room has such a grant.
        )
        present = caller.with_session()
        return present if self._is_persistent else caller._replace(session_id=None)


def in_thread(function: Callable[..., T], *arguments: Any) -> "asyncio.Future[T]":
    """Run a function in a thread. It fails only with a TenfourError, since SystemExit would end the loop."""

    def run() -> T:
        try:
            return function(*arguments)
        except BaseException as error:
            raise logs.as_failure("A call", error) from None

    return asyncio.get_running_loop().run_in_executor(_POOL, run)


async def answer_in_thread(
    calls: CallHandler,
    data: bytes,
    send: Callable[[RpcReply], Awaitable[bool]],
    on_wait: Callable[[], None] = lambda: None,
) -> None:
    """Answer one message. Its mail is confirmed only if `send` says that the reply went out."""
    reply, was_sent = await in_thread(calls.answer, data, on_wait), False
    try:
        was_sent = await send(reply)
    finally:
        if reply.holds_mail:
            await in_thread(lambda: reply.settle(was_sent=was_sent))
