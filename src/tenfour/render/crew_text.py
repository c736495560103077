"""Plans and crews as text. Any of it may come from a model, so all is sanitized."""

import shlex
from collections.abc import Iterable, Iterator

from tenfour.crews import plans
from tenfour.crews.crew_status import Crew, CrewPlan
from tenfour.flows.definition import flow_graph
from tenfour.flows.definition.flow_graph import Flow
from tenfour.flows.runs import budget
from tenfour.flows.runs.run_record import RUN, RunRecord
from tenfour.render.text import quoted, sanitize, table
from tenfour.structs import as_text

GOAL_CHARACTERS = 300


def format_plan(flow: Flow, warnings: Iterable[str]) -> str:
    """Format a plan for the user to approve. Goals are shortened, but every command is shown whole."""
    lines = [line for each in flow.family().values() for line in _flow(each)]
    return "\n".join([*lines, *(f"\nWarning: {sanitize(each)}" for each in warnings)])


def format_new_plan(made: CrewPlan, file: str | None) -> str:
    command = f"tenfour crew work {shlex.quote(file)}" if file else "tenfour crew work"
    return f"{made.plan}\n\nIt is in {made.file}. Edit it as you like, and then: {command}"


def _flow(flow: Flow) -> Iterator[str]:
    most = flow_graph.parse_budget(flow.document.value.get("budget", {}))
    yield sanitize(f"Plan {flow.label}, with {_amounts(most) or 'no budget'}:")
    if file := flow_graph.python_file(flow):
        yield sanitize(f"  runs the Python file {file}")
    for step in flow.document.value["steps"]:
        yield f"\n  {step['id']}"
        for key, value in step.items():
            if key == "goal":
                value = value.replace(plans.SHARED, "").strip()
                if len(value) > GOAL_CHARACTERS:
                    value = f"{value[:GOAL_CHARACTERS]} [...]"
            elif key in ("files", "depends_on") and isinstance(value, list):
                value = ", ".join(value) or "none"
            if key != "id":
                yield f"    {key + ':':<12}{quoted(as_text(value))}"


def _amounts(amounts: dict[str, float]) -> str:
    return ", ".join(budget.format_amount(part, amount) for part, amount in amounts.items())


def _tasks(found: Crew) -> list[str]:
    rows = [(t.id, t.state, t.agent or "", str(t.sent_back or ""), (t.commit or "")[:8]) for t in found.tasks]
    lines = [
        sanitize(f"Run {found.id} of {found.flow}: {found.state}"),
        table([("TASK", "STATE", "AGENT", "SENT BACK", "COMMIT"), *rows]),
    ]
    return lines + [f"{sanitize(task.id)}: {quoted(task.note)}" for task in found.tasks if task.note]


def format_status(found: Crew) -> str:
    spent = _amounts({part: amount for part, amount in found.spent.items() if amount})
    lines = [*_tasks(found), f"Spent: {spent or 'nothing'}. Budget: {_amounts(found.budget) or 'none'}."]
    lines += [
        sanitize(f"The unmerged work of {t.id} is on the branch {t.kept}.") for t in found.tasks if t.kept
    ]
    if found.state == "queued":
        lines.append("The background process goes on with it, and tells you how it ends.")
    elif found.flow.startswith(f"{plans.PLANNING}@"):  # Only `crew plan` can write down what comes of it.
        return "\n".join(lines)
    elif any(t.state == "blocked" and t.error_code != "budget_spent" for t in found.tasks):
        lines.append("Decide with `tenfour crew retry TASK` or `tenfour crew skip TASK`.")
    if found.state == "interrupted":
        lines.append(f"To go on: tenfour run --resume {found.id}")
    if found.branch:
        lines.append(f"To take the accepted work: git merge {found.branch}")
    return "\n".join(lines)


def format_report(found: Crew, record: RunRecord) -> str:
    """Format how a run stands, for the agent that left it to the background process."""
    lines = _tasks(found)
    if found.branch:
        lines.append(f"Accepted work is on the branch {found.branch}.")
    if found.state == "completed":
        return "\n".join([*lines, f"Result: {as_text(record[RUN].last('output'), 1)}"])
    done = {t.id: record[t.id].last("output") for t in found.tasks if t.state == "completed"}
    if (error := record[RUN].last("error")) and not any(task.note for task in found.tasks):
        lines.append(error)
    if done:
        lines.append(f"Results so far: {as_text(done, 1)}")
    return "\n".join(lines)
