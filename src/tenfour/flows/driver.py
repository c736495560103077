"""Starts, forks and resumes runs. Whatever can be checked is checked before the record is touched."""

import asyncio
import json
import re
import threading
from collections.abc import Collection, Iterator
from concurrent.futures import Future
from contextlib import contextmanager, suppress
from pathlib import Path
from typing import Any

from tenfour.errors import Invalid
from tenfour.flows import forks, handoffs, kinds, processes, runs, tracing, values
from tenfour.flows.context import Surroundings, marker_of
from tenfour.flows.definitions import Flow
from tenfour.flows.engine import Engine
from tenfour.flows.record import RUN, Entry, Record, definitions_of
from tenfour.flows.runs import Journal
from tenfour.flows.scope import Scope
from tenfour.flows.secrets import Secrets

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
    def __init__(self, flow: Flow, around: Surroundings, linked: dict[str, kinds.Kind] | None = None) -> None:
        if _declaring.is_set():
            raise Invalid(
                'A step with a timeout imports its file. Run flows under `if __name__ == "__main__":`.'
            )
        self._flow, self._around = flow, around
        self._kinds = linked or kinds.link(flow)
        self._secrets = Secrets(around.hub.settings)
        for name in {name for each in flow.family().values() for step in each.order for name in step.secrets}:
            self._secrets.value(name)
        self._export = tracing.exporter(self._secrets.expand(around.hub.settings["trace.endpoint"]))
        self.record: Record | None = None
        """Set once there is one, so that it can be kept even after Ctrl-C."""

    def _scope(self, input: Any) -> Scope:
        given = values.plain(input, "The input")
        if (hidden := self._secrets.hidden(given)) != given:
            self._around.tell(
                "Warning: the input holds a secret, so steps get its mask. Use {{ secrets.NAME }}."
            )
        return Scope(self._flow, "", hidden)

    def start(self, input: Any, folder: Path) -> Record:
        return self._begin(self._scope(input), folder, {}, [])

    def fork(self, parent: Record, at: str | None, patch: Any, folder: Path) -> Record:
        scope = self._scope(values.merged(parent.head["input"], patch))
        reused, warnings = forks.plan(parent, self._flow, scope.input, at)
        for path, history in parent.paths.items():
            if path and history.state == "interrupted" and not parent.is_imported:
                processes.end(marker_of(parent.id, path))  # What a killed driver left running.
        for warning in warnings:
            self._around.tell(f"Warning: {warning}")
        return self._begin(scope, folder, {"parent": parent.id, "at": at, "warnings": warnings}, reused)

    def _begin(self, scope: Scope, folder: Path, origin: dict[str, Any], reused: list[Entry]) -> Record:
        head = {
            "definitions": definitions_of(self._flow),
            "input": scope.input,
            "folder": str(folder),
        } | origin
        # Recording it would leak the secret, and masking it would change what a resumed run does.
        if (hidden := self._secrets.hidden(head["definitions"])) != head["definitions"]:
            name = re.findall(r"\[secret (\w+)]", json.dumps(hidden))[0]
            raise Invalid(
                f"The flow holds the value of {name}, which is kept secret. "
                f"Write {{{{ secrets.{name} }}}} there or, if the match is by chance, unset that variable."
            )
        journal = Journal.begin(self._around.hub, self._around.agent_id, self._flow.label, head, reused)
        return self._drive(journal, scope, ())

    def resume(self, record: Record, rerun: Collection[str], skip: Collection[str]) -> Record:
        rerun, skip = ([_undecided(record, each) for each in chosen] for chosen in (rerun, skip))
        if record[RUN].state == "completed":
            self.record = record
            return record
        journal = Journal.take_over(self._around.hub, self._around.agent_id, record.id)
        for path in skip:
            if not journal.record[path].is_finished:
                processes.end(marker_of(record.id, path))
                journal.write(path, "skipped", {"reason": "The person skipped it.", "decided": True})
        return self._drive(journal, Scope(self._flow, "", record.head["input"]), rerun)

    def _drive(self, journal: Journal, scope: Scope, rerun: Collection[str]) -> Record:
        record = self.record = journal.record
        began = record[RUN].entries[-1].time
        self._around.progress(RUN, "running", record.id)
        try:
            _run(
                Engine(journal, self._kinds, self._around, self._secrets, rerun),
                scope,
                self._around,
                record.id,
            )
        finally:
            for entry in record.cut_off():  # Only after a fault of the store's, or our own.
                journal.write(entry.step, entry.state, {})
            if record[RUN].state == "interrupted":
                with self._around.hub.read() as tx:
                    url = runs.destination(tx, record.id)
                outlook = (
                    f"It is being handed to {url}." if url else f"To go on: tenfour run --resume {record.id}"
                )
                self._around.tell(f"Stopped. {outlook}")
        if self._export and not self._export(record, began):
            self._around.tell("The trace was not accepted. Check the setting trace.endpoint.")
        return record


def _undecided(record: Record, wanted: str) -> str:
    """The path of a step on which the person may decide."""
    path = record.path_of(wanted)
    if record[path].state not in ("interrupted", "failed", "running") or record.children.get(path):
        raise Invalid(f"There is nothing to decide on step {path}. Name one that was cut off, or failed.")
    return path


def _run(engine: Engine, scope: Scope, around: Surroundings, run_id: str) -> None:
    """In a thread, so that Ctrl-C never lands inside a write, and the caller may have an event loop."""
    loop = asyncio.new_event_loop()
    task = loop.create_task(engine.run(scope))
    ended: Future[None] = Future()

    def work() -> None:
        loop.run_until_complete(asyncio.wait([task]))
        loop.close()
        ended.set_result(None)

    def stop() -> None:
        if not engine.is_stopping:
            engine.is_stopping = True
            with suppress(RuntimeError):  # It has just ended.
                loop.call_soon_threadsafe(task.cancel)

    around.interrupt.rouse = stop
    threading.Thread(target=work, daemon=True).start()
    try:
        around.interrupt.on_sleep()
        if not around.interrupt.is_set:
            with handoffs.watched(around.hub, run_id, stop):
                ended.result()
    finally:
        stop()
        ended.result()
    error = None if task.cancelled() else task.exception()
    while isinstance(error, BaseExceptionGroup):
        error = error.exceptions[0]
    if error:
        raise error
