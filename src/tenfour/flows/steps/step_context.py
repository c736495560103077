"""What a run is given by its caller, and what each attempt at a step is given by its run."""

import hashlib
import threading
from abc import ABC, abstractmethod
from collections.abc import Callable
from contextlib import AbstractContextManager, nullcontext, suppress
from dataclasses import dataclass, field
from pathlib import Path
from typing import Any

from tenfour.config.secrets import Secrets
from tenfour.core.hub import Hub, Interrupt
from tenfour.errors import StoreError, TenfourError
from tenfour.flows.runs import running_commands
from tenfour.flows.runs.budget import Budget
from tenfour.flows.runs.run_record import RunEntry, RunRecord
from tenfour.flows.runs.running_commands import RunningCommand
from tenfour.flows.steps.mcp_servers import McpServers
from tenfour.system import process_tree


@dataclass(frozen=True)
class RunEnvironment:
    """Who runs a flow, where, and how to report to them."""

    hub: Hub
    agent_id: str
    folder: Path
    """The caller's folder. A run that is resumed or forked keeps the one in its record."""
    tell: Callable[[str], None]
    """Shows the caller a warning or a note."""
    progress: Callable[[str, str, str], None]
    """Takes a step, its state, and what it has written or why it failed."""
    interrupt: Interrupt


def marker_of(run_id: str, path: str) -> str:
    """Return the marker that all the processes of a step have in their environment."""
    return f"{run_id}:{path}"


@dataclass(kw_only=True)
class CommandContext(ABC):
    """What it takes to run commands that can be stopped, for a step or for work outside any run."""

    secrets: Secrets
    folder: Path
    stopped: threading.Event = field(default_factory=threading.Event)
    _on_stop: list[Callable[[], object]] = field(default_factory=list)
    _lock: threading.Lock = field(default_factory=threading.Lock)

    @property
    @abstractmethod
    def hub(self) -> Hub: ...

    @property
    @abstractmethod
    def marker(self) -> str:
        """What all of its processes have in their environment."""

    def show_running(self, running: RunningCommand | None) -> None:  # noqa: B027
        """Report a command that takes a while, or with None that it has ended. Only a step has a page."""

    def require_folder(self) -> None:
        if not self.folder.is_dir():
            raise TenfourError(f"The folder {self.folder} is gone. Put it back, and try again.")

    def on_stop(self, action: Callable[[], object]) -> None:
        with self._lock:
            self._on_stop.append(action)
        if self.stopped.is_set():
            self.stop()

    def stop(self) -> None:
        self.stopped.set()
        with self._lock:
            while self._on_stop:
                self._on_stop.pop()()

    def raise_if_stopped(self) -> None:
        self.sleep(0)

    def sleep(self, seconds: float) -> None:
        """Sleep, but raise as soon as the attempt is stopped."""
        if self.stopped.wait(seconds):
            raise TenfourError("It was stopped.")


@dataclass(kw_only=True)
class StepContext(CommandContext):
    """A step whose first parameter has this type is given one, and must end when it is stopped."""

    environment: RunEnvironment
    flow: str
    record: RunRecord
    path: str
    budget: Budget
    mcp_servers: McpServers
    mark: Callable[..., None]
    """Takes a state that the attempt has reached, and what to record with it."""
    history: list[RunEntry]
    """The step's entries from before this attempt."""
    failures: int
    schema: dict[str, Any] | None
    """The JSON Schema that its output must fit."""
    without_worker: Callable[[], AbstractContextManager[None]] = nullcontext
    """Lets other steps use this one's place among `max_workers`, while it waits for the user."""
    details: dict[str, Any] = field(default_factory=dict)
    """These are recorded however the attempt ends."""
    is_abandoned: bool = False
    """Whether it was stopped for good. After Ctrl-C it is not, since the run can be resumed."""
    cleaning_up: threading.Lock = field(default_factory=threading.Lock)
    """A step holds this while it has something to clean up, and stopping the step waits for it."""

    @property
    def run_id(self) -> str:
        return self.record.id

    @property
    def hub(self) -> Hub:
        return self.environment.hub

    def add(self, key: str, detail: Any) -> None:
        """Add to a list in the details. The list is replaced, since the executor may be copying it."""
        self.details[key] = [*self.details.get(key, ()), detail]

    @property
    def marker(self) -> str:
        return marker_of(self.run_id, self.path)

    def require_folder(self) -> None:
        if not self.folder.is_dir():
            raise TenfourError(
                f"The run's folder, {self.folder}, is gone. Put it back or, to go on in another, run "
                f"`tenfour replay export {self.run_id}` there and fork that file."
            )

    def show_running(self, running: RunningCommand | None) -> None:
        with suppress(StoreError), self.hub.write(durable=False, optional=True) as tx:
            if running:
                token = self.hub.process_token()
                running_commands.put(tx, self.run_id, self.path, running, process_token=token)
            else:
                running_commands.remove(tx, self.run_id, self.path)

    def key(self, *parts: object) -> str:
        """Return an idempotency key, under which a resumed attempt finds what it has already sent."""
        return hashlib.sha256(repr((self.marker, self.failures, *parts)).encode()).hexdigest()

    def setting(self, key: str) -> str:
        return self.secrets.expand(self.hub.settings[key])


def kill_leftovers(record: RunRecord) -> None:
    """Kill the processes that the interrupted steps of a run left behind."""
    for path, history in record.paths.items():
        if path and history.state == "interrupted":
            process_tree.kill(marker_of(record.id, path))
