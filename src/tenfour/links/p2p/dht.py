"""Finds other machines through the BitTorrent mainline DHT, which is nobody's server.

A channel's secret gives, for each day, the signing key of one mutable item (BEP 44) and a key that seals its
value. That value, the record, lists the addresses of a few members. Each member reads it now and then, dials
those that it lists, and adds itself if it is missing. Two members may write at once and one be lost, which
that member's next reading repairs. Members introduce each other, so a record need not list them all.

This module needs the `dht` extra.
"""

import asyncio
import hashlib
import hmac
import random
import socket
import time
from collections.abc import Callable, Iterable
from contextlib import suppress
from ipaddress import ip_address
from typing import NamedTuple

import libtorrent
from nacl.exceptions import CryptoError
from nacl.secret import SecretBox
from nacl.signing import SigningKey

from tenfour.config.settings import PUBLIC_SERVERS
from tenfour.links.p2p import peer_addresses
from tenfour.links.p2p.peer_addresses import PeerAddress

PUBLIC_NODES = ("dht.libtorrent.org:25401", "router.bittorrent.com:6881", "dht.transmissionbt.com:6881")
KEY_SECONDS = 86_400
RECORD_BYTES = 940
"""What a record holds before it is sealed. Nodes store at most 1,000 bytes."""
LISTED_IP_ADDRESSES = 4
MIN_PAUSE, MAX_PAUSE_ALONE, MAX_PAUSE = 1.0, 20.0, 120.0


class RecordKeys:
    """The keys of one channel's record on one day."""

    def __init__(self, channel_key: bytes, day: int) -> None:
        self._seed = hmac.digest(channel_key, f"sign {day}".encode(), "sha256")
        self._box = SecretBox(hmac.digest(channel_key, f"seal {day}".encode(), "sha256"))
        self.public = bytes(SigningKey(self._seed).verify_key)

    @property
    def private(self) -> bytes:
        """The signing key in the expanded form of RFC 8032, which libtorrent takes."""
        expanded = bytearray(hashlib.sha512(self._seed).digest())
        expanded[0] &= 0b1111_1000
        expanded[31] = expanded[31] & 0b0011_1111 | 0b0100_0000
        return bytes(expanded)

    def seal(self, addresses: Iterable[PeerAddress]) -> bytes:
        """Seal as many of the addresses as fit. Every record has one size, which hides how many it lists."""
        text = b""
        for address in addresses:
            line = peer_addresses.encode(address) + b"\n"
            if len(text) + len(line) <= RECORD_BYTES:
                text += line
        return bytes(self._box.encrypt(text.ljust(RECORD_BYTES)))

    def open(self, record: object) -> list[PeerAddress]:
        """Return the addresses in a record, or none if it is not one of this channel's."""
        if isinstance(record, bytes):
            with suppress(CryptoError, ValueError):
                return [
                    peer_addresses.decode(line) for line in self._box.decrypt(record).strip().splitlines()
                ]
        return []


def keys_at(channel_key: bytes, now: float) -> list[RecordKeys]:
    """Return the keys of the two nearest days, so that machines meet if their clocks are within a day."""
    first = int((now - KEY_SECONDS / 2) // KEY_SECONDS)
    return [RecordKeys(channel_key, day) for day in (first, first + 1)]


class DhtCallbacks(NamedTuple):
    """How the search reaches the service that it works for."""

    own_address: Callable[[], PeerAddress]
    is_alone: Callable[[], bool]
    """Says whether some channel has no connected peer."""
    on_address: Callable[[PeerAddress], None]
    on_result: Callable[[bool], None]
    """Called with whether the DHT holds a record of this machine."""


class DhtSearch:
    """Reads and writes the records of some channels, until its task is cancelled."""

    def __init__(
        self, nodes: list[str], channel_keys: list[bytes], port: int, callbacks: DhtCallbacks
    ) -> None:
        """`port` is the one on which this machine takes links."""
        self._nodes, self._channel_keys, self._port, self._callbacks = nodes, channel_keys, port, callbacks
        self._public_ip: str | None = None
        self._records: dict[bytes, RecordKeys] = {}

    async def run(self) -> None:
        session = _join(self._nodes)
        reader, writer = socket.socketpair()
        with reader, writer:
            reader.setblocking(False)
            writer.setblocking(False)
            session.set_alert_fd(writer.fileno())
            try:
                async with asyncio.TaskGroup() as tasks:
                    tasks.create_task(self._keep_reading(session))
                    while True:
                        for alert in session.pop_alerts():
                            self._handle(session, alert)
                        await asyncio.get_running_loop().sock_recv(reader, 1024)
            finally:
                session.set_alert_notify(lambda: None)  # The socket's number will be used again.

    async def _keep_reading(self, session: libtorrent.session) -> None:
        pause = MIN_PAUSE
        while True:
            self._records = {
                keys.public: keys for each in self._channel_keys for keys in keys_at(each, time.time())
            }
            for public in self._records:
                session.dht_get_mutable_item(public, b"")
            await asyncio.sleep(pause * random.uniform(0.8, 1.2))
            pause = min(2 * pause, MAX_PAUSE_ALONE if self._callbacks.is_alone() else MAX_PAUSE)

    def _handle(self, session: libtorrent.session, alert: libtorrent.alert) -> None:
        if isinstance(alert, libtorrent.external_ip_alert):
            self._public_ip = alert.external_address
        elif isinstance(alert, libtorrent.dht_put_alert):
            self._callbacks.on_result(alert.num_success > 0)
        elif isinstance(alert, libtorrent.dht_mutable_item_alert) and (keys := self._records.get(alert.key)):
            # A lookup reports each newer record at once. Its last report waits for nodes that have gone.
            listed, me = keys.open(alert.item), self._own_address()
            others = [address for address in listed if address.key != me.key]
            for address in others:
                self._callbacks.on_address(address)
            if me in listed:
                self._callbacks.on_result(True)
            else:
                session.dht_put_mutable_item(keys.private, keys.public, keys.seal([me, *others]), b"")

    def _own_address(self) -> PeerAddress:
        """Return this machine's best few addresses, with the one at which the DHT's nodes see it.

        Only a relay can tell a machine which port its NAT gives it. Most NATs keep the port, so guess that.
        """
        me = self._callbacks.own_address()
        guessed = [f"{self._public_ip}:{self._port}"] if self._public_ip else []
        known = sorted(me.ip_addresses, key=lambda each: not _is_global(each))
        return me._replace(ip_addresses=tuple(dict.fromkeys(guessed + known))[:LISTED_IP_ADDRESSES])


def _is_global(address: str) -> bool:
    return ip_address(peer_addresses.host_and_port(address)[0]).is_global


def _join(nodes: list[str]) -> libtorrent.session:
    """Start a node that only asks: it stores nothing for others, and takes no part in any torrent."""
    is_public = PUBLIC_SERVERS in nodes
    named = [node for node in nodes if node != PUBLIC_SERVERS]
    session = libtorrent.session(
        {
            "listen_interfaces": "0.0.0.0:0",
            "dht_bootstrap_nodes": ",".join([*named, *PUBLIC_NODES] if is_public else named),
            "dht_read_only": True,
            "alert_mask": libtorrent.alert_category.dht | libtorrent.alert_category.status,
            "enable_incoming_tcp": False,
            "enable_incoming_utp": False,
            "enable_lsd": False,
            "enable_natpmp": False,
            "enable_upnp": False,
            "dht_block_ratelimit": 500,  # The default, 5 replies a second, bans a small DHT's nodes.
            # These guard against strangers who crowd one subnet. A private DHT is often all in one.
            "dht_restrict_routing_ips": is_public,
            "dht_restrict_search_ips": is_public,
            "dht_ignore_dark_internet": is_public,
        }
    )
    for node in named:  # A bootstrap node only introduces others. These store records too.
        host, _, port = node.rpartition(":")
        session.add_dht_node((host, int(port)))
    return session
