"""What a restored home learns from its own announcements of tasks, which other machines give back to it."""

from typing import cast

from tenfour.core import deliveries, frozen_tasks, machines, requests, responses
from tenfour.core.messages import Header
from tenfour.core.states import REQUESTS
from tenfour.links import arrivals, visitors
from tenfour.links.membership import Link
from tenfour.links.news import Standing
from tenfour.store.database import Transaction


def recover(tx: Transaction, link: Link, news: Standing) -> None:
    """Give a frozen task the owner or the end that this home had given it. Nothing is announced again."""
    header = arrivals.find(tx, link, news.id, None)
    if not header or not frozen_tasks.is_frozen(tx, header):
        return
    before = requests.standing(tx, header)
    if before.has_ended or news.attempt < before.attempt:
        return
    if before.state != "queued" and (news.state == "queued" or news.attempt > before.attempt):
        requests.record(tx, None, header, "queued")
    if news.owner and news.attempt > before.attempt:
        _restore_owner(tx, header, news.attempt, visitors.receive(tx, *news.owner))
    now = requests.standing(tx, header)
    # An owner elsewhere ended it by a response. That comes back too, and holds the answer.
    awaits_answer = machines.of(now.owner_id) and news.state not in ("cancelled", "expired")
    if REQUESTS.is_final(news.state) and not now.has_ended and not awaits_answer:
        requests.record(tx, now.owner_id, header, news.state)
        deliveries.recall(tx, header, "withdrawn", "the task has ended")


def _restore_owner(tx: Transaction, header: Header, attempt: int, owner_id: str) -> None:
    tx.run("INSERT INTO attempts VALUES (?, ?, ?, NULL, NULL)", header.seq, attempt, owner_id)
    requests.record(tx, owner_id, header, "accepted")
    if deferred := frozen_tasks.take_deferred(tx, header, owner_id):
        response, text = deferred
        responses.respond(tx, owner_id, None, header, cast(responses.Response, response), text, None)
