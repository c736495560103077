"""Who does a goal: a live agent, or a worker launched for it. Either way, each turn is a request."""

import json
from collections.abc import Iterator
from contextlib import contextmanager, nullcontext, suppress
from dataclasses import asdict
from itertools import count
from typing import Any, NamedTuple

from tenfour.config import limits, names
from tenfour.core import presence, session_lifecycle
from tenfour.core.agents import addresses, identity, residents, sessions
from tenfour.core.common import schemas
from tenfour.core.common.records import Request
from tenfour.core.hub import RECHECK_SECONDS, Interrupt
from tenfour.core.mail import deliveries, messages, notices
from tenfour.core.requests import attempts, lifecycle
from tenfour.errors import Refused, TenfourError, TimedOut
from tenfour.flows.runs import masking
from tenfour.flows.steps.step_context import Mail, StepContext
from tenfour.store.database import Transaction
from tenfour.workers import launching
from tenfour.workers.launching import HostConversation, LaunchRequest, LaunchResult, Worker

USER = "person"
CAPABILITY_PREFIX = "can:"


class TaskAnswer(NamedTuple):
    agent: str
    text: str
    problem: str | None = None
    """Why there is none, where another try may help."""


def sender(context: StepContext) -> Mail:
    interrupt = Interrupt()
    context.on_stop(interrupt.set)
    return context.environment.mail(names.FLOW_PREFIX + context.flow, interrupt, None)


def address(context: StepContext, to: str) -> str:
    if to.lower() != USER:
        return to
    with context.environment.hub.write(durable=False) as tx:
        return f"@{addresses.name_of(tx, identity.user(tx))}"


class LiveAssignee:
    """An agent, a channel, the person, or whoever has a capability."""

    def __init__(self, context: StepContext, to: str, schema: dict[str, Any] | None) -> None:
        self._context, self._schema = context, schema
        self._to = self._first_asked = address(context, to)
        self._mail = sender(context)
        self.remembers = False
        self.refused_tools: list[str] = []

    def memory(self) -> dict[str, Any]:
        return {"to": self._to}

    def recall(self, memory: dict[str, Any]) -> None:
        self._to, self.remembers = memory.get("to", self._first_asked), "to" in memory

    def ask(self, text: str, turn: object) -> TaskAnswer:
        tries = (self._ask_once(text, self._context.key(text, turn, n)) for n in count())
        ended = next(each for each in tries if each)
        if ended.state != "completed":
            raise TenfourError(f"Request {ended.id} ended as {ended.state}. {ended.answer or ''}".strip())
        with self._context.environment.hub.read() as tx:
            is_resident = residents.is_resident(tx, identity.find(tx, ended.owner or "") or "")
        if is_resident:
            masking.require_unmasked(ended.answer or "", text, ended.owner or "", self._context.secrets)
        self._context.details["agent"] = ended.owner
        self.recall({"to": f"@{ended.owner}"})
        return TaskAnswer(ended.owner or "", ended.answer or "")

    def _ask_once(self, text: str, key: str) -> Request | None:
        """None if it is to be asked anew: it was called off by an earlier stop, or its agent has gone."""
        context, hub = self._context, self._context.environment.hub
        context.raise_if_stopped()
        with hub.read() as tx:
            earlier = messages.headers(
                tx, "sender_id = ? AND key = ?", identity.find(tx, names.FLOW_PREFIX + context.flow), key
            )
            if earlier and lifecycle.status_of(tx, earlier[0]).state == "cancelled":
                return None
            to = earlier[0].to.label if earlier else self._choose(tx)
        to = to if not earlier or to.startswith("#") else f"@{to}"
        schema = None if self._schema is None else schemas.validate_schema(self._schema)
        with hub.write() as tx:  # A goal from the start, since its agent may accept it and die at once.
            asker_id = identity.register(tx, names.FLOW_PREFIX + context.flow)
            asked = lifecycle.ask(tx, asker_id, to, text, key=key, deadline=None, schema=schema)
            lifecycle.mark_as_goal(tx, asked)
            is_persons = asked.to.agent_id == identity.user(tx)
            if is_persons and hub.settings["home.agent"] and not earlier:  # Their inbox has the request.
                news = f"Step {context.path} of run {context.run_id} waits for you: tenfour show {asked.id}"
                notices.send_to_user(tx, hub.settings, news)
        context.details["request"] = asked.id
        context.on_stop(lambda: context.is_abandoned and self._call_off(asked.id))
        context.environment.tell(
            f"Step {context.path} waits for {asked.to.label}. To read the request: tenfour show {asked.id}\n"
            f"To answer it: tenfour answer {asked.id} TEXT (with --state refused to turn it down)"
        )
        with context.without_worker() if is_persons else nullcontext():
            while True:
                with suppress(TimedOut):
                    patience = RECHECK_SECONDS if self._to.startswith(CAPABILITY_PREFIX) else None
                    return self._mail.ask(to, text, key=key, schema=self._schema, timeout=patience)
                context.raise_if_stopped()
                with hub.read() as tx:
                    is_left = not presence.can_work(tx, addresses.resolve(tx, to).agent_id) and self._capable(
                        tx
                    )
                if is_left and self._call_off(asked.id):
                    return None

    def _call_off(self, id: str) -> bool:
        with suppress(TenfourError):  # It has just ended.
            return bool(self._mail.cancel(id))
        return False

    def _capable(self, tx: Transaction) -> str | None:
        return presence.least_busy(tx, self._to.removeprefix(CAPABILITY_PREFIX).strip().lower())

    def _choose(self, tx: Transaction) -> str:
        if not self._to.startswith(CAPABILITY_PREFIX):
            return self._to
        if name := self._capable(tx):
            return f"@{name}"
        raise TenfourError(
            f"No live agent has the capability {self._to.removeprefix(CAPABILITY_PREFIX)!r:.40}. "
            "Start one, give it that with `tenfour me --can`, and resume the run."
        )


class LaunchedAssignee:
    """A worker whose requests Tenfour accepts and answers for it, so that its model need remember nothing."""

    def __init__(
        self, context: StepContext, worker: Worker, name: str, folder: str, schema: dict[str, Any] | None
    ) -> None:
        self._context, self._worker, self._folder, self._schema = context, worker, folder, schema
        self._hub = context.environment.hub
        self._conversation = HostConversation()
        self.refused_tools: list[str] = []
        with self._hub.write(durable=False) as tx:
            self._id = identity.register(tx, name)
            role = f"Task {context.path} of run {context.run_id}"[: limits.LABEL_CHARACTERS]
            tx.run("UPDATE agents SET depth = ?, role = ? WHERE id = ?", context.depth + 1, role, self._id)
            self._session = sessions.Session(
                session_lifecycle.begin_for_script(tx, self._id, self._hub.life()), self._id
            )
            sessions.record_visit(tx, self._id, sessions.Location(worker.name, folder))
            for left_open in lifecycle.owned_by(tx, self._id):  # By a crash.
                self._call_off(tx, left_open)
        self._name = name

    @property
    def remembers(self) -> bool:
        return bool(self._conversation.id)

    def memory(self) -> dict[str, Any]:
        return {"conversation": asdict(self._conversation)}

    def recall(self, memory: dict[str, Any]) -> None:
        self._conversation = HostConversation(**memory.get("conversation", {}))

    def own(self, files: list[str]) -> None:
        as_worker = self._context.environment.mail(self._name, Interrupt(), self._session.id)
        as_worker.reserve(
            [f"{self._folder}/{each}" for each in files], reason=f"task {self._context.path}"[:200]
        )

    def _call_off(self, tx: Transaction, header: messages.Header) -> None:
        """With no notice, since there is nobody to stop."""
        if not lifecycle.status_of(tx, header).has_ended:
            lifecycle.move(tx, None, header, "cancelled")
        deliveries.release(tx, self._id, self._hub.token, only=[header.id])
        deliveries.end_unread(tx, header, "withdrawn", "its worker has ended")

    def dismiss(self) -> None:
        with self._hub.write(durable=False) as tx:
            for header in lifecycle.owned_by(tx, self._id):
                self._call_off(tx, header)
            session_lifecycle.end(tx, self._session)
            identity.retire(tx, self._id)

    def ask(self, text: str, turn: object) -> TaskAnswer:
        context = self._context
        context.raise_if_stopped()
        context.budget.spend_launch()
        with self._hub.write() as tx:
            self._name = addresses.name_of(tx, self._id)
            asker_id = identity.register(tx, names.FLOW_PREFIX + context.flow)
            kept = limits.truncate_body(text)  # The request is only a record. The prompt has all of it.
            header = lifecycle.ask(tx, asker_id, f"@{self._name}", kept, key=None, deadline=None, schema=None)
            deliveries.take(
                tx, self._id, self._hub.life(), [messages.load(tx, header)]
            )  # It goes in the prompt.
            attempts.respond(tx, self._id, self._session.id, header, "accepted", None, None)
        context.details.update(agent=self._name, request=header.id)
        order = LaunchRequest(self._worker, self._prompt(text), self._conversation)
        report = launching.launch(
            order, self._hub.store.home, self._name, self._folder, context.marker, context.on_stop
        )
        self._account(report)
        context.raise_if_stopped()
        answer = self._answer(header, report)
        if report.is_denied:
            raise Refused(f"{report.error}\nSee to its key or its quota, then retry the task.")
        return answer

    def _prompt(self, text: str) -> str:
        """It starts with our own words, since a host may take a first word for a command or a file."""
        fit = f" It must be nothing but JSON that fits {json.dumps(self._schema)}" if self._schema else ""
        return (
            "Tenfour has launched you for a task. Nobody can answer questions. "
            f"Your last message is taken as your answer.{fit}\n\n{text}"
        )

    def _account(self, report: LaunchResult) -> None:
        context, spent = self._context, report.spent
        tokens = {side: int(spent.get(side, 0)) for side in ("input", "output")}
        context.budget.spend(sum(tokens.values()), spent.get("cost", 0))
        earlier = context.details.get("tokens", {})
        context.details["tokens"] = {side: earlier.get(side, 0) + n for side, n in tokens.items()}
        context.details["cost"] = context.details.get("cost", 0) + spent.get("cost", 0)
        context.add("launches", {"agent": self._name, "worker": self._worker.name, **asdict(report)})
        self.refused_tools = report.refused_tools
        # What a host was doing when it died may not be in its conversation, so the next try starts anew.
        self._conversation = HostConversation() if report.error else report.continuing(self._conversation)

    def _answer(self, header: messages.Header, report: LaunchResult) -> TaskAnswer:
        problem = report.error or (None if report.result.strip() else f"{self._worker.name} gave no answer.")
        text = limits.truncate_body(self._context.secrets.mask(problem or report.result))
        with self._hub.write() as tx:
            if not report.error:
                deliveries.confirm(tx, self._id, {header.id: "in the prompt of its launch"})
            used_tool = lifecycle.status_of(tx, header).has_ended
            if not used_tool:
                response: attempts.ResponseKind = "failed" if problem else "completed"
                attempts.respond(tx, self._id, self._session.id, header, response, text, None)
            self._call_off(tx, header)
            assert header.sender_id
            ended = lifecycle.view(tx, header.sender_id, header)
            lifecycle.discard_replies(tx, header, header.sender_id)
        if ended.state == "completed":
            return TaskAnswer(self._name, (ended.answer or "") if used_tool else report.result)
        return TaskAnswer(self._name, "", ended.answer or f"Its request ended as {ended.state}.")


Assignee = LiveAssignee | LaunchedAssignee


def worker_named(context: StepContext, to: str) -> Worker | None:
    """`@claude` is an agent of that name, and a bare `claude` the host."""
    settings = context.environment.hub.settings
    return launching.choose(settings, to) if to.lower() in launching.configured(settings) else None


@contextmanager
def assign(
    context: StepContext, to: str, name: str, folder: str, schema: dict[str, Any] | None
) -> Iterator[Assignee]:
    if not (worker := worker_named(context, to)):
        yield LiveAssignee(context, to, schema)
        return
    launched = LaunchedAssignee(context, worker, name, folder, schema)
    try:
        yield launched
    finally:
        launched.dismiss()
