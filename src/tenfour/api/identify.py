import errno
import os
from collections.abc import Mapping

from tenfour.config import home as homes
from tenfour.config import names
from tenfour.config.environment import WORKER
from tenfour.core.agents import addresses, identity, sessions
from tenfour.core.caller import Caller, current_folder, user_only_error
from tenfour.core.hub import Hub, Interrupt
from tenfour.errors import StoreError
from tenfour.store.database import Transaction
from tenfour.store.failures import disk_full

# What hosts put in their shells, each with the prefix under which the store knows its value.
PROCESS_VARIABLES = {"TENFOUR_HOST": "", "CLAUDE_PID": "claude"}
CONVERSATION_VARIABLES = {"CODEX_THREAD_ID": "codex:"}

_SANDBOXED = (
    "This shell is in its host's sandbox, which keeps it from Tenfour's store. "
    "Use the peer_* tools instead: they run outside it, and do the same."
)

NAME_VARIABLES = ("TENFOUR_AS", "WALKIE_ID")


def name_in_environment(environment: Mapping[str, str] = os.environ) -> str | None:
    found = next(filter(None, map(environment.get, NAME_VARIABLES)), None)
    return found and names.validate(found, "@")


def identify_caller(
    name: str | None, home: str | os.PathLike[str] | None, surface: str, *, urgent: bool = False
) -> Caller:
    """The given name; else the session whose shell this is; else the environment's name; else the person."""
    name = name if name is None else names.validate(name, "@", subagent=True)
    folder = current_folder()
    lives, conversations = _values_of(PROCESS_VARIABLES), _values_of(CONVERSATION_VARIABLES)
    try:
        hub = Hub(homes.locate(home), folder, urgent=urgent)
    except StoreError as error:
        raise (
            StoreError(_SANDBOXED) if (lives or conversations) and _is_denied(error.__cause__) else error
        ) from None
    try:
        with hub.write(durable=False, optional=True) as tx:
            host, named = (
                sessions.newest_live_process(tx, lives),
                sessions.find_by_conversation(tx, conversations),
            )
            in_host = bool(host or named or os.environ.get(WORKER))
            agent_id = sessions.shell_owner(tx, host, named) if (host or named) and not name else None
            if agent_id is None:
                name = name or name_in_environment()
                agent_id = _agent_named(tx, name) if name else identity.user(tx)
            if in_host and agent_id == identity.user(tx):
                raise user_only_error("Acting under the person's name")
            sessions.record_visit(tx, agent_id, sessions.Location(surface, str(folder)))
        if not tx.is_committed:
            require_stored(hub, agent_id)
    except BaseException:
        hub.close()
        raise
    return Caller(hub, agent_id, None, is_user=not in_host, interrupt=Interrupt())


def require_stored(hub: Hub, agent_id: str) -> None:
    """On a full disk an agent that is known can still read, but a new one cannot be registered."""
    with hub.store.read() as tx:
        if not tx.value("SELECT 1 FROM agents WHERE id = ?", agent_id):
            raise disk_full(hub.store.home)


def _values_of(variables: dict[str, str]) -> list[str]:
    return [prefix + os.environ[name] for name, prefix in variables.items() if os.environ.get(name)]


def _is_denied(cause: BaseException | None) -> bool:
    return getattr(cause, "errno", None) in (errno.EROFS, errno.EACCES, errno.EPERM)


def _agent_named(tx: Transaction, name: str) -> str:
    """A subagent's address cannot be made up."""
    return ("/" in name and addresses.resolve(tx, f"@{name}").agent_id) or identity.register(tx, name)
