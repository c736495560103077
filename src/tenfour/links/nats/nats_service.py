"""The daemon's service for the channels that are on a broker, with one session for each channel."""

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
from tenfour.links.nats import broker, broker_state, file_requests, jetstream
from tenfour.links.nats.broker_sync import BrokerSync
from tenfour.links.nats.bundles import BundlePart
from tenfour.links.nats.jetstream import StreamConsumer
from tenfour.links.sync import entry_log
from tenfour.links.sync.replica import TICK_SECONDS, Replica
from tenfour.store.database import Transaction
from tenfour.system.async_listener import on_notification

log = logging.getLogger(__name__)

RETRY_SECONDS = 1.0
IN_FLIGHT = 16
MAX_PUBLISH_SECONDS = 60.0
# A transaction costs several times what an entry does, so under load entries are left to gather.
GATHER_SECONDS, LONGEST_GATHER = 0.01, 0.05


class _Reconnect(Exception):
    """The connection was lost, or a stream is not the one that the session began with."""


class BrokerSession:
    """One channel's connection to its broker. When that fails, it reports why and tries again."""

    def __init__(self, hub: Hub, replica: Replica, link: Link, wake: Callable[[], None]) -> None:
        self._hub, self._replica, self._link, self._wake = hub, replica, link, wake
        self._sync: BrokerSync | None = None
        self._outgoing: asyncio.Queue[list[BundlePart]] = asyncio.Queue()
        self._is_publishing = False
        self._copies = 0
        self._errors: dict[object, str] = {}
        self._reported: tuple[int, str] | None = None

    def receive(self, tx: Transaction) -> None:
        if self._sync:
            self._sync.receive_messages(tx)

    def publish(self, tx: Transaction) -> None:
        """Queue the next parts, and store the connection's state.

        The parts go out when the event loop next runs, which is after the commit.
        """
        if self._sync and not self._is_publishing and (parts := self._sync.parts_to_publish(tx)):
            self._is_publishing = True
            self._outgoing.put_nowait(parts)
        copies = self._copies if self._sync and self._sync.has_read_latest else 0
        error = min(self._errors.values(), default="")
        if (copies, error) != self._reported:
            broker_state.save_connection(
                tx, self._link, self._hub.process_token(), copies=copies, error=error
            )
            tx.notify(broker_state.TOPIC)
            self._reported = copies, error

    async def run(self) -> None:
        """Keep the channel connected until the task is cancelled."""
        while True:
            try:
                await self._connect_and_serve()
            except* _Reconnect:
                log.info("Reconnecting to the broker of #%s", self._link.name)
                self._errors.clear()
            except* (Invalid, Refused, Unreachable, nats.errors.Error) as errors:
                if self not in self._errors:  # Once for each outage, not for each retry.
                    log.warning(
                        "The broker of #%s is not carrying it: %s", self._link.name, errors.exceptions[0]
                    )
                self._errors = {self: jetstream.explain_error(errors.exceptions[0])}
            await self._pause()

    async def _pause(self) -> None:
        jetstream.raise_if_cancelled()
        self._wake()
        # The jitter keeps many machines from reconnecting at the same moment.
        await asyncio.sleep(RETRY_SECONDS * random.uniform(0.25, 1.5))

    async def _connect_and_serve(self) -> None:
        disconnected = asyncio.Event()

        async def on_disconnect() -> None:
            disconnected.set()

        settings = Settings(
            self._hub.store.home
        )  # They are read again, in case the credentials have changed.
        client = await broker.connect(str(self._link.broker), settings, disconnected_cb=on_disconnect)
        try:
            mail, latest = await jetstream.ensure_streams(
                client, jetstream.StreamNames(self._link.root), settings
            )
            jetstream.raise_if_cancelled()
            with self._hub.write(durable=False) as tx:
                sync = BrokerSync(
                    tx, self._replica, self._link, stream=str(mail.created), max_payload=client.max_payload
                )
            self._sync, self._copies = sync, mail.config.num_replicas or 1
            self._outgoing, self._is_publishing, self._errors = asyncio.Queue(), False, {}
            log.info("Connected to the broker of #%s", self._link.name)
            async with asyncio.TaskGroup() as tasks:
                tasks.create_task(self._publish_queued(client))
                tasks.create_task(
                    file_requests.carry_files(self._hub, self._link, settings, self._report_files)
                )
                for reader in sync.readers:
                    tasks.create_task(
                        self._read(client, reader, mail if reader.stream == mail.config.name else latest)
                    )
                self._wake()
                await disconnected.wait()
                raise _Reconnect
        finally:
            self._sync = None
            await broker.close(client)

    def _report_files(self, problem: str) -> None:
        with self._hub.write(durable=False, optional=True) as tx:
            broker_state.save_file_error(tx, self._link, problem)

    async def _read(self, client: Client, reader: StreamConsumer, first: api.StreamInfo) -> None:
        def wake() -> None:
            self._errors.pop(reader, None)
            self._wake()

        while True:
            try:
                stream = await client.jetstream(timeout=jetstream.ANSWER_SECONDS).stream_info(reader.stream)
                if stream.created != first.created:
                    raise _Reconnect
                await reader.follow(client, stream.state.last_seq, wake)
            except NotFoundError:
                raise _Reconnect from None
            except nats.errors.Error as error:
                self._errors[reader] = jetstream.explain_error(error)
            await self._pause()

    async def _publish_queued(self, client: Client) -> None:
        while parts := await self._outgoing.get():
            for start in range(0, len(parts), IN_FLIGHT):
                await self._store(client, parts[start : start + IN_FLIGHT])
            self._is_publishing = False
            self._wake()

    async def _store(self, client: Client, parts: list[BundlePart]) -> None:
        """Publish parts until the broker has them all.

        The timeout grows, in case the network is only slow.
        """
        context, timeout = client.jetstream(), float(jetstream.ANSWER_SECONDS)

        async def failed(part: BundlePart) -> bool:
            try:
                await context.publish(part.subject, part.data, timeout, headers={"Nats-Msg-Id": part.id})
            except nats.errors.Error as error:
                self._errors[client] = jetstream.explain_error(error)
                return True
            return False

        while any(failures := await asyncio.gather(*map(failed, parts))):
            parts = [part for part, has_failed in zip(parts, failures, strict=True) if has_failed]
            timeout = min(timeout * 1.5, MAX_PUBLISH_SECONDS)
            await self._pause()
        self._errors.pop(client, None)


def serve(hub: Hub, interrupt: Interrupt) -> None:
    """Serve the links until the interrupt is set."""
    interrupt.on_interrupt = lambda: hub.store.notifier.notify({outbox.TOPIC})
    asyncio.run(_NatsService(hub).run(interrupt))


class _NatsService:
    def __init__(self, hub: Hub) -> None:
        self._hub, self._replica = hub, Replica(hub.settings, brokered=True)
        self._wakeup = asyncio.Event()
        self._sessions: dict[tuple[object, ...], tuple[BrokerSession, asyncio.Task[None]]] = {}

    async def run(self, interrupt: Interrupt) -> None:
        with self._hub.store.notifier.listening(outbox.TOPIC) as listener, ExitStack() as listening:
            listening.enter_context(on_notification(listener, self._wakeup.set))
            async with asyncio.TaskGroup() as tasks:
                while not interrupt.is_set:
                    self._wakeup.clear()
                    if (count := self._synchronize(tasks)) > 1:
                        listening.close()
                        await asyncio.sleep(min((count - 1) * GATHER_SECONDS, LONGEST_GATHER))
                        listening.enter_context(on_notification(listener, self._wakeup.set))
                    with suppress(TimeoutError):
                        async with asyncio.timeout(TICK_SECONDS):
                            await self._wakeup.wait()
                for _, task in self._sessions.values():
                    task.cancel()

    def _synchronize(self, tasks: asyncio.TaskGroup) -> int:
        """Receive and publish for every channel in one transaction. Return how many entries that added.

        The transaction need not be durable: what a power cut undoes is still on the broker, or still in the
        outbox.
        """
        with self._hub.write(durable=False) as tx:
            before = entry_log.last_position(tx)
            self._follow_links(tx, tasks)
            for session, _ in self._sessions.values():
                session.receive(tx)
            self._replica.flush(tx)
            for session, _ in self._sessions.values():
                session.publish(tx)
            return entry_log.last_position(tx) - before

    def _follow_links(self, tx: Transaction, tasks: asyncio.TaskGroup) -> None:
        """Start and stop sessions to match the links. A link that was closed and reopened starts again."""
        wanted = {
            (link.channel_id, link.root, link.broker, membership.linked_since(tx, link)): link
            for link in membership.open_links(tx, brokered=True)
        }
        for name in self._sessions.keys() - wanted.keys():
            self._sessions.pop(name)[1].cancel()
        for name in wanted.keys() - self._sessions.keys():
            session = BrokerSession(self._hub, self._replica, wanted[name], self._wakeup.set)
            self._sessions[name] = session, tasks.create_task(session.run())
