"""A run as a stream: its entries, and what its models wrote between them. It is all on disk."""

import re
from typing import Any

from tenfour.core.records import moment
from tenfour.errors import Invalid
from tenfour.flows import runs
from tenfour.flows.context import Context
from tenfour.flows.record import HIDDEN
from tenfour.flows.results import RunEvent, RunEvents
from tenfour.store.database import Transaction

PAGE_EVENTS = 500
PAGE_BYTES = 1 << 20


def after(tx: Transaction, run_id: str, last_id: str | None) -> RunEvents:
    """An event's id is the numbers of the latest entry and token up to it, such as `12.340`."""
    if not (numbers := re.fullmatch(r"([0-9]{1,18})\.([0-9]{1,18})", last_id or "0.0")):
        raise Invalid(f"{last_id!r:.40} is not the id of an event. Give the last one that you got, or none.")
    entry, token = map(int, numbers.groups())
    row, is_driven = runs.row_of(tx, run_id)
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
            data, length = runs.data_of(tx, entry)
            size += length
        kind = f"{'step' if step else 'run'}.{'started' if said == 'running' else said}"
        events.append(
            RunEvent(
                id=f"{entry}.{token}",
                type="model.token" if number else kind,
                step=step or None,
                time=moment(time),
                text=said if number else None,
                output=data.get("output"),
                reason=data.get("error") or data.get("reason"),
                masked=data.get(HIDDEN),
            )
        )
        if size > PAGE_BYTES:
            break
    return RunEvents(events, more=is_driven or len(events) < len(rows))


class Scribe:
    """Keeps a model's tokens, if another program may be following the run."""

    def __init__(self, context: Context) -> None:
        self._context, self._unsure = context, ""
        with context.around.hub.read() as tx:
            self._row = tx.value(
                "SELECT run FROM served_runs JOIN runs ON run = seq WHERE id = ?", context.run_id
            )

    def write(self, text: str) -> None:
        """A secret may come in pieces, so what could be the start of one is held back."""
        if self._row:
            sure, self._unsure = self._context.secrets.hidden_so_far(self._unsure + text)
            self._keep(sure)

    def finish(self) -> None:
        self._keep(self._context.secrets.hidden_in_error(self._unsure))

    def _keep(self, text: str) -> None:
        if not text or self._context.stopped.is_set():
            return
        with self._context.around.hub.write(durable=False) as tx:
            tx.run(
                """INSERT INTO run_tokens
                   SELECT NULL, ?1, max(seq), ?2, ?3, ?4 FROM run_entries WHERE run = ?1""",
                *(self._row, tx.now, self._context.path, text.encode(errors="replace").decode()),
            )
            tx.rings.add(runs.TOPIC)
