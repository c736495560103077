"""The connections of one machine: at most one to each peer, all fed from the same transactions."""

import asyncio
import logging
import random
import time
from collections.abc import Callable
from contextlib import suppress

import iroh

from tenfour.core.hub import Hub
from tenfour.links import drops
from tenfour.links.exchange import Exchange
from tenfour.links.frames import Breach
from tenfour.links.ledger import Ledger
from tenfour.links.p2p import endpoints
from tenfour.links.p2p.book import Contact
from tenfour.links.p2p.cards import Card
from tenfour.links.p2p.dialler import Dialler
from tenfour.links.p2p.gate import Gate
from tenfour.links.p2p.line import PROOF_SECONDS, PROTOCOL, Handlers, Line

log = logging.getLogger(__name__)

PEERS = 64
CROSSED_SECONDS = 3.0
"""Two connections that began this close together, one from each side, are taken for crossed calls."""


class Mesh:
    def __init__(
        self,
        hub: Hub,
        ledger: Ledger,
        endpoint: iroh.Endpoint,
        tasks: asyncio.TaskGroup,
        changed: Callable[[], None],
        lost: Callable[[], None],
    ) -> None:
        self._hub, self._ledger, self._endpoint, self._tasks = hub, ledger, endpoint, tasks
        self._changed, self._lost = changed, lost
        self._lines: dict[str, tuple[Line, asyncio.Task[bool]]] = {}
        self._gate = Gate()
        self.card = endpoints.card_of(endpoint)
        self.dialler = Dialler(tasks, self._visit)
        self.relays: set[str] = set()
        """The only ones that are dialled, whatever a peer's card says."""
        self.channel_ids: set[str] = set()
        self.strangers = 0

    def members(self) -> list[Line]:
        return [line for line, _ in self._lines.values() if line.is_proved and not line.is_ended]

    def cards(self, channel_ids: set[str]) -> list[Card]:
        """Ours, then those of the peers in any of these channels."""
        lines = (line for line in self.members() if line.exchange.proved & channel_ids & self.channel_ids)
        return [self.card, *map(self._card_of, lines)]

    def _card_of(self, line: Line) -> Card:
        """What it says of itself or, until it has, what we were told."""
        has_spoken = line.card.relay or line.card.addresses
        return line.card if has_spoken else self.dialler.card(line.card.key) or line.card

    def contacts(self) -> list[Contact]:
        return [
            Contact(self._card_of(line), line.exchange.proved & self.channel_ids, line.path, line.rtt_ms)
            for line in self.members()
        ]

    def meet(self, card: Card, *, afresh: bool = False) -> None:
        if card.key != self.card.key:
            self.dialler.meet(card, afresh=afresh)

    def turn(self, source: Line | None = None, data: bytes = b"") -> None:
        """Take in what came, sign what is new, and send each peer what it lacks."""
        # No sync to the disk: what a power cut takes, the peers bring again.
        with self._hub.write(durable=False) as tx:
            if source and data:
                try:
                    source.exchange.feed(tx, data)
                except Breach:
                    log.info("Closed the connection to %.8s, which broke the protocol", source.card.key)
                    source.end()
            self._ledger.flush(tx)
            news = [(line, line.exchange.outgoing(tx)) for line, _ in self._lines.values() if line.has_room()]
        for line, outgoing in news:
            line.send(outgoing)

    def beat(self) -> None:
        """Datagrams can be lost, so introductions are repeated, a little at a time."""
        self.card = endpoints.card_of(self._endpoint)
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
        async for incoming in endpoints.admitted(self._endpoint, self._gate):
            self._tasks.create_task(self._answer(incoming))

    async def _answer(self, incoming: iroh.Incoming) -> None:
        with suppress(*endpoints.FAULTS):
            async with asyncio.timeout(PROOF_SECONDS):
                if line := self._adopt(await (await incoming.accept()).connect()):
                    await line.decided.wait()
        self._gate.release()

    async def _visit(self, card: Card) -> bool:
        if card.key not in self._lines and len(self.members()) < PEERS:
            allowed = card if card.relay in self.relays else card._replace(relay=None)
            with suppress(*endpoints.FAULTS):
                async with asyncio.timeout(PROOF_SECONDS):
                    self._adopt(await endpoints.dial(self._endpoint, allowed, PROTOCOL))
        return card.key in self._lines and await asyncio.shield(self._lines[card.key][1])

    def _adopt(self, connection: iroh.Connection) -> Line | None:
        key, is_dialled = endpoints.peer_of(connection), connection.side() is iroh.Side.CLIENT
        older = self._lines[key][0] if key in self._lines else None
        if self._yields_to(older, is_dialled) if older else len(self.members()) >= PEERS:
            connection.close(0, b"")
            return None
        if older:
            older.end()
        handlers = Handlers(self.turn, self.meet, self._changed, self._drop)
        line = Line(connection, Exchange(self._ledger, key, dialled=is_dialled), handlers)
        self._lines[key] = line, self._tasks.create_task(self._attend(line))
        return line

    def _yields_to(self, older: Line, is_dialled: bool) -> bool:
        """Of crossed calls, both sides keep the lower key's. Otherwise the peer has restarted."""
        is_crossed = older.is_dialled != is_dialled and time.monotonic() - older.began < CROSSED_SECONDS
        return is_crossed and not older.is_ended and older.is_dialled == (self.card.key < older.card.key)

    async def _attend(self, line: Line) -> bool:
        """Returns whether it was a lasting link."""
        welcome = self._tasks.create_task(self._welcome(line))
        await line.run()
        welcome.cancel()
        lasted = time.monotonic() - line.began > CROSSED_SECONDS
        if self._lines.get(line.card.key, (None,))[0] is line:
            del self._lines[line.card.key]
            if line.is_proved:
                log.info("Disconnected from machine %.8s", line.card.key)
                self._lost()
            self.strangers += line.is_dialled and lasted and not line.is_proved
            self._changed()
        return lasted and line.is_proved

    async def _welcome(self, line: Line) -> None:
        await line.decided.wait()
        if not line.is_proved:
            log.debug("Machine %.8s proved no secret", line.card.key)
            return
        log.info("Connected to machine %.8s", line.card.key)
        for card in self.cards(line.exchange.proved):
            line.introduce(card)
        line.ping()
        self._changed()
