"""A crew's plans: making one, where it is kept, and how an edited one differs from the one that is running.

Planning is itself a goal. Its check is `tenfour _check-plan`, so a plan's faults go back to the planner as
those of any check do.

Each project has a folder of numbered plans under the home, so planning leaves the repository as it is and
never replaces a plan that a run may still need.
"""

import io
import os
import sys
from collections.abc import Iterator, Mapping
from pathlib import Path
from typing import Any

from ruamel.yaml import YAML
from ruamel.yaml.scalarstring import LiteralScalarString

from tenfour.config import home as homes
from tenfour.core.files import paths, patterns
from tenfour.core.projects import project_lookup
from tenfour.crews import prompts
from tenfour.errors import Invalid, NotFound
from tenfour.flows.definition import documents, flow_graph
from tenfour.flows.definition.documents import Document
from tenfour.flows.definition.flow_graph import Flow, Step
from tenfour.flows.definition.templates import literal
from tenfour.flows.runs.run_record import ACTIVE_STATES, RunRecord
from tenfour.flows.values import JsonSchema
from tenfour.git import checkout
from tenfour.store.database import Store
from tenfour.system import programs
from tenfour.workers.launching import Worker

PLANNING = "crew-plan"
_PLAN_CHECK = [*programs.PYTHON, "-m", "tenfour", "_check-plan"]
MAX_TASKS = 50
ATTEMPTS = 3

_TEXT = {"type": "string", "pattern": r"\S"}
_TEXTS = {"type": "array", "items": _TEXT}
SHARED = """

This is one task of this brief:
{{ input.brief }}

Keep to these interfaces:
{{ input.interfaces }}"""
_INSTRUCTIONS = """Plan this brief for a crew of coding agents. Read the repository first, and change nothing.

Each task is done by an agent that sees only its own goal, the brief, the interfaces and the answers of the
tasks that it depends on. Tasks with no dependency between them run at once, in separate worktrees.
- Use as few tasks as the work needs, and give each file to one task.
- `files`: the paths, folders or globs that it will create or change, from the top of the repository. Leave
  out existing tests that judge it, but list new ones. Give [] to a task that only reads and reports.
- `interfaces`: every name, signature and format on which two tasks must agree, exactly.
- `check`: a shell command, run at the top of a fresh checkout, that fails until the task is done. The
  project's installed packages are there. It is the one command that the task's agent is sure to be allowed.
  The last task's check should run all of the project's tests.

The brief:
"""


def _object(required: list[str], **properties: Any) -> dict[str, Any]:
    return {"type": "object", "required": required, "additionalProperties": False, "properties": properties}


def _tasks(required: list[str], **properties: Any) -> dict[str, Any]:
    task = _object(["id", "goal", *required], id=_TEXT, goal=_TEXT, depends_on=_TEXTS, **properties)
    return {"type": "array", "minItems": 1, "maxItems": MAX_TASKS, "items": task}


def build(name: str, value: dict[str, Any]) -> Flow:
    """Build a flow that calls no other."""

    def no_flow(uses: str) -> Document:
        raise NotFound(f"There is no flow {uses}.")

    return flow_graph.build(Document(name, value), no_flow)


def planning(planner: str, workers: list[str]) -> Flow:
    """Return the flow in which the planner turns a brief into tasks for these workers."""
    tasks = _tasks(["files", "check"], files=_TEXTS, check=_TEXT, agent={"enum": workers})
    name = {"type": "string", "pattern": "^[a-z][a-z0-9-]{0,39}$"}
    step = {
        "id": "plan",
        "goal": _INSTRUCTIONS + "{{ input.brief }}",
        "agent": literal(planner),
        "files": [],
        "check": _PLAN_CHECK,
        "output": _object(
            ["name", "interfaces", "tasks"], name=name, interfaces={"type": "string"}, tasks=tasks
        ),
    }
    return build("The planning", {"name": PLANNING, "version": "1.0.0", "steps": [step]})


def current_check(recorded: list[Any] | str | None) -> list[Any] | str | None:
    """Return the command to run for a recorded check.

    A record never changes, and a planning run of version 0.1 names a module that has moved.
    """
    if isinstance(recorded, list) and recorded[1:] == ["-P", "-m", "tenfour.flows.crews.plans"]:
        return _PLAN_CHECK
    return recorded


def as_flow(
    plan: dict[str, Any], brief: str, workers: list[str], reviewer: str, folder: str
) -> dict[str, Any]:
    """Turn a planner's answer into a flow's definition.

    Tasks that name no agent go to the workers in turn. Those whose files overlap are put in order.
    """
    steps = [
        {
            "id": task["id"],
            "goal": literal(task["goal"].strip()) + SHARED,
            "agent": task.get("agent", workers[number % len(workers)]),
            "depends_on": list(task.get("depends_on", ())),
            "files": [literal(each) for each in task["files"]],
            "check": task["check"],
            "review": literal(reviewer),
            "attempts": ATTEMPTS,
        }
        for number, task in enumerate(plan["tasks"])
    ]
    shared = {"brief": brief.strip(), "interfaces": plan["interfaces"].strip()}
    value = {
        "name": plan["name"],
        "version": "1.0.0",
        "budget": {"launches": 2 * ATTEMPTS * len(steps)},
        "input": {"properties": {key: {"type": "string", "default": text} for key, text in shared.items()}},
        "steps": steps,
    }
    order_overlapping(value, folder)
    return value


def order_overlapping(value: dict[str, Any], folder: str) -> None:
    """Add dependencies to a plan's definition, so that no two tasks with the same file run at once."""
    by_id = {step["id"]: step for step in value["steps"]}
    for earlier, later in list(_overlaps(build("The plan", value), folder, as_if_ordered=True)):
        by_id[later]["depends_on"].append(earlier)


def warnings(flow: Flow, folder: str) -> list[str]:
    """List what the user should know before they pay for the work."""
    return [f"{a} and {b} own the same files, and may run at once." for a, b in _overlaps(flow, folder)]


def budget_warnings(flow: Flow, workers: Mapping[str, Worker]) -> list[str]:
    """Name the plan's ACP agents if its budget has tokens or cost, which they need not report."""
    if not flow.document.value.get("budget", {}).keys() & {"tokens", "cost"}:
        return []
    named = {str(step.arguments.get(key)).lower() for step in flow.order for key in ("agent", "review")}
    return [
        f"The budget counts the tokens and cost of {name} only if it reports them, which ACP leaves to it."
        for name, worker in workers.items()
        if worker.speaks_acp and name in named
    ]


def _files(step: Step) -> Any:
    return step.uses == "goal" and step.arguments.get("files")


def _overlaps(flow: Flow, folder: str, *, as_if_ordered: bool = False) -> Iterator[tuple[str, str]]:
    """Yield each pair of tasks that own the same file and may run at the same time."""
    root = checkout.root(folder)
    owned = {
        step.id: [paths.parse(root, each).pattern for each in files if isinstance(each, str)]
        for step in flow.order
        if (files := _files(step))
    }
    before: dict[str, set[str]] = {}
    for step in flow.order:
        earlier = list(before)
        mine = before[step.id] = {each for need in step.needs for each in (need, *before[need])}
        for other in reversed(earlier if step.id in owned else []):
            pairs = ((a, b) for a in owned[step.id] for b in owned.get(other, ()))
            if other not in mine and any(patterns.overlap(*pair) for pair in pairs):
                yield other, step.id
                if as_if_ordered:
                    mine |= {other, *before[other]}


def as_yaml(value: dict[str, Any]) -> str:
    """Return a plan as YAML that is easy to edit."""

    def readable(part: Any) -> Any:
        if isinstance(part, dict):
            return {key: readable(each) for key, each in part.items() if each != [] or key == "files"}
        if isinstance(part, list):
            return [readable(each) for each in part]
        is_block = (
            isinstance(part, str) and "\n" in part and part.replace("\n", "").replace("\t", "").isprintable()
        )
        return LiteralScalarString(part) if is_block else part

    yaml, text = YAML(), io.StringIO()
    yaml.indent(mapping=2, sequence=4, offset=2)
    yaml.width = 1 << 20
    yaml.dump(readable(value), text)
    return text.getvalue()


def inline(tasks: list[Any], worker: str) -> Flow:
    """Return the flow for a tool's list of tasks. It holds only goals, and none of its text is a template."""
    JsonSchema(_tasks([], context={"type": "string"}, agent=_TEXT)).check(tasks, "tasks")
    steps = [
        {
            "id": task["id"],
            "goal": literal(_with_context(task)),
            "agent": literal(task.get("agent", worker)),
            "depends_on": task.get("depends_on", []),
            "timeout": "2h",
        }
        for task in tasks
    ]
    value = {"name": "tasks", "version": "1.0.0", "steps": steps}
    flow_graph.check_keys(Document("tasks", value))  # Before an id is put in a template.
    return build(
        "tasks", value | {"result": {t["id"]: f"{{{{ steps['{t['id']}'].output }}}}" for t in tasks}}
    )


def _with_context(task: dict[str, Any]) -> str:
    goal: str = task["goal"]
    return f"{goal}\n\nContext:\n{prompts.quoted(task['context'])}" if task.get("context") else goal


def check_plan() -> int:
    """Check the planner's answer on standard input, as `tenfour _check-plan`. Return the exit status."""
    try:
        answer = sys.stdin.buffer.read().decode()
        as_flow(documents.from_reply(answer), "", ["worker"], "reviewer", os.getcwd())
    except Invalid as error:
        print(error, file=sys.stderr)
        return 1
    return 0


HAND_WRITTEN = "crew.yaml"


def _folder(store: Store, folder: str) -> Path:
    return store.home / "plans" / project_lookup.of_folder(store, folder).id


def _numbered(plans: Path) -> dict[int, Path]:
    numbers = ((file.name.partition("-")[0], file) for file in plans.glob("*-*.yaml"))
    return {int(number): file for number, file in numbers if number.isdecimal()}


def new_file(store: Store, folder: str, name: str) -> Path:
    """Return the file for the project's next plan."""
    plans = _folder(store, folder)
    homes.prepare(store.home, plans.parent)
    plans.mkdir(0o700, exist_ok=True)
    return plans / f"{max(_numbered(plans), default=0) + 1}-{name}.yaml"


def latest(store: Store, folder: str) -> Path:
    """Return the project's last plan, or the folder's crew.yaml if that is newer."""
    made = _numbered(_folder(store, folder))
    found = [
        each
        for each in (Path(folder, HAND_WRITTEN), made.get(max(made, default=0)))
        if each and each.is_file()
    ]
    if not found:
        raise NotFound("This project has no plan. Make one with `tenfour crew plan`, or name your plan.")
    return max(found, key=lambda file: file.stat().st_mtime)


def _steps(flow: Flow) -> dict[str, Any]:
    return {step["id"]: step for step in flow.document.value["steps"]}


def describe_edits(record: RunRecord, edited: Flow) -> list[str]:
    """List what the edited plan changes. Refuse one that drops a task which is done or under way."""
    old, new = _steps(record.flow), _steps(edited)
    lines = []
    for name in old | new:
        is_under_way = record[name].state in ACTIVE_STATES
        if name not in old:
            lines.append(f"{name} is added.")
        elif name not in new and (is_under_way or record[name].state == "completed"):
            raise Invalid(
                f"{edited.document.name} no longer has the task {name}, which is {record[name].state}. "
                "Put it back, or start a new run with `tenfour crew work`."
            )
        elif name not in new:
            lines.append(f"{name} is removed.")
        elif old[name] == new[name]:
            continue
        elif record[name].is_finished:
            lines.append(
                f"{name} is changed, but it is {record[name].state} and stays so. To do it again: "
                f"tenfour replay fork {record.id} --flow {edited.document.name}"
            )
        elif is_under_way:
            lines.append(f"{name} is changed, but it is under way. The change counts if it is tried again.")
        else:
            lines.append(f"{name} is changed.")
    before, after = record.flow.document.value, edited.document.value
    changed = [key for key in before | after if key != "steps" and before.get(key) != after.get(key)]
    return lines + [f"The plan's {key} is changed." for key in changed]
