"""From what the core left in the outbox, to the news that other machines are told."""

import json
from collections import defaultdict
from collections.abc import Iterator
from typing import Any, NamedTuple

from tenfour.core import chains, limits, machines, messages, requests
from tenfour.core.messages import Header
from tenfour.core.states import REQUESTS
from tenfour.links import log, news, visitors
from tenfour.links.membership import Link
from tenfour.links.news import Mail, News, Receipts, Rejection, Response, Standing, Who, Withdrawal
from tenfour.store.database import Transaction


class Parcel(NamedTuple):
    news: News
    toward: str | None = None
    text: str = ""
    acknowledges: tuple[tuple[int, int], ...] = ()


def pack(tx: Transaction, kind: str, seq: int, details: str) -> Parcel:
    [header] = messages.headers(tx, "seq = ?", seq)
    assert header.route
    given: dict[str, Any] = json.loads(details)
    match kind:
        case "mail":
            return _mail(tx, header, given)
        case "withdrawal":
            return Parcel(Withdrawal(id=header.id), header.route.toward)
        case "standing":
            return Parcel(standing(tx, header), header.route.toward)
        case "rejection":
            agent_id, _, machine = given["agent_id"].partition("@")
            return Parcel(Rejection(id=header.id, agent=agent_id), machine, given["why"])
    agent = Who(id=given["agent_id"], name=given["name"])
    response = Response(id=header.id, agent=agent, response=given["response"], attempt=given["attempt"])
    return Parcel(response, header.origin, given["text"] or "")


def _mail(tx: Transaction, header: Header, given: dict[str, Any]) -> Parcel:
    assert header.route
    [(time, reply_to, thread, expires, schema, body)] = tx.all(
        """SELECT time, reply_to, thread, expires, schema, body FROM messages LEFT JOIN requests USING (seq)
           WHERE seq = ?""",
        header.seq,
    )
    toward = header.route.toward
    mail = Mail(
        kind="request" if header.kind == "request" else "message",
        id=header.id,
        sender=visitors.describe(tx, str(header.sender_id)),
        to=visitors.describe(tx, str(header.to.agent_id)) if toward else None,
        time=time,
        reply_to=reply_to,
        thread=thread,
        expires=expires,
        answer_schema=schema,
        chain=chains.of(tx, header),
        wake=given["wake"],
        now=given["now"],
    )
    return Parcel(mail, toward, body)


def standing(tx: Transaction, header: Header) -> Standing:
    def place(agent_id: str | None) -> tuple[str, Who] | None:
        if not agent_id:
            return None
        if machine := machines.of(agent_id):
            return machine, visitors.describe(tx, agent_id)
        is_member = "SELECT 1 FROM members WHERE agent_id = ? AND channel_id = ?"
        is_visible = header.route and tx.value(is_member, agent_id, header.route.via)
        return str(machines.own(tx)), visitors.describe(tx, agent_id if is_visible else str(header.sender_id))

    state, attempt, owner_id = requests.standing(tx, header)
    return Standing(
        id=header.id, state=state, attempt=attempt, owner=place(owner_id), to=place(header.to.agent_id)
    )


def copy_for_owner(parcel: Parcel, own_key: str) -> Parcel | None:
    """Return a task's outcome for its owner's machine alone, since such an entry is kept until it arrives."""
    told = parcel.news
    if parcel.toward or not isinstance(told, Standing) or not REQUESTS.is_final(told.state):
        return None
    if told.owner is None or told.owner[0] == own_key:
        return None
    return Parcel(told, told.owner[0])


def acknowledgements(tx: Transaction, link: Link, own_key: str) -> Iterator[Parcel]:
    """Tell each machine how far this one has the entries that it wrote for it, so that it may prune them."""
    for machine, heads in log.take_owed_acknowledgements(tx, link, own_key).items():
        for start in range(0, len(heads), news.ACKNOWLEDGEMENTS):
            chosen = tuple(heads[start : start + news.ACKNOWLEDGEMENTS])
            yield Parcel(Receipts(receipts=[]), machine, acknowledges=chosen)


def receipts(tx: Transaction, link: Link) -> Iterator[Parcel]:
    """The latest state of each copy, in one entry for each sending machine, and for that machine alone."""
    owed: defaultdict[str, list[Any]] = defaultdict(list)
    for seq, agent_id, name, origin, message_id, state, detail in tx.all(
        """SELECT seq, agent_id, name, origin, messages.id, state, detail
           FROM deliveries INDEXED BY owed_receipts CROSS JOIN messages USING (seq)
           JOIN agents ON agents.id = agent_id WHERE owed AND via = ?""",
        link.channel_id,
    ):
        tx.run("UPDATE deliveries SET owed = 0 WHERE seq = ? AND agent_id = ?", seq, agent_id)
        fate = "forwarded" if state == "queued" else state
        owed[origin].append(
            (message_id, Who(id=agent_id, name=name), fate, detail[: limits.LABEL_CHARACTERS])
        )
    for origin, rows in owed.items():
        for start in range(0, len(rows), news.RECEIPTS):
            yield Parcel(Receipts(receipts=rows[start : start + news.RECEIPTS]), origin)
