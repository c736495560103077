"""The JetStream work queue of remote steps, and its caller's end.

The queue holds only tickets: empty messages, whose subjects name a flow and a request. A worker that pulls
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
from tenfour.flows.engine.remote_steps import NoWorker
from tenfour.links.nats import broker
from tenfour.remote import client_transports, nats_requests
from tenfour.remote.step_requests import StepOutcome, StepRequest

STREAM = "TENFOUR_STEPS"
TICKETS = "tenfour.steps.{}"
OFFERS = "tenfour.offers.{}"
ASKER = "tenfour.asker.{}"
STRAGGLER_SECONDS = 0.5
LOOK_SECONDS = 0.5


def subject_of(flow: str) -> str:
    return flow.lower().replace("@", ".")


async def ensure_queue(client: Client) -> None:
    await broker.ensure_stream(
        client,
        STREAM,
        TICKETS.format(">"),
        retention=api.RetentionPolicy.WORK_QUEUE,
        # One ticket for each request, so that offering it again is always safe.
        max_msgs_per_subject=1,
        discard=api.DiscardPolicy.NEW,
        discard_new_per_subject=True,
    )


async def find_offers(client: Client, wanted: str, token: str, patience: float) -> list[dict[str, Any]]:
    """Each worker that has the flow answers as it would `hello`."""
    found: list[dict[str, Any]] = []
    refusal: TenfourError | None = None
    with suppress(nats.errors.Error):
        inbox = await client.subscribe(client.new_inbox())
        try:
            await client.publish(
                OFFERS.format(subject_of(wanted)),
                b"",
                inbox.subject,
                client_transports.auth_headers(token) or None,
            )
            while not (found and "@" in wanted):
                if nats_requests.has_no_responders(message := await inbox.next_msg(patience)):
                    break
                patience = STRAGGLER_SECONDS
                try:
                    found += client_transports.result_of(message.data, "the broker")["flows"]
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
    def __init__(self, client: Client, job: StepRequest, token: str, patience: float) -> None:
        self._client, self._job, self._token, self._patience = client, job, token, patience
        self._ticket = TICKETS.format(f"{subject_of(job.flow)}.{job.id}")
        self._assembler = nats_requests.Assembler(6 * limits.OUTPUT_BYTES + limits.MESSAGE_BYTES)
        self._settled = asyncio.Event()
        self._heard: float | None = None

    async def carry(self) -> StepOutcome:
        desk = await self._client.subscribe(ASKER.format(self._job.id), cb=self._hear)
        try:
            await self._post()
            looked = monotonic()
            while not self._job.stopped.is_set():
                with suppress(TimeoutError):
                    await asyncio.wait_for(self._settled.wait(), LOOK_SECONDS)
                if self._settled.is_set() and self._job.outcome:
                    return self._job.outcome
                if monotonic() - max(looked, self._heard or 0) > self._patience:
                    await self._look_for_workers()
                    looked = monotonic()
            raise TenfourError("It was stopped.")
        finally:
            with suppress(nats.errors.Error):
                await desk.unsubscribe()

    async def _post(self) -> None:
        with suppress(nats.errors.Error):  # It is there already, or will be offered again.
            await self._client.jetstream().publish(self._ticket)

    async def _look_for_workers(self) -> None:
        heard = self._heard
        if await find_offers(self._client, self._job.flow, self._token, self._patience):
            await self._post()
        elif self._heard == heard:
            raise NoWorker("")

    async def _hear(self, message: Msg) -> None:
        reply: dict[str, Any]
        try:
            if (data := self._assembler.add(message)) is None:
                return
            reply = {"result": await asyncio.to_thread(self._act, data)}
        except TenfourError as error:
            reply = {"error": {"message": str(error), "data": {"code": error.code}}}
        try:
            await nats_requests.send(self._client, message.reply, json.dumps(reply).encode())
        finally:
            if self._job.outcome:
                self._settled.set()

    def _act(self, data: bytes) -> Any:
        job = self._job
        try:
            said = json.loads(data, parse_constant=int)
            if said["method"] == "read":
                return {"token": self._token, "key": job.key, "input": job.input}
            if said["method"] == "accept":
                if self._heard and monotonic() - self._heard < self._patience / 2:
                    raise Busy("Its worker is still at it.")  # Only the broker lost sight of it.
                attempt = job.accept(str(said["worker"]))
            elif said["method"] == "note":
                job.note(attempt := int(said["attempt"]))
            else:
                error = said["error"] and str(said["error"])
                outcome = StepOutcome(said["run"] and str(said["run"])[:12], said["output"], error)
                job.settle(attempt := int(said["attempt"]), outcome)
        except (ValueError, LookupError, TypeError, RecursionError):
            raise Invalid("That is not a worker's message. Upgrade the older end.") from None
        self._heard = monotonic()
        return attempt
