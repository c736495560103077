from collections import defaultdict
from itertools import combinations

from tenfour.core.common.records import MergeConflict
from tenfour.core.files import reservations
from tenfour.core.hub import Hub
from tenfour.core.projects.checkouts import repositories
from tenfour.git import checkout


def among_agents(hub: Hub) -> list[MergeConflict]:
    """Try a merge for each pair of checkouts of one repository in which live agents work."""
    from tenfour.git import trial_merge

    with hub.read() as tx:
        rows = tx.all(
            f"""WITH live AS (SELECT agent_id FROM sessions WHERE alive(life))
                SELECT name, folder FROM agents WHERE id IN live AND folder != ''
                UNION SELECT name, root FROM edits JOIN agents ON id = agent_id WHERE id IN live
                UNION SELECT name, root FROM reservations JOIN agents ON agents.id = agent_id
                WHERE {reservations._IS_LIVE}"""
        )
    workers = defaultdict(set)
    for name, folder in rows:
        workers[checkout.root(folder)].add(name)
    repository = repositories(hub, workers)
    return [
        MergeConflict([a, b], [sorted(workers[a]), sorted(workers[b])], files)
        for a, b in combinations(sorted(repository), 2)
        if repository[a] == repository[b] and (files := trial_merge.merge_conflicts(a, b))
    ]
