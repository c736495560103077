"""Opens iroh endpoints, and limits how many handshakes they accept and how fast a peer may send.

No outside service is switched on except the relays that are named.
"""

import asyncio
import ctypes
import time
from collections.abc import AsyncIterator, Callable, Iterable
from contextlib import asynccontextmanager, suppress
from typing import Any

import iroh

from tenfour.config.settings import PUBLIC_SERVERS
from tenfour.links.p2p.peer_addresses import PeerAddress, host_and_port

MAX_UNPROVED = 32
"""How many connections may be open at once without having proved a secret."""
MAX_SOURCES = 1024
PEER_ERRORS = (iroh.IrohError, TimeoutError, ValueError)
"""The errors that mean that a peer is unreachable, is slow, or has sent something malformed."""
CLOSE_SECONDS = 0.5  # After a dial that nobody answered, iroh would take 3 seconds to close.
_ADDRESS_DISCOVERY_PORT = 7842


class TokenBucket:
    """Allows `rate` units a second, and `burst` units at once."""

    def __init__(self, rate: float, burst: float, clock: Callable[[], float] = time.monotonic) -> None:
        self._rate, self._burst, self._clock = rate, burst, clock
        self._left, self._filled = burst, clock()

    def _refill(self) -> None:
        now = self._clock()
        self._left = min(self._burst, self._left + (now - self._filled) * self._rate)
        self._filled = now

    def allows(self) -> bool:
        self._refill()
        if allowed := self._left >= 1:
            self._left -= 1
        return allowed

    def delay_for(self, amount: float) -> float:
        """Take an amount at once, and return the seconds until the bucket has made up for it."""
        self._refill()
        self._left -= amount
        return max(0, -self._left / self._rate)


class HandshakeLimiter:
    """Refuses callers before the costly handshake. One source cannot use up the others' share."""

    def __init__(self, clock: Callable[[], float] = time.monotonic) -> None:
        self._clock = clock
        self._overall = TokenBucket(20, 64, clock)
        self._sources: dict[str, TokenBucket] = {}  # The least recent first.
        self._unproved = 0

    def admits(self, source: str) -> bool:
        """Return whether to accept a caller. One that is accepted holds a slot until `release`."""
        bucket = self._sources.pop(source, TokenBucket(1, 10, self._clock))
        self._sources[source] = bucket
        if len(self._sources) > MAX_SOURCES:
            del self._sources[next(iter(self._sources))]
        admitted = self._unproved < MAX_UNPROVED and bucket.allows() and self._overall.allows()
        if admitted:
            self._unproved += 1
        return admitted

    def release(self) -> None:
        self._unproved -= 1


def _copy_at_once(builder: Any, value: bytes) -> None:
    with builder._reserve(len(value)):
        ctypes.memmove(ctypes.addressof(builder.rbuf.data.contents) + builder.rbuf.len, value, len(value))


# iroh's generated bindings copy what is sent a byte at a time, which holds up every link: 4 MB a second.
vars(iroh.iroh_ffi)["_UniffiRustBufferBuilder"].write = _copy_at_once


def relay_urls(relays: Iterable[str]) -> list[str]:
    """Return the URLs of these relays, with `public` replaced by iroh's own."""
    public = iroh.RelayMode.default_mode().relay_map().urls
    urls = (url for relay in relays for url in (public() if relay == PUBLIC_SERVERS else [relay]))
    return list(dict.fromkeys(urls))


def public_key(seed: bytes) -> str:
    return iroh.SecretKey.from_bytes(seed).public().to_bytes().hex()


def peer_key(connection: iroh.Connection) -> str:
    return connection.remote_id().to_bytes().hex()


def port_of(endpoint: iroh.Endpoint) -> int:
    return host_and_port(endpoint.bound_sockets()[0])[1]


def address_of(endpoint: iroh.Endpoint) -> PeerAddress:
    where = endpoint.addr()
    return PeerAddress(
        where.id().to_bytes().hex(), where.relay_url(), tuple(sorted(where.direct_addresses()))
    )


async def dial(endpoint: iroh.Endpoint, address: PeerAddress, protocol: bytes) -> iroh.Connection:
    where = iroh.EndpointAddr(
        iroh.EndpointId.from_string(address.key), address.relay, list(address.ip_addresses)
    )
    return await endpoint.connect(where, protocol)


async def incoming_connections(
    endpoint: iroh.Endpoint, limiter: HandshakeLimiter
) -> AsyncIterator[iroh.Incoming]:
    """Yield the callers that the limiter accepts. The others get no answer."""
    while incoming := await endpoint.accept_next():
        origin = await incoming.remote_addr()
        source = origin.addr.rpartition(":")[0] if isinstance(origin, iroh.IncomingAddr.IP) else str(origin)
        if limiter.admits(source):
            yield incoming
        else:
            await incoming.ignore()


def allow_one_stream(connection: iroh.Connection, window: int) -> None:
    connection.set_max_concurrent_bi_streams(1)
    connection.set_max_concurrent_uni_streams(0)
    connection.set_receive_window(window)


@asynccontextmanager
async def open_endpoint(
    seed: bytes | None, protocols: list[bytes], relays: list[str], port: int | None = None
) -> AsyncIterator[iroh.Endpoint]:
    """Open an endpoint. With no `port`, it only talks through a relay and learns no public address."""
    servers = iroh.RelayMap.empty()
    for url in relays:
        discovers = port is not None and url.startswith("https:")  # Address discovery needs TLS.
        servers.insert(iroh.RelayConfig(url=url, quic_port=_ADDRESS_DISCOVERY_PORT if discovers else None))
    options = iroh.EndpointOptions(
        preset=iroh.preset_minimal(),  # Any other publishes our address to a public name server.
        relay_mode=iroh.RelayMode.custom(servers) if relays else iroh.RelayMode.disabled(),
        bind_addr="127.0.0.1:0" if port is None else f"0.0.0.0:{port}",
        secret_key=seed,
        alpns=protocols,
    )
    endpoint = await iroh.Endpoint.bind(options)
    try:
        yield endpoint
    finally:
        with suppress(*PEER_ERRORS):
            await asyncio.wait_for(endpoint.close(), CLOSE_SECONDS)
