"""Imports a host's code by the host's name, when it is first needed.

A host's folder offers `HOST` in its `__init__.py`, `TURN` in `headless.py` and, if its hooks are commands,
`HANDLER` in `hooks.py`. Each is imported separately, because a process needs only some of them.
"""

from importlib import import_module
from types import ModuleType
from typing import TYPE_CHECKING

from tenfour.config import host_facts
from tenfour.errors import Invalid

if TYPE_CHECKING:
    from tenfour.hosts.hook_handler import HookHandler
    from tenfour.hosts.host_spec import Host
    from tenfour.workers.launching import Worker
    from tenfour.workers.worker_process import HeadlessTurn


def _module(name: str, *inside: str) -> ModuleType:
    if name not in host_facts.names():
        raise Invalid(f"There is no host {name!r:.40}. Choose from {', '.join(host_facts.names())}.")
    return import_module(".".join(["tenfour.hosts", name, *inside]))


def load(name: str) -> "Host":
    host: Host = _module(name).HOST
    return host


def load_all() -> list["Host"]:
    return [load(name) for name in host_facts.names()]


def hook_handler(name: str) -> type["HookHandler"]:
    """Return the class that answers the host's hook commands."""
    handler: type[HookHandler] = _module(name, "hooks").HANDLER
    return handler


def headless_turn(worker: "Worker") -> type["HeadlessTurn"]:
    """Return the class that launches the worker, and reads its output."""
    from tenfour.workers.worker_process import HeadlessTurn

    if worker.host:
        turn: type[HeadlessTurn] = _module(worker.host, "headless").TURN
        return turn
    if worker.speaks_acp:
        from tenfour.workers.acp_turn import AcpTurn

        return AcpTurn
    return HeadlessTurn


def require_profile(name: str | None, profile: str) -> None:
    """Raise unless the host has that profile. A worker that is a plain command has no host."""
    able = host_facts.with_profiles()
    if name is None or not host_facts.of(name).profile_flag:
        titles = " or ".join(host.title for host in able)
        raise Invalid(f"Only {titles} has profiles. Leave out --profile, or use --host {able[0].name}.")
    load(name).check_profile(profile)
