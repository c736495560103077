"""Works out a flow's conditions, arguments and result. A run and a replay share it, so they agree."""

from collections.abc import Callable
from typing import Any

from tenfour.config import limits
from tenfour.errors import Invalid
from tenfour.flows import secrets, values
from tenfour.flows.definition import templates
from tenfour.flows.definition.flow_graph import Flow, Step
from tenfour.flows.runs import masking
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
