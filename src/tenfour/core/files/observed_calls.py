"""The tool calls that can write, and when each ran. They are the evidence of who changed a file.

A call is `starting` while the guard decides, and then `running`. A command that leaves processes behind goes
on in the `background`. One that has `ended` is kept until the checkout has been searched for what it changed.
"""

import json
from collections.abc import Iterable
from typing import Literal, NamedTuple

from tenfour.store.database import Transaction

CallState = Literal["starting", "running", "background", "ended"]


class ObservedCall(NamedTuple):
    id: str
    root: str
    agent_id: str
    session_id: int | None
    call_id: str
    state: CallState
    is_shell: bool
    detached: bool
    began: int
    """This and `ended` are in nanoseconds, to compare with files' change times."""
    ended: int | None
    time: float
    named_paths: list[str]
    """The files and folders that its arguments say it writes."""
    processes: list[int]
    """The ids of the processes that were there before it. In the background, those that it left behind."""

    def names(self, path: str) -> bool:
        return any(f"{path}/".startswith(f"{named}/") for named in self.named_paths)


_COLUMNS = ", ".join(ObservedCall._fields)
_HAS_LIVE_SESSION = "EXISTS (SELECT 1 FROM sessions WHERE sessions.id = session_id AND alive(life))"


def add(tx: Transaction, call: ObservedCall) -> None:
    *plain, named_paths, processes = call
    insert = f"INSERT INTO observed_calls ({_COLUMNS}) VALUES ({', '.join('?' for _ in call)})"
    tx.run(insert, *plain, json.dumps(named_paths), json.dumps(processes))


def extend(tx: Transaction, outer: str, inner: str) -> None:
    """Count the foreground commands of a checkout as those of one inside it too, which they can reach."""
    tx.run(
        f"""INSERT OR IGNORE INTO observed_calls ({_COLUMNS})
            SELECT {_COLUMNS.replace("root", "?2")} FROM observed_calls
            WHERE root = ?1 AND is_shell AND state != 'background' ORDER BY rowid""",
        outer,
        inner,
    )


def mark_running(tx: Transaction, call: ObservedCall, began: int) -> None:
    """Note that a call has begun, in each of its checkouts."""
    update = "UPDATE observed_calls SET state = 'running', began = ?, time = ? WHERE id = ?"
    tx.run(update, began, tx.now, call.id)


def cancel(tx: Transaction, call: ObservedCall) -> None:
    """Forget a call that was blocked, in each of its checkouts."""
    tx.run("DELETE FROM observed_calls WHERE id = ?", call.id)


def mark_background(tx: Transaction, call: ObservedCall, processes: list[int], ended: int | None) -> None:
    """Note that a command goes on while these processes do or, if none is known, until `ended`."""
    tx.run(
        "UPDATE observed_calls SET state = 'background', processes = ?, ended = ? WHERE root = ? AND id = ?",
        json.dumps(processes),
        ended,
        call.root,
        call.id,
    )


def mark_ended(tx: Transaction, call: ObservedCall, ended: int) -> None:
    tx.run(
        """UPDATE observed_calls SET state = 'ended', processes = '[]', ended = coalesce(ended, ?)
           WHERE root = ? AND id = ?""",
        ended,
        call.root,
        call.id,
    )


def delete(tx: Transaction, calls: Iterable[ObservedCall]) -> None:
    for call in calls:
        tx.run("DELETE FROM observed_calls WHERE root = ? AND id = ?", call.root, call.id)


def in_checkout(tx: Transaction, root: str) -> list[ObservedCall]:
    return _select(tx, "root = ?", root)


def of_peers(tx: Transaction, root: str, agent_id: str) -> list[ObservedCall]:
    """Return the calls of other agents in a checkout. An agent's own ended calls can be many."""
    return _select(tx, "root = ? AND agent_id != ?", root, agent_id)


def in_background(tx: Transaction, root: str) -> list[ObservedCall]:
    return _select(tx, "root = ? AND state = 'background'", root)


def running_in_session(tx: Transaction, session_id: int | None) -> list[ObservedCall]:
    return _select(tx, "session_id = ? AND state IN ('starting', 'running')", session_id)


def abandoned(tx: Transaction, root: str) -> list[ObservedCall]:
    """Return the calls whose sessions ended before they did."""
    return _select(tx, f"root = ? AND state IN ('starting', 'running') AND NOT {_HAS_LIVE_SESSION}", root)


def roots_with_background_commands(tx: Transaction) -> list[str]:
    return tx.column("SELECT DISTINCT root FROM observed_calls WHERE state = 'background'")


def transfer(tx: Transaction, old_agent_id: str, new_agent_id: str) -> None:
    tx.run("UPDATE observed_calls SET agent_id = ? WHERE agent_id = ?", new_agent_id, old_agent_id)


def prune(tx: Transaction, cutoff: float) -> None:
    """Forget the calls from before this time, unless they are still going on in a live session."""
    is_over = f"(state = 'ended' OR NOT {_HAS_LIVE_SESSION})"
    tx.run(f"DELETE FROM observed_calls WHERE time < ? AND {is_over}", cutoff)


def _select(tx: Transaction, where: str, *values: object) -> list[ObservedCall]:
    rows = tx.all(f"SELECT {_COLUMNS} FROM observed_calls WHERE {where} ORDER BY rowid", *values)
    return [ObservedCall._make([*row[:-2], json.loads(row[-2]), json.loads(row[-1])]) for row in rows]
