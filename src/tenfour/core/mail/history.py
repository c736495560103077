"""Finding past messages by agent, channel, thread and text, without reading all of them.

Each thing that is asked for has a source: some indexes that together list every message that could match.
Which source lists the fewest is not known in advance. A word may be rare, or it may be common while the agent
that searches has little mail. So `find` reads a few numbers from each source, checks the messages of the one
that got furthest, and goes on from there. It thus costs about as much as the best source would alone.
"""

import json
from collections.abc import Sequence

from tenfour.core import visibility
from tenfour.core.agents.addresses import Address
from tenfour.core.mail import messages, search_index
from tenfour.core.mail.messages import Header
from tenfour.core.mail.search_index import Lookup
from tenfour.core.records import Message
from tenfour.store.database import Transaction

FIRST_STEP = 128
LONGEST_STEP = 8_192
NEWEST = 2**63 - 1

Source = list[Lookup]

_EVERYTHING = [Lookup("SELECT seq FROM messages WHERE ?", True)]
_SENT = "SELECT seq FROM messages WHERE sender_id = ?"
_POSTED = "SELECT seq FROM messages WHERE channel_id = ?"
REQUESTS = [Lookup("SELECT seq FROM messages WHERE kind != 'message' AND kind = ?", "request")]


def latest(
    tx: Transaction,
    viewer_id: str,
    *,
    peer: Address | None,
    thread: Header | None,
    search: str | None,
    everyone: bool,
    limit: int,
) -> list[Message]:
    """Return the latest messages that match, oldest first. Reading history delivers nothing."""
    sources = sources_for(tx, [peer] if peer else [], thread, search)
    if everyone:
        scope = "?2 IS NULL OR ?2 IN (sender_id, recipient_id, channel_id)"
    elif peer and peer.agent_id:
        scope = "(sender_id, recipient_id) IN (VALUES (?1, ?2), (?2, ?1))"
        sources.insert(0, _exchanged_by(viewer_id))
    elif peer or thread:
        scope = "?2 IS NULL OR channel_id = ?2"
    else:
        scope = """?1 IN (sender_id, recipient_id)
                   OR channel_id IN (SELECT channel_id FROM members WHERE agent_id = ?1)
                   OR channel_id IN (SELECT id FROM projects)
                      AND EXISTS (SELECT 1 FROM deliveries WHERE seq = messages.seq AND agent_id = ?1)"""
        sources.insert(0, _own_mail(tx, viewer_id))
    condition = f"""({scope}) AND (?3 OR {visibility.MESSAGE_VISIBLE})
        AND (?4 IS NULL OR ?4 IN (thread, id)) AND (?5 IS NULL OR instr(casefold(body), ?5))"""
    values = [
        viewer_id,
        peer and (peer.agent_id or peer.channel_id),
        everyone,
        thread and thread.thread,
        search and search.casefold(),
    ]
    seqs = find(tx, sources, condition, values, limit=limit)
    query = f"SELECT {messages.COLUMNS} FROM messages WHERE seq IN (SELECT value FROM json_each(?))"
    return [messages.from_row(tx, row) for row in tx.all(f"{query} ORDER BY seq", json.dumps(seqs))]


def sources_for(
    tx: Transaction, parties: list[Address], thread: Header | None, search: str | None
) -> list[Source]:
    """Return a source for each agent and channel, for the thread and for the text."""
    sources = []
    if thread:
        first = Lookup("SELECT seq FROM messages WHERE id = ?", thread.thread)
        sources.append([first, Lookup("SELECT seq FROM messages WHERE thread = ?", thread.thread)])
    for party in parties:
        if party.agent_id:
            sources.append(_exchanged_by(party.agent_id))
        else:
            sources.append([Lookup(_POSTED, str(party.channel_id))])
    if search and (lookups := search_index.lookups(tx, search)):
        sources.append(lookups)
    return sources


def _exchanged_by(agent_id: str) -> Source:
    return [Lookup(_SENT, agent_id), Lookup("SELECT seq FROM messages WHERE recipient_id = ?", agent_id)]


def _own_mail(tx: Transaction, agent_id: str) -> Source:
    """Return the source of what an agent sent, what reached it, and what was posted in its channels."""
    channel_ids = tx.column("SELECT channel_id FROM members WHERE agent_id = ?", agent_id)
    return [
        Lookup(_SENT, agent_id),
        Lookup("SELECT seq FROM deliveries WHERE agent_id = ? AND state = 'queued'", agent_id),
        Lookup("SELECT seq FROM deliveries WHERE agent_id = ? AND state = 'delivered'", agent_id),
        *(Lookup(_POSTED, channel_id) for channel_id in channel_ids),
    ]


def find(
    tx: Transaction,
    sources: list[Source],
    condition: str,
    values: Sequence[object],
    *,
    limit: int,
    beyond: int = NEWEST,
    forwards: bool = False,
) -> list[int]:
    """Return the numbers of the first messages that meet a condition, going back or forwards from `beyond`.

    Each source must list every message that meets it. Put the sources that are cheapest to read first.
    """
    check = f"""SELECT seq FROM messages NOT INDEXED WHERE ({condition})
        AND seq IN (SELECT value FROM json_each(?{len(values) + 1}))
        ORDER BY seq {"ASC" if forwards else "DESC"} LIMIT +?{len(values) + 2}"""
    found: list[int] = []
    step = FIRST_STEP
    while len(found) < limit:
        candidates = _furthest(tx, sources or [_EVERYTHING], beyond=beyond, forwards=forwards, step=step)
        found += tx.column(check, *values, json.dumps(candidates), limit - len(found))
        if len(candidates) < step:
            break
        beyond, step = candidates[-1], min(step * 2, LONGEST_STEP)
    return found


def _furthest(tx: Transaction, sources: list[Source], *, beyond: int, forwards: bool, step: int) -> list[int]:
    """Read the next numbers of each source. Return those that get furthest, or the first to reach its end."""
    bound = "seq > ? ORDER BY seq" if forwards else "seq < ? ORDER BY seq DESC"
    each_source = []
    for source in sources:
        seqs: set[int] = set()
        for query, value in source:
            seqs.update(tx.column(f"SELECT seq FROM ({query}) WHERE {bound} LIMIT +?", value, beyond, step))
        nearest = sorted(seqs, reverse=not forwards)[:step]
        if len(nearest) < step:
            return nearest
        each_source.append(nearest)
    return max(each_source, key=lambda nearest: abs(nearest[-1] - beyond))
