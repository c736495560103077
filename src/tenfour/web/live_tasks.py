"""What the control room shows of a task that is under way. A run's record has most of it only at the end."""

import os
import shutil
from pathlib import Path
from tempfile import TemporaryDirectory
from typing import Any

from tenfour.config.secrets import Secrets
from tenfour.config.settings import Settings
from tenfour.core.hub import Hub, Interrupt
from tenfour.crews import crew_status
from tenfour.crews.branches import worktrees
from tenfour.crews.packages import environments
from tenfour.crews.tasks import RECORDED_DIFF
from tenfour.flows.runs import running_commands
from tenfour.flows.runs.run_record import ACTIVE_STATES, RunRecord
from tenfour.flows.runs.running_commands import RunningCommand
from tenfour.git import git_cli
from tenfour.structs import Struct


class LiveTask(Struct):
    agent: str | None
    reviewer: str | None
    stuck: bool
    answer: str | None
    """What the worker has answered, if that is being checked or reviewed."""
    checks: list[dict[str, Any]]
    """The checks that this answer has passed."""
    running: RunningCommand | None
    """The check or setup command that runs now."""
    feedback: str | None
    """Why the task was last sent back. It holds the output of a check that failed."""


def describe(hub: Hub, record: RunRecord, path: str) -> LiveTask:
    [task] = [each for each in crew_status.of(hub, record).tasks if each.id == path]
    answer = feedback = None
    checks: list[dict[str, Any]] = []
    for entry in record[path].entries:
        if entry.state == "claimed":
            answer, checks = entry.data["answer"], []
        elif entry.state == "checked":
            checks = entry.data.get("checks", [])
        elif entry.state == "reworking":
            answer, checks, feedback = None, [], entry.data["feedback"]
    with hub.read() as tx:
        running = running_commands.find(tx, record.id, path)
    return LiveTask(
        agent=task.agent and task.agent.removeprefix("@"),
        reviewer=task.reviewer,
        stuck=task.stuck,
        answer=answer,
        checks=checks,
        running=running,
        feedback=feedback,
    )


def unmasked_diff(hub: Hub, record: RunRecord, path: str) -> str:
    """Return what a task has changed so far, new files included. Its worktree's index is left as it is."""
    name, branch = worktrees.name_for(record.id, path), worktrees.branch_of(hub, record)
    folder = hub.store.home / "worktrees" / record.id / name
    index = folder / ".git/index"
    if not (branch and record[path].state in ACTIVE_STATES and index.is_file()):
        return ""
    base = worktrees.Worktree(branch, name, str(folder), files=[]).base()
    own_files = [".", *(f":(exclude,literal){each}" for each in environments.provided(str(folder)))]
    with TemporaryDirectory(prefix="tenfour-diff-") as scratch:
        variables = {"GIT_INDEX_FILE": shutil.copy2(index, os.path.join(scratch, "index"))}
        settings = ("-c", "core.splitIndex=false", "-c", "core.quotePath=false")
        adding = ("add", "--intent-to-add", "--ignore-errors", "--sparse", ".")
        git_cli.run(str(folder), *settings, *adding, accept=(0, 1), variables=variables)
        options = ("--no-color", "--no-ext-diff", "--no-textconv", "--stat", "--patch")
        diff = git_cli.run(
            str(folder), *settings, "diff", *options, base, "--", *own_files, variables=variables
        )
    # More than is shown, so that a secret at the end is still whole when it is masked.
    return diff[: 2 * RECORDED_DIFF].decode(errors="replace")


def mask_diff(home: Path, _: Interrupt, *, folder: str, diff: str, secret_names: list[str]) -> str:
    """Mask a run's secrets in a diff. This runs in a child process, which has the run's variables."""
    secrets = Secrets(Settings(home, Path(folder)))
    for name in secret_names:
        secrets.value(name)
    masked: str = secrets.mask(diff)
    return masked[:RECORDED_DIFF]
