"""Permission requests: a launched worker asks the user whether one tool call may run.

Each is an ordinary request to the user, so it is shown and answered as any other. Its key names the session
that waits for it, because an answer is of no use once that session has ended.
"""

import json

from tenfour.config import limits, names
from tenfour.core.agents import identity
from tenfour.core.agents.addresses import Address
from tenfour.core.agents.sessions import Session
from tenfour.core.mail import deliveries, messages
from tenfour.core.mail.messages import Header
from tenfour.core.requests import lifecycle
from tenfour.store.database import Transaction

_KEY = "tenfour.permission"
_SCHEMA = json.dumps({"type": "boolean"})


def ask(tx: Transaction, session: Session, text: str) -> Header:
    key = f"{_KEY}.{session.id}.{names.new_id()}"
    user = Address("", identity.user(tx))
    body = limits.validate_body(text)
    return lifecycle.ask(tx, session.agent_id, user, body, key=key, deadline=None, schema=_SCHEMA)


def is_granted(tx: Transaction, header: Header) -> bool:
    """Return whether the user said yes. The answer of an agent to which it was reassigned does not count."""
    request = lifecycle.view(tx, str(header.sender_id), header)
    is_by_user = lifecycle.status_of(tx, header).owner_id == identity.user(tx)
    return (
        is_by_user
        and request.state == "completed"
        and (request.answer or "").strip("\ufeff \t\r\n") == "true"
    )


def close(tx: Transaction, header: Header) -> None:
    """Withdraw the request if it is open. Its answer is for Tenfour, so it leaves the worker's inbox."""
    if not lifecycle.status_of(tx, header).has_ended:
        lifecycle.move(tx, None, header, "cancelled")
    deliveries.end_unread(tx, header, "withdrawn", "request_cancelled")
    lifecycle.discard_replies(tx, header, str(header.sender_id))


def close_all(tx: Transaction, session: Session) -> None:
    """Close the requests of a session that ends."""
    prefix = f"{_KEY}.{session.id}"
    query = "SELECT seq FROM messages JOIN requests USING (seq) WHERE sender_id = ? AND key > ? AND key < ?"
    for header in messages.by_seqs(tx, tx.column(query, session.agent_id, f"{prefix}.", f"{prefix}/")):
        close(tx, header)


def list_open(tx: Transaction) -> list[Header]:
    query = """SELECT seq FROM requests CROSS JOIN messages USING (seq)
               WHERE ended IS NULL AND board IS NULL AND key GLOB ?"""
    return messages.by_seqs(tx, tx.column(query, f"{_KEY}.*"))
