"""The record of each landing that has begun to move its target, by which another process can finish it."""

import json
from typing import NamedTuple

from tenfour.core.home_wide import daemon_state
from tenfour.store.database import Transaction


class PendingLanding(NamedTuple):
    """A landing whose check has passed, and of which teammates have not been told."""

    id: str
    agent_id: str
    source: str
    """The checkout that lands."""
    target: str
    """The name of the branch that moves."""
    old_commit: str
    new_commit: str


def begin(tx: Transaction, landing: PendingLanding, process_token: str) -> None:
    """Record a landing, which counts as abandoned once the process with this token has died."""
    quoted = landing._replace(source=json.dumps(landing.source))  # A path may hold any bytes.
    tx.run("INSERT INTO landings VALUES (?2, ?1, ?3, ?4, ?5, ?6, ?7)", process_token, *quoted)


def end(tx: Transaction, landing: PendingLanding) -> bool:
    """Forget a landing. Return False if another process has ended it first."""
    if not tx.run("DELETE FROM landings WHERE id = ?", landing.id):
        return False
    tx.notify(daemon_state.TOPIC)  # The daemon may have no work left.
    return True


def abandoned(tx: Transaction) -> list[PendingLanding]:
    """List the landings whose process has died."""
    rows = tx.all(f"SELECT {', '.join(PendingLanding._fields)} FROM landings WHERE NOT alive(life)")
    return [each._replace(source=json.loads(each.source)) for each in map(PendingLanding._make, rows)]
