"""The checkouts that agents work in: which repository each belongs to, and the commits made there."""

from collections.abc import Iterable
from contextlib import suppress

from tenfour.core import feed
from tenfour.errors import TenfourError
from tenfour.git import checkout
from tenfour.store.database import Store, Transaction


def repositories(store: Store, roots: Iterable[str]) -> dict[str, str]:
    """Return the repository id of each root that has one, and store those that are new.

    This may run git, so call it outside any transaction.
    """
    found = {}
    for root in filter(checkout.is_git, set(roots)):
        if repository := _repository(store, root):
            found[root] = repository
    return found


def _repository(store: Store, root: str) -> str | None:
    with store.read() as tx:
        row = tx.one("SELECT repository, log_read FROM checkouts WHERE root = ?", root)
    repository: str | None = row[0] if row else None
    log_read = row[1] if row else 0
    length = checkout.reflog_length(root, if_unknown=log_read)
    # The id changes with a first commit, and a shorter log may be another repository's.
    if repository is None or length < log_read or (length and repository.startswith("folder:")):
        from tenfour.git import git_cli

        with suppress(TenfourError):  # Without git, only the warnings about other checkouts are lost.
            repository = git_cli.repository_id(root)
            with store.write(durable=False) as tx:
                tx.run(
                    """INSERT INTO checkouts VALUES (?1, ?2, ?3)
                       ON CONFLICT DO UPDATE SET repository = ?2, log_read = min(log_read, ?3)""",
                    root,
                    repository,
                    length,
                )
    return repository


def is_known_repository(tx: Transaction, repository: str) -> bool:
    return bool(tx.value("SELECT 1 FROM checkouts WHERE repository = ?", repository))


def with_new_commits(tx: Transaction) -> list[str]:
    """Return the roots whose reflogs have grown since `record_commits` last read them."""
    rows = tx.all("SELECT root, log_read FROM checkouts")
    return [root for root, log_read in rows if checkout.reflog_length(root) > log_read]


def record_commits(tx: Transaction, root: str, agent_id: str | None) -> None:
    """Put new commits in the feed, as this agent's if it is known to have made them."""
    start = tx.value("SELECT log_read FROM checkouts WHERE root = ?", root)
    end = checkout.reflog_length(root)
    if start is None or end <= start:
        return
    for commit_id, committer, subject in checkout.commits(root, start, end):
        action = "committed" if agent_id else f"saw {committer} commit"
        feed.record(tx, "commit", agent_id, f"{action} {subject!r:.200} in {root}", commit_id)
    tx.run("UPDATE checkouts SET log_read = ? WHERE root = ?", end, root)


def prune(tx: Transaction) -> None:
    """Forget the roots that are no longer git checkouts."""
    for root in tx.column("SELECT root FROM checkouts"):
        if not checkout.is_git(root):
            tx.run("DELETE FROM checkouts WHERE root = ?", root)
