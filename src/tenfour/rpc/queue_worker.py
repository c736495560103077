"""A server as a worker: it pulls the tickets of one flow's remote steps, while it has room for them."""

import asyncio
import json
import logging
from contextlib import suppress
from time import monotonic
from typing import Any

import nats.errors
from nats.aio.client import Client
from nats.aio.msg import Msg
from nats.js import api
from nats.js.errors import NotFoundError

from tenfour.core.tokens import Grant
from tenfour.errors import Busy, Invalid, Refused, Unauthorized, Unreachable
from tenfour.flows.definition.flow_graph import Flow
from tenfour.flows.runs import run_store
from tenfour.flows.runs.run_record import RUN
from tenfour.remote import client_transports, nats_requests, step_requests, work_queue
from tenfour.remote.nats_requests import NoResponders
from tenfour.rpc.dispatcher import Dispatcher
from tenfour.rpc.threads import in_thread

PULL_SECONDS = 5
PASS_SECONDS = 0.2

log = logging.getLogger(__name__)


class QueueWorker:
    def __init__(self, dispatcher: Dispatcher, client: Client, name: str, flow: Flow) -> None:
        self._dispatcher, self._client, self._name, self._flow = dispatcher, client, name, flow
        self._patience: float = dispatcher.hub.settings["remote.patience"]
        self._durable = work_queue.subject_of(flow.label).replace(".", "~")
        self._beat = min(self._patience / 5, 2)

    async def subscribe(self) -> None:
        await self._declare()
        self._tickets = await self._client.jetstream().pull_subscribe_bind(self._durable, work_queue.STREAM)

    async def _declare(self) -> None:
        """Every worker of a flow shares one consumer."""
        config = api.ConsumerConfig(
            durable_name=self._durable,
            filter_subject=work_queue.TICKETS.format(f"{work_queue.subject_of(self._flow.label)}.*"),
            ack_policy=api.AckPolicy.EXPLICIT,
            ack_wait=self._patience,
            max_ack_pending=-1,
        )
        await work_queue.ensure_queue(self._client)
        await self._client.jetstream().add_consumer(work_queue.STREAM, config)

    async def work(self) -> None:
        room = asyncio.Semaphore(self._dispatcher.offers.at_once)
        async with asyncio.TaskGroup() as steps:
            while True:
                await room.acquire()
                steps.create_task(self._take(await self._pull())).add_done_callback(lambda _: room.release())

    async def _pull(self) -> Msg:
        while True:
            try:
                return (await self._tickets.fetch(1, PULL_SECONDS))[0]
            except (TimeoutError, nats.errors.Error, IndexError):
                await asyncio.sleep(0.05)
            with suppress(nats.errors.Error):
                try:
                    await self._tickets.consumer_info()
                except NotFoundError:  # The broker has lost its disk.
                    await self._declare()

    async def _take(self, ticket: Msg) -> None:
        """Unless it is done with, a ticket is left to come round again: it may be another worker's by now."""
        with suppress(nats.errors.Error):
            try:
                order = await self._tell(ticket, method="read")
                if not (grant := await in_thread(self._granted, str(order["token"]))):
                    await ticket.nak(PASS_SECONDS)  # Another worker may know its token.
                    return
                attempt = await self._tell(ticket, method="accept", worker=self._name)
                await self._do(ticket, attempt, grant, order)
            except NoResponders:  # Its caller has gone, and will post it again if it comes back.
                await ticket.ack()
            except (Busy, Unreachable):
                pass
            except Exception as error:  # One step must not end the others.
                request_id = ticket.subject.rpartition(".")[2]
                log.warning("Left request %s", request_id, exc_info=error)
                self._dispatcher.tell(f"Left request {request_id}: {error}")
            else:
                await ticket.ack()

    def _granted(self, token: str) -> Grant | None:
        with suppress(Unauthorized):
            grant = self._dispatcher.grant_of(token)
            return grant if grant.covers(self._flow.label) else None
        return None

    async def _tell(self, ticket: Msg, **said: Any) -> Any:
        asker = work_queue.ASKER.format(ticket.subject.rpartition(".")[2])
        data = json.dumps(said).encode()
        return client_transports.result_of(
            await nats_requests.request(self._client, asker, data, silence=self._patience), asker
        )

    async def _do(self, ticket: Msg, attempt: int, grant: Grant, order: dict[str, Any]) -> None:
        started: list[str] = []
        keeper = asyncio.create_task(self._keep(ticket))
        watcher = asyncio.create_task(self._watch(ticket, attempt, grant))
        result = asyncio.ensure_future(self._run(grant, order, started))
        try:
            await asyncio.wait([watcher, result], return_when=asyncio.FIRST_COMPLETED)
            if not result.done():
                for run_id in started:
                    await in_thread(self._dispatcher.offers.stop, run_id)
                watcher.result()
            watcher.cancel()
            await self._insist(ticket, method="answer", attempt=attempt, **result.result())
        finally:
            for task in (keeper, watcher, result):
                task.cancel()

    async def _run(self, grant: Grant, order: dict[str, Any], started: list[str]) -> dict[str, Any]:
        dispatcher, agent = self._dispatcher, grant.agent or ""
        while not started:
            try:
                started.append(
                    await in_thread(
                        lambda: dispatcher.offers.start(
                            self._flow, agent, order["input"], order["key"], resumes=False
                        )
                    )
                )
            except Busy:  # Its direct callers have the room.
                await asyncio.sleep(self._beat)
            except (Invalid, Refused) as error:
                return {"run": None, "output": None, "error": str(error)}
        await in_thread(dispatcher.offers.join, started[0])
        record = await in_thread(run_store.load, dispatcher.hub, started[0])
        if record[RUN].state not in ("completed", "failed", "waiting"):
            raise Unreachable("Its run was cut off.")
        return step_requests.outcome_of(record)

    async def _keep(self, ticket: Msg) -> None:
        while True:
            with suppress(nats.errors.Error):
                await ticket.in_progress()
            await asyncio.sleep(self._beat)

    async def _watch(self, ticket: Msg, attempt: int, grant: Grant) -> None:
        """Raises once the step is no longer this worker's to do."""
        while True:
            await asyncio.sleep(self._beat)
            await in_thread(self._dispatcher.require_valid, grant)
            await self._insist(ticket, method="note", attempt=attempt)

    async def _insist(self, ticket: Msg, **said: Any) -> None:
        """A caller that is missed may only be reconnecting. While the broker is away, nothing is known."""
        missed = None
        while True:
            try:
                await self._tell(ticket, **said)
                return
            except NoResponders:
                if monotonic() - (missed := missed or monotonic()) > self._patience:
                    raise
            except Unreachable:
                missed = None
            await asyncio.sleep(self._beat)
