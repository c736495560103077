"""What `tenfour status` reports. The counts and latencies hold no names and no text."""

from collections import Counter

from tenfour.core import presence, visibility
from tenfour.core.agents import addresses
from tenfour.core.mail import deliveries, retention, wakes
from tenfour.core.records import LinkStatus, Status
from tenfour.core.requests import lifecycle
from tenfour.store.database import Transaction

LATENCY_SAMPLE = 1_000

_OTHER_MESSAGES = "SELECT kind, count(*) FROM messages WHERE kind != 'message' GROUP BY 1"
_OTHER_REQUESTS = "SELECT state, count(*) FROM requests WHERE state != 'completed' GROUP BY 1"
# In each inbox it asks for the states on each side of 'delivered', so that the index skips that one.
_OTHER_RECEIPTS = """SELECT state, count(*) FROM (
    SELECT state FROM agents CROSS JOIN deliveries ON agent_id = id AND state < 'delivered'
    UNION ALL SELECT state FROM agents CROSS JOIN deliveries ON agent_id = id AND state > 'delivered'
) GROUP BY 1"""


def view(
    tx: Transaction, agent_id: str, home: str, *, links: list[LinkStatus], dropped: dict[str, int]
) -> Status:
    """Describe an agent's work and the home. A token is told only of its own work and its own channels."""
    channels = visibility.channels_in_reach(tx)
    own = Status(
        name=addresses.name_of(tx, agent_id),
        home="",
        unread=deliveries.count_unread(tx, deliveries.Selection(agent_id)),
        requests=lifecycle.open_for(tx, agent_id),
        paused=wakes.is_paused(tx),
        stopped_loops=[],
        counts={},
        latency_ms={},
        links=[link for link in links if link.channel in channels],
    )
    if tx.token_id:
        return own
    return own._replace(
        home=home,
        stopped_loops=wakes.stopped_loops(tx),
        counts={
            "agents": dict(Counter(agent.state for agent in presence.list_agents(tx, home, all=True))),
            "messages": _tally(tx, "messages", _OTHER_MESSAGES, usual="message"),
            "receipts": _tally(tx, "deliveries", _OTHER_RECEIPTS, usual="delivered"),
            "requests": _tally(tx, "requests", _OTHER_REQUESTS, usual="completed"),
            "dropped": dropped,
            "store": {"bytes": retention.stored_bytes(tx)},
        },
        latency_ms=_latencies(tx),
    )


def _tally(tx: Transaction, table: str, others: str, *, usual: str) -> dict[str, int]:
    """Count the rows with each value. Nearly all have the usual one, which is counted by subtraction."""
    counts: dict[str, int] = dict(tx.all(others))
    counts[usual] = tx.value(f"SELECT count(*) FROM {table}") - sum(counts.values())
    return {name: count for name, count in sorted(counts.items()) if count}


def _latencies(tx: Transaction) -> dict[str, float]:
    """Return the milliseconds from sent to delivered, over the latest deliveries."""
    [row] = tx.all(
        """SELECT percentile(ms, 50), percentile(ms, 95), max(ms) FROM (
               SELECT max(settled - time, 0) * 1000 AS ms FROM deliveries JOIN messages USING (seq)
               WHERE state = 'delivered' ORDER BY seq DESC LIMIT ?
           )""",
        LATENCY_SAMPLE,
    )
    return {
        name: round(ms, 1) for name, ms in zip(("median", "p95", "max"), row, strict=True) if ms is not None
    }
