"""Keeps residents on duty. Each has a session here that mail wakes as it would any; a wake is a launch."""

import json
import threading
from collections.abc import Callable, Iterator
from contextlib import suppress
from dataclasses import replace

from tenfour.api.caller import Caller
from tenfour.api.handover import Envelope
from tenfour.core import (
    addresses,
    deliveries,
    inbox,
    limits,
    mail,
    messages,
    person,
    requests,
    residents,
    responses,
    sessions,
    wakes,
    work,
)
from tenfour.core.messages import Header
from tenfour.core.records import Message
from tenfour.core.residents import Resident
from tenfour.core.settings import Settings
from tenfour.errors import Invalid, NotFound, Refused
from tenfour.flows import documents
from tenfour.flows.crews import launching
from tenfour.flows.crews.launching import Conversation, Order, Report
from tenfour.flows.secrets import Secrets
from tenfour.flows.values import Shape
from tenfour.hosts.waker import Waker
from tenfour.store.database import Transaction

LETTER_FRAMING = 300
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


class _Post:
    def __init__(self, caller: Caller, agent_id: str) -> None:
        self._hub, self._id = caller.hub, agent_id
        self._caller = caller._replace(agent_id=agent_id)
        self._endings: list[Callable[[], None]] = []
        self._is_ending = threading.Event()
        with self._hub.write(durable=False) as tx:
            self._session = sessions.Session(sessions.attend(tx, agent_id, self._hub.life()), agent_id)
            for header in requests.owned_by(tx, agent_id):
                if deliveries.is_unread(tx, header, agent_id):
                    self._take_again(tx, header)
            self._show(tx, working=False)
        self._waker = Waker(self._hub, self._session, self._hub.settings, self._take_turns, caller.tell)
        self._waker.start()

    def _take_again(self, tx: Transaction, header: Header) -> None:
        """The last process ended during its turn. What came from elsewhere is still its own."""
        if header.origin:
            wakes.repeat(tx, self._id, header)
        else:
            work.reassign(tx, None, header, None)

    def _show(self, tx: Transaction, *, working: bool) -> None:
        if resident := residents.everyone(tx).get(self._id):
            place = sessions.Place(resident.worker, resident.folder)
            sessions.report(
                tx,
                self._session,
                place,
                working=working,
                wakeable=True,
                unguarded=False,
                skips_approvals=True,
            )

    def end(self) -> None:
        self._is_ending.set()
        for ending in self._endings:
            ending()
        self._waker.stop()
        with self._hub.write(durable=False) as tx:
            inbox.give_back(tx, self._id, self._hub.token)
            sessions.end(tx, self._session)

    def _on_stop(self, ending: Callable[[], None]) -> None:
        self._endings = [ending]
        if self._is_ending.is_set():
            ending()

    def _take_turns(self) -> None:
        """What waits for a later turn is taken too, or its host's hooks would hand it over in this one."""
        with self._hub.write(durable=False) as tx:
            if sessions.lasting(tx, self._id):  # The person has opened a session under its name.
                return
            waiting = wakes.granted(tx, self._session)
            letters = [messages.load(tx, each) for each in waiting]
            inbox.take(tx, self._id, self._hub.token, letters)
            batches = list(_batches(waiting, letters))
            self._show(tx, working=True)
        try:
            all(self._take_turn(batch) for batch in batches)
        finally:
            with self._hub.write(durable=False) as tx:
                inbox.give_back(tx, self._id, self._hub.token)
                self._show(tx, working=False)

    def _take_turn(self, batch: list[Header]) -> bool:
        """Returns whether to go on."""
        header = batch[-1]
        with self._hub.write() as tx:
            resident = residents.everyone(tx).get(self._id)
            if not resident or self._is_ending.is_set() or wakes.is_paused(tx):
                return False
            if not deliveries.is_unread(tx, header, self._id):  # An earlier turn read it, by a tool.
                return True
            if header.kind == "request" and not self._accept(tx, header):
                return True
            latest = tx.value("SELECT max(seq) FROM messages")
            name, (prompt, details) = addresses.name_of(tx, self._id), self._prompt(tx, batch)
        report = self._launch(resident, name, prompt)
        if self._is_ending.is_set():
            return False
        with self._hub.write() as tx:
            is_lost = report.error and not report.is_denied and resident.trouble  # Twice: start afresh.
            conversation = resident.conversation if report.error else report.conversation
            residents.note_turn(tx, resident, None if is_lost else conversation, report.error)
            if report.error:
                self._report(tx, resident, header, f"{name} could not take its turn: {report.error}")
            else:
                inbox.confirm(tx, self._id, details)
                self._reply(tx, header, limits.cut(report.result).strip(), latest)
        return not report.is_denied

    def _accept(self, tx: Transaction, header: Header) -> bool:
        """Whether to start on it now. A task from another machine wakes it again if it is granted."""
        if requests.standing(tx, header).state == "queued" and not requests.is_pending(tx, self._id, header):
            responses.respond(tx, self._id, self._session.id, header, "accepted", None, None)
        return header in requests.in_hand(tx, self._id)

    def _prompt(self, tx: Transaction, batch: list[Header]) -> tuple[str, dict[str, str]]:
        """With the detail of each receipt."""
        envelope = Envelope(self._caller)
        details = {each.id: envelope.add_excerpt(messages.load(tx, each), 0) for each in batch}
        name, role = tx.all("SELECT name, role FROM agents WHERE id = ?", self._id)[0]
        return PROMPT.format(
            name=name, role=role and f" Your role: {role}.", envelope=envelope.seal()
        ), details

    def _launch(self, resident: Resident, name: str, prompt: str) -> Report:
        home = self._hub.store.home
        try:
            settings = Settings(home)
            worker = launching.choose(settings, resident.worker)
        except Invalid as error:
            return Report(error=str(error))
        if resident.profile:
            worker = replace(worker, command=[*worker.command, "-p", resident.profile])
        order = Order(worker, prompt, Conversation(resident.conversation))
        report = launching.launch(order, home, name, resident.folder, f"resident:{self._id}", self._on_stop)
        hide = Secrets(settings).hidden
        return replace(report, result=hide(report.result), error=hide(report.error))

    def _report(self, tx: Transaction, resident: Resident, header: Header, news: str) -> None:
        if header in requests.in_hand(tx, self._id):
            responses.respond(tx, self._id, self._session.id, header, "failed", news, None)
            # Left unread, it would be handed over in a later turn, and done after all.
            inbox.give_back(tx, self._id, self._hub.token, only=[header.id])
            deliveries.recall(tx, header, "withdrawn", "its launch failed")
        elif header.kind == "message" and header.sender_id:
            deliveries.notify(tx, header.sender_id, f"{news}\nYour message stays queued.", about=header)
        if not resident.trouble:
            person.notify(tx, self._hub.settings, f"{news}\nSee `tenfour agent list`.")

    def _reply(self, tx: Transaction, header: Header, text: str, since: int) -> None:
        """Unless its model has replied by itself. What follows an answer is taken for the request in hand."""
        owned = requests.in_hand(tx, self._id)
        if header.kind == "message":
            if (
                text
                and not mail.has_replied(tx, self._id, header, since)
                and not self._would_echo(tx, header)
            ):
                to = header.to.label if header.to.channel_id else f"@{messages.load(tx, header).sender}"
                with suppress(NotFound, Refused):  # Its sender is gone, or shares no linked channel now.
                    mail.post(tx, "message", self._id, to, text, reply_to=header.id)
        elif header in owned or (owned and header.kind != "request"):
            self._answer(tx, header if header in owned else owned[0], text)

    def _would_echo(self, tx: Transaction, header: Header) -> bool:
        """Two residents would otherwise answer each other's replies for ever."""
        return header.thread != header.id and residents.is_resident(tx, header.sender_id or "")

    def _answer(self, tx: Transaction, header: Header, text: str) -> None:
        response: responses.Response = "completed" if text else "failed"
        if requests.is_awaiting(tx, self._id, since=header):
            response = "in_progress"
        elif (schema := messages.load(tx, header).schema) is not None:
            try:
                text = json.dumps(Shape(schema).check(documents.from_reply(text), "Its answer"))
            except Invalid as error:
                response, text = "failed", str(error)
        responses.respond(
            tx, self._id, self._session.id, header, response, text or "It gave no answer.", None
        )


def serve(caller: Caller) -> None:
    posts: dict[str, _Post] = {}

    def has_changed(tx: Transaction) -> bool:
        return residents.everyone(tx).keys() != posts.keys()

    try:
        while (
            caller.hub.wait(residents.TOPIC, has_changed, None, caller.interrupt)
            and not caller.interrupt.is_set
        ):
            with caller.hub.read() as tx:
                wanted = residents.everyone(tx).keys()
            for agent_id in posts.keys() - wanted:
                posts.pop(agent_id).end()
            for agent_id in wanted - posts.keys():
                posts[agent_id] = _Post(caller, agent_id)
    finally:
        for post in posts.values():
            post.end()
