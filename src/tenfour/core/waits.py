"""Who is blocked on what."""

from collections.abc import Iterator
from contextlib import contextmanager

from tenfour.core.hub import Hub
from tenfour.core.messages import Header


@contextmanager
def blocked_on(hub: Hub, agent_id: str, request: Header) -> Iterator[None]:
    with hub.write(durable=False) as tx:
        insert = "INSERT INTO waits (agent_id, life, seq) VALUES (?, ?, ?)"
        wait_id = tx.insert(insert, agent_id, hub.life(), request.seq)
    try:
        yield
    finally:
        with hub.write(durable=False) as tx:
            tx.run("DELETE FROM waits WHERE id = ?", wait_id)
