"""Operations on requests."""

from typing import Any

from tenfour.api import waiting
from tenfour.api.caller import Caller, Operations
from tenfour.api.declare import operation
from tenfour.core import (
    addresses,
    agents,
    background,
    chains,
    inbox,
    limits,
    machines,
    messages,
    requests,
    responses,
    schemas,
    sessions,
    upkeep,
    waits,
    work,
)
from tenfour.core.limits import Duration
from tenfour.core.records import Request
from tenfour.core.states import REQUESTS
from tenfour.core.structs import as_json
from tenfour.errors import TimedOut
from tenfour.store.database import Transaction
from tenfour.store.faults import despite

GRANT = 3.0  # Seconds to wait for the asker's machine, so that a response can say whether it was granted.


class RequestOperations(Operations):
    @operation("agent", piped="text")
    def ask(
        self,
        to: str,
        text: str,
        *,
        timeout: Duration | None = None,
        wait: bool = True,
        deadline: Duration | None = None,
        key: str | None = None,
        schema: dict[str, Any] | None = None,
    ) -> Request:
        """Ask an agent for an answer, or offer a task to a channel, where the first to accept owns it.

        to: An agent or a channel.
        text: The question or the task.
        timeout: Wait no longer than this. The request stays open, and its answer arrives as mail.
        wait: Wait until the request ends.
        deadline: Let the request expire if it is still open after this long.
        key: Makes a retry safe: the same key asks only once.
        schema: A JSON Schema that the answer must fit.
        """
        patience, lifetime = (None if span is None else limits.seconds(span) for span in (timeout, deadline))
        stored_schema = None if schema is None else schemas.checked(schema)
        with self._hub.write() as tx:
            header = requests.ask(tx, self._me, to, text, key=key, deadline=lifetime, schema=stored_schema)
            chains.inherit(tx, header)
            upkeep.tidy_after_post(tx, self._hub.settings, header, text)
            asked = requests.view(tx, self._me, header)
        if not wait:
            return asked
        if not REQUESTS.is_final(asked.state):
            outlook = [f"{r.to}: {r.detail}." for r in asked.receipts if not asked.receipts[1:]] + asked.notes
            self._caller.tell(" ".join([f"Waiting on request {asked.id}, which outlasts Ctrl-C.", *outlook]))
        with despite(f"Request {asked.id} was sent, and its answer will arrive as mail."):
            return self._outcome(header, patience)

    def _outcome(self, header: messages.Header, patience: float | None) -> Request:
        await_end(self._caller, header.id, patience)
        with self._hub.write(durable=False) as tx:
            request = requests.view(tx, self._me, header)
            if REQUESTS.is_final(request.state):
                # The result says what these would. Ordinary replies stay in the inbox.
                replies = inbox.peek(tx, inbox.Selection(self._me, reply_to=header.id))
                self._caller.hand_over(tx, [reply for reply in replies if reply.kind in ("answer", "notice")])
                return requests.view(tx, self._me, header)
        raise TimedOut(
            f"Request {request.id} is still {request.state}. Its answer will arrive as mail; "
            f"`tenfour cancel {request.id}` calls it off.",
            **as_json(request),
        )

    @operation("agent", piped="text")
    def answer(
        self,
        id: str,
        text: str | None = None,
        *,
        state: responses.Response = "completed",
        attempt: int | None = None,
    ) -> Request:
        """Answer a request, or accept it, report progress, fail it or refuse it.

        id: The request's id.
        text: The answer, the progress note or the reason.
        state: What the request becomes. The default completes it.
        attempt: Do nothing unless this attempt is still the current one.
        """
        self._hub.recover()
        with self._hub.read() as tx:
            header = messages.find(tx, self._me, id)
            schema = requests.view(tx, self._me, header).schema
        if schema is not None and state == "completed":  # Outside the lock, which others are waiting for.
            schemas.check_answer(schema, text or "")
        with self._hub.write() as tx:
            header, session_id = (
                messages.find(tx, self._me, id),
                sessions.lasting(tx, self._me, self._caller.session_id),
            )
            responses.respond(tx, self._me, session_id, header, state, text, attempt)
            if not (header.origin and background.pid(tx) and machines.is_present(tx, header.origin)):
                return requests.view(tx, self._me, header)
            wait_id = waits.begin(tx, self._me, self._hub.life(), header.seq)
        try:
            self._hub.wait(
                self._me,
                lambda tx: not requests.is_pending(tx, self._me, header),
                GRANT,
                self._caller.interrupt,
            )
        finally:
            self._hub.let_go(lambda tx: waits.end(tx, wait_id))
        with self._hub.read() as tx:
            return requests.view(tx, self._me, header)

    @operation("person")
    def reassign(self, id: str, to: str | None = None) -> Request:
        """Take a request from its owner, whose answer is then refused, and put it back in the queue.

        id: The request's id.
        to: Give it to this agent, instead of those who were asked.
        """
        with self._hub.write() as tx:
            person_id = agents.person(tx)
            work.reassign(
                tx, self._me, messages.find(tx, person_id, id), addresses.resolve(tx, to) if to else None
            )
            return requests.view(tx, self._me, messages.find(tx, person_id, id))


def await_end(caller: Caller, request_id: str, timeout: float | None) -> None:
    def has_ended(tx: Transaction) -> bool:
        return requests.standing(tx, header).has_ended

    with caller.hub.write(durable=False) as tx:
        header = messages.find(tx, caller.agent_id, request_id)
        wait_id = waits.begin(tx, caller.agent_id, caller.hub.life(), header.seq)
    try:
        waiting.until(caller, wait_id, caller.agent_id, has_ended, timeout)
    finally:
        caller.hub.let_go(lambda tx: waits.end(tx, wait_id))
