"""The flows that a server offers, and the runs of them that it drives for others."""

import logging
import threading
from collections.abc import Callable, Iterable
from concurrent.futures import Future
from dataclasses import dataclass
from pathlib import Path
from typing import Any

from tenfour.api import flow_support
from tenfour.config import limits, names
from tenfour.core.agents import identity
from tenfour.core.caller import Caller
from tenfour.core.hub import Interrupt
from tenfour.daemon.supervisor import Supervisor
from tenfour.errors import Busy, Conflict, Invalid, TenfourError
from tenfour.flows import values
from tenfour.flows.definition import flow_graph
from tenfour.flows.definition.flow_graph import Flow
from tenfour.flows.results import Offer
from tenfour.flows.runner import Runner
from tenfour.flows.runs import run_store
from tenfour.flows.runs.run_record import RUN, RunRecord
from tenfour.flows.steps.step_functions import StepFunction
from tenfour.remote import handoff

RUNS_AT_ONCE = 16

log = logging.getLogger(__name__)


@dataclass(eq=False)
class ServedRun:
    """One job of the supervisor. A run may have two, if it is resumed while its last job is still ending."""

    label: str
    run_id: str | None = None
    is_running: bool = False


def _describe(flow: Flow) -> Offer:
    """Return a flow as remote callers see it."""
    return Offer(
        name=flow.name,
        version=flow.version,
        description=flow.document.value.get("description", ""),
        input=flow.input.schema,
        output=flow.output.schema,
        once=any(step.once for each in flow.family().values() for step in each.order),
        digest=flow_graph.digest_of(flow),
    )


class OfferedFlows:
    """The flows of one server. Each is loaded once, so a model that a step loads stays loaded."""

    def __init__(self, caller: Caller, wanted: Iterable[str] = (), at_once: int = RUNS_AT_ONCE) -> None:
        self._caller, self.at_once = caller, at_once
        self.flows: dict[str, Flow] = {}
        self._functions: dict[str, dict[str, StepFunction]] = {}
        self._tell = caller.callbacks.tell
        self._supervisor = Supervisor[ServedRun](self._tell)
        self._is_closed = False
        self._lock = threading.RLock()
        for each in wanted:
            flow = flow_support.catalog(caller).load(each)
            if self.flows.setdefault(flow.label, flow).document.name != flow.document.name:
                raise Invalid(f"Two of those flows are {flow.label}. Offer one, or give one a new version.")
            self._functions[flow.label] = flow_support.load_functions(flow)
        self.listed = [_describe(flow) for flow in self.flows.values()]

    def find(self, wanted: str) -> Flow | None:
        """Find a flow by name, and never by path. The default is its highest version."""
        found = [f for f in self.flows.values() if names.matches_flow(wanted, f.name, f.version)]
        return max(found, key=lambda flow: names.version_key(flow.version), default=None)

    def start(self, flow: Flow, agent: str, input: Any, key: str | None, *, resumes: bool = True) -> str:
        """Return a new run's id once it is stored. The same key gives the same run, resumed if need be."""
        hub, key = self._caller.hub, limits.validate_label(key, "key") if key else None

        def register(run_id: str) -> None:
            with hub.write() as tx:
                run_store.mark_served(tx, run_id, agent=agent, key=key, resumes=resumes)

        def start(runner: Runner) -> RunRecord:
            return runner.start(flow, input, functions=self._functions[flow.label])

        with self._lock:
            with hub.read() as tx:
                earlier = run_store.served_by_key(tx, agent, key) if key else None
            if not earlier:
                self._require_free_slot(flow)
                return self._launch(flow, agent, start, on_start=register)
            record = run_store.load(hub, earlier)
            given = flow.input.with_defaults(input)
            if record.flow.label != flow.label or not values.json_equal(record.head["input"], given):
                raise Conflict(f"That key started run {earlier}, with another flow or input. Use a new key.")
            if record[RUN].state == "interrupted":
                self._require_free_slot(flow)
                self.resume(record, agent)
            return record.id

    @property
    def folder(self) -> Path:
        return Path(self._caller.folder)

    def _require_free_slot(self, flow: Flow) -> None:
        """Refuse another run of a flow that has its limit of runs under way."""
        running = [job for job in self._supervisor.jobs() if job.is_running and job.label == flow.label]
        if len(running) >= self.at_once:
            raise Busy(f"{flow.label} has its limit of {self.at_once} runs under way. Try again shortly.")

    def resume(self, record: RunRecord, agent: str) -> None:
        flow = self.find(record.flow.label)
        if not flow or flow_graph.digest_of(flow) != flow_graph.digest_of(record.flow):
            raise Conflict(
                f"{record.flow.label} is no longer offered as run {record.id} knew it. Start a new run."
            )
        functions = self._functions[flow.label]
        self._launch(flow, agent, lambda runner: runner.resume(record, flow=flow, functions=functions))

    def adopt(self, flow: Flow, agent: str, run_id: str, hop: int, digest: str, packed: str) -> None:
        """Go on with a run that was handed off. An error means that it was not stored, and goes back."""
        hub = self._caller.hub

        def has_arrived() -> bool:
            with hub.read() as tx:
                return handoff.has_arrived(tx, run_id, hop)

        def go_on(runner: Runner) -> RunRecord:
            functions = self._functions[flow.label]
            runner.check(flow, functions)
            return runner.resume(handoff.adopt(hub, agent, record, hop), flow=flow, functions=functions)

        with self._lock:
            if has_arrived():
                return
            if digest != flow_graph.digest_of(flow):
                raise Conflict(f"{flow.label} is defined differently here. Serve the same files.")
            self._require_free_slot(flow)
            record = handoff.unpack(run_id, packed, flow, self.folder)
            try:
                self._launch(flow, agent, go_on)
            except TenfourError:
                if not has_arrived():
                    raise

    def resume_all(self) -> None:
        """Resume the runs that an earlier server did not finish."""
        with self._caller.hub.read() as tx:
            interrupted = run_store.served_interrupted(tx)
        for run_id, agent, label in interrupted:
            if label in self.flows:
                try:
                    self.resume(run_store.load(self._caller.hub, run_id), agent)
                    self._tell(f"Resumed run {run_id}.")
                except TenfourError as error:
                    self._tell(f"Run {run_id} was not resumed. {error}")

    def _launch(
        self,
        flow: Flow,
        agent: str,
        drive: Callable[[Runner], RunRecord],
        *,
        on_start: Callable[[str], None] = lambda _: None,
    ) -> str:
        """Call `drive` in a supervised thread, as that agent. Return the run's id once it has begun."""
        started: Future[str] = Future()
        job = ServedRun(flow.label)

        def on_progress(path: str, state: str, run_id: str) -> None:
            if (path, state) == (RUN, "running"):
                on_start(run_id)
                job.run_id, job.is_running = run_id, True
                started.set_result(run_id)
            elif path == RUN:
                job.is_running = False

        def run(interrupt: Interrupt) -> None:
            callbacks = self._caller.callbacks._replace(progress=on_progress)
            caller = self._caller._replace(
                agent_id=agent_id, is_user=False, callbacks=callbacks, interrupt=interrupt
            )
            try:
                with flow_support.open_runner(caller) as runner:
                    record = drive(runner)
                if not started.done():  # It had been completed already.
                    started.set_result(record.id)
            except BaseException as error:  # Whatever it is, `started` must not be waited on for ever.
                if started.done():
                    log.error("Run %s was cut off", job.run_id, exc_info=error)
                    self._tell(f"Run {job.run_id} was cut off: {error}")
                else:
                    started.set_exception(error)

        with self._lock:
            if self._is_closed:
                raise Busy("The server is stopping. Try again shortly.")
            with self._caller.hub.write(durable=False) as tx:
                agent_id = identity.register(tx, agent)
            self._supervisor.start(job, run)
            return started.result()

    def join(self, run_id: str) -> None:
        """Wait until this server no longer drives the run."""
        for job in self._supervisor.jobs():
            if job.run_id == run_id:
                self._supervisor.join(job)

    def stop(self, run_id: str) -> None:
        with self._caller.hub.write() as tx:
            run_store.request_stop(tx, run_id)
        self.join(run_id)

    def close(self) -> None:
        """Refuse new runs, interrupt those under way, and wait for them."""
        with self._lock:
            self._is_closed = True
        self._supervisor.close()
