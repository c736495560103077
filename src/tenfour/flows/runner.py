"""The one runner, which starts, resumes, forks and stops runs for every caller.

Whatever can be checked is checked before the record is touched.
"""

import asyncio
import threading
from collections.abc import Callable, Collection, Sequence
from concurrent.futures import Future
from contextlib import ExitStack, closing, suppress
from dataclasses import replace
from pathlib import Path
from typing import Any, Literal, NamedTuple

from tenfour.config.secrets import Secrets
from tenfour.core.home_wide import saved_environments
from tenfour.core.hub import Interrupt
from tenfour.errors import Conflict, Invalid, StoreError, TimedOut
from tenfour.flows import values
from tenfour.flows.definition.flow_graph import Flow, definitions_of
from tenfour.flows.engine import tracing
from tenfour.flows.engine.executor import Executor
from tenfour.flows.extension_point import FlowExtension
from tenfour.flows.replay import forks
from tenfour.flows.runs import masking, once_steps, run_store
from tenfour.flows.runs.masking import MaskedValue
from tenfour.flows.runs.run_record import ACTIVE_STATES, RUN, RunEntry, RunRecord, is_within
from tenfour.flows.runs.run_store import RunWriter
from tenfour.flows.runs.scope import RunScope
from tenfour.flows.steps import step_functions
from tenfour.flows.steps.mcp_servers import McpServers
from tenfour.flows.steps.step_context import RunEnvironment, kill_leftovers, marker_of
from tenfour.flows.steps.step_functions import StepFunction
from tenfour.store.database import Transaction
from tenfour.store.failures import already_stored
from tenfour.system import process_tree

STOP_SECONDS = 180
SKIPPED = "The user skipped it."


class _LoadedFlow(NamedTuple):
    """A flow with all that it needs to run in this process."""

    flow: Flow
    functions: dict[str, StepFunction]
    secrets: Secrets
    export_trace: Callable[[RunRecord, float], str | None] | None

    def checked_input(self, given: Any) -> MaskedValue:
        """Check the input, with its defaults, and mask it."""
        try:
            exact = self.flow.input.filled(
                values.json_copy(given, "The input"), f"The input of {self.flow.label}"
            )
        except Invalid as error:
            raise Invalid(self.secrets.mask_error(str(error))) from None
        return MaskedValue(exact, self.secrets.mask(exact))

    def checked_definitions(self) -> dict[str, Any]:
        """Refuse a flow that holds a secret: a record would leak it, and a mask would change the flow."""
        definitions = definitions_of(self.flow)
        if (masked := self.secrets.mask(definitions)) != definitions:
            name = masking.names_in(masked)[0]
            raise Invalid(
                f"The flow holds the value of {name}, which is kept secret. "
                f"Write {{{{ secrets.{name} }}}} there or, if the match is by chance, unset that variable."
            )
        return definitions

    def as_plan(self, input: MaskedValue) -> dict[str, Any]:
        """Return what a record holds of the flow and its input."""
        plan = {"definitions": self.checked_definitions(), "input": input.masked}
        return plan | masking.notes(input, self.secrets)

    def input_of(self, record: RunRecord) -> MaskedValue:
        return MaskedValue(masking.restored(record.plan, "input", RUN, self.secrets), record.plan["input"])


class Runner:
    """Runs flows for one caller.

    `start`, `resume` and `fork` return the record once the run has stopped, whether or not it completed.
    With `detach` they only queue the run for the daemon. `functions` is for a caller that has already loaded
    the flow's steps, and does not want their files run again.
    """

    def __init__(self, environment: RunEnvironment, extensions: Sequence[FlowExtension] = ()) -> None:
        self._environment, self._extensions = environment, extensions
        self._hub, self._agent_id = environment.hub, environment.agent_id
        self.record: RunRecord | None = None
        """The run that it last began, so that it can be exported even after Ctrl-C."""

    def check(self, flow: Flow, functions: dict[str, StepFunction] | None = None) -> None:
        """Raise whatever would keep the flow from running here, such as a missing secret."""
        self._load(flow, functions)

    def start(
        self,
        flow: Flow,
        input: Any,
        *,
        budget: dict[str, float] | None = None,
        max_workers: int | None = None,
        detach: bool = False,
        functions: dict[str, StepFunction] | None = None,
        extra_head: dict[str, Any] | None = None,
    ) -> RunRecord:
        """Start a new run, in the caller's folder. `extra_head` is recorded for an extension to read."""
        loaded = self._load(flow, functions)
        given = loaded.checked_input(input)
        head: dict[str, Any] = {"folder": str(self._environment.folder), **(extra_head or {})}
        for extension in self._extensions:
            head |= extension.prepare_run(self._environment, flow)
        if budget:
            head["budget"] = budget
        if max_workers:
            head["max_workers"] = max_workers
        writer = self._create(loaded, given, head, [])
        return self._queue(writer) if detach else self._drive(writer, loaded, given)

    def fork(
        self,
        parent: RunRecord,
        *,
        flow: Flow | None = None,
        at: str | None = None,
        patch: Any = None,
        keep: Sequence[str] = (),
        rerun: Sequence[str] = (),
        detach: bool = False,
    ) -> RunRecord:
        """Start a new run that reuses the results of another.

        `at` is the step to run again, `keep` has the steps to reuse though they would change, and `rerun`
        has the `once` steps that the user allows to start again.
        """
        at = parent.path_of(at) if at else None
        loaded = self._load(flow or parent.flow, None)
        keep = [parent.path_of(each) for each in keep]
        rerun = [parent.path_of(each) for each in rerun]
        earlier = loaded.input_of(parent).exact
        given = loaded.checked_input(masking.patched(earlier, patch or {}))
        again = [at, *rerun] if at else rerun
        reused, warnings = forks.plan(
            parent, loaded.flow, given.exact, loaded.secrets, again=again, keep=keep
        )
        if unread := forks.unread_keys(loaded.flow, patch or {}):
            warnings.append(
                f"No step reads {', '.join(loaded.secrets.mask(unread)):.200} from the input, so patching it "
                "changes nothing. To change what a step is given, edit the file and fork with --flow."
            )
        if not parent.is_imported and parent[RUN].state not in ("running", "handed_off"):
            self._clean_up(parent)
        for warning in warnings:
            self._environment.tell(f"Warning: {warning}")
        folder = self._environment.folder if parent.is_imported else Path(parent.head["folder"])
        head = {"folder": str(folder), "parent": parent.id, "at": at, "warnings": warnings}
        if "max_workers" in parent.head and not parent.is_imported:
            head["max_workers"] = parent.head["max_workers"]
        for extension in self._extensions:
            added, reused = extension.prepare_fork(
                replace(self._environment, folder=folder), parent, loaded.flow, at=at, reused=reused
            )
            head |= added
        with self._hub.read() as tx:
            is_handed_off = bool(run_store.handoff_url(tx, parent.id))
            head |= once_steps.for_fork(tx, parent, loaded.flow, is_handed_off=is_handed_off)
        writer = self._create(loaded, given, head, reused)
        return self._queue(writer) if detach else self._drive(writer, loaded, given, rerun=rerun)

    def resume(
        self,
        record: RunRecord,
        *,
        rerun: Collection[str] = (),
        skip: Collection[str] = (),
        budget: dict[str, float] | None = None,
        max_workers: int | None = None,
        detach: bool = False,
        flow: Flow | None = None,
        functions: dict[str, StepFunction] | None = None,
    ) -> RunRecord:
        """Go on with a run, and repeat no step that finished. `max_workers` holds until it stops."""
        loaded = self._load(flow or record.flow, functions)
        return self._resume(
            record, loaded, rerun=rerun, skip=skip, budget=budget, max_workers=max_workers, detach=detach
        )

    def resume_queued(self, record: RunRecord, actions: Sequence[Sequence[Any]]) -> RunRecord:
        """Go on with a run for the daemon, with the action and the step of each order that was queued.

        If they name steps, no other failed step is tried again. A stop that came after them still holds.
        """
        # A decision is in the record, unless version 0.1 queued it.
        pending = [(action, step) for action, step in actions if step and _is_undecided(record, step)]
        named = [step for _, step in actions if step]
        return self._resume(
            record,
            self._load(record.flow, None),
            rerun=[step for action, step in pending if action == "retry"],
            skip=[step for action, step in pending if action == "skip"],
            left_failed=_other_failed_steps(record, named) if named else (),
            is_queued=True,
        )

    def decide(
        self,
        record: RunRecord,
        action: Literal["retry", "skip"],
        steps: Sequence[str],
        *,
        edited: Flow | None = None,
        save_environment: bool,
    ) -> None:
        """Record that the user retries or skips blocked steps. `edited` replaces the run's flow.

        The process that drives the run takes this up at once. If there is none, the daemon does.
        """
        paths = [find_undecided_step(record, each) for each in steps]
        plan = self._edited_plan(record, edited) if edited else {}
        with self._hub.write() as tx:
            # A run that is being handed off takes no more entries. The daemon tells the user so.
            is_fenced = bool(run_store.handoff_url(tx, record.id))
            for path in paths:
                data: dict[str, Any] = {"reason": SKIPPED} if action == "skip" else dict(plan)
                if action == "retry" and save_environment and record[path].error_code == "access_denied":
                    data["in_background"] = True  # Whoever drives the run now has the key that was refused.
                if not is_fenced:
                    state = "skipped" if action == "skip" else "pending"
                    RunWriter.decide(
                        self._hub,
                        tx,
                        agent_id=self._agent_id,
                        run_id=record.id,
                        path=path,
                        state=state,
                        data=data,
                    )
                run_store.queue_action(tx, record.id, self._agent_id, action, path)
                plan = {}
            if save_environment:
                owner = saved_environments.EnvironmentOwner("run", record.id)
                saved_environments.save(tx, self._hub.store.home, owner, saved_environments.current())
        saved_environments.delete_unused(self._hub.store)
        for path in paths if action == "skip" else ():
            process_tree.kill(marker_of(record.id, path))

    def _edited_plan(self, record: RunRecord, edited: Flow) -> dict[str, Any]:
        """Return what a record holds of an edited flow. Its defaults replace those of the earlier one."""
        loaded = self._load(edited, None)
        defaults = record.flow.input.with_defaults({})
        earlier = loaded.input_of(record).exact
        given = {key: each for key, each in earlier.items() if key not in defaults or defaults[key] != each}
        return loaded.as_plan(loaded.checked_input(given))

    def stop(self, run_id: str) -> None:
        """Stop a run, whichever process drives it, and clean up after it if that process has died."""
        with self._hub.write() as tx:
            if url := run_store.handoff_url(tx, run_id):
                raise Conflict(f"Run {run_id} was handed to {url}. Stop it there.")
            run_store.request_stop(tx, run_id)
        if not run_store.wait_until_stopped(self._hub, run_id, STOP_SECONDS, Interrupt()):
            raise TimedOut(f"Run {run_id} is asked to stop, and has not yet. See `tenfour crew status`.")
        if run_store.load(self._hub, run_id)[RUN].state not in ("queued", "interrupted"):
            return
        try:  # Nobody must resume it during the cleanup.
            writer = RunWriter.take_over(self._hub, self._agent_id, run_id, keeps_stop=True)
        except Conflict:  # The daemon was just about to begin.
            self.stop(run_id)
            return
        try:
            self._clean_up(writer.record)
        finally:
            writer.write(RUN, "interrupted", {})

    def _load(self, flow: Flow, functions: dict[str, StepFunction] | None) -> _LoadedFlow:
        if step_functions.is_only_declaring():
            raise Invalid(
                'A step with a timeout imports its file. Run flows under `if __name__ == "__main__":`.'
            )
        if not functions:
            provided: dict[str, Callable[..., Any]] = {}
            for extension in self._extensions:
                provided |= extension.step_functions()
            functions = step_functions.load_all(flow, provided)
        secrets = Secrets(self._hub.settings)
        for name in {name for step in flow.all_steps() for name in step.secrets}:
            secrets.value(name)
        export_trace = tracing.exporter(secrets.expand(self._hub.settings["trace.endpoint"]))
        return _LoadedFlow(flow, functions, secrets, export_trace)

    def _create(
        self, loaded: _LoadedFlow, input: MaskedValue, head: dict[str, Any], reused: list[RunEntry]
    ) -> RunWriter:
        head = loaded.as_plan(input) | head
        return RunWriter.begin(
            self._hub,
            self._agent_id,
            label=loaded.flow.label,
            file=loaded.flow.document.name,
            head=head,
            reused=reused,
        )

    def _resume(
        self,
        record: RunRecord,
        loaded: _LoadedFlow,
        *,
        rerun: Collection[str],
        skip: Collection[str],
        budget: dict[str, float] | None = None,
        max_workers: int | None = None,
        detach: bool = False,
        left_failed: Collection[str] = (),
        is_queued: bool = False,
    ) -> RunRecord:
        rerun = [_find_step_to_rerun(record, each) for each in rerun]
        skip = [find_undecided_step(record, each) for each in skip]
        if both := set(rerun) & set(skip):
            raise Invalid(f"Step {min(both)} cannot be both run again and skipped. Choose one.")
        if record[RUN].state == "completed":
            self.record = record
            return record
        input = loaded.input_of(record)
        writer = RunWriter.take_over(
            self._hub, self._agent_id, record.id, {"budget": budget} if budget else {}, keeps_stop=is_queued
        )
        if len(writer.record.plans) > len(record.plans):  # The user has just retried with an edited flow.
            loaded = self._load(writer.record.flow, None)
            input = loaded.input_of(writer.record)
        rerun += [path for path, history in writer.record.paths.items() if history.state == "pending"]
        left_failed = [path for path in left_failed if not any(is_within(each, path) for each in rerun)]
        for path in skip:
            if not writer.record[path].is_finished:
                process_tree.kill(marker_of(record.id, path))
                writer.write(path, "skipped", {"reason": SKIPPED, "decided": True})
        if detach:
            return self._queue(writer)
        # A queued run has its environment, which a later command may have replaced since this process began.
        return self._drive(
            writer,
            loaded,
            input,
            rerun=rerun,
            left_failed=left_failed,
            max_workers=max_workers,
            save_environment=not is_queued,
        )

    def _save_environment(self, run_id: str) -> None:
        """Keep this process's variables, for whatever goes on with the run in the background."""
        store, current = self._hub.store, saved_environments.current()
        owner = saved_environments.EnvironmentOwner("run", run_id)
        with self._hub.write() as tx:
            saved_environments.save(tx, store.home, owner, current)
        saved_environments.delete_unused(store)

    def _clean_up(self, record: RunRecord) -> None:
        kill_leftovers(record)
        for extension in self._extensions:
            extension.clean_up(self._environment, record)

    def _queue(self, writer: RunWriter) -> RunRecord:
        self.record = writer.record
        self._save_environment(writer.record.id)
        writer.write(RUN, "queued", {})
        return writer.record

    def _drive(
        self,
        writer: RunWriter,
        loaded: _LoadedFlow,
        input: MaskedValue,
        *,
        rerun: Collection[str] = (),
        left_failed: Collection[str] = (),
        max_workers: int | None = None,
        save_environment: bool = True,
    ) -> RunRecord:
        """Execute the run in this process, until it stops."""
        environment = self._environment
        record = self.record = writer.record
        began = record[RUN].entries[-1].time
        environment.progress(RUN, "running", record.id)
        advice = f"Run {record.id} has begun; `tenfour run --resume {record.id}` goes on with it."

        def reload() -> tuple[RunScope, dict[str, StepFunction]]:
            edited = self._load(record.flow, None)
            return RunScope(edited.flow, "", edited.input_of(record), loaded.secrets), edited.functions

        try:
            if save_environment:
                self._save_environment(record.id)
            with already_stored(advice), ExitStack() as stack:
                for extension in self._extensions:
                    stack.enter_context(extension.while_running(environment, record))
                folder = Path(record.head["folder"])
                mcp_servers = McpServers(self._hub.settings["mcp.servers"], loaded.secrets, folder)
                stack.callback(mcp_servers.close)
                executor = Executor(
                    writer,
                    functions=loaded.functions,
                    environment=environment,
                    extensions=self._extensions,
                    secrets=loaded.secrets,
                    mcp_servers=mcp_servers,
                    max_workers=max_workers or record.head.get("max_workers"),
                    rerun=rerun,
                    left_failed=left_failed,
                    reload=reload,
                )
                scope = RunScope(loaded.flow, "", input, loaded.secrets)
                _execute(executor, scope, environment, record.id)
        finally:
            writer.close()
            if record[RUN].state == "interrupted":
                with self._hub.read() as tx:
                    url = run_store.handoff_url(tx, record.id)
                if url:
                    environment.tell(f"Stopped. It is being handed to {url}.")
                else:
                    environment.tell(f"Stopped. To go on: tenfour run --resume {record.id}")
        if loaded.export_trace and (problem := loaded.export_trace(record, began)):
            environment.tell(problem)
        return record


def _is_undecided(record: RunRecord, path: str) -> bool:
    return not (record[path].is_finished or record[path].state == "pending")


def _other_failed_steps(record: RunRecord, named: list[str]) -> set[str]:
    """Return the failed steps that neither are nor contain one of those named."""
    failed = [path for path, history in record.paths.items() if history.state == "failed"]
    return {path for path in failed if not any(is_within(each, path) for each in named)}


def find_undecided_step(record: RunRecord, wanted: str) -> str:
    """Return the path of a step that the user may rerun or skip."""
    path = record.path_of(wanted)
    if record[path].state not in ("interrupted", "failed", *ACTIVE_STATES) or record.children.get(path):
        raise Invalid(f"There is nothing to decide on step {path}. Name one that was cut off, or failed.")
    return path


def _find_step_to_rerun(record: RunRecord, wanted: str) -> str:
    """Return a path for `rerun`, which may also be a `once` step not yet reached, a fan-out or a flow."""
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


def _execute(executor: Executor, scope: RunScope, environment: RunEnvironment, run_id: str) -> None:
    """Run the executor in a thread, so that Ctrl-C cannot cut a write and the caller may have a loop."""
    loop = asyncio.new_event_loop()
    task = loop.create_task(executor.run(scope))
    ended: Future[None] = Future()

    def stop() -> None:
        if not executor.is_stopping:
            executor.is_stopping = True
            with suppress(RuntimeError):  # It has just ended.
                loop.call_soon_threadsafe(task.cancel)

    def watch_for_stop() -> None:
        """Stop when another process asks for that, or fences the run for a hand-off.

        A decision of the user's comes with the same notification, and is passed on to the executor.
        """

        def is_stop_wanted(tx: Transaction) -> bool:
            if run_store.has_queued_actions(tx, run_id):
                with suppress(RuntimeError):  # It has just ended.
                    loop.call_soon_threadsafe(executor.woken.set)
            executor.cancels_requests = run_store.is_stop_requested(tx, run_id)
            return executor.cancels_requests or bool(run_store.handoff_url(tx, run_id))

        with suppress(StoreError):
            if environment.hub.wait(run_store.CONTROL_TOPIC, is_stop_wanted, None, watching):
                stop()

    watching = Interrupt()
    environment.interrupt.on_interrupt = stop
    threading.Thread(target=_run_loop, args=(loop, task, ended), daemon=True).start()
    (listener := threading.Thread(target=watch_for_stop, daemon=True)).start()
    try:
        environment.interrupt.on_sleep()
        if not environment.interrupt.is_set:
            ended.result()
    finally:
        stop()
        ended.exception()  # It waits, without raising.
        watching.set()
        listener.join()
    error = None if task.cancelled() else task.exception()
    while isinstance(error, BaseExceptionGroup):
        error = error.exceptions[0]
    if error:
        raise error
