"""What a local caller does with other runtimes: give them steps, run their flows, and hand them runs."""

from collections.abc import Callable, Iterator
from contextlib import closing, contextmanager, suppress
from typing import TYPE_CHECKING, Any

from tenfour.api.caller import Caller
from tenfour.core.hub import Hub
from tenfour.core.settings import Settings
from tenfour.errors import Busy, Invalid, NotFound, Refused, TenfourError, TimedOut
from tenfour.flows import handoffs, portable, remote, runs
from tenfour.flows.context import Workers
from tenfour.flows.documents import Document
from tenfour.flows.record import RUN, Record
from tenfour.flows.results import Run
from tenfour.flows.secrets import Secrets

if TYPE_CHECKING:
    from tenfour.links.lines import Line

STOP_SECONDS = 60
SEND_SECONDS = 120
SHOWN_CHARACTERS = 400


def _token(settings: Settings) -> str:
    with suppress(NotFound):  # The server says what it needs.
        return Secrets(settings).expand(settings["remote.token"])
    return ""


@contextmanager
def workers(settings: Settings, tell: Callable[[str], None]) -> Iterator[Workers | None]:
    if not settings["remote.workers"]:
        yield None
        return
    from tenfour.links.workers import Workers as Listed

    addresses = [Secrets(settings).expand(each) for each in settings["remote.workers"]]
    with closing(Listed(addresses, _token(settings), settings, tell)) as listed:
        yield listed


def stand_in(settings: Settings, tell: Callable[[str], None], wanted: str) -> Document | None:
    with workers(settings, tell) as listed:
        found = remote.stand_in(listed, wanted) if listed else None
    if listed and not found:
        tell(f"No worker offers {wanted!r:.80} to this token.")
    return found


def run(caller: Caller, url: str, flow: str | None, input: dict[str, Any], resume: str | None) -> Run:
    """Ctrl-C stops a run that this started, and only leaves one that it follows."""
    from tenfour.api.client import Client

    with Client(url, _token(caller.hub.settings)) as client:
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


def hand_off(caller: Caller, run_id: str, url: str) -> Run:
    from tenfour.links import lines

    hub = caller.hub
    record = runs.load(hub, run_id)
    if record[RUN].state == "handed_off":
        caller.tell(f"Run {record.id} was handed off already. {record[RUN].last('reason')}")
        return record.view()
    try:
        handoffs.require_movable(record)
        with closing(lines.dial(url, _token(hub.settings), hub.settings)) as line:
            _require_welcome(record, line.call("hello", {"protocol": lines.PROTOCOL}, SEND_SECONDS), line.url)
            hop = handoffs.fence(hub, record.id, line.url)
            record = _at_rest(caller, record.id)
            _send(hub, line, record, hop)
    except TenfourError as error:
        raise _with_outlook(hub, record.id, error) from None
    handoffs.conclude(hub, caller.agent_id, record, line.url)
    return runs.load(hub, record.id).view()


def _require_welcome(record: Record, hello: dict[str, Any], url: str) -> None:
    """Before the run is disturbed."""
    if portable.digest_of(record.flow) not in (each["digest"] for each in hello["flows"]):
        raise Refused(
            f"{url} does not offer you {record.flow.label} as this run has it. "
            "Serve the same files there, and name the flow in the token."
        )
    if not hello["handoff"]:
        raise Refused(handoffs.NOT_GRANTED)


def _at_rest(caller: Caller, run_id: str) -> Record:
    if not runs.await_rest(caller.hub, run_id, STOP_SECONDS, caller.interrupt):
        raise TimedOut(f"The process that drives run {run_id} did not stop. End it, and try again.")
    record = runs.load(caller.hub, run_id)
    handoffs.require_movable(record)  # It may have just completed.
    handoffs.end_leftovers(caller.hub, record)
    return record


def _send(hub: Hub, line: "Line", record: Record, hop: int) -> None:
    params = {
        "run": record.id,
        "hop": hop,
        "flow": record.flow.label,
        "digest": portable.digest_of(record.flow),
        "record": handoffs.packed(hub, record),
    }
    handoffs.note_sending(hub, record.id, hop, line.url, +1)
    try:
        line.call("run_adopt", params, SEND_SECONDS)
    except (Invalid, Refused, Busy):
        handoffs.note_sending(hub, record.id, hop, line.url, -1)
        raise


def _with_outlook(hub: Hub, run_id: str, error: TenfourError) -> TenfourError:
    if not handoffs.lift(hub, run_id):
        outlook = f"Run {run_id} may have got there, so it stays fenced here. Repeat this command."
    elif runs.load(hub, run_id)[RUN].state in ("interrupted", "queued"):
        outlook = f"To go on here: tenfour run --resume {run_id}"
    else:
        return error
    error.args = (f"{error}\n{outlook}",)
    return error
