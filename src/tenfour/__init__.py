"""Tenfour lets AI agents in separate terminals find each other, talk and hand over work."""

from typing import TYPE_CHECKING

if TYPE_CHECKING:
    from tenfour.api.client import Client
    from tenfour.api.connection import Connection, connect
    from tenfour.core.common.records import (
        Agent,
        Channel,
        Event,
        Invitation,
        MergeConflict,
        Message,
        Receipt,
        Request,
        Reservation,
        Sent,
        Status,
    )
    from tenfour.errors import (
        Busy,
        Conflict,
        Deadlock,
        Invalid,
        NotFound,
        Refused,
        StoreError,
        TenfourError,
        TimedOut,
        Unauthorized,
        Unreachable,
    )
    from tenfour.flows.results import Run, RunEvent
    from tenfour.flows.step_registry import step

__version__ = "0.2.0.dev0"

__all__ = [
    "Agent",
    "Busy",
    "Channel",
    "Client",
    "Conflict",
    "Connection",
    "Deadlock",
    "Event",
    "Invalid",
    "Invitation",
    "MergeConflict",
    "Message",
    "NotFound",
    "Receipt",
    "Refused",
    "Request",
    "Reservation",
    "Run",
    "RunEvent",
    "Sent",
    "Status",
    "StoreError",
    "TenfourError",
    "TimedOut",
    "Unauthorized",
    "Unreachable",
    "connect",
    "step",
]


_HOMES = ("errors", "core.records", "flows.registry", "api.connection", "flows.results", "api.client")


def __getattr__(name: str) -> object:
    """Loads a name when it is first used, since every command and hook imports this package."""
    from importlib import import_module

    for home in _HOMES if name in __all__ else ():
        if name in (found := vars(import_module(f"tenfour.{home}"))):
            return globals().setdefault(name, found[name])
    raise AttributeError(f"module 'tenfour' has no attribute {name!r}")


def __dir__() -> list[str]:
    return [*__all__, "__version__"]
