"""What a run may spend, and has spent. Once a budget is spent no step starts, but none is interrupted."""

from tenfour.config import durations, limits
from tenfour.config.settings import Settings
from tenfour.core.agents import identity, spawns
from tenfour.core.hub import Hub
from tenfour.errors import Refused
from tenfour.flows.definition import flow_graph
from tenfour.flows.runs.run_record import RUN, FlowFailure, RunRecord
from tenfour.store.database import Transaction

TOOL_WINDOW = 3_600


def _declared(record: RunRecord) -> dict[str, float]:
    return flow_graph.parse_budget(record.plan["definitions"][RUN]["flow"].get("budget", {}))


def allowed(record: RunRecord) -> dict[str, float]:
    """Return the flow's budget, overridden by what was given when the run began or was resumed."""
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


def recent_tool_launches(tx: Transaction) -> int:
    """Return how many workers were launched in the last hour by runs that tools started."""
    query = "SELECT count(*) FROM spending WHERE by_tool AND launches AND time > ?"
    return int(tx.value(query, tx.now - TOOL_WINDOW))


def require_tool_allowance(tx: Transaction, settings: Settings) -> None:
    """Refuse a launch that the user did not ask for, once such launches have used up their hourly limit."""
    limit = settings["crew.tool_launches"]
    if recent_tool_launches(tx) + spawns.count_by_agents(tx, since=tx.now - TOOL_WINDOW) >= limit:
        raise Refused(
            f"Tools have launched {limits.counted(limit, 'worker')} within the hour, which is the limit. "
            "Do the work yourself, or ask the user to raise the setting crew.tool_launches."
        )


def require_depth(tx: Transaction, settings: Settings, agent_id: str) -> int:
    """Return the number of launches between an agent and the user. Refuse one that may launch no other."""
    depth = identity.launch_depth(tx, agent_id)
    if depth >= settings["crew.depth"]:
        raise Refused("Workers are nested as deep as the setting crew.depth allows. Do the work yourself.")
    return depth


def carry_over(tx: Transaction, record: RunRecord) -> None:
    """Count here too what a run spent in other homes."""
    used = flow_graph.parse_budget(record.head.get("spent", {}))
    _add(tx, record, launches=used.get("launches", 0), tokens=used.get("tokens", 0), cost=used.get("cost", 0))


def cap(record: RunRecord) -> None:
    """Limit the budget of a run from another home, whose sender may lower it but not raise it."""
    most = _declared(record)
    for entry in record[RUN].entries:
        if given := flow_graph.parse_budget(entry.data.get("budget", {})):
            entry.data["budget"] = {part: min(each, most.get(part, each)) for part, each in given.items()}


def _add(
    tx: Transaction,
    record: RunRecord,
    *,
    by_tool: bool = False,
    launches: float = 0,
    tokens: float = 0,
    cost: float = 0,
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

    def reload(self) -> None:
        """Take the budget of an edited flow."""
        self._allowed = allowed(self._record)

    def require(self) -> None:
        """Raise if the budget does not allow another step to start."""
        if self._allowed:
            with self._hub.read() as tx:
                self._require(tx, ("tokens", "cost", "time"))

    def _require(self, tx: Transaction, parts: tuple[str, ...]) -> None:
        used = spent(tx, self._record)
        for part in parts:
            if part in self._allowed and used[part] >= self._allowed[part]:
                raise FlowFailure(
                    f"The budget is spent ({format_amount(part, self._allowed[part])}). To go on, raise it: "
                    f"""tenfour run --resume {self._record.id} --budget '{{"{part}": MORE}}'""",
                    "budget_spent",
                )

    def spend_launch(self, tx: Transaction) -> None:
        """Count the launch of a worker, or raise if the budget does not allow another."""
        self._require(tx, flow_graph.BUDGET_PARTS)
        _add(tx, self._record, by_tool=self._is_by_tool, launches=1)

    def spend(self, tokens: float, cost: float = 0) -> None:
        with self._hub.write(durable=False) as tx:
            _add(tx, self._record, by_tool=self._is_by_tool, tokens=tokens, cost=cost)
