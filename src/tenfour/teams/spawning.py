"""`tenfour spawn`: starts a host as a named, interactive agent in a new window.

The first task is mail, so it wakes the session as any mail does, and never touches a command line. The host
has the permissions of the user's own settings. The window only runs `run_in_window`. That reads the command
and the caller's environment from the store, since a tmux server has its own.
"""

import os
import re
import shlex
import signal
import subprocess
import sys
from contextlib import closing, suppress
from fnmatch import fnmatchcase
from pathlib import Path

from tenfour.config import environment, host_facts, limits, names
from tenfour.config import home as homes
from tenfour.core import feed
from tenfour.core.agents import addresses, chats, identity, residents, sessions, spawns
from tenfour.core.agents.spawns import SpawnCommand
from tenfour.core.caller import Caller
from tenfour.core.home_wide import saved_environments
from tenfour.core.home_wide.saved_environments import EnvironmentOwner
from tenfour.core.mail import sending
from tenfour.core.projects import project_lookup
from tenfour.core.projects.project_lookup import Project
from tenfour.core.records import Spawned
from tenfour.errors import Conflict, Invalid
from tenfour.flows.runs import budget
from tenfour.store.database import Store, Transaction
from tenfour.system import programs
from tenfour.teams import agent_worktrees, terminals
from tenfour.workers import launching

FIRST_PROMPT = "[Tenfour] Your first task is in your mail. If it is not shown, call peer_read_inbox."

# These describe a window, or are what a host sets for a shell that nobody types in. The new window's count.
_WINDOW_VARIABLES = (
    "TERM",
    "TERM_*",
    "TMUX*",
    "COLORTERM",
    "NO_COLOR",
    "COLUMNS",
    "LINES",
    "WINDOWID",
    "GPG_TTY",
    "*PAGER",
    "GIT_EDITOR",
    "TENFOUR_CHAIN",
)


def spawn(caller: Caller, host: str, text: str | None, *, name: str | None, worktree: bool) -> Spawned:
    """Start the agent, or else return the command that does."""
    hub = caller.hub
    worker = launching.choose(hub.settings, host)
    if not worker.host:
        raise Invalid(f"{worker.name} is not a host. Choose from {', '.join(host_facts.names())}.")
    name = names.validate(name, "@") if name is not None else None
    if text is not None:
        limits.validate_body(text)
    project = project_lookup.of_folder(hub.store, caller.folder)
    with hub.write() as tx:
        _require_allowed(tx, caller)
        agent_id = _free_agent(tx, caller, name, project)
        name = addresses.name_of(tx, agent_id)
    folder = agent_worktrees.ensure(caller, name, caller.folder) if worktree else caller.folder

    variables = agent_worktrees.variables_for(worker.host, folder) if worktree else {}
    variables |= {"TENFOUR_AS": name, "TENFOUR_HOME": str(hub.store.home)}
    command = worker.command
    if text is not None and (flag := host_facts.of(worker.host).first_prompt_flag):
        command = [*command, flag, FIRST_PROMPT]
    saved = saved_environments.current()
    with caller.sending() as tx:
        depth = _require_allowed(tx, caller)
        spawn_id = spawns.add(tx, SpawnCommand(folder, command), by_agent=depth is not None)
        saved = saved._replace(variables=saved.variables | variables)
        saved_environments.save(tx, hub.store.home, EnvironmentOwner("spawn", spawn_id), saved)
        identity.set_launch(tx, agent_id, depth=(depth or 0) + 1, role=identity.profile(tx, agent_id).role)
        sessions.record_visit(tx, agent_id, sessions.Location(worker.host, folder))
        feed.record(tx, "agent", caller.agent_id, f"spawned {name}")
        if text is not None:
            sending.post(
                tx, "message", sender_id=caller.agent_id, target=addresses.of_agent(tx, agent_id), body=text
            )

    # The home comes first, since tmux takes a last argument that ends in a semicolon for two commands.
    in_window = [*programs.PYTHON, "-m", "tenfour", "_spawned", f"{hub.store.home}{os.sep}", spawn_id]
    opened = terminals.open_window(in_window, name)
    if hub.store.home == homes.locate(homes.DEFAULT):
        del variables["TENFOUR_HOME"]
    return Spawned(name=name, folder=folder, opened=opened, command=_for_a_shell(folder, variables, command))


def _require_allowed(tx: Transaction, caller: Caller) -> int | None:
    """Apply the limits of launches to an agent, and return its depth. The user has none, and gets None."""
    if caller.is_user_in_own_name(tx):
        return None
    budget.require_tool_allowance(tx, caller.hub.settings)
    return budget.require_depth(tx, caller.hub.settings, caller.agent_id)


def _free_agent(tx: Transaction, caller: Caller, name: str | None, project: Project) -> str:
    """Return the agent of that name, which is new or offline."""
    agent_id = identity.register(tx, name, project)
    is_taken = (
        identity.is_live(tx, agent_id) or residents.is_resident(tx, agent_id) or chats.is_chat(tx, agent_id)
    )
    if is_taken or agent_id in (identity.user(tx), caller.agent_id):
        raise Conflict(f"{name} is in use. Choose another name, or write to it with `tenfour send`.")
    return agent_id


def _for_a_shell(folder: str, variables: dict[str, str], command: list[str]) -> str:
    """Return a line that starts the agent: for PowerShell on Windows, and otherwise for any shell."""
    if sys.platform != "win32":
        settings = [f"{name}={shlex.quote(value)}" for name, value in variables.items()]
        return f"cd {shlex.quote(folder)} && env {' '.join(settings)} {shlex.join(command)}"

    def quoted(text: str) -> str:
        return "'{}'".format(re.sub("['\u2018-\u201b]", r"\g<0>\g<0>", text))

    lines = [f"$env:{name} = {quoted(value)}" for name, value in variables.items()]
    return "; ".join([f"cd -LiteralPath {quoted(folder)}", *lines, f"& {' '.join(map(quoted, command))}"])


def run_in_window(home: str, spawn_id: str) -> int:
    """Run a spawned agent's host in this window. If it fails, keep the window open to show why."""
    with closing(Store(Path(home))) as store, store.read() as tx:
        command = spawns.command_of(tx, spawn_id)
        saved = saved_environments.load(tx, store.home, EnvironmentOwner("spawn", spawn_id))
    status, problem = 1, "This window is too old. Run `tenfour spawn` again."
    if command and saved:
        variables = environment.outside_sessions()
        variables |= {name: value for name, value in saved.variables.items() if not _is_of_window(name)}
        variables |= {name: value for name, value in os.environ.items() if _is_of_window(name)}
        signal.signal(signal.SIGINT, lambda *_: None)  # Ctrl-C is for the host.
        try:
            os.environ["PATH"] = variables["PATH"]
            words = programs.runnable(command.words)
            status = subprocess.call(words, cwd=command.folder, env=variables | {"PWD": command.folder})
            problem = f"{command.words[0]} ended with status {status}."
        except OSError as error:
            problem = f"{command.words[0]} could not be started: {error}."
    if status:
        with suppress(EOFError, OSError):
            input(f"{problem} Press Enter to close this window.")
    return status


def _is_of_window(name: str) -> bool:
    return any(fnmatchcase(name, pattern) for pattern in _WINDOW_VARIABLES)
