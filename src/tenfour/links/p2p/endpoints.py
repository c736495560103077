"""Opening and closing iroh endpoints, with nothing switched on but the relays that are named."""

import asyncio
import ctypes
from collections.abc import AsyncIterator, Iterable
from contextlib import asynccontextmanager, suppress
from typing import Any

import iroh

from tenfour.config.setting_parsers import PUBLIC_RELAYS
from tenfour.links.p2p.peer_addresses import PeerAddress, host_and_port
from tenfour.links.p2p.rate_limits import HandshakeLimiter

PEER_ERRORS = (iroh.IrohError, TimeoutError, ValueError)
"""How talking to a peer goes wrong: it is unreachable, it is slow, or it says something malformed."""
CLOSE_SECONDS = 0.5  # Seconds. After a dial that nobody answered, iroh would wait 3 for a goodbye.
_ADDRESS_DISCOVERY_PORT = 7842


def _copy_in_one_go(builder: Any, value: bytes) -> None:
    with builder._reserve(len(value)):
        ctypes.memmove(ctypes.addressof(builder.rbuf.data.contents) + builder.rbuf.len, value, len(value))


# iroh's generated bindings copy what is sent a byte at a time, which holds up every link: 4 MB a second.
vars(iroh.iroh_ffi)["_UniffiRustBufferBuilder"].write = _copy_in_one_go


def relay_urls(relays: Iterable[str]) -> list[str]:
    public = iroh.RelayMode.default_mode().relay_map().urls
    urls = (url for relay in relays for url in (public() if relay == PUBLIC_RELAYS else [relay]))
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


async def dial(endpoint: iroh.Endpoint, card: PeerAddress, protocol: bytes) -> iroh.Connection:
    where = iroh.EndpointAddr(iroh.EndpointId.from_string(card.key), card.relay, list(card.addresses))
    return await endpoint.connect(where, protocol)


async def incoming_connections(
    endpoint: iroh.Endpoint, gate: HandshakeLimiter
) -> AsyncIterator[iroh.Incoming]:
    """The callers that the gate lets in. The rest get no answer."""
    while incoming := await endpoint.accept_next():
        origin = await incoming.remote_addr()
        source = origin.addr.rpartition(":")[0] if isinstance(origin, iroh.IncomingAddr.IP) else str(origin)
        if gate.admits(source):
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
    """With no `port` it is for talking through a relay, and does not learn its own public address."""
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
