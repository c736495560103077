"""Works out a flow's conditions, arguments and result from the results so far.

A run and a replay both use `Scope`, so they cannot disagree. A run has two, inside a `RunScope`: one with
exact data for the steps, and one with masked data for the record. Masking a filled-in template would miss a
secret that the template has changed or cut. So where the data holds a secret, each template is filled in
twice, and the text that is recorded comes from the masked data.
"""

from collections.abc import Callable, Collection
from dataclasses import replace
from typing import Any, NamedTuple

from tenfour.config import limits, secrets
from tenfour.config.secrets import Secrets
from tenfour.errors import Invalid
from tenfour.flows import values
from tenfour.flows.definition import templates
from tenfour.flows.definition.flow_graph import GOAL_KEYS, Flow, Step
from tenfour.flows.definition.templates import Reference
from tenfour.flows.runs import masking
from tenfour.flows.runs.masking import MaskedValue, MissingSecret
from tenfour.flows.runs.run_record import FlowFailure, StepHistory, failing_as
from tenfour.flows.values import JsonSchema


class Scope:
    """One call of a flow: its input, the results of its finished steps, and what follows from those."""

    def __init__(
        self, flow: Flow, prefix: str, input: Any, *, is_masked: bool = False, checks_input: bool = True
    ) -> None:
        """With `is_masked`, its data is from a record in which secrets were masked."""
        self.flow, self.prefix, self._is_masked = flow, prefix, is_masked
        with failing_as("bad_value"):
            self.input = flow.input.with_defaults(input)
        if checks_input:
            with failing_as("flow_input_mismatch"):
                self._check(flow.input, self.input, f"The input of {flow.label}")
        self.finished: dict[str, dict[str, Any]] = {}

    def _check(self, schema: JsonSchema, value: Any, what: str) -> Any:
        """Check a value. One with a mask in it need not fit, since the schema was for the exact value."""
        try:
            return schema.check(value, what)
        except Invalid:
            if self._is_masked and masking.names_in(value):
                return value
            raise

    def check_input(self, step: Step, arguments: Any) -> Any:
        with failing_as("step_input_mismatch"):
            return self._check(step.input, arguments, "The step's input")

    def check_output(self, step: Step, output: Any) -> Any:
        with failing_as("step_output_mismatch"):
            return self._check(step.output, output, "The step's output")

    def note(self, step: Step, history: StepHistory) -> None:
        if history.is_finished:
            self.finished[step.id] = {"state": history.state, "output": history.last("output")}

    def is_ready(self, step: Step) -> bool:
        return all(need in self.finished for need in step.needs)

    def _names(self, step: Step) -> dict[str, Any]:
        """Return what a step's templates see: only the steps it waits for, so that order cannot matter."""
        steps = {need: self.finished[need] for need in step.needs}
        return {
            "input": self.input,
            "steps": steps,
            "output_schema": step.output.schema or self.flow.output.schema,
        }

    def should_run(self, step: Step) -> bool:
        return bool(_render(step.condition, self._names(step)))

    def items(self, step: Step) -> list[Any]:
        found = _render(step.for_each, self._names(step))
        if not isinstance(found, list):
            raise FlowFailure(
                f"for_each gave {found!r:.60}, which is not a list. Correct its expression.", "not_a_list"
            )
        if len(found) > limits.STEPS:
            raise FlowFailure(
                f"for_each is over the limit of {limits.STEPS:,} items. Group them with `| batch(n)`.",
                "too_many_items",
            )
        return found

    def arguments(
        self, step: Step, item: dict[str, Any], secret: Callable[[str], str] = secrets.mask_for
    ) -> Any:
        names = self._names(step) | item | {"secrets": {name: secret(name) for name in step.secrets}}
        found = _render(step.arguments, names)
        if step.uses == "goal":
            found["results"] = {need: self.finished[need]["output"] for need in step.needs}
        with failing_as("bad_value"):
            return values.json_copy(step.input.with_defaults(found), "The step's input")

    def schema_for(self, step: Step) -> dict[str, Any] | None:
        """Return the step's output schema, or else the flow's if the step quotes that."""
        is_quoted = any(reference == ("output_schema",) for _, reference in step.mentions)
        return step.output.schema or (self.flow.output.schema if is_quoted else None)

    def quoted(self, step: Step) -> dict[str, Any]:
        """Return what a model or an agent is told besides the step's arguments."""
        schema = self.schema_for(step)
        return {"schema": schema} if schema and step.uses in ("llm.complete", "goal") else {}

    def result(self) -> Any:
        names = {"input": self.input, "steps": self.finished, "output_schema": self.flow.output.schema}
        what = f"The output of {self.flow.label}"
        rendered = _render(self.flow.result, names)
        with failing_as("bad_value"):
            output = values.json_copy(rendered, what)
        with failing_as("flow_output_mismatch"):
            return self._check(self.flow.output, output, what)


def _render(value: Any, names: dict[str, Any]) -> Any:
    with failing_as("template_failed"):
        return templates.render(value, names)


def fan_out_items(path: str, items: list[Any]) -> dict[str, dict[str, Any]]:
    """Return the path of each item of a fan-out, with the names that its templates gain."""
    return {f"{path}[{index}]": {"item": item, "index": index} for index, item in enumerate(items)}


_ROUTING = {
    "llm.complete": ("provider", "model", "fallback"),
    "goal": ("agent", "review", "files", "check"),
    "send": ("to",),
}
"""The steps that write to a model or an agent, and their only arguments that stay exact."""
NO_ITEM = MaskedValue({}, {})


class StepArguments(NamedTuple):
    value: MaskedValue
    given: Any
    """What the step's function is called with."""
    masked_from_model: list[str]
    """The secrets that were masked in what a model or an agent is told."""


class RunScope:
    def __init__(self, flow: Flow, prefix: str, input: MaskedValue, secrets: Secrets) -> None:
        self.flow, self.prefix, self._secrets = flow, prefix, secrets
        self.has_secrets = input.exact != input.masked
        self.masked = Scope(flow, prefix, input.masked, is_masked=True, checks_input=False)
        is_whole = not (self.has_secrets and any(masking.missing_in(input.exact)))
        self._exact = Scope(flow, prefix, input.exact, checks_input=is_whole)

    def note(self, step: Step, history: StepHistory, output: MaskedValue) -> None:
        if history.is_finished:
            self.masked.note(step, history)
            self._exact.finished[step.id] = {"state": history.state, "output": output.exact}
            self.has_secrets = self.has_secrets or output.exact != output.masked

    def should_run(self, step: Step) -> MaskedValue:
        return self._evaluate(_references(step, "if"), lambda scope: scope.should_run(step))

    def items(self, step: Step) -> MaskedValue:
        found = self._evaluate(_references(step, "for_each"), lambda scope: scope.items(step))
        return found if len(found.masked) == len(found.exact) else self._mask_directly(found.exact)

    def arguments(self, step: Step, item: MaskedValue) -> StepArguments:
        def fill(scope: Scope) -> Any:
            names = item.masked if scope is self.masked else item.exact
            return scope.check_input(step, scope.arguments(step, names))

        references = _references_of_arguments(step, step.arguments)
        if step.uses == "goal":
            references += [("steps", need, "output") for need in step.needs]
        if step.uses not in _ROUTING:
            value = self._evaluate(references, fill)
            given = self._exact.arguments(step, item.exact, self._secrets.value) if step.secrets else None
            return StepArguments(value, value.exact if given is None else given, [])
        value = self._evaluate_masked(references, fill)
        routing = [key for key in step.arguments if key in _ROUTING[step.uses]]
        self._require_whole(_references_of_arguments(step, routing))
        given = value.masked | self._fill_only(self._exact, step, routing, item.exact)
        if "options" in step.arguments and step.secrets:  # A header there may need a secret that it names.
            given |= self._fill_only(self.masked, step, ["options"], item.masked)
        told = [key for key in step.arguments if key not in (*routing, "options")]
        named = [each[1] for each in _references_of_arguments(step, told) if each[0] == "secrets"]
        return StepArguments(value, given, sorted({*self.masked_in(value), *named}))

    def result(self) -> MaskedValue:
        """Return the result. That of a called flow is data for other steps, and the run's is only shown."""
        references = [reference for _, reference in self.flow.mentions]
        evaluate = self._evaluate if self.prefix else self._evaluate_masked
        return evaluate(references, Scope.result)

    def masked_in(self, value: MaskedValue) -> list[str]:
        """Give the names of the secrets whose masks have changed a value."""
        if value.exact == value.masked:
            return []
        # A template may have changed a mask, and other text may only look like one.
        shown = masking.names_in(value.masked)
        data = masking.names_in([self.masked.input, self.masked.finished])
        if isinstance(value.exact, MissingSecret):
            return shown or data
        known = self._secrets.names
        return [name for name in shown if name in known] or [name for name in data if name in known]

    def _fill_only(self, scope: Scope, step: Step, keys: list[str], item: dict[str, Any]) -> Any:
        part = replace(
            step, uses="", arguments={key: step.arguments[key] for key in keys}, input=JsonSchema(None)
        )
        return scope.arguments(part, item, self._secrets.value)

    def _require_whole(self, references: list[Reference]) -> None:
        for reference in references if self.has_secrets else ():
            part: Any = {"input": self._exact.input, "steps": self._exact.finished}.get(reference[0])
            for key in reference[1:]:
                if not (isinstance(part, dict) and key in part):
                    break
                part = part[key]
            masking.require_whole(part)

    def _evaluate(self, references: list[Reference], logic: Callable[[Scope], Any]) -> MaskedValue:
        self._require_whole(references)
        exact = logic(self._exact)
        try:
            replayed = logic(self.masked) if self.has_secrets else exact
        except Invalid:
            return self._mask_directly(exact)
        masked = self._secrets.mask(_blended(exact, replayed) if self.has_secrets else exact)
        return MaskedValue(exact, masked, masked == replayed)

    def _evaluate_masked(self, references: list[Reference], logic: Callable[[Scope], Any]) -> MaskedValue:
        """Evaluate what is only used masked, and so can do without a missing secret."""
        try:
            return self._evaluate(references, logic)
        except MissingSecret as missing:
            try:
                replayed = logic(self.masked)
            except Invalid:
                raise missing from None
            masked = self._secrets.mask(replayed)
            return MaskedValue(missing, masked, masked == replayed)

    def _mask_directly(self, exact: Any) -> MaskedValue:
        """Mask a value that the masked data does not give. It may hold pieces of a secret."""
        masked = values.map_strings(self._secrets.mask(exact), self._secrets.mask_error)
        return MaskedValue(exact, masked, is_verifiable=False)


def _references(step: Step, *keys: str) -> list[Reference]:
    """Give what the templates under these keys of a step refer to."""
    return [reference for place, reference in step.mentions if place[2] in keys]


def _references_of_arguments(step: Step, names: Collection[str]) -> list[Reference]:
    """A goal's arguments are keys of the step itself, and any other step's are under `with`."""
    nested = [reference for place, reference in step.mentions if place[2] == "with" and place[3] in names]
    return nested + _references(step, *(name for name in names if name in GOAL_KEYS))


def _blended(exact: Any, replayed: Any) -> Any:
    """Take text from the masked data, and numbers and truth values, such as a length, from the exact."""
    if isinstance(exact, int | float):
        return exact
    if isinstance(exact, list) and isinstance(replayed, list) and len(exact) == len(replayed):
        return list(map(_blended, exact, replayed))
    if isinstance(exact, dict) and isinstance(replayed, dict) and len(exact) == len(replayed):
        return dict(zip(replayed, map(_blended, exact.values(), replayed.values()), strict=True))
    return replayed
