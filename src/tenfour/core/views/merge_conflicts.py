"""Finds the checkouts that were lately active, and which of them would fail to merge with each other."""

import os
from collections import defaultdict
from contextlib import suppress

from tenfour.core import presence
from tenfour.core.files import paths, reservations
from tenfour.core.hub import Hub
from tenfour.core.projects import checkouts
from tenfour.core.records import MergeConflict
from tenfour.errors import TenfourError
from tenfour.git import checkout
from tenfour.store import database


def active_checkouts(hub: Hub, folder_of_caller: str) -> list[dict[str, list[str]]]:
    """For each repository, map the roots of its lately active checkouts to the agents that worked there.

    Those are the caller's, those of agents that are live, hold files or were seen lately, and any other
    worktree of theirs that has changed lately.
    """
    cutoff = database.clock() - presence.RECENT_SECONDS
    with hub.expire_and_read() as tx:
        folders = tx.all(
            """WITH live AS (SELECT agent_id FROM sessions WHERE alive(life))
               SELECT name, folder FROM agents WHERE (id IN live OR seen > ?1) AND folder != ''
               UNION SELECT name, root FROM edits JOIN agents ON id = agent_id
               WHERE id IN live OR time > ?1""",
            cutoff,
        )
        folders += reservations.holders_and_roots(tx)
    agents: dict[str, set[str]] = defaultdict(set)
    agents[checkout.root(paths.resolved(folder_of_caller))] = set()
    for name, folder in folders:
        if os.path.isdir(folder):
            agents[checkout.root(paths.resolved(folder))].add(name)
    others = {other for root in agents if checkout.is_git(root) for other in _worktrees(root)} - set(agents)
    roots = [*agents, *(root for root in others if _has_changed_since(root, cutoff))]
    by_repository: dict[str, dict[str, list[str]]] = defaultdict(dict)
    for root, repository in sorted(checkouts.repositories(hub.store, roots).items()):
        by_repository[repository][root] = sorted(agents[root])
    return list(by_repository.values())


def among(agents_by_root: dict[str, list[str]]) -> list[MergeConflict]:
    """Try a merge for each pair of these checkouts, which are of one repository."""
    from tenfour.git import trial_merge

    if len(agents_by_root) < 2:
        return []
    return [
        MergeConflict([a, b], [agents_by_root[a], agents_by_root[b]], files)
        for (a, b), files in trial_merge.merge_conflicts(list(agents_by_root)).items()
        if files
    ]


def _worktrees(root: str) -> list[str]:
    from tenfour.git import git_cli

    with suppress(TenfourError):  # Its repository may have been removed.
        fields = git_cli.run_for_list(root, "worktree", "list", "--porcelain", "-z")
        listed = [field.removeprefix("worktree ") for field in fields if field.startswith("worktree ")]
        return [paths.resolved(folder) for folder in listed if checkout.is_git(folder)]
    return []


def _has_changed_since(root: str, cutoff: float) -> bool:
    """Say whether a worktree's HEAD has moved since then, or one of its uncommitted files has changed."""
    from tenfour.git import git_cli

    moved = git_cli.run_for_line(
        root, "log", "-1", "--walk-reflogs", f"--since=@{cutoff:.0f}", accept=(0, 128)
    )
    return bool(moved) or any(_change_time(f"{root}/{name}") > cutoff for name in git_cli.uncommitted(root))


def _change_time(path: str) -> float:
    while not os.path.lexists(path):  # A removal changes the folder that held the file.
        path = os.path.dirname(path)
    return os.lstat(path).st_mtime
