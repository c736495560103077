"""Finding out which agent runs a command or a script, and opening the store for it."""

import errno
import os
from collections.abc import Mapping
from contextlib import suppress

from tenfour.api import housekeeping
from tenfour.config import host_facts, names
from tenfour.config.environment import WORKER
from tenfour.config.home import locate
from tenfour.core.agents import addresses, identity, sessions
from tenfour.core.caller import Caller, user_only_error
from tenfour.core.hub import Hub, Interrupt
from tenfour.core.projects import project_lookup
from tenfour.core.projects.project_lookup import Project
from tenfour.errors import Invalid, StoreError
from tenfour.store.database import Transaction
from tenfour.store.failures import disk_full
from tenfour.system.filesystem import current_folder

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
    """Open the store, and return the caller.

    That is the first of these: the given name, the host's session whose shell this is, the name in the
    environment, and the user. `surface` is what `tenfour who` shows as the host of a new agent.
    """
    if name is not None:
        name = names.validate(name, "@", subagent=True)
    folder = current_folder()
    processes = _values_of({"TENFOUR_HOST": "", **host_facts.process_variables()})
    hosts_around = host_facts.around_this_shell()
    processes += _parents_as(hosts_around)
    conversations = _values_of(host_facts.conversation_variables())
    try:
        hub = housekeeping.open_hub(locate(home), folder, urgent=urgent)
    except StoreError as error:
        if (processes or conversations) and _is_denied(error.__cause__):
            raise StoreError(_SANDBOXED) from None
        raise
    try:
        project = project_lookup.of_folder(hub.store, str(folder))
        with hub.write(durable=False, optional=True) as tx:
            process = sessions.newest_live_process(tx, processes)
            session = sessions.find_by_conversation(tx, conversations)
            is_in_host = bool(process or session or os.environ.get(WORKER))
            # A command that has detached from its shell has the host among its parents no more.
            is_in_host = is_in_host or any(sessions.has_live_process(tx, host) for host in hosts_around)
            agent_id = None
            if (process or session) and not name:
                agent_id = sessions.shell_owner(tx, process, session)
            elif name and (process or session):
                agent_id = _shell_owner_named(tx, name, process, session)
            if agent_id is None:
                # A worker keeps the name that it was launched under, in whichever folder it runs a command.
                is_own_name = os.environ.get(WORKER) and name in (None, name_in_environment())
                name = name or name_in_environment()
                within = None if is_own_name else project
                agent_id = _agent_named(tx, name, within) if name else identity.user(tx)
            if is_in_host and agent_id == identity.user(tx):
                raise user_only_error("Acting under the user's name")
            hub.name_notice = identity.explain_if_new_namesake(tx, agent_id) if name else None
            _end_killed_sessions(tx, agent_id)
            sessions.record_visit(tx, agent_id, sessions.Location(surface, str(folder)))
        if not tx.is_committed:
            require_stored(hub, agent_id)
    except BaseException:
        hub.close()
        raise
    return Caller(hub, agent_id, fixed_folder=None, is_user=not is_in_host, interrupt=Interrupt())


def _end_killed_sessions(tx: Transaction, agent_id: str) -> None:
    """Keep an agent that runs a command from counting as killed, as it would after a killed `read --wait`."""
    if sessions.has_died(tx, agent_id):
        from tenfour.core import agent_lifecycle  # `tenfour send` starts faster without it.

        agent_lifecycle.end_dead_sessions(tx)


def require_stored(hub: Hub, agent_id: str) -> None:
    """Fail if a full disk kept a new agent from being registered. A known agent can still read."""
    with hub.read() as tx:
        if not identity.exists(tx, agent_id):
            raise disk_full(hub.store.home)


def _values_of(variables: dict[str, str]) -> list[str]:
    """Return the value of each variable that is set, with the prefix under which the store knows it."""
    return [prefix + os.environ[name] for name, prefix in variables.items() if os.environ.get(name)]


def _parents_as(hosts: list[str]) -> list[str]:
    """Return the process token that each of this process's ancestors would have, were it one of the hosts."""
    if not hosts:
        return []
    import psutil  # Slow to import.

    return [f"{host}{parent.pid}" for parent in psutil.Process().parents() for host in hosts]


def _is_denied(cause: BaseException | None) -> bool:
    return getattr(cause, "errno", None) in (errno.EROFS, errno.EACCES, errno.EPERM)


def _shell_owner_named(
    tx: Transaction, name: str, process: str, session: sessions.Session | None
) -> str | None:
    """Return the agent whose shell this is, if the name is its own. It may be in another project's folder."""
    with suppress(Invalid):  # The host has several sessions, so the name has to decide.
        owner_id = sessions.shell_owner(tx, process, session)
        if owner_id and identity.has_short_name(tx, owner_id, name) and identity.is_named(tx, owner_id):
            return owner_id
    return None


def _agent_named(tx: Transaction, name: str, project: Project | None) -> str:
    """Return the agent with this name, registering it if it is new. A subagent must exist already."""
    if "/" in name and (agent_id := addresses.resolve(tx, f"@{name}").agent_id):
        return agent_id
    return identity.register(tx, name, project)
