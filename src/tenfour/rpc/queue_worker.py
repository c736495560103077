"""Makes a server a remote worker, which pulls steps from a broker's work queue."""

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
from tenfour.remote.step_requests import StepOutcome
from tenfour.rpc.dispatcher import Dispatcher
from tenfour.rpc.threads import in_thread

PULL_SECONDS = 5
REDELIVER_SECONDS = 0.2

log = logging.getLogger(__name__)


class QueueWorker:
    """Pulls the tickets of one flow while it has a free slot, and runs their steps."""

    def __init__(self, dispatcher: Dispatcher, client: Client, name: str, flow: Flow) -> None:
        self._dispatcher, self._client, self._name, self._flow = dispatcher, client, name, flow
        self._timeout: float = dispatcher.hub.settings["remote.patience"]
        self._consumer = work_queue.subject_of(flow.label).replace(".", "~")
        self._heartbeat_seconds = min(self._timeout / 5, 2)

    async def subscribe(self) -> None:
        await self._ensure_consumer()
        self._tickets = await self._client.jetstream().pull_subscribe_bind(self._consumer, work_queue.STREAM)

    async def _ensure_consumer(self) -> None:
        """Create the consumer that all workers of the flow share, unless it exists."""
        config = api.ConsumerConfig(
            durable_name=self._consumer,
            filter_subject=work_queue.TICKET_SUBJECT.format(f"{work_queue.subject_of(self._flow.label)}.*"),
            ack_policy=api.AckPolicy.EXPLICIT,
            ack_wait=self._timeout,
            max_ack_pending=-1,
        )
        await work_queue.ensure_queue(self._client)
        await self._client.jetstream().add_consumer(work_queue.STREAM, config)

    async def work(self) -> None:
        slots = asyncio.Semaphore(self._dispatcher.offers.at_once)
        async with asyncio.TaskGroup() as steps:
            while True:
                await slots.acquire()
                steps.create_task(self._take(await self._pull())).add_done_callback(lambda _: slots.release())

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
                    await self._ensure_consumer()

    async def _take(self, ticket: Msg) -> None:
        """Run a ticket's step. An unfinished ticket is left alone, since another worker may have it."""
        with suppress(nats.errors.Error):
            try:
                step = await self._call(ticket, method="read")
                if not (grant := await in_thread(self._granted, str(step["token"]))):
                    await ticket.nak(REDELIVER_SECONDS)  # Another worker may know its token.
                    return
                attempt = await self._call(ticket, method="accept", worker=self._name)
                await self._run_step(ticket, attempt, grant, step)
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

    async def _call(self, ticket: Msg, **call: Any) -> Any:
        """Send a call to the process that posted the ticket, and return its result."""
        subject = work_queue.CALLER_SUBJECT.format(ticket.subject.rpartition(".")[2])
        data = json.dumps(call).encode()
        return client_transports.result_of(
            await nats_requests.request(self._client, subject, data, timeout=self._timeout), subject
        )

    async def _run_step(self, ticket: Msg, attempt: int, grant: Grant, step: dict[str, Any]) -> None:
        started: list[str] = []
        keeper = asyncio.create_task(self._keep_ticket(ticket))
        watcher = asyncio.create_task(self._send_heartbeats(ticket, attempt, grant))
        result = asyncio.ensure_future(self._run(grant, step, started))
        try:
            await asyncio.wait([watcher, result], return_when=asyncio.FIRST_COMPLETED)
            if not result.done():
                for run_id in started:
                    await in_thread(self._dispatcher.offers.stop, run_id)
                watcher.result()
            watcher.cancel()
            await self._call_with_retries(ticket, method="answer", attempt=attempt, **vars(result.result()))
        finally:
            for task in (keeper, watcher, result):
                task.cancel()

    async def _run(self, grant: Grant, step: dict[str, Any], started: list[str]) -> StepOutcome:
        dispatcher, agent = self._dispatcher, grant.agent or ""
        while not started:
            try:
                started.append(
                    await in_thread(
                        lambda: dispatcher.offers.start(
                            self._flow, agent, step["input"], step["key"], resumes=False
                        )
                    )
                )
            except Busy:  # Direct callers have used up the limit on runs.
                await asyncio.sleep(self._heartbeat_seconds)
            except (Invalid, Refused) as error:
                return StepOutcome(None, error=str(error))
        await in_thread(dispatcher.offers.join, started[0])
        record = await in_thread(run_store.load, dispatcher.hub, started[0])
        if record[RUN].state not in ("completed", "failed", "waiting"):
            raise Unreachable("Its run was cut off.")
        return step_requests.outcome_of(record)

    async def _keep_ticket(self, ticket: Msg) -> None:
        while True:
            with suppress(nats.errors.Error):
                await ticket.in_progress()
            await asyncio.sleep(self._heartbeat_seconds)

    async def _send_heartbeats(self, ticket: Msg, attempt: int, grant: Grant) -> None:
        """Tell the caller that this worker is alive. Raise once the step is no longer this worker's."""
        while True:
            await asyncio.sleep(self._heartbeat_seconds)
            await in_thread(self._dispatcher.require_valid, grant)
            await self._call_with_retries(ticket, method="note", attempt=attempt)

    async def _call_with_retries(self, ticket: Msg, **call: Any) -> None:
        """Repeat a call until it is answered, or the caller has been missing for the timeout.

        A missing caller may only be reconnecting. The time does not count while the broker is unreachable.
        """
        missing_since = None
        while True:
            try:
                await self._call(ticket, **call)
                return
            except NoResponders:
                missing_since = missing_since or monotonic()
                if monotonic() - missing_since > self._timeout:
                    raise
            except Unreachable:
                missing_since = None
            await asyncio.sleep(self._heartbeat_seconds)
