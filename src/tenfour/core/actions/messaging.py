"""Sending, reading and withdrawing mail on a caller's behalf."""

from collections.abc import Callable, Mapping, Sequence
from contextlib import AbstractContextManager, nullcontext
from time import monotonic

from tenfour.config import durations, limits
from tenfour.config.durations import Duration
from tenfour.core import maintenance
from tenfour.core.agents import addresses
from tenfour.core.caller import Caller
from tenfour.core.mail import deliveries, messages, outbox, sending, wakes
from tenfour.core.mail.attached.attachments import AttachedFile
from tenfour.core.records import Message, Request, Sent
from tenfour.errors import Refused
from tenfour.store.database import Transaction


def staged(caller: Caller, attach: Sequence[str]) -> AbstractContextManager[list[AttachedFile]]:
    """Return a context in which these files are ready to be sent. Enter it before the transaction."""
    if not attach:
        return nullcontext([])
    from tenfour.core.actions import attaching  # A send of text alone need not load it.

    return attaching.staged(caller, attach)


def send(
    caller: Caller,
    to: str,
    text: str,
    *,
    reply_to: str | None = None,
    key: str | None = None,
    ttl: Duration | None = None,
    wake: bool = False,
    now: bool = False,
    attach: Sequence[str] = (),
) -> Sent:
    lifetime = None if ttl is None else durations.seconds(ttl)
    with staged(caller, attach) as files, caller.sending() as tx:
        header = sending.post(
            tx,
            "message",
            sender_id=caller.agent_id,
            target=addresses.resolve(tx, to, by=caller, reply_to=reply_to),
            body=text,
            reply_to=reply_to,
            key=key,
            lifetime=lifetime,
            wake=wake,
            now=now,
            files=files,
        )
        wakes.inherit_chain(tx, header)
        maintenance.prune_after_send(tx, caller.hub.settings, header, text)
    # The receipts are read after the commit, so that neither the reader nor the next writer waits for that.
    with caller.hub.read() as tx:
        return sending.view(tx, caller.agent_id, header)


def read(
    caller: Caller,
    sender: str | None = None,
    *,
    wait: bool = False,
    timeout: Duration | None = None,
    peek: bool = False,
    limit: int | None = None,
) -> list[Message]:
    def deliver(tx: Transaction, mail: list[Message]) -> None:
        hand_over(tx, caller, mail)

    selection = _selection(caller, sender, limit)
    return _fetch(caller, selection, wait=wait, timeout=timeout, on_found=None if peek else deliver)


def take(
    caller: Caller,
    sender: str | None = None,
    *,
    wait: bool = False,
    timeout: Duration | None = None,
    limit: int | None = None,
) -> list[Message]:
    """Return unread mail, which the agent must confirm itself. Until then it can be taken again."""

    def mark_taken(tx: Transaction, mail: list[Message]) -> None:
        deliveries.take(tx, caller.agent_id, caller.hub.process_token(), mail)

    selection = _selection(caller, sender, limit)._replace(retaker=caller.hub.token)
    return _fetch(caller, selection, wait=wait, timeout=timeout, on_found=mark_taken)


def next_for_bot(caller: Caller, sender: str | None) -> tuple[Message, str]:
    """Wait for a message that may start a `watch --exec` command. Return it with the command's chain.

    Mail stays queued during a pause, and so does mail from the other agent of a stopped loop.
    """
    agent_id = caller.agent_id
    granted: list[tuple[Message, str]] = []
    warnings: list[str] = []

    def grant(tx: Transaction, mail: list[Message]) -> None:
        for message in mail:
            header = messages.find(tx, agent_id, message.id)
            chain = wakes.chain_of(tx, header)
            if wakes.is_loop(chain, agent_id):
                decision = wakes.decide_for_bot(tx, agent_id, header, caller.hub.settings)
                warnings.extend(decision.warnings)
                if not decision.wake:
                    return
            hand_over(tx, caller, [message])
            granted.append((message, wakes.extend_chain(chain, agent_id)))

    selection = _selection(caller, sender, limit=1)._replace(obeys_pause=True)
    while not granted:
        _fetch(caller, selection, wait=True, timeout=None, on_found=grant)
        while warnings:
            caller.callbacks.tell(warnings.pop())
    return granted[0]


def hand_over(
    tx: Transaction, caller: Caller, mail: list[Message], cut: Mapping[str, int] | None = None
) -> None:
    """Record that a call's reply holds this mail. `cut` says how much of a shortened message it holds."""
    ids = [message.id for message in mail]
    if caller.unconfirmed is None:
        deliveries.confirm(tx, caller.agent_id, ids, cut=cut)
    else:
        deliveries.take(tx, caller.agent_id, caller.hub.process_token(), mail)
        caller.unconfirmed.ids += ids
        caller.unconfirmed.cut.update(cut or {})


def _selection(caller: Caller, sender: str | None, limit: int | None) -> deliveries.Selection:
    source = None
    if sender:
        with caller.hub.read() as tx:
            source = addresses.resolve(tx, sender, by=caller)
    if caller.is_remote and (limit is None or limit > limits.REPLY_MESSAGES):
        limit = limits.REPLY_MESSAGES  # The rest waits for the next call.
    return deliveries.Selection(caller.agent_id, source, limit=-1 if limit is None else limit)


def _fetch(
    caller: Caller,
    selection: deliveries.Selection,
    *,
    wait: bool,
    timeout: Duration | None,
    on_found: Callable[[Transaction, list[Message]], None] | None,
) -> list[Message]:
    """Return the selected mail. `on_found` runs in the transaction that finds it, and may write."""
    hub = caller.hub
    deadline = None if timeout is None else monotonic() + durations.seconds(timeout)
    wait = (wait or timeout is not None) and selection.limit != 0
    if wait:
        caller.with_session()  # An agent that waits is listed as present.
    first = selection._replace(limit=1)

    def count_unread(tx: Transaction) -> int:
        return deliveries.count_unread(tx, first)

    while True:
        left = None if deadline is None else deadline - monotonic()
        if wait and not hub.wait(caller.agent_id, count_unread, left, caller.interrupt, if_notified=1):
            return []
        with hub.write(durable=False) if on_found else hub.expire_and_read() as tx:
            found = deliveries.peek(tx, selection)
            if on_found:
                on_found(tx, found)
                if not wait:
                    outbox.resume_links(tx)
        if found or not wait:
            return found
        # The notification was for other mail, or another reader got there first.


def show(caller: Caller, message_id: str) -> Sent | Request:
    caller.hub.requeue_orphans()
    with caller.hub.expire_and_read() as tx:
        return _view(tx, caller, messages.find(tx, caller.agent_id, message_id))


def cancel(caller: Caller, message_id: str) -> Sent | Request:
    """Withdraw an unread message, or cancel a request. Only its sender may, or the user on a board."""
    from tenfour.core.requests import lifecycle  # `send` and `read` need not load it.

    with caller.hub.write() as tx:
        header = messages.find(tx, caller.agent_id, message_id)
        if not lifecycle.may_cancel(tx, caller.agent_id, header) or header.kind not in ("message", "request"):
            raise Refused(
                f"{header.id} is not a message or request that you sent. Only its sender cancels it."
            )
        if header.kind == "request":
            lifecycle.cancel(tx, header, by=caller.agent_id)
        else:
            sending.withdraw(tx, header)
        return _view(tx, caller, header)


def _view(tx: Transaction, caller: Caller, header: messages.Header) -> Sent | Request:
    from tenfour.core.requests import board, lifecycle  # `send` and `read` need not load these.

    if lifecycle.is_on_board(tx, header):
        return board.view(tx, caller.agent_id, header)
    if header.kind == "request":
        return lifecycle.view(tx, caller.agent_id, header, with_body=True)
    return sending.view(tx, caller.agent_id, header, with_body=True)
