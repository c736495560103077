"""The service that keeps residents available.

Each resident has a session in the daemon, which mail wakes as it would any other. A wake launches the
resident's worker for one turn, in a child process that has the resident's saved environment.
"""

import json
import os
from collections.abc import Callable, Iterator
from contextlib import ExitStack, closing, suppress
from dataclasses import asdict, replace
from pathlib import Path
from typing import Any

from tenfour.api.envelope import Envelope
from tenfour.config import host_facts, limits
from tenfour.config.secrets import Secrets
from tenfour.config.settings import Settings
from tenfour.core import agent_lifecycle
from tenfour.core.agents import addresses, identity, residents, sessions
from tenfour.core.agents.residents import Resident
from tenfour.core.caller import Caller
from tenfour.core.home_wide import saved_environments
from tenfour.core.home_wide.saved_environments import EnvironmentOwner
from tenfour.core.hub import Hub, Interrupt
from tenfour.core.mail import deliveries, messages, notices, sending, wakes
from tenfour.core.mail.attached import readable_copies, shared_code
from tenfour.core.mail.attached.attachments import AttachedFile
from tenfour.core.mail.messages import Header
from tenfour.core.records import Message
from tenfour.core.requests import lifecycle, request_owners
from tenfour.crews.packages import environments
from tenfour.daemon import child_process
from tenfour.errors import Invalid, NotFound, Refused, TenfourError
from tenfour.flows.definition import documents
from tenfour.flows.values import JsonSchema
from tenfour.hosts.sessions.waker import Waker
from tenfour.store.database import Transaction
from tenfour.teams import code_requests, request_worktrees
from tenfour.workers import launching
from tenfour.workers.launching import HostConversation, LaunchRequest, LaunchResult, Permissions
from tenfour.workers.turns import WorkerResponse, WorkerTurn

HEADER_CHARACTERS = 300  # Roughly what the prompt adds to each message.
NO_ANSWER = "It gave no answer."
CUT_NOTE = "\n(The reply was cut here, at the limit of a message.)"
PROMPT = (
    "Tenfour: you are {name}, a resident agent.{role} Mail has come, and nobody is at the keyboard. "
    "Your last message is sent as your reply to the mail below, so you need no tool for that. "
    "Only mail that comes during your turn says how to reply to it.\n{envelope}"
)


def _batches(headers: list[Header], mail: list[Message]) -> Iterator[list[Header]]:
    """Split mail into turns. A turn has one reply, so only short messages from one sender share a turn."""
    batch: list[Header] = []
    size = 0
    for header, message in zip(headers, mail, strict=True):
        length = len(message.body) + HEADER_CHARACTERS
        size += length
        if batch and not (_can_share_turn(batch[0], header) and size < limits.HANDOVER_CHARACTERS // 2):
            yield batch
            batch, size = [], length
        batch.append(header)
    if batch:
        yield batch


def _can_share_turn(first: Header, other: Header) -> bool:
    return first.kind == other.kind == "message" and (first.sender_id, first.to) == (
        other.sender_id,
        other.to,
    )


def _as_message(text: str) -> str:
    """Cut a reply that no message could hold, and say so at its end."""
    kept = limits.truncate_body(text)
    return text if kept == text else kept[: -len(CUT_NOTE)] + CUT_NOTE


def _marker_of(agent_id: str) -> str:
    return f"resident:{agent_id}"


def _prepare_worktree(home: Path, interrupt: Interrupt, *, agent_id: str, request_id: str) -> None:
    """Make the resident's worktree for a request from the child process, which has its variables."""
    with closing(Hub(home, home)) as hub:
        with hub.read() as tx:
            request = messages.find(tx, agent_id, request_id)
        request_worktrees.ensure(
            Caller(hub, agent_id, str(home), is_user=False, interrupt=interrupt), request
        )


def _launch(
    home: Path,
    interrupt: Interrupt,
    *,
    fields: dict[str, Any],
    name: str,
    prompt: str,
    permissions: dict[str, Any],
) -> dict[str, Any]:
    """Launch a resident's worker from the child process. Return the fields of the masked `LaunchResult`."""
    resident, settings = Resident(**fields), Settings(home)
    worker = launching.choose(settings, resident.worker)
    if resident.profile and worker.host and (flag := host_facts.of(worker.host).profile_flag):
        worker = replace(worker, command=[*worker.command, flag, resident.profile])

    def on_stop(kill: Callable[[], None]) -> None:
        interrupt.on_interrupt = kill
        if interrupt.is_set:
            kill()

    def launch(conversation: str | None) -> LaunchResult:
        return launching.launch(
            LaunchRequest(worker, prompt, HostConversation(conversation), Permissions(**permissions)),
            home=home,
            agent=name,
            folder=resident.folder,
            marker=_marker_of(resident.agent_id),
            on_stop=on_stop,
            variables=environments.variables(resident.folder),
        )

    launched = launch(resident.conversation)
    has_failed_twice = launched.error and not launched.is_denied and resident.trouble
    if has_failed_twice and resident.conversation and not interrupt.is_set:
        launched = launch(None)  # The conversation is given up only if a new one works where it did not.
    mask = Secrets(settings).mask
    return asdict(replace(launched, result=mask(launched.result), error=mask(launched.error), transcript=[]))


class ResidentTurn(WorkerTurn):
    """A resident's turn, for one request or for a batch of messages."""

    _resident: Resident
    _name: str
    _latest_seq: int
    """The last message from before the launch. One that the resident sends after it counts as its reply."""

    def __init__(self, hub: Hub, session: sessions.Session, batch: list[Header], ending: Interrupt) -> None:
        super().__init__(hub, session)
        self._batch, self._ending = batch, ending
        self._text = ""
        self._caller = Caller(hub, self.agent_id, None, is_user=False, interrupt=ending)
        self._mail: list[Header] = []
        self._copies: dict[str, Path] = {}
        """For each stored file of the mail, the copy that the prompt names."""
        self._with_code: Header | None = None
        """The request that the turn works on, if it carries code. The worker starts in its worktree."""
        self._commits: list[AttachedFile] = []
        self._cleanup = ExitStack()

    def run(self) -> LaunchResult | None:
        # The prompt names copies of the mail's files only if their folder is there already.
        with self._cleanup, readable_copies.for_launch(self.hub.store.home, self.agent_id):
            launched = super().run()
        if self._with_code:
            code_requests.unpack_for(self._caller, self._with_code.id)
        return launched

    @property
    def marker(self) -> str:
        return _marker_of(self.agent_id)

    def take_mail(self, tx: Transaction) -> list[Header]:
        resident = residents.list_all(tx).get(self.agent_id)
        if not resident or self._ending.is_set or wakes.is_paused(tx):
            return []
        if not deliveries.is_unread(tx, self._batch[-1], self.agent_id):  # An earlier turn read it by a tool.
            return []
        self._resident, self._name = resident, addresses.name_of(tx, self.agent_id)
        return self._batch

    def prompt(self, tx: Transaction, mail: list[Header]) -> str:
        """Return a prompt with all of the mail, since the worker may have no tool to fetch the rest."""
        self._latest_seq = messages.latest_seq(tx)
        is_continuing = mail[-1].kind not in ("message", "request")
        earlier = lifecycle.unanswered_by(tx, self.agent_id)[:1] if is_continuing else []
        conversation = self._resident.conversation
        if shared_code.is_request_with_code(tx, (request := (earlier or mail)[-1]).id):
            worktree = shared_code.worktree_of(tx, request.seq, self.agent_id)
            self._with_code, conversation = request, worktree.conversation if worktree else None
        # With no conversation, it cannot recall the request that it was working on.
        self._mail = mail if conversation else earlier + mail
        return self._render_prompt(tx)

    def _render_prompt(self, tx: Transaction) -> str:
        envelope = Envelope(self._caller)
        for header in self._mail:
            message = messages.load(tx, header)
            if header == self._with_code:
                code = shared_code.view_of_request(
                    tx, seq=header.seq, request_id=header.id, viewer_id=self.agent_id
                )
                others = [file for file in message.attachments if file.name != shared_code.BUNDLE]
                message = message._replace(notes=code.notes, attachments=others)
            envelope.add_whole(message)
        self._copies = envelope.take_copies()
        role = identity.profile(tx, self.agent_id).role
        return PROMPT.format(
            name=self._name, role=f" Your role: {role}." if role else "", envelope=envelope.render()
        )

    def launch(self, prompt: str) -> LaunchResult | None:
        try:
            if self._with_code:
                launched = self._launch_in_worktree(self._with_code)
            else:
                launched = self._launch_as(self._resident, prompt, may_edit=False)
        except TenfourError as error:
            launched = LaunchResult(error=str(error))
        self._text = launched.result.encode(errors="replace").decode().strip()
        return None if self._ending.is_set else launched

    def _call(self, function: Callable[..., Any], **arguments: Any) -> Any:
        return child_process.call(
            function,
            arguments,
            saved=child_process.environment_of(
                self.hub, EnvironmentOwner("resident", self.agent_id), self._name
            ),
            home=self.hub.store.home,
            folder=self._resident.folder,
            interrupt=self._ending,
        )

    def _launch_as(self, resident: Resident, prompt: str, *, may_edit: bool) -> LaunchResult:
        with readable_copies.for_launch(self.hub.store.home, self.agent_id) as folder:
            for stored, copy in self._copies.items():
                readable_copies.write(stored, copy)
            permissions = asdict(Permissions(edits=may_edit, attachments=folder))
            fields = self._call(
                _launch, fields=resident._asdict(), name=self._name, prompt=prompt, permissions=permissions
            )
        return LaunchResult(**fields)

    def _launch_in_worktree(self, request: Header) -> LaunchResult:
        """Launch the worker on a request's code, in a conversation of its own, and pack what it has done."""
        self._call(_prepare_worktree, agent_id=self.agent_id, request_id=request.id)
        with self.hub.read() as tx:
            worktree, prompt = (
                shared_code.worktree_of(tx, request.seq, self.agent_id),
                self._render_prompt(tx),
            )
        if worktree is None:
            raise NotFound(f"Request {request.id} is no longer kept.")
        there = self._resident._replace(folder=worktree.folder, conversation=worktree.conversation)
        launched = self._launch_as(there, prompt, may_edit=True)
        if not launched.error and not self._ending.is_set:
            with self.hub.write(durable=False) as tx:
                worktree = worktree._replace(conversation=launched.conversation)
                shared_code.save_worktree(tx, request.seq, self.agent_id, worktree)
            self._commits = self._cleanup.enter_context(request_worktrees.packed_work(self._caller, request))
        return replace(launched, conversation=self._resident.conversation)

    def response_to(self, launched: LaunchResult, schema: dict[str, Any] | None) -> WorkerResponse:
        text = self._text
        if limits.truncate_body(text) != text:
            return WorkerResponse(
                "failed", "Its answer is over the limit of 1 MiB. Ask it to save the answer in a file."
            )
        if schema is None:
            return WorkerResponse("completed", text) if text else WorkerResponse("failed", NO_ANSWER)
        try:
            value = JsonSchema(schema).check(documents.from_reply(text), "Its answer")
        except Invalid as error:
            return WorkerResponse("failed", str(error))
        return WorkerResponse("completed", json.dumps(value))

    def respond(self, tx: Transaction, request: Header, response: WorkerResponse) -> None:
        """Keep the request open if the resident has asked someone else, and waits for their answer."""
        if lifecycle.is_awaiting(tx, self.agent_id, since=request):
            response = WorkerResponse("in_progress", _as_message(self._text) or NO_ANSWER)
        elif request == self._with_code and self._commits:
            kind, text = response
            request_owners.respond(
                tx, self.agent_id, request, kind, session_id=self.session.id, text=text, files=self._commits
            )
            self.has_responded = True
            return
        super().respond(tx, request, response)

    def failure_text(self, error: str) -> str:
        if self.interruption:
            return f"{self._name} did not finish. {error}"
        return f"{self._name} could not take its turn: {error}"

    def finish(self, tx: Transaction, header: Header, launched: LaunchResult) -> None:
        if self.interruption:  # Nothing is wrong with the resident.
            if header.kind == "message" and header.sender_id:
                notices.send(tx, header.sender_id, self.failure_text(str(launched.error)), about=header)
            return
        conversation = self._resident.conversation if launched.error else launched.conversation
        residents.record_turn(tx, self._resident, conversation, launched.error)
        if launched.error:
            self._report_failure(tx, header, self.failure_text(launched.error))
        elif header.kind == "message" and self._text:
            self._reply(tx, header)

    def _report_failure(self, tx: Transaction, header: Header, text: str) -> None:
        """Tell a message's sender, and tell the user unless the turn before failed too."""
        if header.kind == "message" and header.sender_id:
            notices.send(tx, header.sender_id, f"{text}\nYour message stays queued.", about=header)
        if not self._resident.trouble:
            notices.send_to_user(tx, self.hub.settings, f"{text}\nSee `tenfour agent list`.")

    def _reply(self, tx: Transaction, header: Header) -> None:
        """Send the worker's last message as the reply, unless its model has sent one itself."""
        if sending.has_replied(tx, self.agent_id, header, self._latest_seq):
            return
        if header.thread != header.id and residents.is_resident(tx, header.sender_id or ""):
            return  # Two residents would otherwise answer each other's replies for ever.
        to = header.to.label if header.to.channel_id else f"@{messages.load(tx, header).sender}"
        with suppress(NotFound, Refused):  # Its sender is gone, or no longer shares a linked channel.
            sending.post(
                tx,
                "message",
                sender_id=self.agent_id,
                target=to,
                body=_as_message(self._text),
                reply_to=header.id,
            )


class ResidentSession:
    """One resident's session. Its waker's thread takes the resident's turns, one at a time."""

    def __init__(self, hub: Hub, agent_id: str, tell: Callable[[str], None]) -> None:
        self._hub, self._id = hub, agent_id
        self._ending = Interrupt()
        self._settings = Settings()
        self.environment_key: bytes | None = None
        self.load_settings()
        with hub.write(durable=False) as tx:
            session_id = agent_lifecycle.begin_script_session(tx, agent_id, hub.process_token())
            self._session = sessions.Session(session_id, agent_id)
            for header in lifecycle.owned_by(tx, agent_id):
                if deliveries.is_unread(tx, header, agent_id):
                    self._requeue(tx, header)
            self._update_presence(tx, working=False)
        self._waker = Waker(hub, self._session, self._settings, self._take_turns, tell)
        self._waker.start()

    def load_settings(self) -> None:
        """Read the settings for its wakes from its own variables. They change in place, for the waker."""
        home, owner = self._hub.store.home, EnvironmentOwner("resident", self._id)
        with self._hub.read() as tx:
            self.environment_key = saved_environments.key_of(tx, owner)
            saved = saved_environments.load(tx, home, owner)
        variables = saved.variables if saved else os.environ
        with suppress(Invalid):  # Its next launch reports the mistake.
            self._settings.choices = Settings(home, variables=variables).choices

    def _requeue(self, tx: Transaction, header: Header) -> None:
        """Queue a request again whose turn the last daemon did not finish. A remote one stays accepted."""
        if header.origin:
            wakes.wake_again(tx, self._id, header)
        else:
            request_owners.reassign(tx, None, header, None)

    def _update_presence(self, tx: Transaction, *, working: bool) -> None:
        if resident := residents.list_all(tx).get(self._id):
            agent_lifecycle.update_session(
                tx,
                self._session,
                sessions.Location(resident.worker, resident.folder),
                working=working,
                wakeable=True,
                unguarded=False,
                skips_approvals=True,
            )

    def end(self) -> None:
        """Stop any turn, and end the session. The mail of that turn is unread again."""
        self._ending.set()
        self._waker.stop()
        with self._hub.write(durable=False) as tx:
            deliveries.release(tx, self._id, self._hub.token)
            agent_lifecycle.end_session(tx, self._session)

    def _take_turns(self) -> None:
        """Take a turn for each batch of the mail that woke the resident."""
        with self._hub.write(durable=False) as tx:
            if sessions.main_session(tx, self._id):  # The user has opened a session under its name.
                return
            headers = wakes.woken_for(tx, self._session)
            mail = [messages.load(tx, each) for each in headers]
            # Later turns' mail is taken too, or the host's hooks would deliver it during the first.
            deliveries.take(tx, self._id, self._hub.token, mail)
            self._update_presence(tx, working=True)
        try:
            for batch in _batches(headers, mail):
                launched = ResidentTurn(self._hub, self._session, batch, self._ending).run()
                if launched and launched.is_denied:
                    break
        finally:
            with self._hub.write(durable=False) as tx:
                deliveries.release(tx, self._id, self._hub.token)
                self._update_presence(tx, working=False)


def serve(hub: Hub, interrupt: Interrupt, tell: Callable[[str], None]) -> None:
    """Keep a session open for each resident, until interrupted."""
    open_sessions: dict[str, ResidentSession] = {}

    def has_changed(tx: Transaction) -> bool:
        stored = {
            agent_id: saved_environments.key_of(tx, EnvironmentOwner("resident", agent_id))
            for agent_id in residents.list_all(tx)
        }
        return stored != {agent_id: session.environment_key for agent_id, session in open_sessions.items()}

    try:
        while hub.wait(residents.TOPIC, has_changed, None, interrupt) and not interrupt.is_set:
            with hub.read() as tx:
                current = residents.list_all(tx).keys()
            for agent_id in open_sessions.keys() - current:
                open_sessions.pop(agent_id).end()
            for session in open_sessions.values():
                session.load_settings()
            for agent_id in current - open_sessions.keys():
                open_sessions[agent_id] = ResidentSession(hub, agent_id, tell)
    finally:
        for session in open_sessions.values():
            session.end()
