"""The service that drives runs in the background: detached runs, and the runs of schedules.

Both kinds go through one loop. It finds the runs that nobody drives, runs each in a child process with its
saved environment, and reports how it ended. A run that is interrupted, or whose process is killed, stays
pending in the store, and so is resumed later.
"""

from abc import ABC, abstractmethod
from collections.abc import Callable
from contextlib import closing
from functools import partial
from pathlib import Path
from typing import Any, Literal, NamedTuple

from tenfour.api import flow_runner
from tenfour.api.connection import Connection
from tenfour.config import limits
from tenfour.config.settings import Settings
from tenfour.core.agents import identity
from tenfour.core.caller import Callbacks, Caller
from tenfour.core.home_wide import daemon_state
from tenfour.core.home_wide.saved_environments import EnvironmentOwner
from tenfour.core.hub import Hub, Interrupt
from tenfour.core.mail import notices
from tenfour.crews import crew_status
from tenfour.daemon import child_process
from tenfour.daemon.supervisor import Supervisor
from tenfour.errors import Conflict, TenfourError
from tenfour.flows.runs import run_store
from tenfour.flows.runs.run_record import RUN
from tenfour.render import crew_text
from tenfour.schedules import firings
from tenfour.store.database import Transaction
from tenfour.structs import as_text
from tenfour.system import logs


class RunKey(NamedTuple):
    """What identifies a background run: a detached run's id, or the id of a schedule's firing."""

    kind: Literal["run", "firing"]
    id: str | int

    def __str__(self) -> str:
        return f"{self.kind} {self.id}"


class RunEnding(NamedTuple):
    """How a background run ended, and the text that reports it."""

    succeeded: bool
    text: str


class BackgroundRun(ABC):
    """A run that the daemon is to drive."""

    name: str
    """What to call it in a notice."""
    owner: EnvironmentOwner
    is_driven: bool
    """Whether some process, which may be another, is driving it now."""

    @abstractmethod
    def folder(self, hub: Hub) -> str:
        """Return the folder that it runs in."""

    @abstractmethod
    def child_call(self, folder: str) -> tuple[Callable[..., RunEnding | None], dict[str, Any]]:
        """Return the function that drives it in the child process, and that function's arguments."""

    @abstractmethod
    def failure(self, hub: Hub, error: Exception) -> RunEnding | None:
        """Return the ending for an error that kept it from running, or None to leave it pending."""

    @abstractmethod
    def finish(self, tx: Transaction, settings: Settings, ending: RunEnding) -> None:
        """Report the ending, and record that the run is no longer pending."""


class DetachedRun(BackgroundRun):
    """A run that was started or resumed with --detach, or in which the user has retried or skipped a task."""

    def __init__(self, tx: Transaction, run_id: str) -> None:
        self.name, self.owner = run_id, EnvironmentOwner("run", run_id)
        self.is_driven = run_store.is_driven(tx, run_id)
        self._actions = run_store.queued_actions(tx, run_id)

    def folder(self, hub: Hub) -> str:
        return str(run_store.load(hub, self.name).head["folder"])

    def child_call(self, folder: str) -> tuple[Callable[..., RunEnding | None], dict[str, Any]]:
        return _drive_detached, {
            "run_id": self.name,
            "folder": folder,
            "agent_id": self._actions[0].agent_id,
            "actions": [(each.action, each.step) for each in self._actions],
        }

    def failure(self, hub: Hub, error: Exception) -> RunEnding | None:
        with hub.read() as tx:
            if isinstance(error, Conflict) and not run_store.handoff_url(tx, self.name):
                return None  # Someone else has just resumed it.
        reason = logs.as_failure(f"Run {self.name}", error)
        return RunEnding(False, f"Run {self.name} cannot go on in the background. {reason}")

    def finish(self, tx: Transaction, settings: Settings, ending: RunEnding) -> None:
        run_store.delete_actions(tx, [each.id for each in self._actions])
        text = limits.truncate_body(ending.text)
        for agent_id in {each.agent_id for each in self._actions}:
            if agent_id == identity.user(tx):
                notices.send_to_user(tx, settings, text)
            else:
                notices.send(tx, agent_id, text, wake=True)
        tx.notify(daemon_state.TOPIC)  # The daemon may have no work left.


def _drive_detached(
    home: Path, interrupt: Interrupt, *, run_id: str, folder: str, agent_id: str, actions: list[Any]
) -> RunEnding | None:
    """Drive a detached run in the child process, with its project's current settings."""
    with closing(Hub(home, Path(folder))) as hub:
        caller = Caller(hub, agent_id, folder, is_user=False, interrupt=interrupt)
        with flow_runner.open_runner(caller) as runner:
            state = runner.resume_queued(run_store.load(hub, run_id), actions)[RUN].state
        if state == "interrupted":
            return None
        record = run_store.load(hub, run_id)
        status = crew_status.of(hub, record)._replace(state=state)
        return RunEnding(state == "completed", crew_text.format_report(status, record))


class ScheduledRun(BackgroundRun):
    """The run of one firing of a schedule."""

    def __init__(self, firing_id: int, firing: firings.FlowFiring) -> None:
        self.name, self.owner = firing.spec.name, EnvironmentOwner("schedule", firing.schedule_id)
        self.is_driven = firing.is_driven
        self._firing_id, self._folder = firing_id, firing.spec.folder

    def folder(self, hub: Hub) -> str:
        return self._folder

    def child_call(self, folder: str) -> tuple[Callable[..., RunEnding | None], dict[str, Any]]:
        return _drive_scheduled, {"firing_id": self._firing_id}

    def failure(self, hub: Hub, error: Exception) -> RunEnding:
        return RunEnding(False, str(logs.as_failure(f"Schedule {self.name}", error)))

    def finish(self, tx: Transaction, settings: Settings, ending: RunEnding) -> None:
        firings.finish(tx, settings, self._firing_id, succeeded=ending.succeeded, output=ending.text)


def _drive_scheduled(home: Path, interrupt: Interrupt, *, firing_id: int) -> RunEnding | None:
    """Start or resume a firing's run in the child process."""
    with closing(Hub(home, home)) as hub, hub.write(durable=False) as tx:
        firing, user_id = firings.of_flows(tx).get(firing_id), identity.user(tx)
    if not firing:
        return None  # Its schedule was removed.
    spec = firing.spec
    if not Path(spec.folder).is_dir():
        raise TenfourError(f"Its folder {spec.folder} is gone. Remove it, and add it from another.")

    def on_progress(path: str, state: str, run_id: str) -> None:
        """Tie the run to its firing before any step starts, so that a crash cannot make it run twice."""
        if (path, state) == (RUN, "running"):
            with hub.write() as tx:
                firings.set_subject(tx, firing_id, run_id)

    with closing(Hub(home, Path(spec.folder))) as hub:
        callbacks = Callbacks(progress=on_progress)
        api = Connection(
            Caller(hub, user_id, spec.folder, is_user=False, interrupt=interrupt, callbacks=callbacks)
        )
        if firing.run_id is None:
            run = api.run(spec.target, input=spec.text, fail_on="never")
        elif (run := api.replay_inspect(firing.run_id)).state == "interrupted":
            run = api.run(resume=firing.run_id, fail_on="never")
    if interrupt.is_set:
        return None
    if run.state != "completed":
        return RunEnding(False, f"Run {run.id} ended as {run.state}. {run.reason or ''}".strip())
    return RunEnding(True, as_text(run.output))


def _pending(tx: Transaction) -> dict[RunKey, BackgroundRun]:
    """Return every background run whose ending has not been reported yet."""
    found: dict[RunKey, BackgroundRun] = {}
    for run_id in run_store.queued_runs(tx):
        found[RunKey("run", run_id)] = DetachedRun(tx, run_id)
    for firing_id, firing in firings.of_flows(tx).items():
        found[RunKey("firing", firing_id)] = ScheduledRun(firing_id, firing)
    return found


def _drive(hub: Hub, key: RunKey, interrupt: Interrupt) -> None:
    """Drive one run in a child process, and report its ending."""
    with hub.read() as tx:
        run = _pending(tx).get(key)
    if not run:  # The job before this one has just finished it.
        return
    folder = run.folder(hub)
    function, arguments = run.child_call(folder)
    try:
        result = child_process.call(
            function,
            arguments,
            saved=child_process.environment_of(hub, run.owner, run.name),
            home=hub.store.home,
            folder=folder,
            interrupt=interrupt,
        )
        ending = RunEnding(*result) if result else None
    except child_process.Killed:
        raise  # The run stays pending, and the supervisor lets it be resumed after a pause.
    except Exception as error:  # Left pending, it would be tried again for ever.
        ending = None if interrupt.is_set else run.failure(hub, error)
    if ending:
        settings = Settings(hub.store.home)
        with hub.write() as tx:
            run.finish(tx, settings, ending)


def serve(hub: Hub, interrupt: Interrupt, tell: Callable[[str], None]) -> None:
    """Drive pending runs until interrupted."""
    topic = run_store.CONTROL_TOPIC
    supervisor = Supervisor[RunKey](tell, on_exit=lambda: hub.store.notifier.notify({topic}))

    def changes(tx: Transaction) -> tuple[list[RunKey], list[RunKey]] | None:
        pending = _pending(tx)
        to_start = [key for key, run in pending.items() if not run.is_driven and key not in supervisor]
        # A detached run notices a stop by itself. A scheduled run cannot know that its schedule is gone.
        to_stop = [key for key in supervisor.uninterrupted() if key.kind == "firing" and key not in pending]
        return (to_start, to_stop) if to_start or to_stop else None

    with closing(supervisor):
        while (found := hub.wait(topic, changes, None, interrupt)) and not interrupt.is_set:
            to_start, to_stop = found
            for key in to_stop:
                supervisor.interrupt(key)
            for key in to_start:
                supervisor.start(key, partial(_drive, hub, key))
