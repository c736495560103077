"""Gives the steps of a run to the workers in the setting `remote.workers`: servers, and brokers' queues."""

import threading
from collections.abc import Callable, Iterator
from contextlib import closing, contextmanager, suppress
from time import monotonic
from typing import Any

from tenfour.config import names
from tenfour.config.secrets import Secrets
from tenfour.config.settings import Settings
from tenfour.errors import Busy, Invalid, Refused, StoreError, TenfourError, Unreachable
from tenfour.flows.definition.documents import Document
from tenfour.flows.engine import remote_steps
from tenfour.flows.extension_point import FlowExtension, NoWorker
from tenfour.flows.steps.step_context import StepContext
from tenfour.links import urls
from tenfour.links.nats import broker
from tenfour.remote import rpc_client
from tenfour.remote.rpc_client import configured_token
from tenfour.remote.step_requests import StepOutcome, StepRequest

OfferJson = dict[str, Any]

POLL_SECONDS = 2.0
RETRY_SECONDS = 0.25
OFFER_CACHE_SECONDS = 3.0


class DirectWorker:
    """A server that is called directly. It keeps a step for as long as it answers."""

    def __init__(self, url: str, token: str, settings: Settings) -> None:
        self._transport = rpc_client.open_transport(url, token, settings)
        self._timeout = settings["remote.patience"]
        self.close = self._transport.close

    def offers(self, wanted: str) -> list[OfferJson]:
        return list(self._transport.hello(self._timeout)["flows"])

    def run(self, step: StepRequest) -> StepOutcome:
        attempt = step.accept(self._transport.url)
        try:
            run = self._call(step, "run_start", flow=step.flow, input=step.input, key=step.key)
        except (Invalid, Refused) as error:
            outcome = StepOutcome(None, error=str(error))
        else:
            outcome = self._follow(step, attempt, run["id"])
        step.finish(attempt, outcome)
        return outcome

    def _follow(self, step: StepRequest, attempt: int, run_id: str) -> StepOutcome:
        last: dict[str, Any] = {"id": None}
        page: dict[str, Any] = {"more": True}
        try:
            while page["more"]:
                page = self._call(step, "run_events", run=run_id, after=last["id"], timeout=POLL_SECONDS)
                if page["events"]:
                    last = page["events"][-1]
                step.heartbeat(attempt)
        finally:
            if step.is_abandoned:
                with suppress(TenfourError):
                    self._transport.call("run_stop", {"run": run_id}, self._timeout)
        if last["type"] not in ("run.completed", "run.failed", "run.waiting"):
            raise Unreachable("Its run was cut off.")
        return StepOutcome.from_run(
            run_id, output=last["output"], error=last["reason"], masked=last.get("masked")
        )

    def _call(self, step: StepRequest, method: str, **params: Any) -> Any:
        """Make a call, and retry it until the server has been silent for the timeout."""
        last_heard = monotonic()
        while not step.stopped.is_set():
            try:
                return self._transport.call(method, params, POLL_SECONDS + self._timeout)
            except Busy:
                last_heard = monotonic()
            except Unreachable:
                if monotonic() - last_heard > self._timeout:
                    raise
            step.stopped.wait(RETRY_SECONDS)
        raise TenfourError("It was stopped.")


class QueueWorkers:
    """All the workers that pull steps from one broker's queue."""

    def __init__(self, url: str, token: str, settings: Settings) -> None:
        self._token, self._timeout = token, settings["remote.patience"]
        self._nats = rpc_client.BlockingNatsClient(url, settings)
        self.close = self._nats.close

    def offers(self, wanted: str) -> list[OfferJson]:
        from tenfour.remote import work_queue

        return self._nats.run(work_queue.find_offers(self._nats.client, wanted, self._token, self._timeout))

    def run(self, step: StepRequest) -> StepOutcome:
        from tenfour.remote import work_queue

        return self._nats.run(
            work_queue.QueuedStep(self._nats.client, step, self._token, self._timeout).run()
        )


class WorkerPool(FlowExtension):
    """Gives each step to the first worker that offers its flow. It connects only when asked for a flow."""

    has_workers = True

    def __init__(
        self, addresses: list[str], token: str, settings: Settings, tell: Callable[[str], None]
    ) -> None:
        self._addresses, self._token, self._settings, self._tell = addresses, token, settings, tell
        self._workers: dict[str, DirectWorker | QueueWorkers] = {}
        self._cached_offers: dict[tuple[str, str], tuple[float, list[OfferJson]]] = {}
        self._warned: set[str] = set()
        self._lock = threading.Lock()
        self._running = 0
        self._idle = threading.Condition()

    def offer(self, wanted: str) -> OfferJson | None:
        """Return a worker's description of a flow. Without a version, the highest one is chosen."""
        if not names.is_flow_label(wanted):
            return None
        return next(filter(None, (self._offer_at(each, wanted) for each in self._addresses)), None)

    def _offer_at(self, address: str, wanted: str) -> OfferJson | None:
        with self._lock:
            until, listed = self._cached_offers.get((address, wanted), (0, []))
            if monotonic() > until:
                listed = self._fetch_offers(address, wanted)
                self._cached_offers[address, wanted] = monotonic() + OFFER_CACHE_SECONDS, listed
        found = [each for each in listed if names.matches_flow(wanted, each["name"], each["version"])]
        return max(found, key=lambda each: names.version_key(each["version"]), default=None)

    def _fetch_offers(self, address: str, wanted: str) -> list[OfferJson]:
        """Ask a worker for its flows. An unreachable one has none, but a refused token raises."""
        try:
            if address not in self._workers:
                is_queue = broker.is_broker(address) and not broker.parse_url(address).name
                worker_class = QueueWorkers if is_queue else DirectWorker
                self._workers[address] = worker_class(address, self._token, self._settings)
            return self._workers[address].offers(wanted)
        except (Unreachable, Busy) as error:
            if address not in self._warned:
                self._warned.add(address)
                self._tell(f"Warning: {error}")
            return []
        except Refused as error:
            raise type(error)(f"{urls.without_secret(address)} refused: {error}") from None

    def run_step(self, context: StepContext, flow: str, input: dict[str, Any], *, once: bool) -> Any:
        """Run a flow on a worker, as one step, and return its output. Raise NoWorker if none offers it."""
        if not self.offer(flow):
            raise NoWorker("")
        step = StepRequest(
            hub=context.hub,
            asker=names.FLOW_PREFIX + context.flow,
            flow=flow,
            input=input,
            key=context.key(),
            once=once,
            stopped=context.stopped,
        )
        request_id = step.open(f"Run {flow} for step {context.path} of run {context.run_id}.")
        context.details.update(request=request_id, workers=step.workers)

        def cancel_if_abandoned() -> None:
            if context.is_abandoned:  # After Ctrl-C the request stays open, for the resumed run.
                step.is_abandoned = True
                step.cancel()

        context.on_stop(cancel_if_abandoned)
        try:
            outcome = self._run_on_any_worker(step)
        except NoWorker:
            if once and step.workers:  # It may have taken effect, so it must not be run here instead.
                raise TenfourError(step.lost_message) from None
            raise
        finally:
            if not context.stopped.is_set():
                with suppress(StoreError):
                    step.cancel()
        context.details["run"] = outcome.run
        if outcome.error is not None:
            raise TenfourError(outcome.error)
        return outcome.output

    def _run_on_any_worker(self, step: StepRequest) -> StepOutcome:
        with self._idle:
            self._running += 1
        try:
            for address in (each for each in self._addresses if self._offer_at(each, step.flow)):
                with suppress(Unreachable, NoWorker):
                    return self._workers[address].run(step)
                if step.outcome:
                    return step.outcome
                with self._lock:
                    self._cached_offers[address, step.flow] = monotonic() + OFFER_CACHE_SECONDS, []
            raise NoWorker("")
        finally:
            with self._idle:
                self._running -= 1
                self._idle.notify_all()

    def close(self) -> None:
        with self._idle:  # A step that was stopped has yet to tell its worker.
            self._idle.wait_for(lambda: not self._running, 2 * POLL_SECONDS)
        for each in list(self._workers.values()):
            each.close()


@contextmanager
def open_pool(settings: Settings, tell: Callable[[str], None]) -> Iterator[WorkerPool | None]:
    """Yield the pool of the configured workers, or None if there are none."""
    if not settings["remote.workers"]:
        yield None
        return

    addresses = [Secrets(settings).expand(each) for each in settings["remote.workers"]]
    with closing(WorkerPool(addresses, configured_token(settings), settings, tell)) as pool:
        yield pool


def find_remote_flow(settings: Settings, tell: Callable[[str], None], wanted: str) -> Document | None:
    """Return a placeholder for a flow that only workers have, so that calls to it can be checked."""
    with open_pool(settings, tell) as pool:
        found = remote_steps.stand_in(pool, wanted) if pool else None
    if pool and not found:
        tell(f"No worker offers {wanted!r:.80} to this token.")
    return found
