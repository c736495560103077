"""Who is calling, and what belongs to one call."""

import errno
import os
from collections.abc import Callable, Mapping
from pathlib import Path
from typing import NamedTuple, Self

from tenfour.core import addresses, agents, inbox, names, refusals, sessions, shells
from tenfour.core.environment import WORKER
from tenfour.core.hub import Hub, Interrupt
from tenfour.core.records import Message
from tenfour.errors import Invalid, Refused, StoreError
from tenfour.store import home as homes
from tenfour.store.database import Transaction
from tenfour.store.faults import disk_full

# What hosts put in their shells, each with the prefix under which the store knows its value.
LIFE_VARIABLES = {"TENFOUR_HOST": "", "CLAUDE_PID": "claude"}
CONVERSATION_VARIABLES = {"CODEX_THREAD_ID": "codex:"}

_SANDBOXED = (
    "This shell is in its host's sandbox, which keeps it from Tenfour's store. "
    "Use the peer_* tools instead: they run outside it, and do the same."
)

NAME_VARIABLES = ("TENFOUR_AS", "WALKIE_ID")


class Caller(NamedTuple):
    hub: Hub
    agent_id: str
    place: str | None
    """The folder of a host's session. A script's is wherever it is now."""
    is_person: bool
    """The person is at the keyboard, whichever name they act under."""
    interrupt: Interrupt
    session_id: int | None = None
    """What its reservations and attempts end with. A command in a plain shell has none."""
    is_guest: bool = False
    """Others than the owner can speak through it."""
    is_remote: bool = False
    """It came over a network, with a token."""
    reach: refusals.Reach = refusals.by_command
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
            inbox.confirm(tx, self.agent_id, details)
        else:
            inbox.take(tx, self.agent_id, self.hub.life(), mail)
            self.unconfirmed.update(details)

    def confirm(self) -> None:
        if self.unconfirmed:
            details = dict(self.unconfirmed)
            self.hub.let_go(lambda tx: inbox.confirm(tx, self.agent_id, details))
            self.unconfirmed.clear()

    def give_back(self) -> None:
        """The reply was lost, so its mail is unread again."""
        if self.unconfirmed:
            ids = list(self.unconfirmed)
            self.hub.let_go(lambda tx: inbox.give_back(tx, self.agent_id, self.hub.token, ids))
            self.unconfirmed.clear()

    def attend(self) -> Self:
        """The caller with a session, which lists it as present until this process lets go of the store."""
        if self.session_id:
            return self
        with self.hub.write(durable=False, optional=True) as tx:
            self.hub.is_attending = True
            session_id = sessions.attend(tx, self.agent_id, self.hub.life())
        return self._replace(session_id=session_id) if tx.is_committed else self

    def require_person(self, what: str) -> None:
        if not self.is_person:
            raise _for_the_person(what)

    def require_within(self, limit: int, most: int) -> None:
        """A server holds each reply whole in its memory."""
        if self.is_remote and limit > most:
            raise Invalid(f"That is over the limit of {most:,} in one reply over a network. Ask for fewer.")

    def require_local(self, what: str) -> None:
        if self.is_remote:
            raise Refused(f"{what} is never offered over a network. Do it on the server's machine.")


class Operations:
    """The base of each group of operations."""

    def __init__(self, caller: Caller) -> None:
        self._caller = caller
        self._hub = caller.hub

    @property
    def _me(self) -> str:
        return self._caller.agent_id


def current_folder() -> Path:
    try:
        return Path.cwd()
    except FileNotFoundError:
        raise Invalid("The current folder no longer exists. Change to one that does.") from None


def name_in_environment(environment: Mapping[str, str] = os.environ) -> str | None:
    found = next(filter(None, map(environment.get, NAME_VARIABLES)), None)
    return found and names.checked(found, "@")


def identify(
    name: str | None, home: str | os.PathLike[str] | None, surface: str, *, urgent: bool = False
) -> Caller:
    """The given name; else the session whose shell this is; else the environment's name; else the person."""
    name = name if name is None else names.checked(name, "@", subagent=True)
    folder = current_folder()
    lives, conversations = _named_in(LIFE_VARIABLES), _named_in(CONVERSATION_VARIABLES)
    try:
        hub = Hub(homes.locate(home), folder, urgent=urgent)
    except StoreError as error:
        raise (
            StoreError(_SANDBOXED) if (lives or conversations) and _is_denied(error.__cause__) else error
        ) from None
    try:
        with hub.write(durable=False, optional=True) as tx:
            host, named = shells.youngest(tx, lives), shells.session_named(tx, conversations)
            in_host = bool(host or named or os.environ.get(WORKER))
            agent_id = shells.owner(tx, host, named) if (host or named) and not name else None
            if agent_id is None:
                name = name or name_in_environment()
                agent_id = _named(tx, name) if name else agents.person(tx)
            if in_host and agent_id == agents.person(tx):
                raise _for_the_person("Acting under the person's name")
            sessions.note_visit(tx, agent_id, sessions.Place(surface, str(folder)))
        if not tx.is_committed:
            require_stored(hub, agent_id)
    except BaseException:
        hub.close()
        raise
    return Caller(hub, agent_id, None, is_person=not in_host, interrupt=Interrupt())


def require_stored(hub: Hub, agent_id: str) -> None:
    """On a full disk an agent that is known can still read, but a new one cannot be registered."""
    with hub.store.read() as tx:
        if not tx.value("SELECT 1 FROM agents WHERE id = ?", agent_id):
            raise disk_full(hub.store.home)


def _named_in(variables: dict[str, str]) -> list[str]:
    return [prefix + os.environ[name] for name, prefix in variables.items() if os.environ.get(name)]


def _is_denied(cause: BaseException | None) -> bool:
    return getattr(cause, "errno", None) in (errno.EROFS, errno.EACCES, errno.EPERM)


def _named(tx: Transaction, name: str) -> str:
    """A subagent's address cannot be made up."""
    return ("/" in name and addresses.resolve(tx, f"@{name}").agent_id) or agents.register(tx, name)


def _for_the_person(what: str) -> Refused:
    return Refused(f"{what} is for the person, not for an agent. Ask them to do it from their own terminal.")
