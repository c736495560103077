"""Keeps a remote step as a request in its caller's store, which alone decides which worker has it.

An agent named `worker.FLOW` represents all workers. Each worker that accepts gets a new attempt number.
"""

import threading
from dataclasses import dataclass, field
from itertools import count
from typing import Any

from tenfour.config import limits
from tenfour.core.agents import identity
from tenfour.core.hub import Hub
from tenfour.core.mail import deliveries
from tenfour.core.requests import lifecycle, request_owners
from tenfour.errors import Conflict
from tenfour.flows.runs.run_record import MASKED_SECRETS, RUN, RunRecord
from tenfour.store.database import Transaction

MAX_ATTEMPTS = 5


@dataclass(frozen=True)
class StepOutcome:
    """The result of a step on a worker: the id of its run there, and an output or an error."""

    run: str | None
    output: Any = None
    error: str | None = None

    @classmethod
    def from_run(cls, run: str, *, output: Any, error: str | None, masked: list[str] | None) -> "StepOutcome":
        """Return the outcome of a worker's run. `masked` names the secrets masked in its output."""
        if not masked:
            return cls(run, output, error)
        return cls(
            run,
            error=f"Its output holds the value of {', '.join(masked)}, which does not leave the worker. "
            "Leave that out of the flow's result.",
        )


@dataclass
class StepRequest:
    """One remote step, from when it is asked until one worker's result is accepted."""

    hub: Hub
    asker: str
    flow: str
    """The flow to run, as name@version."""
    input: dict[str, Any]
    key: str
    """A resumed step has the same key, and so finds its request and its run on the worker."""
    once: bool
    stopped: threading.Event
    is_abandoned: bool = False
    workers: list[str] = field(default_factory=list)
    """The workers that have accepted the step from this process, in order."""
    outcome: StepOutcome | None = None

    def open(self, text: str) -> str:
        """Create the request, or find the open one of an interrupted attempt, and return its id."""
        with self.hub.write(durable=False) as tx:
            name = f"worker.{self.flow.partition('@')[0]}"[:64]
            self._asker_id, self._worker_id = identity.register(tx, self.asker), identity.register(tx, name)
            # A request that ended just before a crash left nothing in the record, so a new one is made.
            asked = (
                lifecycle.ask(
                    tx, self._asker_id, f"@{name}", text, key=f"{self.key}:{n}", deadline=None, schema=None
                )
                for n in count()
            )
            self._header = next(h for h in asked if not lifecycle.status_of(tx, h).has_ended)
            self.id = self._header.id
            self._clear_mail(tx)
        return self.id

    def accept(self, worker: str) -> int:
        """Give the step to a worker, in place of any earlier one, and return the new attempt's number."""
        if self.workers and (self.once or len(self.workers) >= MAX_ATTEMPTS):
            self.outcome = self.outcome or StepOutcome(None, error=self.lost_message)
            raise Conflict(self.lost_message)
        with self.hub.write(durable=self.once) as tx:
            if lifecycle.status_of(tx, self._header).state != "queued":
                lifecycle.move(tx, None, self._header, "queued")
            note = f"on {limits.validate_label(worker, 'name')}"
            request_owners.respond(tx, self._worker_id, self._header, "accepted", text=note)
            self._clear_mail(tx)
            self.workers.append(worker)
            return lifecycle.status_of(tx, self._header).attempt

    @property
    def lost_message(self) -> str:
        advice = "It is marked `once`, so see whether it took effect." if self.once else "Does it crash them?"
        return f"{self.flow} was lost with its worker ({', '.join(self.workers)}). {advice}"

    def heartbeat(self, attempt: int) -> None:
        """Record that the worker is alive. Raise Conflict unless its attempt is the current one."""
        with self.hub.write(durable=False) as tx:
            request_owners.respond(tx, self._worker_id, self._header, "accepted", attempt=attempt)

    def finish(self, attempt: int, outcome: StepOutcome) -> None:
        """Accept a worker's outcome. Raise Conflict unless its attempt is the current one.

        The output may be large, so it goes into the run's record and not into the request.
        """
        state: request_owners.ResponseKind = "completed" if outcome.error is None else "failed"
        text = f"Run {outcome.run} on the worker." if outcome.run else "The worker could not start it."
        with self.hub.write(durable=False) as tx:
            request_owners.respond(tx, self._worker_id, self._header, state, text=text, attempt=attempt)
            self._clear_mail(tx)
            self.outcome = self.outcome or outcome

    def cancel(self) -> None:
        with self.hub.write(durable=False) as tx:
            if not lifecycle.status_of(tx, self._header).has_ended:
                lifecycle.cancel(tx, self._header)
                self._clear_mail(tx)

    def _clear_mail(self, tx: Transaction) -> None:
        """Empty the inboxes of the two agents, since neither reads its mail."""
        deliveries.confirm(tx, self._worker_id, [self.id])
        for agent_id in (self._asker_id, self._worker_id):
            lifecycle.discard_replies(tx, self._header, agent_id)


def outcome_of(record: RunRecord) -> StepOutcome:
    """Return what a worker tells the caller about a run that has ended."""
    run = record[RUN]
    return StepOutcome.from_run(
        record.id, output=run.last("output"), error=run.last("error"), masked=run.last(MASKED_SECRETS)
    )
