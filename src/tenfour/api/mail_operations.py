"""Operations on mail."""

from collections.abc import Callable
from time import monotonic

from tenfour.api.declare import Operations, operation
from tenfour.config import durations, limits
from tenfour.config.durations import Duration
from tenfour.core import maintenance
from tenfour.core.agents import addresses
from tenfour.core.common.records import Message, Request, Sent
from tenfour.core.mail import deliveries, messages, outbox, sending, wakes
from tenfour.core.requests import lifecycle
from tenfour.errors import Refused
from tenfour.store.database import Transaction

NO_MAIL = "No new mail."


class MailOperations(Operations):
    @operation("agent", piped="text")
    def send(
        self,
        to: str,
        text: str,
        *,
        reply_to: str | None = None,
        key: str | None = None,
        ttl: Duration | None = None,
        wake: bool = False,
        now: bool = False,
    ) -> Sent:
        """Send a message to an agent or a channel. It is on disk when this returns.

        to: An agent (bob, @bob) or a channel (ops, '#ops').
        text: The message.
        reply_to: The id of the message that this replies to.
        key: Makes a retry safe: the same key sends only once.
        ttl: Let it expire if it is still unread after this long, such as 10m.
        wake: In a channel, wake every idle member, not only those @mentioned.
        now: Do not leave it waiting for an agent that is offline.
        """
        lifetime = None if ttl is None else durations.seconds(ttl)
        with self._hub.write() as tx:
            header = sending.post(
                tx,
                "message",
                self._me,
                to,
                text,
                reply_to=reply_to,
                key=key,
                lifetime=lifetime,
                wake=wake,
                now=now,
            )
            wakes.inherit_chain(tx, header)
            maintenance.prune_after_send(tx, self._hub.settings, header, text)
        # Apart, so that neither the reader nor the next writer waits for it. With no sweep, which could fail.
        with self._hub.store.read() as tx:
            return sending.view(tx, self._me, header)

    @operation("agent", nothing=NO_MAIL)
    def read(
        self,
        sender: str | None = None,
        *,
        wait: bool = False,
        timeout: Duration | None = None,
        peek: bool = False,
        limit: int | None = None,
    ) -> list[Message]:
        """Read your unread mail, oldest first.

        sender: Only mail from this agent or channel.
        wait: If there is none, wait for some.
        timeout: Wait no longer than this.
        peek: Leave it unread.
        limit: At most this many messages.
        """
        wanted = self._selection(sender, limit)
        return self._fetch(wanted, wait, timeout, None if peek else self._caller.hand_over)

    @operation("agent")
    def take(
        self,
        sender: str | None = None,
        *,
        wait: bool = False,
        timeout: Duration | None = None,
        limit: int | None = None,
    ) -> list[Message]:
        """Get unread mail without marking it delivered. What you do not confirm comes again, as a repeat.

        sender: Only mail from this agent or channel.
        wait: If there is none, wait for some.
        timeout: Wait no longer than this.
        limit: At most this many messages.
        """
        wanted = self._selection(sender, limit)._replace(retaker=self._hub.token)
        return self._fetch(wanted, wait, timeout, self._caller._replace(unconfirmed={}).hand_over)

    @operation("agent")
    def confirm(self, ids: list[str]) -> list[str]:
        """Mark mail that you took as delivered. Returns the ids that were not yet.

        ids: The ids of the messages.
        """
        with self._hub.write(durable=False) as tx:
            return deliveries.confirm(tx, self._me, dict.fromkeys(ids, ""))

    def _selection(self, sender: str | None, limit: int | None) -> deliveries.Selection:
        source = None
        if sender:
            with self._hub.read() as tx:
                source = addresses.resolve(tx, sender)
        if self._caller.is_remote and (limit is None or limit > limits.REPLY_MESSAGES):
            limit = limits.REPLY_MESSAGES  # The rest waits for the next call.
        return deliveries.Selection(self._me, source, limit=-1 if limit is None else limit)

    def _fetch(
        self,
        wanted: deliveries.Selection,
        wait: bool,
        timeout: Duration | None,
        hand_over: Callable[[Transaction, list[Message]], None] | None,
    ) -> list[Message]:
        give_up = None if timeout is None else monotonic() + durations.seconds(timeout)
        wait = (wait or timeout is not None) and wanted.limit != 0
        if wait:
            self._caller.attend()
        first = wanted._replace(limit=1)
        while True:
            left = None if give_up is None else give_up - monotonic()
            if wait and not self._hub.wait(
                self._me,
                lambda tx: deliveries.count_unread(tx, first),
                left,
                self._caller.interrupt,
                if_notified=1,
            ):
                return []
            with self._hub.write(durable=False) if hand_over else self._hub.read() as tx:
                found = deliveries.peek(tx, wanted)
                if hand_over:
                    hand_over(tx, found)
                    if not wait:
                        outbox.resume_links(tx)
            if found or not wait:  # Otherwise the ring was for other mail, or another reader got there first.
                return found

    @operation("agent")
    def show(self, id: str) -> Sent | Request:
        """Show a message or a request, and what became of it.

        id: Its id.
        """
        self._hub.requeue_orphans()
        with self._hub.read() as tx:
            return self._view(tx, messages.find(tx, self._me, id))

    @operation("agent")
    def cancel(self, id: str) -> Sent | Request:
        """Withdraw a message that is still unread, or cancel a request.

        id: Its id.
        """
        with self._hub.write() as tx:
            header = messages.find(tx, self._me, id)
            if header.sender_id != self._me or header.kind not in ("message", "request"):
                raise Refused(
                    f"{header.id} is not a message or request that you sent. Only its sender cancels it."
                )
            (lifecycle.cancel if header.kind == "request" else sending.withdraw)(tx, header)
            return self._view(tx, header)

    def _view(self, tx: Transaction, header: messages.Header) -> Sent | Request:
        view = lifecycle.view if header.kind == "request" else sending.view
        return view(tx, self._me, header, with_body=True)

    @operation("agent", nothing="No messages.")
    def history(
        self,
        peer: str | None = None,
        *,
        search: str | None = None,
        thread: str | None = None,
        all: bool = False,
        limit: int = 50,
    ) -> list[Message]:
        """List past messages, read or not, oldest first.

        peer: Only those exchanged with this agent, or posted in this channel.
        search: Only those that hold this text, in any letter case.
        thread: Only the exchange that this message id belongs to.
        all: Every agent's messages. For the person only.
        limit: The latest this many.
        """
        self._caller.require_within(limit, limits.REPLY_MESSAGES)
        if all:
            self._caller.require_user("Reading every agent's history")
        with self._hub.read() as tx:
            return messages.history(
                tx,
                self._me,
                peer=addresses.resolve(tx, peer) if peer else None,
                thread=messages.find(tx, self._me, thread) if thread else None,
                search=search,
                everyone=all,
                limit=limit,
            )
