"""Operations on mail. `tenfour send` and `tenfour read` import no other operations."""

import os

from tenfour.api.declare import Operations, Paths, StrPath, operation, path_list
from tenfour.config import durations, limits
from tenfour.config.durations import Duration
from tenfour.core.actions import messaging
from tenfour.core.agents import addresses
from tenfour.core.mail import deliveries, messages
from tenfour.core.mail.attached import shared_code
from tenfour.core.records import Attachment, Message, Request, Sent, Task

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
        attach: Paths | None = None,
    ) -> Sent:
        """Send a message to an agent or a channel. It is on disk when this returns.

        to: An agent (bob, @bob) or a channel (ops, '#ops').
        text: The message.
        reply_to: The id of the message that this replies to.
        key: Makes a retry safe: the same key sends only once.
        ttl: Let it expire if it is still unread after this long, such as 10m.
        wake: In a channel, wake every idle member, not only those @mentioned.
        now: Do not leave it waiting for an agent that is offline.
        attach: A file to send with it. Repeat it for more.

        A key is remembered for as long as its message is kept, and can be used again if a full inbox refused
        the message. In Chinese, Japanese, Korean and Thai, a mention needs no space around it.

        If several projects have an agent of that name, it means the one in your project, or else the only
        one. Otherwise the error lists the choices, such as `backend.shop`. `#here.shop` is that project's
        `#here`. In an existing schedule, token or link, and in `home.agent`, a short name means the agent
        that had it first. The user gets the posts of `#here` only after posting there.
        """
        return messaging.send(
            self._caller,
            to,
            text,
            reply_to=reply_to,
            key=key,
            ttl=ttl,
            wake=wake,
            now=now,
            attach=path_list(attach),
        )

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
        return messaging.read(self._caller, sender, wait=wait, timeout=timeout, peek=peek, limit=limit)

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
        return messaging.take(self._caller, sender, wait=wait, timeout=timeout, limit=limit)

    @operation("agent")
    def confirm(self, ids: list[str]) -> list[str]:
        """Mark mail that you took as delivered. Returns the ids that were not yet.

        ids: The ids of the messages.
        """
        with self._hub.write(durable=False) as tx:
            return deliveries.confirm(tx, self._me, ids)

    @operation("agent")
    def show(self, id: str) -> Sent | Request | Task:
        """Show a message or a request, and what became of it.

        id: Its id.
        """
        shown = messaging.show(self._caller, id)
        if isinstance(shown, Request) and shared_code.bundle_among(shown.attachments):
            from tenfour.teams import code_requests

            code_requests.catch_up(self._caller, shown.id)
            return messaging.show(self._caller, id)
        return shown

    @operation("local")
    def save(self, id: str, *, to: StrPath = ".", timeout: Duration | None = None) -> list[Attachment]:
        """Copy a message's attachments into a folder. A name that is taken there gets a number.

        id: The message's id. For a request that you asked, the files are those of its answer, if it has any.
        to: The folder, which is created if need be. The default is the current one.
        timeout: Wait no longer than this for files that are still on another machine.

        A saved file is never executable. A host may ask before it reads a stored attachment, which is outside
        its folder, and Gemini CLI reads one only through its shell. A stored file that was changed shows as
        `damaged`, with no path, until it is fetched or sent again.
        """
        from tenfour.core.actions import attaching

        self._caller.require_local("Saving in a folder")
        seconds = None if timeout is None else durations.seconds(timeout)
        return attaching.save(self._caller, id, os.fspath(to), timeout=seconds)

    @operation("agent")
    def cancel(self, id: str) -> Sent | Request | Task:
        """Withdraw a message that is still unread, or cancel a request.

        id: Its id.
        """
        return messaging.cancel(self._caller, id)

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
        all: Every agent's messages. User only.
        limit: The latest this many.
        """
        from tenfour.core.mail import history, search_index  # `send` and `read` need not load these.

        self._caller.require_within(limit, limits.REPLY_MESSAGES)
        if all:
            self._caller.require_user("Reading every agent's history")
        if search:
            search_index.catch_up(self._hub.store)
        with self._hub.expire_and_read() as tx:
            return history.latest(
                tx,
                self._me,
                peer=addresses.resolve(tx, peer, by=self._caller) if peer else None,
                thread=messages.find(tx, self._me, thread) if thread else None,
                search=search,
                everyone=all,
                limit=limit,
            )
