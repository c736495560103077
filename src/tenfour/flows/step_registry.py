"""The functions that are declared as steps. `import tenfour` can load this, so it stays light."""

from collections.abc import Callable
from pathlib import Path
from typing import Any, TypeVar, overload

from tenfour.errors import Invalid

F = TypeVar("F", bound=Callable[..., Any])

FUNCTIONS: dict[str, Callable[..., Any]] = {}
BUILT_IN = (
    "shell",
    "llm.complete",
    "schema.validate",
    "http.request",
    "web.search",
    "github.fetch_issue",
    "mcp.call",
    "send",
    "goal",
)


def is_kind(name: str) -> bool:
    """Say whether `uses` names a step's function. Otherwise it names a flow, which has no dot."""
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
        if name in BUILT_IN and not function.__module__.startswith("tenfour."):
            raise Invalid(f"{name} is a built-in step. Give yours another name.")
        if not is_kind(name):
            raise Invalid(f"A step's name needs a dot, to tell it from a flow's. Try my.{name}.")
        FUNCTIONS[name] = function
        return function

    return declare
