"""Reads what the layers below `hosts` must know about each host, without importing one.

Each host's folder holds a `facts.json`, whose keys are the fields of `HostFacts`. A folder that has this
file is a host, and its name is the host's name and its command.
"""

import json
import os
from collections.abc import Sequence
from functools import cache

from tenfour.structs import Struct

_HOSTS_FOLDER = os.path.join(os.path.dirname(os.path.dirname(__file__)), "hosts")


class HostFacts(Struct):
    """The contents of one host's `facts.json`."""

    name: str
    title: str
    """What messages call it."""
    order: int
    """Hosts are listed in this order, and the first that is installed is the default worker."""
    session_variables: Sequence[str] = ()
    """Patterns for the variables that say whose session a process is in, or what that session may do."""
    process_variable: str | None = None
    """The variable in which its shells have its process id."""
    conversation_variable: str | None = None
    """The variable in which its shells have their conversation's id."""
    shell_variable: str | None = None
    """If its shells have neither, a variable that they do have. It is then found among their parents."""
    first_prompt_flag: str | None = None
    """If it cannot be woken, the flag that starts a turn at launch, which brings its first task."""
    checkout_marker: str | None = None
    """A file that identifies its source checkout, if it puts that in PYTHONPATH."""
    profile_flag: str | None = None
    """If it has profiles, the flag that chooses one."""
    project_setup_files: Sequence[str] = ()
    """What `tenfour setup --project` writes. An agent's own worktree needs copies to get mail."""
    other_project_settings: Sequence[str] = ()
    """A project's other files from which it would take commands, outside the folder of its own name."""
    shell_variables_table: Sequence[str] = ()
    """If its windows share an environment: a project's TOML file, and the keys of its shells' variables."""
    has_powershell_hooks: bool = False
    """Whether it runs hook commands with PowerShell on Windows. Otherwise it uses Git Bash."""
    shows_only_progress: bool = False
    """Whether a hook reaches the user only by a line of type `progress`, and not by `systemMessage`."""


@cache
def of_all() -> tuple[HostFacts, ...]:
    """Return the facts of every host, in order."""
    found = []
    for name in os.listdir(_HOSTS_FOLDER):
        if "." not in name and os.path.isfile(path := os.path.join(_HOSTS_FOLDER, name, "facts.json")):
            with open(path, "rb") as file:
                found.append(HostFacts(name, **json.load(file)))
    return tuple(sorted(found, key=lambda host: (host.order, host.name)))


def of(name: str) -> HostFacts:
    """Return the facts of the host, which must be one of `names()`."""
    return {host.name: host for host in of_all()}[name]


def names() -> tuple[str, ...]:
    return tuple(host.name for host in of_all())


def with_profiles() -> list[HostFacts]:
    return [host for host in of_all() if host.profile_flag]


def session_variables() -> list[str]:
    return [pattern for host in of_all() for pattern in host.session_variables]


def checkout_markers() -> list[str]:
    return [host.checkout_marker for host in of_all() if host.checkout_marker]


def process_variables() -> dict[str, str]:
    """Map each variable that holds a host's process id to the prefix that its value has in the store."""
    return {host.process_variable: host.name for host in of_all() if host.process_variable}


def around_this_shell() -> list[str]:
    """Return the names of the hosts whose `shell_variable` is set."""
    return [host.name for host in of_all() if host.shell_variable and os.environ.get(host.shell_variable)]


def conversation_variables() -> dict[str, str]:
    """Map each variable that holds a conversation's id to the prefix that its value has in the store."""
    return {host.conversation_variable: f"{host.name}:" for host in of_all() if host.conversation_variable}
