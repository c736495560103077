"""Notices what changes in the user's checkout while a worker runs.

A host's hooks block a worker's writes there, but not every worker has hooks, and they cannot see into a
script. Nothing tells such a write from the user's own, so the report says what changed and blames nobody.
"""

import os
from collections.abc import Iterator
from contextlib import contextmanager, suppress

from tenfour.config import limits
from tenfour.core.files import edits, paths
from tenfour.errors import TenfourError
from tenfour.flows.runs.run_record import StepHistory
from tenfour.flows.steps.step_context import StepContext
from tenfour.git import checkout, git_cli

_KEY = "checkout_changes"

_Snapshot = dict[str, object]


@contextmanager
def watching(context: StepContext, agent_id: str) -> Iterator[None]:
    """Record the files and refs of the user's checkout that change meanwhile, and warn of them."""
    if "base" not in context.record.head:  # The workers of such a run are meant to work in the user's folder.
        yield
        return
    root = checkout.root(context.record.head["folder"])
    owned = (context.record[context.path].at_start("arguments") or {}).get("files") or []
    with context.hub.read() as tx:
        since = tx.now
    before = _snapshot(root, owned)
    try:
        yield
    finally:
        after = _snapshot(root, owned)
        with context.hub.read() as tx:
            known = edits.in_checkout(tx, paths.resolved(root))
        by_peers = {
            paths.for_display(each.path, each.root)
            for each in known
            if each.time >= since and each.agent_id != agent_id
        }
        changed = [] if before is None or after is None else _differences(root, before, after)
        if changed := [name for name in changed if name not in by_peers][: limits.PATHS]:
            context.details[_KEY] = sorted({*context.details.get(_KEY, ()), *changed})
            context.environment.tell(f"Warning: {describe(context.path, changed)}")


def changes_during(history: StepHistory) -> list[str]:
    """Return what changed in the user's checkout while any worker of a task ran."""
    return sorted({name for each in history.entries for name in each.data.get("details", {}).get(_KEY, ())})


def describe(task: str, changed: list[str]) -> str:
    names = ", ".join(repr(name) for name in changed[:10])
    if len(changed) > 10:
        names += f" and {len(changed) - 10} more"
    return (
        f"Your checkout changed while task {task} ran: {names}. "
        "If that was not you, a worker wrote outside its worktree, and that is in no task's commit."
    )


def _snapshot(root: str, owned: list[str]) -> _Snapshot | None:
    """Stamp each file that differs from HEAD or that the task owns, and each branch and stash."""
    try:
        options = ("--porcelain", "-z", "--no-renames", "--untracked-files=all", "--ignored=matching")
        listed = [each[3:] for each in git_cli.run_for_list(root, "status", *options)]
        refs = git_cli.refs(root, "refs/heads", "refs/stash")
    except TenfourError:  # The task can do without it.
        return None
    snapshot: _Snapshot = {name: _stamp(root, name) for name in (*listed, *owned) if not name.endswith("/")}
    for name, target in refs.items():
        if not name.startswith("refs/heads/tenfour/"):
            snapshot[name] = target
    return snapshot


def _differences(root: str, before: _Snapshot, after: _Snapshot) -> list[str]:
    # A file that is no longer listed was either committed, which leaves its stamp, or changed.
    after = {name: _stamp(root, name) for name in before.keys() - after.keys()} | after
    return sorted(name for name in after if name not in before or before[name] != after[name])


def _stamp(root: str, name: str) -> tuple[int, int] | None:
    with suppress(OSError):
        if not os.path.isdir(path := os.path.join(root, name)):
            status = os.lstat(path)
            return status.st_size, status.st_mtime_ns
    return None
