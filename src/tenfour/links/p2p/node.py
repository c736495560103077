"""This machine's place on the network, for as long as it has a linked channel."""

import asyncio
import logging
import time
from collections.abc import Callable, Coroutine, Hashable
from contextlib import AsyncExitStack, suppress
from functools import partial
from typing import Any

import iroh

from tenfour.core import background, crossing
from tenfour.core.hub import Hub, Interrupt
from tenfour.core.settings import Settings
from tenfour.errors import Invalid
from tenfour.links import identity, membership
from tenfour.links.ledger import TICK, Ledger
from tenfour.links.p2p import book, cards, endpoints
from tenfour.links.p2p.beacons import Beacon, Member
from tenfour.links.p2p.cards import Card
from tenfour.links.p2p.line import PROTOCOL
from tenfour.links.p2p.mesh import Mesh
from tenfour.system import Bell
from tenfour.system.loops import hearing

log = logging.getLogger(__name__)

BEAT = 3.0  # Seconds between pings.
Job = Callable[[], Coroutine[Any, Any, None]]


class _Done(Exception):
    """Ends every task of the node."""


def serve(hub: Hub, interrupt: Interrupt) -> None:
    """Until the interrupt is set."""
    ledger = Ledger(hub.settings)
    interrupt.rouse = lambda: hub.store.doorbell.ring({background.TOPIC})
    with asyncio.Runner() as runner:
        while not interrupt.is_set:
            runner.run(_serve(hub, ledger, interrupt))


def _choices(hub: Hub, ledger: Ledger) -> tuple[list[str], bool]:
    with suppress(Invalid):  # A file that is being edited changes nothing.
        hub.settings = ledger.settings = Settings(hub.store.home)
    return hub.settings["network.relays"], hub.settings["network.lan"]


async def _serve(hub: Hub, ledger: Ledger, interrupt: Interrupt) -> None:
    """Until the interrupt is set, or the network's settings change."""
    choices = _choices(hub, ledger)
    with hub.write() as tx:
        seed, before = identity.mine(tx).seed, book.report(tx, live=False) or book.Report()
        book.forget_older_than(tx, hub.settings.retention)
    bind = partial(endpoints.opened, seed, [PROTOCOL], endpoints.expanded(choices[0]))
    async with AsyncExitStack() as stack:
        try:  # The same port as last time keeps tickets, and peers' memories of us, good.
            endpoint = await stack.enter_async_context(bind(before.port))
        except iroh.IrohError:
            endpoint = await stack.enter_async_context(bind(0))
        try:
            async with asyncio.TaskGroup() as tasks:
                await Node(hub, ledger, endpoint, tasks, choices).run(interrupt)
        except* _Done:
            pass


class Node:
    def __init__(
        self,
        hub: Hub,
        ledger: Ledger,
        endpoint: iroh.Endpoint,
        tasks: asyncio.TaskGroup,
        choices: tuple[list[str], bool],
    ) -> None:
        self._hub, self._ledger, self._tasks, self._choices = hub, ledger, tasks, choices
        self._endpoint = endpoint
        self._relays, lan = choices
        self._report = book.Report(port=endpoints.port_of(endpoint), lan=lan)
        self._is_stale = asyncio.Event()
        self._mesh = Mesh(hub, ledger, endpoint, tasks, self._is_stale.set, self._stir_beacons)
        self._known: set[Card] = set()
        self._beacons: dict[Hashable, Beacon] = {}
        self._jobs: dict[Hashable, asyncio.Task[None]] = {}

    async def run(self, interrupt: Interrupt) -> None:
        doorbell = self._hub.store.doorbell
        with doorbell.listening(crossing.TOPIC) as news, doorbell.listening(background.TOPIC) as calls:
            self._review()
            self._tasks.create_task(self._mesh.listen())
            self._tasks.create_task(_on_ring(news, self._mesh.turn))
            self._tasks.create_task(_on_ring(calls, self._is_stale.set))
            self._tasks.create_task(self._tick())
            if self._relays:
                self._tasks.create_task(self._come_online())
            while not interrupt.is_set and _choices(self._hub, self._ledger) == self._choices:
                self._review()
                await self._is_stale.wait()
                self._is_stale.clear()
        raise _Done

    async def _come_online(self) -> None:
        await self._endpoint.online()
        self._mesh.beat()
        self._is_stale.set()

    async def _tick(self) -> None:
        beaten = time.monotonic()
        while True:
            self._mesh.turn()
            await asyncio.sleep(TICK)
            if time.monotonic() - beaten >= BEAT:
                beaten = time.monotonic()
                self._mesh.beat()
                self._is_stale.set()

    def _review(self) -> None:
        """Look for peers in the channels that are linked now, and report how that is going."""
        mesh, report = self._mesh, self._report
        with self._hub.write(durable=False) as tx:
            links = membership.linked(tx, brokered=False)
            relays = {
                link.root: endpoints.expanded(book.relays(tx, link.channel_id, self._relays))
                for link in links
            }
            is_new = bool({link.channel_id for link in links} - mesh.channel_ids)
            mesh.channel_ids = {link.channel_id for link in links}
            mesh.relays = {relay for each in relays.values() for relay in each}
            known = {card for link in links for card in book.remembered(tx, link.channel_id)}
            report.relays = {relay: report.relays.get(relay) for relay in sorted(mesh.relays)}
            report.card, report.strangers = cards.encode(mesh.card).decode(), mesh.strangers
            book.publish(tx, self._hub.life(), report, mesh.contacts())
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
        member = Member(partial(self._mesh.cards, {link.channel_id}), self._found, self._note_relay)
        return Beacon(link.derive("beacon"), relay, member)

    def _found(self, card: Card) -> None:
        """It is running now, so there is no waiting for the next try."""
        self._mesh.meet(card, afresh=True)

    def _note_relay(self, relay: str, answered: bool) -> None:
        self._report.relays[relay] = answered
        self._is_stale.set()

    def _stir_beacons(self) -> None:
        for beacon in self._beacons.values():
            beacon.stir()

    async def _search_lan(self) -> None:
        from tenfour.links.p2p import lan

        self._report.trouble = ""
        try:
            await lan.announce_and_listen(self._mesh.card, self._found)
        except Exception as error:  # The port is taken, or there is no network. The other ways still work.
            log.warning("The search of the local network failed: %s", error)
            self._report.trouble = str(error) or repr(error)


async def _on_ring(bell: Bell, act: Callable[[], None]) -> None:
    rang = asyncio.Event()
    with hearing(bell, rang.set):
        while await rang.wait():
            rang.clear()
            act()
