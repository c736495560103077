"""The daemon's service for the channels that are linked from peer to peer."""

import asyncio
import logging
import time
from collections.abc import Callable, Coroutine, Hashable
from contextlib import AsyncExitStack, suppress
from functools import partial
from typing import Any, NamedTuple

import iroh

from tenfour.config.settings import Settings
from tenfour.core.home_wide import daemon_state
from tenfour.core.hub import RECHECK_SECONDS, Hub, Interrupt
from tenfour.core.mail import outbox
from tenfour.errors import Invalid, StoreError
from tenfour.links import crypto, membership
from tenfour.links.p2p import dht_choice, discovery, endpoints, peer_addresses, peer_state
from tenfour.links.p2p.discovery import Beacon, BeaconCallbacks
from tenfour.links.p2p.peer_addresses import PeerAddress
from tenfour.links.p2p.peer_connections import PROTOCOL, ConnectionPool
from tenfour.links.sync.replica import TICK_SECONDS, Replica
from tenfour.system import Listener
from tenfour.system.async_listener import on_notification

log = logging.getLogger(__name__)

PING_SECONDS = 3.0
Job = Callable[[], Coroutine[Any, Any, None]]


class NetworkSettings(NamedTuple):
    """The ways in which this machine looks for others."""

    relays: list[str]
    lan: bool
    dht_nodes: list[str]
    dht: dht_choice.DhtChoice


class _StopService(Exception):
    """Raised to cancel every task of the service."""


def serve(hub: Hub, interrupt: Interrupt) -> None:
    """Serve the links until the interrupt is set."""
    interrupt.on_interrupt = lambda: hub.store.notifier.notify({daemon_state.TOPIC})
    with asyncio.Runner() as runner:
        while not interrupt.is_set:
            runner.run(_serve(hub, interrupt))


def _network_settings(hub: Hub, replica: Replica) -> NetworkSettings:
    """Reload the settings, and return those of the network."""
    with suppress(Invalid):  # A file that is being edited changes nothing.
        hub.settings = replica.settings = Settings(hub.store.home)
    return NetworkSettings(
        relays=hub.settings["network.relays"],
        lan=hub.settings["network.lan"],
        dht_nodes=hub.settings["network.dht"],
        dht=dht_choice.of(hub.settings),
    )


async def _serve(hub: Hub, interrupt: Interrupt) -> None:
    """Serve from one endpoint, until the interrupt is set or the network settings change."""
    replica = Replica(hub.settings)
    network = _network_settings(hub, replica)
    with hub.write() as tx:
        seed, before = (
            crypto.own_identity(tx).seed,
            peer_state.load_report(tx, live=False) or peer_state.EndpointReport(),
        )
        peer_state.forget_older_than(tx, hub.settings.retention)
    bind = partial(endpoints.open_endpoint, seed, [PROTOCOL], endpoints.relay_urls(network.relays))
    async with AsyncExitStack() as stack:
        try:  # Reusing the last port keeps tickets, and the addresses that peers remember, valid.
            endpoint = await stack.enter_async_context(bind(before.port))
        except iroh.IrohError:
            endpoint = await stack.enter_async_context(bind(0))
        # The endpoint outlasts a full disk or a held lock. A new one could not have its port at once.
        has_failed = True
        while has_failed and not interrupt.is_set:
            has_failed = False
            try:
                async with asyncio.TaskGroup() as tasks:
                    service = P2PService(hub, replica, endpoint=endpoint, tasks=tasks, network=network)
                    await service.run(interrupt)
            except* _StopService:
                pass
            except* StoreError as failures:
                log.error("The links pause, since the store failed", exc_info=failures)
                has_failed = True
            if has_failed:
                await asyncio.sleep(RECHECK_SECONDS)
                replica = Replica(hub.settings)  # The last one may remember what was rolled back.


class P2PService:
    """Keeps the connection pool, the beacons, and the searches of the local network and the DHT running."""

    def __init__(
        self,
        hub: Hub,
        replica: Replica,
        *,
        endpoint: iroh.Endpoint,
        tasks: asyncio.TaskGroup,
        network: NetworkSettings,
    ) -> None:
        self._hub, self._replica, self._tasks, self._network = hub, replica, tasks, network
        self._endpoint = endpoint
        self._relays = network.relays
        self._report = peer_state.EndpointReport(port=endpoints.port_of(endpoint), lan=network.lan)
        self._report.dht = "unlisted" if network.dht == "on" else network.dht
        self._is_stale = asyncio.Event()
        self._pool = ConnectionPool(
            hub, replica, endpoint, tasks, on_change=self._is_stale.set, on_disconnect=self._call_beacons
        )
        self._known: set[PeerAddress] = set()
        self._beacons: dict[Hashable, Beacon] = {}
        self._jobs: dict[Hashable, asyncio.Task[None]] = {}

    async def run(self, interrupt: Interrupt) -> None:
        notifier = self._hub.store.notifier
        with (
            notifier.listening(outbox.TOPIC) as outbox_listener,
            notifier.listening(daemon_state.TOPIC) as daemon_listener,
        ):
            self._refresh()
            self._tasks.create_task(self._pool.listen())
            self._tasks.create_task(_on_notification(outbox_listener, self._pool.synchronize))
            self._tasks.create_task(_on_notification(daemon_listener, self._is_stale.set))
            self._tasks.create_task(self._tick())
            if self._relays:
                self._tasks.create_task(self._come_online())
            while not interrupt.is_set and _network_settings(self._hub, self._replica) == self._network:
                self._refresh()
                await self._is_stale.wait()
                self._is_stale.clear()
        raise _StopService

    async def _come_online(self) -> None:
        await self._endpoint.online()
        self._pool.heartbeat()
        self._is_stale.set()

    async def _tick(self) -> None:
        last_heartbeat = time.monotonic()
        while True:
            self._pool.synchronize()
            await asyncio.sleep(TICK_SECONDS)
            if time.monotonic() - last_heartbeat >= PING_SECONDS:
                last_heartbeat = time.monotonic()
                self._pool.heartbeat()
                self._is_stale.set()

    def _refresh(self) -> None:
        """Search for peers in the channels that are linked now, and store the endpoint's report."""
        pool, report = self._pool, self._report
        with self._hub.write(durable=False) as tx:
            links = membership.open_links(tx, brokered=False)
            relays = {
                link.root: endpoints.relay_urls(peer_state.relays(tx, link.channel_id, self._relays))
                for link in links
            }
            is_new = bool({link.channel_id for link in links} - pool.channel_ids)
            pool.channel_ids = {link.channel_id for link in links}
            pool.relays = {relay for each in relays.values() for relay in each}
            known = {address for link in links for address in peer_state.remembered(tx, link.channel_id)}
            report.relays = {relay: report.relays.get(relay) for relay in sorted(pool.relays)}
            report.address, report.unproved_peers = (
                peer_addresses.encode(pool.address).decode(),
                pool.unproved_peers,
            )
            peer_state.save_report(tx, self._hub.process_token(), report, pool.connected_peers())
        pool.dialer.remembered = {address.key for address in known}
        # An address is not added twice, since a newer one may have replaced it.
        for address in known if is_new else known - self._known:
            pool.add_address(address, retry_now=is_new)
        self._known = known
        self._beacons = {
            (link.root, relay): self._beacons.get((link.root, relay)) or self._beacon(link, relay)
            for link in links
            for relay in relays[link.root]
        }
        jobs: dict[Hashable, Job] = {name: beacon.run for name, beacon in self._beacons.items()}
        if report.lan:  # This restarts for a new channel, which a machine that was heard before may share.
            jobs[frozenset(relays), pool.address.ip_addresses] = self._search_lan
        if self._network.dht == "on" and links:
            jobs["dht", frozenset(relays)] = partial(self._search_dht, links)
        self._keep_running(jobs)

    def _keep_running(self, wanted: dict[Hashable, Job]) -> None:
        for name in self._jobs.keys() - wanted.keys():
            self._jobs.pop(name).cancel()
        for name in wanted.keys() - self._jobs.keys():
            self._jobs[name] = self._tasks.create_task(wanted[name]())

    def _beacon(self, link: membership.Link, relay: str) -> Beacon:
        callbacks = BeaconCallbacks(
            partial(self._pool.addresses, {link.channel_id}), self._dial_now, self._record_relay
        )
        return Beacon(link.derive("beacon"), relay, callbacks)

    def _dial_now(self, address: PeerAddress) -> None:
        """Dial a machine that is known to be running, without waiting for its next try."""
        self._pool.add_address(address, retry_now=True)

    def _record_relay(self, relay: str, answered: bool) -> None:
        self._report.relays[relay] = answered
        self._is_stale.set()

    def _call_beacons(self) -> None:
        for beacon in self._beacons.values():
            beacon.call_now()

    async def _search_lan(self) -> None:
        self._report.lan_error = ""
        try:
            await discovery.search_lan(self._pool.address, self._dial_now)
        except Exception as error:  # The port is taken, or there is no network. The other ways still work.
            log.warning("The search of the local network failed: %s", error)
            self._report.lan_error = str(error) or repr(error)

    async def _search_dht(self, links: list[membership.Link]) -> None:
        from tenfour.links.p2p.dht import DhtCallbacks, DhtSearch

        def is_alone() -> bool:
            return any(len(self._pool.addresses({link.channel_id})) == 1 for link in links)

        def record_result(is_listed: bool) -> None:
            self._report.dht = "listed" if is_listed else "unlisted"
            self._is_stale.set()

        callbacks = DhtCallbacks(lambda: self._pool.address, is_alone, self._pool.add_address, record_result)
        keys = [link.derive("dht") for link in links]
        await DhtSearch(self._network.dht_nodes, keys, self._report.port, callbacks).run()


async def _on_notification(listener: Listener, action: Callable[[], None]) -> None:
    notified = asyncio.Event()
    with on_notification(listener, notified.set):
        while await notified.wait():
            notified.clear()
            action()
