"""Puts the flow runner together with its extensions, crews and remote workers, for a caller.

Every command imports this module, and flows are slow to import, so each function imports what it needs.
"""

import os
from collections.abc import Iterator
from contextlib import contextmanager
from functools import partial
from pathlib import Path
from typing import TYPE_CHECKING, Any

from tenfour.api.declare import Operations, StrPath
from tenfour.core.caller import Caller

if TYPE_CHECKING:
    from tenfour.flows.definition.catalog import Catalog
    from tenfour.flows.definition.flow_graph import Flow
    from tenfour.flows.runner import Runner
    from tenfour.flows.steps.step_functions import StepFunction

JsonObject = StrPath | dict[str, Any]
"""An object, its JSON text, or a JSON or YAML file that holds one."""


@contextmanager
def open_runner(caller: Caller, *, by_tool: bool = False) -> Iterator["Runner"]:
    """Open a runner for this caller. `by_tool` says that a model's tool call asks for the run."""
    from tenfour.crews.extension import CrewExtension
    from tenfour.flows.runner import Runner
    from tenfour.flows.steps.step_context import RunEnvironment
    from tenfour.remote import worker_pool

    environment = RunEnvironment(
        hub=caller.hub,
        agent_id=caller.agent_id,
        folder=Path(caller.folder),
        tell=caller.callbacks.tell,
        progress=caller.callbacks.progress,
        interrupt=caller.interrupt,
    )
    crews = CrewExtension(by_tool=by_tool)
    with worker_pool.open_pool(caller.hub.settings, caller.callbacks.tell) as pool:
        yield Runner(environment, [crews, pool] if pool else [crews])


def catalog(caller: Caller) -> "Catalog":
    """Return the flows that this caller can name, with those that only its workers offer."""
    from tenfour.flows.definition.catalog import Catalog
    from tenfour.remote import worker_pool

    find_remote = partial(worker_pool.find_remote_flow, caller.hub.settings, caller.callbacks.tell)
    return Catalog(caller.hub.store.home, Path(caller.folder), find_remote=find_remote)


def load_functions(flow: "Flow") -> "dict[str, StepFunction]":
    """Import the function of each step, and check the flow against them."""
    from tenfour.crews.extension import CrewExtension
    from tenfour.flows.steps import step_functions

    return step_functions.load_all(flow, CrewExtension().step_functions())


def find_step(name: str) -> "StepFunction":
    from tenfour.crews.extension import CrewExtension
    from tenfour.flows.steps import step_functions

    return step_functions.find(name, CrewExtension().step_functions())


class WithFlows(Operations):
    """The base of the operations on flows and runs."""

    def _path(self, name: StrPath = "") -> Path:
        return Path(self._caller.folder, os.path.expanduser(name))

    def _text(self, given: StrPath) -> str:
        """Return an argument that is a file's path or else a name. A path object is always a file."""
        return given if isinstance(given, str) else str(self._path(given))

    def _load_flow(self, flow: StrPath) -> "Flow":
        return catalog(self._caller).load(self._text(flow))

    def _read_object(self, given: JsonObject | None, what: str) -> dict[str, Any]:
        from tenfour.flows.definition import documents

        if isinstance(given, os.PathLike):
            given = self._text(given)
        return documents.read_object(given, what, self._path)

    def _budget(self, given: JsonObject | None) -> dict[str, float]:
        from tenfour.flows.definition import flow_graph

        return flow_graph.parse_budget(self._read_object(given, "budget"))

    def _is_file(self, run: StrPath) -> bool:
        """Say whether an argument names an exported run, and not a run's id."""
        return not isinstance(run, str) or "/" in run or "." in run or os.path.isfile(self._path(run))

    @contextmanager
    def _runner(self, replay_dir: StrPath | None = None) -> Iterator["Runner"]:
        """Open a runner. With `replay_dir`, its run is exported there however it ends."""
        from tenfour.flows.replay import exports

        with open_runner(self._caller) as runner:
            try:
                yield runner
            finally:
                if replay_dir and runner.record:
                    file = self._path(replay_dir) / f"{runner.record.id}.json"
                    exports.write(runner.record, file)
                    self._caller.callbacks.tell(f"Exported to {file}")
