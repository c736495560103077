"""Asking for an answer and giving one, on a caller's behalf."""

from collections.abc import Sequence
from contextlib import ExitStack
from typing import Any

from tenfour.config import durations, limits
from tenfour.config.durations import Duration
from tenfour.core import maintenance
from tenfour.core.actions import blocking, board_actions, messaging
from tenfour.core.agents import addresses, machines, sessions
from tenfour.core.caller import Caller
from tenfour.core.home_wide import daemon_state
from tenfour.core.mail import deliveries, messages, wakes
from tenfour.core.mail.attached import attachments, shared_code
from tenfour.core.mail.attached.attachments import AttachedFile
from tenfour.core.records import Request
from tenfour.core.requests import board, lifecycle, request_owners, schemas, wait_graph
from tenfour.core.states import REQUESTS
from tenfour.errors import TimedOut
from tenfour.store.database import Transaction
from tenfour.store.failures import already_stored
from tenfour.structs import as_json

GRANT_SECONDS = 3.0
"""How long a response waits for the asker's machine to say whether it was granted."""


def ask(
    caller: Caller,
    to: str,
    text: str,
    *,
    timeout: Duration | None = None,
    wait: bool = True,
    deadline: Duration | None = None,
    key: str | None = None,
    schema: dict[str, Any] | None = None,
    attach: Sequence[str] = (),
    code: Sequence[AttachedFile] = (),
) -> Request:
    wait_seconds = None if timeout is None else durations.seconds(timeout)
    lifetime = None if deadline is None else durations.seconds(deadline)
    stored_schema = None if schema is None else schemas.validate_schema(schema)
    with messaging.staged(caller, attach) as attached, caller.sending() as tx:
        files = _with_code(attached, code)
        target = addresses.resolve(tx, to, by=caller)
        header = lifecycle.ask(
            tx, caller.agent_id, target, text, key=key, deadline=lifetime, schema=stored_schema, files=files
        )
        wakes.inherit_chain(tx, header)
        maintenance.prune_after_send(tx, caller.hub.settings, header, text)
        request = lifecycle.view(tx, caller.agent_id, header)
    return await_outcome(caller, header, request, wait_seconds) if wait else request


def _with_code(attached: Sequence[AttachedFile], code: Sequence[AttachedFile]) -> list[AttachedFile]:
    files = [*code, *attached]
    limits.validate_attachments(count=len(files), size=sum(file.size for file in files))
    return files


def await_outcome(
    caller: Caller, header: messages.Header, request: Request, timeout: float | None
) -> Request:
    """Wait until a request that was just sent has ended, and return it."""
    if not REQUESTS.is_final(request.state):
        caller.callbacks.tell(_waiting_note(request))
    with already_stored(f"Request {request.id} was sent, and its answer will arrive as mail."):
        wait_for_end(caller, header.id, timeout)
        return _outcome(caller, header)


def _waiting_note(request: Request) -> str:
    sentences = [f"Waiting on request {request.id}. Ctrl-C leaves it open."]
    if len(request.receipts) == 1:
        [receipt] = request.receipts
        sentences.append(f"{receipt.to}: {receipt.detail or receipt.state}.")
    return " ".join(sentences + request.notes)


def _outcome(caller: Caller, header: messages.Header) -> Request:
    """Return a request that has ended, or raise `TimedOut` for one that has not."""
    with caller.hub.write(durable=False) as tx:
        request = lifecycle.view(tx, caller.agent_id, header)
        is_arriving = _is_answer_arriving(tx, header)
        if REQUESTS.is_final(request.state) and not is_arriving:
            # The result repeats the answer and the notices. Ordinary replies stay in the inbox.
            replies = deliveries.peek(tx, deliveries.Selection(caller.agent_id, reply_to=header.id))
            messaging.hand_over(tx, caller, [each for each in replies if each.kind in ("answer", "notice")])
            return lifecycle.view(tx, caller.agent_id, header)
    if is_arriving:
        raise TimedOut(
            f"Request {request.id} is {request.state}, and its answer arrives as mail, with its files.",
            **as_json(request),
        )
    raise TimedOut(
        f"Request {request.id} is still {request.state}. Its answer will arrive as mail; "
        f"`tenfour cancel {request.id}` calls it off.",
        **as_json(request),
    )


def _is_answer_arriving(tx: Transaction, header: messages.Header) -> bool:
    """Return whether the files of a request's answer are being fetched, or its commits unpacked."""
    return bool(attachments.answer_arriving_from(tx, header.seq)) or any(
        seq != header.seq for seq in shared_code.waiting(tx, header.id)
    )


def wait_for_end(caller: Caller, request_id: str, timeout: float | None) -> None:
    """Block until a request has ended and its answer's files are here, or the time is up."""
    silent: set[str] = set()

    def has_ended(tx: Transaction) -> bool:
        if not lifecycle.status_of(tx, header).has_ended:
            return False
        source = attachments.answer_arriving_from(tx, header.seq)
        if source and source not in silent and not machines.is_online(tx, source):
            silent.add(source)
            caller.callbacks.tell(
                f"{lifecycle.explain_crossing_files(tx, header)} `tenfour show {header.id}` has its text."
            )
        return not _is_answer_arriving(tx, header)

    with caller.hub.write(durable=False) as tx:
        header = messages.find(tx, caller.agent_id, request_id)
        wait_id = wait_graph.begin(tx, caller.agent_id, caller.hub.process_token(), header.seq)
    try:
        blocking.wait_until(caller, wait_id, topic=caller.agent_id, is_over=has_ended, timeout=timeout)
    finally:
        caller.hub.retry_cleanup(lambda tx: wait_graph.end(tx, wait_id))


def answer(
    caller: Caller,
    request_id: str,
    text: str | None = None,
    *,
    state: request_owners.ResponseKind = "completed",
    attempt: int | None = None,
    attach: Sequence[str] = (),
    code: Sequence[AttachedFile] = (),
) -> Request:
    hub, agent_id = caller.hub, caller.agent_id
    hub.requeue_orphans()
    with hub.read() as tx:
        schema = lifecycle.view(tx, agent_id, messages.find(tx, agent_id, request_id)).schema
    if schema is not None and state == "completed":
        schemas.check_answer(schema, text or "")  # This can be slow, so it is outside the write lock.
    with ExitStack() as stack:
        files = _with_code(stack.enter_context(messaging.staged(caller, attach)), code)
        if attempt is None:
            board_actions.claim_to_respond(caller, request_id, state, text)
        if state == "completed":
            board_actions.record_work(caller, request_id)
        tx = stack.enter_context(hub.write())
        header = messages.find(tx, agent_id, request_id)
        session_id = sessions.main_session(tx, agent_id, caller.session_id)
        with caller.labelling(tx):
            request_owners.respond(
                tx, agent_id, header, state, session_id=session_id, text=text, attempt=attempt, files=files
            )
        if lifecycle.is_on_board(tx, header):
            return board.view(tx, agent_id, header)
        can_reach_asker = header.origin and daemon_state.pid(tx) and machines.is_online(tx, header.origin)
        if not can_reach_asker:
            return lifecycle.view(tx, agent_id, header)
        wait_id = wait_graph.begin(tx, agent_id, hub.process_token(), header.seq)
    try:
        hub.wait(
            agent_id,
            lambda tx: not lifecycle.is_pending(tx, agent_id, header),
            GRANT_SECONDS,
            caller.interrupt,
        )
    finally:
        hub.retry_cleanup(lambda tx: wait_graph.end(tx, wait_id))
    with hub.expire_and_read() as tx:
        return lifecycle.view(tx, agent_id, header)
