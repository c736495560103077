"""Moving a run to another home. It is fenced before it is sent, and only a sure refusal lifts the fence.

So a crash can leave a run with nobody driving it, until the hand-off is repeated, but never with two.

What a local caller does with other runtimes: give them steps, run their flows, and hand them runs.
"""

import base64
import json
import zlib
from contextlib import closing, suppress
from pathlib import Path
from typing import TYPE_CHECKING, Any

from tenfour.config import limits
from tenfour.core.agents import identity
from tenfour.core.caller import Caller
from tenfour.core.hub import Hub
from tenfour.core.mail import messages
from tenfour.core.requests import lifecycle
from tenfour.crews import base_commit
from tenfour.errors import Busy, Conflict, Invalid, Refused, TenfourError, TimedOut
from tenfour.flows.definition import flow_graph
from tenfour.flows.definition.flow_graph import Flow, definitions_of
from tenfour.flows.replay import exports, verification
from tenfour.flows.results import Run
from tenfour.flows.runs import budget, once_steps, run_store
from tenfour.flows.runs.run_record import RUN, RunEntry, RunRecord
from tenfour.flows.runs.run_store import RunWriter
from tenfour.flows.steps import step_context
from tenfour.remote.client_transports import configured_token
from tenfour.store.database import Transaction

if TYPE_CHECKING:
    from tenfour.remote.client_transports import Transport


NOT_GRANTED = "This token may hand over no run. Make one with `tenfour token create --handoff`."
_LATEST = "SELECT hop, url, sent FROM handoffs WHERE run = ? ORDER BY hop DESC LIMIT 1"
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
"""Of a record's head. Its definitions and its folder are always the receiver's own."""


def require_movable(record: RunRecord) -> None:
    if record[RUN].state == "completed":
        raise Conflict(f"Run {record.id} is completed, so there is nothing to hand off.")
    if "base" in record.head or base_commit.makes_commits(record.flow):
        raise Refused(f"Run {record.id} makes commits in the repository where it began. Let it finish there.")


def fence(hub: Hub, run_id: str, url: str) -> int:
    """Returns the number of this hop, which a repeat of the hand-off keeps."""
    with hub.write() as tx:
        hop, earlier, sent = tx.one(_LATEST, run_id) or (0, None, 0)
        if earlier and sent and earlier != url:
            raise Conflict(f"Run {run_id} may be at {earlier} already. Hand it off there again, to be sure.")
        hop += earlier is None
        tx.run(
            "INSERT OR REPLACE INTO handoffs VALUES (?, ?, ?, ?)", run_id, hop, url, sent if earlier else 0
        )
        tx.run("DELETE FROM errands WHERE run = (SELECT seq FROM runs WHERE id = ?)", run_id)
        tx.notify(run_store.CONTROL_TOPIC)
    return int(hop)


def lift_fence(hub: Hub, run_id: str) -> bool:
    """Unless the other end may have it. Returns whether the run is this home's again."""
    with hub.write() as tx:
        tx.run("DELETE FROM handoffs WHERE run = ? AND url IS NOT NULL AND NOT sent", run_id)
        return not run_store.handoff_url(tx, run_id)


def count_sending(hub: Hub, run_id: str, hop: int, url: str, change: int) -> None:
    """+1 before each sending, and -1 after its sure refusal. It is a count, since two commands may race."""
    with hub.write() as tx:
        query = "UPDATE handoffs SET sent = sent + ? WHERE run = ? AND hop = ? AND url = ?"
        if not tx.run(query, change, run_id, hop, url):
            raise Conflict(f"Another command changed the hand-off of run {run_id}. Try again.")


def end_leftovers(hub: Hub, record: RunRecord) -> None:
    """What a killed driver left running. Once it is sent, they could be a receiver's on this machine."""
    with hub.read() as tx:
        was_sent = (tx.one(_LATEST, record.id) or (0, None, 0))[2]
    if not was_sent:
        step_context.kill_leftovers(record)


def pack(hub: Hub, record: RunRecord) -> str:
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
    with hub.write() as tx:
        if run_store.handoff_url(tx, record.id):  # It may have come back already.
            RunWriter.end(hub, tx, agent_id, record.id, "handed_off", {"reason": f"It went to {url}."})
        for history in record.paths.values():  # The other home asks its own agents.
            if history.state == "interrupted" and (asked := (history.last("details") or {}).get("request")):
                for header in messages.headers(tx, "id = ?", asked):
                    with suppress(TenfourError):  # It has ended.
                        lifecycle.cancel(tx, header)


def has_arrived(tx: Transaction, run_id: str, hop: int) -> bool:
    return bool(tx.value("SELECT 1 FROM handoffs WHERE run = ? AND hop = ? AND url IS NULL", run_id, hop))


def unpack(run_id: str, text: str, flow: Flow, folder: Path) -> RunRecord:
    try:
        data = zlib.decompressobj().decompress(base64.b64decode(text), limits.EXPORT_BYTES)
        entries = json.loads(data, parse_constant=int)
        head = _sent_head(entries[0]["data"])
        entries[0]["data"] = head | {"definitions": definitions_of(flow), "folder": str(folder)}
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
    with hub.write() as tx:
        known, url, _ = tx.one(_LATEST, record.id) or (0, None, 0)
        label = tx.value("SELECT flow FROM runs WHERE id = ?", record.id)
        if hop <= known or (label and (url is None or label != record.flow.label)):
            raise Conflict(f"This home has run {record.id} already. Hand it to another.")
        tx.run("DELETE FROM runs WHERE id = ?", record.id)  # What it was when it left.
        # Interrupted, whatever it was, so that the next server takes it up if this one dies now.
        again = [RunEntry(tx.now, RUN, state, {}) for state in ("running", "interrupted")]
        entries = record.entries + again * (record[RUN].state != "interrupted")
        RunWriter.create(hub, tx, identity.register(tx, agent), record.id, record.flow.label, entries)
        budget.carry_over(tx, record)
        tx.run("INSERT INTO served_runs VALUES (?, ?, NULL, 1)", run_store.locate(tx, record.id)[0], agent)
        tx.run("INSERT INTO handoffs VALUES (?, ?, NULL, 0)", record.id, hop)
    return run_store.load(hub, record.id)


STOP_SECONDS = 60
SEND_SECONDS = 120


def hand_off(caller: Caller, run_id: str, url: str) -> Run:
    from tenfour.remote import client_transports

    hub = caller.hub
    record = run_store.load(hub, run_id)
    if record[RUN].state == "handed_off":
        caller.tell(f"Run {record.id} was handed off already. {record[RUN].last('reason')}")
        return record.view()
    try:
        require_movable(record)
        with closing(
            client_transports.open_transport(url, configured_token(hub.settings), hub.settings)
        ) as line:
            _require_accepted(
                record, line.call("hello", {"protocol": client_transports.PROTOCOL}, SEND_SECONDS), line.url
            )
            hop = fence(hub, record.id, line.url)
            record = _wait_until_stopped(caller, record.id)
            _send(hub, line, record, hop)
    except TenfourError as error:
        raise _with_next_step(hub, record.id, error) from None
    finish(hub, caller.agent_id, record, line.url)
    return run_store.load(hub, record.id).view()


def _require_accepted(record: RunRecord, hello: dict[str, Any], url: str) -> None:
    """Before the run is disturbed."""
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
    end_leftovers(caller.hub, record)
    return record


def _send(hub: Hub, line: "Transport", record: RunRecord, hop: int) -> None:
    params = {
        "run": record.id,
        "hop": hop,
        "flow": record.flow.label,
        "digest": flow_graph.digest_of(record.flow),
        "record": pack(hub, record),
    }
    count_sending(hub, record.id, hop, line.url, +1)
    try:
        line.call("run_adopt", params, SEND_SECONDS)
    except (Invalid, Refused, Busy):
        count_sending(hub, record.id, hop, line.url, -1)
        raise


def _with_next_step(hub: Hub, run_id: str, error: TenfourError) -> TenfourError:
    if not lift_fence(hub, run_id):
        outlook = f"Run {run_id} may have got there, so it stays fenced here. Repeat this command."
    elif run_store.load(hub, run_id)[RUN].state in ("interrupted", "queued"):
        outlook = f"To go on here: tenfour run --resume {run_id}"
    else:
        return error
    error.args = (f"{error}\n{outlook}",)
    return error
