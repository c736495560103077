"""The checkouts that agents work in: which belong to one repository, their commits, and their conflicts."""

from collections import defaultdict
from collections.abc import Iterable
from contextlib import suppress
from itertools import combinations

from tenfour.core import checkout, feed, reservations
from tenfour.core.hub import Hub
from tenfour.core.records import MergeConflict
from tenfour.errors import TenfourError
from tenfour.store.database import Transaction


def repositories(hub: Hub, roots: Iterable[str]) -> dict[str, str]:
    """The repository of each root that has one. git is asked once, and outside any transaction."""
    found = {}
    for root in filter(checkout.is_git, set(roots)):
        with hub.read() as tx:
            known, log_read = tx.one("SELECT repository, log_read FROM checkouts WHERE root = ?", root) or (
                None,
                0,
            )
        length = checkout.log_length(root, if_unknown=log_read)
        # The id changes with a first commit, and a shorter log may be another repository's.
        if known is None or length < log_read or (length and known.startswith("folder:")):
            from tenfour.core import git

            with suppress(TenfourError):  # Without git, only the warnings about other checkouts are lost.
                known = git.repository_id(root)
                with hub.write(durable=False) as tx:
                    tx.run(
                        """INSERT INTO checkouts VALUES (?1, ?2, ?3)
                           ON CONFLICT DO UPDATE SET repository = ?2, log_read = min(log_read, ?3)""",
                        *(root, known, length),
                    )
        if known:
            found[root] = known
    return found


def unread_logs(tx: Transaction) -> list[str]:
    rows = tx.all("SELECT root, log_read FROM checkouts")
    return [root for root, log_read in rows if checkout.log_length(root) > log_read]


def note_commits(tx: Transaction, root: str, agent_id: str | None) -> bool:
    """Put new commits in the feed, as this agent's if it is known to have made them."""
    start, end = tx.value("SELECT log_read FROM checkouts WHERE root = ?", root), checkout.log_length(root)
    if start is None or end <= start:
        return False
    for commit_id, committer, subject in checkout.commits(root, start, end):
        action = "committed" if agent_id else f"saw {committer} commit"
        feed.record(tx, "commit", agent_id, f"{action} {subject!r:.200} in {root}", commit_id)
    tx.run("UPDATE checkouts SET log_read = ? WHERE root = ?", end, root)
    return True


def conflicts(hub: Hub) -> list[MergeConflict]:
    """Try a merge for each pair of checkouts of one repository in which live agents work."""
    from tenfour.core import merges

    with hub.read() as tx:
        rows = tx.all(
            f"""WITH live AS (SELECT agent_id FROM sessions WHERE alive(life))
                SELECT name, folder FROM agents WHERE id IN live AND folder != ''
                UNION SELECT name, root FROM edits JOIN agents ON id = agent_id WHERE id IN live
                UNION SELECT name, root FROM reservations JOIN agents ON agents.id = agent_id
                WHERE {reservations.STANDING}"""
        )
    workers = defaultdict(set)
    for name, folder in rows:
        workers[checkout.root(folder)].add(name)
    repository = repositories(hub, workers)
    return [
        MergeConflict([a, b], [sorted(workers[a]), sorted(workers[b])], files)
        for a, b in combinations(sorted(repository), 2)
        if repository[a] == repository[b] and (files := merges.merge_conflicts(a, b))
    ]
