"""The order among a board's tasks: which needs which, and what a failure holds back.

Each task counts its dependencies that are not completed. The ready tasks are thus an index, and finding one
never walks the graph.
"""

import json
from collections import deque
from typing import NamedTuple

from tenfour.config import limits
from tenfour.core.mail import messages, notices
from tenfour.core.mail.messages import Header
from tenfour.core.states import RequestState
from tenfour.errors import Invalid
from tenfour.store.database import Transaction

UNDONE = {"failed": "has failed", "cancelled": "was cancelled"}
"""These are the states in which a task holds others back, with the words for each."""


class TaskWork(NamedTuple):
    """Where the code of a completed task is: a commit, and the git folder of a repository that has it."""

    repository: str
    commit: str


def set_work(tx: Transaction, task: Header, work: TaskWork | None) -> None:
    tx.run("UPDATE requests SET work = ? WHERE seq = ?", work and json.dumps(work), task.seq)


def earlier_work(tx: Transaction, task: Header) -> dict[TaskWork, str]:
    """Map the work of the completed tasks that this one comes after to the id of a task that it is from."""
    rows = tx.all(
        """SELECT work, id FROM task_dependencies CROSS JOIN requests ON requests.seq = needs
           CROSS JOIN messages ON messages.seq = needs
           WHERE task_dependencies.seq = ? AND state = 'completed' AND work IS NOT NULL ORDER BY needs""",
        task.seq,
    )
    return {TaskWork(*json.loads(work)): task_id for work, task_id in rows}


def of(tx: Transaction, task: Header) -> list[Header]:
    """List the tasks that this one comes after, oldest first."""
    return messages.by_seqs(tx, tx.column("SELECT needs FROM task_dependencies WHERE seq = ?", task.seq))


def unmet(tx: Transaction, task: Header) -> list[Header]:
    """List those of a task's dependencies that are not completed."""
    query = """SELECT needs FROM task_dependencies JOIN requests ON requests.seq = needs
               WHERE task_dependencies.seq = ? AND state != 'completed'"""
    return messages.by_seqs(tx, tx.column(query, task.seq))


def change(tx: Transaction, task: Header, *, added: list[Header], dropped: list[Header]) -> None:
    """Add and drop dependencies. Refuse a change with which the task would wait for itself."""
    for each in dropped:
        if not tx.run("DELETE FROM task_dependencies WHERE seq = ? AND needs = ?", task.seq, each.seq):
            raise Invalid(f"Task {task.id} does not come after {each.id}. See `tenfour show {task.id}`.")
    if cycle := _cycle(tx, task, added):
        path = limits.abridge([each.id for each in cycle], " after ")
        raise Invalid(f"That would make a cycle, in which no task could start: {path}. Leave one link out.")
    for each in added:
        tx.run("INSERT OR IGNORE INTO task_dependencies VALUES (?, ?)", task.seq, each.seq)
    if tx.value("SELECT count(*) FROM task_dependencies WHERE seq = ?", task.seq) > limits.TASK_DEPENDENCIES:
        raise too_many()
    tx.run("UPDATE requests SET unmet = ? WHERE seq = ?", len(unmet(tx, task)), task.seq)


def too_many() -> Invalid:
    return Invalid(
        f"That is over the limit of {limits.TASK_DEPENDENCIES:,} dependencies for one task. "
        "Put a task between, which comes after some of them."
    )


def _cycle(tx: Transaction, task: Header, added: list[Header]) -> list[Header]:
    """Return the cycle that the added dependencies would close, from the task back to itself, if any."""
    reached = _downstream(tx, [task.seq])
    seq = next((each.seq for each in added if each.seq in reached), None)
    if seq is None:
        return []
    cycle = [task]
    while seq is not None:
        cycle.append(messages.by_seq(tx, seq))
        seq = reached[seq]
    return cycle


def _downstream(tx: Transaction, starts: list[int]) -> dict[int, int | None]:
    """Map these tasks to None, and each task that comes after them to the one by which it was reached."""
    reached: dict[int, int | None] = dict.fromkeys(starts)
    unvisited = deque(starts)
    while unvisited:
        seq = unvisited.popleft()
        for later in tx.column("SELECT seq FROM task_dependencies WHERE needs = ?", seq):
            if later not in reached:
                reached[later] = seq
                unvisited.append(later)
    return reached


def held_back(tx: Transaction, project_id: str) -> dict[int, str]:
    """Map each task that comes after a failed or cancelled one, at any distance, to that one's id."""
    undone = tx.all(
        """SELECT seq, id FROM requests CROSS JOIN messages USING (seq)
           WHERE board = ? AND state IN ('failed', 'cancelled')""",
        project_id,
    )
    causes: dict[int, str] = dict(undone)
    found = {}
    for seq, earlier in _downstream(tx, list(causes)).items():
        if earlier is not None:
            found[seq] = causes[seq] = causes[earlier]
    return found


def is_any_held_back(tx: Transaction, project_id: str) -> bool:
    query = """SELECT 1 FROM requests CROSS JOIN task_dependencies ON needs = requests.seq
               CROSS JOIN requests AS later ON later.seq = task_dependencies.seq
               WHERE requests.board = ? AND requests.state IN ('failed', 'cancelled') AND later.ended IS NULL
               LIMIT 1"""
    return bool(tx.value(query, project_id))


def settle(tx: Transaction, task: Header, state: RequestState) -> None:
    """Act on the end of a task: let those after it start, or tell their authors that they cannot."""
    dependents = "SELECT seq FROM task_dependencies WHERE needs = ?"
    if state == "completed":
        tx.run(f"UPDATE requests SET unmet = unmet - 1 WHERE seq IN ({dependents})", task.seq)
        return
    for author_id, ids in tx.all(
        f"""SELECT sender_id, group_concat(id) FROM requests CROSS JOIN messages USING (seq)
            WHERE seq IN ({dependents}) AND +ended IS NULL GROUP BY sender_id""",
        task.seq,
    ):
        held = limits.abridge(ids.split(","), ", ")
        text = f"Task {task.id} {UNDONE[state]}, and holds back {held}. {way_on(task.id)}"
        notices.send(tx, author_id, text)


def way_on(cause_id: str, task_id: str = "ID") -> str:
    """Say what can be done about a task that holds others back."""
    return (
        f"Put it back with `tenfour task retry {cause_id}`, "
        f"or go on without it: `tenfour task edit {task_id} --not-after {cause_id}`."
    )
