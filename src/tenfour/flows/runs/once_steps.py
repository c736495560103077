"""Whether a `once` step may have been started by a run other than the one that has reached it.

A run and its forks are one family, and the store notes each start in it. What the store knows is copied
into the head of a fork, and of a run that is handed off, so that it also reaches other homes.
"""

import hashlib
import json
import re
from typing import TYPE_CHECKING, Any, Literal, NamedTuple

from tenfour.flows.runs.run_record import RUN, RunRecord
from tenfour.store.database import Transaction

if TYPE_CHECKING:
    from tenfour.flows.definition.flow_graph import Flow

Gap = Literal["restored", "elsewhere"]
"""Why the store may not know of every start."""

_INDEX = re.compile(r"\[\d+]")


class PossibleStart(NamedTuple):
    """Why a `once` step may have been started already."""

    cause: Literal["started"] | Gap
    run: str = ""

    def __str__(self) -> str:
        return {
            "started": f"It is not started unasked, since run {self.run} has started it.",
            "restored": "It is not started unasked, since it may have run after this home's backup was made.",
            "elsewhere": "It is not started unasked, since it may have run in another home.",
        }[self.cause]


def applies(flow: "Flow", path: str) -> bool:
    """Say whether that step, one around it or one inside it is marked `once`."""
    steps = flow.steps_to(path)
    inside = steps[-1].flow.all_steps() if steps and steps[-1].flow else []
    return any(step.once for step in [*steps, *inside])


def keys_of(path: str, arguments: Any, *, is_remote: bool) -> list[str]:
    """Give the names under which a start is noted."""
    keys = [path]
    if is_remote:  # The worker may have started any step inside it.
        keys.append(f"{path}/")
    if _INDEX.search(path):  # A patch can move an item to another place in its list.
        digest = hashlib.sha256(json.dumps(arguments, sort_keys=True).encode()).hexdigest()
        keys.append(f"{_INDEX.sub('[]', path)} {digest[:32]}")
    return keys


def claim(tx: Transaction, record: RunRecord, keys: list[str], *, is_allowed: bool) -> PossibleStart | None:
    """Note that this run starts the step, unless it may have been started and the user has not allowed it."""
    family, path = _family(tx, record), keys[0]
    if not is_allowed:
        around = [path[: slash.end()] for slash in re.finditer("/", path)]
        other = tx.value(
            """SELECT run FROM once_starts
               WHERE family = ?1 AND run != ?2 AND step IN (SELECT value FROM json_each(?3))
               UNION ALL SELECT run FROM once_starts
               WHERE family = ?1 AND run != ?2 AND step >= ?4 || '/' AND step < ?4 || '0' LIMIT 1""",
            family,
            record.id,
            json.dumps(keys + around),
            path,
        )
        if other:
            return PossibleStart("started", other)
        if gap := _gap(tx, record):
            return PossibleStart(gap)
    note_starts(tx, family, dict.fromkeys(keys, record.id))
    return None


def note_starts(tx: Transaction, family: str, starts: dict[str, str]) -> None:
    for key, run_id in starts.items():
        tx.run("INSERT OR IGNORE INTO once_starts VALUES (?, ?, ?)", family, key, run_id)


def family_in(head: dict[str, Any], run_id: str) -> str:
    return str(head.get("family") or head.get("parent") or run_id)


def _family(tx: Transaction, record: RunRecord) -> str:
    stored = tx.value("SELECT family FROM runs WHERE id = ?", record.id)
    return str(stored or family_in(record.head, record.id))


def _gap(tx: Transaction, record: RunRecord) -> Gap | None:
    if inherited := record.head.get("once_gap"):
        return "restored" if inherited == "restored" else "elsewhere"
    if tx.value("SELECT 1 FROM restored_runs JOIN runs ON run = seq WHERE id = ?", record.id):
        return "restored"
    is_relative_away = tx.value(
        """SELECT 1 FROM runs WHERE family = ? AND id != ?
           AND (SELECT url FROM handoffs WHERE run = runs.id ORDER BY hop DESC LIMIT 1) IS NOT NULL""",
        _family(tx, record),
        record.id,
    )
    return "elsewhere" if is_relative_away else None


def for_handoff(tx: Transaction, record: RunRecord) -> dict[str, Any]:
    """Give what the head of a run must hold in another home."""
    family = _family(tx, record)
    rows = tx.all("SELECT step, run FROM once_starts WHERE family = ? AND run != ?", family, record.id)
    starts = record.head.get("once_starts", {}) | {key: run_id for key, run_id in rows}  # noqa: C416
    return {"family": family, "once_starts": starts, "once_gap": _gap(tx, record)}


def for_fork(tx: Transaction, parent: RunRecord, flow: "Flow", *, is_handed_off: bool) -> dict[str, Any]:
    """Give what the head of a fork must hold."""
    head = for_handoff(tx, parent)
    for path, history in parent.paths.items():
        is_work = path != RUN and history.count("running") and not parent.children.get(path)
        if is_work and (history.at_start("once") or applies(flow, path)):
            for key in keys_of(
                path, history.at_start("arguments"), is_remote=bool(history.at_start("remote"))
            ):
                head["once_starts"].setdefault(key, parent.id)
    is_here = tx.value("SELECT 1 FROM runs WHERE id = ?", parent.id)
    may_have_gone_on = not is_here and parent[RUN].state not in ("completed", "failed")
    if is_handed_off or may_have_gone_on:
        head["once_gap"] = "elsewhere"
    return head
