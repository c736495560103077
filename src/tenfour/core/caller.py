"""Who makes a call, how to reach them while it runs, and the mail that its reply still has to deliver.

A surface builds a `Caller` for each agent that it serves. The surface decides the other two parts:
`Callbacks` say where notes and progress go, and `UnconfirmedMail` is there if a reply can be lost.
"""

from collections.abc import Callable, Iterator
from contextlib import contextmanager
from typing import Self

from tenfour.core.agents import identity
from tenfour.core.hub import Hub, Interrupt
from tenfour.core.mail import deliveries, messages
from tenfour.errors import Invalid, Refused
from tenfour.store.database import Transaction
from tenfour.structs import Struct
from tenfour.system.filesystem import current_folder


class Callbacks(Struct):
    """How a call talks to its caller before it returns."""

    tell: Callable[[str], None] = lambda _: None
    """Shows a note, such as what the call is waiting for."""
    progress: Callable[[str, str, str], None] = lambda *_: None
    """Reports that a step of a run has changed state. It takes the step's path, the state and a detail."""
    contact_hint: Callable[[str], str] = lambda name: f"tenfour send @{name} TEXT"
    """Says how this caller can write to a named agent: by a command, or by a tool."""


class UnconfirmedMail:
    """The mail that one call has taken. It counts as delivered once the surface has sent its reply."""

    def __init__(self, hub: Hub, agent_id: str) -> None:
        self._hub = hub
        self._agent_id = agent_id
        self.ids: list[str] = []
        self.cut: dict[str, int] = {}
        """For each message that is shown only in part, the number of characters shown."""

    def confirm(self) -> None:
        """Mark the mail as delivered, because the reply went out."""
        ids, cut = self._clear()
        if ids:
            self._hub.retry_cleanup(lambda tx: deliveries.confirm(tx, self._agent_id, ids, cut=cut))

    def give_back(self) -> None:
        """Make the mail unread again, because the reply was lost."""
        ids, _ = self._clear()
        if ids:
            self._hub.retry_cleanup(lambda tx: deliveries.release(tx, self._agent_id, self._hub.token, ids))

    def _clear(self) -> tuple[list[str], dict[str, int]]:
        ids, cut = self.ids, self.cut
        self.ids, self.cut = [], {}
        return ids, cut


class Caller(Struct):
    """The agent on whose behalf an operation runs, and what that agent may do."""

    hub: Hub
    agent_id: str
    fixed_folder: str | None
    """The folder of a host's session. It is None for a script, which follows its current folder."""
    is_user: bool
    """True if the user is at the keyboard, whichever name they act under."""
    interrupt: Interrupt
    session_id: int | None = None
    """The session that its reservations and attempts end with. A command in a plain shell has none."""
    is_guest: bool = False
    """True if people other than the user can speak through it, as in a chat."""
    is_remote: bool = False
    """True if it came over a network, with a token."""
    callbacks: Callbacks = Callbacks()
    unconfirmed: UnconfirmedMail | None = None
    """Where to note the mail that a call returns. Without it, that mail is delivered at once."""
    is_typed: bool = False
    """True if the user typed this call: at a terminal, in a slash command or in the control room."""
    is_tool: bool = False
    """True if a model's tool makes the call, which its host's sandbox and approvals do not cover."""

    @property
    def folder(self) -> str:
        return self.fixed_folder or str(current_folder())

    def begin_call(self, interrupt: Interrupt | None = None) -> tuple[Self, UnconfirmedMail]:
        """Return a caller for one call, and the mail to confirm or give back when that call is over."""
        unconfirmed = UnconfirmedMail(self.hub, self.agent_id)
        return self._replace(interrupt=interrupt or Interrupt(), unconfirmed=unconfirmed), unconfirmed

    @contextmanager
    def sending(self) -> Iterator[Transaction]:
        """Begin a write transaction in which the caller sends mail. What the user typed is labelled so."""
        with self.hub.write() as tx, self.labelling(tx):
            yield tx

    @contextmanager
    def labelling(self, tx: Transaction) -> Iterator[None]:
        """Label the mail that the user typed, as this block ends. Only a view made after that shows it."""
        earlier = messages.latest_seq(tx) if self.is_typed else None
        yield
        if earlier is not None:
            messages.mark_from_user(tx, self.agent_id, after=earlier)

    def with_session(self) -> Self:
        """Return this caller with a session, which lists it as present until the hub is closed."""
        if self.session_id:
            return self

        from tenfour.core import agent_lifecycle  # `tenfour send` starts faster without it.

        with self.hub.write(durable=False, optional=True) as tx:
            self.hub.has_script_session = True
            session_id = agent_lifecycle.begin_script_session(tx, self.agent_id, self.hub.process_token())
        return self._replace(session_id=session_id) if tx.is_committed else self

    def is_user_in_own_name(self, tx: Transaction) -> bool:
        """Under any other name, a command outside a host may be a shell agent's."""
        return self.is_user and self.agent_id == identity.user(tx)

    def require_user(self, what: str) -> None:
        if not self.is_user:
            raise user_only_error(what)

    def require_local(self, what: str) -> None:
        if self.is_remote:
            raise Refused(f"{what} is never offered over a network. Do it on the server's machine.")

    def require_within(self, limit: int, most: int) -> None:
        """Refuse a remote caller's request for too many items, since a server holds a reply in memory."""
        if self.is_remote and limit > most:
            raise Invalid(f"That is over the limit of {most:,} in one reply over a network. Ask for fewer.")


def user_only_error(what: str) -> Refused:
    return Refused(f"{what} is for the user, not for an agent. Ask them to do it from their own terminal.")
