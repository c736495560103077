"""A project's board: requests that last until they are done, and that agents take when they are ready to.

A task on the board is a request to the project's channel. Nobody gets a copy as mail, and it has no route, so
it wakes nobody and never leaves this machine. A claim is an attempt like any other, with reservations that
end when it does. `lifecycle` and `request_owners` do the rest.

One reservation may keep back thousands of ready tasks. They are then set aside under its path, their
*blocker*, so that a claim passes over all of them in one step for as long as that path is reserved.
"""

import json
from collections.abc import Iterator
from typing import NamedTuple

from tenfour.config import limits
from tenfour.core import feed, visibility
from tenfour.core.agents import addresses, identity
from tenfour.core.agents.addresses import Address
from tenfour.core.mail import messages
from tenfour.core.mail.messages import Header
from tenfour.core.records import DependencyAnswer, Task
from tenfour.core.requests import dependencies, lifecycle, request_owners
from tenfour.errors import Conflict, Invalid, NotFound
from tenfour.store.database import Row, Transaction

TITLE_CHARACTERS = 120
PAGE = 8
"""A claim reads this many ready tasks at first. If it passes over more, it sets them aside."""

_OPEN_STATES = "('queued', 'accepted', 'in_progress')"
# These are the tasks of project ?2 that agent ?1 could be given next.
_READY = f"""requests INDEXED BY ready_tasks CROSS JOIN messages USING (seq)
    WHERE board = ?2 AND board IS NOT NULL AND state = 'queued' AND unmet = 0 AND {visibility.MESSAGE_VISIBLE}
    AND NOT EXISTS (SELECT 1 FROM declines WHERE seq = messages.seq AND agent_id = ?1)"""
_SET_ASIDE = """requests INDEXED BY ready_tasks
    WHERE board = ? AND board IS NOT NULL AND state = 'queued' AND unmet = 0"""
_SUMMARY = f"""SELECT requests.seq, messages.id, {messages.SENDER}, {messages.TARGET}, state, unmet, files,
    substr(ltrim(body, char(9, 10, 13, 32)), 1, {TITLE_CHARACTERS + 1}), coalesce(number, 0),
    (SELECT name FROM agents WHERE id = attempts.agent_id AND outcome IS NOT 'queued'),
    (SELECT group_concat(earlier.id ORDER BY needs) FROM task_dependencies
     JOIN messages AS earlier ON earlier.seq = needs WHERE task_dependencies.seq = requests.seq)
    FROM requests CROSS JOIN messages USING (seq) LEFT JOIN attempts ON attempts.seq = requests.seq
    AND number = (SELECT max(number) FROM attempts WHERE seq = requests.seq)"""


class ReadyTask(NamedTuple):
    seq: int
    files: list[str]


# Adding and changing


def add(
    tx: Transaction,
    author_id: str,
    channel: Address,
    text: str,
    *,
    after: list[Header],
    files: list[str],
    key: str | None,
) -> Header:
    """Put a task on the board of the project whose channel this is. A repeated key adds nothing new."""
    limits.validate_body(text)
    key = limits.validate_label(key, "key") if key else None
    if key and (
        earlier := messages.find_repeat(
            tx, "request", sender_id=author_id, to=channel, body=text, key=key, files=[]
        )
    ):
        if not lifecycle.is_on_board(tx, earlier) or files_of(tx, earlier) != files:
            raise Conflict(f"The key {key!r} was used for a different request, {earlier.id}. Use a new key.")
        return earlier
    _require_room(tx, str(channel.channel_id))
    header = messages.store(tx, "request", sender_id=author_id, to=channel, body=text, key=key)
    insert = "INSERT INTO requests (seq, state, board, files) VALUES (?, 'queued', ?, ?)"
    tx.run(insert, header.seq, channel.channel_id, json.dumps(files))
    dependencies.change(tx, header, added=after, dropped=[])
    identity.mark_seen(tx, author_id)
    feed.record(tx, "request", author_id, f"added a task in {channel.label}", header.id)
    tx.notify(lifecycle.BOARD_TOPIC)
    return header


def count_open(tx: Transaction, project_id: str) -> int:
    query = f"SELECT count(*) FROM requests WHERE board = ? AND state IN {_OPEN_STATES}"
    return int(tx.value(query, project_id))


def _require_room(tx: Transaction, project_id: str) -> None:
    if count_open(tx, project_id) >= limits.OPEN_TASKS:
        raise Invalid(
            f"This project's board is at the limit of {limits.OPEN_TASKS:,} open tasks. "
            "Finish or cancel some first."
        )


def reorder(
    tx: Transaction, agent_id: str, task: Header, *, added: list[Header], dropped: list[Header]
) -> None:
    """Change what a task comes after. That is settled once it has an owner or is completed."""
    state = lifecycle.status_of(tx, task).state
    if state not in ("queued", "failed", "cancelled"):
        raise Conflict(f"Task {task.id} is already {state}, so what it comes after cannot change.")
    dependencies.change(tx, task, added=added, dropped=dropped)
    feed.record(tx, "request", agent_id, "changed the dependencies of a task", task.id)
    tx.notify(lifecycle.BOARD_TOPIC)


def reopen(tx: Transaction, agent_id: str, task: Header) -> None:
    """Put a failed or cancelled task back on the board, under the id by which others depend on it."""
    state = lifecycle.status_of(tx, task).state
    if state not in ("failed", "cancelled"):
        raise Conflict(f"Task {task.id} is {state}. Only one that failed or was cancelled can be put back.")
    _require_room(tx, str(task.to.channel_id))
    tx.run("UPDATE attempts SET outcome = 'queued' WHERE seq = ?", task.seq)
    tx.run("UPDATE requests SET progress = coalesce(answer, progress), answer = NULL WHERE seq = ?", task.seq)
    tx.run("DELETE FROM declines WHERE seq = ?", task.seq)
    lifecycle.set_state(tx, agent_id, task, "queued")


# Claiming


def find(tx: Transaction, viewer_id: str, project_id: str, task_id: str) -> Header:
    """Return a task of this project's board."""
    header = messages.by_id(tx, limits.validate_label(task_id, "id").lower())
    is_here = header and header.to.channel_id == project_id and lifecycle.is_on_board(tx, header)
    if not (header and is_here and messages.is_visible(tx, viewer_id, header.seq)):
        raise NotFound(f"This project's board has no task {task_id!r:.40}. See `tenfour task list --all`.")
    return header


def files_of(tx: Transaction, task: Header) -> list[str]:
    files: list[str] = json.loads(tx.value("SELECT files FROM requests WHERE seq = ?", task.seq))
    return files


def blockers(tx: Transaction, project_id: str) -> Iterator[str]:
    """Yield the paths under which ready tasks are set aside. Last comes "", for the rest, which are newer."""
    query = f"SELECT min(blocker) FROM {_SET_ASIDE} AND blocker > ?"
    blocker = ""
    while blocker := tx.value(query, project_id, blocker):
        yield blocker
    yield ""


def ready_for(tx: Transaction, agent_id: str, project_id: str, blocker: str) -> Iterator[ReadyTask]:
    """Yield the ready tasks with this blocker that an agent has not given back, oldest first."""
    query = f"SELECT seq, files FROM {_READY} AND blocker = ?3 AND requests.seq > ?4 ORDER BY seq LIMIT +?5"
    last, size = 0, PAGE
    while rows := tx.all(query, agent_id, project_id, blocker, last, size):
        yield from (ReadyTask(seq, json.loads(files)) for seq, files in rows)
        last, size = rows[-1][0], size * 4


def count_ready(tx: Transaction, viewer_id: str, project_id: str) -> int:
    return int(tx.value(f"SELECT count(*) FROM {_READY}", viewer_id, project_id))


def count_by_state(tx: Transaction, project_id: str, *, most: int) -> dict[str, int]:
    """Count the open tasks that are `claimed`, `waiting` for others, and `ready`, each only up to `most`."""
    conditions = {
        "claimed": "state IN ('accepted', 'in_progress')",
        "waiting": "state = 'queued' AND unmet > 0",
        "ready": "state = 'queued' AND unmet = 0",
    }
    query = "SELECT count(*) FROM (SELECT 1 FROM requests WHERE board = ? AND {} LIMIT +?)"
    return {name: tx.value(query.format(each), project_id, most) for name, each in conditions.items()}


def set_aside(tx: Transaction, blocker: str, seqs: list[int]) -> None:
    """Note the reserved path that keeps these tasks back."""
    update = "UPDATE requests SET blocker = ? WHERE seq IN (SELECT value FROM json_each(?))"
    tx.run(update, blocker, json.dumps(seqs))


def count_set_aside(tx: Transaction, project_id: str, blocker: str, *, most: int) -> int:
    query = f"SELECT count(*) FROM (SELECT 1 FROM {_SET_ASIDE} AND blocker = ? LIMIT +?)"
    return int(tx.value(query, project_id, blocker, most))


def is_ready(tx: Transaction, seq: int) -> bool:
    return bool(tx.value("SELECT state = 'queued' AND unmet = 0 FROM requests WHERE seq = ?", seq))


def why_not_ready(tx: Transaction, task: Header) -> str | None:
    """Say why a task cannot be claimed, whoever holds its files. Return None if it can."""
    status = lifecycle.status_of(tx, task)
    if status.has_ended:
        return f"Task {task.id} is already {status.state}."
    if status.owner_id:
        return f"{addresses.name_of(tx, status.owner_id)} got task {task.id} first. Claim another."
    if waited_for := dependencies.unmet(tx, task):
        ids = limits.abridge([each.id for each in waited_for], ", ")
        return _explain_held_back(tx, task) or f"Task {task.id} is not ready, since it comes after {ids}."
    return None


def _explain_held_back(tx: Transaction, task: Header) -> str | None:
    cause = messages.by_id(tx, dependencies.held_back(tx, str(task.to.channel_id)).get(task.seq))
    if cause is None:
        return None
    state = lifecycle.status_of(tx, cause).state
    way_on = dependencies.way_on(cause.id, task.id if cause in dependencies.of(tx, task) else "ID")
    return f"Task {task.id} is held back by {cause.id}, which {dependencies.UNDONE[state]}. {way_on}"


def accept(tx: Transaction, agent_id: str, task: Header, *, session_id: int | None) -> None:
    """Make an agent the owner of a ready task. It counts as dead once `session_id` has ended."""
    if reason := why_not_ready(tx, task):
        raise Conflict(reason)
    number = lifecycle.status_of(tx, task).attempt + 1
    lifecycle.move(tx, agent_id, task, "accepted")
    request_owners.add(tx, task, number=number, agent_id=agent_id, session_id=session_id)
    identity.mark_progress(tx, agent_id)


# Describing


def view(tx: Transaction, viewer_id: str, task: Header) -> Task:
    """Describe a task in full, with the answers of those that it comes after."""
    request = lifecycle.view(tx, viewer_id, task, with_body=True)
    [row] = tx.all(f"{_SUMMARY} WHERE requests.seq = ?", task.seq)
    summary = _summary(row, {})
    if summary.state == "queued" and not summary.ready:
        cause = dependencies.held_back(tx, str(task.to.channel_id)).get(task.seq)
        summary = summary._replace(held_back_by=cause, notes=[str(why_not_ready(tx, task))])
    return summary._replace(
        body=request.body,
        progress=request.progress,
        answer=request.answer,
        from_user=request.from_user,
        answer_from_user=request.answer_from_user,
        answer_attachments=request.answer_attachments,
        answers=_answers(tx, task),
    )


def _answers(tx: Transaction, task: Header) -> list[DependencyAnswer]:
    rows = tx.all(
        """SELECT messages.id, name, coalesce(answer, '') FROM task_dependencies
           CROSS JOIN requests ON requests.seq = needs CROSS JOIN messages ON messages.seq = needs
           CROSS JOIN attempts ON attempts.seq = needs AND outcome = 'completed'
           CROSS JOIN agents ON agents.id = agent_id WHERE task_dependencies.seq = ? ORDER BY needs""",
        task.seq,
    )
    return [DependencyAnswer(*row) for row in rows]


def list_tasks(
    tx: Transaction, viewer_id: str, project_id: str, *, all: bool = False, limit: int | None = None
) -> list[Task]:
    """List the tasks that are open, have failed or hold others back, or else all. The oldest are first."""
    rows = tx.all(
        f"""{_SUMMARY} WHERE board = ?2 AND {visibility.MESSAGE_VISIBLE} AND (
                ?3 OR ended IS NULL OR state = 'failed' OR state = 'cancelled' AND EXISTS (
                    SELECT 1 FROM task_dependencies JOIN requests AS later USING (seq)
                    WHERE needs = requests.seq AND later.ended IS NULL
                )
            ) ORDER BY requests.seq LIMIT ?4""",
        viewer_id,
        project_id,
        all,
        -1 if limit is None else limit,
    )
    held_back = dependencies.held_back(tx, project_id)
    return [_summary(row, held_back) for row in rows]


def _summary(row: Row, held_back: dict[int, str]) -> Task:
    seq, task_id, sender, to, state, unmet, files, start, attempt, owner, after = row
    title = start.partition("\n")[0].rstrip()
    if len(title) > TITLE_CHARACTERS:
        title = f"{title[: TITLE_CHARACTERS - 3]}..."
    return Task(
        id=task_id,
        sender=sender,
        to=to,
        receipts=[],
        notes=[],
        body=None,
        state=state,
        owner=owner,
        attempt=attempt,
        progress=None,
        answer=None,
        deadline=None,
        schema=None,
        title=title,
        ready=state == "queued" and not unmet,
        after=after.split(",") if after else [],
        files=json.loads(files),
        held_back_by=held_back.get(seq),
        answers=[],
    )
