"""Moves a run to another home, so that two homes never drive it at once.

The sender first fences the run: it writes a row in `handoffs`, which stops the run and forbids resuming it.
Only a definite refusal lifts the fence. So a crash can leave a run that nobody drives, until the hand-off
is repeated. Each move of a run is a numbered hop, by which the receiver recognises a repeat.

`hand_off` is the sender's side. The receiver calls `handoff_records.has_arrived`, `unpack` and `adopt`.
"""

import base64
import json
import zlib
from contextlib import closing, suppress
from pathlib import Path
from typing import Any

from tenfour.config import limits
from tenfour.core.agents import identity
from tenfour.core.caller import Caller
from tenfour.core.hub import Hub
from tenfour.core.mail import messages
from tenfour.core.requests import lifecycle
from tenfour.crews.extension import makes_commits
from tenfour.errors import Busy, Conflict, Invalid, Refused, TenfourError, TimedOut
from tenfour.flows.definition import flow_graph
from tenfour.flows.definition.flow_graph import Flow, definitions_of
from tenfour.flows.replay import exports, verification
from tenfour.flows.results import Run
from tenfour.flows.runs import budget, once_steps, run_store
from tenfour.flows.runs.run_record import RUN, RunEntry, RunRecord
from tenfour.flows.runs.run_store import RunWriter
from tenfour.flows.steps import step_context
from tenfour.remote import handoff_records
from tenfour.remote.handoff_records import Hop
from tenfour.remote.rpc_client import Transport, configured_token, open_transport
from tenfour.store.database import Transaction

STOP_SECONDS = 60
SEND_SECONDS = 120
NOT_GRANTED = "This token may hand over no run. Make one with `tenfour token create --handoff`."
_SENT_HEAD_KEYS = (
    "input",
    "masks",
    "parent",
    "at",
    "warnings",
    "depth",
    "by_tool",
    "budget",
    "spent",
    "family",
    "once_starts",
    "once_gap",
)
"""The keys of a record's head that are sent. The receiver always uses its own definitions and folder."""


def require_movable(record: RunRecord) -> None:
    """Refuse a run that is completed, or that makes commits in this machine's repository."""
    if record[RUN].state == "completed":
        raise Conflict(f"Run {record.id} is completed, so there is nothing to hand off.")
    if "base" in record.head or makes_commits(record.flow):
        raise Refused(f"Run {record.id} makes commits in the repository where it began. Let it finish there.")


def fence(hub: Hub, run_id: str, url: str) -> int:
    """Stop the run and forbid resuming it here. Return the number of this hop, which a repeat keeps."""
    with hub.write() as tx:
        latest = handoff_records.latest(tx, run_id)
        if latest.url and latest.sent and latest.url != url:
            raise Conflict(
                f"Run {run_id} may be at {latest.url} already. Hand it off there again, to be sure."
            )
        hop = latest if latest.url else Hop(latest.number + 1)
        handoff_records.save(tx, run_id, hop._replace(url=url, time=hop.time if hop.sent else tx.now))
        run_store.clear_actions(tx, run_id)
        tx.notify(run_store.CONTROL_TOPIC)
    return hop.number


def lift_fence(hub: Hub, run_id: str) -> bool:
    """Lift the fence unless the receiver may have the run. Return whether the run can go on here."""
    with hub.write() as tx:
        handoff_records.delete_unsent(tx, run_id)
        return not run_store.handoff_url(tx, run_id)


def count_sending(hub: Hub, run_id: str, hop: int, url: str, *, change: int) -> None:
    """Add 1 before each sending, and -1 after its refusal. It is a count because two commands may race."""
    with hub.write() as tx:
        if not handoff_records.add_to_sent(tx, run_id, hop, url, change=change):
            raise Conflict(f"Another command changed the hand-off of run {run_id}. Try again.")


def _kill_leftovers(hub: Hub, record: RunRecord) -> None:
    """Kill the processes that a killed runner left behind.

    This is skipped once the run has been sent, since they could belong to a receiver on this machine.
    """
    with hub.read() as tx:
        was_sent = handoff_records.latest(tx, record.id).sent
    if not was_sent:
        step_context.kill_leftovers(record)


def pack(hub: Hub, record: RunRecord) -> str:
    """Return the record as it is sent: its entries in JSON, compressed with zlib, in base64."""
    first, *rest = record.entries
    with hub.read() as tx:
        head = (
            _sent_head(first.data) | {"spent": budget.spent(tx, record)} | once_steps.for_handoff(tx, record)
        )
    text = json.dumps([entry._asdict() for entry in [first._replace(data=head), *rest]])
    return base64.b64encode(zlib.compress(text.encode())).decode()


def _sent_head(head: dict[str, Any]) -> dict[str, Any]:
    return {key: value for key, value in head.items() if key in _SENT_HEAD_KEYS}


def finish(hub: Hub, agent_id: str, record: RunRecord, url: str) -> None:
    """Mark the run as handed off, and cancel the requests that its interrupted steps had made."""
    with hub.write() as tx:
        if run_store.handoff_url(tx, record.id):  # It may have come back already.
            RunWriter.end(
                hub,
                tx,
                agent_id=agent_id,
                run_id=record.id,
                state="handed_off",
                data={"reason": f"It went to {url}."},
            )
        for history in record.paths.values():  # The other home asks its own agents.
            if history.state == "interrupted" and (asked := (history.last("details") or {}).get("request")):
                _cancel_request(tx, asked)


def _cancel_request(tx: Transaction, request_id: str) -> None:
    if header := messages.by_id(tx, request_id):
        with suppress(TenfourError):  # It has already ended.
            lifecycle.cancel(tx, header)


def unpack(run_id: str, text: str, flow: Flow, folder: Path) -> RunRecord:
    """Decode a record that was sent, and check that it follows from this home's definition of the flow."""
    try:
        data = zlib.decompressobj().decompress(base64.b64decode(text), limits.EXPORT_BYTES)
        entries = json.loads(data, parse_constant=int)
        head = _sent_head(entries[0]["data"])
        entries[0]["data"] = head | {"definitions": definitions_of(flow), "folder": str(folder)}
        for entry in entries[
            1:
        ]:  # A retry may hold a flow too, and the sender does not choose what runs here.
            if "definitions" in entry["data"]:
                entry["data"]["definitions"] = definitions_of(flow)
    except (ValueError, zlib.error, LookupError, TypeError, AttributeError, RecursionError):
        raise Invalid("That is not a record. Send one with `tenfour handoff`.") from None
    record = exports.validate({"id": run_id, "entries": entries}, "The record")
    require_movable(record)
    if record[RUN].state not in ("interrupted", "failed", "waiting", "queued"):
        raise Invalid(f"The run is {record[RUN].state}, so there is nothing to go on with.")
    try:
        verification.verify(record, flow)
    except TenfourError as error:
        raise Invalid(f"The record does not follow from {flow.label}. {error}") from None
    budget.cap(record)
    return record


def adopt(hub: Hub, agent: str, record: RunRecord, hop: int) -> RunRecord:
    """Store a received run, as one that this server drives for `agent`."""
    with hub.write() as tx:
        latest, label = handoff_records.latest(tx, record.id), run_store.label_of(tx, record.id)
        if hop <= latest.number or (label and (latest.url is None or label != record.flow.label)):
            raise Conflict(f"This home has run {record.id} already. Hand it to another.")
        run_store.delete(tx, record.id)  # A run that comes back replaces the record that it left here.
        entries = list(record.entries)
        if record[RUN].state != "interrupted":  # So that the next server resumes it, if this one dies now.
            entries += [RunEntry(tx.now, RUN, state, {}) for state in ("running", "interrupted")]
        RunWriter.create(
            hub,
            tx,
            agent_id=identity.register(tx, agent),
            run_id=record.id,
            label=record.flow.label,
            entries=entries,
        )
        budget.carry_over(tx, record)
        run_store.mark_served(tx, record.id, agent=agent, key=None, resumes=True)
        handoff_records.save(tx, record.id, Hop(hop, time=tx.now))
    return run_store.load(hub, record.id)


def hand_off(caller: Caller, run_id: str, url: str) -> Run:
    """Move a run to the server at `url`. After a failure it is safe to repeat."""
    hub = caller.hub
    record = run_store.load(hub, run_id)
    if record[RUN].state == "handed_off":
        caller.callbacks.tell(f"Run {record.id} was handed off already. {record[RUN].last('reason')}")
        return record.view()
    _require_repeatable(hub, record.id)
    try:
        require_movable(record)
        with closing(open_transport(url, configured_token(hub.settings), hub.settings)) as server:
            _require_accepted(record, server.hello(SEND_SECONDS), server.url)
            hop = fence(hub, record.id, server.url)
            record = _wait_until_stopped(caller, record.id)
            _send(hub, server, record, hop)
    except TenfourError as error:
        raise _with_next_step(hub, record.id, error) from None
    finish(hub, caller.agent_id, record, server.url)
    return run_store.load(hub, record.id).view()


def _require_repeatable(hub: Hub, run_id: str) -> None:
    """Refuse to send a run again after so long that a server which ran it may have forgotten it."""
    with hub.read() as tx:
        if handoff_records.is_too_old_to_repeat(tx, hop := handoff_records.latest(tx, run_id)):
            raise Conflict(
                f"Run {run_id} was sent to {hop.url} over {handoff_records.REPEAT_DAYS} days ago, and may "
                "have run there. Check that. If it did not, start it afresh, or use "
                f"`tenfour replay fork {run_id}`."
            )


def _require_accepted(record: RunRecord, hello: dict[str, Any], url: str) -> None:
    """Check that the server would take the run, before the run is stopped."""
    if flow_graph.digest_of(record.flow) not in (each["digest"] for each in hello["flows"]):
        raise Refused(
            f"{url} does not offer you {record.flow.label} as this run has it. "
            "Serve the same files there, and name the flow in the token."
        )
    if not hello["handoff"]:
        raise Refused(NOT_GRANTED)


def _wait_until_stopped(caller: Caller, run_id: str) -> RunRecord:
    if not run_store.wait_until_stopped(caller.hub, run_id, STOP_SECONDS, caller.interrupt):
        raise TimedOut(f"The process that drives run {run_id} did not stop. End it, and try again.")
    record = run_store.load(caller.hub, run_id)
    require_movable(record)  # It may have just completed.
    _kill_leftovers(caller.hub, record)
    return record


def _send(hub: Hub, server: Transport, record: RunRecord, hop: int) -> None:
    params = {
        "run": record.id,
        "hop": hop,
        "flow": record.flow.label,
        "digest": flow_graph.digest_of(record.flow),
        "record": pack(hub, record),
    }
    count_sending(hub, record.id, hop, server.url, change=+1)
    try:
        server.call("run_adopt", params, SEND_SECONDS)
    except (Invalid, Refused, Busy):
        count_sending(hub, record.id, hop, server.url, change=-1)
        raise


def _with_next_step(hub: Hub, run_id: str, error: TenfourError) -> TenfourError:
    """Lift the fence if that is safe, and add to the error what the user should do next."""
    if not lift_fence(hub, run_id):
        next_step = f"Run {run_id} may have got there, so it stays fenced here. Repeat this command."
    elif run_store.load(hub, run_id)[RUN].state in ("interrupted", "queued"):
        next_step = f"To go on here: tenfour run --resume {run_id}"
    else:
        return error
    error.args = (f"{error}\n{next_step}",)
    return error
