"""Requests that carry code: asking, answering, and unpacking their bundles for the copies that wait.

Mail on one machine needs no daemon, so whoever sends a bundle there also unpacks it. The daemon unpacks those
that come from other machines.
"""

from contextlib import ExitStack
from typing import Any

from tenfour.config import durations
from tenfour.config.durations import Duration
from tenfour.core.actions import asking, code_sending
from tenfour.core.agents import identity, residents
from tenfour.core.caller import Caller
from tenfour.core.home_wide import daemon_state
from tenfour.core.hub import Hub, Interrupt
from tenfour.core.mail import deliveries, messages
from tenfour.core.mail.attached import shared_code
from tenfour.core.mail.messages import Header
from tenfour.core.records import Request
from tenfour.core.requests import lifecycle, request_owners
from tenfour.core.states import REQUESTS
from tenfour.crews.packages import environments
from tenfour.git.commit_bundles import BadBundle
from tenfour.store.database import Transaction
from tenfour.store.failures import already_stored
from tenfour.teams import request_worktrees


def ask(
    caller: Caller,
    to: str,
    text: str,
    *,
    timeout: Duration | None,
    wait: bool,
    key: str | None,
    **options: Any,
) -> Request:
    """Ask as `asking.ask` does, and send the caller's current work with the request."""
    caller.require_local("Sending code")
    wait_seconds = None if timeout is None else durations.seconds(timeout)
    with ExitStack() as stack:
        if not (bundle := code_sending.earlier_bundle(caller, key)):
            provided = environments.provided(code_sending.root_of(caller))
            snapshot = code_sending.snapshot_of(caller, unchanged=provided)
            bundle = stack.enter_context(code_sending.packed(caller, to, snapshot))
        asked = asking.ask(caller, to, text, wait=False, key=key, code=[bundle], **options)
    with already_stored(f"Request {asked.id} was sent, and its answer will arrive as mail."):
        unpack_for(caller, asked.id)
        header, request = _view(caller, asked.id)
    return asking.await_outcome(caller, header, request, wait_seconds) if wait else request


def answer(
    caller: Caller, request_id: str, text: str | None, *, state: request_owners.ResponseKind, **options: Any
) -> Request:
    """Respond as `asking.answer` does. Accepting gives a worktree, and an answer returns its work."""
    header, before = _view(caller, request_id)
    with ExitStack() as stack:
        code = []
        # A retry of an answer whose reply was lost would pack different bytes.
        if state in ("completed", "failed") and not REQUESTS.is_final(before.state):
            code = stack.enter_context(request_worktrees.packed_work(caller, header))
        asking.answer(caller, request_id, text, state=state, code=code, **options)
    if state in ("accepted", "in_progress"):
        catch_up(caller, header.id)
    else:
        unpack_for(caller, header.id)
    return _view(caller, request_id)[1]


def _view(caller: Caller, request_id: str) -> tuple[Header, Request]:
    with caller.hub.expire_and_read() as tx:
        header = messages.find(tx, caller.agent_id, request_id)
        return header, lifecycle.view(tx, caller.agent_id, header)


def unpack_for(caller: Caller, request_id: str) -> None:
    """Unpack the bundle of a request or of its answer, if a copy waits for that."""
    with caller.hub.read() as tx:
        waiting = messages.by_seqs(tx, shared_code.waiting(tx, request_id))
    try:
        for header in waiting:
            unpack(caller.hub, header, caller.interrupt)
    finally:
        with caller.hub.write(durable=False) as tx:
            if shared_code.waiting(tx, request_id):  # The caller was interrupted.
                daemon_state.request(tx)


def catch_up(caller: Caller, request_id: str) -> None:
    """Give the caller what it should have of a request's code: a worktree if it is theirs, or the branch."""
    if caller.is_remote:
        return
    unpack_for(caller, request_id)
    with caller.hub.read() as tx:
        request = messages.find(tx, caller.agent_id, request_id)
        has_ended = lifecycle.status_of(tx, request).has_ended
        is_theirs = request in lifecycle.owned_by(tx, caller.agent_id) or (
            lifecycle.is_pending(tx, caller.agent_id, request)
        )
        is_asker = caller.agent_id in (request.sender_id, identity.user(tx))
    if is_theirs and not has_ended:
        request_worktrees.ensure(caller, request)
    elif is_asker:
        code_sending.collect(caller.hub, request)


def unpack(hub: Hub, header: Header, interrupt: Interrupt) -> None:
    """Unpack a message's bundle, and let its reader have it. A request whose code cannot be used fails."""
    reader_id, problem = str(header.to.agent_id), None
    with hub.read() as tx:
        request = messages.by_id(tx, messages.load(tx, header).reply_to)
        is_resident = residents.is_resident(tx, reader_id)
    if header.kind == "request":
        reader = Caller(hub, reader_id, str(hub.store.home), is_user=False, interrupt=interrupt)
        try:
            # A resident's worktree is prepared at its turn, in its own environment.
            request_worktrees.ensure(reader, header, prepared=not is_resident)
        except BadBundle as error:
            problem = f"The code could not be used. {error}"
    elif request:
        code_sending.collect(hub, request)
    if not interrupt.is_set:
        with hub.write() as tx:
            deliveries.release_unpacked(tx, header)
            if problem:
                _fail(tx, header, reader_id, problem)


def prune(hub: Hub, retention: float) -> None:
    """Delete what old requests have left, and have any bundle unpacked whose sender died before it could."""
    code_sending.prune(hub)
    request_worktrees.prune(hub, retention)
    with hub.write(durable=False, optional=True) as tx:
        if shared_code.waiting(tx):
            daemon_state.request(tx)


def _fail(tx: Transaction, request: Header, reader_id: str, problem: str) -> None:
    is_open = not lifecycle.status_of(tx, request).has_ended
    if is_open and deliveries.state_of(tx, request, reader_id) == "queued":
        request_owners.respond(tx, reader_id, request, "failed", text=problem)
    deliveries.end_unread(tx, request, "withdrawn", "request_cancelled")
