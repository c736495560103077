"""Checks the keys of a flow's document, and builds the flow: its steps, their order, and what they call."""

import hashlib
import json
import os
import re
from collections.abc import Callable, Iterator
from dataclasses import dataclass, field
from functools import cache
from graphlib import CycleError, TopologicalSorter
from heapq import heappop, heappush
from pathlib import Path
from typing import Any

from jsonschema import Draft202012Validator

from tenfour.config import durations, limits, names
from tenfour.config.names import unknown
from tenfour.core.requests import schemas
from tenfour.errors import Invalid
from tenfour.flows import step_registry
from tenfour.flows.definition.documents import Document, KeyPath
from tenfour.flows.definition.templates import Reference, Template, is_template
from tenfour.flows.values import JsonSchema
from tenfour.system.filesystem import forward_slashes

FLOW_SCHEMA = json.loads(Path(__file__).with_name("flow.schema.json").read_text(encoding="utf-8"))
GOAL_KEYS = ("agent", "goal", "files", "check", "review", "attempts")
BUDGET_PARTS = ("launches", "tokens", "cost", "time")


@cache
def _format() -> Draft202012Validator:
    return Draft202012Validator(FLOW_SCHEMA)


def check_keys(document: Document) -> None:
    given = document.value
    if not isinstance(given, dict):
        raise document.error_at([], "this is not a flow. Give it a name and steps.")
    if isinstance(given.get("steps"), list) and len(given["steps"]) > limits.STEPS:
        raise document.error_at(["steps"], f"it is over the limit of {limits.STEPS:,} steps. Split it.")
    problems: Iterator[Any] = _format().iter_errors(given)
    if not (problem := next(problems, None)):
        return
    # A missing key is most often a misspelt one, which the next problem names.
    if problem.validator == "required" and (after := next(problems, None)) and after.path == problem.path:
        problem = after
    place, part = list(problem.path), problem.schema
    if problem.validator == "additionalProperties":
        key = next(key for key in problem.instance if key not in part["properties"])
        raise document.error_at([*place, key], unknown("key", key, list(part["properties"])))
    if problem.validator == "required":
        raise document.error_at(place, f"{problem.message}. Add it.")
    wanted = part.get("description", "Text.")
    found = "empty" if problem.instance is None else f"{problem.instance!r:.60}"
    raise document.error_at(place, f"{place[-1]} cannot be {found}. It takes: {wanted}")


def parse_budget(given: dict[str, Any]) -> dict[str, float]:
    found = {}
    for part, amount in given.items():
        if part == "time" and isinstance(amount, str):
            amount = durations.seconds(amount)
        if part not in BUDGET_PARTS or type(amount) not in (int, float) or amount < 0:
            raise Invalid(
                f'{part!r:.40} cannot be {amount!r:.40} in a budget. Write {{"launches": 20, '
                '"tokens": 2000000, "cost": 5, "time": "2h"}, or any part of that.'
            )
        found[part] = amount
    return found


def is_within_repository(path: str) -> bool:
    drive, path = os.path.splitdrive(forward_slashes(path))
    return bool(path.strip()) and not (drive or path.startswith(("/", "~"))) and ".." not in path.split("/")


def _check_goal(document: Document, place: KeyPath, given: dict[str, Any]) -> None:
    if "goal" not in given and (stray := [key for key in GOAL_KEYS if key in given]):
        raise document.error_at(
            [*place, stray[0]], f"only a step with a `goal` takes `{stray[0]}`. Remove it."
        )
    if is_template(given.get("check")):
        raise document.error_at(
            [*place, "check"], "a script takes no templates. Make `check` a list of arguments."
        )
    for index, path in enumerate(given.get("files", ())):
        if not is_within_repository(path):
            raise document.error_at(
                [*place, "files", index], "give it from the top of the repository, with no `..`."
            )


def check_combination(document: Document, place: KeyPath, given: dict[str, Any]) -> None:
    if given.keys() & {"uses", "with", "goal", "agent"} not in (
        {"uses"},
        {"uses", "with"},
        {"goal", "agent"},
    ):
        raise document.error_at(
            place, "give a step either `uses` and its `with`, or a `goal` and its `agent`."
        )
    _check_goal(document, place, given)
    if given.get("uses") == "goal":
        raise document.error_at([*place, "uses"], "write `goal:` and `agent:` in place of `uses: goal`.")
    if given.get("once") and given.get("retries"):
        raise document.error_at(
            [*place, "retries"], "a `once` step cannot have retries. Remove one of the two."
        )
    if given.get("uses") == "shell" and is_template(given.get("with", {}).get("run")):
        raise document.error_at(
            [*place, "with", "run"],
            "a script takes no templates, since a value could become a command. "
            "Pass the value in `env`, or make `run` a list of arguments.",
        )


Mention = tuple[KeyPath, Reference]
"""What a template refers to, and where in the file that template is."""


@dataclass
class Step:
    """One step, with its templates compiled. `flow` is set if it calls another flow."""

    id: str
    place: KeyPath
    uses: str
    arguments: dict[str, Any]
    condition: Template | bool
    for_each: Template | list[Any] | None
    input: JsonSchema
    output: JsonSchema
    retries: int
    backoff: float
    timeout: float | None
    once: bool
    mentions: list[Mention]
    needs: list[str]
    flow: "Flow | None" = None

    @property
    def secrets(self) -> set[str]:
        return {reference[1] for _, reference in self.mentions if reference[0] == "secrets"}


@dataclass
class Flow:
    """A checked flow, with the flows that it calls."""

    document: Document
    name: str
    version: str
    input: JsonSchema
    output: JsonSchema
    max_workers: int | None
    steps: dict[str, Step]
    result: Any
    mentions: list[Mention]
    """What the templates in its result refer to."""
    order: list[Step] = field(default_factory=list)
    """Its steps, each after those that it needs."""

    @property
    def label(self) -> str:
        return f"{self.name}@{self.version}"

    def all_steps(self) -> list[Step]:
        return [step for each in self.family().values() for step in each.order]

    def steps_to(self, path: str) -> list[Step]:
        """Give the step at a path, after the steps around it. It is empty if there is no such step."""
        found: list[Step] = []
        for name in re.sub(r"\[\d+]", "", path).split("/"):
            flow = found[-1].flow if found else self
            if not flow or name not in flow.steps:
                return []
            found.append(flow.steps[name])
        return found

    def family(self) -> dict[str, "Flow"]:
        """Return this flow under "", and each flow that it calls, at any depth, under its `uses`."""
        found, unvisited = {"": self}, [self]
        while unvisited:
            for step in unvisited.pop().order:
                if step.flow and step.uses not in found:
                    found[step.uses] = step.flow
                    unvisited.append(step.flow)
        return found


def build(root: Document, find: Callable[[str], Document]) -> Flow:
    """Check a document and build its flow. `find` returns the document of a flow that another calls."""
    built: dict[str, tuple[Flow, int]] = {}

    def visit(document: Document, callers: list[str]) -> tuple[Flow, int]:
        flow, height = _flow(document), 1
        for step in (each for each in flow.order if not step_registry.is_kind(each.uses)):
            place = [*step.place, "uses"]
            if step.uses in callers:
                raise document.error_at(
                    place, f"flows call each other in a cycle: {' -> '.join(callers)}. Break it."
                )
            if step.uses not in built and len(callers) < limits.NESTING:
                try:
                    called = find(step.uses)
                except Invalid as error:
                    raise document.error_at(place, str(error)) from None
                built[step.uses] = visit(called, [*callers, step.uses])
            step.flow, below = built.get(step.uses, (None, limits.NESTING))
            if (height := max(height, below + 1)) > limits.NESTING:
                raise document.error_at(
                    place, f"flows are nested past the limit of {limits.NESTING}. Flatten them."
                )
        _check_mentions(flow)
        return flow, height

    return visit(root, [])[0]


def _flow(document: Document) -> Flow:
    check_keys(document)
    given, steps = document.value, dict[str, Step]()
    for number in range(len(given["steps"])):
        step = _step(document, number)
        if steps.setdefault(step.id, step) is not step:
            raise document.error_at([*step.place, "id"], f"two steps have the id {step.id}. Rename one.")
    mentions: list[Mention] = []
    last = f"{{{{ steps['{next(reversed(steps))}'].output }}}}"
    result = _compiled(document, ["result"], given.get("result", last), mentions)
    input = _schema_at(document, ["input"], given.get("input"))
    output = _schema_at(document, ["output"], given.get("output"))
    try:
        parse_budget(given.get("budget", {}))
    except Invalid as error:
        raise document.error_at(["budget"], str(error)) from None
    workers = int(given["max_workers"]) if "max_workers" in given else None
    flow = Flow(
        document=document,
        name=given["name"],
        version=given.get("version", names.DEFAULT_VERSION),
        input=input,
        output=output,
        max_workers=workers,
        steps=steps,
        result=result,
        mentions=mentions,
    )
    for place, (name, *keys) in (each for _, each in _all_mentions(flow)):
        if name == "steps" and not (keys and keys[0] in steps):
            hint = names.suggestion(keys[0], steps) if keys else ""
            raise document.error_at(
                place,
                f"there is no step {''.join(keys[:1])!r:.80}.{hint or ' Name one, as in steps.ID.output.'}",
            )
    try:
        flow.order = list(_in_order(steps))
    except CycleError as error:
        cycle = error.args[1]
        raise document.error_at(
            steps[cycle[0]].place,
            f"steps wait for each other in a cycle: {' -> '.join(cycle):.500}. Break it.",
        ) from None
    return flow


def _in_order(steps: dict[str, Step]) -> Iterator[Step]:
    """Yield the steps in the file's order, as far as their dependencies allow."""
    sorter = TopologicalSorter({id: step.needs for id, step in steps.items()})
    sorter.prepare()
    ready: list[tuple[KeyPath, str]] = []
    while sorter.is_active():
        for id in sorter.get_ready():
            heappush(ready, (steps[id].place, id))
        _, id = heappop(ready)
        sorter.done(id)
        yield steps[id]


def _step(document: Document, number: int) -> Step:
    place: KeyPath = ["steps", number]
    given = document.value["steps"][number]
    check_combination(document, place, given)
    mentions: list[Mention] = [
        ([*place, "depends_on", index], ("steps", each))
        for index, each in enumerate(given.get("depends_on", ()))
    ]
    parts = {
        key: _compiled(document, [*place, key], given[key], mentions)
        for key in ("with", *GOAL_KEYS, "if", "for_each")
        if key in given
    }
    for key in ("if", "for_each"):
        if isinstance(given.get(key), str) and not (isinstance(parts[key], Template) and parts[key].is_lone):
            raise document.error_at(
                [*place, key], f'{key} takes one expression. Write it as "{{{{ ... }}}}".'
            )
    seconds = {}
    for key in given.keys() & {"backoff", "timeout"}:
        try:
            seconds[key] = durations.seconds(given[key])
        except Invalid as error:
            raise document.error_at([*place, key], str(error)) from None
    if seconds.get("timeout") == 0:
        raise document.error_at(
            [*place, "timeout"], "No step ends in no time. For no limit, leave timeout out."
        )
    return Step(
        id=given["id"],
        place=place,
        uses=given.get("uses", "goal"),
        arguments={key: parts[key] for key in GOAL_KEYS if key in parts}
        if "goal" in given
        else parts.get("with", {}),
        condition=parts.get("if", True),
        for_each=parts.get("for_each"),
        input=_schema_at(document, [*place, "input"], given.get("input")),
        output=_schema_at(document, [*place, "output"], given.get("output")),
        retries=int(given.get("retries", 0)),
        backoff=seconds.get("backoff", 1),
        timeout=seconds.get("timeout"),
        once=given.get("once", False),
        mentions=mentions,
        needs=list(dict.fromkeys(each[1] for _, each in mentions if each[0] == "steps" and len(each) > 1)),
    )


def _schema_at(document: Document, place: KeyPath, schema: dict[str, Any] | bool | None) -> JsonSchema:
    try:
        if schema:
            schemas.validate_schema(schema, longest=2 * limits.FLOW_BYTES)
    except Invalid as error:
        raise document.error_at(place, str(error)) from None
    return JsonSchema(schema)


def _compiled(document: Document, place: KeyPath, value: Any, mentions: list[Mention]) -> Any:
    if isinstance(value, dict):
        return {key: _compiled(document, [*place, key], each, mentions) for key, each in value.items()}
    if isinstance(value, list):
        return [_compiled(document, [*place, index], each, mentions) for index, each in enumerate(value)]
    if not is_template(value):
        return value
    try:
        template = Template(value)
    except Invalid as error:
        raise document.error_at(place, str(error)) from None
    mentions += [(place, reference) for reference in template.references]
    return template


def _all_mentions(flow: Flow) -> Iterator[tuple[Step | None, Mention]]:
    yield from ((step, mention) for step in flow.steps.values() for mention in step.mentions)
    yield from ((None, mention) for mention in flow.mentions)


def _check_mentions(flow: Flow) -> None:
    for step, (place, (name, *keys)) in _all_mentions(flow):
        known = ["input", "steps", "output_schema"]
        if step and place[2] in ("with", *GOAL_KEYS):
            if step.for_each is not None:
                known += ["item", "index"]
            # Mail and a called flow's input are stored as they are.
            if not step.flow and step.uses not in ("goal", "send"):
                known.append("secrets")
        fields = {"input": flow.input.keys, "steps": ["output", "state"]}.get(name)
        asked = keys[1:2] if name == "steps" else keys[:1]
        if name not in known:
            raise flow.document.error_at(place, unknown("name here called", name, known))
        if asked and fields is not None and asked[0] not in fields:
            raise flow.document.error_at(place, unknown("field", asked[0], fields))
        if name == "secrets" and not re.fullmatch(names.VARIABLE, keys[0]):
            raise flow.document.error_at(place, "name a secret as you would an environment variable.")
    check_fields(flow, lambda step: step.output.keys or (step.flow.output.keys if step.flow else None))


def check_fields(flow: Flow, fields_of: Callable[[Step], list[str] | None]) -> None:
    """Check that each `steps.ID.output.FIELD` is a field that the step is declared to return."""
    for _, (place, reference) in _all_mentions(flow):
        if reference[0] == "steps" and len(reference) > 3 and reference[2] == "output":
            step = flow.steps[reference[1]]
            if step.for_each is None and (fields := fields_of(step)) and reference[3] not in fields:
                raise flow.document.error_at(place, unknown("field", reference[3], fields))


def definitions_of(flow: Flow) -> dict[str, Any]:
    return {uses: {"file": f.document.name, "flow": f.document.value} for uses, f in flow.family().items()}


def digest_of(flow: Flow) -> str:
    """Return a hash that is the same on every machine that has this flow, wherever its files are."""
    documents = {uses: each.document.value for uses, each in flow.family().items()}
    return hashlib.sha256(json.dumps(documents, sort_keys=True).encode()).hexdigest()[:32]


def python_file(flow: Flow) -> Path | None:
    name = flow.document.value.get("python")
    return Path(flow.document.name).parent / str(name) if name else None
