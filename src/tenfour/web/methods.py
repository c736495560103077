"""The methods that `tenfour web` offers beside the protocol's own, and `tenfour serve` never does."""

from collections.abc import Callable
from functools import partial
from pathlib import Path
from typing import Any

from tenfour.api.caller import Caller
from tenfour.api.connection import Connection
from tenfour.api.declare import Operation, declared, operation
from tenfour.api.room import RoomOperations
from tenfour.api.room_runs import RoomRunOperations
from tenfour.core.records import Status
from tenfour.flows.record import Record
from tenfour.rpc.protocol import Json
from tenfour.runtime import doctor


class Room(RoomOperations, RoomRunOperations):
    @operation("person")
    def room_doctor(self) -> list[doctor.Check]:
        """Give the findings of `tenfour doctor`."""
        return doctor.examine(self._hub.store.home, Path(self._caller.folder))

    @operation("person")
    def pause(self) -> Status:
        """As the command, which no token may call."""
        return Connection(self._caller).pause()


def offered() -> dict[str, Callable[[Caller, Json], Any]]:
    uploads: dict[str, Record] = {}

    def call(method: Operation, caller: Caller, params: Json) -> Any:
        return method.call(Room(caller, uploads), params)

    return {name: partial(call, method) for name, method in declared(Room).items()}
