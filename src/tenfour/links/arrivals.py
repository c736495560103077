"""What mail and receipts from another machine do here."""

from tenfour.core import (
    addresses,
    agents,
    chains,
    deliveries,
    frozen_tasks,
    limits,
    machines,
    mail,
    messages,
    names,
    requests,
)
from tenfour.core.addresses import Address
from tenfour.core.messages import Header, Route
from tenfour.core.states import RECEIPTS
from tenfour.links import pruning, visitors
from tenfour.links.departures import Parcel
from tenfour.links.drops import Dropped
from tenfour.links.entries import Entry
from tenfour.links.membership import Link
from tenfour.links.news import Mail, Receipts, Who
from tenfour.store.database import Transaction

CATCHING_UP = 600.0  # Seconds after a new link first hears anything, in which old posts are history.


def find(tx: Transaction, link: Link, message_id: str, origin: str | None) -> Header | None:
    """A machine can speak only of what crossed in this channel, and only in its own part."""
    found = messages.headers(tx, "id = ? AND via = ? AND origin IS ?", message_id, link.channel_id, origin)
    return found[0] if found else None


def take_mail(tx: Transaction, link: Link, entry: Entry, letter: Mail, body: str) -> Parcel | None:
    """Returns the receipt for one that nobody here can be given."""
    if bool(letter.to) != bool(entry.toward):
        raise Dropped("malformed")
    if tx.value("SELECT 1 FROM messages WHERE id = ?", letter.id):  # It was sent anew, or by a restored home.
        if header := find(tx, link, letter.id, entry.machine):
            tx.run("UPDATE deliveries SET owed = 1 WHERE seq = ?", header.seq)
        return None
    limits.body(body)
    origin = None if entry.machine == machines.own(tx) else entry.machine
    to = link.address
    if letter.to:
        agent_id = (
            _member(tx, link, letter.to) if origin else visitors.receive(tx, str(entry.toward), letter.to)
        )
        if agent_id is None:
            receipt = (letter.id, letter.to, "unreachable", deliveries.GONE)
            return Parcel(Receipts.model_validate({"receipts": [receipt]}), origin)
        to = addresses.of_agent(tx, agent_id)
    header = _store(tx, link, entry, letter, to, body, Route(link.channel_id, origin, entry.toward))
    chains.store(tx, header, letter.chain)
    is_history = not letter.to and _is_history(tx, link, letter)
    mail.distribute(
        tx, header, "" if is_history else body, wake=letter.wake and not is_history, now=letter.now
    )
    if header.kind == "request" and not origin and not letter.to:  # This home's own, back after a restore.
        frozen_tasks.freeze(tx, header)
    if is_history:
        _trim_history(tx, link, header)
    return None


def _member(tx: Transaction, link: Link, who: Who) -> str | None:
    """A made-up name may since have become part of a lasting one, so the name counts when the id is gone."""
    agent_id = visitors.here(tx, who) or agents.find(tx, who.name)
    is_member = tx.value(
        "SELECT 1 FROM members WHERE channel_id = ? AND agent_id = ?", link.channel_id, agent_id
    )
    return agent_id if is_member else None


def _store(
    tx: Transaction, link: Link, entry: Entry, letter: Mail, to: Address, body: str, route: Route
) -> Header:
    is_new = not tx.value("SELECT 1 FROM agents WHERE id = ?", f"{letter.sender.id}@{entry.machine}")
    sender_id = visitors.receive(tx, entry.machine, letter.sender)
    if is_new and route.origin and not link.closed and not names.is_automatic(letter.sender.name):
        # Its machine's roster may be a moment behind.
        tx.run("INSERT OR IGNORE INTO members VALUES (?, ?)", link.channel_id, sender_id)
    is_request = letter.kind == "request"
    due = None if is_request and route.origin else letter.expires  # The asker's machine ends a request.
    seq = tx.insert(
        """INSERT INTO messages (id, kind, sender_id, recipient_id, channel_id, time, reply_to, thread,
           expires, due, via, origin, toward, body) VALUES (?, ?, ?, ?, ?, ?, ?, ?, ?, ?, ?, ?, ?, ?)""",
        *(letter.id, letter.kind, sender_id, to.agent_id, to.channel_id, letter.time),
        *(letter.reply_to, letter.thread, letter.expires, due and max(due, 1), *route, body),
    )
    if is_request:
        insert = "INSERT INTO requests (seq, state, schema) VALUES (?, 'queued', ?)"
        tx.run(insert, seq, letter.answer_schema or None)
    return Header(seq, letter.id, letter.kind, sender_id, letter.thread or letter.id, to, route)


def _is_history(tx: Transaction, link: Link, letter: Mail) -> bool:
    """Only at first, so that a sender with a slow clock is not taken for history for ever."""
    query = "SELECT ? < since AND ? < first_heard + ? FROM links WHERE channel_id = ?"
    return bool(tx.value(query, letter.time, tx.now, CATCHING_UP, link.channel_id))


def _trim_history(tx: Transaction, link: Link, header: Header) -> None:
    """As on one machine, a newcomer gets only the latest posts as unread."""
    tx.run("UPDATE deliveries SET owed = 0 WHERE seq = ? AND owed AND state = 'queued'", header.seq)
    tx.run(
        """DELETE FROM deliveries WHERE settled IS NULL AND NOT takes AND owed IS NOT NULL AND seq = (
               SELECT seq FROM messages WHERE channel_id = ?1 AND origin IS NOT NULL
               AND time < (SELECT since FROM links WHERE channel_id = ?1) ORDER BY seq DESC LIMIT 1 OFFSET ?2
           )""",
        link.channel_id,
        limits.BACKLOG_POSTS,
    )


def withdraw(tx: Transaction, link: Link, machine: str, message_id: str) -> None:
    if (header := find(tx, link, message_id, machine)) and header.kind == "message":
        deliveries.recall(tx, header, "withdrawn", "taken back by its sender")
        tx.run("UPDATE messages SET withdrawn = 1 WHERE seq = ?", header.seq)


def take_receipts(tx: Transaction, link: Link, machine: str, news: Receipts) -> None:
    for message_id, who, fate, detail in news.receipts:
        header = find(tx, link, message_id, None)
        if not header or not (agent_id := reader(tx, header, machine, who)):
            continue
        old = state_of(tx, header, agent_id)
        if fate != old and fate in RECEIPTS[old].moves:
            deliveries.move(tx, header.seq, header.id, agent_id, old, fate, _detail(detail))
            if fate == "expired":
                mail.tell_of_expiry(tx, header, [addresses.name_of(tx, agent_id)])
            if fate in ("refused", "unreachable") and header.kind == "request":
                requests.close_if_unwanted(tx, header)


def _detail(detail: str) -> str:
    """A receipt is never held, so only Tenfour's own wording passes, and no text of another machine's."""
    return detail if detail in deliveries.DETAILS else ""


def reader(tx: Transaction, header: Header, machine: str, who: Who) -> str | None:
    """Which of a message's recipients that machine means, if the message went there."""
    assert header.route
    if header.route.toward is None:
        return visitors.receive(tx, machine, who)
    # Whoever has inherited it there stands for the agent that it was sent to.
    query = "SELECT agent_id FROM deliveries JOIN agents ON id = agent_id WHERE seq = ? AND machine = ?"
    agent_id: str | None = tx.value(query, header.seq, machine)
    return agent_id


def state_of(tx: Transaction, header: Header, agent_id: str) -> str:
    """A post also reaches members that were not known here when it was sent."""
    copy = (header.seq, agent_id)
    # A copy that was given up on did arrive after all, and its receipt was only late.
    given_up = (
        "DELETE FROM deliveries WHERE seq = ? AND agent_id = ? AND state = 'unreachable' AND detail = ?"
    )
    tx.run(given_up, *copy, pruning.NOT_HEARD_FROM)
    tx.run("INSERT OR IGNORE INTO deliveries (seq, agent_id, state, wake) VALUES (?, ?, 'queued', 0)", *copy)
    return str(tx.value("SELECT state FROM deliveries WHERE seq = ? AND agent_id = ?", *copy))
