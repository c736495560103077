"""What mail and receipts from another machine do here.

Between the way an entry names an agent, and this machine's row for it.
"""

from tenfour.config import limits, names
from tenfour.core.agents import addresses, identity, machines
from tenfour.core.agents.addresses import Address
from tenfour.core.common.states import RECEIPTS
from tenfour.core.mail import deliveries, messages, sending, wakes
from tenfour.core.mail.messages import Header, Route
from tenfour.core.requests import frozen_tasks, lifecycle
from tenfour.links.drops import Dropped
from tenfour.links.membership import Link
from tenfour.links.sync import pruning
from tenfour.links.sync.encode import OutgoingPayload
from tenfour.links.sync.entries import LinkEntry
from tenfour.links.sync.payloads import AgentRef, MailPayload, ReceiptsPayload
from tenfour.store.database import Transaction

CATCH_UP_SECONDS = 600.0  # Seconds after a new link first hears anything, in which old posts are history.


def find_message(tx: Transaction, link: Link, message_id: str, origin: str | None) -> Header | None:
    """A machine can speak only of what crossed in this channel, and only in its own part."""
    found = messages.headers(tx, "id = ? AND via = ? AND origin IS ?", message_id, link.channel_id, origin)
    return found[0] if found else None


def apply_mail(
    tx: Transaction, link: Link, entry: LinkEntry, letter: MailPayload, body: str
) -> OutgoingPayload | None:
    """Returns the receipt for one that nobody here can be given."""
    if bool(letter.to) != bool(entry.toward):
        raise Dropped("malformed")
    if tx.value("SELECT 1 FROM messages WHERE id = ?", letter.id):  # It was sent anew, or by a restored home.
        if header := find_message(tx, link, letter.id, entry.machine):
            tx.run("UPDATE deliveries SET owed = 1 WHERE seq = ?", header.seq)
        return None
    limits.validate_body(body)
    origin = None if entry.machine == machines.own_key(tx) else entry.machine
    to = link.address
    if letter.to:
        agent_id = _member(tx, link, letter.to) if origin else resolve_agent(tx, str(entry.toward), letter.to)
        if agent_id is None:
            receipt = (letter.id, letter.to, "unreachable", deliveries.GONE)
            return OutgoingPayload(ReceiptsPayload.model_validate({"receipts": [receipt]}), origin)
        to = addresses.of_agent(tx, agent_id)
    header = _store(tx, link, entry, letter, to, body, Route(link.channel_id, origin, entry.toward))
    wakes.store_chain(tx, header, letter.chain)
    is_history = not letter.to and _is_history(tx, link, letter)
    sending.distribute(
        tx, header, "" if is_history else body, wake=letter.wake and not is_history, now=letter.now
    )
    if header.kind == "request" and not origin and not letter.to:  # This home's own, back after a restore.
        frozen_tasks.freeze(tx, header)
    if is_history:
        _trim_history(tx, link, header)
    return None


def _member(tx: Transaction, link: Link, who: AgentRef) -> str | None:
    """A made-up name may since have become part of a lasting one, so the name counts when the id is gone."""
    agent_id = _local_agent(tx, who) or identity.find(tx, who.name)
    is_member = tx.value(
        "SELECT 1 FROM members WHERE channel_id = ? AND agent_id = ?", link.channel_id, agent_id
    )
    return agent_id if is_member else None


def _store(
    tx: Transaction, link: Link, entry: LinkEntry, letter: MailPayload, to: Address, body: str, route: Route
) -> Header:
    is_new = not tx.value("SELECT 1 FROM agents WHERE id = ?", f"{letter.sender.id}@{entry.machine}")
    sender_id = resolve_agent(tx, entry.machine, letter.sender)
    if is_new and route.origin and not link.closed and not names.is_flow_or_schedule(letter.sender.name):
        # Its machine's roster may be a moment behind.
        tx.run("INSERT OR IGNORE INTO members VALUES (?, ?)", link.channel_id, sender_id)
    is_request = letter.kind == "request"
    due = None if is_request and route.origin else letter.expires  # The asker's machine ends a request.
    seq = tx.insert(
        """INSERT INTO messages (id, kind, sender_id, recipient_id, channel_id, time, reply_to, thread,
           expires, due, via, origin, toward, body) VALUES (?, ?, ?, ?, ?, ?, ?, ?, ?, ?, ?, ?, ?, ?)""",
        letter.id,
        letter.kind,
        sender_id,
        to.agent_id,
        to.channel_id,
        letter.time,
        letter.reply_to,
        letter.thread,
        letter.expires,
        due and max(due, 1),
        *route,
        body,
    )
    if is_request:
        insert = "INSERT INTO requests (seq, state, schema) VALUES (?, 'queued', ?)"
        tx.run(insert, seq, letter.answer_schema or None)
    return Header(seq, letter.id, letter.kind, sender_id, letter.thread or letter.id, to, route)


def _is_history(tx: Transaction, link: Link, letter: MailPayload) -> bool:
    """Only at first, so that a sender with a slow clock is not taken for history for ever."""
    query = "SELECT ? < since AND ? < first_heard + ? FROM links WHERE channel_id = ?"
    return bool(tx.value(query, letter.time, tx.now, CATCH_UP_SECONDS, link.channel_id))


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


def apply_withdrawal(tx: Transaction, link: Link, machine: str, message_id: str) -> None:
    if (header := find_message(tx, link, message_id, machine)) and header.kind == "message":
        deliveries.end_unread(tx, header, "withdrawn", "taken back by its sender")
        tx.run("UPDATE messages SET withdrawn = 1 WHERE seq = ?", header.seq)


def apply_receipts(tx: Transaction, link: Link, machine: str, news: ReceiptsPayload) -> None:
    for message_id, who, fate, detail in news.receipts:
        header = find_message(tx, link, message_id, None)
        if not header or not (agent_id := resolve_recipient(tx, header, machine, who)):
            continue
        old = delivery_state(tx, header, agent_id)
        if fate != old and fate in RECEIPTS[old].moves:
            deliveries.move(tx, header.seq, header.id, agent_id, old, fate, _detail(detail))
            if fate == "expired":
                sending.report_expiry(tx, header, [addresses.name_of(tx, agent_id)])
            if fate in ("refused", "unreachable") and header.kind == "request":
                lifecycle.close_if_unwanted(tx, header)


def _detail(detail: str) -> str:
    """A receipt is never held, so only Tenfour's own wording passes, and no text of another machine's."""
    return detail if detail in deliveries.DETAILS else ""


def resolve_recipient(tx: Transaction, header: Header, machine: str, who: AgentRef) -> str | None:
    """Which of a message's recipients that machine means, if the message went there."""
    assert header.route
    if header.route.toward is None:
        return resolve_agent(tx, machine, who)
    # Whoever has inherited it there stands for the agent that it was sent to.
    query = "SELECT agent_id FROM deliveries JOIN agents ON id = agent_id WHERE seq = ? AND machine = ?"
    agent_id: str | None = tx.value(query, header.seq, machine)
    return agent_id


def delivery_state(tx: Transaction, header: Header, agent_id: str) -> str:
    """A post also reaches members that were not known here when it was sent."""
    copy = (header.seq, agent_id)
    # A copy that was given up on did arrive after all, and its receipt was only late.
    given_up = (
        "DELETE FROM deliveries WHERE seq = ? AND agent_id = ? AND state = 'unreachable' AND detail = ?"
    )
    tx.run(given_up, *copy, pruning.NOT_HEARD_FROM)
    tx.run("INSERT OR IGNORE INTO deliveries (seq, agent_id, state, wake) VALUES (?, ?, 'queued', 0)", *copy)
    return str(tx.value("SELECT state FROM deliveries WHERE seq = ? AND agent_id = ?", *copy))


def _local_agent(tx: Transaction, who: AgentRef) -> str | None:
    """An agent of this machine."""
    agent_id: str | None = tx.value("SELECT id FROM agents WHERE id = ?", who.id)
    return agent_id


def resolve_agent(tx: Transaction, machine: str, who: AgentRef) -> str:
    """An agent of a known machine, which is listed from now on if it is new."""
    if machine == machines.own_key(tx):  # A restored home gets back what it wrote, perhaps as a later agent.
        return _local_agent(tx, who) or identity.register(tx, who.name)
    agent_id = f"{who.id}@{machine}"
    if not tx.value("SELECT 1 FROM agents WHERE id = ?", agent_id):
        name = f"{who.name}@{machines.label(tx, machine)}"
        tx.run(
            "INSERT INTO agents (id, name, named, machine, seen) VALUES (?, ?, 0, ?, ?)",
            agent_id,
            _aside(agent_id, name) if identity.find(tx, name) else name,
            machine,
            tx.now,
        )
    return agent_id


def rename_agent(tx: Transaction, agent_id: str, name: str) -> None:
    """Its machine says that the name is now this agent's, so whoever had it steps aside."""
    name = f"{name}@{machines.label(tx, str(machines.key_of(agent_id)))}"
    if (holder := identity.find(tx, name)) not in (None, agent_id):
        tx.run("UPDATE agents SET name = ? WHERE id = ?", _aside(str(holder), name), holder)
    tx.run("UPDATE agents SET name = ?1 WHERE id = ?2 AND name != ?1 COLLATE BINARY", name, agent_id)


def _aside(agent_id: str, name: str) -> str:
    bare, _, label = name.partition("@")
    return f"{bare.replace('/', '.')[:50]}.{agent_id.partition('@')[0]}@{label}"
