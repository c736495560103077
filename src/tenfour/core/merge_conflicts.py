"""Finds the checkouts of live agents that would fail to merge with each other."""

from collections import defaultdict
from itertools import combinations

from tenfour.core.files import reservations
from tenfour.core.hub import Hub
from tenfour.core.projects import checkouts
from tenfour.core.records import MergeConflict
from tenfour.git import checkout


def among_agents(hub: Hub) -> list[MergeConflict]:
    """Try a merge for each pair of checkouts of one repository in which live agents work."""
    from tenfour.git import trial_merge

    with hub.expire_and_read() as tx:
        folders = tx.all(
            """WITH live AS (SELECT agent_id FROM sessions WHERE alive(life))
               SELECT name, folder FROM agents WHERE id IN live AND folder != ''
               UNION SELECT name, root FROM edits JOIN agents ON id = agent_id WHERE id IN live"""
        )
        folders += reservations.holders_and_roots(tx)
    workers = defaultdict(set)
    for name, folder in folders:
        workers[checkout.root(folder)].add(name)
    repository = checkouts.repositories(hub.store, workers)
    return [
        MergeConflict([a, b], [sorted(workers[a]), sorted(workers[b])], files)
        for a, b in combinations(sorted(repository), 2)
        if repository[a] == repository[b] and (files := trial_merge.merge_conflicts(a, b))
    ]
