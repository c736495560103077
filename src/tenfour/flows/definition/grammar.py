"""Checks which keys a flow file has, and that they go together."""

import json
import os
from collections.abc import Iterator
from functools import cache
from pathlib import Path
from typing import Any

from jsonschema import Draft202012Validator

from tenfour.config import durations, limits
from tenfour.core.common.names import unknown
from tenfour.errors import Invalid
from tenfour.flows.definition.documents import Document, KeyPath
from tenfour.flows.definition.templates import is_template
from tenfour.system.filesystem import forward_slashes

FLOW_SCHEMA = json.loads(Path(__file__).with_name("flow.schema.json").read_text(encoding="utf-8"))
GOAL_KEYS = ("agent", "goal", "files", "check", "review", "attempts")
BUDGET_PARTS = ("launches", "tokens", "cost", "time")


@cache
def _format() -> Draft202012Validator:
    return Draft202012Validator(FLOW_SCHEMA)


def check(document: Document) -> None:
    given = document.value
    if not isinstance(given, dict):
        raise document.error_at([], "this is not a flow. Give it a name, a version and steps.")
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
