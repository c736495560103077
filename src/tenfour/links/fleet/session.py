"""One channel's connection to its broker. Being cut off is an ordinary state: report it, try again."""

import asyncio
import logging
import random
from collections.abc import Callable

import nats.errors
from nats.aio.client import Client
from nats.js import api
from nats.js.errors import NotFoundError

from tenfour.core.hub import Hub
from tenfour.core.settings import Settings
from tenfour.errors import Invalid, Refused, Unreachable
from tenfour.links import broker
from tenfour.links.fleet import book, lanes, streams
from tenfour.links.fleet.bundles import Part
from tenfour.links.fleet.courier import Courier
from tenfour.links.fleet.lanes import Lane
from tenfour.links.ledger import Ledger
from tenfour.links.membership import Link
from tenfour.store.database import Transaction

log = logging.getLogger(__name__)

RETRY_SECONDS = 1.0
IN_FLIGHT = 16
LONGEST_WAIT = 60.0


class _Over(Exception):
    """The stream, or the connection, is not the one that the session began with."""


class Session:
    def __init__(self, hub: Hub, ledger: Ledger, link: Link, stir: Callable[[], None]) -> None:
        self._hub, self._ledger, self._link, self._stir = hub, ledger, link, stir
        self._courier: Courier | None = None
        self._outgoing: asyncio.Queue[list[Part]] = asyncio.Queue()
        self._is_publishing = False
        self._copies = 0
        self._troubles: dict[object, str] = {}
        self._reported: tuple[int, str] | None = None

    def take(self, tx: Transaction) -> None:
        if self._courier:
            self._courier.take(tx)

    def give(self, tx: Transaction) -> None:
        """The parts go out when the event loop next runs, and so after the commit."""
        if self._courier and not self._is_publishing and (parts := self._courier.give(tx)):
            self._is_publishing = True
            self._outgoing.put_nowait(parts)
        copies = self._copies if self._courier and self._courier.has_looked else 0
        if (standing := (copies, min(self._troubles.values(), default=""))) != self._reported:
            book.report(tx, self._link, self._hub.life(), *standing)
            tx.rings.add(book.TOPIC)
            self._reported = standing

    async def run(self) -> None:
        """Until it is cancelled."""
        while True:
            try:
                await self._connect_and_carry()
            except* _Over:
                log.info("Reconnecting to the broker of #%s", self._link.name)
                self._troubles.clear()
            except* (Invalid, Refused, Unreachable, nats.errors.Error) as faults:
                if self not in self._troubles:  # Once for each outage, not for each retry.
                    log.warning(
                        "The broker of #%s is not carrying it: %s", self._link.name, faults.exceptions[0]
                    )
                self._troubles = {self: streams.explain(faults.exceptions[0])}
            await self._pause()

    async def _pause(self) -> None:
        lanes.heed_cancellation()
        self._stir()
        await asyncio.sleep(RETRY_SECONDS * random.uniform(0.25, 1.5))  # A fleet must not come back as one.

    async def _connect_and_carry(self) -> None:
        cut = asyncio.Event()

        async def note_cut() -> None:
            cut.set()

        settings = Settings(self._hub.store.home)  # Afresh, since new credentials may be what is needed.
        client = await broker.connect(str(self._link.broker), settings, disconnected_cb=note_cut)
        try:
            mail, latest = await streams.prepare(client, streams.Names(self._link.root), settings)
            lanes.heed_cancellation()
            with self._hub.write(durable=False) as tx:
                courier = Courier(tx, self._ledger, self._link, str(mail.created), client.max_payload)
            self._courier, self._copies = courier, mail.config.num_replicas or 1
            self._outgoing, self._is_publishing, self._troubles = asyncio.Queue(), False, {}
            log.info("Connected to the broker of #%s", self._link.name)
            async with asyncio.TaskGroup() as tasks:
                tasks.create_task(self._publish(client))
                for lane in courier.lanes:
                    tasks.create_task(
                        self._read(client, lane, mail if lane.stream == mail.config.name else latest)
                    )
                self._stir()
                await cut.wait()
                raise _Over
        finally:
            self._courier = None
            await broker.close(client)

    async def _read(self, client: Client, lane: Lane, first: api.StreamInfo) -> None:
        def stir() -> None:
            self._troubles.pop(lane, None)
            self._stir()

        while True:
            try:
                stream = await client.jetstream(timeout=lanes.ANSWER_SECONDS).stream_info(lane.stream)
                if stream.created != first.created:
                    raise _Over
                await lane.follow(client, stream.state.last_seq, stir)
            except NotFoundError:
                raise _Over from None
            except nats.errors.Error as error:
                self._troubles[lane] = streams.explain(error)
            await self._pause()

    async def _publish(self, client: Client) -> None:
        while parts := await self._outgoing.get():
            for start in range(0, len(parts), IN_FLIGHT):
                await self._store(client, parts[start : start + IN_FLIGHT])
            self._is_publishing = False
            self._stir()

    async def _store(self, client: Client, parts: list[Part]) -> None:
        """Until the broker has them all. It gets longer each time, in case the line is only slow."""
        jetstream, patience = client.jetstream(), float(lanes.ANSWER_SECONDS)

        async def failed(part: Part) -> bool:
            try:
                await jetstream.publish(part.subject, part.data, patience, headers={"Nats-Msg-Id": part.id})
            except nats.errors.Error as error:
                self._troubles[client] = streams.explain(error)
                return True
            return False

        while any(fates := await asyncio.gather(*map(failed, parts))):
            parts = [part for part, has_failed in zip(parts, fates, strict=True) if has_failed]
            patience = min(patience * 1.5, LONGEST_WAIT)
            await self._pause()
        self._troubles.pop(client, None)
