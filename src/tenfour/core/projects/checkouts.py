"""The checkouts that agents work in: which belong to one repository, their commits, and their conflicts."""

from collections.abc import Iterable
from contextlib import suppress

from tenfour.core.common import feed
from tenfour.core.hub import Hub
from tenfour.errors import TenfourError
from tenfour.git import checkout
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
        length = checkout.reflog_length(root, if_unknown=log_read)
        # The id changes with a first commit, and a shorter log may be another repository's.
        if known is None or length < log_read or (length and known.startswith("folder:")):
            from tenfour.git import git_cli

            with suppress(TenfourError):  # Without git, only the warnings about other checkouts are lost.
                known = git_cli.repository_id(root)
                with hub.write(durable=False) as tx:
                    tx.run(
                        """INSERT INTO checkouts VALUES (?1, ?2, ?3)
                           ON CONFLICT DO UPDATE SET repository = ?2, log_read = min(log_read, ?3)""",
                        root,
                        known,
                        length,
                    )
        if known:
            found[root] = known
    return found


def with_new_commits(tx: Transaction) -> list[str]:
    rows = tx.all("SELECT root, log_read FROM checkouts")
    return [root for root, log_read in rows if checkout.reflog_length(root) > log_read]


def record_commits(tx: Transaction, root: str, agent_id: str | None) -> bool:
    """Put new commits in the feed, as this agent's if it is known to have made them."""
    start, end = tx.value("SELECT log_read FROM checkouts WHERE root = ?", root), checkout.reflog_length(root)
    if start is None or end <= start:
        return False
    for commit_id, committer, subject in checkout.commits(root, start, end):
        action = "committed" if agent_id else f"saw {committer} commit"
        feed.record(tx, "commit", agent_id, f"{action} {subject!r:.200} in {root}", commit_id)
    tx.run("UPDATE checkouts SET log_read = ? WHERE root = ?", end, root)
    return True
