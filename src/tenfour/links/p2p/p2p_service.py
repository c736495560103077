"""This machine's place on the network, for as long as it has a linked channel."""

import asyncio
import logging
import time
from collections.abc import Callable, Coroutine, Hashable
from contextlib import AsyncExitStack, suppress
from functools import partial
from typing import Any

import iroh

from tenfour.config.settings import Settings
from tenfour.core.common import daemon_state
from tenfour.core.hub import Hub, Interrupt
from tenfour.core.mail import outbox
from tenfour.errors import Invalid
from tenfour.links import crypto, membership
from tenfour.links.p2p import endpoints, peer_addresses, peer_state
from tenfour.links.p2p.connection_pool import ConnectionPool
from tenfour.links.p2p.peer_addresses import PeerAddress
from tenfour.links.p2p.peer_connection import PROTOCOL
from tenfour.links.p2p.relay_discovery import Beacon, BeaconCallbacks
from tenfour.links.sync.replica import TICK_SECONDS, Replica
from tenfour.system import Listener
from tenfour.system.async_listener import on_notification

log = logging.getLogger(__name__)

PING_SECONDS = 3.0  # Seconds between pings.
Job = Callable[[], Coroutine[Any, Any, None]]


class _StopService(Exception):
    """Ends every task of the node."""


def serve(hub: Hub, interrupt: Interrupt) -> None:
    """Until the interrupt is set."""
    ledger = Replica(hub.settings)
    interrupt.on_interrupt = lambda: hub.store.notifier.notify({daemon_state.TOPIC})
    with asyncio.Runner() as runner:
        while not interrupt.is_set:
            runner.run(_serve(hub, ledger, interrupt))


def _network_settings(hub: Hub, ledger: Replica) -> tuple[list[str], bool]:
    with suppress(Invalid):  # A file that is being edited changes nothing.
        hub.settings = ledger.settings = Settings(hub.store.home)
    return hub.settings["network.relays"], hub.settings["network.lan"]


async def _serve(hub: Hub, ledger: Replica, interrupt: Interrupt) -> None:
    """Until the interrupt is set, or the network's settings change."""
    choices = _network_settings(hub, ledger)
    with hub.write() as tx:
        seed, before = (
            crypto.own_identity(tx).seed,
            peer_state.load_report(tx, live=False) or peer_state.EndpointReport(),
        )
        peer_state.forget_older_than(tx, hub.settings.retention)
    bind = partial(endpoints.open_endpoint, seed, [PROTOCOL], endpoints.relay_urls(choices[0]))
    async with AsyncExitStack() as stack:
        try:  # The same port as last time keeps tickets, and peers' memories of us, good.
            endpoint = await stack.enter_async_context(bind(before.port))
        except iroh.IrohError:
            endpoint = await stack.enter_async_context(bind(0))
        try:
            async with asyncio.TaskGroup() as tasks:
                await P2PService(hub, ledger, endpoint, tasks, choices).run(interrupt)
        except* _StopService:
            pass


class P2PService:
    def __init__(
        self,
        hub: Hub,
        ledger: Replica,
        endpoint: iroh.Endpoint,
        tasks: asyncio.TaskGroup,
        choices: tuple[list[str], bool],
    ) -> None:
        self._hub, self._ledger, self._tasks, self._choices = hub, ledger, tasks, choices
        self._endpoint = endpoint
        self._relays, lan = choices
        self._report = peer_state.EndpointReport(port=endpoints.port_of(endpoint), lan=lan)
        self._is_stale = asyncio.Event()
        self._mesh = ConnectionPool(hub, ledger, endpoint, tasks, self._is_stale.set, self._stir_beacons)
        self._known: set[PeerAddress] = set()
        self._beacons: dict[Hashable, Beacon] = {}
        self._jobs: dict[Hashable, asyncio.Task[None]] = {}

    async def run(self, interrupt: Interrupt) -> None:
        notifier = self._hub.store.notifier
        with notifier.listening(outbox.TOPIC) as news, notifier.listening(daemon_state.TOPIC) as calls:
            self._review()
            self._tasks.create_task(self._mesh.listen())
            self._tasks.create_task(_on_notification(news, self._mesh.turn))
            self._tasks.create_task(_on_notification(calls, self._is_stale.set))
            self._tasks.create_task(self._tick())
            if self._relays:
                self._tasks.create_task(self._come_online())
            while not interrupt.is_set and _network_settings(self._hub, self._ledger) == self._choices:
                self._review()
                await self._is_stale.wait()
                self._is_stale.clear()
        raise _StopService

    async def _come_online(self) -> None:
        await self._endpoint.online()
        self._mesh.beat()
        self._is_stale.set()

    async def _tick(self) -> None:
        beaten = time.monotonic()
        while True:
            self._mesh.turn()
            await asyncio.sleep(TICK_SECONDS)
            if time.monotonic() - beaten >= PING_SECONDS:
                beaten = time.monotonic()
                self._mesh.beat()
                self._is_stale.set()

    def _review(self) -> None:
        """Look for peers in the channels that are linked now, and report how that is going."""
        mesh, report = self._mesh, self._report
        with self._hub.write(durable=False) as tx:
            links = membership.open_links(tx, brokered=False)
            relays = {
                link.root: endpoints.relay_urls(peer_state.relays(tx, link.channel_id, self._relays))
                for link in links
            }
            is_new = bool({link.channel_id for link in links} - mesh.channel_ids)
            mesh.channel_ids = {link.channel_id for link in links}
            mesh.relays = {relay for each in relays.values() for relay in each}
            known = {card for link in links for card in peer_state.remembered(tx, link.channel_id)}
            report.relays = {relay: report.relays.get(relay) for relay in sorted(mesh.relays)}
            report.card, report.strangers = peer_addresses.encode(mesh.card).decode(), mesh.strangers
            peer_state.save_report(tx, self._hub.life(), report, mesh.contacts())
        mesh.dialler.remembered = {card.key for card in known}
        for card in known if is_new else known - self._known:  # Not again: a fresher card may have come.
            mesh.meet(card, afresh=is_new)
        self._known = known
        self._beacons = {
            (link.root, relay): self._beacons.get((link.root, relay)) or self._beacon(link, relay)
            for link in links
            for relay in relays[link.root]
        }
        jobs: dict[Hashable, Job] = {name: beacon.run for name, beacon in self._beacons.items()}
        if report.lan:  # Begun afresh for a new channel, which a neighbour who was a stranger may share.
            jobs[frozenset(relays), mesh.card.addresses] = self._search_lan
        self._keep_running(jobs)

    def _keep_running(self, wanted: dict[Hashable, Job]) -> None:
        for name in self._jobs.keys() - wanted.keys():
            self._jobs.pop(name).cancel()
        for name in wanted.keys() - self._jobs.keys():
            self._jobs[name] = self._tasks.create_task(wanted[name]())

    def _beacon(self, link: membership.Link, relay: str) -> Beacon:
        member = BeaconCallbacks(partial(self._mesh.cards, {link.channel_id}), self._found, self._note_relay)
        return Beacon(link.derive("beacon"), relay, member)

    def _found(self, card: PeerAddress) -> None:
        """It is running now, so there is no waiting for the next try."""
        self._mesh.meet(card, afresh=True)

    def _note_relay(self, relay: str, answered: bool) -> None:
        self._report.relays[relay] = answered
        self._is_stale.set()

    def _stir_beacons(self) -> None:
        for beacon in self._beacons.values():
            beacon.stir()

    async def _search_lan(self) -> None:
        from tenfour.links.p2p import lan_discovery

        self._report.trouble = ""
        try:
            await lan_discovery.announce_and_listen(self._mesh.card, self._found)
        except Exception as error:  # The port is taken, or there is no network. The other ways still work.
            log.warning("The search of the local network failed: %s", error)
            self._report.trouble = str(error) or repr(error)


async def _on_notification(listener: Listener, act: Callable[[], None]) -> None:
    rang = asyncio.Event()
    with on_notification(listener, rang.set):
        while await rang.wait():
            rang.clear()
            act()
