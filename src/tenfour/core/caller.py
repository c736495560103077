"""Who is calling, and what belongs to one call."""

from collections.abc import Callable
from pathlib import Path
from typing import NamedTuple, Self

from tenfour.core import session_lifecycle
from tenfour.core.common.records import Message
from tenfour.core.files import refusals
from tenfour.core.hub import Hub, Interrupt
from tenfour.core.mail import deliveries
from tenfour.errors import Invalid, Refused
from tenfour.store.database import Transaction


class Caller(NamedTuple):
    hub: Hub
    agent_id: str
    place: str | None
    """The folder of a host's session. A script's is wherever it is now."""
    is_user: bool
    """The person is at the keyboard, whichever name they act under."""
    interrupt: Interrupt
    session_id: int | None = None
    """What its reservations and attempts end with. A command in a plain shell has none."""
    is_guest: bool = False
    """Others than the owner can speak through it."""
    is_remote: bool = False
    """It came over a network, with a token."""
    reach: refusals.ContactHint = refusals.contact_by_command
    tell: Callable[[str], None] = lambda _: None
    """Takes news for a caller that is blocked."""
    progress: Callable[[str, str, str], None] = lambda *_: None
    """Takes each move of a run that it drives."""
    unconfirmed: dict[str, str] | None = None
    """The mail that this call handed over, with each receipt's detail, if the surface will confirm it."""

    @property
    def folder(self) -> str:
        return self.place or str(current_folder())

    def for_one_call(self, interrupt: Interrupt | None = None) -> Self:
        """For a surface that calls `confirm` once its reply is out, so that a lost reply loses no mail."""
        return self._replace(interrupt=interrupt or Interrupt(), unconfirmed={})

    def hand_over(self, tx: Transaction, mail: list[Message], detail: str = "") -> None:
        details = {message.id: detail for message in mail}
        if self.unconfirmed is None:
            deliveries.confirm(tx, self.agent_id, details)
        else:
            deliveries.take(tx, self.agent_id, self.hub.life(), mail)
            self.unconfirmed.update(details)

    def confirm(self) -> None:
        if self.unconfirmed:
            details = dict(self.unconfirmed)
            self.hub.retry_cleanup(lambda tx: deliveries.confirm(tx, self.agent_id, details))
            self.unconfirmed.clear()

    def give_back(self) -> None:
        """The reply was lost, so its mail is unread again."""
        if self.unconfirmed:
            ids = list(self.unconfirmed)
            self.hub.retry_cleanup(lambda tx: deliveries.release(tx, self.agent_id, self.hub.token, ids))
            self.unconfirmed.clear()

    def attend(self) -> Self:
        """The caller with a session, which lists it as present until this process lets go of the store."""
        if self.session_id:
            return self
        with self.hub.write(durable=False, optional=True) as tx:
            self.hub.has_script_session = True
            session_id = session_lifecycle.begin_for_script(tx, self.agent_id, self.hub.life())
        return self._replace(session_id=session_id) if tx.is_committed else self

    def require_user(self, what: str) -> None:
        if not self.is_user:
            raise user_only_error(what)

    def require_within(self, limit: int, most: int) -> None:
        """A server holds each reply whole in its memory."""
        if self.is_remote and limit > most:
            raise Invalid(f"That is over the limit of {most:,} in one reply over a network. Ask for fewer.")

    def require_local(self, what: str) -> None:
        if self.is_remote:
            raise Refused(f"{what} is never offered over a network. Do it on the server's machine.")


def current_folder() -> Path:
    try:
        return Path.cwd()
    except FileNotFoundError:
        raise Invalid("The current folder no longer exists. Change to one that does.") from None


def user_only_error(what: str) -> Refused:
    return Refused(f"{what} is for the person, not for an agent. Ask them to do it from their own terminal.")
