"""What every network transport shares: who a token is, what it may call, and how much at once."""

import threading
from collections.abc import Callable, Iterable, Iterator, Mapping
from contextlib import contextmanager, suppress
from dataclasses import dataclass, field
from pathlib import Path
from time import monotonic
from typing import Any, Self

from tenfour.api.connection import OPERATIONS, Connection
from tenfour.api.identify import require_stored
from tenfour.config import names
from tenfour.core import tokens
from tenfour.core.agents import identity, sessions
from tenfour.core.caller import Caller
from tenfour.core.hub import Hub, Interrupt
from tenfour.core.tokens import Grant
from tenfour.errors import Busy, Refused, StoreError, Unauthorized, Unreachable
from tenfour.rpc.jsonrpc import CallHandler, Json, Method, unknown_method
from tenfour.rpc.offered_flows import RUNS_AT_ONCE, OfferedFlows
from tenfour.rpc.server_operations import SERVER_OPERATIONS, ServerOperations
from tenfour.store.database import Transaction

CALLS_AT_ONCE = 256
LINGER_SECONDS = 60

NETWORK_OPERATIONS = {
    name: each for name, each in OPERATIONS.items() if each.kind == "agent"
} | SERVER_OPERATIONS
"""What a token may call."""


@dataclass(eq=False)
class TokenSession:
    """A token's presence in the store. What it took and did not confirm goes back when the seat ends."""

    grant: Grant
    hub: Hub
    clients: set["ClientConnection"] = field(default_factory=set)
    last_used: float = field(default_factory=monotonic)


class Dispatcher:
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
        """`grants` are for tokens that are never stored, and `methods` come beside the declared ones."""
        self.home, self.folder, self.tell = home, folder, tell
        self.methods = dict(methods or {})
        self.room = threading.BoundedSemaphore(CALLS_AT_ONCE)
        self._grants = {tokens.digest(token): grant for token, grant in grants.items()}
        self._unstored_id = names.new_id()  # No row has it, so it names no channel and is not allowed.
        self._takes_stored = stored_tokens
        self._sessions: dict[object, TokenSession] = {}
        self._lock = threading.Lock()
        self._closing = Interrupt()
        self.hub = Hub(home, folder)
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
                    tell=tell,
                )
            self.offers = OfferedFlows(owner, flows, runs_at_once)
        except BaseException:
            self.hub.close()
            raise
        self._usher = threading.Thread(target=self._clear_seats, daemon=True)
        self._usher.start()

    def bearer_of(self, authorization: str) -> Grant:
        scheme, _, token = authorization.strip().partition(" ")
        return self.grant_of(token.strip() if scheme.lower() == "bearer" else None)

    def grant_of(self, token: str | None) -> Grant:
        if not token:
            raise Unauthorized("This server needs a token. Set TENFOUR_TOKEN, or send it as a bearer token.")
        grant = self._grants.get(tokens.digest(token))
        if not grant and self._takes_stored:
            with self.hub.read() as tx:
                grant = tokens.grant_of(tx, token)
        if not grant:
            raise _wrong_token()
        return grant

    def require_valid(self, grant: Grant) -> None:
        if self._closing.is_set:
            raise Busy("The server is stopping. Try again shortly.")
        with self.hub.read() as tx:
            if tokens.is_revoked(tx, grant):
                raise _wrong_token()

    @contextmanager
    def connection(self, grant: Grant, *, lasting: bool = False) -> Iterator["ClientConnection"]:
        """A `lasting` one has a seat and a session of its own. The others share their token's seat."""
        key = object() if lasting else grant
        with self._lock:
            if key not in self._sessions:
                token_id = None if grant.is_user else grant.token_id or self._unstored_id
                self._sessions[key] = TokenSession(grant, Hub(self.home, self.folder, token_id=token_id))
                self.hub.store.notifier.notify({tokens.TOPIC})
            session = self._sessions[key]
            session.clients.add(connection := ClientConnection(self, session, lasting))
        try:
            yield connection
        finally:
            connection.end()
            with self._lock:
                session.clients.discard(connection)
                session.last_used = monotonic()
                if lasting:
                    self._vacate(key)

    def _vacate(self, key: object) -> None:
        if key in self._sessions:
            self._sessions.pop(key).hub.close()

    def _clear_seats(self) -> None:
        """Ends the calls of revoked tokens, and the seats of those that have gone quiet."""

        def look(tx: Transaction) -> list[tuple[object, TokenSession]]:
            return [
                (key, session)
                for key, session in list(self._sessions.items())
                if (
                    tokens.is_revoked(tx, session.grant)
                    and not all(each.is_ended for each in list(session.clients))
                    if session.clients
                    else monotonic() - session.last_used > LINGER_SECONDS
                )
            ]

        while not self._closing.is_set:
            with suppress(StoreError):
                for key, session in self.hub.wait(tokens.TOPIC, look, None, self._closing):
                    with self._lock:
                        for connection in session.clients:
                            connection.dismiss()
                        if not session.clients:
                            self._vacate(key)
                continue
            threading.Event().wait(1)

    def disconnect_all(self) -> None:
        self._closing.set()
        with self._lock:
            for session in self._sessions.values():
                for connection in session.clients:
                    connection.dismiss()

    def __enter__(self) -> Self:
        return self

    def __exit__(self, *_: object) -> None:
        self.disconnect_all()
        self._usher.join()
        self.offers.close()
        with self._lock:
            while self._sessions:
                self._sessions.popitem()[1].hub.close()
        self.hub.close()


def _wrong_token() -> Unauthorized:
    return Unauthorized("That token is wrong, or revoked. `tenfour token create` on the server makes one.")


class ClientConnection(CallHandler):
    def __init__(self, dispatcher: Dispatcher, session: TokenSession, is_lasting: bool) -> None:
        super().__init__()
        self._dispatcher, self._session, self._is_lasting = dispatcher, session, is_lasting
        self.on_dismissal: Callable[[], object] = lambda: None

    def dismiss(self) -> None:
        self.end()
        self.on_dismissal()

    def call(self, method: str, params: Json) -> Any:
        """For a transport's own use, with a method that hands over no mail."""
        interrupt = self._waits[ticket := object()] = Interrupt()
        if self.is_ended:
            interrupt.set()
        try:
            return self._invoke(method, params, interrupt, [])
        finally:
            del self._waits[ticket]

    def _invoke(self, method: str, params: Json, interrupt: Interrupt, readers: list[Caller]) -> Any:
        dispatcher, grant = self._dispatcher, self._session.grant
        dispatcher.require_valid(grant)
        if not dispatcher.room.acquire(blocking=False):
            raise Busy(f"The server has its limit of {CALLS_AT_ONCE} calls under way. Try again shortly.")
        has_waited, on_wait = False, interrupt.on_sleep

        def on_sleep() -> None:
            nonlocal has_waited
            has_waited = True
            on_wait()

        interrupt.on_sleep = on_sleep
        try:
            readers.append(caller := self._caller().for_one_call(interrupt))
            return self._dispatch(caller, method, params)
        finally:
            dispatcher.room.release()
            if interrupt.is_set and has_waited:
                self._explain_the_end(readers)

    def _explain_the_end(self, readers: list[Caller]) -> None:
        """A wait that was cut short must not pass for one that found nothing. Other results stand."""
        try:
            self._dispatcher.require_valid(self._session.grant)
        except (Busy, Unauthorized) as error:
            for reader in readers:
                reader.give_back()
            if isinstance(error, Busy):  # Which would say that nothing was done.
                raise Unreachable("The server stopped while this call waited. Try again shortly.") from None
            raise

    def _dispatch(self, caller: Caller, method: str, params: Json) -> Any:
        if method in self._dispatcher.methods:
            return self._dispatcher.methods[method](caller, params)
        if method in SERVER_OPERATIONS:
            return SERVER_OPERATIONS[method].call(
                ServerOperations(caller, self._session.grant, self._dispatcher.offers), params
            )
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
            hub, agent_id, str(self._dispatcher.folder), grant.is_user, Interrupt(), is_remote=True
        )
        present = caller.attend()
        return present if self._is_lasting else caller._replace(session_id=None)
