"""Executes the steps of a run, as far as they can go.

A new run, a fork and a resumed run differ only in what their record already holds. One thread decides what
to start and writes the record. Each attempt at a step works in a thread of its own.

The user may retry or skip a step meanwhile. The executor then goes over the flow's steps again, beside those
that are under way, and with the edited flow if the retry brought one.
"""

import asyncio
import logging
import re
import shlex
from collections import defaultdict
from collections.abc import Awaitable, Callable, Collection, Coroutine, Iterator, Sequence
from concurrent import futures
from contextlib import closing, contextmanager, nullcontext
from pathlib import Path
from typing import Any, NamedTuple

from tenfour.config.secrets import Secrets
from tenfour.errors import Invalid, StoreError, TenfourError
from tenfour.flows import values
from tenfour.flows.definition.flow_graph import Flow, Step
from tenfour.flows.engine import remote_steps, step_calls
from tenfour.flows.extension_point import FlowExtension
from tenfour.flows.runs import masking, once_steps, run_store
from tenfour.flows.runs.budget import Budget
from tenfour.flows.runs.masking import MaskedValue
from tenfour.flows.runs.run_record import (
    MASKED_SECRETS,
    RUN,
    UNVERIFIABLE,
    FlowFailure,
    error_code_of,
    failing_as,
    is_within,
    masking_warning,
)
from tenfour.flows.runs.run_store import RunWriter
from tenfour.flows.runs.scope import NO_ITEM, RunScope, StepArguments, fan_out_items
from tenfour.flows.steps.mcp_servers import McpServers
from tenfour.flows.steps.step_context import RunEnvironment, StepContext, marker_of
from tenfour.flows.steps.step_functions import StepFunction, describe_error
from tenfour.system import process_tree

log = logging.getLogger(__name__)

LONGEST_BACKOFF = 300.0
CLEANUP_SECONDS = 120
MAX_OPEN_APPROVALS = 100  # In one run. Each waits in a thread, with a few open files.


class WorkerSlots:
    """The places that an attempt holds among `max_workers`. Only the executor's thread uses them."""

    def __init__(self, pools: Sequence[asyncio.Semaphore]) -> None:
        """`pools` has the innermost flow first, so that no flow waits on one that waits on it."""
        self._pools = pools
        self._held: list[asyncio.Semaphore] = []
        self._waiter: asyncio.Task[Any] | None = None

    async def take(self) -> None:
        self._waiter = asyncio.current_task()
        try:
            for pool in self._pools:
                await pool.acquire()
                self._held.append(pool)
        finally:
            self._waiter = None

    def release(self) -> None:
        while self._held:
            self._held.pop().release()

    def close(self) -> None:
        """Release them for good, even if the step's thread is just asking for them again."""
        self._pools = ()
        if self._waiter:
            self._waiter.cancel()
        self.release()


class InheritedOptions(NamedTuple):
    """What a step inherits from the flows around it."""

    workers: tuple[asyncio.Semaphore, ...] = ()
    once: bool = False
    is_timed: bool = False

    def of(self, step: Step) -> "InheritedOptions":
        return InheritedOptions(
            self.workers, self.once or step.once, self.is_timed or step.timeout is not None
        )


class Executor:
    """Executes one run, once."""

    def __init__(
        self,
        writer: RunWriter,
        *,
        functions: dict[str, StepFunction],
        environment: RunEnvironment,
        extensions: Sequence[FlowExtension],
        secrets: Secrets,
        mcp_servers: McpServers,
        max_workers: int | None,
        rerun: Collection[str],
        left_failed: Collection[str],
        reload: Callable[[], tuple[RunScope, dict[str, StepFunction]]],
    ) -> None:
        """`rerun` has the `once` steps that the user allows, and `left_failed` those not to try again.

        `reload` loads the flow that the record holds, after the user has edited it. `max_workers` replaces
        that of the run's own flow.
        """
        self._writer, self._record = writer, writer.record
        self._functions, self._environment, self._secrets = functions, environment, secrets
        self._extensions, self._mcp_servers, self._max_workers = extensions, mcp_servers, max_workers
        self._remote = next((each for each in extensions if each.has_workers), None)
        self._rerun, self._reload = set(rerun), reload
        self._folder = Path(self._record.head["folder"])
        self._outputs = masking.ExactOutputs(self._record, secrets)
        self._started: set[str] = set()
        """The `once` steps that it has started. The user's permission holds for one start of each."""
        self._undecided: list[str] = []
        self._left_failed = set(left_failed)
        self._tried: set[str] = set()
        """The flow's own steps that it has begun, and that the user has not retried since."""
        self._turns: dict[str, asyncio.Lock] = defaultdict(asyncio.Lock)
        self.woken = asyncio.Event()
        """Setting this makes it look for the user's decisions."""
        self._approvals = asyncio.Semaphore(MAX_OPEN_APPROVALS)
        self._budget = Budget(environment.hub, self._record)
        self.is_stopping = False
        self.cancels_requests = False
        """Whether stopping cancels open requests. Otherwise a resumed run takes them up again."""

    async def run(self, scope: RunScope) -> None:
        self._scope = scope
        try:
            await self._run_with_decisions()
            scope = self._scope
            output = self._result(scope)
            notes = self._warn(RUN, scope.masked_in(output)) | _unverifiable(not output.is_verifiable)
            self._write(RUN, "completed", output=output.masked, **notes)
        except asyncio.CancelledError:
            self._write(RUN, "interrupted")
        except StoreError:
            raise
        except TenfourError as error:
            if self._undecided:
                self._write(RUN, "waiting", error=self._why_waiting(), error_code="maybe_started")
            else:
                self._write(RUN, "failed", **_failure(error), **_unverifiable(scope.has_secrets))

    def _why_waiting(self) -> str:
        resume, first = f"tenfour run --resume {self._record.id}", shlex.quote(self._undecided[0])
        history = self._record[self._undecided[0]]
        earlier = "" if history.count("running") else f" Step {self._undecided[0]}: {history.last('error')}"
        return (
            f"Marked `once`, and may have been started already: {', '.join(self._undecided)}.{earlier} "
            f"See whether it took effect. Then `{resume} --rerun {first}`, or `{resume} --skip {first}`."
        )

    def _warn(self, path: str, names: list[str]) -> dict[str, Any]:
        """Say that masking has changed something, and give the note of that for the record."""
        if not names:
            return {}
        self._environment.tell(f"Warning: {masking_warning(path, names)}")
        return {MASKED_SECRETS: names}

    def _write(self, path: str, state: str, *, durable: bool = True, **data: Any) -> None:
        """Write an entry. A `MaskedValue` is recorded masked, with what is needed to put it back."""
        masked: dict[str, Any] = {}
        for key, value in data.items():
            if isinstance(value, MaskedValue):
                value = value._replace(masked=self._secrets.mask(value.masked))
                masked |= {key: value.masked} | masking.notes(value, self._secrets)
                if key == "output":
                    self._outputs.remember(path, value)
            elif key == "error_code":
                masked[key] = value
            elif key == "error":
                masked[key] = values.escape_surrogates(self._secrets.mask_error(value))
            else:
                masked[key] = self._secrets.mask(value)
        self._writer.write(path, state, masked, durable=durable)
        log.debug("Run %s: %s is %s", self._record.id, path or "the run", state)
        self._environment.progress(path, state, masked.get("error") or masked.get("feedback", ""))

    async def _run_with_decisions(self) -> None:
        """Run the flow's steps, and go over them again each time that the user decides on one."""
        options = InheritedOptions(workers=(self._pool(self._max_workers or self._scope.flow.max_workers),))
        async with asyncio.TaskGroup() as group:
            while True:
                latest = group.create_task(self._run_steps(self._scope, options))
                latest.add_done_callback(lambda _: self.woken.set())
                while not self._take_decisions():
                    if latest.done():
                        return
                    await self.woken.wait()
                    self.woken.clear()

    def _pool(self, max_workers: int | None) -> asyncio.Semaphore:
        return asyncio.Semaphore(max_workers or self._environment.hub.settings["run.max_workers"])

    def _take_decisions(self) -> bool:
        """Make the steps that the user has decided on due again, and say whether there were any."""
        decisions = self._writer.take_decisions()
        if any("definitions" in each.data for each in decisions):
            self._scope, functions = self._reload()
            self._functions = self._functions | functions
            self._budget.reload()
        for decision in decisions:
            if not decision.data.get("in_background"):
                self._take_decision(decision.step, decision.state)
        return bool(decisions)

    def _take_decision(self, path: str, state: str) -> None:
        outermost = re.split(r"[/\[]", path)[0]
        failed = {each for each, history in self._record.paths.items() if history.state == "failed"}
        self._left_failed |= {each for each in failed if is_within(each, outermost)}
        self._left_failed = {each for each in self._left_failed if not is_within(path, each)}
        self._undecided = [each for each in self._undecided if each != path]
        self._tried.discard(outermost)
        self._started.discard(path)
        self._rerun.add(path)
        with self._environment.hub.write() as tx:
            run_store.delete_decision(tx, self._record.id, path)
        self._environment.progress(path, state, "")

    async def _run_flow(self, scope: RunScope, options: InheritedOptions) -> MaskedValue:
        workers = (self._pool(scope.flow.max_workers or self._max_workers), *options.workers)
        await self._run_steps(scope, options._replace(workers=workers))
        return self._result(scope)

    async def _run_steps(self, scope: RunScope, options: InheritedOptions) -> None:
        ended = {each: asyncio.Event() for each in scope.flow.steps}

        async def run_when_ready(step: Step) -> None:
            for need in step.needs:
                await ended[need].wait()
            path = scope.prefix + step.id
            async with self._turns[path]:  # An earlier pass over the steps may have it under way.
                if scope.masked.is_ready(step) and self._is_due(path) and self._take_turn(scope, path):
                    await self._run_step(scope, step, path, options.of(step))
            scope.note(step, self._record[path], self._outputs.of(path))
            ended[step.id].set()

        async with asyncio.TaskGroup() as group:
            for step in scope.flow.steps.values():
                group.create_task(run_when_ready(step))

    def _take_turn(self, scope: RunScope, path: str) -> bool:
        """Say whether a step may begin. Each of the flow's own does so once, and from the current flow."""
        if scope.prefix:
            return True
        if scope is not self._scope or path in self._tried:
            return False
        self._tried.add(path)
        return True

    def _result(self, scope: RunScope) -> MaskedValue:
        self._require_finished([scope.prefix + step.id for step in scope.flow.order])
        return scope.result()

    async def _halt_if_stopping(self) -> None:
        """Wait to be cancelled, so that a stop is not held up by the templates of every ready step."""
        if self.is_stopping:
            await asyncio.Event().wait()

    def _is_due(self, path: str) -> bool:
        return not self._record[path].is_finished and path not in self._left_failed

    def _require_finished(self, paths: list[str]) -> None:
        for path in paths:
            if not (history := self._record[path]).is_finished:
                error = history.last("error") or "It did not finish."
                if history.error_code != "step_failed":  # Otherwise it names the step inside that failed.
                    error = f"Step {path} failed: {error}"
                raise FlowFailure(error, "step_failed")

    async def _run_step(self, scope: RunScope, step: Step, path: str, options: InheritedOptions) -> None:
        await self._halt_if_stopping()
        try:
            wanted = scope.should_run(step)
            if not wanted.exact:
                condition = getattr(step.condition, "source", "Its condition")
                notes = _unverifiable(not wanted.is_verifiable)
                self._write(path, "skipped", reason=f"{condition} is false.", **notes)
                return
            items = None if step.for_each is None else scope.items(step)
        except Invalid as error:
            self._write(path, "failed", **_failure(error), **_unverifiable(scope.has_secrets))
            return
        if items is None:
            await self._run_unit(
                scope, step, path, item=NO_ITEM._replace(is_verifiable=wanted.is_verifiable), options=options
            )
            return

        async def fan_out() -> dict[str, Any]:
            exact, masked = fan_out_items(path, items.exact), fan_out_items(path, items.masked)
            async with asyncio.TaskGroup() as group:
                for each in filter(self._is_due, exact):
                    item = MaskedValue(exact[each], masked[each])
                    group.create_task(self._run_unit(scope, step, each, item=item, options=options))
            self._require_finished(list(exact))
            outputs = [self._record[each].last("output") for each in exact]
            return {"output": values.json_copy(outputs, "The step's output")}

        notes = _unverifiable(not (wanted.is_verifiable and items.is_verifiable))
        self._write(path, "running", durable=False, arguments=items.masked, **notes)
        await self._record_outcome(path, fan_out, timeout=None, details={})

    async def _run_unit(
        self, scope: RunScope, step: Step, path: str, *, item: MaskedValue, options: InheritedOptions
    ) -> None:
        """Run a step, or one item of it. A flow that it calls runs on a worker, while one offers it."""
        if (flow := step.flow) and not self._record.children.get(path):
            is_once = await remote_steps.is_remote_and_once(flow, self._record[path], self._remote)
            if is_once is not None:
                remote = remote_steps.as_remote(step, flow, self._remote)
                remote_options = options._replace(once=options.once or is_once)
                await self._run_with_retries(scope, remote, path, item=item, options=remote_options)
                if remote_steps.is_remote_only(flow) or not remote_steps.found_no_worker(self._record[path]):
                    return
        await self._run_with_retries(scope, step, path, item=item, options=options)

    async def _run_with_retries(
        self, scope: RunScope, step: Step, path: str, *, item: MaskedValue, options: InheritedOptions
    ) -> None:
        """Make attempts until one succeeds or none is left. A step holds no slot while it backs off."""
        is_once = options.once and not step.flow
        only_waits = self._only_waits(step)
        for retry in range(step.retries + 1):
            if retry:
                await asyncio.sleep(min(step.backoff * 2 ** (retry - 1), max(step.backoff, LONGEST_BACKOFF)))
            if is_once and self._record[path].count("running") and not self._may_rerun(path):
                # Left running, it could take effect after the user has checked that it did not.
                process_tree.kill(marker_of(self._record.id, path))
                self._undecided.append(path)
                return
            # A called flow is no work of its own, and would otherwise wait for the place that it holds.
            with closing(WorkerSlots(() if step.flow else options.workers)) as workers:
                if not only_waits:
                    await workers.take()
                async with self._approvals if only_waits else nullcontext():
                    await self._halt_if_stopping()
                    # While it waited, the user may have skipped it or edited the flow.
                    if self._record[path].is_finished:
                        return
                    if path == step.id and scope is not self._scope:
                        self._tried.discard(path)
                        return
                    if not (arguments := self._arguments(scope, step, path, item)):
                        return
                    if is_once and not self._claim(step, path, arguments):
                        return
                    await self._attempt(
                        scope, step, path, arguments=arguments, options=options, workers=workers
                    )
            if self._record[path].state != "failed" or remote_steps.falls_back(step, self._record[path]):
                return

    def _only_waits(self, step: Step) -> bool:
        return any(extension.only_waits(step) for extension in self._extensions)

    def _arguments(self, scope: RunScope, step: Step, path: str, item: MaskedValue) -> StepArguments | None:
        """Give the arguments of the next attempt, or fail the step if it cannot have one."""
        try:
            arguments = scope.arguments(step, item)
            self._budget.require()
        except Invalid as error:
            notes = _unverifiable(scope.has_secrets or bool(step.secrets))
            self._write(path, "failed", **_failure(error), **notes)
            return None
        is_verifiable = item.is_verifiable and arguments.value.is_verifiable
        return arguments._replace(value=arguments.value._replace(is_verifiable=is_verifiable))

    def _may_rerun(self, path: str) -> bool:
        return path not in self._started and any(is_within(path, each) for each in self._rerun)

    def _claim(self, step: Step, path: str, arguments: StepArguments) -> bool:
        """Say whether a `once` step may start. Of the runs of one family, only one gets it unasked."""
        keys = once_steps.keys_of(
            path, arguments.value.masked, is_remote=isinstance(step, remote_steps.RemoteStep)
        )
        with self._environment.hub.write() as tx:
            earlier = once_steps.claim(tx, self._record, keys, is_allowed=self._may_rerun(path))
        if earlier:
            self._write(path, "failed", error=str(earlier), error_code="maybe_started", **_unverifiable(True))
            self._undecided.append(path)
            return False
        self._started.add(path)
        return True

    def _context(self, scope: RunScope, step: Step, path: str, workers: WorkerSlots) -> StepContext:
        history, loop = self._record[path], asyncio.get_running_loop()

        def in_executor(work: Callable[[], Coroutine[Any, Any, None]]) -> None:
            """Make the step's thread wait until the executor has done the work, or the step is stopped."""
            context.raise_if_stopped()
            done = asyncio.run_coroutine_threadsafe(work(), loop)
            while not futures.wait([done], 0.1).done:
                context.raise_if_stopped()
            done.result()

        def mark(state: str, **data: Any) -> None:
            async def write() -> None:
                if "answer" in data:  # A resumed attempt may make its output from this.
                    data["answer"] = MaskedValue(data["answer"], data["answer"])
                if not context.stopped.is_set():
                    self._write(path, state, **data)

            in_executor(write)

        @contextmanager
        def without_worker() -> Iterator[None]:
            async def release() -> None:
                workers.release()

            in_executor(release)
            yield
            in_executor(workers.take)

        context = StepContext(
            environment=self._environment,
            secrets=self._secrets,
            folder=self._folder,
            flow=scope.flow.name,
            record=self._record,
            path=path,
            budget=self._budget,
            mcp_servers=self._mcp_servers,
            mark=mark,
            history=list(history.entries),
            failures=history.count("failed"),
            schema=scope.masked.schema_for(step),
            without_worker=nullcontext if self._only_waits(step) else without_worker,
        )
        return context

    async def _attempt(
        self,
        scope: RunScope,
        step: Step,
        path: str,
        *,
        arguments: StepArguments,
        options: InheritedOptions,
        workers: WorkerSlots,
    ) -> None:
        context = self._context(scope, step, path, workers)
        if self._record[path].state == "interrupted":
            process_tree.kill(context.marker)  # What a killed driver left running.

        async def call_flow(flow: Flow) -> MaskedValue:
            inner = RunScope(flow, f"{path}/", arguments.value, self._secrets)
            return await self._run_flow(inner, options)

        async def call_function() -> MaskedValue:
            function = remote_steps.function_for(step, once=options.once) or self._functions[step.uses]
            function.input.check(arguments.given, f"The input of {step.uses}")
            try:
                output = await step_calls.call(function, arguments.given, context, is_timed=options.is_timed)
            except asyncio.CancelledError:
                context.is_abandoned = self.cancels_requests or not self.is_stopping
                context.stop()
                context.cleaning_up.acquire(timeout=CLEANUP_SECONDS)
                raise
            for extension in self._extensions:
                extension.check_output(scope.flow, step, output)
            return MaskedValue(output, output)

        async def work() -> dict[str, Any]:
            output = await (call_flow(step.flow) if step.flow else call_function())
            with failing_as("step_output_mismatch"):
                step.output.check(output.exact, "The step's output")
            return {"output": output} | _unverifiable(not output.is_verifiable)

        notes = scope.masked.quoted(step) | remote_steps.start_notes(step, once=options.once)
        notes |= self._warn(path, arguments.masked_from_model)
        notes |= _unverifiable(not arguments.value.is_verifiable)
        # Were a power cut to lose this entry, the step would only run again, which matters for `once` alone.
        self._write(
            path, "running", durable=options.once, uses=step.uses, arguments=arguments.value.masked, **notes
        )
        await self._record_outcome(
            path, work, timeout=step.timeout, details=context.details, is_flow=bool(step.flow)
        )

    async def _record_outcome(
        self,
        path: str,
        work: Callable[[], Awaitable[dict[str, Any]]],
        *,
        timeout: float | None,
        details: dict[str, Any],
        is_flow: bool = False,
    ) -> None:
        """Record how the work ends. If it completes, it gives the data for that entry."""

        def end(state: str, **data: Any) -> None:
            if details:
                data["details"] = dict(details)  # A copy, since a stopped step may still be adding to it.
            self._write(path, state, **data)

        try:
            async with asyncio.timeout(timeout):
                result = await work()
        except asyncio.CancelledError:
            if self.is_stopping:
                end("interrupted")
            else:
                end("failed", error="It was stopped, with the flow around it.", error_code="stopped")
            raise
        except TimeoutError:
            end("failed", error=f"It was stopped after its timeout of {timeout:g} s.", error_code="timeout")
        except StoreError:
            raise
        except (TenfourError, RecursionError) as error:
            if any(is_within(each, path) for each in self._undecided):
                end("interrupted")
            else:
                met_secrets = is_flow and (self._record.has_masks or isinstance(error, masking.MissingSecret))
                end("failed", **_failure(error), **_unverifiable(met_secrets))
        else:
            end("completed", **result)


def _failure(error: BaseException) -> dict[str, Any]:
    return {"error": describe_error(error), "error_code": error_code_of(error)}


def _unverifiable(is_so: bool) -> dict[str, Any]:
    return {UNVERIFIABLE: True} if is_so else {}
