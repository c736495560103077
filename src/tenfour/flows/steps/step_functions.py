"""Finds the function behind each step, and checks a flow against the functions' annotations."""

import inspect
import json
import os
import re
import runpy
import threading
import typing
from collections.abc import Callable, Iterator, Mapping
from contextlib import contextmanager
from importlib import import_module, metadata
from pathlib import Path
from typing import Any

from tenfour.config import names
from tenfour.errors import Invalid, TenfourError
from tenfour.flows import step_registry
from tenfour.flows.definition import flow_graph
from tenfour.flows.definition.flow_graph import Flow, Step, python_file
from tenfour.flows.steps.step_context import StepContext
from tenfour.flows.values import JsonSchema
from tenfour.type_hints import describe, json_schema

ENTRY_POINTS = "tenfour.steps"
FILE_MODULE = "tenfour_steps"
"""The module name under which a file of steps runs."""

# Each is imported when a flow first uses it. The step `goal` comes from an extension.
_BUILT_IN_MODULES = {
    "shell": "tenfour.flows.steps.shell",
    "llm.complete": "tenfour.flows.steps.llm",
    "schema.validate": "tenfour.flows.steps.schema_validate",
    "http.request": "tenfour.flows.steps.web_requests",
    "web.search": "tenfour.flows.steps.web_requests",
    "github.fetch_issue": "tenfour.flows.steps.github_issues",
    "mcp.call": "tenfour.flows.steps.mcp_call",
    "send": "tenfour.flows.steps.send",
}
_declaring = threading.Event()


class StepFunction:
    """The function behind a step, with the schemas of what it takes and returns."""

    def __init__(self, name: str, function: Callable[..., Any]) -> None:
        self.name, self.function = name, function
        hints = typing.get_type_hints(function)
        parameters = list(inspect.signature(function).parameters.values())
        self.takes_context = bool(parameters) and hints.get(parameters[0].name) is StepContext
        if self.takes_context:
            del parameters[0]
        named = [each for each in parameters if each.kind not in (each.VAR_KEYWORD, each.VAR_POSITIONAL)]
        self.input = JsonSchema(
            {
                "properties": {each.name: _schema(hints.get(each.name, Any)) for each in named},
                "required": [each.name for each in named if each.default is each.empty],
                "additionalProperties": any(each.kind is each.VAR_KEYWORD for each in parameters),
            }
        )
        self.output = JsonSchema(_schema(hints.get("return", Any)))


def _schema(annotation: Any) -> dict[str, Any]:
    return json_schema(describe(annotation))


@contextmanager
def only_declaring() -> Iterator[None]:
    """Mark the time in which a script is run again only to declare its steps, and must start no flow."""
    _declaring.set()
    try:
        yield
    finally:
        _declaring.clear()


def is_only_declaring() -> bool:
    return _declaring.is_set()


def find(name: str, provided: Mapping[str, Callable[..., Any]]) -> StepFunction:
    """Return the function of that name: one that an extension has `provided`, a built-in, or the user's."""
    if name in provided:
        return StepFunction(name, provided[name])
    if name in _BUILT_IN_MODULES:
        import_module(_BUILT_IN_MODULES[name])
    if name not in step_registry.FUNCTIONS:
        offered = metadata.entry_points(group=ENTRY_POINTS)
        if name not in offered.names:
            known = [*step_registry.BUILT_IN, *step_registry.FUNCTIONS, *offered.names]
            raise Invalid(names.unknown("kind of step", name, known))
        step_registry.step(name)(offered[name].load())
    return StepFunction(name, step_registry.FUNCTIONS[name])


def load_all(root: Flow, provided: Mapping[str, Callable[..., Any]]) -> dict[str, StepFunction]:
    """Import the function of each step, and check the flow against them."""
    found: dict[str, StepFunction] = {}
    for flow in root.family().values():
        place: list[str | int] = ["python"]
        checked: set[str] = set()
        try:
            if file := python_file(flow):
                runpy.run_path(str(file), run_name=FILE_MODULE)
            for step in flow.steps.values():
                place = [*step.place, "uses"]
                if not step.flow and step.uses not in checked:
                    checked.add(step.uses)
                    found[step.uses] = found.get(step.uses) or find(step.uses, provided)
                    _require_one_declaration(found[step.uses])
        except KeyboardInterrupt:
            raise
        except BaseException as error:  # It is the user's code that is being imported.
            raise flow.document.error_at(place, describe_error(error)) from None
        for step in flow.steps.values():
            _check_arguments(flow, step, step.flow.input if step.flow else found[step.uses].input)
        flow_graph.check_fields(flow, lambda step: None if step.flow else found[step.uses].output.keys)
    return found


def _require_one_declaration(kind: StepFunction) -> None:
    """Refuse a step whose name a later flow's Python file has declared again."""
    latest = step_registry.FUNCTIONS.get(kind.name, kind.function)
    files = {inspect.unwrap(f).__code__.co_filename for f in (kind.function, latest)}
    if len(set(map(os.path.realpath, files))) > 1:
        raise Invalid(
            f"{kind.name} is declared in both {' and '.join(sorted(files))}. Give each its own name."
        )


def _check_arguments(flow: Flow, step: Step, wanted: JsonSchema) -> None:
    for name in step.arguments:
        if wanted.keys is not None and name not in wanted.keys:
            raise flow.document.error_at(
                [*step.place, "with", name], names.unknown("argument", name, wanted.keys)
            )
    given = {} if step.flow else flow.document.value["steps"][step.place[-1]].get("with", {})
    for name, value in given.items():
        if (schema := (wanted.schema or {})["properties"].get(name)) and not re.search(
            "{[{%]", json.dumps(value)
        ):
            try:
                JsonSchema(schema).check(value, f"the argument {name}")
            except Invalid as error:
                raise flow.document.error_at([*step.place, "with", name], str(error)) from None
    for name in (wanted.schema or {}).get("required", ()):
        if name not in step.arguments and not (step.input.has_default(name) or wanted.has_default(name)):
            raise flow.document.error_at(
                step.place, f"{step.uses} needs the argument {name}. Add it under `with`."
            )


def describe_error(error: BaseException) -> str:
    """Return an error as text, with the line in the user's code if it was not raised on purpose."""
    if isinstance(error, TenfourError):
        return str(error)
    import traceback

    frames = [each for each in traceback.extract_tb(error.__traceback__) if not each.filename.startswith("<")]
    theirs = [each for each in frames if not Path(each.filename).is_relative_to(Path(__file__).parents[1])]
    where = f" (at {theirs[-1].filename}:{theirs[-1].lineno})" if theirs else ""
    said = traceback.TracebackException.from_exception(error, lookup_lines=False)  # Its __str__ may raise.
    return f"{type(error).__name__}: {said}{where}"
