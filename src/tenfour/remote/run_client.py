from typing import Any

from tenfour.core.caller import Caller
from tenfour.flows.results import Run
from tenfour.flows.runs.run_record import RUN
from tenfour.remote.client_transports import configured_token

SHOWN_CHARACTERS = 400


def run_on_server(
    caller: Caller, url: str, flow: str | None, input: dict[str, Any], resume: str | None
) -> Run:
    """Ctrl-C stops a run that this started, and only leaves one that it follows."""
    from tenfour.api.client import Client

    with Client(url, configured_token(caller.hub.settings)) as client:
        run_id = client.run_start(flow, input=input).id if flow else resume or ""
        caller.progress(RUN, "running", run_id)
        written: dict[str | None, str] = {}
        try:
            for event in client.run_events(run_id):
                state = {"started": "running", "token": "writing"}.get(verb := event.type.split(".")[1], verb)
                written[event.step] = (written.get(event.step, "") + (event.text or ""))[-SHOWN_CHARACTERS:]
                if event.step:
                    caller.progress(
                        event.step, state, written[event.step] if event.text else event.reason or ""
                    )
        except KeyboardInterrupt:
            if flow:
                client.run_stop(run_id)
            raise
        finally:
            caller.progress(RUN, "ended", "")
        return client.replay_inspect(run_id)
