"""The Python API: every operation, as one agent."""

import os
from typing import Self

from tenfour.api.agents import AgentOperations
from tenfour.api.background import BackgroundOperations
from tenfour.api.caller import identify
from tenfour.api.channels import ChannelOperations
from tenfour.api.chats import ChatOperations
from tenfour.api.crews import CrewOperations
from tenfour.api.declare import declared
from tenfour.api.files import FileOperations
from tenfour.api.flows import FlowOperations
from tenfour.api.mail import MailOperations
from tenfour.api.oversight import OversightOperations
from tenfour.api.pairing import PairingOperations
from tenfour.api.replay import ReplayOperations
from tenfour.api.requests import RequestOperations
from tenfour.api.runs import RunOperations
from tenfour.api.schedules import ScheduleOperations
from tenfour.api.tokens import TokenOperations


class Connection(
    AgentOperations,
    MailOperations,
    RequestOperations,
    ChannelOperations,
    ChatOperations,
    PairingOperations,
    FileOperations,
    OversightOperations,
    BackgroundOperations,
    RunOperations,
    ReplayOperations,
    CrewOperations,
    FlowOperations,
    ScheduleOperations,
    TokenOperations,
):
    """Made by `connect`. Threads may share one; a forked process needs its own."""

    def close(self) -> None:
        """Go offline. Mail that was taken and not confirmed goes back to the inbox."""
        self._hub.close()

    def __enter__(self) -> Self:
        return self

    def __exit__(self, *_: object) -> None:
        self.close()


OPERATIONS = declared(Connection)


def connect(name: str | None = None, *, home: str | os.PathLike[str] | None = None) -> Connection:
    """Act as the named agent, which is registered if it is new and listed as present until you close.

    With no name, the caller is found as it is for a command. `home` overrides TENFOUR_HOME.
    """
    return Connection(identify(name, home, "python").attend())
