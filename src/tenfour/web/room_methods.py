"""The methods that `tenfour web` offers beside the protocol's own, and `tenfour serve` never does."""

from collections.abc import Callable
from functools import partial
from pathlib import Path
from typing import Any

from tenfour.api.connection import Connection
from tenfour.api.declare import Operation, operation, operations_of
from tenfour.core.caller import Caller
from tenfour.core.common.records import Status
from tenfour.flows.runs.run_record import RunRecord
from tenfour.hosts import doctor
from tenfour.rpc.jsonrpc import Json
from tenfour.web.room_mail import RoomMailOperations
from tenfour.web.room_runs import RoomRunOperations


class RoomMethods(RoomMailOperations, RoomRunOperations):
    @operation("person")
    def room_doctor(self) -> list[doctor.HealthCheck]:
        """Give the findings of `tenfour doctor`."""
        return doctor.examine(self._hub.store.home, Path(self._caller.folder))

    @operation("person")
    def pause(self) -> Status:
        """As the command, which no token may call."""
        return Connection(self._caller).pause()


def offered() -> dict[str, Callable[[Caller, Json], Any]]:
    uploads: dict[str, RunRecord] = {}

    def call(method: Operation, caller: Caller, params: Json) -> Any:
        return method.call(RoomMethods(caller, uploads), params)

    return {name: partial(call, method) for name, method in operations_of(RoomMethods).items()}
