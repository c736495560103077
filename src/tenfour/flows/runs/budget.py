"""What a run may spend. A spent budget starts nothing new, and interrupts nothing."""

from tenfour.config import durations
from tenfour.core.hub import Hub
from tenfour.errors import Refused
from tenfour.flows.definition import grammar
from tenfour.flows.runs.run_record import RUN, RunRecord
from tenfour.store.database import Transaction

TOOL_WINDOW = 3_600
BUDGET_SPENT = "The budget is spent"


def _declared(record: RunRecord) -> dict[str, float]:
    return grammar.parse_budget(record.head["definitions"][RUN]["flow"].get("budget", {}))


def allowed(record: RunRecord) -> dict[str, float]:
    """The flow's, under whatever was set when the run began or went on."""
    found = _declared(record)
    for entry in list(record[RUN].entries):
        found |= entry.data.get("budget", {})
    return found


def spent(tx: Transaction, record: RunRecord) -> dict[str, float]:
    [(launches, tokens, cost)] = tx.all(
        """SELECT total(launches), total(tokens), total(cost) FROM spending
           WHERE run = (SELECT seq FROM runs WHERE id = ?)""",
        record.id,
    )
    spans = ((start.time, tx.now if end is start else end.time) for start, end in record[RUN].attempts())
    time = sum(end - start for start, end in spans)
    return {"launches": int(launches), "tokens": int(tokens), "cost": round(cost, 6), "time": round(time, 1)}


def carry_over(tx: Transaction, record: RunRecord) -> None:
    """What a run spent in other homes counts here too."""
    used = grammar.parse_budget(record.head.get("spent", {}))
    _add(tx, record, False, *(used.get(part, 0) for part in ("launches", "tokens", "cost")))


def cap(record: RunRecord) -> None:
    """For a run from another home, whose sender may lower the flow's budget and not raise it."""
    most = _declared(record)
    for entry in record[RUN].entries:
        if given := grammar.parse_budget(entry.data.get("budget", {})):
            entry.data["budget"] = {part: min(each, most.get(part, each)) for part, each in given.items()}


def _add(
    tx: Transaction, record: RunRecord, by_tool: bool, launches: float, tokens: float, cost: float
) -> None:
    tx.run(
        "INSERT INTO spending SELECT seq, ?, ?, ?, ?, ? FROM runs WHERE id = ?",
        tx.now,
        by_tool,
        int(launches),
        int(tokens),
        cost,
        record.id,
    )


def format_amount(part: str, amount: float) -> str:
    if part == "time":
        return durations.approximate(amount)
    unit = {"launches": "launch", "tokens": "token"}.get(part) if amount == 1 else part
    return f"${amount:,.2f}" if part == "cost" else f"{amount:,.0f} {unit}"


class Budget:
    def __init__(self, hub: Hub, record: RunRecord) -> None:
        self._hub, self._record = hub, record
        self._allowed = allowed(record)
        self._is_by_tool = bool(record.head.get("by_tool"))

    def require(self) -> None:
        """Before any step."""
        if self._allowed:
            with self._hub.read() as tx:
                self._require(tx, grammar.BUDGET_PARTS[1:])

    def _require(self, tx: Transaction, parts: tuple[str, ...]) -> None:
        used = spent(tx, self._record)
        for part in parts:
            if part in self._allowed and used[part] >= self._allowed[part]:
                raise Refused(
                    f"{BUDGET_SPENT} ({format_amount(part, self._allowed[part])}). To go on, raise it: "
                    f"""tenfour run --resume {self._record.id} --budget '{{"{part}": MORE}}'"""
                )

    def spend_launch(self) -> None:
        with self._hub.write() as tx:
            self._require(tx, grammar.BUDGET_PARTS)
            most = self._hub.settings["crew.tool_launches"]
            recent = "SELECT count(*) FROM spending WHERE by_tool AND launches AND time > ?"
            if self._is_by_tool and tx.value(recent, tx.now - TOOL_WINDOW) >= most:
                raise Refused(
                    f"Tools have launched {most} workers within the hour, which is the limit. Do the work "
                    "yourself, or ask the person to raise the setting crew.tool_launches."
                )
            _add(tx, self._record, self._is_by_tool, 1, 0, 0)

    def spend(self, tokens: float, cost: float = 0) -> None:
        with self._hub.write(durable=False) as tx:
            _add(tx, self._record, self._is_by_tool, 0, tokens, cost)
