"""One connection to one machine: the sync protocol on a stream, with pings and cards in datagrams."""

import asyncio
import struct
import time
from collections.abc import Callable
from contextlib import suppress
from typing import NamedTuple

import iroh

from tenfour.core.common.records import PathKind
from tenfour.links.p2p import endpoints, peer_addresses
from tenfour.links.p2p.peer_addresses import PeerAddress
from tenfour.links.p2p.rate_limits import TokenBucket
from tenfour.links.sync.peer_protocol import PeerSync

PROTOCOL = b"tenfour/link/1"
PROOF_SECONDS = 8.0
SILENCE_SECONDS = 12.0  # iroh itself takes half a minute to notice that a peer has died.
UNPROVED_BYTES = 64 << 10
"""All that a peer may send before it has proved membership."""
WINDOW_BYTES, READ_BYTES = 4 << 20, 256 << 10
BYTES_A_SECOND, READS_A_SECOND, DATAGRAMS_A_SECOND = 8 << 20, 5000, 10

PING, PONG, ADDRESS = b"?", b"!", b"@"
_STAMP = struct.Struct("!d")


class ConnectionCallbacks(NamedTuple):
    turn: Callable[["PeerConnection", bytes], None]
    """Takes what has arrived, or nothing when there is room to send more."""
    meet: Callable[[PeerAddress], None]
    changed: Callable[[], None]
    drop: Callable[[str], None]


class PeerConnection:
    def __init__(
        self, connection: iroh.Connection, exchange: PeerSync, handlers: ConnectionCallbacks
    ) -> None:
        self._connection, self.exchange, self._handlers = connection, exchange, handlers
        self.card = PeerAddress(endpoints.peer_key(connection), None, ())
        self.is_dialled = connection.side() is iroh.Side.CLIENT
        self.began = self._heard = time.monotonic()
        self.rtt_ms: float | None = None
        self.is_proved = self.is_ended = False
        self.decided = asyncio.Event()
        """Set once it is either."""
        self._unsent = bytearray()
        self._has_unsent = asyncio.Event()
        self._is_owed_a_turn = False

    @property
    def path(self) -> PathKind:
        is_direct = any(path.is_selected and path.is_ip for path in self._connection.paths())
        return "direct" if is_direct else "relayed"

    def has_room(self) -> bool:
        """If not, it asks for a turn once it has."""
        self._is_owed_a_turn = len(self._unsent) > READ_BYTES
        return not (self._is_owed_a_turn or self.is_ended)

    def send(self, data: bytes) -> None:
        if data or self.exchange.has_more:
            self._unsent += data
            self._has_unsent.set()

    def introduce(self, card: PeerAddress) -> None:
        self._post(ADDRESS + peer_addresses.encode(card))

    def ping(self) -> None:
        if time.monotonic() - self._heard > SILENCE_SECONDS:
            self.end()
        self._post(PING + _STAMP.pack(time.monotonic()))

    def _post(self, datagram: bytes) -> None:
        with suppress(iroh.IrohError):
            self._connection.send_datagram(datagram)

    def end(self) -> None:
        self.is_ended = True
        self.decided.set()
        self._connection.close(0, b"")

    async def run(self) -> None:
        """Until either side ends it."""
        endpoints.allow_one_stream(self._connection, UNPROVED_BYTES)
        deadline = asyncio.get_running_loop().call_later(PROOF_SECONDS, self.end)
        try:
            stream = await (self._connection.open_bi if self.is_dialled else self._connection.accept_bi)()
            async with asyncio.TaskGroup() as tasks:
                tasks.create_task(self._write(stream.send()))
                tasks.create_task(self._read(stream.recv()))
                await self.decided.wait()
                deadline.cancel()
                self._connection.set_receive_window(WINDOW_BYTES)
                await self._read_datagrams()
        except* (iroh.IrohError, EOFError):
            pass
        finally:
            deadline.cancel()
            self.end()

    async def _write(self, stream: iroh.SendStream) -> None:
        self._handlers.turn(self, b"")
        while True:
            await self._has_unsent.wait()
            data = bytes(self._unsent[:READ_BYTES])
            await stream.write_all(data)
            del self._unsent[: len(data)]
            if not self._unsent:
                self._has_unsent.clear()
                if self._is_owed_a_turn or self.exchange.has_more:
                    self._handlers.turn(self, b"")
            await asyncio.sleep(0)

    async def _read(self, stream: iroh.RecvStream) -> None:
        volume, reads = TokenBucket(BYTES_A_SECOND, WINDOW_BYTES), TokenBucket(READS_A_SECOND, READS_A_SECOND)
        unproved = 0
        while not self.is_ended and (data := await stream.read(READ_BYTES)):
            self._heard = time.monotonic()
            self._handlers.turn(self, data)
            if not self.is_proved:
                unproved += max(len(data), 1 << 10)  # Each read costs a transaction, however short it is.
                if self.exchange.proved:
                    self.is_proved = True
                    self.decided.set()
                elif unproved > UNPROVED_BYTES:
                    self._handlers.drop("too much before a proof")
                    break
            if delay := max(volume.delay_for(len(data)), reads.delay_for(1)):
                await asyncio.sleep(delay)  # Nothing is lost: the sender's window fills, and it waits.
        raise EOFError

    async def _read_datagrams(self) -> None:
        allowance = TokenBucket(DATAGRAMS_A_SECOND, 10 * DATAGRAMS_A_SECOND)
        while True:
            datagram = await self._connection.read_datagram()
            self._heard = time.monotonic()
            try:
                self._take(datagram[:1], datagram[1:])
            except (ValueError, struct.error):
                self._handlers.drop("malformed")
            await asyncio.sleep(allowance.delay_for(1))

    def _take(self, kind: bytes, body: bytes) -> None:
        if kind == PING:
            self._post(PONG + body[: _STAMP.size])
        elif kind == PONG and 0 <= (took := time.monotonic() - _STAMP.unpack(body)[0]) < SILENCE_SECONDS:
            is_first, self.rtt_ms = self.rtt_ms is None, round(took * 1000, 2)
            if is_first:
                self._handlers.changed()
        elif kind == ADDRESS:
            self._handlers.meet(card := peer_addresses.decode(body))
            if card.key == self.card.key and card != self.card:
                self.card = card
                self._handlers.changed()
