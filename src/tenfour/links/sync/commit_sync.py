"""Carries the queries by which a machine learns which commits another has, and the replies to them."""

from collections.abc import Iterator

from tenfour.core.mail import commit_queries
from tenfour.core.mail.commit_queries import CommitQuery
from tenfour.links.membership import Link
from tenfour.links.sync.encode import OutgoingPayload
from tenfour.links.sync.payloads import CommitsPayload
from tenfour.store.database import Transaction


def unwritten(tx: Transaction, link: Link) -> Iterator[OutgoingPayload]:
    for query in commit_queries.take_unwritten(tx, link.channel_id):
        payload = CommitsPayload(
            id=query.id,
            is_reply=query.held is not None,
            repository=query.repository,
            commits=query.commits if query.held is None else query.held,
        )
        yield OutgoingPayload(payload, query.machine)


def apply_commits(tx: Transaction, link: Link, machine: str, payload: CommitsPayload) -> None:
    if payload.is_reply:
        commit_queries.set_held(tx, payload.id, machine, payload.commits, is_incoming=False)
    else:
        query = CommitQuery(payload.id, machine, link.channel_id, payload.repository, payload.commits)
        commit_queries.add(tx, query, is_incoming=True)
