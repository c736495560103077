"""Starts, forks and resumes runs. Whatever can be checked is checked before the record is touched."""

import asyncio
import json
import re
import threading
from collections.abc import Collection, Iterator, Sequence
from concurrent.futures import Future
from contextlib import closing, contextmanager, suppress
from pathlib import Path
from typing import Any

from tenfour.core.agents import identity
from tenfour.core.hub import Interrupt
from tenfour.crews import base_commit
from tenfour.errors import Invalid, Refused, StoreError
from tenfour.flows import values
from tenfour.flows.definition.flow_graph import Flow, definitions_of
from tenfour.flows.engine import tracing
from tenfour.flows.engine.executor import Executor
from tenfour.flows.engine.run_scope import RunScope
from tenfour.flows.replay import forks
from tenfour.flows.runs import masking, once_steps, run_store
from tenfour.flows.runs.masking import MaskedValue
from tenfour.flows.runs.run_record import ACTIVE_STATES, RUN, RunEntry, RunRecord, is_within
from tenfour.flows.runs.run_store import RunWriter
from tenfour.flows.secrets import Secrets
from tenfour.flows.steps import step_functions
from tenfour.flows.steps.step_context import RunEnvironment, marker_of
from tenfour.store.database import Transaction
from tenfour.store.failures import already_stored
from tenfour.system import process_tree

_declaring = threading.Event()


@contextmanager
def only_declaring() -> Iterator[None]:
    """While a script is run again for its steps, it must not start its flow again."""
    _declaring.set()
    try:
        yield
    finally:
        _declaring.clear()


class Driver:
    def __init__(
        self,
        flow: Flow,
        environment: RunEnvironment,
        linked: dict[str, step_functions.StepFunction] | None = None,
        *,
        detached: bool = False,
        by_tool: bool = False,
        budget: dict[str, float] | None = None,
    ) -> None:
        """A `detached` run is only recorded here, and left to the background process."""
        if _declaring.is_set():
            raise Invalid(
                'A step with a timeout imports its file. Run flows under `if __name__ == "__main__":`.'
            )
        self._flow, self._environment = flow, environment
        self._is_detached, self._is_by_tool = detached, by_tool
        self._terms = {"budget": budget} if budget else {}
        self._kinds = linked or step_functions.load_all(flow)
        self._secrets = Secrets(environment.hub.settings)
        for name in {name for step in flow.all_steps() for name in step.secrets}:
            self._secrets.value(name)
        self._export = tracing.exporter(self._secrets.expand(environment.hub.settings["trace.endpoint"]))
        self.record: RunRecord | None = None
        """Set once there is one, so that it can be kept even after Ctrl-C."""

    def _input(self, given: Any) -> MaskedValue:
        """Check the input, with its defaults, and mask it."""
        try:
            exact = self._flow.input.filled(
                values.json_copy(given, "The input"), f"The input of {self._flow.label}"
            )
        except Invalid as error:
            raise Invalid(self._secrets.mask_error(str(error))) from None
        return MaskedValue(exact, self._secrets.mask(exact))

    def start(self, input: Any, folder: Path) -> RunRecord:
        return self._begin(
            self._input(input),
            folder,
            base_commit.for_new_run(self._flow, folder, self._environment.tell),
            [],
        )

    def fork(
        self,
        parent: RunRecord,
        at: str | None,
        patch: Any,
        folder: Path,
        *,
        keep: Sequence[str] = (),
        rerun: Sequence[str] = (),
    ) -> RunRecord:
        """`keep` has the steps to reuse though they would change, and `rerun` the `once` steps to allow."""
        hub = self._environment.hub
        keep, rerun = ([parent.path_of(each) for each in chosen] for chosen in (keep, rerun))
        earlier = masking.restored(parent.head, "input", RUN, self._secrets)
        input = self._input(masking.patched(earlier, patch))
        again = [at, *rerun] if at else rerun
        reused, warnings = forks.plan(parent, self._flow, input.exact, self._secrets, again=again, keep=keep)
        if not parent.is_imported and parent[RUN].state not in ("running", "handed_off"):
            base_commit.clean_up(hub, parent)
        for warning in warnings:
            self._environment.tell(f"Warning: {warning}")
        site, reused = base_commit.for_fork(hub, parent, self._flow, folder, at, reused)
        with hub.read() as tx:
            starts = once_steps.for_fork(
                tx, parent, self._flow, is_handed_off=bool(run_store.handoff_url(tx, parent.id))
            )
        origin = {"parent": parent.id, "at": at, "warnings": warnings} | starts | site
        return self._begin(input, folder, origin, reused, rerun)

    def _standing(self) -> dict[str, Any]:
        """Of a run with goals: how far from the person it was started."""
        if not any(step.uses == "goal" for step in self._flow.all_steps()):
            return {}
        hub = self._environment.hub
        with hub.read() as tx:
            depth = identity.launch_depth(tx, self._environment.agent_id)
        if depth >= hub.settings["crew.depth"]:
            raise Refused(
                "Workers are nested as deep as the setting crew.depth allows. Do the work yourself."
            )
        return {"depth": depth, "by_tool": self._is_by_tool or depth > 0}

    def _begin(
        self,
        input: MaskedValue,
        folder: Path,
        origin: dict[str, Any],
        reused: list[RunEntry],
        rerun: Collection[str] = (),
    ) -> RunRecord:
        head = (
            {
                "definitions": definitions_of(self._flow),
                "input": input.masked,
                "folder": str(folder),
            }
            | masking.notes(input, self._secrets)
            | origin
            | self._standing()
            | self._terms
        )
        # Recording it would leak the secret, and masking it would change what a resumed run does.
        if (hidden := self._secrets.mask(head["definitions"])) != head["definitions"]:
            name = re.findall(r"\[secret (\w+)]", json.dumps(hidden))[0]
            raise Invalid(
                f"The flow holds the value of {name}, which is kept secret. "
                f"Write {{{{ secrets.{name} }}}} there or, if the match is by chance, unset that variable."
            )
        journal = RunWriter.begin(
            self._environment.hub, self._environment.agent_id, self._flow.label, head, reused
        )
        return self._drive(journal, input, rerun)

    def resume(
        self, record: RunRecord, rerun: Collection[str], skip: Collection[str], *, as_errand: bool = False
    ) -> RunRecord:
        """An errand that names steps tries no other failed one again, and a stop since it was given holds."""
        only = as_errand and bool(rerun or skip)
        rerun, skip = (
            [_to_rerun(record, each) for each in rerun],
            [find_undecided_step(record, each) for each in skip],
        )
        if both := set(rerun) & set(skip):
            raise Invalid(f"Step {min(both)} cannot be both run again and skipped. Choose one.")
        failed = [path for path, history in record.paths.items() if only and history.state == "failed"]
        spared = {path for path in failed if not any(is_within(each, path) for each in (*rerun, *skip))}
        if record[RUN].state == "completed":
            self.record = record
            return record
        input = MaskedValue(masking.restored(record.head, "input", RUN, self._secrets), record.head["input"])
        journal = RunWriter.take_over(
            self._environment.hub, self._environment.agent_id, record.id, self._terms, heeds_stop=as_errand
        )
        for path in skip:
            if not journal.record[path].is_finished:
                process_tree.kill(marker_of(record.id, path))
                journal.write(path, "skipped", {"reason": "The person skipped it.", "decided": True})
        return self._drive(journal, input, rerun, spared)

    def _drive(
        self, journal: RunWriter, input: MaskedValue, rerun: Collection[str], spared: Collection[str] = ()
    ) -> RunRecord:
        record = self.record = journal.record
        if self._is_detached:
            self._environment.save_environment(record.id)
            journal.write(RUN, "queued", {})
            return record
        began = record[RUN].entries[-1].time
        self._environment.progress(RUN, "running", record.id)
        try:
            self._environment.save_environment(record.id)
            with (
                already_stored(
                    f"Run {record.id} has begun; `tenfour run --resume {record.id}` goes on with it."
                ),
                base_commit.in_use(self._environment.hub, record, self._environment.tell),
            ):
                engine = Executor(journal, self._kinds, self._environment, self._secrets, rerun, spared)
                _run(engine, RunScope(self._flow, "", input, self._secrets), self._environment, record.id)
        finally:
            journal.close()
            if record[RUN].state == "interrupted":
                with self._environment.hub.read() as tx:
                    url = run_store.handoff_url(tx, record.id)
                outlook = (
                    f"It is being handed to {url}." if url else f"To go on: tenfour run --resume {record.id}"
                )
                self._environment.tell(f"Stopped. {outlook}")
        if self._export and not self._export(record, began):
            self._environment.tell("The trace was not accepted. Check the setting trace.endpoint.")
        return record


def find_undecided_step(record: RunRecord, wanted: str) -> str:
    """The path of a step on which the person may decide."""
    path = record.path_of(wanted)
    if record[path].state not in ("interrupted", "failed", *ACTIVE_STATES) or record.children.get(path):
        raise Invalid(f"There is nothing to decide on step {path}. Name one that was cut off, or failed.")
    return path


def _to_rerun(record: RunRecord, wanted: str) -> str:
    """A `once` step may be allowed before it is reached, and a fan-out or a called flow as a whole."""
    path = record.path_of(wanted)
    is_open = not record[path].is_finished and once_steps.applies(record.flow, path)
    return path if is_open else find_undecided_step(record, wanted)


def _run_loop(loop: asyncio.AbstractEventLoop, task: asyncio.Task[None], ended: Future[None]) -> None:
    try:
        with closing(loop):
            loop.run_until_complete(asyncio.wait([task]))
    except BaseException as error:  # The event loop lets SystemExit through, and the caller must not hang.
        ended.set_exception(error)
    else:
        ended.set_result(None)


def _run(engine: Executor, scope: RunScope, environment: RunEnvironment, run_id: str) -> None:
    """In a thread, so that Ctrl-C never lands inside a write, and the caller may have an event loop."""
    loop = asyncio.new_event_loop()
    task = loop.create_task(engine.run(scope))
    ended: Future[None] = Future()

    def stop() -> None:
        if not engine.is_stopping:
            engine.is_stopping = True
            with suppress(RuntimeError):  # It has just ended.
                loop.call_soon_threadsafe(task.cancel)

    def heed() -> None:
        """Another process may ask the run to stop, or fence it for a hand-off."""

        def is_ordered(tx: Transaction) -> bool:
            engine.calls_off = run_store.is_stop_requested(tx, run_id)
            return engine.calls_off or bool(run_store.handoff_url(tx, run_id))

        with suppress(StoreError):
            if environment.hub.wait(run_store.CONTROL_TOPIC, is_ordered, None, heeding):
                stop()

    heeding = Interrupt()
    environment.interrupt.on_interrupt = stop
    threading.Thread(target=_run_loop, args=(loop, task, ended), daemon=True).start()
    (listener := threading.Thread(target=heed, daemon=True)).start()
    try:
        environment.interrupt.on_sleep()
        if not environment.interrupt.is_set:
            ended.result()
    finally:
        stop()
        ended.exception()  # It waits, without raising.
        heeding.set()
        listener.join()
    error = None if task.cancelled() else task.exception()
    while isinstance(error, BaseExceptionGroup):
        error = error.exceptions[0]
    if error:
        raise error
