"""The Python API: every operation, as one agent."""

import os
from typing import Self

from tenfour.api.agent_operations import AgentOperations, ChatOperations
from tenfour.api.channel_operations import ChannelOperations, PairingOperations
from tenfour.api.crew_operations import CrewOperations
from tenfour.api.declare import operations_of
from tenfour.api.file_operations import FileOperations
from tenfour.api.flow_operations import FlowOperations, ReplayOperations, RunOperations
from tenfour.api.mail_operations import MailOperations
from tenfour.api.project_operations import ProjectOperations
from tenfour.api.request_operations import RequestOperations
from tenfour.api.resolve_caller import identify_caller
from tenfour.api.schedule_operations import ScheduleOperations
from tenfour.api.status_operations import StatusOperations
from tenfour.api.token_operations import TokenOperations


class Connection(
    AgentOperations,
    MailOperations,
    RequestOperations,
    ChannelOperations,
    ChatOperations,
    PairingOperations,
    FileOperations,
    StatusOperations,
    RunOperations,
    ReplayOperations,
    CrewOperations,
    ProjectOperations,
    FlowOperations,
    ScheduleOperations,
    TokenOperations,
):
    """Every operation, as one agent. `connect` makes one.

    Threads may share one; a forked process needs its own.
    """

    def close(self) -> None:
        """Go offline. Mail that was taken and not confirmed goes back to the inbox."""
        self._hub.close()

    def __enter__(self) -> Self:
        return self

    def __exit__(self, *_: object) -> None:
        self.close()


OPERATIONS = operations_of(Connection)


def connect(name: str | None = None, *, home: str | os.PathLike[str] | None = None) -> Connection:
    """Act as the named agent, which is registered if it is new and listed as present until you close.

    With no name, the caller is found as it is for a command. `home` overrides TENFOUR_HOME.
    """
    return Connection(identify_caller(name, home, "python").with_session())
