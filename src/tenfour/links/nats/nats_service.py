"""One channel's connection to its broker. Being cut off is an ordinary state: report it, try again.

Holding every channel that is on a broker, for as long as there is one.
"""

import asyncio
import logging
import random
from collections.abc import Callable
from contextlib import ExitStack, suppress

import nats.errors
from nats.aio.client import Client
from nats.js import api
from nats.js.errors import NotFoundError

from tenfour.config.settings import Settings
from tenfour.core.hub import Hub, Interrupt
from tenfour.core.mail import outbox
from tenfour.errors import Invalid, Refused, Unreachable
from tenfour.links import membership
from tenfour.links.membership import Link
from tenfour.links.nats import broker, broker_state, channel_streams, consumers
from tenfour.links.nats.broker_sync import BrokerSync
from tenfour.links.nats.bundles import BundlePart
from tenfour.links.nats.consumers import StreamConsumer
from tenfour.links.sync import entry_log
from tenfour.links.sync.replica import TICK_SECONDS, Replica
from tenfour.store.database import Transaction
from tenfour.system.async_listener import on_notification

log = logging.getLogger(__name__)

RETRY_SECONDS = 1.0
IN_FLIGHT = 16
MAX_PUBLISH_SECONDS = 60.0


class _Reconnect(Exception):
    """The stream, or the connection, is not the one that the session began with."""


class BrokerSession:
    def __init__(self, hub: Hub, ledger: Replica, link: Link, stir: Callable[[], None]) -> None:
        self._hub, self._ledger, self._link, self._stir = hub, ledger, link, stir
        self._courier: BrokerSync | None = None
        self._outgoing: asyncio.Queue[list[BundlePart]] = asyncio.Queue()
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
            broker_state.save_connection(tx, self._link, self._hub.life(), *standing)
            tx.notify(broker_state.TOPIC)
            self._reported = standing

    async def run(self) -> None:
        """Until it is cancelled."""
        while True:
            try:
                await self._connect_and_carry()
            except* _Reconnect:
                log.info("Reconnecting to the broker of #%s", self._link.name)
                self._troubles.clear()
            except* (Invalid, Refused, Unreachable, nats.errors.Error) as faults:
                if self not in self._troubles:  # Once for each outage, not for each retry.
                    log.warning(
                        "The broker of #%s is not carrying it: %s", self._link.name, faults.exceptions[0]
                    )
                self._troubles = {self: channel_streams.explain_error(faults.exceptions[0])}
            await self._pause()

    async def _pause(self) -> None:
        consumers.raise_if_cancelled()
        self._stir()
        await asyncio.sleep(RETRY_SECONDS * random.uniform(0.25, 1.5))  # A fleet must not come back as one.

    async def _connect_and_carry(self) -> None:
        cut = asyncio.Event()

        async def note_cut() -> None:
            cut.set()

        settings = Settings(self._hub.store.home)  # Afresh, since new credentials may be what is needed.
        client = await broker.connect(str(self._link.broker), settings, disconnected_cb=note_cut)
        try:
            mail, latest = await channel_streams.ensure_streams(
                client, channel_streams.StreamNames(self._link.root), settings
            )
            consumers.raise_if_cancelled()
            with self._hub.write(durable=False) as tx:
                courier = BrokerSync(tx, self._ledger, self._link, str(mail.created), client.max_payload)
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
                raise _Reconnect
        finally:
            self._courier = None
            await broker.close(client)

    async def _read(self, client: Client, lane: StreamConsumer, first: api.StreamInfo) -> None:
        def stir() -> None:
            self._troubles.pop(lane, None)
            self._stir()

        while True:
            try:
                stream = await client.jetstream(timeout=consumers.ANSWER_SECONDS).stream_info(lane.stream)
                if stream.created != first.created:
                    raise _Reconnect
                await lane.follow(client, stream.state.last_seq, stir)
            except NotFoundError:
                raise _Reconnect from None
            except nats.errors.Error as error:
                self._troubles[lane] = channel_streams.explain_error(error)
            await self._pause()

    async def _publish(self, client: Client) -> None:
        while parts := await self._outgoing.get():
            for start in range(0, len(parts), IN_FLIGHT):
                await self._store(client, parts[start : start + IN_FLIGHT])
            self._is_publishing = False
            self._stir()

    async def _store(self, client: Client, parts: list[BundlePart]) -> None:
        """Until the broker has them all. It gets longer each time, in case the line is only slow."""
        jetstream, patience = client.jetstream(), float(consumers.ANSWER_SECONDS)

        async def failed(part: BundlePart) -> bool:
            try:
                await jetstream.publish(part.subject, part.data, patience, headers={"Nats-Msg-Id": part.id})
            except nats.errors.Error as error:
                self._troubles[client] = channel_streams.explain_error(error)
                return True
            return False

        while any(fates := await asyncio.gather(*map(failed, parts))):
            parts = [part for part, has_failed in zip(parts, fates, strict=True) if has_failed]
            patience = min(patience * 1.5, MAX_PUBLISH_SECONDS)
            await self._pause()
        self._troubles.pop(client, None)


# A turn costs several times what an entry does. Once entries come faster than turns, they are left to gather.
GATHER_SECONDS, LONGEST_GATHER = 0.01, 0.05


def serve(hub: Hub, interrupt: Interrupt) -> None:
    """Until the interrupt is set."""
    interrupt.on_interrupt = lambda: hub.store.notifier.notify({outbox.TOPIC})
    asyncio.run(_NatsService(hub).run(interrupt))


class _NatsService:
    def __init__(self, hub: Hub) -> None:
        self._hub, self._ledger = hub, Replica(hub.settings, brokered=True)
        self._stirred = asyncio.Event()
        self._sessions: dict[tuple[object, ...], tuple[BrokerSession, asyncio.Task[None]]] = {}

    async def run(self, interrupt: Interrupt) -> None:
        with self._hub.store.notifier.listening(outbox.TOPIC) as listener, ExitStack() as ear:
            ear.enter_context(on_notification(listener, self._stirred.set))
            async with asyncio.TaskGroup() as tasks:
                while not interrupt.is_set:
                    self._stirred.clear()
                    if (count := self._turn(tasks)) > 1:
                        ear.close()
                        await asyncio.sleep(min((count - 1) * GATHER_SECONDS, LONGEST_GATHER))
                        ear.enter_context(on_notification(listener, self._stirred.set))
                    with suppress(TimeoutError):
                        async with asyncio.timeout(TICK_SECONDS):
                            await self._stirred.wait()
                for _, task in self._sessions.values():
                    task.cancel()

    def _turn(self, tasks: asyncio.TaskGroup) -> int:
        """One transaction for all that has come and all that is to go. Returns how many entries that was.

        It need not be synced: what a power cut undoes is still on the broker, or still in the outbox.
        """
        with self._hub.write(durable=False) as tx:
            before = entry_log.last_position(tx)
            self._follow_links(tx, tasks)
            for session, _ in self._sessions.values():
                session.take(tx)
            self._ledger.flush(tx)
            for session, _ in self._sessions.values():
                session.give(tx)
            return entry_log.last_position(tx) - before

    def _follow_links(self, tx: Transaction, tasks: asyncio.TaskGroup) -> None:
        """A link that was closed and opened again has forgotten the others, so it begins afresh."""
        query = "SELECT channel_id, root, broker, since FROM links WHERE broker IS NOT NULL AND"
        wanted = tx.all(f"{query} {outbox.OPEN}", tx.now)
        for name in self._sessions.keys() - wanted:
            self._sessions.pop(name)[1].cancel()
        for name in wanted - self._sessions.keys():
            link = membership.get(tx, str(name[0]))
            session = BrokerSession(self._hub, self._ledger, link, self._stirred.set)
            self._sessions[name] = session, tasks.create_task(session.run())
