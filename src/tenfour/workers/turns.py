"""One turn of a launched worker: accept its request, launch it, and answer with its last message.

Tenfour does the accepting and the answering, so the worker's model needs no tool and has nothing to remember.
"""

import threading
from abc import ABC, abstractmethod
from collections.abc import Iterator
from contextlib import contextmanager, suppress
from dataclasses import replace
from typing import Any, NamedTuple

from tenfour.core import agent_lifecycle
from tenfour.core.agents import interrupts
from tenfour.core.agents.interrupts import PendingInterrupt
from tenfour.core.agents.sessions import Session
from tenfour.core.hub import Hub, Interrupt
from tenfour.core.mail import deliveries, messages
from tenfour.core.mail.messages import Header
from tenfour.core.requests import lifecycle, request_owners
from tenfour.core.states import ReceiptReason
from tenfour.errors import StoreError
from tenfour.store.database import Transaction
from tenfour.system import process_tree
from tenfour.workers.launching import LaunchResult

INTERRUPTED = "The user interrupted it."
KILL_AGAIN_SECONDS = 0.2


class WorkerResponse(NamedTuple):
    """What Tenfour says to a request in a worker's name."""

    kind: request_owners.ResponseKind
    text: str


class WorkerTurn(ABC):
    """The accept-launch-answer loop. A subclass supplies the mail, the prompt and the launch."""

    receipt_reason: ReceiptReason | None = None
    """What the receipts of the turn's mail say once the worker has had it."""

    def __init__(self, hub: Hub, session: Session) -> None:
        self.hub, self.session, self.agent_id = hub, session, session.agent_id
        self.has_responded = False
        """Whether Tenfour responded to a request. It does not if the model has done so with a tool."""
        self.interruption: PendingInterrupt | None = None
        """The user's interrupt, if it ended the launch."""

    def run(self) -> LaunchResult | None:
        """Take the turn. Return None if there was nothing to do, or if the launch was stopped."""
        with self.hub.write() as tx:
            mail = self.take_mail(tx)
            if not mail or not self._accept(tx, mail[-1]):
                return None
            prompt = self.prompt(tx, mail)
            interrupts.set_can_end_turn(tx, self.session.id, True)
        with self._killing_on_interrupt():
            launched = self.launch(prompt)
        if launched is None:
            return None
        if self.interruption:
            launched = replace(launched, error=INTERRUPTED, is_denied=False)
        responses = {} if launched.error else self._responses(launched)
        with self.hub.write() as tx:
            if self.interruption:  # Left unread, this mail would start the same work again.
                deliveries.confirm(tx, self.agent_id, [each.id for each in mail], reason="in_launch_prompt")
            if launched.error:
                self._fail(tx, mail[-1], self.failure_text(launched.error))
            else:
                deliveries.confirm(tx, self.agent_id, [each.id for each in mail], reason=self.receipt_reason)
                self._answer(tx, mail[-1], responses)
            self.finish(tx, mail[-1], launched)
        return launched

    @contextmanager
    def _killing_on_interrupt(self) -> Iterator[None]:
        """Kill the worker if the user interrupts its agent, and note that in `interruption`."""
        stop_waiting, has_ended = Interrupt(), threading.Event()

        def look(tx: Transaction) -> PendingInterrupt | None:
            return interrupts.pending(tx, self.session.id)

        def watch() -> None:
            with suppress(StoreError):
                if self.hub.wait(self.agent_id, look, None, stop_waiting):
                    while not has_ended.is_set():  # The worker may not have started yet.
                        process_tree.kill(self.marker)
                        has_ended.wait(KILL_AGAIN_SECONDS)

        def end(tx: Transaction) -> None:
            self.interruption = look(tx)
            interrupts.set_can_end_turn(tx, self.session.id, False)
            interrupts.remove(tx, self.session.id)
            agent_lifecycle.end_dead_sessions(tx)  # A launch that was killed may have asked for permission.

        watcher = threading.Thread(target=watch, daemon=True)
        watcher.start()
        try:
            yield
        finally:
            has_ended.set()
            stop_waiting.set()
            watcher.join()
            self.hub.retry_cleanup(end)

    @property
    @abstractmethod
    def marker(self) -> str:
        """The marker that the worker's processes have in their environment."""

    @abstractmethod
    def take_mail(self, tx: Transaction) -> list[Header]:
        """Return the mail for this turn. Its last item is the one that the turn replies to."""

    @abstractmethod
    def prompt(self, tx: Transaction, mail: list[Header]) -> str:
        """Return what the worker is given."""

    @abstractmethod
    def launch(self, prompt: str) -> LaunchResult | None:
        """Launch the worker and wait for it. Return None if it was stopped."""

    @abstractmethod
    def response_to(self, launched: LaunchResult, schema: dict[str, Any] | None) -> WorkerResponse:
        """Turn the worker's last message into a response to a request that has this schema."""

    @abstractmethod
    def failure_text(self, error: str) -> str:
        """Return what the asker is told when the launch fails."""

    @abstractmethod
    def finish(self, tx: Transaction, header: Header, launched: LaunchResult) -> None:
        """Record whatever else the turn changes, in the transaction that responds."""

    def respond(self, tx: Transaction, request: Header, response: WorkerResponse) -> None:
        """Send a response in the worker's name."""
        request_owners.respond(
            tx, self.agent_id, request, response.kind, session_id=self.session.id, text=response.text
        )
        self.has_responded = True

    def _accept(self, tx: Transaction, header: Header) -> bool:
        """Return whether to start now. A task from another machine waits until that machine grants it."""
        if header.kind != "request":
            return True
        is_queued = lifecycle.status_of(tx, header).state == "queued"
        if is_queued and not lifecycle.is_pending(tx, self.agent_id, header):
            request_owners.respond(tx, self.agent_id, header, "accepted", session_id=self.session.id)
        return header in lifecycle.unanswered_by(tx, self.agent_id)

    def _responses(self, launched: LaunchResult) -> dict[str, WorkerResponse]:
        """Prepare a response to each open request, since a schema check is too slow for the write lock."""
        with self.hub.read() as tx:
            requests = [messages.load(tx, each) for each in lifecycle.unanswered_by(tx, self.agent_id)]
        return {request.id: self.response_to(launched, request.schema) for request in requests}

    def _answer(self, tx: Transaction, header: Header, responses: dict[str, WorkerResponse]) -> None:
        """Answer the turn's request. A turn that a peer's answer started continues the oldest open one."""
        unanswered = [each for each in lifecycle.unanswered_by(tx, self.agent_id) if each.id in responses]
        if header in unanswered:
            self.respond(tx, header, responses[header.id])
        elif unanswered and header.kind not in ("message", "request"):
            self.respond(tx, unanswered[0], responses[unanswered[0].id])

    def _fail(self, tx: Transaction, header: Header, text: str) -> None:
        if header in lifecycle.unanswered_by(tx, self.agent_id):
            request_owners.respond(tx, self.agent_id, header, "failed", session_id=self.session.id, text=text)
            withdraw(tx, self.hub, self.agent_id, header, reason="launch_failed")


def withdraw(tx: Transaction, hub: Hub, agent_id: str, header: Header, *, reason: ReceiptReason) -> None:
    """Take a request out of a worker's inbox. Left unread, it would be given to a later turn."""
    deliveries.release(tx, agent_id, hub.token, only=[header.id])
    deliveries.end_unread(tx, header, "withdrawn", reason)
