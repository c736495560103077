"""One QUIC connection to a peer: the sync protocol on a stream, with pings and addresses in datagrams."""

import asyncio
import struct
import time
from collections.abc import Callable
from contextlib import suppress
from typing import NamedTuple

import iroh

from tenfour.core.common.records import PathKind
from tenfour.links.drops import DropReason
from tenfour.links.p2p import endpoints, peer_addresses
from tenfour.links.p2p.peer_addresses import PeerAddress
from tenfour.links.p2p.rate_limits import TokenBucket
from tenfour.links.sync.peer_protocol import PeerSync

PROTOCOL = b"tenfour/link/1"
PROOF_SECONDS = 8.0
SILENCE_SECONDS = 12.0  # iroh itself takes half a minute to notice that a peer has died.
UNPROVED_BYTES = 64 << 10
"""The most that a peer may send before it has proved a secret."""
WINDOW_BYTES, READ_BYTES = 4 << 20, 256 << 10
BYTES_A_SECOND, READS_A_SECOND, DATAGRAMS_A_SECOND = 8 << 20, 5000, 10

PING, PONG, ADDRESS = b"?", b"!", b"@"
_STAMP = struct.Struct("!d")


class ConnectionCallbacks(NamedTuple):
    on_data: Callable[["PeerConnection", bytes], None]
    """Called with the bytes that have arrived, or with none when there is room to send more."""
    on_address: Callable[[PeerAddress], None]
    on_change: Callable[[], None]
    on_drop: Callable[[DropReason], None]


class PeerConnection:
    def __init__(self, quic: iroh.Connection, sync: PeerSync, callbacks: ConnectionCallbacks) -> None:
        self._quic, self.sync, self._callbacks = quic, sync, callbacks
        self.address = PeerAddress(endpoints.peer_key(quic), None, ())
        self.is_dialed = quic.side() is iroh.Side.CLIENT
        self.began = self._heard = time.monotonic()
        self.rtt_ms: float | None = None
        self.is_proved = self.is_closed = False
        self.decided = asyncio.Event()
        """Set once the peer has proved a secret or the connection has closed."""
        self._unsent = bytearray()
        self._has_unsent = asyncio.Event()
        self._is_waiting_for_room = False

    @property
    def path(self) -> PathKind:
        is_direct = any(path.is_selected and path.is_ip for path in self._quic.paths())
        return "direct" if is_direct else "relayed"

    def has_room(self) -> bool:
        """Return whether more can be sent. If not, `on_data` is called as soon as it can."""
        self._is_waiting_for_room = len(self._unsent) > READ_BYTES
        return not (self._is_waiting_for_room or self.is_closed)

    def send(self, data: bytes) -> None:
        if data or self.sync.has_more:
            self._unsent += data
            self._has_unsent.set()

    def send_address(self, address: PeerAddress) -> None:
        self._send_datagram(ADDRESS + peer_addresses.encode(address))

    def ping(self) -> None:
        """Send a ping, and close the connection if the peer has been silent for too long."""
        if time.monotonic() - self._heard > SILENCE_SECONDS:
            self.close()
        self._send_datagram(PING + _STAMP.pack(time.monotonic()))

    def _send_datagram(self, datagram: bytes) -> None:
        with suppress(iroh.IrohError):
            self._quic.send_datagram(datagram)

    def close(self) -> None:
        self.is_closed = True
        self.decided.set()
        self._quic.close(0, b"")

    async def run(self) -> None:
        """Carry data until either side closes the connection."""
        endpoints.allow_one_stream(self._quic, UNPROVED_BYTES)
        deadline = asyncio.get_running_loop().call_later(PROOF_SECONDS, self.close)
        try:
            stream = await (self._quic.open_bi if self.is_dialed else self._quic.accept_bi)()
            async with asyncio.TaskGroup() as tasks:
                tasks.create_task(self._write(stream.send()))
                tasks.create_task(self._read(stream.recv()))
                await self.decided.wait()
                deadline.cancel()
                self._quic.set_receive_window(WINDOW_BYTES)
                await self._read_datagrams()
        except* (iroh.IrohError, EOFError):
            pass
        finally:
            deadline.cancel()
            self.close()

    async def _write(self, stream: iroh.SendStream) -> None:
        self._callbacks.on_data(self, b"")
        while True:
            await self._has_unsent.wait()
            data = bytes(self._unsent[:READ_BYTES])
            await stream.write_all(data)
            del self._unsent[: len(data)]
            if not self._unsent:
                self._has_unsent.clear()
                if self._is_waiting_for_room or self.sync.has_more:
                    self._callbacks.on_data(self, b"")
            await asyncio.sleep(0)

    async def _read(self, stream: iroh.RecvStream) -> None:
        volume, reads = TokenBucket(BYTES_A_SECOND, WINDOW_BYTES), TokenBucket(READS_A_SECOND, READS_A_SECOND)
        unproved = 0
        while not self.is_closed and (data := await stream.read(READ_BYTES)):
            self._heard = time.monotonic()
            self._callbacks.on_data(self, data)
            if not self.is_proved:
                unproved += max(len(data), 1 << 10)  # Each read costs a transaction, however short it is.
                if self.sync.proved:
                    self.is_proved = True
                    self.decided.set()
                elif unproved > UNPROVED_BYTES:
                    self._callbacks.on_drop("too much before a proof")
                    break
            if delay := max(volume.delay_for(len(data)), reads.delay_for(1)):
                await asyncio.sleep(delay)  # Nothing is lost: the sender's window fills, and it waits.
        raise EOFError

    async def _read_datagrams(self) -> None:
        bucket = TokenBucket(DATAGRAMS_A_SECOND, 10 * DATAGRAMS_A_SECOND)
        while True:
            datagram = await self._quic.read_datagram()
            self._heard = time.monotonic()
            try:
                self._handle_datagram(datagram[:1], datagram[1:])
            except (ValueError, struct.error):
                self._callbacks.on_drop("malformed")
            await asyncio.sleep(bucket.delay_for(1))

    def _handle_datagram(self, kind: bytes, body: bytes) -> None:
        if kind == PING:
            self._send_datagram(PONG + body[: _STAMP.size])
        elif kind == PONG and 0 <= (took := time.monotonic() - _STAMP.unpack(body)[0]) < SILENCE_SECONDS:
            is_first, self.rtt_ms = self.rtt_ms is None, round(took * 1000, 2)
            if is_first:
                self._callbacks.on_change()
        elif kind == ADDRESS:
            self._callbacks.on_address(address := peer_addresses.decode(body))
            if address.key == self.address.key and address != self.address:
                self.address = address
                self._callbacks.on_change()
