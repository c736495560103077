"""Starts runs on a server, and follows them across dropped connections."""

import os
import time
from collections.abc import Iterator
from typing import Any, Self

from tenfour.config import home, names
from tenfour.config.settings import Settings
from tenfour.core import tokens
from tenfour.core.caller import Caller
from tenfour.errors import Busy, Unreachable
from tenfour.flows.results import FailOn, Hello, Run, RunEvent, RunEvents, check_outcome
from tenfour.flows.runs.run_record import RUN
from tenfour.links.nats import broker
from tenfour.remote.client_transports import configured_token, open_transport
from tenfour.structs import from_json

POLL_SECONDS = 20
SHOWN_CHARACTERS = 400
_PROGRESS_STATES = {"started": "running", "token": "writing"}


class RunClient:
    """Calls the methods that only a server has. Threads may share one."""

    def __init__(self, url: str, token: str | None = None, *, patience: float = 60) -> None:
        if token is None:
            token = os.environ.get(tokens.VARIABLE, "")
        settings = Settings(home.locate()) if broker.is_broker(url) else Settings()
        self._transport = open_transport(url, token, settings)
        self._retry_seconds = patience
        try:
            self.hello()
        except BaseException:
            self.close()
            raise

    def hello(self) -> Hello:
        """Return your name, and the flows that you may run."""
        return from_json(Hello, self._transport.hello(POLL_SECONDS))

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
        started = self._call_with_retries("run_start", flow=flow, input=input, key=key or names.new_id())
        return from_json(Run, started)

    def run_events(self, run: str, *, after: str | None = None) -> Iterator[RunEvent]:
        """Yield each event of a run once, in order, until it stops. `after` is the last id that you have."""
        page = RunEvents([], more=True)
        while page.more:
            found = self._call_with_retries("run_events", run=run, after=after, timeout=POLL_SECONDS)
            page = from_json(RunEvents, found)
            yield from page.events
            after = page.events[-1].id if page.events else after

    def run_stop(self, run: str) -> Run:
        """Interrupt a run. Starting it again under its key resumes it."""
        return from_json(Run, self._transport.call("run_stop", {"run": run}, POLL_SECONDS))

    def replay_inspect(self, run: str, *, step: str | None = None, verbose: bool = False) -> Run:
        """Return the record of a run that you started."""
        return from_json(Run, self._call_with_retries("replay_inspect", run=run, step=step, verbose=verbose))

    def _call_with_retries(self, method: str, **params: Any) -> Any:
        """Make a call that is safe to repeat, and retry while the server is unreachable or busy."""
        deadline, pause = None, 0.05
        while True:
            try:
                return self._transport.call(method, params, 2 * POLL_SECONDS)
            except (Unreachable, Busy):
                deadline = deadline or time.monotonic() + self._retry_seconds
                if time.monotonic() >= deadline:
                    raise
            pause = min(2 * pause, 1)
            time.sleep(pause)

    def close(self) -> None:
        self._transport.close()

    def __enter__(self) -> Self:
        return self

    def __exit__(self, *_: object) -> None:
        self.close()


def run_on_server(
    caller: Caller, url: str, flow: str | None, input: dict[str, Any], resume: str | None
) -> Run:
    """Start `flow` on a server, or follow the run `resume` there, and report its progress until it stops.

    Ctrl-C stops a run that this call started. A run that it only follows goes on.
    """
    progress = caller.callbacks.progress
    with RunClient(url, configured_token(caller.hub.settings)) as client:
        run_id = client.run_start(flow, input=input).id if flow else resume or ""
        progress(RUN, "running", run_id)
        written: dict[str, str] = {}
        try:
            for event in client.run_events(run_id):
                if not event.step:
                    continue
                detail = event.reason or ""
                if event.text:
                    detail = (written.get(event.step, "") + event.text)[-SHOWN_CHARACTERS:]
                    written[event.step] = detail
                verb = event.type.split(".")[1]
                progress(event.step, _PROGRESS_STATES.get(verb, verb), detail)
        except KeyboardInterrupt:
            if flow:
                client.run_stop(run_id)
            raise
        finally:
            progress(RUN, "ended", "")
        return client.replay_inspect(run_id)
