"""What every network transport shares: who a token is, what it may call, and how much at once."""

import threading
from collections.abc import Callable, Iterable, Iterator, Mapping
from contextlib import contextmanager, suppress
from dataclasses import dataclass, field
from pathlib import Path
from time import monotonic
from typing import Any, Self

from tenfour.api.caller import Caller, require_stored
from tenfour.api.connection import OPERATIONS, Connection
from tenfour.api.offers import RUNS_AT_ONCE, Offers
from tenfour.api.served import SERVED, Served
from tenfour.core import agents, names, sessions, tokens
from tenfour.core.hub import Hub, Interrupt
from tenfour.core.tokens import Grant
from tenfour.errors import Busy, Refused, StoreError, Unauthorized, Unreachable
from tenfour.rpc.calls import Calls, Method, unknown
from tenfour.rpc.protocol import Json
from tenfour.store.database import Transaction

CALLS_AT_ONCE = 256
LINGER_SECONDS = 60

REMOTE = {name: each for name, each in OPERATIONS.items() if each.kind == "agent"} | SERVED
"""What a token may call."""


@dataclass(eq=False)
class Seat:
    """A token's presence in the store. What it took and did not confirm goes back when the seat ends."""

    grant: Grant
    hub: Hub
    clients: set["Visit"] = field(default_factory=set)
    last_used: float = field(default_factory=monotonic)


class Service:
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
        self._seats: dict[object, Seat] = {}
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
                    agents.person(tx),
                    str(folder),
                    is_person=False,
                    interrupt=Interrupt(),
                    tell=tell,
                )
            self.offers = Offers(owner, flows, runs_at_once)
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
            raise _not_taken()
        return grant

    def require_standing(self, grant: Grant) -> None:
        if self._closing.is_set:
            raise Busy("The server is stopping. Try again shortly.")
        with self.hub.read() as tx:
            if tokens.is_revoked(tx, grant):
                raise _not_taken()

    @contextmanager
    def visit(self, grant: Grant, *, lasting: bool = False) -> Iterator["Visit"]:
        """A `lasting` one has a seat and a session of its own. The others share their token's seat."""
        key = object() if lasting else grant
        with self._lock:
            if key not in self._seats:
                token_id = None if grant.is_person else grant.token_id or self._unstored_id
                self._seats[key] = Seat(grant, Hub(self.home, self.folder, token_id=token_id))
                self.hub.store.doorbell.ring({tokens.TOPIC})
            seat = self._seats[key]
            seat.clients.add(visit := Visit(self, seat, lasting))
        try:
            yield visit
        finally:
            visit.end()
            with self._lock:
                seat.clients.discard(visit)
                seat.last_used = monotonic()
                if lasting:
                    self._vacate(key)

    def _vacate(self, key: object) -> None:
        if key in self._seats:
            self._seats.pop(key).hub.close()

    def _clear_seats(self) -> None:
        """Ends the calls of revoked tokens, and the seats of those that have gone quiet."""

        def look(tx: Transaction) -> list[tuple[object, Seat]]:
            return [
                (key, seat)
                for key, seat in list(self._seats.items())
                if (
                    tokens.is_revoked(tx, seat.grant)
                    and not all(each.is_ended for each in list(seat.clients))
                    if seat.clients
                    else monotonic() - seat.last_used > LINGER_SECONDS
                )
            ]

        while not self._closing.is_set:
            with suppress(StoreError):
                for key, seat in self.hub.wait(tokens.TOPIC, look, None, self._closing):
                    with self._lock:
                        for visit in seat.clients:
                            visit.dismiss()
                        if not seat.clients:
                            self._vacate(key)
                continue
            threading.Event().wait(1)

    def dismiss_all(self) -> None:
        self._closing.set()
        with self._lock:
            for seat in self._seats.values():
                for visit in seat.clients:
                    visit.dismiss()

    def __enter__(self) -> Self:
        return self

    def __exit__(self, *_: object) -> None:
        self.dismiss_all()
        self._usher.join()
        self.offers.close()
        with self._lock:
            while self._seats:
                self._seats.popitem()[1].hub.close()
        self.hub.close()


def _not_taken() -> Unauthorized:
    return Unauthorized("That token is wrong, or revoked. `tenfour token create` on the server makes one.")


class Visit(Calls):
    def __init__(self, service: Service, seat: Seat, is_lasting: bool) -> None:
        super().__init__()
        self._service, self._seat, self._is_lasting = service, seat, is_lasting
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
        service, grant = self._service, self._seat.grant
        service.require_standing(grant)
        if not service.room.acquire(blocking=False):
            raise Busy(f"The server has its limit of {CALLS_AT_ONCE} calls under way. Try again shortly.")
        has_waited, make_way = False, interrupt.on_sleep

        def on_sleep() -> None:
            nonlocal has_waited
            has_waited = True
            make_way()

        interrupt.on_sleep = on_sleep
        try:
            readers.append(caller := self._caller().for_one_call(interrupt))
            return self._dispatch(caller, method, params)
        finally:
            service.room.release()
            if interrupt.is_set and has_waited:
                self._explain_the_end(readers)

    def _explain_the_end(self, readers: list[Caller]) -> None:
        """A wait that was cut short must not pass for one that found nothing. Other results stand."""
        try:
            self._service.require_standing(self._seat.grant)
        except (Busy, Unauthorized) as error:
            for reader in readers:
                reader.give_back()
            if isinstance(error, Busy):  # Which would say that nothing was done.
                raise Unreachable("The server stopped while this call waited. Try again shortly.") from None
            raise

    def _dispatch(self, caller: Caller, method: str, params: Json) -> Any:
        if method in self._service.methods:
            return self._service.methods[method](caller, params)
        if method in SERVED:
            return SERVED[method].call(Served(caller, self._seat.grant, self._service.offers), params)
        if method not in OPERATIONS:
            raise unknown(method, REMOTE)
        if OPERATIONS[method].kind == "local":
            raise Refused(f"{method} is never offered over a network. Do it on the server's machine.")
        return OPERATIONS[method].call(Connection(caller), params)

    def _caller(self) -> Caller:
        grant, hub = self._seat.grant, self._seat.hub
        with hub.write(durable=False, optional=True) as tx:
            agent_id = tokens.agent_of(tx, grant)
            if not grant.is_person:
                sessions.note_visit(tx, agent_id, sessions.Place("network", str(self._service.folder)))
        if not tx.is_committed:
            require_stored(hub, agent_id)
        caller = Caller(
            hub, agent_id, str(self._service.folder), grant.is_person, Interrupt(), is_remote=True
        )
        present = caller.attend()
        return present if self._is_lasting else caller._replace(session_id=None)
