"""How a crew's run stands, task by task."""

from tenfour.core import background, checkout
from tenfour.core.hub import Hub
from tenfour.core.records import moment
from tenfour.flows import budget
from tenfour.flows.crews import sites, workshop
from tenfour.flows.record import RUN, History, Record
from tenfour.flows.results import Crew, CrewTask


def of(hub: Hub, record: Record) -> Crew:
    shop = sites.of(hub, record)
    branches = shop.branches() if shop and checkout.is_git(shop.root) else set()  # It may be gone.
    with hub.read() as tx:
        spent = budget.spent(tx, record)
        has_errand = tx.value("SELECT 1 FROM errands JOIN runs ON seq = run WHERE runs.id = ?", record.id)
        is_served = background.pid(tx) or background.is_starting(tx)
    state = record[RUN].state
    if has_errand and state not in ("running", "completed"):
        state = "queued" if is_served else "interrupted"
    return Crew(
        id=record.id,
        flow=record.flow.label,
        state=state,
        time=moment(record.entries[0].time),
        parent=record.head.get("parent"),
        branch=shop.branch if shop and shop.branch in branches else None,
        budget=budget.allowed(record),
        spent=spent,
        tasks=[
            _task(path, record[path], {f"tenfour/{workshop.name_for(record.id, path)}"} & branches)
            for path in record.listing()
        ],
    )


def _task(path: str, history: History, kept: set[str]) -> CrewTask:
    details = [each.data.get("details", each.data) for each in reversed(history.entries)]
    return CrewTask(
        id=path,
        state="blocked" if history.state == "failed" else history.state,
        agent=next((each["agent"] for each in details if each.get("agent")), None)
        or (history.begun("arguments") or {}).get("agent")
        if history.begun("uses") == "goal"
        else None,
        sent_back=history.count("reworking"),
        commit=(history.last("details") or {}).get("commit"),
        kept=next(iter(kept), None),
        note=history.last("error") or history.last("feedback") or history.last("reason"),
    )
