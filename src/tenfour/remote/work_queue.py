"""The JetStream work queue of remote steps, as their caller uses it.

The queue holds only tickets: empty messages whose subjects name a flow and a request. A worker that pulls
one talks to the caller, which numbers the attempts. A ticket that is not kept alive goes to another worker.
"""

import asyncio
import json
from contextlib import suppress
from time import monotonic
from typing import Any

import nats.errors
from nats.aio.client import Client
from nats.aio.msg import Msg
from nats.js import api

from tenfour.config import limits
from tenfour.errors import Busy, Invalid, TenfourError
from tenfour.flows.extension_point import NoWorker
from tenfour.links.nats import broker
from tenfour.remote import nats_requests, rpc_client
from tenfour.remote.step_requests import StepOutcome, StepRequest

STREAM = "TENFOUR_STEPS"
TICKET_SUBJECT = "tenfour.steps.{}"
OFFER_SUBJECT = "tenfour.offers.{}"
CALLER_SUBJECT = "tenfour.asker.{}"
LATE_OFFER_SECONDS = 0.5
POLL_SECONDS = 0.5


def subject_of(flow: str) -> str:
    return flow.lower().replace("@", ".")


async def ensure_queue(client: Client) -> None:
    await broker.ensure_stream(
        client,
        STREAM,
        TICKET_SUBJECT.format(">"),
        retention=api.RetentionPolicy.WORK_QUEUE,
        # One ticket for each request, so that offering it again is always safe.
        max_msgs_per_subject=1,
        discard=api.DiscardPolicy.NEW,
        discard_new_per_subject=True,
    )


async def find_offers(client: Client, wanted: str, token: str, timeout: float) -> list[dict[str, Any]]:
    """Return the versions of a flow that the broker's workers offer. Each replies as it does to `hello`."""
    found: list[dict[str, Any]] = []
    refusal: TenfourError | None = None
    with suppress(nats.errors.Error):
        inbox = await client.subscribe(client.new_inbox())
        try:
            await client.publish(
                OFFER_SUBJECT.format(subject_of(wanted)),
                b"",
                inbox.subject,
                rpc_client.auth_headers(token) or None,
            )
            while not (found and "@" in wanted):
                if nats_requests.has_no_responders(message := await inbox.next_msg(timeout)):
                    break
                timeout = LATE_OFFER_SECONDS
                try:
                    found += rpc_client.result_of(message.data, "the broker")["flows"]
                except Busy:
                    pass
                except TenfourError as error:
                    refusal = error
        finally:
            await inbox.unsubscribe()
    if refusal and not found:
        raise refusal
    return found


class QueuedStep:
    """Posts the ticket of one step, and answers the workers that pull it."""

    def __init__(self, client: Client, step: StepRequest, token: str, timeout: float) -> None:
        self._client, self._step, self._token, self._timeout = client, step, token, timeout
        self._ticket = TICKET_SUBJECT.format(f"{subject_of(step.flow)}.{step.id}")
        self._joiner = nats_requests.MessageJoiner(6 * limits.OUTPUT_BYTES + limits.MESSAGE_BYTES)
        self._finished = asyncio.Event()
        self._last_heard: float | None = None

    async def run(self) -> StepOutcome:
        """Wait until a worker has finished the step. Raise NoWorker if no worker is left."""
        subscription = await self._client.subscribe(CALLER_SUBJECT.format(self._step.id), cb=self._on_message)
        try:
            await self._post_ticket()
            last_search = monotonic()
            while not self._step.stopped.is_set():
                with suppress(TimeoutError):
                    await asyncio.wait_for(self._finished.wait(), POLL_SECONDS)
                if self._finished.is_set() and self._step.outcome:
                    return self._step.outcome
                if monotonic() - max(last_search, self._last_heard or 0) > self._timeout:
                    await self._look_for_workers()
                    last_search = monotonic()
            raise TenfourError("It was stopped.")
        finally:
            with suppress(nats.errors.Error):
                await subscription.unsubscribe()

    async def _post_ticket(self) -> None:
        with suppress(nats.errors.Error):  # The ticket is there already, or will be posted again.
            await self._client.jetstream().publish(self._ticket)

    async def _look_for_workers(self) -> None:
        heard = self._last_heard
        if await find_offers(self._client, self._step.flow, self._token, self._timeout):
            await self._post_ticket()
        elif self._last_heard == heard:
            raise NoWorker("")

    async def _on_message(self, message: Msg) -> None:
        reply: dict[str, Any]
        try:
            if (data := self._joiner.add(message)) is None:
                return
            reply = {"result": await asyncio.to_thread(self._handle, data)}
        except TenfourError as error:
            reply = {"error": {"message": str(error), "data": {"code": error.code}}}
        try:
            await nats_requests.send(self._client, message.reply, json.dumps(reply).encode())
        finally:
            if self._step.outcome:
                self._finished.set()

    def _handle(self, data: bytes) -> Any:
        """Carry out a worker's call: `read` the step, `accept` it, `note` that it is alive, or `answer`."""
        step = self._step
        try:
            call = json.loads(data, parse_constant=int)
            if call["method"] == "read":
                return {"token": self._token, "key": step.key, "input": step.input}
            if call["method"] == "accept":
                if self._last_heard and monotonic() - self._last_heard < self._timeout / 2:
                    raise Busy("Another worker is still running it.")  # Only the broker lost that worker.
                attempt = step.accept(str(call["worker"]))
            elif call["method"] == "note":
                step.heartbeat(attempt := int(call["attempt"]))
            else:
                error = call["error"] and str(call["error"])
                outcome = StepOutcome(call["run"] and str(call["run"])[:12], call["output"], error)
                step.finish(attempt := int(call["attempt"]), outcome)
        except (ValueError, LookupError, TypeError, RecursionError):
            raise Invalid("That is not a worker's message. Upgrade the older end.") from None
        self._last_heard = monotonic()
        return attempt
