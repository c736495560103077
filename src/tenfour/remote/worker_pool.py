"""The workers that a home's flows may give steps to: servers that it calls, and brokers with work queues."""

import threading
from collections.abc import Callable, Iterator
from contextlib import closing, contextmanager, suppress
from time import monotonic
from typing import Any

from tenfour.config import names
from tenfour.config.settings import Settings
from tenfour.errors import Busy, Invalid, Refused, TenfourError, Unreachable
from tenfour.flows.definition.documents import Document
from tenfour.flows.engine import remote_steps
from tenfour.flows.engine.remote_steps import NoWorker
from tenfour.flows.secrets import Secrets
from tenfour.flows.steps.step_context import Workers
from tenfour.links import urls
from tenfour.links.nats import broker
from tenfour.remote import client_transports
from tenfour.remote.client_transports import configured_token
from tenfour.remote.step_requests import StepOutcome, StepRequest

OfferJson = dict[str, Any]

POLL_SECONDS = 2.0
RETRY_SECONDS = 0.25
REMEMBER_SECONDS = 3.0


class DirectWorker:
    """One that is called. Its step is its own for as long as it answers."""

    def __init__(self, url: str, token: str, settings: Settings) -> None:
        self._line, self._patience = (
            client_transports.open_transport(url, token, settings),
            settings["remote.patience"],
        )
        self.close = self._line.close

    def offers(self, wanted: str) -> list[OfferJson]:
        return list(
            self._line.call("hello", {"protocol": client_transports.PROTOCOL}, self._patience)["flows"]
        )

    def carry(self, job: StepRequest) -> StepOutcome:
        attempt = job.accept(self._line.url)
        try:
            run = self._call(job, "run_start", flow=job.flow, input=job.input, key=job.key)
        except (Invalid, Refused) as error:
            outcome = StepOutcome(None, error=str(error))
        else:
            outcome = self._follow(job, attempt, run["id"])
        job.settle(attempt, outcome)
        return outcome

    def _follow(self, job: StepRequest, attempt: int, run_id: str) -> StepOutcome:
        last: dict[str, Any] = {"id": None}
        page: dict[str, Any] = {"more": True}
        try:
            while page["more"]:
                page = self._call(job, "run_events", run=run_id, after=last["id"], timeout=POLL_SECONDS)
                last = [last, *page["events"]][-1]
                job.note(attempt)
        finally:
            if job.is_abandoned:
                with suppress(TenfourError):
                    self._line.call("run_stop", {"run": run_id}, self._patience)
        if last["type"] not in ("run.completed", "run.failed", "run.waiting"):
            raise Unreachable("Its run was cut off.")
        return StepOutcome.of_run(run_id, last["output"], last["reason"], last.get("masked"))

    def _call(self, job: StepRequest, method: str, **params: Any) -> Any:
        heard = monotonic()
        while not job.stopped.is_set():
            try:
                return self._line.call(method, params, POLL_SECONDS + self._patience)
            except Busy:
                heard = monotonic()
            except Unreachable:
                if monotonic() - heard > self._patience:
                    raise
            job.stopped.wait(RETRY_SECONDS)
        raise TenfourError("It was stopped.")


class QueueWorkers:
    def __init__(self, url: str, token: str, settings: Settings) -> None:
        self._token, self._patience = token, settings["remote.patience"]
        self._attachment = client_transports.BlockingNatsClient(url, settings)
        self.close = self._attachment.close

    def offers(self, wanted: str) -> list[OfferJson]:
        from tenfour.remote import work_queue

        return self._attachment.run(
            work_queue.find_offers(self._attachment.client, wanted, self._token, self._patience)
        )

    def carry(self, job: StepRequest) -> StepOutcome:
        from tenfour.remote import work_queue

        return self._attachment.run(
            work_queue.QueuedStep(self._attachment.client, job, self._token, self._patience).carry()
        )


class WorkerPool:
    """The first in the list that offers a flow gets it. Nothing is dialled until a flow is asked for."""

    def __init__(
        self, addresses: list[str], token: str, settings: Settings, tell: Callable[[str], None]
    ) -> None:
        self._addresses, self._token, self._settings, self._tell = addresses, token, settings, tell
        self._dialled: dict[str, DirectWorker | QueueWorkers] = {}
        self._known: dict[tuple[str, str], tuple[float, list[OfferJson]]] = {}
        self._told: set[str] = set()
        self._lock = threading.Lock()
        self._carrying = 0
        self._idle = threading.Condition()

    def offer(self, wanted: str) -> OfferJson | None:
        """Without a version, the highest."""
        if not names.is_flow_label(wanted):
            return None
        return next(filter(None, (self._offer(each, wanted) for each in self._addresses)), None)

    def _offer(self, address: str, wanted: str) -> OfferJson | None:
        with self._lock:
            until, listed = self._known.get((address, wanted), (0, []))
            if monotonic() > until:
                listed = self._ask(address, wanted)
                self._known[address, wanted] = monotonic() + REMEMBER_SECONDS, listed
        found = [each for each in listed if names.matches_flow(wanted, each["name"], each["version"])]
        return max(found, key=lambda each: names.version_key(each["version"]), default=None)

    def _ask(self, address: str, wanted: str) -> list[OfferJson]:
        """One that is away offers nothing. One that refuses the token is a mistake, and is raised."""
        try:
            if address not in self._dialled:
                is_queue = broker.is_broker(address) and not broker.parse_url(address).name
                self._dialled[address] = (QueueWorkers if is_queue else DirectWorker)(
                    address, self._token, self._settings
                )
            return self._dialled[address].offers(wanted)
        except (Unreachable, Busy) as error:
            if address not in self._told:
                self._told.add(address)
                self._tell(f"Warning: {error}")
            return []
        except Refused as error:
            raise type(error)(f"{urls.without_secret(address)} refused: {error}") from None

    def carry(self, job: StepRequest) -> StepOutcome:
        with self._idle:
            self._carrying += 1
        try:
            for address in (each for each in self._addresses if self._offer(each, job.flow)):
                with suppress(Unreachable, NoWorker):
                    return self._dialled[address].carry(job)
                if job.outcome:
                    return job.outcome
                with self._lock:
                    self._known[address, job.flow] = monotonic() + REMEMBER_SECONDS, []
            raise NoWorker("")
        finally:
            with self._idle:
                self._carrying -= 1
                self._idle.notify_all()

    def close(self) -> None:
        with self._idle:  # A step that was stopped has yet to tell its worker.
            self._idle.wait_for(lambda: not self._carrying, 2 * POLL_SECONDS)
        for each in list(self._dialled.values()):
            each.close()


@contextmanager
def open_pool(settings: Settings, tell: Callable[[str], None]) -> Iterator[Workers | None]:
    if not settings["remote.workers"]:
        yield None
        return

    addresses = [Secrets(settings).expand(each) for each in settings["remote.workers"]]
    with closing(WorkerPool(addresses, configured_token(settings), settings, tell)) as listed:
        yield listed


def find_remote_flow(settings: Settings, tell: Callable[[str], None], wanted: str) -> Document | None:
    with open_pool(settings, tell) as listed:
        found = remote_steps.stand_in(listed, wanted) if listed else None
    if listed and not found:
        tell(f"No worker offers {wanted!r:.80} to this token.")
    return found
