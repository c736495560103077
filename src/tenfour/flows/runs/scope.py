"""The logic of one call of a flow. The engine and a replay both use it, so they cannot disagree."""

from collections.abc import Callable
from typing import Any

from tenfour.config import limits
from tenfour.errors import Invalid
from tenfour.flows import secrets, values
from tenfour.flows.definition import templates
from tenfour.flows.definition.flow_graph import Flow, Step
from tenfour.flows.runs import masking
from tenfour.flows.runs.run_record import StepHistory
from tenfour.flows.values import JsonSchema


class Scope:
    def __init__(
        self, flow: Flow, prefix: str, input: Any, *, is_masked: bool = False, checks_input: bool = True
    ) -> None:
        """With `is_masked`, its data is from a record in which secrets were masked."""
        self.flow, self.prefix, self._is_masked = flow, prefix, is_masked
        self.input = flow.input.with_defaults(input)
        if checks_input:
            self.check(flow.input, self.input, f"The input of {flow.label}")
        self.finished: dict[str, dict[str, Any]] = {}

    def check(self, shape: JsonSchema, value: Any, what: str) -> Any:
        """A value with a mask in it need not fit, since the schema was for the exact one."""
        try:
            return shape.check(value, what)
        except Invalid:
            if self._is_masked and masking.names_in(value):
                return value
            raise

    def note(self, step: Step, history: StepHistory) -> None:
        if history.is_finished:
            self.finished[step.id] = {"state": history.state, "output": history.last("output")}

    def is_ready(self, step: Step) -> bool:
        return all(need in self.finished for need in step.needs)

    def _names(self, step: Step) -> dict[str, Any]:
        """A step sees only what it waits for, so the order in which others end cannot matter."""
        steps = {need: self.finished[need] for need in step.needs}
        return {
            "input": self.input,
            "steps": steps,
            "output_schema": step.output.schema or self.flow.output.schema,
        }

    def should_run(self, step: Step) -> bool:
        return bool(templates.render(step.condition, self._names(step)))

    def items(self, step: Step) -> list[Any]:
        found = templates.render(step.for_each, self._names(step))
        if not isinstance(found, list):
            raise Invalid(f"for_each gave {found!r:.60}, which is not a list. Correct its expression.")
        if len(found) > limits.STEPS:
            raise Invalid(
                f"for_each is over the limit of {limits.STEPS:,} items. Group them with `| batch(n)`."
            )
        return found

    def arguments(
        self, step: Step, item: dict[str, Any], secret: Callable[[str], str] = secrets.mask_for
    ) -> Any:
        names = self._names(step) | item | {"secrets": {name: secret(name) for name in step.secrets}}
        found = templates.render(step.arguments, names)
        if step.uses == "goal":
            found["results"] = {need: self.finished[need]["output"] for need in step.needs}
        return values.json_copy(step.input.with_defaults(found), "The step's input")

    def schema_for(self, step: Step) -> dict[str, Any] | None:
        """The step's own; or the flow's, if the step quotes that."""
        is_quoted = any(reference == ("output_schema",) for _, reference in step.mentions)
        return step.output.schema or (self.flow.output.schema if is_quoted else None)

    def quoted(self, step: Step) -> dict[str, Any]:
        """What a model or an agent is told besides the step's arguments."""
        schema = self.schema_for(step)
        return {"schema": schema} if schema and step.uses in ("llm.complete", "goal") else {}

    def result(self) -> Any:
        names = {"input": self.input, "steps": self.finished, "output_schema": self.flow.output.schema}
        what = f"The output of {self.flow.label}"
        return self.check(
            self.flow.output, values.json_copy(templates.render(self.flow.result, names), what), what
        )


def fan_out_items(path: str, items: list[Any]) -> dict[str, dict[str, Any]]:
    """The path of each item of a fan-out, and the names that its templates gain."""
    return {f"{path}[{index}]": {"item": item, "index": index} for index, item in enumerate(items)}
