"""The Python API: every operation, as one agent."""

import os
from typing import Self

from tenfour.api.declare import operations_of
from tenfour.api.operations.agent_operations import AgentOperations, ChatOperations
from tenfour.api.operations.channel_operations import ChannelOperations, PairingOperations
from tenfour.api.operations.crew_operations import CrewOperations
from tenfour.api.operations.file_operations import FileOperations
from tenfour.api.operations.flow_operations import FlowOperations, ReplayOperations, RunOperations
from tenfour.api.operations.mail_operations import MailOperations
from tenfour.api.operations.note_operations import NoteOperations
from tenfour.api.operations.project_operations import ProjectOperations
from tenfour.api.operations.request_operations import RequestOperations
from tenfour.api.operations.schedule_operations import ScheduleOperations
from tenfour.api.operations.status_operations import StatusOperations
from tenfour.api.operations.task_operations import TaskOperations
from tenfour.api.operations.team_operations import TeamOperations
from tenfour.api.operations.token_operations import TokenOperations
from tenfour.api.resolve_caller import identify_caller


class Connection(
    AgentOperations,
    MailOperations,
    RequestOperations,
    TaskOperations,
    NoteOperations,
    ChannelOperations,
    ChatOperations,
    PairingOperations,
    FileOperations,
    StatusOperations,
    RunOperations,
    ReplayOperations,
    CrewOperations,
    ProjectOperations,
    TeamOperations,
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
