"""Which keys a flow file may have, and which go together."""

import json
import os
from collections.abc import Iterator
from functools import cache
from pathlib import Path
from typing import Any

from jsonschema import Draft202012Validator

from tenfour.core import limits, names
from tenfour.errors import Invalid
from tenfour.flows.documents import Document, Place
from tenfour.flows.templates import is_template
from tenfour.system.spelling import slashed

FORMAT = json.loads(Path(__file__).with_name("flow.schema.json").read_text(encoding="utf-8"))
GOAL_KEYS = ("agent", "goal", "files", "check", "review", "attempts")
BUDGET = ("launches", "tokens", "cost", "time")


@cache
def _format() -> Draft202012Validator:
    return Draft202012Validator(FORMAT)


def check(document: Document) -> None:
    given = document.value
    if not isinstance(given, dict):
        raise document.fault([], "this is not a flow. Give it a name, a version and steps.")
    if isinstance(given.get("steps"), list) and len(given["steps"]) > limits.STEPS:
        raise document.fault(["steps"], f"it is over the limit of {limits.STEPS:,} steps. Split it.")
    faults: Iterator[Any] = _format().iter_errors(given)
    if not (fault := next(faults, None)):
        return
    # A missing key is most often a misspelt one, which the next fault names.
    if fault.validator == "required" and (after := next(faults, None)) and after.path == fault.path:
        fault = after
    place, part = list(fault.path), fault.schema
    if fault.validator == "additionalProperties":
        key = next(key for key in fault.instance if key not in part["properties"])
        raise document.fault([*place, key], unknown("key", key, list(part["properties"])))
    if fault.validator == "required":
        raise document.fault(place, f"{fault.message}. Add it.")
    wanted = part.get("description", "Text.")
    found = "empty" if fault.instance is None else f"{fault.instance!r:.60}"
    raise document.fault(place, f"{place[-1]} cannot be {found}. It takes: {wanted}")


def unknown(what: str, name: str, known: list[str]) -> str:
    hint = names.suggestion(name, known) or f" Choose from: {', '.join(dict.fromkeys(known)) or 'none'}."
    return f"there is no {what} {name!r:.80}.{hint}"


def budget(given: dict[str, Any]) -> dict[str, float]:
    found = {}
    for part, amount in given.items():
        if part == "time" and isinstance(amount, str):
            amount = limits.seconds(amount)
        if part not in BUDGET or type(amount) not in (int, float) or amount < 0:
            raise Invalid(
                f'{part!r:.40} cannot be {amount!r:.40} in a budget. Write {{"launches": 20, '
                '"tokens": 2000000, "cost": 5, "time": "2h"}, or any part of that.'
            )
        found[part] = amount
    return found


def is_within_repository(path: str) -> bool:
    drive, path = os.path.splitdrive(slashed(path))
    return bool(path.strip()) and not (drive or path.startswith(("/", "~"))) and ".." not in path.split("/")


def _check_goal(document: Document, place: Place, given: dict[str, Any]) -> None:
    if "goal" not in given and (stray := [key for key in GOAL_KEYS if key in given]):
        raise document.fault([*place, stray[0]], f"only a step with a `goal` takes `{stray[0]}`. Remove it.")
    if is_template(given.get("check")):
        raise document.fault(
            [*place, "check"], "a script takes no templates. Make `check` a list of arguments."
        )
    for index, path in enumerate(given.get("files", ())):
        if not is_within_repository(path):
            raise document.fault(
                [*place, "files", index], "give it from the top of the repository, with no `..`."
            )


def check_combination(document: Document, place: Place, given: dict[str, Any]) -> None:
    if given.keys() & {"uses", "with", "goal", "agent"} not in (
        {"uses"},
        {"uses", "with"},
        {"goal", "agent"},
    ):
        raise document.fault(place, "give a step either `uses` and its `with`, or a `goal` and its `agent`.")
    _check_goal(document, place, given)
    if given.get("uses") == "goal":
        raise document.fault([*place, "uses"], "write `goal:` and `agent:` in place of `uses: goal`.")
    if given.get("once") and given.get("retries"):
        raise document.fault([*place, "retries"], "a `once` step cannot have retries. Remove one of the two.")
    if given.get("uses") == "shell" and is_template(given.get("with", {}).get("run")):
        raise document.fault(
            [*place, "with", "run"],
            "a script takes no templates, since a value could become a command. "
            "Pass the value in `env`, or make `run` a list of arguments.",
        )
