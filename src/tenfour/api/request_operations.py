"""Operations on requests."""

from typing import Any

from tenfour.api.declare import Operations, operation
from tenfour.config import durations
from tenfour.config.durations import Duration
from tenfour.core import maintenance
from tenfour.core.actions.asking import wait_for_end
from tenfour.core.agents import addresses, identity, machines, sessions
from tenfour.core.common import daemon_state, schemas
from tenfour.core.common.records import Request
from tenfour.core.common.states import REQUESTS
from tenfour.core.mail import deliveries, messages, wakes
from tenfour.core.requests import attempts, lifecycle, waits
from tenfour.errors import TimedOut
from tenfour.store.failures import already_stored
from tenfour.structs import as_json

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
        patience, lifetime = (
            None if span is None else durations.seconds(span) for span in (timeout, deadline)
        )
        stored_schema = None if schema is None else schemas.validate_schema(schema)
        with self._hub.write() as tx:
            header = lifecycle.ask(tx, self._me, to, text, key=key, deadline=lifetime, schema=stored_schema)
            wakes.inherit_chain(tx, header)
            maintenance.prune_after_send(tx, self._hub.settings, header, text)
            asked = lifecycle.view(tx, self._me, header)
        if not wait:
            return asked
        if not REQUESTS.is_final(asked.state):
            outlook = [f"{r.to}: {r.detail}." for r in asked.receipts if not asked.receipts[1:]] + asked.notes
            self._caller.tell(" ".join([f"Waiting on request {asked.id}, which outlasts Ctrl-C.", *outlook]))
        with already_stored(f"Request {asked.id} was sent, and its answer will arrive as mail."):
            return self._outcome(header, patience)

    def _outcome(self, header: messages.Header, patience: float | None) -> Request:
        wait_for_end(self._caller, header.id, patience)
        with self._hub.write(durable=False) as tx:
            request = lifecycle.view(tx, self._me, header)
            if REQUESTS.is_final(request.state):
                # The result says what these would. Ordinary replies stay in the inbox.
                replies = deliveries.peek(tx, deliveries.Selection(self._me, reply_to=header.id))
                self._caller.hand_over(tx, [reply for reply in replies if reply.kind in ("answer", "notice")])
                return lifecycle.view(tx, self._me, header)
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
        state: attempts.ResponseKind = "completed",
        attempt: int | None = None,
    ) -> Request:
        """Answer a request, or accept it, report progress, fail it or refuse it.

        id: The request's id.
        text: The answer, the progress note or the reason.
        state: What the request becomes. The default completes it.
        attempt: Do nothing unless this attempt is still the current one.
        """
        self._hub.requeue_orphans()
        with self._hub.read() as tx:
            header = messages.find(tx, self._me, id)
            schema = lifecycle.view(tx, self._me, header).schema
        if schema is not None and state == "completed":  # Outside the lock, which others are waiting for.
            schemas.check_answer(schema, text or "")
        with self._hub.write() as tx:
            header, session_id = (
                messages.find(tx, self._me, id),
                sessions.main_session(tx, self._me, self._caller.session_id),
            )
            attempts.respond(tx, self._me, session_id, header, state, text, attempt)
            if not (header.origin and daemon_state.pid(tx) and machines.is_online(tx, header.origin)):
                return lifecycle.view(tx, self._me, header)
            wait_id = waits.begin(tx, self._me, self._hub.life(), header.seq)
        try:
            self._hub.wait(
                self._me,
                lambda tx: not lifecycle.is_pending(tx, self._me, header),
                GRANT,
                self._caller.interrupt,
            )
        finally:
            self._hub.retry_cleanup(lambda tx: waits.end(tx, wait_id))
        with self._hub.read() as tx:
            return lifecycle.view(tx, self._me, header)

    @operation("person")
    def reassign(self, id: str, to: str | None = None) -> Request:
        """Take a request from its owner, whose answer is then refused, and put it back in the queue.

        id: The request's id.
        to: Give it to this agent, instead of those who were asked.
        """
        with self._hub.write() as tx:
            user_id = identity.user(tx)
            attempts.reassign(
                tx, self._me, messages.find(tx, user_id, id), addresses.resolve(tx, to) if to else None
            )
            return lifecycle.view(tx, self._me, messages.find(tx, user_id, id))
