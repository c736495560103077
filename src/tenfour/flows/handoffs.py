"""Moving a run to another home. It is fenced before it is sent, and only a sure refusal lifts the fence.

So a crash can leave a run with nobody driving it, until the hand-off is repeated, but never with two.
"""

import base64
import json
import zlib
from contextlib import suppress
from pathlib import Path
from typing import Any

from tenfour.core import agents, limits, messages, requests
from tenfour.core.hub import Hub
from tenfour.errors import Conflict, Invalid, Refused, TenfourError
from tenfour.flows import audit, budget, once, portable, processes, runs
from tenfour.flows.crews import sites
from tenfour.flows.definitions import Flow
from tenfour.flows.record import RUN, Entry, Record, definitions_of
from tenfour.flows.runs import Journal
from tenfour.store.database import Transaction

NOT_GRANTED = "This token may hand over no run. Make one with `tenfour token create --handoff`."
_LATEST = "SELECT hop, url, sent FROM handoffs WHERE run = ? ORDER BY hop DESC LIMIT 1"
_TRAVELS = (
    *("input", "masks", "parent", "at", "warnings", "depth", "by_tool", "budget", "spent"),
    *("family", "once_starts", "once_gap"),
)
"""Of a record's head. Its definitions and its folder are always the receiver's own."""


def require_movable(record: Record) -> None:
    if record[RUN].state == "completed":
        raise Conflict(f"Run {record.id} is completed, so there is nothing to hand off.")
    if "base" in record.head or sites.makes_commits(record.flow):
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
        tx.rings.add(runs.ORDERS)
    return int(hop)


def lift(hub: Hub, run_id: str) -> bool:
    """Unless the other end may have it. Returns whether the run is this home's again."""
    with hub.write() as tx:
        tx.run("DELETE FROM handoffs WHERE run = ? AND url IS NOT NULL AND NOT sent", run_id)
        return not runs.destination(tx, run_id)


def note_sending(hub: Hub, run_id: str, hop: int, url: str, change: int) -> None:
    """+1 before each sending, and -1 after its sure refusal. It is a count, since two commands may race."""
    with hub.write() as tx:
        query = "UPDATE handoffs SET sent = sent + ? WHERE run = ? AND hop = ? AND url = ?"
        if not tx.run(query, change, run_id, hop, url):
            raise Conflict(f"Another command changed the hand-off of run {run_id}. Try again.")


def end_leftovers(hub: Hub, record: Record) -> None:
    """What a killed driver left running. Once it is sent, they could be a receiver's on this machine."""
    with hub.read() as tx:
        was_sent = (tx.one(_LATEST, record.id) or (0, None, 0))[2]
    if not was_sent:
        processes.end_leftovers(record)


def packed(hub: Hub, record: Record) -> str:
    first, *rest = record.entries
    with hub.read() as tx:
        head = _travelling(first.data) | {"spent": budget.spent(tx, record)} | once.for_handoff(tx, record)
    text = json.dumps([entry._asdict() for entry in [first._replace(data=head), *rest]])
    return base64.b64encode(zlib.compress(text.encode())).decode()


def _travelling(head: dict[str, Any]) -> dict[str, Any]:
    return {key: value for key, value in head.items() if key in _TRAVELS}


def conclude(hub: Hub, agent_id: str, record: Record, url: str) -> None:
    with hub.write() as tx:
        if runs.destination(tx, record.id):  # It may have come back already.
            Journal.end(hub, tx, agent_id, record.id, "handed_off", {"reason": f"It went to {url}."})
        for history in record.paths.values():  # The other home asks its own agents.
            if history.state == "interrupted" and (asked := (history.last("details") or {}).get("request")):
                for header in messages.headers(tx, "id = ?", asked):
                    with suppress(TenfourError):  # It has ended.
                        requests.cancel(tx, header)


def has_come(tx: Transaction, run_id: str, hop: int) -> bool:
    return bool(tx.value("SELECT 1 FROM handoffs WHERE run = ? AND hop = ? AND url IS NULL", run_id, hop))


def unpacked(run_id: str, text: str, flow: Flow, folder: Path) -> Record:
    try:
        data = zlib.decompressobj().decompress(base64.b64decode(text), limits.EXPORT_BYTES)
        entries = json.loads(data, parse_constant=int)
        head = _travelling(entries[0]["data"])
        entries[0]["data"] = head | {"definitions": definitions_of(flow), "folder": str(folder)}
    except (ValueError, zlib.error, LookupError, TypeError, AttributeError, RecursionError):
        raise Invalid("That is not a record. Send one with `tenfour handoff`.") from None
    record = portable.checked({"id": run_id, "entries": entries}, "The record")
    require_movable(record)
    if record[RUN].state not in ("interrupted", "failed", "waiting", "queued"):
        raise Invalid(f"The run is {record[RUN].state}, so there is nothing to go on with.")
    try:
        audit.verify(record, flow)
    except TenfourError as error:
        raise Invalid(f"The record does not follow from {flow.label}. {error}") from None
    budget.cap(record)
    return record


def adopt(hub: Hub, agent: str, record: Record, hop: int) -> Record:
    with hub.write() as tx:
        known, url, _ = tx.one(_LATEST, record.id) or (0, None, 0)
        label = tx.value("SELECT flow FROM runs WHERE id = ?", record.id)
        if hop <= known or (label and (url is None or label != record.flow.label)):
            raise Conflict(f"This home has run {record.id} already. Hand it to another.")
        tx.run("DELETE FROM runs WHERE id = ?", record.id)  # What it was when it left.
        # Interrupted, whatever it was, so that the next server takes it up if this one dies now.
        again = [Entry(tx.now, RUN, state, {}) for state in ("running", "interrupted")]
        entries = record.entries + again * (record[RUN].state != "interrupted")
        Journal.create(hub, tx, agents.register(tx, agent), record.id, record.flow.label, entries)
        budget.carry_over(tx, record)
        tx.run("INSERT INTO served_runs VALUES (?, ?, NULL, 1)", runs.row_of(tx, record.id)[0], agent)
        tx.run("INSERT INTO handoffs VALUES (?, ?, NULL, 0)", record.id, hop)
    return runs.load(hub, record.id)
