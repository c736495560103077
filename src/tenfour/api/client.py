"""The Python API for a Tenfour that is elsewhere. Its methods come from the same declarations."""

import inspect
import os
import time
from collections.abc import Callable, Iterator
from contextlib import suppress
from functools import wraps
from typing import TYPE_CHECKING, Any, Self, get_type_hints

from tenfour.api.agent_operations import AgentOperations
from tenfour.api.channel_operations import ChannelOperations
from tenfour.api.connection import OPERATIONS
from tenfour.api.declare import Operation
from tenfour.api.file_operations import FileOperations
from tenfour.api.mail_operations import MailOperations
from tenfour.api.request_operations import RequestOperations
from tenfour.api.status_operations import StatusOperations
from tenfour.config import home as homes
from tenfour.config import names
from tenfour.config.durations import Duration
from tenfour.config.settings import Settings
from tenfour.core import tokens
from tenfour.core.common.records import Message
from tenfour.errors import Busy, Unreachable
from tenfour.flows.results import FailOn, Hello, Run, RunEvent, RunEvents, check_outcome
from tenfour.links.nats import broker
from tenfour.remote import client_transports
from tenfour.structs import from_json

POLL_SECONDS = 20


def _sent(operation: Operation) -> Callable[..., Any]:
    @wraps(operation.function, updated=())
    def method(client: "Client", /, *positional: Any, **named: Any) -> Any:
        _, *given = inspect.signature(operation.function).bind(client, *positional, **named).arguments.items()
        params = {operation.parameters[name].json_name: value for name, value in given}
        return from_json(
            get_type_hints(operation.function)["return"], client._line.call(operation.name, params)
        )

    return method


if TYPE_CHECKING:

    class _Operations(
        AgentOperations,
        MailOperations,
        RequestOperations,
        ChannelOperations,
        FileOperations,
        StatusOperations,
    ): ...

else:
    _Operations = type("_Operations", (), {n: _sent(o) for n, o in OPERATIONS.items() if o.kind == "agent"})


class Client(_Operations):
    """Has each operation of a `Connection` that an agent may call, as the agent that the token names.

    The token defaults to TENFOUR_TOKEN. Runs and their events outlast a dropped connection or a restart of
    the server, for `patience` seconds; any other call raises `Unreachable`. Threads may share one.
    """

    def __init__(self, url: str, token: str | None = None, *, patience: float = 60) -> None:
        token = os.environ.get(tokens.VARIABLE, "") if token is None else token
        self._line = client_transports.open_transport(
            url, token, Settings(homes.locate()) if broker.is_broker(url) else Settings()
        )
        self._patience = patience
        try:
            self.hello()
        except BaseException:
            self.close()
            raise

    def hello(self) -> Hello:
        """Your name, and the flows that you may run."""
        return from_json(
            Hello, self._line.call("hello", {"protocol": client_transports.PROTOCOL}, POLL_SECONDS)
        )

    def read(
        self,
        sender: str | None = None,
        *,
        wait: bool = False,
        timeout: Duration | None = None,
        peek: bool = False,
        limit: int | None = None,
    ) -> list[Message]:
        """Read your unread mail. It is taken and then confirmed, so a lost reply loses none."""
        if peek:
            return super().read(sender, wait=wait, timeout=timeout, peek=True, limit=limit)
        while taken := self.take(sender, wait=wait, timeout=timeout, limit=limit):
            with suppress(Unreachable):  # Then it may come again, as a repeat.
                mine = set(self.confirm([message.id for message in taken]))
                taken = [message for message in taken if message.id in mine]
            if taken:  # Otherwise another holder of this token got there first.
                break
        return taken

    def run(
        self,
        flow: str,
        *,
        input: dict[str, Any] | None = None,
        key: str | None = None,
        fail_on: FailOn = "error",
    ) -> Run:
        """Run an offered flow to its end."""
        run_id = self.run_start(flow, input=input, key=key).id
        for _ in self.run_events(run_id):
            pass
        return check_outcome(self.replay_inspect(run_id), fail_on, " on the server")

    def run_start(self, flow: str, *, input: dict[str, Any] | None = None, key: str | None = None) -> Run:
        """Start an offered flow, and return at once. The same key starts it only once."""
        return from_json(Run, self._insist("run_start", flow=flow, input=input, key=key or names.new_id()))

    def run_events(self, run: str, *, after: str | None = None) -> Iterator[RunEvent]:
        """Each event of a run once, in order, until it stops. `after` is the id of one that you have."""
        page = RunEvents([], more=True)
        while page.more:
            page = from_json(
                RunEvents, self._insist("run_events", run=run, after=after, timeout=POLL_SECONDS)
            )
            yield from page.events
            after = page.events[-1].id if page.events else after

    def run_stop(self, run: str) -> Run:
        """Interrupt a run. Starting it again under its key resumes it."""
        return from_json(Run, self._line.call("run_stop", {"run": run}, POLL_SECONDS))

    def replay_inspect(self, run: str, *, step: str | None = None, verbose: bool = False) -> Run:
        """The record of a run that you started."""
        return from_json(Run, self._insist("replay_inspect", run=run, step=step, verbose=verbose))

    def _insist(self, method: str, **params: Any) -> Any:
        """For calls that are safe to repeat."""
        give_up, pause = None, 0.05
        while True:
            try:
                return self._line.call(method, params, 2 * POLL_SECONDS)
            except (Unreachable, Busy):
                if time.monotonic() >= (give_up := give_up or time.monotonic() + self._patience):
                    raise
            time.sleep(pause := min(2 * pause, 1))

    def close(self) -> None:
        self._line.close()

    def __enter__(self) -> Self:
        return self

    def __exit__(self, *_: object) -> None:
        self.close()
