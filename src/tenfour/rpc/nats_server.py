"""Serves calls and remote steps through a NATS broker.

`NatsServer` answers JSON-RPC calls, each a request to the server's subject with its token in a header.
`QueueWorker` makes the server a remote worker, which pulls steps from the broker's work queue.
"""

import asyncio
import json
import logging
from collections.abc import Coroutine
from contextlib import suppress
from time import monotonic
from typing import Any

import nats.errors
from nats.aio.client import Client
from nats.aio.msg import Msg
from nats.js import api
from nats.js.errors import NotFoundError

from tenfour.config import limits
from tenfour.core.tokens import Grant
from tenfour.errors import Busy, Conflict, Invalid, Refused, Unauthorized, Unreachable
from tenfour.flows.definition.flow_graph import Flow
from tenfour.flows.runs import run_store
from tenfour.flows.runs.run_record import RUN
from tenfour.remote import nats_requests, rpc_client, step_requests, work_queue
from tenfour.remote.nats_requests import NoResponders
from tenfour.remote.step_requests import StepOutcome
from tenfour.rpc import jsonrpc
from tenfour.rpc.call_handler import RpcReply
from tenfour.rpc.token_dispatcher import CALLS_AT_ONCE, Dispatcher, answer_in_thread, in_thread
from tenfour.structs import as_json
from tenfour.system import logs

PULL_SECONDS = 5
REDELIVER_SECONDS = 0.2

log = logging.getLogger(__name__)


class NatsServer:
    """Answers the calls to one server, and tells callers which flows it offers as a worker."""

    def __init__(self, dispatcher: Dispatcher, client: Client) -> None:
        self._dispatcher, self._client = dispatcher, client
        self._joiner = nats_requests.MessageJoiner(limits.CALL_BYTES)
        self._tasks: set[asyncio.Task[None]] = set()

    async def listen(self, name: str) -> None:
        subject = rpc_client.RPC_SUBJECT.format(name)
        with suppress(nats.errors.NoRespondersError, nats.errors.TimeoutError):
            await self._client.request(subject, timeout=2)
            raise Conflict(f"Another server on this broker is named {name}. Choose another name.")
        # In a group, so that no call is carried out twice even if two servers do share a name.
        await self._client.subscribe(subject, queue=name, cb=self._on_request)
        offered = self._dispatcher.offers.listed
        for flow in {wanted for each in offered for wanted in (each.name, f"{each.name}@{each.version}")}:
            await self._client.subscribe(
                work_queue.OFFER_SUBJECT.format(work_queue.subject_of(flow)), cb=self._on_offer_request
            )

    async def close(self) -> None:
        if self._tasks:
            await asyncio.wait(self._tasks, timeout=3)

    async def _authenticate(self, message: Msg) -> Grant:
        headers = {name.lower(): value for name, value in (message.headers or {}).items()}
        return await in_thread(self._dispatcher.authenticate, headers.get("authorization", ""))

    async def _send(self, to: Msg, text: str) -> bool:
        with suppress(nats.errors.Error):
            await nats_requests.send(self._client, to.reply, text.encode())
            return self._client.is_connected
        return False

    async def _send_failure(self, to: Msg, error: Exception) -> None:
        await self._send(to, json.dumps(jsonrpc.error_reply(None, logs.as_failure("A NATS request", error))))

    async def _on_request(self, message: Msg) -> None:
        if not message.reply:
            return
        try:
            grant = await self._authenticate(message)  # No chunk is kept without a valid token.
            if len(self._tasks) > 2 * CALLS_AT_ONCE:
                raise Busy("The server has too many calls under way. Try again shortly.")
            if (data := self._joiner.add(message)) is not None:
                self._start_task(self._answer(message, grant, data))
        except Exception as error:
            await self._send_failure(message, error)

    def _start_task(self, work: Coroutine[Any, Any, None]) -> None:
        self._tasks.add(task := asyncio.create_task(work))
        task.add_done_callback(self._tasks.discard)

    async def _answer(self, message: Msg, grant: Grant, data: bytes) -> None:
        async def reply_with(reply: RpcReply) -> bool:
            return not gone.done() and await self._send(message, "" if reply.message is None else reply.text)

        try:
            with self._dispatcher.connection(grant) as connection:
                gone = asyncio.create_task(nats_requests.until_caller_leaves(self._client, message))
                gone.add_done_callback(lambda _: connection.end())
                try:
                    await answer_in_thread(connection, data, reply_with)
                finally:
                    gone.cancel()
        except Exception as error:
            await self._send_failure(message, error)

    async def _on_offer_request(self, message: Msg) -> None:
        name = message.subject.split(".")[2]
        try:
            with self._dispatcher.connection(await self._authenticate(message)) as connection:
                hello = as_json(await in_thread(connection.call, "hello", {}))
            hello["flows"] = [each for each in hello["flows"] if each["name"].lower() == name]
            await self._send(message, json.dumps({"jsonrpc": "2.0", "id": None, "result": hello}))
        except Exception as error:
            await self._send_failure(message, error)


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
        return rpc_client.result_of(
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
