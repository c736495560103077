"""Bringing requests up to date after a machine has skipped entries that were pruned before it got them.

The machine that skipped them reports which of their origin's requests it holds as open. The origin replies
with how each stands, and with any answers of its own that have yet to be granted.
"""

from collections.abc import Iterator

from tenfour.core import messages, requests, responses
from tenfour.links import arrivals, departures, log, news
from tenfour.links.departures import Parcel
from tenfour.links.membership import Link
from tenfour.links.news import Receipts, Standing
from tenfour.store.database import Transaction

_OPEN = "seq IN (SELECT seq FROM requests WHERE ended IS NULL) AND via = ?"


def reports(tx: Transaction, link: Link) -> Iterator[Parcel]:
    """Yield a report for each machine whose entries were skipped, if a request may depend on them."""
    for machine in log.take_gaps(tx, link):
        theirs = [
            (header.id, requests.standing(tx, header).attempt)
            for header in messages.headers(tx, f"{_OPEN} AND origin = ?", link.channel_id, machine)
        ]
        for start in range(0, len(theirs), news.RECEIPTS):
            yield Parcel(Receipts(receipts=[], open_after_gap=theirs[start : start + news.RECEIPTS]), machine)
        if not theirs and _has_asked(tx, link, machine):
            yield Parcel(Receipts(receipts=[], open_after_gap=[]), machine)


def _has_asked(tx: Transaction, link: Link, machine: str) -> bool:
    query = f"""SELECT 1 FROM messages JOIN deliveries USING (seq) JOIN agents ON agents.id = agent_id
                WHERE {_OPEN} AND machine = ? LIMIT 1"""
    return bool(tx.value(query, link.channel_id, machine))


def repair(tx: Transaction, link: Link, machine: str, still_open: list[tuple[str, int]]) -> list[Parcel]:
    """Send pending answers to that machine again, and return the standing of each request that it lists."""
    for seq, agent_id, response, text in tx.all(
        """SELECT seq, agent_id, response, text FROM claims JOIN messages USING (seq)
           WHERE via = ? AND origin = ? AND response IN ('completed', 'failed', 'refused')""",
        link.channel_id,
        machine,
    ):
        [header] = messages.headers(tx, "seq = ?", seq)
        responses.send_response(tx, agent_id, header, response, text)
    standings = [_standing(tx, link, machine, request_id, attempt) for request_id, attempt in still_open]
    return [Parcel(each, machine) for each in standings if each]


def _standing(tx: Transaction, link: Link, machine: str, request_id: str, attempt: int) -> Standing | None:
    header = arrivals.find(tx, link, request_id, None)
    if header is None:  # Only a request that has ended is ever deleted.
        return Standing(id=request_id, state="expired", attempt=attempt, owner=None, to=None)
    if header.kind == "request" and header.route and header.route.toward in (None, machine):
        return departures.standing(tx, header)
    return None
