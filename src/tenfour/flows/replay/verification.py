"""Runs a flow's logic again on recorded results, and finds where the record differs. It calls no step."""

from collections.abc import Iterator
from typing import Any, NamedTuple

from tenfour.errors import Invalid, TenfourError
from tenfour.flows import values
from tenfour.flows.definition.flow_graph import Flow, Step, definitions_of
from tenfour.flows.replay import diffs
from tenfour.flows.runs.run_record import RUN, UNVERIFIABLE, RunEntry, RunRecord, error_code_of, flow_from
from tenfour.flows.runs.scope import Scope, fan_out_items
from tenfour.system import resource_limits


class Divergence(NamedTuple):
    step: str
    what: str
    recorded: Any
    now: Any


def divergences(record: RunRecord, flow: Flow, input: Any) -> Iterator[Divergence]:
    """Yield each divergence after those of the steps that it depends on."""
    return Verifier(record).flow(flow, RUN, input)


def verify(record: RunRecord, flow: Flow) -> list[str]:
    """Raise at the first divergence, or give a warning for each step that could not be checked.

    The record may be untrusted, so all of the work is done under limits.
    """
    edited = None if flow is record.flow else definitions_of(flow)
    try:
        found = resource_limits.call(_first_divergence, record.id, record.entries, edited)
    except TenfourError as error:
        raise Invalid(
            f"Run {record.id} cannot be verified: {error}. Read its flow before you run or fork it."
        ) from None
    if found:
        where = f"step {found['step']}" if found["step"] else "the flow itself"
        raise TenfourError(
            f"The first divergence is at {where}, in its {found['field']}:\n"
            f"{found.pop('words')}\nIf that change is meant, record a new run.",
            id=record.id,
            divergence=found,
        )
    return [
        f"{f'Step {path}' if path else 'The result'} was not checked, since it depends on a secret's value."
        for path, history in record.paths.items()
        if history.state in ("completed", "skipped") and not history.is_verifiable
    ]


def _own_divergences(record: RunRecord) -> Iterator[Divergence]:
    """Compare each step with the version of the flow under which it ran."""
    for plan in record.plans:
        found = divergences(record, flow_from(plan["definitions"]), plan["input"])
        yield from (each for each in found if record.plan_of(each.step) is plan)


def _holds_with_python_patterns(record: RunRecord) -> bool:
    """Say whether the record is right as version 0.1.0 read schemas. A record does not name its version."""
    from tenfour.core.requests import schema_validator  # Slow to import.

    with schema_validator.reading_patterns_as_python():
        return next(_own_divergences(record), None) is None


def _first_divergence(
    run_id: str, entries: list[Any], edited: dict[str, Any] | None
) -> dict[str, Any] | None:
    record = RunRecord(run_id, (RunEntry(*each) for each in entries))
    every = (
        divergences(record, flow_from(edited), record.plan["input"]) if edited else _own_divergences(record)
    )
    if not (found := next(every, None)):
        return None
    if not edited and _holds_with_python_patterns(record):
        return None
    field, old, new = next(diffs.parts(found.what, found.recorded, found.now), found[1:])
    return {
        "step": found.step,
        "field": field,
        "recorded": old,
        "now": new,
        "words": diffs.as_words(old, new),
    }


class Verifier:
    """Walks a flow beside a record, and yields each divergence."""

    def __init__(self, record: RunRecord) -> None:
        self._record, self._is_masked = record, record.has_masks
        self.compared: set[str] = set()
        """The paths that it has reached."""

    def _compare_failure(self, path: str, error: Invalid) -> Iterator[Divergence]:
        """Yield a divergence, unless the run failed there with the same code. The wording may differ."""
        history = self._record[path]
        if (
            history.error_code != error_code_of(error)
            and history.state != "pending"
            and history.is_verifiable
        ):
            yield Divergence(path, "outcome", history.last("error") or history.state, str(error))

    def _compare(self, path: str, what: str, recorded: Any, now: Any) -> Iterator[Divergence]:
        if not values.json_equal(recorded, now):
            yield Divergence(path, what, recorded, now)

    def flow(self, flow: Flow, path: str, input: Any) -> Iterator[Divergence]:
        prefix = f"{path}/" if path else ""
        history = self._record[path]
        try:
            scope = Scope(flow, prefix, input, is_masked=self._is_masked)
            for step in flow.order:
                yield from self._step(scope, step, prefix + step.id)
                scope.note(step, self._record[prefix + step.id])
            for each in self._record.children.get(path, ()):
                if each.removeprefix(prefix) not in flow.steps:
                    yield Divergence(each, "presence", self._record[each].state, "not in the flow")
            has_ended = len(scope.finished) == len(flow.steps) and history.state in ("completed", "failed")
            if has_ended and not history.last(UNVERIFIABLE):
                result = scope.result()
                if history.state == "completed":
                    yield from self._compare(path, "output", history.last("output"), result)
                elif path == RUN:
                    yield Divergence(path, "outcome", history.last("error"), "completed")
        except Invalid as error:
            yield from self._compare_failure(path, error)

    def _step(self, scope: Scope, step: Step, path: str) -> Iterator[Divergence]:
        history = self._record[path]
        if not scope.is_ready(step) or history.state == "pending":
            is_unfinished = self._record[RUN].state in ("queued", "running", "interrupted")
            is_after_decision = self._record.entries[-1].data.get("decided")
            if not scope.is_ready(step) and history.state != "pending":
                yield Divergence(path, "presence", history.state, "not reached")
            elif scope.is_ready(step) and not (is_unfinished or is_after_decision):
                yield Divergence(path, "presence", history.state, "reached")
            return
        self.compared.add(path)
        try:
            is_logic = history.is_verifiable and not history.last("decided")
            if is_logic and (wanted := scope.should_run(step)) == (history.state == "skipped"):
                yield Divergence(path, "condition", not wanted, wanted)
            if history.state != "skipped" and step.for_each is None:
                yield from self._unit(scope, step, path, {})
            elif history.state != "skipped":
                items = history.at_start("arguments") or []
                if history.is_verifiable:
                    items = scope.items(step)
                    yield from self._compare(path, "items", history.at_start("arguments"), items)
                for each, item in fan_out_items(path, items).items():
                    yield from self._unit(scope, step, each, item)
        except Invalid as error:
            yield from self._compare_failure(path, error)

    def _unit(self, scope: Scope, step: Step, path: str, item: dict[str, Any]) -> Iterator[Divergence]:
        history = self._record[path]
        self.compared.add(path)
        if history.state in ("pending", "skipped"):
            return
        try:
            arguments = history.at_start("arguments")
            if history.is_verifiable:
                arguments = scope.check_input(step, scope.arguments(step, item))
            was_held_back = history.error_code == "budget_spent" or not history.is_verifiable
            if was_held_back and not history.count("running"):
                return
            yield from self._compare(path, "arguments", history.at_start("arguments"), arguments)
            if step.flow and not history.at_start("remote"):
                yield from self.flow(step.flow, path, arguments)
            else:
                yield from self._compare(path, "kind", history.at_start("uses"), step.uses)
                yield from self._compare(
                    path, "schema", history.at_start("schema"), scope.quoted(step).get("schema")
                )
            if history.state == "completed":
                scope.check_output(step, history.last("output"))
        except Invalid as error:
            yield from self._compare_failure(path, error)
