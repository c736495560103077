"""The flows that a server offers, and the runs of them that it drives for others."""

import logging
import threading
from collections.abc import Callable, Iterable
from concurrent.futures import Future
from pathlib import Path
from typing import Any, NamedTuple

from tenfour.api.flow_support import Driving
from tenfour.config import limits, names
from tenfour.core.agents import identity
from tenfour.core.caller import Caller
from tenfour.core.hub import Interrupt
from tenfour.errors import Busy, Conflict, Invalid, TenfourError
from tenfour.flows import values
from tenfour.flows.definition import flow_graph
from tenfour.flows.definition.flow_graph import Flow
from tenfour.flows.results import Offer
from tenfour.flows.runner import Driver
from tenfour.flows.runs import run_store
from tenfour.flows.runs.run_record import RUN, RunRecord
from tenfour.flows.steps import step_functions
from tenfour.remote import handoff

RUNS_AT_ONCE = 16

log = logging.getLogger(__name__)


class Driven(NamedTuple):
    run_id: str
    label: str
    thread: threading.Thread


def described(flow: Flow) -> Offer:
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
    """Flows are read, and their Python files run, once: a model that a step loads then stays loaded."""

    def __init__(self, caller: Caller, wanted: Iterable[str] = (), at_once: int = RUNS_AT_ONCE) -> None:
        self._caller, self.at_once = caller, at_once
        self.flows: dict[str, Flow] = {}
        self._kinds: dict[str, dict[str, step_functions.StepFunction]] = {}
        self._driven: dict[Interrupt, Driven] = {}
        """Not by run: one may be resumed while its last driver is still leaving."""
        self._is_closed = False
        self._lock = threading.RLock()
        for each in wanted:
            flow = Driving(caller)._catalog().load(each)
            if self.flows.setdefault(flow.label, flow).document.name != flow.document.name:
                raise Invalid(f"Two of those flows are {flow.label}. Offer one, or give one a new version.")
            self._kinds[flow.label] = step_functions.load_all(flow)
        self.listed = [described(flow) for flow in self.flows.values()]

    def find(self, wanted: str) -> Flow | None:
        """By name, and never by path. Without a version, the highest."""
        found = [f for f in self.flows.values() if names.matches_flow(wanted, f.name, f.version)]
        return max(found, key=lambda flow: names.version_key(flow.version), default=None)

    def start(self, flow: Flow, agent: str, input: Any, key: str | None, *, resumes: bool = True) -> str:
        """Returns the run's id once it is on disk. The same key gives the same run, resumed if need be."""
        hub, key = self._caller.hub, limits.validate_label(key, "key") if key else None

        def register(run_id: str) -> None:
            with hub.write() as tx:
                row, _ = run_store.locate(tx, run_id)
                tx.run("INSERT INTO served_runs VALUES (?, ?, ?, ?)", row, agent, key, resumes)

        with self._lock:
            with hub.read() as tx:
                earlier = tx.value(
                    "SELECT id FROM served_runs JOIN runs ON run = seq WHERE agent = ? AND key = ?",
                    agent,
                    key,
                )
            if not earlier:
                self.require_room(flow)
                return self._launch(flow, agent, lambda it: it.start(input, self.folder), register)
            record = run_store.load(hub, earlier)
            given = flow.input.with_defaults(input)
            if record.flow.label != flow.label or not values.json_equal(record.head["input"], given):
                raise Conflict(f"That key started run {earlier}, with another flow or input. Use a new key.")
            if record[RUN].state == "interrupted":
                self.require_room(flow)
                self.resume(record, agent)
            return record.id

    @property
    def folder(self) -> Path:
        return Driving(self._caller)._path()

    def require_room(self, flow: Flow) -> None:
        if sum(each.label == flow.label for each in list(self._driven.values())) >= self.at_once:
            raise Busy(f"{flow.label} has its limit of {self.at_once} runs under way. Try again shortly.")

    def resume(self, record: RunRecord, agent: str) -> None:
        flow = self.find(record.flow.label)
        if not flow or flow_graph.digest_of(flow) != flow_graph.digest_of(record.flow):
            raise Conflict(
                f"{record.flow.label} is no longer offered as run {record.id} knew it. Start anew."
            )
        self._launch(flow, agent, lambda it: it.resume(record, [], []))

    def adopt(self, flow: Flow, agent: str, run_id: str, hop: int, digest: str, packed: str) -> None:
        """It raises only if the run was not stored, since its sender then takes the run back."""
        hub = self._caller.hub

        def has_come() -> bool:
            with hub.read() as tx:
                return handoff.has_arrived(tx, run_id, hop)

        def go_on(driver: Driver) -> RunRecord:
            return driver.resume(handoff.adopt(hub, agent, record, hop), [], [])

        with self._lock:
            if has_come():
                return
            if digest != flow_graph.digest_of(flow):
                raise Conflict(f"{flow.label} is defined differently here. Serve the same files.")
            self.require_room(flow)
            record = handoff.unpack(run_id, packed, flow, self.folder)
            try:
                self._launch(flow, agent, go_on)
            except TenfourError:
                if not has_come():
                    raise

    def resume_all(self) -> None:
        """Go on with what an earlier server was cut off from."""
        with self._caller.hub.read() as tx:
            cut_off = tx.all(
                """SELECT id, agent, flow FROM served_runs JOIN runs ON run = seq
                   WHERE resumes AND NOT stopping
                   AND (state = 'interrupted' OR life IS NOT NULL AND NOT alive(life))"""
            )
        for run_id, agent, label in cut_off:
            if label in self.flows:
                try:
                    self.resume(run_store.load(self._caller.hub, run_id), agent)
                    self._caller.tell(f"Resumed run {run_id}.")
                except TenfourError as error:
                    self._caller.tell(f"Run {run_id} was not resumed. {error}")

    def _launch(
        self,
        flow: Flow,
        agent: str,
        how: Callable[[Driver], RunRecord],
        on_start: Callable[[str], None] = lambda _: None,
    ) -> str:
        started: Future[str] = Future()
        interrupt = Interrupt()

        def progress(path: str, state: str, run_id: str) -> None:
            if (path, state) == (RUN, "running"):
                on_start(run_id)
                self._driven[interrupt] = Driven(run_id, flow.label, threading.current_thread())
                started.set_result(run_id)
            elif path == RUN:
                self._driven.pop(interrupt, None)

        def drive() -> None:
            try:
                ended = Driving(caller)._drive(flow, how, "never", None, self._kinds[flow.label])
                if not started.done():  # It had been completed already.
                    started.set_result(ended.id)
            except BaseException as error:  # Whatever it is, `started` must not be waited on for ever.
                if started.done():
                    log.error("Run %s was cut off", started.result(), exc_info=error)
                    self._driven.pop(interrupt, None)
                    self._caller.tell(f"Run {started.result()} was cut off: {error}")
                else:
                    started.set_exception(error)

        with self._lock:
            if self._is_closed:
                raise Busy("The server is stopping. Try again shortly.")
            with self._caller.hub.write(durable=False) as tx:
                agent_id = identity.register(tx, agent)
            caller = self._caller._replace(
                agent_id=agent_id, is_user=False, progress=progress, interrupt=interrupt
            )
            threading.Thread(target=drive, daemon=True).start()
            return started.result()

    def join(self, run_id: str) -> None:
        for each in list(self._driven.values()):
            if each.run_id == run_id:
                each.thread.join()

    def stop(self, run_id: str) -> None:
        with self._caller.hub.write() as tx:
            run_store.request_stop(tx, run_id)
        self.join(run_id)

    def close(self) -> None:
        with self._lock:
            self._is_closed = True
        driven = self._driven.copy()
        for interrupt in driven:
            interrupt.set()
        for each in driven.values():
            each.thread.join()
