"""The functions behind a flow's steps, and the schemas that their annotations give."""

import inspect
import json
import os
import re
import runpy
import types
import typing
from collections.abc import Callable
from importlib import import_module, metadata
from pathlib import Path
from typing import Any, Literal, Union, get_args, get_origin

from tenfour.core.common import names
from tenfour.errors import Invalid, TenfourError
from tenfour.flows import step_registry
from tenfour.flows.definition import flow_graph
from tenfour.flows.definition.flow_graph import Flow, Step, python_file
from tenfour.flows.steps.step_context import StepContext
from tenfour.flows.values import JsonSchema

ENTRY_POINTS = "tenfour.steps"
FILE_MODULE = "tenfour_steps"
"""The module name under which a file of steps runs."""

_TYPES = {str: "string", bool: "boolean", int: "integer", float: "number", types.NoneType: "null"}


class StepFunction:
    def __init__(self, name: str, function: Callable[..., Any]) -> None:
        self.name, self.function = name, function
        hints = typing.get_type_hints(function)
        parameters = list(inspect.signature(function).parameters.values())
        self.takes_context = bool(parameters) and hints.get(parameters[0].name) is StepContext
        parameters = parameters[self.takes_context :]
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
    origin, parts = get_origin(annotation) or annotation, get_args(annotation)
    if annotation in (Any, object):
        return {}
    if origin in (Union, types.UnionType):
        return {"anyOf": [_schema(part) for part in parts]}
    if origin is Literal:
        return {"enum": list(parts)}
    if origin is list:
        return {"type": "array", "items": _schema(parts[0]) if parts else {}}
    if origin is dict:
        return {"type": "object", "additionalProperties": _schema(parts[1]) if parts else {}}
    if typing.is_typeddict(annotation):
        fields = {name: _schema(hint) for name, hint in typing.get_type_hints(annotation).items()}
        return {"type": "object", "properties": fields, "required": sorted(annotation.__required_keys__)}
    if annotation not in _TYPES:
        raise TypeError(
            f"{annotation} is not a JSON type. Use str, int, float, bool, list, dict or TypedDict"
        )
    return {"type": _TYPES[annotation]}


def find(name: str) -> StepFunction:
    if name in step_registry.BUILT_IN:
        import_module(f"tenfour.{step_registry.BUILT_IN[name]}")
    if name not in step_registry.FUNCTIONS:
        offered = metadata.entry_points(group=ENTRY_POINTS)
        if name not in offered.names:
            known = [*step_registry.BUILT_IN, *step_registry.FUNCTIONS, *offered.names]
            raise Invalid(names.unknown("kind of step", name, known))
        step_registry.step(name)(offered[name].load())
    return StepFunction(name, step_registry.FUNCTIONS[name])


def load_all(root: Flow) -> dict[str, StepFunction]:
    """Import the function of each step, and check the flow against them."""
    found: dict[str, StepFunction] = {}
    for flow in root.family().values():
        place: list[str | int] = ["python"]
        try:
            if file := python_file(flow):
                runpy.run_path(str(file), run_name=FILE_MODULE)
            for step in flow.steps.values():
                place = [*step.place, "uses"]
                if not step.flow:
                    found[step.uses] = _the_same(found.get(step.uses) or find(step.uses))
        except KeyboardInterrupt:
            raise
        except BaseException as error:  # It is the user's code that is being imported.
            raise flow.document.error_at(place, describe_error(error)) from None
        for step in flow.steps.values():
            _check_arguments(flow, step, step.flow.input if step.flow else found[step.uses].input)
        flow_graph.check_fields(flow, lambda step: None if step.flow else found[step.uses].output.keys)
    return found


def _the_same(kind: StepFunction) -> StepFunction:
    """A later flow's file may have declared the name again."""
    files = {
        inspect.unwrap(f).__code__.co_filename for f in (kind.function, step_registry.FUNCTIONS[kind.name])
    }
    if len(set(map(os.path.realpath, files))) > 1:
        raise Invalid(
            f"{kind.name} is declared in both {' and '.join(sorted(files))}. Give each its own name."
        )
    return kind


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
    if isinstance(error, TenfourError):
        return str(error)
    import traceback

    frames = [each for each in traceback.extract_tb(error.__traceback__) if not each.filename.startswith("<")]
    theirs = [each for each in frames if not Path(each.filename).is_relative_to(Path(__file__).parent)]
    where = f" (at {theirs[-1].filename}:{theirs[-1].lineno})" if theirs else ""
    said = traceback.TracebackException.from_exception(error, lookup_lines=False)  # Its __str__ may raise.
    return f"{type(error).__name__}: {said}{where}"
