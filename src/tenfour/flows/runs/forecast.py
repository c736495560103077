"""Works out what is already known of the steps that a run has yet to take.

A template is known once all that it quotes is: the input, the items of a list, and the steps that have
finished. The values come from the record, so whatever holds a masked secret counts as unknown.
"""

from collections.abc import Iterator
from contextlib import suppress
from typing import Any, NamedTuple

from tenfour.errors import Invalid
from tenfour.flows.definition import templates
from tenfour.flows.definition.flow_graph import Flow, Step
from tenfour.flows.definition.templates import Reference
from tenfour.flows.runs import masking
from tenfour.flows.runs.run_record import RunRecord

LISTED_ITEMS = 10
"""How many items of a `for_each` are worked out. One unknown item stands for the rest."""


class ForecastStep(NamedTuple):
    """A step, or one item of it, that no known condition skips."""

    path: str
    step: Step
    arguments: dict[str, Any]
    """Those of its arguments that are known."""
    is_certain: bool
    """Whether its condition, and those of the steps around it, are known to hold."""


def steps(record: RunRecord) -> list[ForecastStep]:
    """List the steps of a run and of the flows that it calls, finished ones too."""
    return list(_steps_of(record, record.flow, "", {"input": record.head["input"]}, is_certain=True))


def _steps_of(
    record: RunRecord, flow: Flow, prefix: str, given: dict[str, Any], *, is_certain: bool
) -> Iterator[ForecastStep]:
    """`given` holds the flow's `input`, if that is known."""
    names: dict[str, Any] = {"steps": {}}
    if "input" in given and not masking.names_in(given["input"]):
        with suppress(Invalid):
            names["input"] = flow.input.with_defaults(given["input"])
    for step in flow.order:
        path = prefix + step.id
        known = _fill(step, {"if": step.condition, "for_each": step.for_each}, names)
        if known.get("if", True):
            will_run = is_certain and "if" in known
            for item_path, item in _items(step, path, known.get("for_each")):
                arguments = _fill(step, step.arguments, names | item)
                yield ForecastStep(item_path, step, arguments, will_run)
                if step.flow:
                    inner = {"input": arguments} if arguments.keys() == step.arguments.keys() else {}
                    yield from _steps_of(record, step.flow, f"{item_path}/", inner, is_certain=will_run)
        history = record[path]
        if history.is_finished and not masking.names_in(history.last("output")):
            names["steps"][step.id] = {"state": history.state, "output": history.last("output")}


def _items(step: Step, path: str, items: Any) -> Iterator[tuple[str, dict[str, Any]]]:
    """Yield the path of each item, with the names that its templates gain."""
    if step.for_each is not None and isinstance(items, list):
        for index, item in enumerate(items[:LISTED_ITEMS]):
            yield f"{path}[{index}]", {"item": item, "index": index}
        if len(items) <= LISTED_ITEMS:
            return
    yield path, {}


def _fill(step: Step, parts: dict[str, Any], names: dict[str, Any]) -> dict[str, Any]:
    """Fill in the parts of a step whose templates are known, and leave out the others."""
    filled = {}
    for key, part in parts.items():
        quoted = (each for place, each in step.mentions if key in (place[2], *place[3:4]))
        if all(_is_known(each, step, names) for each in quoted):
            with suppress(Invalid):  # The step itself reports this, when its turn comes.
                filled[key] = templates.render(part, names)
    return filled


def _is_known(reference: Reference, step: Step, names: dict[str, Any]) -> bool:
    if reference[0] == "steps":
        return all(each in names["steps"] for each in reference[1:2] or step.needs)
    return reference[0] in names
