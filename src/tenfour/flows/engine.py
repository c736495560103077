"""Takes a record as far as it can go. A new run, a fork and a resumed run differ only in what theirs holds.

One thread decides and writes. Each attempt at a step works in a thread of its own.
"""

import asyncio
import shlex
import threading
from collections.abc import Awaitable, Callable, Collection
from concurrent import futures
from contextlib import AsyncExitStack
from pathlib import Path
from typing import Any, NamedTuple

from tenfour.errors import Invalid, Refused, StoreError, TenfourError
from tenfour.flows import calls, processes, remote, values
from tenfour.flows.budget import Budget
from tenfour.flows.context import Context, Surroundings, marker_of
from tenfour.flows.definitions import Step
from tenfour.flows.kinds import Kind, explained
from tenfour.flows.record import RUN, is_within
from tenfour.flows.runs import Journal
from tenfour.flows.scope import Scope, units
from tenfour.flows.secrets import Secrets

LONGEST_BACKOFF = 300.0
TIDYING_SECONDS = 120


class Terms(NamedTuple):
    """What a step inherits from the flows around it."""

    workers: tuple[asyncio.Semaphore, ...] = ()
    once: bool = False
    is_timed: bool = False

    def of(self, step: Step) -> "Terms":
        return Terms(self.workers, self.once or step.once, self.is_timed or step.timeout is not None)


class Engine:
    def __init__(
        self,
        journal: Journal,
        kinds: dict[str, Kind],
        around: Surroundings,
        secrets: Secrets,
        rerun: Collection[str],
        spared: Collection[str],
    ) -> None:
        """Steps in `spared` failed before, and are left as they are."""
        self._journal, self._record = journal, journal.record
        self._kinds, self._around, self._secrets, self._rerun = kinds, around, secrets, set(rerun)
        self._folder = Path(self._record.head["folder"])
        self._undecided: list[str] = []
        self._spared = spared
        self._budget, self._merging = Budget(around.hub, self._record), threading.Lock()
        self.is_stopping = False
        self.calls_off = False
        """Whether stopping cancels open requests. Otherwise a resumed run takes them up again."""

    async def run(self, scope: Scope) -> None:
        try:
            self._write(RUN, "completed", output=await self._flow(scope, Terms()))
        except asyncio.CancelledError:
            self._write(RUN, "interrupted")
        except StoreError:
            raise
        except TenfourError as error:
            if self._undecided:
                self._write(RUN, "waiting", error=self._question())
            else:
                self._write(RUN, "failed", error=str(error))

    def _question(self) -> str:
        resume, first = f"tenfour run --resume {self._record.id}", shlex.quote(self._undecided[0])
        return (
            f"Marked `once`, started and not finished: {', '.join(self._undecided)}. See whether it took "
            f"effect. Then `{resume} --rerun {first}`, or `{resume} --skip {first}`."
        )

    def _write(self, path: str, state: str, *, durable: bool = True, **data: Any) -> None:
        hidden = {key: self._secrets.hidden(value) for key, value in data.items()}
        if "error" in data:
            hidden["error"] = self._secrets.hidden_in_error(data["error"])
        self._journal.write(path, state, hidden, durable=durable)
        self._around.progress(path, state, hidden.get("error") or hidden.get("feedback", ""))

    async def _flow(self, scope: Scope, terms: Terms) -> Any:
        terms = terms._replace(workers=(asyncio.Semaphore(scope.flow.max_workers), *terms.workers))
        ended = {each: asyncio.Event() for each in scope.flow.steps}

        async def in_turn(step: Step) -> None:
            for need in step.needs:
                await ended[need].wait()
            path = scope.prefix + step.id
            if scope.is_ready(step) and self._is_due(path):
                await self._step(scope, step, path, terms.of(step))
            scope.note(step, self._record[path])
            ended[step.id].set()

        async with asyncio.TaskGroup() as group:
            for step in scope.flow.steps.values():
                group.create_task(in_turn(step))
        self._require([scope.prefix + step.id for step in scope.flow.order])
        return scope.result()

    def _is_due(self, path: str) -> bool:
        return not self._record[path].is_finished and path not in self._spared

    def _require(self, paths: list[str]) -> None:
        for path in paths:
            if not (history := self._record[path]).is_finished:
                error = history.last("error") or "It did not finish."
                names_its_part = error.startswith((f"Step {path}/", f"Step {path}["))
                raise TenfourError(error if names_its_part else f"Step {path} failed: {error}")

    async def _step(self, scope: Scope, step: Step, path: str, terms: Terms) -> None:
        try:
            if not scope.wants(step):
                condition = getattr(step.condition, "source", "Its condition")
                self._write(path, "skipped", reason=f"{condition} is false.")
                return
            items = None if step.for_each is None else scope.items(step)
        except Invalid as error:
            self._write(path, "failed", error=str(error))
            return
        if items is None:
            await self._unit(scope, step, path, {}, terms)
            return

        async def fan_out() -> Any:
            paths = units(path, items)
            async with asyncio.TaskGroup() as group:
                for each, item in paths.items():
                    if self._is_due(each):
                        group.create_task(self._unit(scope, step, each, item, terms))
            self._require(list(paths))
            return values.plain([self._record[each].last("output") for each in paths], "The step's output")

        self._write(path, "running", durable=False, arguments=items)
        await self._settle(path, fan_out, None, {})

    async def _unit(self, scope: Scope, step: Step, path: str, item: dict[str, Any], terms: Terms) -> None:
        """A step, or one item of it. A flow that it calls is run elsewhere, while anyone offers it."""
        if (flow := step.flow) and not self._record.children.get(path):
            once = await remote.is_once_elsewhere(flow, self._record[path], self._around.workers)
            if once is not None:
                await self._tries(
                    scope, remote.placed(step, flow), path, item, terms._replace(once=terms.once or once)
                )
                if remote.is_only_elsewhere(flow) or not remote.is_unserved(self._record[path]):
                    return
        await self._tries(scope, step, path, item, terms)

    async def _tries(self, scope: Scope, step: Step, path: str, item: dict[str, Any], terms: Terms) -> None:
        """With its retries. It holds no worker while it backs off."""
        for retry in range(step.retries + 1):
            if retry:
                await asyncio.sleep(min(step.backoff * 2 ** (retry - 1), max(step.backoff, LONGEST_BACKOFF)))
            if terms.once and not step.flow and self._record[path].count("running"):
                if path not in self._rerun:
                    processes.end(marker_of(self._record.id, path))  # Or it could take effect after the look.
                    self._undecided.append(path)
                    return
                self._rerun.remove(path)
            async with AsyncExitStack() as held:
                # Innermost first, and only for real work, so that no flow waits on one that waits on it.
                for workers in () if step.flow else terms.workers:
                    await held.enter_async_context(workers)
                try:
                    arguments = step.input.check(scope.arguments(step, item), "The step's input")
                    self._budget.require()
                except (Invalid, Refused) as error:
                    self._write(path, "failed", error=str(error))
                    return
                await self._attempt(scope, step, path, item, arguments, terms)
            if self._record[path].state != "failed" or remote.falls_back(step, self._record[path]):
                return

    async def _attempt(
        self, scope: Scope, step: Step, path: str, item: dict[str, Any], arguments: Any, terms: Terms
    ) -> None:
        history, loop = self._record[path], asyncio.get_running_loop()

        def mark(state: str, **data: Any) -> None:
            """From the step's thread, which waits until it is on disk, or the step is stopped."""

            async def write() -> None:
                if not context.stopped.is_set():
                    self._write(path, state, **data)

            context.pause()
            written = asyncio.run_coroutine_threadsafe(write(), loop)
            while not futures.wait([written], 0.1).done:
                context.pause()
            written.result()

        context = Context(
            *(self._around, self._secrets, self._folder, scope.flow.name, self._record, path),
            *(self._budget, self._merging, mark, list(history.entries)),
            failures=history.count("failed"),
            schema=scope.schema_for(step),
        )
        if history.state == "interrupted":
            processes.end(context.marker)  # What a killed driver left running.

        async def work() -> Any:
            if step.flow:
                output = await self._flow(Scope(step.flow, f"{path}/", arguments), terms)
            else:
                kind = remote.kind(step, once=terms.once) or self._kinds[step.uses]
                kind.input.check(arguments, f"The input of {step.uses}")
                real = scope.arguments(step, item, self._secrets.value) if step.secrets else arguments
                try:
                    output = await calls.call(kind, real, context, is_timed=terms.is_timed)
                except asyncio.CancelledError:
                    context.is_abandoned = self.calls_off or not self.is_stopping
                    context.stop()
                    context.tidying.acquire(timeout=TIDYING_SECONDS)
                    raise
            return step.output.check(output, "The step's output")

        # Were a power cut to lose this entry, the step would only run again, which matters for `once` alone.
        notes = scope.quoted(step) | remote.marks(step, once=terms.once)
        self._write(path, "running", durable=terms.once, uses=step.uses, arguments=arguments, **notes)
        await self._settle(path, work, step.timeout, context.details)

    async def _settle(
        self, path: str, work: Callable[[], Awaitable[Any]], timeout: float | None, details: dict[str, Any]
    ) -> None:
        def end(state: str, **data: Any) -> None:
            if details:
                data["details"] = dict(details)  # A copy, since a stopped step may still be adding to it.
            self._write(path, state, **data)

        try:
            async with asyncio.timeout(timeout):
                output = await work()
        except asyncio.CancelledError:
            if self.is_stopping:
                end("interrupted")
            else:
                end("failed", error="It was stopped, with the flow around it.")
            raise
        except TimeoutError:
            end("failed", error=f"It was stopped after its timeout of {timeout:g} s.")
        except StoreError:
            raise
        except (TenfourError, RecursionError) as error:
            if any(is_within(each, path) for each in self._undecided):
                end("interrupted")
            else:
                end("failed", error=explained(error))
        else:
            end("completed", output=output)
