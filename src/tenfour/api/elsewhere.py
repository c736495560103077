"""What a local caller does with other runtimes: give them steps, run their flows, and hand them runs."""

from collections.abc import Iterator
from contextlib import closing, contextmanager, suppress
from typing import Any

from tenfour.api.caller import Caller
from tenfour.errors import Busy, Conflict, Invalid, NotFound, Refused, TenfourError, TimedOut
from tenfour.flows import handoffs, portable, remote, runs
from tenfour.flows.context import Workers
from tenfour.flows.documents import Document
from tenfour.flows.record import RUN, Record
from tenfour.flows.results import Run
from tenfour.flows.secrets import Secrets

STOP_SECONDS = 60
SEND_SECONDS = 120
SHOWN_CHARACTERS = 400


def _token(caller: Caller) -> str:
    with suppress(NotFound):  # The server says what it needs.
        return Secrets(caller.hub.settings).expand(caller.hub.settings["remote.token"])
    return ""


@contextmanager
def workers(caller: Caller) -> Iterator[Workers | None]:
    settings = caller.hub.settings
    if not settings["remote.workers"]:
        yield None
        return
    from tenfour.links.workers import Workers as Listed

    addresses = [Secrets(settings).expand(each) for each in settings["remote.workers"]]
    with closing(Listed(addresses, _token(caller), settings, caller.tell)) as listed:
        yield listed


def stand_in(caller: Caller, wanted: str) -> Document | None:
    with workers(caller) as listed:
        found = remote.stand_in(listed, wanted) if listed else None
    if listed and not found:
        caller.tell(f"No worker offers {wanted!r:.80} to this token.")
    return found


def run(caller: Caller, url: str, flow: str | None, input: dict[str, Any], resume: str | None) -> Run:
    """Ctrl-C stops a run that this started, and only leaves one that it follows."""
    from tenfour.api.client import Client

    with Client(url, _token(caller)) as client:
        run_id = client.run_start(flow, input=input).id if flow else resume or ""
        caller.progress(RUN, "running", run_id)
        written: dict[str | None, str] = {}
        try:
            for event in client.run_events(run_id):
                state = {"started": "running", "token": "writing"}.get(verb := event.type.split(".")[1], verb)
                written[event.step] = (written.get(event.step, "") + (event.text or ""))[-SHOWN_CHARACTERS:]
                if event.step:
                    caller.progress(
                        event.step, state, written[event.step] if event.text else event.error or ""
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
    with closing(lines.dial(url, _token(caller), hub.settings)) as line:
        if record[RUN].state == "handed_off":
            caller.tell(f"Run {record.id} was handed off already. {record[RUN].last('reason')}")
            return record.view()
        try:
            _check(record, line.call("hello", {"protocol": lines.PROTOCOL}, SEND_SECONDS), line.url)
            hop = handoffs.fence(hub, record.id, line.url)
            if not hub.wait(
                runs.TOPIC, lambda tx: not runs.row_of(tx, record.id)[1], STOP_SECONDS, caller.interrupt
            ):
                raise TimedOut(
                    f"The process that drives run {record.id} did not stop. End it, and try again."
                )
            if (record := runs.load(hub, record.id))[RUN].state == "completed":
                raise _finished(record)
            handoffs.end_leftovers(hub, record)
            params = {
                "run": record.id,
                "hop": hop,
                "flow": record.flow.label,
                "record": handoffs.packed(record),
            }
            handoffs.note_sending(hub, record.id, hop, line.url, +1)
            try:
                line.call("run_adopt", params | {"digest": portable.digest_of(record.flow)}, SEND_SECONDS)
            except (Invalid, Refused, Busy):
                handoffs.note_sending(hub, record.id, hop, line.url, -1)
                raise
        except TenfourError as error:
            raise _with_outlook(caller, record.id, error) from None
        handoffs.conclude(hub, caller.agent_id, record, line.url)
    return runs.load(hub, record.id).view()


def _finished(record: Record) -> Conflict:
    return Conflict(f"Run {record.id} is completed, so there is nothing to hand off.")


def _check(record: Record, hello: dict[str, Any], url: str) -> None:
    """Before the run is disturbed."""
    if "base" in record.head:
        raise Invalid(
            f"Run {record.id} has tasks with files, whose commits are only here. Let it finish here."
        )
    if record[RUN].state == "completed":
        raise _finished(record)
    if "base" in record.head:
        raise Refused(f"Run {record.id} makes commits in this machine's repository, so it must finish here.")
    if portable.digest_of(record.flow) not in (each["digest"] for each in hello["flows"]):
        raise Refused(
            f"{url} does not offer you {record.flow.label} as this run has it. "
            "Serve the same files there, and name the flow in the token."
        )
    if not hello["handoff"]:
        raise Refused("This token may hand over no run. Make one with `tenfour token create --handoff`.")


def _with_outlook(caller: Caller, run_id: str, error: TenfourError) -> TenfourError:
    if not handoffs.lift(caller.hub, run_id):
        outlook = f"Run {run_id} may have got there, so it stays fenced here. Repeat this command."
    elif runs.load(caller.hub, run_id)[RUN].state in ("interrupted", "queued"):
        outlook = f"To go on here: tenfour run --resume {run_id}"
    else:
        return error
    error.args = (f"{error}\n{outlook}",)
    return error
