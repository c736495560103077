"""Offers flows to a server's clients.

`OfferedFlows` loads the flows and drives their runs. `ServerOperations` declares the methods by which a
client starts and follows those runs, and moves attachments, within what its token grants.
"""

import logging
import threading
from base64 import b64decode, b64encode
from collections.abc import Callable, Iterable
from concurrent.futures import Future
from dataclasses import dataclass
from pathlib import Path
from typing import Any

import tenfour
from tenfour.api import flow_runner
from tenfour.api.declare import Operations, operation, operations_of
from tenfour.config import durations, limits, names
from tenfour.config.durations import Duration
from tenfour.core.actions import attaching
from tenfour.core.agents import addresses, identity
from tenfour.core.caller import Caller
from tenfour.core.hub import Interrupt
from tenfour.core.records import Attachment
from tenfour.core.tokens import Grant
from tenfour.daemon.supervisor import Supervisor
from tenfour.errors import Busy, Conflict, Invalid, NotFound, Refused, TenfourError, TimedOut
from tenfour.flows import values
from tenfour.flows.definition import flow_graph
from tenfour.flows.definition.flow_graph import Flow
from tenfour.flows.results import FailOn, Hello, Offer, Run, RunEvents, check_outcome
from tenfour.flows.runner import Runner
from tenfour.flows.runs import run_store
from tenfour.flows.runs.run_record import RUN, RunRecord
from tenfour.flows.steps.step_functions import StepFunction
from tenfour.remote import handoff, handoff_records
from tenfour.remote.rpc_client import PROTOCOL
from tenfour.store.database import Transaction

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
            flow = flow_runner.catalog(caller).load(each)
            if self.flows.setdefault(flow.label, flow).document.name != flow.document.name:
                raise Invalid(f"Two of those flows are {flow.label}. Offer one, or give one a new version.")
            self._functions[flow.label] = flow_runner.load_functions(flow)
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
            runs = limits.counted(self.at_once, "run")
            raise Busy(f"{flow.label} has its limit of {runs} under way. Try again shortly.")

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
                return handoff_records.has_arrived(tx, run_id, hop)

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
                with flow_runner.open_runner(caller) as runner:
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


class ServerOperations(Operations):
    def __init__(self, caller: Caller, grant: Grant, offers: OfferedFlows) -> None:
        super().__init__(caller)
        self._grant, self._offers = grant, offers

    @operation("agent")
    def hello(self, *, protocol: int = PROTOCOL) -> Hello:
        """Agree on the protocol, and learn your name and the flows that you may run.

        protocol: The version that you speak.
        """
        if protocol != PROTOCOL:
            raise Invalid(
                f"This server speaks protocol {PROTOCOL}, not {protocol}. Upgrade the older end.",
                protocols=[PROTOCOL],
            )
        flows = [each for each in self._offers.listed if self._grant.covers(f"{each.name}@{each.version}")]
        return Hello(PROTOCOL, tenfour.__version__, self._name(), flows, self._grant.handoff)

    @operation("agent")
    def run(
        self,
        flow: str,
        *,
        input: dict[str, Any] | None = None,
        key: str | None = None,
        fail_on: FailOn = "error",
    ) -> Run:
        """Run an offered flow to its end. It goes on if you leave.

        flow: Its name, or name@1.0.0.
        input: Its input.
        key: Makes a retry safe: the same key runs it only once.
        fail_on: With never, a run that does not complete is no error.
        """
        run_id = self._offers.start(self._flow(flow), self._name(), input or {}, key)
        if not run_store.wait_until_stopped(self._hub, run_id, None, self._caller.interrupt):
            raise TimedOut(f"The wait was ended, and run {run_id} goes on. Use run_events.", id=run_id)
        return check_outcome(run_store.load(self._hub, run_id).view(), fail_on, " on the server")

    @operation("agent")
    def run_start(self, flow: str, *, input: dict[str, Any] | None = None, key: str | None = None) -> Run:
        """Start an offered flow, and return at once.

        flow: Its name, or name@1.0.0.
        input: Its input.
        key: Makes a retry safe: the same key runs it only once.
        """
        run_id = self._offers.start(self._flow(flow), self._name(), input or {}, key)
        return run_store.load(self._hub, run_id).view()

    @operation("agent")
    def run_events(
        self, run: str, *, after: str | None = None, wait: bool = False, timeout: Duration | None = None
    ) -> RunEvents:
        """List the next events of a run that you started.

        run: Its id.
        after: Start after the event with this id.
        wait: If there is none, wait for one.
        timeout: Wait no longer than this.
        """
        run_id = self._visible_run(run)

        def look(tx: Transaction) -> RunEvents | None:
            page = run_store.events_after(tx, run_id, after)
            return page if page.events or not page.more else None

        seconds = durations.wait_seconds(wait, timeout)
        found = self._hub.wait(run_store.ENTRY_TOPIC, look, seconds, self._caller.interrupt)
        return found or RunEvents([], more=True)

    @operation("agent")
    def run_stop(self, run: str) -> Run:
        """Interrupt a run that you started. Starting it again under its key resumes it.

        run: Its id.
        """
        self._offers.stop(run_id := self._visible_run(run))
        return run_store.load(self._hub, run_id).view()

    @operation("agent")
    def replay_inspect(self, run: str, *, step: str | None = None, verbose: bool = False) -> Run:
        """Show the record of a run that you started.

        run: Its id.
        step: Only this step, by id or number, in full.
        verbose: Every attempt, with its arguments, prompts and replies.
        """
        record = run_store.load(self._hub, self._visible_run(run))
        return record.view(step and record.path_of(step), verbose=verbose or bool(step))

    @operation("agent")
    def run_adopt(self, run: str, hop: int, flow: str, digest: str, record: str) -> str:
        """Go on with a run from another home, as `tenfour handoff` asks. A repeat changes nothing.

        run: Its id, which is returned.
        hop: How often it has been handed off, this time included.
        flow: The name and version of its flow.
        digest: That of the flow as the run has it.
        record: Its entries, without definitions: JSON, compressed with zlib, in base64.
        """
        if not self._grant.handoff:
            raise Refused(handoff.NOT_GRANTED)
        self._offers.adopt(self._flow(flow), self._name(), run, hop, digest, record)
        return run

    @operation("agent")
    def attachment_upload(self, sha256: str, size: int, *, offset: int = 0, data: str = "") -> int:
        """Upload a part of a file, and learn how many bytes the server has. Then attach it as SHA256/NAME.

        sha256: The SHA-256 of the whole file, in hexadecimal.
        size: The size of the whole file.
        offset: Where this part starts. It is ignored unless that is where the server's copy ends.
        data: The part, in base64.
        """
        try:
            part = b64decode(data, validate=True)
        except ValueError:
            raise Invalid("Give data in base64, with padding and no line breaks.") from None
        return attaching.upload(self._caller, sha256=sha256, size=size, offset=offset, data=part)

    @operation("agent")
    def attachment_list(self, id: str, *, timeout: Duration | None = None) -> list[Attachment]:
        """List the files that `save` would copy, once the server has them all.

        id: The message's id.
        timeout: Wait no longer than this for files that are still on another machine.
        """
        seconds = None if timeout is None else durations.seconds(timeout)
        return attaching.collect(self._caller, id, timeout=seconds)

    @operation("agent")
    def attachment_download(self, id: str, sha256: str, *, offset: int = 0) -> str:
        """Get the next part of one of those files, in base64. It is empty at the end.

        id: The message's id.
        sha256: Which file.
        offset: Where the part starts.
        """
        return b64encode(attaching.download(self._caller, id, sha256=sha256, offset=offset)).decode()

    def _name(self) -> str:
        with self._hub.read() as tx:
            return addresses.name_of(tx, self._me)

    def _flow(self, wanted: str) -> Flow:
        """Find a flow. One that is not offered and one that is not granted get the same refusal."""
        if (flow := self._offers.find(wanted)) and self._grant.covers(flow.label):
            return flow
        allowed = ", ".join(f"{each.name}@{each.version}" for each in self.hello().flows)
        raise Refused(
            f"{wanted!r:.80} is not among the flows that you may run here ({allowed or 'none'}). "
            "Both `tenfour serve --flows` and the token must name it."
        )

    def _visible_run(self, run: str) -> str:
        """Return the id of a run, if this caller may see it. A token sees the runs of its own agent."""
        run_id, name = limits.validate_label(run, "id").lower(), self._name()
        if self._grant.is_user or not self._caller.is_remote:
            return run_id
        with self._hub.read() as tx:
            label = run_store.served_label(tx, run_id, name)
        if not (label and self._grant.covers(label)):
            raise NotFound(f"You started no run {run!r:.40} here. Check its id.")
        return run_id


SERVER_OPERATIONS = operations_of(ServerOperations)
