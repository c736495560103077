"""Tenfour lets AI agents in separate terminals find each other, talk and hand over work."""

from typing import TYPE_CHECKING

from tenfour.api.connection import Connection, connect
from tenfour.core.records import (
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
    Unreachable,
)
from tenfour.flows.registry import step

if TYPE_CHECKING:
    from tenfour.api.client import Client
    from tenfour.flows.results import Run, RunEvent

__version__ = "0.1.0"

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
    "Unreachable",
    "connect",
    "step",
]


def __getattr__(name: str) -> object:
    """Defining these takes milliseconds, which every command and hook would pay."""
    from importlib import import_module

    homes = {"Client": "api.client", "Run": "flows.results", "RunEvent": "flows.results"}
    if name not in homes:
        raise AttributeError(f"module 'tenfour' has no attribute {name!r}")
    return getattr(import_module(f"tenfour.{homes[name]}"), name)
