"""Kinds of step, by name. Every program that imports Tenfour loads this, so it stays light."""

from collections.abc import Callable
from pathlib import Path
from typing import Any, TypeVar, overload

from tenfour.errors import Invalid

F = TypeVar("F", bound=Callable[..., Any])

FUNCTIONS: dict[str, Callable[..., Any]] = {}
BUILT_IN = {
    "shell": "flows.steps.shell",
    "llm.complete": "flows.steps.llm",
    "schema.validate": "flows.steps.schema_validate",
    "http.request": "flows.steps.web_requests",
    "web.search": "flows.steps.web_requests",
    "github.fetch_issue": "flows.steps.github",
    "send": "flows.steps.send",
    "goal": "crews.extension",
}
"""The module of `flows.steps` that declares each."""


def is_kind(name: str) -> bool:
    """A flow's name has no dot, so the two can be told apart with nothing imported."""
    return name in BUILT_IN or ("." in name and "@" not in name)


@overload
def step(name: F, /) -> F: ...
@overload
def step(name: str, /) -> Callable[[F], F]: ...
def step(name: Any, /) -> Any:
    """Make a function a step that flows can use. Its annotations are the schemas of what it takes and gives.

    `@step("text.count")` names it. A bare `@step` on `count` in `text.py` gives it that name too.
    """
    if callable(name):
        return step(f"{Path(name.__code__.co_filename).stem}.{name.__name__}")(name)

    def declare(function: F) -> F:
        if name in BUILT_IN and function.__module__ != f"tenfour.{BUILT_IN[name]}":
            raise Invalid(f"{name} is a built-in step. Give yours another name.")
        if not is_kind(name):
            raise Invalid(f"A step's name needs a dot, to tell it from a flow's. Try my.{name}.")
        FUNCTIONS[name] = function
        return function

    return declare
