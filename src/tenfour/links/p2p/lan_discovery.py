"""Finds machines on the local network, by mDNS.

An announcement holds a machine's key and addresses, and nothing about its channels: a tag made from a secret
would let any listener guess the secret offline. Every machine that is heard is dialed, and the proofs decide.
"""

import asyncio
import os
from collections.abc import Callable
from contextlib import suppress

from zeroconf import ServiceInfo, ServiceStateChange, Zeroconf
from zeroconf.asyncio import AsyncServiceBrowser, AsyncZeroconf

from tenfour.links.p2p import peer_addresses
from tenfour.links.p2p.peer_addresses import PeerAddress

SERVICE = "_tenfour._udp.local."


async def announce_and_listen(me: PeerAddress, on_address: Callable[[PeerAddress], None]) -> None:
    """Announce this machine and report the others, until the task is cancelled."""
    hosts_and_ports = [
        peer_addresses.host_and_port(address) for address in me.ip_addresses if not address.startswith("[")
    ]
    name = os.urandom(8).hex()
    announcement = ServiceInfo(
        SERVICE,
        f"{name}.{SERVICE}",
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

    async with AsyncZeroconf() as mdns, AsyncServiceBrowser(mdns.zeroconf, SERVICE, handlers=[on_change]):
        # A random name needs no probing for a clash, which takes over a second.
        await mdns.async_register_service(announcement, cooperating_responders=True)
        await asyncio.Future()
