"""Tenfour lets AI agents in separate terminals find each other, talk and hand over work."""

from typing import TYPE_CHECKING

if TYPE_CHECKING:
    from tenfour.api.client import Client
    from tenfour.api.connection import Connection, connect
    from tenfour.core.records import (
        Agent,
        Attachment,
        Channel,
        Event,
        Invitation,
        MergeConflict,
        Message,
        Note,
        Overwrite,
        Receipt,
        Request,
        Reservation,
        Sent,
        Status,
        Task,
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

__version__ = "0.2.0"

__all__ = [
    "Agent",
    "Attachment",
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
    "Note",
    "Overwrite",
    "Receipt",
    "Refused",
    "Request",
    "Reservation",
    "Run",
    "RunEvent",
    "Sent",
    "Status",
    "StoreError",
    "Task",
    "TenfourError",
    "TimedOut",
    "Unauthorized",
    "Unreachable",
    "connect",
    "step",
]


def __getattr__(name: str) -> object:
    """Import a public name when it is first used, since every command and hook imports this package."""
    if name not in __all__:
        raise AttributeError(f"module 'tenfour' has no attribute {name!r}")
    module: object
    if name in ("Connection", "connect"):
        from tenfour.api import connection as module
    elif name == "Client":
        from tenfour.api import client as module
    elif name == "step":
        from tenfour.flows import step_registry as module
    elif name in ("Run", "RunEvent"):
        from tenfour.flows import results as module
    else:
        from tenfour import errors as module

        if not hasattr(module, name):
            from tenfour.core import records as module
    return globals().setdefault(name, getattr(module, name))


def __dir__() -> list[str]:
    return [*__all__, "__version__"]
