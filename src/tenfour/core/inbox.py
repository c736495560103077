"""Reading mail is take, hand over, confirm. What a dead reader took comes back, marked as a repeat."""

import json
from collections.abc import Iterable, Mapping
from typing import NamedTuple

from tenfour.core import access, deliveries, messages
from tenfour.core.addresses import Address
from tenfour.core.records import Message
from tenfour.store.database import Transaction


class Selection(NamedTuple):
    """Which of an agent's queued mail is wanted."""

    agent_id: str
    source: Address | None = None
    reply_to: str | None = None
    limit: int = -1
    retaker: str | None = None
    """A reader whose own unconfirmed takes are wanted again."""
    obeys_pause: bool = False
    """Nothing is wanted during a pause, nor anything from the other agent of a stopped loop."""


_SELECTED = f"""deliveries INDEXED BY inboxes JOIN messages USING (seq)
    WHERE agent_id = ?1 AND state = 'queued' AND (taken_by = ?2 OR {deliveries.UNCLAIMED})
    AND {access.MESSAGE_IN_REACH}
    AND (?3 IS NULL OR ?3 IN (sender_id, channel_id)) AND (?4 IS NULL OR reply_to = ?4)
    AND NOT (?5 AND (
        (SELECT paused FROM machine)
        OR EXISTS (SELECT 1 FROM stopped_loops WHERE stopped_loops.agent_id = ?1 AND waker_id = sender_id)
    ))"""


def _values(wanted: Selection) -> tuple[str | bool | None, ...]:
    source = wanted.source and (wanted.source.agent_id or wanted.source.channel_id)
    return wanted.agent_id, wanted.retaker, source, wanted.reply_to, wanted.obeys_pause


def count(tx: Transaction, wanted: Selection) -> int:
    # The + keeps SQLite from planning the query again for each limit.
    query = f"SELECT count(*) FROM (SELECT 1 FROM {_SELECTED} LIMIT +?6)"
    return int(tx.value(query, *_values(wanted), wanted.limit))


def peek(tx: Transaction, wanted: Selection) -> list[Message]:
    query = f"SELECT {messages.COLUMNS}, takes FROM {_SELECTED} ORDER BY seq LIMIT +?6"
    return [
        messages.record(row[:-1], repeat=row[-1] > 0) for row in tx.all(query, *_values(wanted), wanted.limit)
    ]


_COPY = f"""agent_id = ? AND state = 'queued'
    AND seq = (SELECT seq FROM messages WHERE id = ? AND {access.MESSAGE_IN_REACH})"""


def take(tx: Transaction, agent_id: str, life: str, mail: Iterable[Message]) -> None:
    """Keep other readers off this mail for as long as the taker lives."""
    for message in mail:
        tx.run(
            f"UPDATE deliveries SET taken_by = ?, takes = takes + 1 WHERE {_COPY}", life, agent_id, message.id
        )


def confirm(tx: Transaction, agent_id: str, details: Mapping[str, str]) -> list[str]:
    """Mark messages as delivered, each with a detail for its receipt. Confirming twice does no harm."""
    confirmed = []
    for message_id, detail in details.items():
        if seq := tx.value(f"SELECT seq FROM deliveries WHERE {_COPY}", agent_id, message_id):
            deliveries.move(tx, seq, message_id, agent_id, "queued", "delivered", detail)
            confirmed.append(message_id)
    return confirmed


def give_back(tx: Transaction, agent_id: str, life: str, only: Iterable[str] | None = None) -> None:
    """All that this reader took, or the messages with these ids."""
    ids = None if only is None else json.dumps(list(only))
    if tx.run(
        """UPDATE deliveries SET taken_by = NULL WHERE agent_id = ?1 AND state = 'queued' AND taken_by = ?2
           AND (?3 IS NULL OR seq IN (SELECT seq FROM json_each(?3) JOIN messages ON messages.id = value))""",
        *(agent_id, life, ids),
    ):
        tx.rings.add(agent_id)
