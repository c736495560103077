"""Operations on requests."""

from collections.abc import Callable, Iterator
from contextlib import contextmanager
from typing import Any

from tenfour.api.declare import Operations, Paths, operation, path_list
from tenfour.config.durations import Duration
from tenfour.core.actions import asking, blocking
from tenfour.core.agents import addresses, identity
from tenfour.core.caller import Caller
from tenfour.core.mail import messages
from tenfour.core.mail.attached import shared_code
from tenfour.core.records import Request
from tenfour.core.requests import lifecycle, request_owners
from tenfour.errors import Deadlock
from tenfour.render import result_text


@contextmanager
def showing_question(caller: Caller) -> Iterator[None]:
    """Add to a `Deadlock` the request that the caller must answer to end it, if there is one."""
    try:
        yield
    except Deadlock as error:
        if question := error.details["question"]:
            message = blocking.take_question(caller, question["id"])
            with caller.hub.read() as tx:
                shown = result_text.format_mail([message], addresses.name_of(tx, caller.agent_id))
            error.args = (f"{error}\nAnswer this first:\n{shown}",)
        raise


def carries_code(caller: Caller, message_id: str) -> bool:
    """Return whether this is a request with code that the caller can reach, which no token can."""
    with caller.hub.read() as tx:
        return not caller.is_remote and shared_code.is_request_with_code(tx, message_id)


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
        attach: Paths | None = None,
        code: bool = False,
    ) -> Request:
        """Ask an agent for an answer, or offer a task to a channel, where the first to accept owns it.

        to: An agent or a channel.
        text: The question or the task.
        timeout: Wait no longer than this. The request stays open, and its answer arrives as mail.
        wait: Wait until the request ends.
        deadline: Let the request expire if it is still open after this long.
        key: Makes a retry safe: the same key asks only once.
        schema: A JSON Schema that the answer must fit.
        attach: A file to send with it. Repeat it for more.
        code: Send this repository's commits and uncommitted changes. The answer's come back as a branch.

        A channel's request is refused when its owner refuses it, or when every member has declined. If its
        owner's session ends, it goes back to the channel, while a direct request waits for that agent. An
        answer that does not fit the schema is refused with the reason, and can be corrected. The schema may
        refer only to itself.
        """
        ask: Callable[..., Request] = asking.ask
        if code:
            from tenfour.teams import code_requests

            ask = code_requests.ask
        with showing_question(self._caller):
            return ask(
                self._caller,
                to,
                text,
                timeout=timeout,
                wait=wait,
                deadline=deadline,
                key=key,
                schema=schema,
                attach=path_list(attach),
            )

    @operation("agent", piped="text")
    def answer(
        self,
        id: str,
        text: str | None = None,
        *,
        state: request_owners.ResponseKind = "completed",
        attempt: int | None = None,
        attach: Paths | None = None,
    ) -> Request:
        """Answer a request, or accept it, report progress, fail it or refuse it.

        id: The request's id.
        text: The answer, the progress note or the reason.
        state: What the request becomes. The default completes it.
        attempt: Do nothing unless this attempt is still the current one.
        attach: A file to send with it. Repeat it for more.
        """
        if carries_code(self._caller, id):
            from tenfour.teams import code_requests

            return code_requests.answer(
                self._caller, id, text, state=state, attempt=attempt, attach=path_list(attach)
            )
        return asking.answer(self._caller, id, text, state=state, attempt=attempt, attach=path_list(attach))

    @operation("user")
    def reassign(self, id: str, to: str | None = None) -> Request:
        """Take a request from its owner, whose answer is then refused, and put it back in the queue.

        id: The request's id.
        to: Give it to this agent, instead of those who were asked.
        """
        with self._hub.write() as tx:
            user_id = identity.user(tx)  # The user sees every request, whichever name they act under.
            header = messages.find(tx, user_id, id)
            new_owner = addresses.resolve(tx, to, by=self._caller) if to else None
            request_owners.reassign(tx, self._me, header, new_owner)
            return lifecycle.view(tx, self._me, messages.find(tx, user_id, id))
