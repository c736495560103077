"""Where plans are kept, and how an edited plan differs from the one that a run follows.

Each project has a folder of numbered plans under the home, so planning leaves the repository as it is and
never replaces a plan that a run may still need.
"""

import hashlib
from pathlib import Path
from typing import Any

from tenfour.config import home as homes
from tenfour.core.projects import checkouts
from tenfour.errors import Invalid, NotFound
from tenfour.flows.definition.flow_graph import Flow
from tenfour.flows.runs.run_record import ACTIVE_STATES, RunRecord
from tenfour.git import checkout
from tenfour.store.database import Store

HAND_WRITTEN = "crew.yaml"


def project_of(store: Store, folder: str) -> str:
    """Return an id that a repository's worktrees and clones share. Any other folder is a project itself."""
    root = checkout.root(folder)
    return checkouts.repositories(store, [root]).get(root, root)


def _folder(store: Store, folder: str) -> Path:
    project = project_of(store, folder).encode(errors="replace")
    return store.home / "plans" / hashlib.sha256(project).hexdigest()[:8]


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
