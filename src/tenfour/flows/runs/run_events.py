"""A run as a stream: its entries, and what its models wrote between them. It is all on disk."""

import re
from typing import Any

from tenfour.core.common.records import to_datetime
from tenfour.errors import Invalid
from tenfour.flows.results import RunEvent, RunEvents
from tenfour.flows.runs import run_store
from tenfour.flows.runs.run_record import MASKED_SECRETS
from tenfour.store.database import Transaction

PAGE_EVENTS = 500
PAGE_BYTES = 1 << 20


def after(tx: Transaction, run_id: str, last_id: str | None) -> RunEvents:
    """Return a page of events. An id holds the numbers of the latest entry and token, as in `12.340`."""
    if not (numbers := re.fullmatch(r"([0-9]{1,18})\.([0-9]{1,18})", last_id or "0.0")):
        raise Invalid(f"{last_id!r:.40} is not the id of an event. Give the last one that you got, or none.")
    entry, token = map(int, numbers.groups())
    row, is_driven = run_store.locate(tx, run_id)
    later = "WHERE run = ? AND seq > ? ORDER BY seq LIMIT +?"
    rows = sorted(
        tx.all(f"SELECT seq, 0, time, step, state FROM run_entries {later}", row, entry, PAGE_EVENTS + 1)
        + tx.all(f"SELECT entry, seq, time, step, text FROM run_tokens {later}", row, token, PAGE_EVENTS + 1)
    )
    events: list[RunEvent] = []
    size = 0
    for entry, number, time, step, said in rows[:PAGE_EVENTS]:
        token = number or token
        data: dict[str, Any] = {}
        if not number and said != "running":
            data, length = run_store.entry_data(tx, entry)
            size += length
        kind = f"{'step' if step else 'run'}.{'started' if said == 'running' else said}"
        events.append(
            RunEvent(
                id=f"{entry}.{token}",
                type="model.token" if number else kind,
                step=step or None,
                time=to_datetime(time),
                text=said if number else None,
                output=data.get("output"),
                reason=data.get("error") or data.get("reason"),
                masked=data.get(MASKED_SECRETS),
            )
        )
        if size > PAGE_BYTES:
            break
    return RunEvents(events, more=is_driven or len(events) < len(rows))
