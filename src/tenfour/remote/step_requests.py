"""A remote step, as a request in its caller's store. Whatever carries it, only this decides whose it is.

An agent named `worker.FLOW` stands in for every worker, and each one that accepts gets an attempt's number.
"""

import threading
from dataclasses import dataclass, field
from itertools import count
from typing import Any

from tenfour.config import limits
from tenfour.core.agents import identity
from tenfour.core.hub import Hub
from tenfour.core.mail import deliveries
from tenfour.core.requests import attempts, lifecycle
from tenfour.errors import Conflict
from tenfour.flows.runs.run_record import MASKED_SECRETS, RUN, RunRecord
from tenfour.store.database import Transaction

MAX_ATTEMPTS = 5


@dataclass(frozen=True)
class StepOutcome:
    run: str | None
    output: Any = None
    error: str | None = None

    @classmethod
    def of_run(cls, run: str, output: Any, error: str | None, masked: list[str] | None) -> "StepOutcome":
        """Give the outcome of a worker's run. `masked` names the secrets that its output has masks for."""
        if not masked:
            return cls(run, output, error)
        return cls(
            run,
            error=f"Its output holds the value of {', '.join(masked)}, which does not leave the worker. "
            "Leave that out of the flow's result.",
        )


@dataclass
class StepRequest:
    hub: Hub
    asker: str
    flow: str
    """As name@version."""
    input: dict[str, Any]
    key: str
    """The same for a resumed step, which thus finds its request, and its run on the worker."""
    once: bool
    stopped: threading.Event
    is_abandoned: bool = False
    workers: list[str] = field(default_factory=list)
    """Those that accepted it from this process, in order."""
    outcome: StepOutcome | None = None

    def open(self, text: str) -> str:
        with self.hub.write(durable=False) as tx:
            name = f"worker.{self.flow.partition('@')[0]}"[:64]
            self._asker_id, self._worker_id = identity.register(tx, self.asker), identity.register(tx, name)
            # One that ended just before a crash gave nothing to the record, and is asked again.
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
        """Takes it from whoever had it. Returns the new attempt's number."""
        if self.workers and (self.once or len(self.workers) >= MAX_ATTEMPTS):
            self.outcome = self.outcome or StepOutcome(None, error=self.loss)
            raise Conflict(self.loss)
        with self.hub.write(durable=self.once) as tx:
            if lifecycle.status_of(tx, self._header).state != "queued":
                lifecycle.move(tx, None, self._header, "queued")
            note = f"on {limits.validate_label(worker, 'name')}"
            attempts.respond(tx, self._worker_id, None, self._header, "accepted", note, None)
            self._clear_mail(tx)
            self.workers.append(worker)
            return lifecycle.status_of(tx, self._header).attempt

    @property
    def loss(self) -> str:
        advice = "It is marked `once`, so see whether it took effect." if self.once else "Does it crash them?"
        return f"{self.flow} was lost with its worker ({', '.join(self.workers)}). {advice}"

    def note(self, attempt: int) -> None:
        """A sign of life. Raises unless that attempt is the current one."""
        with self.hub.write(durable=False) as tx:
            attempts.respond(tx, self._worker_id, None, self._header, "accepted", None, attempt)

    def settle(self, attempt: int, outcome: StepOutcome) -> None:
        """Raises unless that attempt is the current one. The output may be large, and goes to the record."""
        state: attempts.ResponseKind = "completed" if outcome.error is None else "failed"
        text = f"Run {outcome.run} on the worker." if outcome.run else "The worker could not start it."
        with self.hub.write(durable=False) as tx:
            attempts.respond(tx, self._worker_id, None, self._header, state, text, attempt)
            self._clear_mail(tx)
            self.outcome = self.outcome or outcome

    def call_off(self) -> None:
        with self.hub.write(durable=False) as tx:
            if not lifecycle.status_of(tx, self._header).has_ended:
                lifecycle.cancel(tx, self._header)
                self._clear_mail(tx)

    def _clear_mail(self, tx: Transaction) -> None:
        """Neither of the two agents reads, and their inboxes must not fill."""
        deliveries.confirm(tx, self._worker_id, {self.id: ""})
        for agent_id in (self._asker_id, self._worker_id):
            lifecycle.discard_replies(tx, self._header, agent_id)


def outcome_of(record: RunRecord) -> dict[str, Any]:
    """Give what a worker tells the caller of a run that has ended."""
    run = record[RUN]
    return vars(
        StepOutcome.of_run(record.id, run.last("output"), run.last("error"), run.last(MASKED_SECRETS))
    )
