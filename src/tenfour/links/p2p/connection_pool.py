"""Keeps trying the machines that have been heard of, more slowly each time.

The connections of one machine: at most one to each peer, all fed from the same transactions.
"""

import asyncio
import logging
import random
import time
from collections.abc import Awaitable, Callable
from contextlib import suppress

import iroh

from tenfour.core.hub import Hub
from tenfour.links import drops
from tenfour.links.p2p import endpoints
from tenfour.links.p2p.peer_addresses import PeerAddress
from tenfour.links.p2p.peer_connection import PROOF_SECONDS, PROTOCOL, ConnectionCallbacks, PeerConnection
from tenfour.links.p2p.peer_state import ConnectedPeer
from tenfour.links.p2p.rate_limits import HandshakeLimiter
from tenfour.links.sync.peer_protocol import LinkProtocolError, PeerSync
from tenfour.links.sync.replica import Replica

MAX_CANDIDATES, MAX_TRIES = 256, 8
"""For machines that have never proved membership. One that has is tried for ever."""
MIN_RETRY_SECONDS, MAX_RETRY_SECONDS = 0.5, 30.0


class Dialer:
    def __init__(self, tasks: asyncio.TaskGroup, visit: Callable[[PeerAddress], Awaitable[bool]]) -> None:
        """`visit` dials, and returns whether that was worth it once the connection has ended."""
        self._tasks, self._visit = tasks, visit
        self._leads: dict[str, tuple[PeerAddress, asyncio.Task[None]]] = {}
        self.remembered: set[str] = set()

    def card(self, key: str) -> PeerAddress | None:
        return self._leads[key][0] if key in self._leads else None

    def meet(self, card: PeerAddress, *, afresh: bool = False) -> None:
        """A card that says something new starts the tries over."""
        if card.key in self._leads:
            older, task = self._leads[card.key]
            card = card.added_to(older)
            if not afresh and (card.relay, {*card.addresses}) == (older.relay, {*older.addresses}):
                return
            task.cancel()
        elif len(hearsay := [key for key in self._leads if key not in self.remembered]) >= MAX_CANDIDATES:
            self._leads.pop(hearsay[0])[1].cancel()
        self._leads[card.key] = card, self._tasks.create_task(self._pursue(card))

    async def _pursue(self, card: PeerAddress) -> None:
        failures = 0
        while failures < MAX_TRIES or card.key in self.remembered:
            failures = 0 if await self._visit(card) else failures + 1
            await asyncio.sleep(
                min(MIN_RETRY_SECONDS * 2 ** min(failures, MAX_TRIES), MAX_RETRY_SECONDS)
                * random.uniform(0.5, 1)
            )
        del self._leads[card.key]


log = logging.getLogger(__name__)

MAX_PEERS = 64
SIMULTANEOUS_SECONDS = 3.0
"""Two connections that began this close together, one from each side, are taken for crossed calls."""


class ConnectionPool:
    def __init__(
        self,
        hub: Hub,
        ledger: Replica,
        endpoint: iroh.Endpoint,
        tasks: asyncio.TaskGroup,
        changed: Callable[[], None],
        lost: Callable[[], None],
    ) -> None:
        self._hub, self._ledger, self._endpoint, self._tasks = hub, ledger, endpoint, tasks
        self._changed, self._lost = changed, lost
        self._lines: dict[str, tuple[PeerConnection, asyncio.Task[bool]]] = {}
        self._gate = HandshakeLimiter()
        self.card = endpoints.address_of(endpoint)
        self.dialler = Dialer(tasks, self._visit)
        self.relays: set[str] = set()
        """The only ones that are dialled, whatever a peer's card says."""
        self.channel_ids: set[str] = set()
        self.strangers = 0

    def members(self) -> list[PeerConnection]:
        return [line for line, _ in self._lines.values() if line.is_proved and not line.is_ended]

    def cards(self, channel_ids: set[str]) -> list[PeerAddress]:
        """Ours, then those of the peers in any of these channels."""
        lines = (line for line in self.members() if line.exchange.proved & channel_ids & self.channel_ids)
        return [self.card, *map(self._card_of, lines)]

    def _card_of(self, line: PeerConnection) -> PeerAddress:
        """What it says of itself or, until it has, what we were told."""
        has_spoken = line.card.relay or line.card.addresses
        return line.card if has_spoken else self.dialler.card(line.card.key) or line.card

    def contacts(self) -> list[ConnectedPeer]:
        return [
            ConnectedPeer(
                self._card_of(line), line.exchange.proved & self.channel_ids, line.path, line.rtt_ms
            )
            for line in self.members()
        ]

    def meet(self, card: PeerAddress, *, afresh: bool = False) -> None:
        if card.key != self.card.key:
            self.dialler.meet(card, afresh=afresh)

    def turn(self, source: PeerConnection | None = None, data: bytes = b"") -> None:
        """Take in what came, sign what is new, and send each peer what it lacks."""
        # No sync to the disk: what a power cut takes, the peers bring again.
        with self._hub.write(durable=False) as tx:
            if source and data:
                try:
                    source.exchange.feed(tx, data)
                except LinkProtocolError:
                    log.info("Closed the connection to %.8s, which broke the protocol", source.card.key)
                    source.end()
            self._ledger.flush(tx)
            news = [(line, line.exchange.outgoing(tx)) for line, _ in self._lines.values() if line.has_room()]
        for line, outgoing in news:
            line.send(outgoing)

    def beat(self) -> None:
        """Datagrams can be lost, so introductions are repeated, a little at a time."""
        self.card = endpoints.address_of(self._endpoint)
        for line in self.members():
            line.ping()
            line.introduce(self.card)
            line.introduce(random.choice(self.cards(line.exchange.proved)))
            if not line.exchange.proved & self.channel_ids:
                line.end()

    def _drop(self, reason: str) -> None:
        with self._hub.write(durable=False) as tx:
            drops.count(tx, reason)

    async def listen(self) -> None:
        async for incoming in endpoints.incoming_connections(self._endpoint, self._gate):
            self._tasks.create_task(self._answer(incoming))

    async def _answer(self, incoming: iroh.Incoming) -> None:
        with suppress(*endpoints.PEER_ERRORS):
            async with asyncio.timeout(PROOF_SECONDS):
                if line := self._adopt(await (await incoming.accept()).connect()):
                    await line.decided.wait()
        self._gate.release()

    async def _visit(self, card: PeerAddress) -> bool:
        if card.key not in self._lines and len(self.members()) < MAX_PEERS:
            allowed = card if card.relay in self.relays else card._replace(relay=None)
            with suppress(*endpoints.PEER_ERRORS):
                async with asyncio.timeout(PROOF_SECONDS):
                    self._adopt(await endpoints.dial(self._endpoint, allowed, PROTOCOL))
        return card.key in self._lines and await asyncio.shield(self._lines[card.key][1])

    def _adopt(self, connection: iroh.Connection) -> PeerConnection | None:
        key, is_dialled = endpoints.peer_key(connection), connection.side() is iroh.Side.CLIENT
        older = self._lines[key][0] if key in self._lines else None
        if self._yields_to(older, is_dialled) if older else len(self.members()) >= MAX_PEERS:
            connection.close(0, b"")
            return None
        if older:
            older.end()
        handlers = ConnectionCallbacks(self.turn, self.meet, self._changed, self._drop)
        line = PeerConnection(connection, PeerSync(self._ledger, key, dialled=is_dialled), handlers)
        self._lines[key] = line, self._tasks.create_task(self._attend(line))
        return line

    def _yields_to(self, older: PeerConnection, is_dialled: bool) -> bool:
        """Of crossed calls, both sides keep the lower key's. Otherwise the peer has restarted."""
        is_crossed = older.is_dialled != is_dialled and time.monotonic() - older.began < SIMULTANEOUS_SECONDS
        return is_crossed and not older.is_ended and older.is_dialled == (self.card.key < older.card.key)

    async def _attend(self, line: PeerConnection) -> bool:
        """Returns whether it was a lasting link."""
        welcome = self._tasks.create_task(self._welcome(line))
        await line.run()
        welcome.cancel()
        lasted = time.monotonic() - line.began > SIMULTANEOUS_SECONDS
        if self._lines.get(line.card.key, (None,))[0] is line:
            del self._lines[line.card.key]
            if line.is_proved:
                log.info("Disconnected from machine %.8s", line.card.key)
                self._lost()
            self.strangers += line.is_dialled and lasted and not line.is_proved
            self._changed()
        return lasted and line.is_proved

    async def _welcome(self, line: PeerConnection) -> None:
        await line.decided.wait()
        if not line.is_proved:
            log.debug("Machine %.8s proved no secret", line.card.key)
            return
        log.info("Connected to machine %.8s", line.card.key)
        for card in self.cards(line.exchange.proved):
            line.introduce(card)
        line.ping()
        self._changed()
