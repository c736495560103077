"""Finds other machines, through a relay and on the local network.

Through a relay, the secret is enough. It and the relay's URL give a key pair, the beacon, which every member
can compute. Each member dials the beacon now and then. Whoever answers exchanges addresses with a caller that
proves the secret. If nobody answers, the caller starts to listen under the beacon's key. A relay routes a key
to its newest holder, so if two members listen, the older one reaches the newer and stops.

On the local network, each machine announces its key and addresses by mDNS, and nothing about its channels: a
tag made from a secret would let any listener guess the secret offline. Every machine that is heard is dialed,
and the proofs decide.
"""

import asyncio
import hmac
import os
import random
from collections.abc import Callable
from contextlib import suppress
from typing import NamedTuple

import iroh
from zeroconf import ServiceInfo, ServiceStateChange, Zeroconf
from zeroconf.asyncio import AsyncServiceBrowser, AsyncZeroconf

from tenfour.links.p2p import endpoints, peer_addresses
from tenfour.links.p2p.endpoints import HandshakeLimiter
from tenfour.links.p2p.peer_addresses import PeerAddress

BEACON_PROTOCOL = b"tenfour/beacon/1"
ANSWER_SECONDS = 2.0  # A beacon that nobody holds shows only as silence.
TIMEOUT_SECONDS = 10.0
MIN_PAUSE, MAX_PAUSE_ALONE, MAX_PAUSE = 1.0, 20.0, 60.0
CALL_BYTES, REPLY_BYTES = 2 << 10, 128 << 10
_PROOF_BYTES = 32
MDNS_SERVICE = "_tenfour._udp.local."


class BeaconCallbacks(NamedTuple):
    """How a beacon reaches the service that it works for."""

    addresses: Callable[[], list[PeerAddress]]
    """Returns this machine's address, then those of its connected peers in the channel."""
    on_address: Callable[[PeerAddress], None]
    on_relay_result: Callable[[str, bool], None]
    """Called with a relay's URL and whether it answered."""


class Beacon:
    """Dials, and if need be holds, one channel's beacon at one relay."""

    def __init__(self, channel_key: bytes, relay: str, callbacks: BeaconCallbacks) -> None:
        self._channel_key, self._relay, self._callbacks = channel_key, relay, callbacks
        self._seed = hmac.digest(channel_key, f"key {relay}".encode(), "sha256")
        self.address = PeerAddress(endpoints.public_key(self._seed), relay, ())
        self._limiter = HandshakeLimiter()
        self._wakeup = asyncio.Event()

    def call_now(self) -> None:
        """Dial again at once, since the machine that held the beacon may have gone."""
        self._wakeup.set()

    async def run(self) -> None:
        listening: asyncio.Task[None] | None = None
        pause = MIN_PAUSE
        async with asyncio.TaskGroup() as tasks:
            while True:
                self._wakeup.clear()
                with suppress(*endpoints.PEER_ERRORS):
                    answer = await self._call()
                    if not answer and not listening:
                        listening, pause = tasks.create_task(self._listen()), MIN_PAUSE
                    elif answer and listening and answer[0].key != self._callbacks.addresses()[0].key:
                        listening.cancel()
                        listening = None
                    for address in answer:
                        self._callbacks.on_address(address)
                with suppress(TimeoutError):
                    await asyncio.wait_for(self._wakeup.wait(), pause * random.uniform(0.8, 1.2))
                pause = min(2 * pause, MAX_PAUSE if self._callbacks.addresses()[1:] else MAX_PAUSE_ALONE)

    def _proof(self, caller: str) -> bytes:
        return hmac.digest(self._channel_key, f"call {caller} {self.address.key}".encode(), "sha256")

    async def _call(self) -> list[PeerAddress]:
        """Dial the beacon, and return the addresses that its holder gives, with the holder's own first."""
        # Use a new endpoint each time, since an old one would remember a path to the last holder.
        async with (
            endpoints.open_endpoint(None, [], [self._relay]) as caller,
            asyncio.timeout(TIMEOUT_SECONDS),
        ):
            try:
                await caller.online()
            finally:
                self._callbacks.on_relay_result(self._relay, bool(endpoints.address_of(caller).relay))
            try:
                connection = await asyncio.wait_for(
                    endpoints.dial(caller, self.address, BEACON_PROTOCOL), ANSWER_SECONDS
                )
            except TimeoutError:
                return []
            stream = await connection.open_bi()
            call = self._proof(endpoints.address_of(caller).key) + peer_addresses.encode(
                self._callbacks.addresses()[0]
            )
            await stream.send().write_all(call)
            await stream.send().finish()
            reply = await stream.recv().read_to_end(REPLY_BYTES)
            return [peer_addresses.decode(line) for line in reply.splitlines()]

    async def _listen(self) -> None:
        async with (
            endpoints.open_endpoint(self._seed, [BEACON_PROTOCOL], [self._relay]) as endpoint,
            asyncio.TaskGroup() as calls,
        ):
            async for incoming in endpoints.incoming_connections(endpoint, self._limiter):
                calls.create_task(self._answer(incoming))

    async def _answer(self, incoming: iroh.Incoming) -> None:
        with suppress(*endpoints.PEER_ERRORS):
            async with asyncio.timeout(TIMEOUT_SECONDS):
                connection = await (await incoming.accept()).connect()
                endpoints.allow_one_stream(connection, CALL_BYTES)
                stream = await connection.accept_bi()
                call = await stream.recv().read_to_end(CALL_BYTES)
                if hmac.compare_digest(call[:_PROOF_BYTES], self._proof(endpoints.peer_key(connection))):
                    self._callbacks.on_address(peer_addresses.decode(call[_PROOF_BYTES:]))
                    await stream.send().write_all(
                        b"\n".join(map(peer_addresses.encode, self._callbacks.addresses()))
                    )
                    await stream.send().finish()
                    await connection.closed()
        self._limiter.release()


async def search_lan(me: PeerAddress, on_address: Callable[[PeerAddress], None]) -> None:
    """Announce this machine and report the others, until the task is cancelled."""
    hosts_and_ports = [
        peer_addresses.host_and_port(address) for address in me.ip_addresses if not address.startswith("[")
    ]
    name = os.urandom(8).hex()
    announcement = ServiceInfo(
        MDNS_SERVICE,
        f"{name}.{MDNS_SERVICE}",
        server=f"{name}.local.",
        port=hosts_and_ports[0][1] if hosts_and_ports else 0,
        parsed_addresses=[host for host, _ in hosts_and_ports],
        properties={"key": me.key, "at": " ".join(f"{host}:{port}" for host, port in hosts_and_ports[:8])},
    )

    def on_change(zeroconf: Zeroconf, service_type: str, name: str, state_change: ServiceStateChange) -> None:
        with suppress(Exception):  # Anyone on the network can announce anything.
            found = ServiceInfo(service_type, name)
            if state_change is not ServiceStateChange.Removed and found.load_from_cache(zeroconf):
                fields = found.decoded_properties
                on_address(peer_addresses.from_json([fields["key"], None, (fields["at"] or "").split()]))

    async with (
        AsyncZeroconf() as mdns,
        AsyncServiceBrowser(mdns.zeroconf, MDNS_SERVICE, handlers=[on_change]),
    ):
        # A random name needs no probing for a clash, which takes over a second.
        await mdns.async_register_service(announcement, cooperating_responders=True)
        await asyncio.Future()
