"""Where a run's commits begin: at the checkout's HEAD or, for a fork, with just the tasks that it reuses."""

from collections.abc import Callable, Iterator
from contextlib import contextmanager
from pathlib import Path
from typing import Any

from tenfour.core import checkout, git, names
from tenfour.core.hub import Hub
from tenfour.flows import processes
from tenfour.flows.crews import workshop
from tenfour.flows.crews.workshop import Workshop
from tenfour.flows.definitions import Flow
from tenfour.flows.record import Entry, Record


def makes_commits(flow: Flow) -> bool:
    return any(step.uses == "goal" and "files" in step.arguments for step in flow.all_steps())


def new(flow: Flow, folder: Path, tell: Callable[[str], None]) -> dict[str, Any]:
    """What the head of the record holds. A run in which no goal has `files` needs no repository."""
    if not makes_commits(flow):
        return {}
    base = workshop.starting_commit(folder)
    if any(not change.untracked for change in git.uncommitted(checkout.root(str(folder))).values()):
        tell(f"Warning: workers start from commit {base[:8]}, and will not see your uncommitted changes.")
    return {"base": base}


def forked(
    hub: Hub, parent: Record, flow: Flow, folder: Path, at: str | None, reused: list[Entry]
) -> tuple[dict[str, Any], list[Entry]]:
    if "base" not in parent.head:
        return new(flow, folder, lambda _: None), reused
    site = {"base": parent.head["base"]}
    shop = Workshop(hub.store.home, names.new_id(), site | {"folder": str(folder)})
    restored, reused = shop.rebuild(reused)
    began = [end.data.get("details", {}).get("start") for _, end in parent[at].attempts()] if at else []
    return site | {"restored": restored, "starts": {at: began[0]} if began else {}}, reused


def of(hub: Hub, record: Record) -> Workshop | None:
    return Workshop(hub.store.home, record.id, record.head) if "base" in record.head else None


def clear(hub: Hub, record: Record) -> None:
    """End what a dead driver left running, and put its worktrees away."""
    processes.end_leftovers(record)
    if shop := of(hub, record):
        shop.clear()


@contextmanager
def in_use(hub: Hub, record: Record, tell: Callable[[str], None]) -> Iterator[None]:
    if shop := of(hub, record):
        clear(hub, record)
        if not shop.has_branch and shop.tip() != record.head["base"]:
            shop.advance(shop.tip())
    yield
    if shop:
        shop.clear()
        if shop.has_branch:
            tell(f"Accepted work is on the branch {shop.branch}.")
