"""This machine's QUIC connections, at most one to each peer, and the dialing that makes them.

A connection carries the sync protocol on one stream, and pings and peer addresses in datagrams. Each
request for a part of a file has a stream of its own, which gives way to the first.
"""

import asyncio
import logging
import random
import struct
import time
from collections.abc import Awaitable, Callable, Coroutine
from contextlib import suppress
from typing import NamedTuple

import iroh

from tenfour.config import limits
from tenfour.core.hub import Hub
from tenfour.core.mail.attached.attachments import FileSource
from tenfour.core.records import PathKind
from tenfour.errors import Unreachable
from tenfour.links import drops, transfers
from tenfour.links.drops import DropReason
from tenfour.links.p2p import endpoints, peer_addresses
from tenfour.links.p2p.endpoints import HandshakeLimiter, TokenBucket
from tenfour.links.p2p.peer_addresses import PeerAddress
from tenfour.links.p2p.peer_state import ConnectedPeer
from tenfour.links.sync.peer_protocol import LinkProtocolError, PeerSync
from tenfour.links.sync.replica import Replica

PROTOCOL = b"tenfour/link/1"
PROOF_SECONDS = 8.0
SILENCE_SECONDS = 12.0  # iroh itself takes half a minute to notice that a peer has died.
UNPROVED_BYTES = 64 << 10
"""The most that a peer may send before it has proved a secret."""
WINDOW_BYTES, READ_BYTES = 4 << 20, 256 << 10
BYTES_A_SECOND, READS_A_SECOND, DATAGRAMS_A_SECOND = 8 << 20, 5000, 10
FILE_STREAMS, FILE_REPLIES = 2 * transfers.PARTS_IN_FLIGHT, 16
"""How many requests for parts of files one peer may have open, and how many replies are in memory in all."""

PING, PONG, ADDRESS = b"?", b"!", b"@"
_STAMP = struct.Struct("!d")
MAX_CANDIDATES, MAX_TRIES = 256, 8
"""These limit the machines that have never proved a secret. One that has is dialed for ever."""
MIN_RETRY_SECONDS, MAX_RETRY_SECONDS = 0.5, 30.0
log = logging.getLogger(__name__)
MAX_PEERS = 64
SIMULTANEOUS_SECONDS = 3.0
"""If each side dials the other within this time, the two connections are duplicates."""


class ConnectionCallbacks(NamedTuple):
    on_data: Callable[["PeerConnection", bytes], None]
    """Called with the bytes that have arrived, or with none when there is room to send more."""
    on_address: Callable[[PeerAddress], None]
    on_change: Callable[[], None]
    on_drop: Callable[[DropReason], None]
    on_file_request: Callable[["PeerConnection", iroh.BiStream], Coroutine[None, None, None]]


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
                self._quic.set_max_concurrent_bi_streams(1 + FILE_STREAMS)
                tasks.create_task(self._accept_file_requests(tasks))
                await self._read_datagrams()
        except* (iroh.IrohError, EOFError):
            pass
        finally:
            deadline.cancel()
            self.close()

    async def _accept_file_requests(self, tasks: asyncio.TaskGroup) -> None:
        while True:
            tasks.create_task(self._callbacks.on_file_request(self, await self._quic.accept_bi()))

    async def request_part(self, request: bytes) -> bytes:
        """Send a request for a part of a file, and return the reply."""
        try:
            stream = await self._quic.open_bi()
            sending = stream.send()
            await sending.write_all(request)
            await sending.finish()
            reply = await stream.recv().read_to_end(limits.ATTACHMENT_PART_BYTES + transfers.WRAPPING_BYTES)
        except iroh.IrohError as error:
            raise Unreachable(f"The connection brought no reply ({error.message()}).") from None
        self._heard = time.monotonic()
        return reply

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
                    self._callbacks.on_drop("too_much_before_proof")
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


class Dialer:
    """Keeps dialing each known address, with a longer pause after each failure."""

    def __init__(self, tasks: asyncio.TaskGroup, dial: Callable[[PeerAddress], Awaitable[bool]]) -> None:
        """`dial` connects and, once the connection has ended, returns whether it was a useful one."""
        self._tasks, self._dial = tasks, dial
        self._candidates: dict[str, tuple[PeerAddress, asyncio.Task[None]]] = {}
        self.remembered: set[str] = set()

    def address(self, key: str) -> PeerAddress | None:
        return self._candidates[key][0] if key in self._candidates else None

    def add_address(self, address: PeerAddress, *, retry_now: bool = False) -> None:
        """Start dialing an address. If it adds something to a known one, the tries start again."""
        if address.key in self._candidates:
            older, task = self._candidates[address.key]
            address = address.merged_with(older)
            if not retry_now and (address.relay, {*address.ip_addresses}) == (
                older.relay,
                {*older.ip_addresses},
            ):
                return
            task.cancel()
        elif (
            len(unproved := [key for key in self._candidates if key not in self.remembered]) >= MAX_CANDIDATES
        ):
            self._candidates.pop(unproved[0])[1].cancel()
        self._candidates[address.key] = address, self._tasks.create_task(self._keep_dialing(address))

    async def _keep_dialing(self, address: PeerAddress) -> None:
        failures = 0
        while failures < MAX_TRIES or address.key in self.remembered:
            failures = 0 if await self._dial(address) else failures + 1
            pause = min(MIN_RETRY_SECONDS * 2 ** min(failures, MAX_TRIES), MAX_RETRY_SECONDS)
            await asyncio.sleep(pause * random.uniform(0.5, 1))
        del self._candidates[address.key]


class ConnectionPool:
    """Accepts and makes connections, and feeds all of them from the same transactions."""

    def __init__(
        self,
        hub: Hub,
        replica: Replica,
        endpoint: iroh.Endpoint,
        tasks: asyncio.TaskGroup,
        *,
        on_change: Callable[[], None],
        on_disconnect: Callable[[], None],
    ) -> None:
        self._hub, self._replica, self._endpoint, self._tasks = hub, replica, endpoint, tasks
        self._on_change, self._on_disconnect = on_change, on_disconnect
        self._connections: dict[str, tuple[PeerConnection, asyncio.Task[bool]]] = {}
        self._limiter = HandshakeLimiter()
        self._fetcher = transfers.FileFetcher(hub, self._request_part, self._can_reach)
        self._file_replies = asyncio.Semaphore(FILE_REPLIES)
        self.address = endpoints.address_of(endpoint)
        self.dialer = Dialer(tasks, self._dial)
        self.relays: set[str] = set()
        """The only relays that are dialed, whatever a peer's address says."""
        self.channel_ids: set[str] = set()
        self.unproved_peers = 0

    def proved_connections(self) -> list[PeerConnection]:
        return [
            connection
            for connection, _ in self._connections.values()
            if connection.is_proved and not connection.is_closed
        ]

    def addresses(self, channel_ids: set[str]) -> list[PeerAddress]:
        """Return this machine's address, then those of its peers in any of these channels."""
        connections = (
            connection
            for connection in self.proved_connections()
            if connection.sync.proved & channel_ids & self.channel_ids
        )
        return [self.address, *map(self._address_of, connections)]

    def _address_of(self, connection: PeerConnection) -> PeerAddress:
        """Return the address that a peer has reported or, until it has, the one that was dialed."""
        reported = connection.address
        if reported.relay or reported.ip_addresses:
            return reported
        return self.dialer.address(reported.key) or reported

    def connected_peers(self) -> list[ConnectedPeer]:
        return [
            ConnectedPeer(
                self._address_of(connection),
                connection.sync.proved & self.channel_ids,
                connection.path,
                connection.rtt_ms,
            )
            for connection in self.proved_connections()
        ]

    def add_address(self, address: PeerAddress, *, retry_now: bool = False) -> None:
        if address.key != self.address.key:
            self.dialer.add_address(address, retry_now=retry_now)

    def synchronize(self, source: PeerConnection | None = None, data: bytes = b"") -> None:
        """Process the bytes that have arrived, write new entries, and send each peer what it lacks."""
        # This need not be durable, since the peers send again whatever a power cut loses.
        with self._hub.write(durable=False) as tx:
            if source and data:
                try:
                    source.sync.feed(tx, data)
                except LinkProtocolError:
                    log.info("Closed the connection to %.8s, which broke the protocol", source.address.key)
                    source.close()
            self._replica.flush(tx)
            outputs = [
                (connection, connection.sync.outgoing(tx))
                for connection, _ in self._connections.values()
                if connection.has_room()
            ]
        for connection, outgoing in outputs:
            connection.send(outgoing)

    def heartbeat(self) -> None:
        """Ping each peer, and repeat a few addresses to it, since datagrams can be lost."""
        self.address = endpoints.address_of(self._endpoint)
        for connection in self.proved_connections():
            connection.ping()
            connection.send_address(self.address)
            connection.send_address(random.choice(self.addresses(connection.sync.proved)))
            if not connection.sync.proved & self.channel_ids:
                connection.close()

    def _count_drop(self, reason: DropReason) -> None:
        with self._hub.write(durable=False) as tx:
            drops.count(tx, reason)

    def _can_reach(self, source: FileSource) -> bool:
        connection, _ = self._connections.get(source.machine, (None, None))
        return bool(connection and not connection.is_closed and source.via in connection.sync.proved)

    async def _request_part(self, machine: str, request: bytes) -> bytes:
        if machine not in self._connections:
            raise Unreachable("The machine has disconnected.")
        return await self._connections[machine][0].request_part(request)

    async def _serve_part(self, connection: PeerConnection, stream: iroh.BiStream) -> None:
        with suppress(*endpoints.PEER_ERRORS):
            async with asyncio.timeout(transfers.REPLY_SECONDS):
                request = await stream.recv().read_to_end(transfers.REQUEST_BYTES)
                sending = stream.send()
                await sending.set_priority(-1)
                async with self._file_replies:
                    await sending.write_all(transfers.reply_to(self._hub, connection.sync.proved, request))
                await sending.finish()

    async def listen(self) -> None:
        """Accept connections, and fetch the files that are wanted from the peers."""
        self._tasks.create_task(self._fetcher.run())
        async for incoming in endpoints.incoming_connections(self._endpoint, self._limiter):
            self._tasks.create_task(self._accept(incoming))

    async def _accept(self, incoming: iroh.Incoming) -> None:
        with suppress(*endpoints.PEER_ERRORS):
            async with asyncio.timeout(PROOF_SECONDS):
                if connection := self._add(await (await incoming.accept()).connect()):
                    await connection.decided.wait()
        self._limiter.release()

    async def _dial(self, address: PeerAddress) -> bool:
        if address.key not in self._connections and len(self.proved_connections()) < MAX_PEERS:
            allowed = address if address.relay in self.relays else address._replace(relay=None)
            with suppress(*endpoints.PEER_ERRORS):
                async with asyncio.timeout(PROOF_SECONDS):
                    self._add(await endpoints.dial(self._endpoint, allowed, PROTOCOL))
        return address.key in self._connections and await asyncio.shield(self._connections[address.key][1])

    def _add(self, quic: iroh.Connection) -> PeerConnection | None:
        key, is_dialed = endpoints.peer_key(quic), quic.side() is iroh.Side.CLIENT
        older = self._connections[key][0] if key in self._connections else None
        is_full = not older and len(self.proved_connections()) >= MAX_PEERS
        if is_full or (older and self._keeps_older(older, is_dialed)):
            quic.close(0, b"")
            return None
        if older:
            older.close()
        callbacks = ConnectionCallbacks(
            on_data=self.synchronize,
            on_address=self.add_address,
            on_change=self._on_change,
            on_drop=self._count_drop,
            on_file_request=self._serve_part,
        )
        connection = PeerConnection(quic, PeerSync(self._replica, key, dialed=is_dialed), callbacks)
        self._connections[key] = connection, self._tasks.create_task(self._run_connection(connection))
        return connection

    def _keeps_older(self, older: PeerConnection, is_dialed: bool) -> bool:
        """Return whether to keep an existing connection instead of a new one to the same peer.

        If both sides dialed at once, both keep the one that the lower key dialed. Otherwise the peer has
        restarted.
        """
        is_simultaneous = (
            older.is_dialed != is_dialed and time.monotonic() - older.began < SIMULTANEOUS_SECONDS
        )
        return (
            is_simultaneous
            and not older.is_closed
            and older.is_dialed == (self.address.key < older.address.key)
        )

    async def _run_connection(self, connection: PeerConnection) -> bool:
        """Run a connection to its end, and return whether it was proved and lasted."""
        greeting = self._tasks.create_task(self._greet(connection))
        await connection.run()
        greeting.cancel()
        lasted = time.monotonic() - connection.began > SIMULTANEOUS_SECONDS
        if self._connections.get(connection.address.key, (None,))[0] is connection:
            del self._connections[connection.address.key]
            if connection.is_proved:
                log.info("Disconnected from machine %.8s", connection.address.key)
                self._on_disconnect()
            elif connection.is_dialed and lasted:
                self.unproved_peers += 1
            self._on_change()
        return lasted and connection.is_proved

    async def _greet(self, connection: PeerConnection) -> None:
        await connection.decided.wait()
        if not connection.is_proved:
            log.debug("Machine %.8s proved no secret", connection.address.key)
            return
        log.info("Connected to machine %.8s", connection.address.key)
        for address in self.addresses(connection.sync.proved):
            connection.send_address(address)
        connection.ping()
        self._fetcher.wake()
        self._on_change()
