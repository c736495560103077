"""Plans and crews as text. Any of it may come from a model, so all is sanitized."""

import shlex
from collections.abc import Collection, Iterable, Iterator
from typing import Any

from tenfour.crews import plans, prompts
from tenfour.crews.branches import checkout_watch, kept_files
from tenfour.crews.crew_status import Crew, CrewPlan, CrewTask
from tenfour.flows.definition import flow_graph
from tenfour.flows.definition.flow_graph import Flow
from tenfour.flows.definition.templates import is_template
from tenfour.flows.runs import budget
from tenfour.flows.runs.run_record import RUN, RunRecord
from tenfour.render.text import quoted, sanitize, table
from tenfour.structs import as_text

GOAL_CHARACTERS = 300


def format_plan(
    flow: Flow, warnings: Iterable[str], workers: Collection[str], *, whole_goals: bool = False
) -> str:
    """Format a plan for the user to approve. Goals are shortened, but every command is shown whole.

    `workers` has the names that mean a worker to launch. `whole_goals` is for a plan with no file to read.
    """
    lines = [line for each in flow.family().values() for line in _flow(each, workers, whole_goals)]
    return "\n".join([*lines, *(f"\nWarning: {sanitize(each)}" for each in warnings)])


def format_edits(file: str, edits: Iterable[str]) -> str:
    return sanitize("\n  ".join([f"{file} has been edited:", *edits]))


def format_new_plan(made: CrewPlan, file: str | None) -> str:
    command = f"tenfour crew work {shlex.quote(file)}" if file else "tenfour crew work"
    return f"{made.plan}\n\nIt is in {made.file}. Edit it as you like, and then: {command}"


def _flow(flow: Flow, workers: Collection[str], whole_goals: bool) -> Iterator[str]:
    most = flow_graph.parse_budget(flow.document.value.get("budget", {}))
    yield sanitize(f"Plan {flow.label}, with {_amounts(most) or 'no budget'}:")
    if file := flow_graph.python_file(flow):
        yield sanitize(f"  runs the Python file {file}")
    if setup := flow.document.value.get("setup"):
        yield f"  runs in each worktree: {quoted(setup)}"
    if copied := flow.document.value.get("copy"):
        yield f"  copies into each worktree: {quoted(', '.join(copied))}"
    if flow.document.value.get("allow_failing_checks"):
        yield "  starts even if a check cannot run or already fails"
    for step in flow.document.value["steps"]:
        yield from _step(step, workers, whole_goals)


def _step(step: dict[str, Any], workers: Collection[str], whole_goals: bool) -> Iterator[str]:
    yield f"\n  {step['id']}"
    for key, value in step.items():
        if key == "goal" and not whole_goals:
            value = value.replace(plans.SHARED, "").strip()
            if len(value) > GOAL_CHARACTERS:
                value = f"{value[:GOAL_CHARACTERS]} [...]"
        elif key in ("files", "depends_on") and isinstance(value, list):
            value = ", ".join(value) or "none"
        if key != "id":
            yield f"    {key + ':':<12}{quoted(as_text(value))}"
    agent = step.get("agent", "")
    if (agent.lower() in workers or is_template(agent)) and (permitted := _permissions(step)):
        yield f"    permission: to {permitted}, without asking"


def _permissions(step: dict[str, Any]) -> str:
    granted = {"files": "edit files in its own worktree", "check": "run its check"}
    return " and ".join(words for key, words in granted.items() if step.get(key))


def _amounts(amounts: dict[str, float]) -> str:
    return ", ".join(budget.format_amount(part, amount) for part, amount in amounts.items())


def _row(task: CrewTask) -> tuple[str, ...]:
    state = "stuck" if task.stuck else task.state
    agents = f"{task.agent}, reviewed by {task.reviewer}" if task.reviewer else task.agent or ""
    return task.id, state, agents, str(task.sent_back or ""), (task.commit or "")[:8]


def _tasks(found: Crew) -> list[str]:
    rows = [_row(task) for task in found.tasks]
    lines = [
        sanitize(f"Run {found.id} of {found.flow}: {found.state}"),
        table([("TASK", "STATE", "AGENT", "SENT BACK", "COMMIT"), *rows]),
    ]
    lines += [
        sanitize(f"{task.id} is unverified: {prompts.UNVERIFIED.get(task.unverified, task.unverified)}")
        for task in found.tasks
        if task.unverified
    ]
    for task in found.tasks:
        if task.kept_files:
            lines.append(sanitize(kept_files.describe(task.id, task.kept_files)))
        if task.checkout_changes:
            lines.append(sanitize(checkout_watch.describe(task.id, task.checkout_changes)))
    if found.pull_request:
        lines.append(sanitize(f"The pull request is {found.pull_request}"))
    if found.pull_request_error:
        lines.append(f"No pull request was opened. {quoted(found.pull_request_error)}")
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
    if any(task.stuck for task in found.tasks):
        lines.append(
            f"To launch a stuck worker again: tenfour crew stop {found.id}; tenfour run --resume {found.id}"
        )
    states = {task.state for task in found.tasks}
    if found.state == "interrupted" or (
        found.state == "failed" and "pending" in states and "blocked" not in states
    ):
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
