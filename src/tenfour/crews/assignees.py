"""Who does a task: a live agent, or a worker that is launched for it.

Both kinds offer `ask`, and each call of it is one request. What an assignee must remember across a resumed
run, such as its conversation, is given by `memory` and restored by `recall`.
"""

import json
import shlex
import threading
from collections.abc import Iterator
from contextlib import ExitStack, contextmanager, nullcontext, suppress
from dataclasses import asdict, replace
from itertools import count
from typing import Any, NamedTuple

from tenfour.config import durations, limits, names
from tenfour.core import agent_lifecycle, presence, visibility
from tenfour.core.actions import asking, messaging, reserving
from tenfour.core.agents import addresses, identity, residents, sessions
from tenfour.core.caller import Caller
from tenfour.core.home_wide import daemon_state
from tenfour.core.hub import RECHECK_SECONDS, Hub, Interrupt
from tenfour.core.mail import deliveries, messages, notices
from tenfour.core.mail.attached import readable_copies
from tenfour.core.mail.attached.attachments import AttachedFile
from tenfour.core.mail.messages import Header
from tenfour.core.records import Request
from tenfour.core.requests import lifecycle, schemas
from tenfour.crews.branches import checkout_watch
from tenfour.crews.packages import environments
from tenfour.errors import StoreError, TenfourError, TimedOut
from tenfour.flows.runs import budget, masking
from tenfour.flows.runs.run_record import FlowFailure
from tenfour.flows.steps import send
from tenfour.flows.steps.step_context import StepContext
from tenfour.store.database import Transaction
from tenfour.workers import launching, turns
from tenfour.workers.launching import HostConversation, LaunchRequest, LaunchResult, Permissions, Worker
from tenfour.workers.turns import WorkerResponse, WorkerTurn

CAPABILITY_PREFIX = "can:"
NAMED_REFUSALS = 3


class TaskAnswer(NamedTuple):
    """What an assignee answered."""

    agent: str
    text: str
    problem: str | None = None
    """Why there is no answer, if another attempt may help."""


class LiveAssignee:
    """An agent that is already there: one by name, a channel, the user, or whoever has a capability."""

    def __init__(self, context: StepContext, to: str, schema: dict[str, Any] | None) -> None:
        self._context, self._schema = context, schema
        self._to = self._first_asked = send.address(context, to)
        self._sender = send.sender(context)
        self.remembers = False
        self.refused_tools: list[str] = []

    def memory(self) -> dict[str, Any]:
        return {"to": self._to}

    def recall(self, memory: dict[str, Any]) -> None:
        self._to, self.remembers = memory.get("to", self._first_asked), "to" in memory

    def ask(self, text: str, turn: object) -> TaskAnswer:
        """Ask, and wait for the answer. After a resume, the same `turn` finds the same request."""
        tries = (self._ask_once(text, self._context.key(text, turn, n)) for n in count())
        ended = next(each for each in tries if each)
        if ended.state != "completed":
            raise TenfourError(f"Request {ended.id} ended as {ended.state}. {ended.answer or ''}".strip())
        with self._context.hub.read() as tx:
            owner_id = identity.find(tx, ended.owner or "") or ""
            is_resident = residents.is_resident(tx, owner_id)
            must_ask_channel_again = ended.to.startswith("#") and visibility.is_unallowed(tx, owner_id)
        if is_resident:
            masking.require_unmasked(ended.answer or "", text, ended.owner or "", self._context.secrets)
        self._context.details["agent"] = ended.owner
        if not must_ask_channel_again:  # An unallowed agent's answers are not held if it is asked by name.
            self.recall({"to": f"@{ended.owner}"})
        return TaskAnswer(ended.owner or "", ended.answer or "")

    def bundle(self, stack: ExitStack, to: str, key: str) -> list[AttachedFile]:
        """Return the code that goes with a request, which can be attached until the stack is closed."""
        return []

    def _ask_once(self, text: str, key: str) -> Request | None:
        """Return the ended request, or None to ask again: it had been cancelled, or its agent has left."""
        context, hub = self._context, self._context.hub
        context.raise_if_stopped()
        with hub.expire_and_read() as tx:
            earlier = messages.by_key(tx, self._sender.agent_id, key)
            if not earlier:
                to = self._choose(tx)
            elif lifecycle.status_of(tx, earlier).state == "cancelled":
                return None
            else:
                to = earlier.to.label if earlier.to.channel_id else f"@{earlier.to.label}"
        schema = None if self._schema is None else schemas.validate_schema(self._schema)
        with ExitStack() as stack:
            code = self.bundle(stack, to, key)
            tx = stack.enter_context(hub.write())
            asked = lifecycle.ask(
                tx, self._sender.agent_id, to, text, key=key, deadline=None, schema=schema, files=code
            )
            lifecycle.mark_as_goal(tx, asked)  # At once, since its agent may accept it and die at once.
            if code:
                daemon_state.request(tx)  # It unpacks the code for a resident.
            is_for_user = asked.to.agent_id == identity.user(tx)
            if is_for_user and hub.settings["home.agent"] and not earlier:  # Their inbox has the request.
                notice = f"Step {context.path} of run {context.run_id} waits for you: tenfour show {asked.id}"
                notices.send_to_user(tx, hub.settings, notice)
        context.details["request"] = asked.id
        context.on_stop(lambda: context.is_abandoned and self._cancel(asked.id))
        context.environment.tell(
            f"Step {context.path} waits for {asked.to.label}. To read the request: tenfour show {asked.id}\n"
            f"To answer it: tenfour answer {asked.id} TEXT (with --state refused to turn it down)"
        )
        timeout = RECHECK_SECONDS if self._to.startswith(CAPABILITY_PREFIX) else None

        def ask_and_wait() -> Request:
            return asking.ask(
                self._sender, to, text, key=key, schema=self._schema, timeout=timeout, code=code
            )

        with context.without_worker() if is_for_user else nullcontext():
            while True:
                with suppress(TimedOut):
                    ask_and_wait()
                    self._wait_while_held(asked)
                    return ask_and_wait()  # This time with the text of an answer that was held.
                context.raise_if_stopped()
                with hub.read() as tx:
                    has_left = not presence.can_work(tx, addresses.resolve(tx, to).agent_id)
                    has_substitute = has_left and self._capable(tx)
                if has_substitute and self._cancel(asked.id):
                    return None

    def _wait_while_held(self, request: Header) -> None:
        """Let the user decide on an answer that is held, and raise if they refuse it."""
        context, sender = self._context, self._sender

        def is_decided(tx: Transaction) -> bool:
            answer = lifecycle.held_answer(tx, request)
            return not answer or answer.state != "held"

        with context.hub.read() as tx:
            held = lifecycle.held_answer(tx, request)
        if held and held.state == "held":
            context.environment.tell(
                f"Step {context.path} has an answer from a machine or token that you have not allowed. "
                f"To read it: tenfour held\nTo use it: tenfour held --accept {held.id} (or --refuse)"
            )
            with context.without_worker():
                context.hub.wait(sender.agent_id, is_decided, None, sender.interrupt)
            context.raise_if_stopped()
            with context.hub.read() as tx:
                held = lifecycle.held_answer(tx, request)
        if held:
            raise TenfourError(f"The user refused the answer to request {request.id}. Resume to ask again.")

    def _cancel(self, request_id: str) -> bool:
        with suppress(TenfourError):  # It has just ended.
            return bool(messaging.cancel(self._sender, request_id))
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
    """A worker that is an agent for as long as its task lasts, and is launched once for each request."""

    def __init__(
        self, context: StepContext, worker: Worker, *, name: str, folder: str, schema: dict[str, Any] | None
    ) -> None:
        self.context, self.worker, self.folder, self.schema = context, worker, folder, schema
        self.conversation = HostConversation()
        self.permissions = Permissions()
        self.is_uncounted = False
        self.refused_tools: list[str] = []
        role = f"Task {context.path} of run {context.run_id}"[: limits.LABEL_CHARACTERS]
        with context.hub.write(durable=False) as tx:
            agent_id = identity.register(tx, name)
            identity.set_launch(tx, agent_id, depth=int(context.record.head.get("depth", 0)) + 1, role=role)
            session_id = agent_lifecycle.begin_script_session(tx, agent_id, context.hub.process_token())
            self.session = sessions.Session(session_id, agent_id)
            sessions.record_visit(tx, agent_id, sessions.Location(worker.name, folder))
            for header in lifecycle.owned_by(tx, agent_id):  # A crash has left these open.
                self.close_request(tx, header)
        context.environment.progress(context.path, "assigned", f"@{name} ({worker.name})")

    @property
    def remembers(self) -> bool:
        return bool(self.conversation.id)

    def memory(self) -> dict[str, Any]:
        return {"conversation": asdict(self.conversation)}

    def recall(self, memory: dict[str, Any]) -> None:
        self.conversation = HostConversation(**memory.get("conversation", {}))

    def permit(self, *, edits: bool, check: list[Any] | str | None) -> None:
        """Let the worker edit its folder and run its check, as the plan that the user approved says."""
        command = shlex.join(map(str, check)) if isinstance(check, list) else check
        self.permissions = Permissions(edits, command)

    def reserve(self, files: list[str]) -> None:
        """Reserve the task's files in the worker's name, until it is dismissed."""
        as_worker = Caller(
            self.context.hub,
            self.session.agent_id,
            str(self.context.folder),
            is_user=False,
            interrupt=Interrupt(),
            session_id=self.session.id,
        )
        paths = [f"{self.folder}/{each}" for each in files]
        reserving.reserve(as_worker, paths, reason=f"task {self.context.path}"[:200])
        with self.context.hub.write(durable=False) as tx:
            self.excuse_silence(tx)

    def excuse_silence(self, tx: Transaction) -> None:
        """Count no silence until the worker's process next starts. Until then it is Tenfour that works."""
        identity.settle_silence(tx, self.session.agent_id, is_stuck=False, keep_watching=False)

    def ask(self, text: str, turn: object) -> TaskAnswer:
        """Launch the worker, and return its answer."""
        self.context.raise_if_stopped()
        task_turn = TaskTurn(self, text)
        with checkout_watch.watching(self.context, self.session.agent_id):
            launched = task_turn.run()
        if task_turn.interruption and task_turn.interruption.seq is None:
            advice = "Retry the task to go on from its work so far, or skip it."
            raise FlowFailure(f"The user interrupted its worker.\n{advice}", "worker_interrupted")
        if launched and launched.is_denied:
            advice = "Fix its key or its quota, then retry the task."
            raise FlowFailure(f"{launched.error}\n{advice}", "access_denied")
        return task_turn.answer

    def close_request(self, tx: Transaction, header: Header) -> None:
        """Cancel a request if it is still open. No notice is sent, since there is nobody to stop."""
        if not lifecycle.status_of(tx, header).has_ended:
            lifecycle.move(tx, None, header, "cancelled")
        turns.withdraw(tx, self.context.hub, self.session.agent_id, header, reason="worker_ended")

    def dismiss(self) -> None:
        """End the worker's session, and take it off the list of agents."""
        with self.context.hub.write(durable=False) as tx:
            for header in lifecycle.owned_by(tx, self.session.agent_id):
                self.close_request(tx, header)
            agent_lifecycle.end_session(tx, self.session)
            identity.retire(tx, self.session.agent_id)


class TaskTurn(WorkerTurn):
    """One launch of a task's worker. The flow's own agent makes the request."""

    receipt_reason = "in_launch_prompt"
    answer: TaskAnswer
    """What the worker answered, once the turn has run."""
    _name: str

    def __init__(self, assignee: LaunchedAssignee, text: str) -> None:
        super().__init__(assignee.context.hub, assignee.session)
        self._assignee, self._context, self._text = assignee, assignee.context, text

    @property
    def marker(self) -> str:
        return self._context.marker

    def take_mail(self, tx: Transaction) -> list[Header]:
        context = self._context
        if context.record.head.get("by_tool"):
            budget.require_tool_allowance(tx, self.hub.settings)
        context.budget.spend_launch(tx)
        self._name = addresses.name_of(tx, self.agent_id)
        asker_id = identity.register(tx, names.FLOW_PREFIX + context.flow)
        body = limits.truncate_body(self._text)  # The request is only a record. The prompt has all of it.
        header = lifecycle.ask(tx, asker_id, f"@{self._name}", body, key=None, deadline=None, schema=None)
        deliveries.take(tx, self.agent_id, self.hub.process_token(), [messages.load(tx, header)])
        context.details.update(agent=self._name, request=header.id)
        return [header]

    def prompt(self, tx: Transaction, mail: list[Header]) -> str:
        """Start with Tenfour's own words, since a host may take a first word for a command or a file."""
        schema = self._assignee.schema
        form = f" It must be nothing but JSON that fits {json.dumps(schema)}" if schema else ""
        return (
            "Tenfour has launched you for a task. Nobody can answer questions. "
            f"Your last message is taken as your answer.{form}\n\n{self._text}"
        )

    def launch(self, prompt: str) -> LaunchResult:
        assignee, context = self._assignee, self._context
        with self.hub.write(durable=False) as tx:
            assignee.excuse_silence(tx)
        copies = readable_copies.for_launch(self.hub.store.home, self.agent_id)
        with copies as folder, self._watching_for_silence():
            request = LaunchRequest(
                worker=assignee.worker,
                prompt=prompt,
                conversation=assignee.conversation,
                permissions=replace(assignee.permissions, attachments=folder),
                secret_names=context.secrets.names,
            )
            launched = launching.launch(
                request,
                home=self.hub.store.home,
                agent=self._name,
                folder=assignee.folder,
                marker=context.marker,
                on_stop=context.on_stop,
                on_output=self._mark_alive,
                on_note=context.environment.tell,
                variables=environments.variables(assignee.folder),
            )
        self._record_spending(launched)
        self._warn_of_uncounted(launched)
        context.add("launches", {"agent": self._name, "worker": assignee.worker.name, **asdict(launched)})
        # A model that was refused once may not try again, so the earlier attempts count too.
        assignee.refused_tools = list(dict.fromkeys([*launched.refused_tools, *assignee.refused_tools]))
        if launched.refused_tools:
            refused = context.secrets.mask_error(describe_refusals(launched.refused_tools))
            context.environment.tell(f"{self._name}: {refused}")
        if launched.error:  # What the host was doing when it died may not be in its conversation.
            assignee.conversation = HostConversation()
        else:
            assignee.conversation = launched.continuing(assignee.conversation)
        context.raise_if_stopped()
        return launched

    def _mark_alive(self) -> None:
        """Count a worker's start and its output as signs of life, since its host may have no hooks."""
        with suppress(StoreError), self.hub.write(durable=False) as tx:
            identity.mark_progress(tx, self.agent_id)

    @contextmanager
    def _watching_for_silence(self) -> Iterator[None]:
        """Tell the user, once in each launch, if the worker is stuck."""
        context, ended = self._context, Interrupt()

        def is_stuck(tx: Transaction) -> bool:
            return presence.is_stuck(tx, self.agent_id)

        def watch() -> None:
            with suppress(StoreError):
                if not self.hub.wait(f"stuck.{self.agent_id}", is_stuck, None, ended):
                    return
                silence = durations.approximate(self.hub.settings["work.stuck_after"])
                notice = (
                    f"@{self._name}, the worker of task {context.path}, seems stuck: it has been silent for "
                    f"{silence}.\nWait, or launch it again with its work so far: "
                    f"tenfour crew stop {context.run_id}; tenfour run --resume {context.run_id}"
                )
                context.environment.tell(notice)
                with self.hub.write() as tx:
                    notices.send_to_user(tx, self.hub.settings, notice)

        watcher = threading.Thread(target=watch, daemon=True)
        watcher.start()
        try:
            yield
        finally:
            ended.set()
            watcher.join()

    def _record_spending(self, launched: LaunchResult) -> None:
        details, cost = self._context.details, launched.spent.get("cost", 0)
        tokens = {side: int(launched.spent.get(side, 0)) for side in ("input", "output")}
        self._context.budget.spend(sum(tokens.values()), cost)
        earlier = details.get("tokens", {})
        details["tokens"] = {side: earlier.get(side, 0) + n for side, n in tokens.items()}
        details["cost"] = details.get("cost", 0) + cost

    def _warn_of_uncounted(self, launched: LaunchResult) -> None:
        """Tell the user, once for each task, of a budget that the worker's launches do not count towards."""
        assignee, allowed = self._assignee, budget.allowed(self._context.record)
        reports = {"tokens": "input", "cost": "cost"}
        missing = [part for part, key in reports.items() if part in allowed and key not in launched.spent]
        if missing and not launched.error and not assignee.is_uncounted:
            assignee.is_uncounted = True
            self._context.environment.tell(
                f"{assignee.worker.name} did not report its {' or '.join(missing)}, so the budget cannot "
                "count that. Limit launches or time instead."
            )

    def response_to(self, launched: LaunchResult, schema: dict[str, Any] | None) -> WorkerResponse:
        if not launched.result.strip():
            return WorkerResponse("failed", f"{self._assignee.worker.name} gave no answer.")
        return WorkerResponse("completed", self._as_body(launched.result))

    def failure_text(self, error: str) -> str:
        return self._as_body(error)

    def _as_body(self, text: str) -> str:
        return limits.truncate_body(self._context.secrets.mask(text))

    def finish(self, tx: Transaction, header: Header, launched: LaunchResult) -> None:
        self._assignee.close_request(tx, header)
        self._assignee.excuse_silence(tx)
        assert header.sender_id
        request = lifecycle.view(tx, header.sender_id, header)
        lifecycle.discard_replies(tx, header, header.sender_id)
        if self.interruption and self.interruption.seq:  # The next attempt gets the words as its feedback.
            [words] = [messages.load(tx, each) for each in messages.by_seqs(tx, [self.interruption.seq])]
            deliveries.confirm(tx, self.agent_id, [words.id], reason="in_launch_prompt")
            author = "The user" if words.from_user else "A script, and not the user,"
            self.answer = TaskAnswer(self._name, "", self._as_body(f"{author} interrupted you: {words.body}"))
        elif request.state != "completed":
            self.answer = TaskAnswer(
                self._name, "", request.answer or f"Its request ended as {request.state}."
            )
        elif self.has_responded:  # The request holds a masked copy, which may be cut.
            self.answer = TaskAnswer(self._name, launched.result)
        else:
            self.answer = TaskAnswer(self._name, request.answer or "")


Assignee = LiveAssignee | LaunchedAssignee


def describe_refusals(refused: list[str]) -> str:
    more = f" and {len(refused) - NAMED_REFUSALS} more" if len(refused) > NAMED_REFUSALS else ""
    return f"Its host refused it permission for {', '.join(refused[:NAMED_REFUSALS])}{more}."


def blocked_error(assignee: Assignee, reason: str) -> TenfourError:
    """Return the error for a task whose attempts are used up. A refused permission is named first."""
    if not (isinstance(assignee, LaunchedAssignee) and assignee.refused_tools):
        return TenfourError(reason)
    advice = (
        f"If it needs that, allow it in the host's settings, or in `args` under "
        f"[crew.workers.{assignee.worker.name}] in the home's config.toml, and retry the task."
    )
    return FlowFailure(
        f"{describe_refusals(assignee.refused_tools)}\n{advice}\n{reason}", "permission_refused"
    )


def require_known(hub: Hub, agent: str) -> None:
    """Raise unless a goal could be given to this assignee. Call it before a plan is paid for."""
    if agent.lower() == send.USER or agent.startswith((CAPABILITY_PREFIX, "@", "#")):
        return
    with hub.read() as tx:
        is_agent = identity.find(tx, agent)
    if not is_agent:
        launching.choose(hub.settings, agent)


def worker_named(context: StepContext, to: str) -> Worker | None:
    """Return the worker that `to` names, if any. With an @ before it, a name means a live agent."""
    settings = context.hub.settings
    return launching.choose(settings, to) if to.lower() in launching.configured(settings) else None


@contextmanager
def assign(
    context: StepContext, to: str, *, name: str, folder: str, schema: dict[str, Any] | None
) -> Iterator[Assignee]:
    """Yield the assignee for `to`. A launched one is the agent `name`, and works in `folder`."""
    if not (worker := worker_named(context, to)):
        yield LiveAssignee(context, to, schema)
        return
    launched = LaunchedAssignee(context, worker, name=name, folder=folder, schema=schema)
    try:
        yield launched
    finally:
        launched.dismiss()
