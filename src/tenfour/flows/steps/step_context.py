"""What a run has of the world around it, and what one attempt has of its run."""

import hashlib
import threading
from collections.abc import Callable
from contextlib import AbstractContextManager, nullcontext
from dataclasses import dataclass, field
from pathlib import Path
from typing import Any, Protocol

from tenfour.config.durations import Duration
from tenfour.core.common.records import Request, Reservation, Sent
from tenfour.core.hub import Hub, Interrupt
from tenfour.errors import TenfourError
from tenfour.flows.runs.budget import Budget
from tenfour.flows.runs.run_record import RunEntry, RunRecord
from tenfour.flows.secrets import Secrets
from tenfour.remote.step_requests import StepOutcome, StepRequest
from tenfour.system.process_tree import kill


class Mail(Protocol):
    """The operations that steps need, which are declared a layer above."""

    def send(self, to: str, text: str, *, key: str | None = None, wake: bool = False) -> Sent: ...

    def ask(
        self,
        to: str,
        text: str,
        *,
        timeout: Duration | None = None,
        wait: bool = True,
        key: str | None = None,
        schema: dict[str, Any] | None = None,
    ) -> Request: ...

    def cancel(self, id: str) -> Sent: ...

    def reserve(self, paths: list[str], *, reason: str = "") -> list[Reservation]: ...


class Workers(Protocol):
    """Runtimes elsewhere that offer flows."""

    def offer(self, wanted: str) -> dict[str, Any] | None: ...

    def carry(self, job: StepRequest) -> StepOutcome: ...


@dataclass(frozen=True)
class RunEnvironment:
    hub: Hub
    agent_id: str
    mail: Callable[[str, Interrupt, int | None], Mail]
    """As the agent of that name and, if one is given, in that session."""
    tell: Callable[[str], None]
    progress: Callable[[str, str, str], None]
    """Takes a step, its state, and what it has written or why it failed."""
    interrupt: Interrupt
    workers: Workers | None = None
    save_environment: Callable[[str], None] = lambda run_id: None
    """Keeps this process's variables with a run, for whatever goes on with it in the background."""


def marker_of(run_id: str, path: str) -> str:
    return f"{run_id}:{path}"


@dataclass
class StepContext:
    """A step whose first parameter has this type is given one, and must end when it is stopped."""

    environment: RunEnvironment
    secrets: Secrets
    folder: Path
    flow: str
    record: RunRecord
    path: str
    budget: Budget
    merging: threading.Lock
    """Held by the one task of the run that is merging."""
    mark: Callable[..., None]
    """Takes a state that the attempt has reached, and what to record with it."""
    history: list[RunEntry]
    """The step's entries from before this attempt."""
    failures: int
    schema: dict[str, Any] | None
    """What its output is meant to fit."""
    without_worker: Callable[[], AbstractContextManager[None]] = nullcontext
    """Lets other steps use this one's place among `max_workers`, while it waits for the user."""
    details: dict[str, Any] = field(default_factory=dict)
    """For the record, however the attempt ends."""
    is_abandoned: bool = False
    """It was stopped for good, where a stop by Ctrl-C can be resumed."""
    stopped: threading.Event = field(default_factory=threading.Event)
    cleaning_up: threading.Lock = field(default_factory=threading.Lock)
    """Held by a step that has things to put away. Stopping it waits for that."""
    _on_stop: list[Callable[[], object]] = field(default_factory=list)
    _lock: threading.Lock = field(default_factory=threading.Lock)

    @property
    def run_id(self) -> str:
        return self.record.id

    @property
    def depth(self) -> int:
        return int(self.record.head.get("depth", 0))

    def add(self, key: str, detail: Any) -> None:
        """To a list in the details. It is replaced, since the engine may be copying it."""
        self.details[key] = [*self.details.get(key, ()), detail]

    @property
    def marker(self) -> str:
        return marker_of(self.run_id, self.path)

    def key(self, *parts: object) -> str:
        """Under which a resumed attempt finds what it already sent."""
        return hashlib.sha256(repr((self.marker, self.failures, *parts)).encode()).hexdigest()

    def setting(self, key: str) -> str:
        return self.secrets.expand(self.environment.hub.settings[key])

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
        """Raises if the attempt is stopped."""
        if self.stopped.wait(seconds):
            raise TenfourError("It was stopped.")


def kill_leftovers(record: RunRecord) -> None:
    """What a killed driver left running."""
    for path, history in record.paths.items():
        if path and history.state == "interrupted":
            kill(marker_of(record.id, path))
