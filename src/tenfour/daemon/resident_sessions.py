"""Keeps residents on duty. Each has a session here that mail wakes as it would any; a wake is a launch."""

import json
import os
from collections.abc import Callable, Iterator
from contextlib import suppress
from dataclasses import asdict, replace
from pathlib import Path
from typing import Any

from tenfour.api.envelope import CAUTION, Envelope, escape_tags
from tenfour.config import limits
from tenfour.config.settings import Settings
from tenfour.core import saved_environments, session_lifecycle
from tenfour.core.agents import addresses, residents, sessions
from tenfour.core.agents.residents import Resident
from tenfour.core.caller import Caller
from tenfour.core.common.records import Message
from tenfour.core.hub import Interrupt
from tenfour.core.mail import deliveries, messages, notices, sending, wakes
from tenfour.core.mail.messages import Header
from tenfour.core.requests import attempts, lifecycle
from tenfour.core.saved_environments import EnvironmentOwner
from tenfour.daemon import child_process
from tenfour.errors import Invalid, NotFound, Refused, TenfourError
from tenfour.flows.definition import documents
from tenfour.flows.secrets import Secrets
from tenfour.flows.values import JsonSchema
from tenfour.hosts.waker import Waker
from tenfour.render.record_text import format_message
from tenfour.store.database import Transaction
from tenfour.workers import launching
from tenfour.workers.launching import HostConversation, LaunchRequest, LaunchResult

Answer = tuple[attempts.ResponseKind, str]

LETTER_FRAMING = 300
CUT_NOTE = "\n(The reply was cut here, at the limit of a message.)"
PROMPT = (
    "Tenfour: you are {name}, an agent on duty.{role} Mail has come, and nobody is at the keyboard. "
    "Your last message is sent as your reply, so you need no tool for that.\n{envelope}"
)


def _batches(headers: list[Header], letters: list[Message]) -> Iterator[list[Header]]:
    """A turn has one reply, so only a burst of short messages from one sender shares one."""
    batch: list[Header] = []
    size = 0
    for header, letter in zip(headers, letters, strict=True):
        size += (length := len(letter.body) + LETTER_FRAMING)
        is_alike = batch and (batch[0].kind, batch[0].sender_id, batch[0].to) == (
            "message",
            header.sender_id,
            header.to,
        )
        if batch and not (is_alike and header.kind == "message" and size < limits.HANDOVER_CHARACTERS // 2):
            yield batch
            batch, size = [], length
        batch.append(header)
    if batch:
        yield batch


def _as_answer(text: str, schema: dict[str, Any] | None) -> Answer:
    if limits.truncate_body(text) != text:
        return "failed", "Its answer is over the limit of 1 MiB. Ask it to save the answer in a file."
    if schema is None:
        return "completed" if text else "failed", text
    try:
        return "completed", json.dumps(JsonSchema(schema).check(documents.from_reply(text), "Its answer"))
    except Invalid as error:
        return "failed", str(error)


def _as_message(text: str) -> str:
    kept = limits.truncate_body(text)
    return text if kept == text else kept[: -len(CUT_NOTE)] + CUT_NOTE


def _launch(
    home: Path, interrupt: Interrupt, *, fields: dict[str, Any], name: str, prompt: str
) -> dict[str, Any]:
    """Launches a resident's worker, from a process that has the resident's variables. Gives the report."""
    resident, settings = Resident(**fields), Settings(home)
    worker = launching.choose(settings, resident.worker)
    if resident.profile:
        worker = replace(worker, command=[*worker.command, "-p", resident.profile])

    def on_stop(ending: Callable[[], None]) -> None:
        interrupt.on_interrupt = ending
        if interrupt.is_set:
            ending()

    def launch(conversation: str | None) -> LaunchResult:
        order = LaunchRequest(worker, prompt, HostConversation(conversation))
        return launching.launch(order, home, name, resident.folder, f"resident:{resident.agent_id}", on_stop)

    report = launch(resident.conversation)
    has_failed_twice = report.error and not report.is_denied and resident.trouble
    if has_failed_twice and resident.conversation and not interrupt.is_set:
        report = launch(None)  # The conversation is given up only if a new one works where it did not.
    hide = Secrets(settings).mask
    return asdict(replace(report, result=hide(report.result), error=hide(report.error), transcript=[]))


class ResidentSession:
    def __init__(self, caller: Caller, agent_id: str) -> None:
        self._hub, self._id = caller.hub, agent_id
        self._caller = caller._replace(agent_id=agent_id)
        self._ending = Interrupt()
        self._settings = Settings()
        self.environment_key: bytes | None = None
        self.load_settings()
        with self._hub.write(durable=False) as tx:
            self._session = sessions.Session(
                session_lifecycle.begin_for_script(tx, agent_id, self._hub.life()), agent_id
            )
            for header in lifecycle.owned_by(tx, agent_id):
                if deliveries.is_unread(tx, header, agent_id):
                    self._take_again(tx, header)
            self._show(tx, working=False)
        self._waker = Waker(self._hub, self._session, self._settings, self._take_turns, caller.tell)
        self._waker.start()

    def load_settings(self) -> None:
        """Takes the settings for its wakes from its own variables. They change in place, for the waker."""
        home, work = self._hub.store.home, EnvironmentOwner("resident", self._id)
        with self._hub.read() as tx:
            self.environment_key = saved_environments.key_of(tx, work)
            saved = saved_environments.load(tx, home, work)
        with suppress(Invalid):  # Its next launch reports the mistake.
            self._settings.choices = Settings(
                home, variables=saved.variables if saved else os.environ
            ).choices

    def _take_again(self, tx: Transaction, header: Header) -> None:
        """The last process ended during its turn. What came from elsewhere is still its own."""
        if header.origin:
            wakes.wake_again(tx, self._id, header)
        else:
            attempts.reassign(tx, None, header, None)

    def _show(self, tx: Transaction, *, working: bool) -> None:
        if resident := residents.list_all(tx).get(self._id):
            place = sessions.Location(resident.worker, resident.folder)
            session_lifecycle.update(
                tx,
                self._session,
                place,
                working=working,
                wakeable=True,
                unguarded=False,
                skips_approvals=True,
            )

    def end(self) -> None:
        self._ending.set()
        self._waker.stop()
        with self._hub.write(durable=False) as tx:
            deliveries.release(tx, self._id, self._hub.token)
            session_lifecycle.end(tx, self._session)

    def _take_turns(self) -> None:
        """What waits for a later turn is taken too, or its host's hooks would hand it over in this one."""
        with self._hub.write(durable=False) as tx:
            if sessions.main_session(tx, self._id):  # The person has opened a session under its name.
                return
            waiting = wakes.woken_for(tx, self._session)
            letters = [messages.load(tx, each) for each in waiting]
            deliveries.take(tx, self._id, self._hub.token, letters)
            batches = list(_batches(waiting, letters))
            self._show(tx, working=True)
        try:
            all(self._take_turn(batch) for batch in batches)
        finally:
            with self._hub.write(durable=False) as tx:
                deliveries.release(tx, self._id, self._hub.token)
                self._show(tx, working=False)

    def _take_turn(self, batch: list[Header]) -> bool:
        """Returns whether to go on."""
        header = batch[-1]
        with self._hub.write() as tx:
            resident = residents.list_all(tx).get(self._id)
            if not resident or self._ending.is_set or wakes.is_paused(tx):
                return False
            if not deliveries.is_unread(tx, header, self._id):  # An earlier turn read it, by a tool.
                return True
            if header.kind == "request" and not self._accept(tx, header):
                return True
            latest = tx.value("SELECT max(seq) FROM messages")
            name, prompt = addresses.name_of(tx, self._id), self._prompt(tx, resident, batch)
        report = self._report_of_launch(resident, name, prompt)
        if self._ending.is_set:
            return False
        text = report.result.encode(errors="replace").decode().strip()
        answers = {} if report.error else self._checked_answers(text)
        with self._hub.write() as tx:
            conversation = resident.conversation if report.error else report.conversation
            residents.record_turn(tx, resident, conversation, report.error)
            if report.error:
                self._report(tx, resident, header, f"{name} could not take its turn: {report.error}")
            else:
                deliveries.confirm(tx, self._id, {each.id: "" for each in batch})
                self._reply(tx, header, text, since=latest, answers=answers)
        return not report.is_denied

    def _accept(self, tx: Transaction, header: Header) -> bool:
        """Whether to start on it now. A task from another machine wakes it again if it is granted."""
        if lifecycle.status_of(tx, header).state == "queued" and not lifecycle.is_pending(
            tx, self._id, header
        ):
            attempts.respond(tx, self._id, self._session.id, header, "accepted", None, None)
        return header in lifecycle.unanswered_by(tx, self._id)

    def _prompt(self, tx: Transaction, resident: Resident, batch: list[Header]) -> str:
        """Gives all of the mail, since its worker may have no tool with which to fetch the rest."""
        if not resident.conversation and batch[-1].kind not in ("message", "request"):
            batch = [
                *lifecycle.unanswered_by(tx, self._id)[:1],
                *batch,
            ]  # It cannot recall what it is to answer.
        envelope = Envelope(self._caller)
        envelope.add(CAUTION)
        for header in batch:
            envelope.add(escape_tags(format_message(messages.load(tx, header), lambda _: "")))
        name, role = tx.all("SELECT name, role FROM agents WHERE id = ?", self._id)[0]
        return PROMPT.format(name=name, role=role and f" Your role: {role}.", envelope=envelope.render())

    def _report_of_launch(self, resident: Resident, name: str, prompt: str) -> LaunchResult:
        try:
            fields = child_process.call(
                _launch,
                {"fields": resident._asdict(), "name": name, "prompt": prompt},
                saved=child_process.environment_of(self._hub, EnvironmentOwner("resident", self._id), name),
                home=self._hub.store.home,
                folder=resident.folder,
                interrupt=self._ending,
            )
        except TenfourError as error:
            return LaunchResult(error=str(error))
        return LaunchResult(**fields)

    def _report(self, tx: Transaction, resident: Resident, header: Header, news: str) -> None:
        if header in lifecycle.unanswered_by(tx, self._id):
            attempts.respond(tx, self._id, self._session.id, header, "failed", news, None)
            # Left unread, it would be handed over in a later turn, and done after all.
            deliveries.release(tx, self._id, self._hub.token, only=[header.id])
            deliveries.end_unread(tx, header, "withdrawn", "its launch failed")
        elif header.kind == "message" and header.sender_id:
            notices.send(tx, header.sender_id, f"{news}\nYour message stays queued.", about=header)
        if not resident.trouble:
            notices.send_to_user(tx, self._hub.settings, f"{news}\nSee `tenfour agent list`.")

    def _checked_answers(self, text: str) -> dict[str, Answer]:
        """Make the text an answer to each request in hand. A schema check is too slow for the write lock."""
        with self._hub.read() as tx:
            wanted = {
                each.id: messages.load(tx, each).schema for each in lifecycle.unanswered_by(tx, self._id)
            }
        return {request_id: _as_answer(text, schema) for request_id, schema in wanted.items()}

    def _reply(
        self, tx: Transaction, header: Header, text: str, *, since: int, answers: dict[str, Answer]
    ) -> None:
        """Unless its model has replied by itself. What follows an answer is taken for the request in hand."""
        owned = [each for each in lifecycle.unanswered_by(tx, self._id) if each.id in answers]
        if header.kind == "message":
            if (
                text
                and not sending.has_replied(tx, self._id, header, since)
                and not self._would_echo(tx, header)
            ):
                to = header.to.label if header.to.channel_id else f"@{messages.load(tx, header).sender}"
                with suppress(NotFound, Refused):  # Its sender is gone, or shares no linked channel now.
                    sending.post(tx, "message", self._id, to, _as_message(text), reply_to=header.id)
        elif header in owned or (owned and header.kind != "request"):
            request = header if header in owned else owned[0]
            is_waiting = lifecycle.is_awaiting(tx, self._id, since=request)
            answer: Answer = ("in_progress", _as_message(text)) if is_waiting else answers[request.id]
            response, text = answer
            attempts.respond(
                tx, self._id, self._session.id, request, response, text or "It gave no answer.", None
            )

    def _would_echo(self, tx: Transaction, header: Header) -> bool:
        """Two residents would otherwise answer each other's replies for ever."""
        return header.thread != header.id and residents.is_resident(tx, header.sender_id or "")


def serve(caller: Caller) -> None:
    posts: dict[str, ResidentSession] = {}

    def environment_keys(tx: Transaction) -> dict[str, bytes | None]:
        return {
            each: saved_environments.key_of(tx, EnvironmentOwner("resident", each))
            for each in residents.list_all(tx)
        }

    def has_changed(tx: Transaction) -> bool:
        return environment_keys(tx) != {agent_id: post.environment_key for agent_id, post in posts.items()}

    try:
        while (
            caller.hub.wait(residents.TOPIC, has_changed, None, caller.interrupt)
            and not caller.interrupt.is_set
        ):
            with caller.hub.read() as tx:
                wanted = residents.list_all(tx).keys()
            for agent_id in posts.keys() - wanted:
                posts.pop(agent_id).end()
            for post in posts.values():
                post.load_settings()
            for agent_id in wanted - posts.keys():
                posts[agent_id] = ResidentSession(caller, agent_id)
    finally:
        for post in posts.values():
            post.end()
