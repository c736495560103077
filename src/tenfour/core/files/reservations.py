"""Reservations of files, folders and globs, and the queue of agents that wait for them.

A queued reservation is a row of the same table, with a `wait_id`. Each pattern is also stored in `spans`,
with the text that its paths must start and end with. That index makes the cost of checking a path
independent of the number of reservations.

The functions at the end explain to an agent who keeps it out of a file, and how to reach them.
"""

import json
from collections.abc import Callable, Iterable
from typing import NamedTuple

from tenfour.config import durations, limits
from tenfour.core import feed, visibility
from tenfour.core.agents import addresses, identity
from tenfour.core.files import paths, patterns
from tenfour.core.files.paths import FileTarget
from tenfour.core.mail import notices
from tenfour.core.mail.messages import Header
from tenfour.core.records import Reservation, to_datetime
from tenfour.errors import Conflict
from tenfour.git import checkout
from tenfour.store.database import Transaction
from tenfour.structs import as_json

LISTED_HOLDERS = 100  # In an error's details.
TOPIC = "files"
HELD_REASON = "[held]"

# A reservation stops counting as soon as the process behind its session or its wait has died.
_IS_LIVE = """(session_id IS NULL OR (SELECT alive(life) FROM sessions WHERE sessions.id = session_id))
    AND (wait_id IS NULL OR (SELECT alive(life) FROM waits WHERE waits.id = wait_id))"""

# A path can be covered only by a pattern whose head is a prefix of the path, and whose tail is a suffix.
_BY_HEAD = """WITH heads AS MATERIALIZED (
    SELECT value FROM json_each(?1) WHERE EXISTS (SELECT 1 FROM spans WHERE head = value)
) SELECT reservation_id, pattern FROM heads CROSS JOIN spans ON head = heads.value"""
_NEAR_PATH = f"{_BY_HEAD} AND tail IN (SELECT value FROM json_each(?2))"
_TAILS_AGREE = "(tail = '' OR ?3 = '' OR substr(?3, -length(tail)) = substr(tail, -length(?3)))"
_NEAR_GLOB = f"""{_BY_HEAD} AND {_TAILS_AGREE} UNION ALL
    SELECT reservation_id, pattern FROM spans
    WHERE head > ?2 AND head < ?2 || char(1114111) AND {_TAILS_AGREE}"""


class ReservationRow(NamedTuple):
    id: int
    agent_id: str
    wait_id: int | None
    """It is set while the reservation is only queued for."""
    path: str
    pattern: str
    root: str
    shared: bool
    reason: str
    time: float
    expires: float | None

    @property
    def display_path(self) -> str:
        return paths.for_display(self.path, self.root)


class ReservationTerms(NamedTuple):
    agent_id: str
    shared: bool
    reason: str
    lifetime: float | None


def list_all(tx: Transaction) -> list[ReservationRow]:
    """Return every reservation, held or queued for."""
    return _select(tx, "1")


def held_by(tx: Transaction, agent_id: str) -> list[ReservationRow]:
    return _select(tx, "agent_id = ? AND wait_id IS NULL", agent_id)


def held_in(tx: Transaction, roots: list[str]) -> list[ReservationRow]:
    """Return the reservations that are held under these roots."""
    return _select(tx, "root IN (SELECT value FROM json_each(?)) AND wait_id IS NULL", json.dumps(roots))


def has_other_holder(tx: Transaction, roots: list[str], agent_id: str) -> bool:
    """Return whether any agent but this one holds something under these roots."""
    query = """SELECT 1 FROM reservations
               WHERE root IN (SELECT value FROM json_each(?)) AND wait_id IS NULL AND agent_id != ? LIMIT 1"""
    return bool(tx.value(query, json.dumps(roots), agent_id))


def summary_by_agent(tx: Transaction, roots: list[str]) -> dict[str, tuple[object, ...]]:
    """For each holder under these roots, return numbers that change whenever its reservations there do."""
    rows = tx.all(
        """SELECT agent_id, count(*), max(time) FROM reservations
           WHERE root IN (SELECT value FROM json_each(?)) AND wait_id IS NULL GROUP BY agent_id""",
        json.dumps(roots),
    )
    return {row[0]: row for row in rows}


def held_within(tx: Transaction, agent_id: str, targets: list[FileTarget] | None) -> list[ReservationRow]:
    """Return an agent's own reservations: all of them, or those that are at or beneath these paths."""
    if targets is None:
        return held_by(tx, agent_id)
    # Patterns rather than paths are compared, so that every spelling releases what any spelling reserved.
    bases = tuple(_base(target.pattern) for target in targets)
    held = held_overlapping(tx, [target.pattern for target in targets])
    return [row for row in held if row.agent_id == agent_id and _base(row.pattern).startswith(bases)]


def _base(pattern: str) -> str:
    return pattern.replace("\\", "").removesuffix(paths.BENEATH) + "/"


def overlapping(tx: Transaction, wanted: Iterable[str]) -> list[ReservationRow]:
    """Return the reservations, held or queued for, that could share a file with any of these patterns."""
    return _overlapping(tx, wanted, "1")


def held_overlapping(
    tx: Transaction, wanted: Iterable[str], *, except_root: str | None = None
) -> list[ReservationRow]:
    """Return the held reservations that could share a file with any of these patterns."""
    return _overlapping(tx, wanted, "wait_id IS NULL AND root IS NOT ?", except_root)


def blocking_edit(tx: Transaction, agent_id: str, targets: Iterable[FileTarget]) -> list[ReservationRow]:
    """Return the reservations that keep an agent from these files. Its own and its ancestors' do not."""
    lineage = identity.lineage(tx, agent_id)
    blocking: dict[int, ReservationRow] = {}
    for target in targets:
        held = covering = held_overlapping(tx, [target.pattern])
        if target.pattern.endswith(paths.BENEATH):
            # To change a folder, the agent must share the folder itself, and not just something in it.
            covering = held_overlapping(tx, [target.pattern.removesuffix(paths.BENEATH)])
        is_sharer = any(row.shared and row.agent_id in lineage for row in covering)
        for row in held:
            if row.agent_id not in lineage and not (row.shared and is_sharer):
                blocking[row.id] = row
    return as_seen_by(tx, agent_id, list(blocking.values()))


def in_the_way_of(tx: Transaction, agent_id: str, targets: list[FileTarget]) -> list[ReservationRow]:
    """Return the reservations, held or queued for, that keep an agent from having these files to itself."""
    lineage = identity.lineage(tx, agent_id)
    wanted = [target.pattern for target in targets]
    rows = _overlapping(tx, wanted, "agent_id NOT IN (SELECT value FROM json_each(?))", json.dumps(lineage))
    return as_seen_by(tx, agent_id, rows)


def ahead_of(tx: Transaction, wait_id: int) -> list[ReservationRow]:
    """Return what a queued set must wait for: clashing reservations that are held, or were queued earlier.

    It may pass a set that is waiting for this very agent. Otherwise a holder could never add to what it has.
    """
    lineage, clashing = _clashing(tx, wait_id)

    def waits_for_this_agent(other_wait_id: int) -> bool:
        _, in_its_way = _clashing(tx, other_wait_id)
        return any(row.wait_id is None and row.agent_id in lineage for row in in_its_way)

    return [
        row
        for row in clashing
        if row.wait_id is None or (row.wait_id < wait_id and not waits_for_this_agent(row.wait_id))
    ]


def _clashing(tx: Transaction, wait_id: int) -> tuple[list[str], list[ReservationRow]]:
    """Return the waiter's lineage, and the reservations that clash with those it has queued for."""
    queued = tx.all("SELECT agent_id, shared, pattern FROM reservations WHERE wait_id = ?", wait_id)
    agent_id, shared, _ = queued[0]
    lineage = identity.lineage(tx, agent_id)
    wanted = [pattern for _, _, pattern in queued]
    clashes = "agent_id NOT IN (SELECT value FROM json_each(?)) AND NOT (shared AND ?)"
    return lineage, as_seen_by(tx, agent_id, _overlapping(tx, wanted, clashes, json.dumps(lineage), shared))


def as_seen_by(tx: Transaction, viewer_id: str, rows: list[ReservationRow]) -> list[ReservationRow]:
    """Return reservations without the reasons that are kept from this agent."""
    held = visibility.authors_held_from(tx, viewer_id, {row.agent_id for row in rows if row.reason})
    return [row._replace(reason=HELD_REASON) if row.reason and row.agent_id in held else row for row in rows]


def clear_reasons(tx: Transaction, agent_id: str) -> None:
    tx.run("UPDATE reservations SET reason = '' WHERE agent_id = ?", agent_id)


def repository_patterns(tx: Transaction, channel_id: str) -> list[tuple[str, str]]:
    """Return (agent id, pattern) for what a channel's members hold in repositories that others may have."""
    return tx.all(
        f"""SELECT agent_id, spans.pattern FROM reservations JOIN spans ON reservation_id = id
            WHERE agent_id IN (SELECT agent_id FROM members WHERE channel_id = ?) AND wait_id IS NULL
            AND spans.pattern NOT GLOB '/*' AND spans.pattern NOT GLOB 'folder:*'
            AND length(spans.pattern) <= ? AND {_IS_LIVE} ORDER BY id LIMIT ?""",
        channel_id,
        patterns.MAX_LENGTH,
        limits.PATHS,
    )


def holders_and_roots(tx: Transaction) -> list[tuple[str, str]]:
    """Return (agent name, root) for each checkout in which an agent holds or has queued for a reservation."""
    return tx.all(
        f"SELECT DISTINCT name, root FROM reservations JOIN agents ON agents.id = agent_id WHERE {_IS_LIVE}"
    )


def as_record(tx: Transaction, row: ReservationRow, warnings: Iterable[str] = ()) -> Reservation:
    return Reservation(
        path=row.path,
        checkout=row.root if checkout.is_git(row.root) else None,
        holder=addresses.name_of(tx, row.agent_id),
        shared=bool(row.shared),
        queued=row.wait_id is not None,
        reason=row.reason,
        since=to_datetime(row.time),
        expires=to_datetime(row.expires) if row.expires else None,
        warnings=list(warnings),
    )


def queue(
    tx: Transaction,
    wait_id: int,
    terms: ReservationTerms,
    targets: Iterable[FileTarget],
    repositories: dict[str, str],
) -> None:
    """Queue for a set of files. `repositories` maps the root of each checkout to its repository's id."""
    for target in targets:
        reservation_id = tx.insert(
            """INSERT INTO reservations (agent_id, wait_id, path, pattern, root, shared, reason, time)
               VALUES (?, ?, ?, ?, ?, ?, ?, ?)""",
            terms.agent_id,
            wait_id,
            target.path,
            target.pattern,
            target.root,
            terms.shared,
            terms.reason,
            tx.now,
        )
        _index_target(tx, reservation_id, target, repositories)


def grant(
    tx: Transaction, wait_id: int, terms: ReservationTerms, session_id: int | None
) -> list[ReservationRow]:
    """Turn a whole queued set into reservations. One that the agent already had is renewed."""
    queued = _select(tx, "wait_id = ?", wait_id)
    lifetime = terms.lifetime or (None if session_id else limits.SHELL_RESERVATION)
    expires = tx.now + lifetime if lifetime else None
    for row in queued:
        earlier_reason = tx.value(
            """DELETE FROM reservations WHERE agent_id = ? AND path IN (?2, ?2 || '/') AND wait_id IS NULL
               AND session_id IS ?3 AND task_seq IS NULL RETURNING reason""",
            terms.agent_id,
            row.path.rstrip("/"),
            session_id,
        )
        tx.run(
            """UPDATE reservations SET wait_id = NULL, session_id = ?, time = ?, expires = ?, reason = ?
               WHERE id = ?""",
            session_id,
            tx.now,
            expires,
            terms.reason or earlier_reason or "",
            row.id,
        )
        feed.record(tx, "reservation", terms.agent_id, f"reserved {row.display_path}")
    identity.mark_progress(tx, terms.agent_id)
    tx.notify(TOPIC)
    return _by_ids(tx, [row.id for row in queued])


def hold_for_task(
    tx: Transaction,
    agent_id: str,
    task: Header,
    *,
    targets: list[FileTarget],
    repositories: dict[str, str],
    session_id: int | None,
) -> None:
    """Reserve a task's files for as long as its claim lasts. The caller has checked that they are free."""
    for target in targets:
        reservation_id = tx.insert(
            """INSERT INTO reservations (agent_id, session_id, task_seq, path, pattern, root, shared, reason,
               time, expires) VALUES (?, ?, ?, ?, ?, ?, 0, ?, ?, ?)""",
            agent_id,
            session_id,
            task.seq,
            target.path,
            target.pattern,
            target.root,
            f"task {task.id}",
            tx.now,
            None if session_id else tx.now + limits.TASK_SILENCE,
        )
        _index_target(tx, reservation_id, target, repositories)
        feed.record(tx, "reservation", agent_id, f"reserved {target.display_path}")


def detach_task(tx: Transaction, task_seq: int) -> None:
    """Let a task's reservations outlast their session, as its claim does."""
    update = "UPDATE reservations SET session_id = NULL, expires = ? WHERE task_seq = ?"
    tx.run(update, tx.now + limits.TASK_SILENCE, task_seq)


def release_for_task(tx: Transaction, task: Header) -> None:
    """End the reservations that came with the claim of a task."""
    release(tx, _select(tx, "task_seq = ?", task.seq), None, "released")
    tx.run("DELETE FROM reservations WHERE task_seq = ?", task.seq)  # What is left belongs to dead sessions.


def cancel_wait(tx: Transaction, wait_id: int) -> None:
    """Take whatever this wait has queued for out of the queue."""
    if tx.run("DELETE FROM reservations WHERE wait_id = ?", wait_id):
        tx.notify(TOPIC)


def release(tx: Transaction, rows: Iterable[ReservationRow], by: str | None, verb: str) -> None:
    """End these reservations. The feed says that `by`, or else each holder, did `verb` to the path."""
    for row in rows:
        tx.run("DELETE FROM reservations WHERE id = ?", row.id)
        feed.record(tx, "reservation", by or row.agent_id, f"{verb} {row.display_path}")
        tx.notify(TOPIC)


def release_for_session(tx: Transaction, session_id: int, agent_id: str) -> bool:
    """End the reservations of a session that is over. Return whether it had any."""
    if not tx.run("DELETE FROM reservations WHERE session_id = ?", session_id):
        return False
    feed.record(tx, "reservation", agent_id, "released all its reservations")
    tx.notify(TOPIC)
    return True


def force_release(tx: Transaction, rows: list[ReservationRow], by: str) -> None:
    """End other agents' reservations for the user. Each holder is told before its next edit."""
    for row in rows:
        release(tx, [row], by, f"broke the reservation of {addresses.name_of(tx, row.agent_id)} on")
        text = f"The user broke your reservation of {row.path}. Leave it alone, unless told otherwise."
        tx.run("INSERT INTO losses VALUES (?)", notices.send(tx, row.agent_id, text).seq)


def unread_release_notices(tx: Transaction, agent_id: str) -> dict[str, str]:
    """Return the text, by message id, of the first few notices of `force_release` that are still unread."""
    rows = tx.all(
        """SELECT id, body FROM losses CROSS JOIN deliveries USING (seq) JOIN messages USING (seq)
           WHERE agent_id = ? AND state = 'queued' LIMIT ?""",
        agent_id,
        limits.LISTED_ITEMS,
    )
    return dict(rows)


def expire_overdue(tx: Transaction) -> None:
    """End the reservations whose time has run out. A task's time counts from when its owner was last seen."""
    tx.run(
        """UPDATE reservations SET expires = (SELECT seen + ? FROM agents WHERE agents.id = agent_id)
           WHERE expires <= ? AND task_seq IS NOT NULL""",
        limits.TASK_SILENCE,
        tx.now,
    )
    release(tx, _select(tx, "expires <= ?", tx.now), None, "ran out of time on")
    tx.run("DELETE FROM reservations WHERE expires <= ?", tx.now)  # What is left belongs to dead sessions.


def move_session(tx: Transaction, session_id: int, new_agent_id: str) -> None:
    """Give a session's reservations to the agent that the session has become."""
    tx.run("UPDATE reservations SET agent_id = ? WHERE session_id = ?", new_agent_id, session_id)


def _select(tx: Transaction, where: str, *values: object) -> list[ReservationRow]:
    columns = ", ".join(ReservationRow._fields)
    rows = tx.all(f"SELECT {columns} FROM reservations WHERE ({where}) AND {_IS_LIVE} ORDER BY id", *values)
    return [ReservationRow(*row) for row in rows]


def _by_ids(tx: Transaction, ids: list[int]) -> list[ReservationRow]:
    return _select(tx, "id IN (SELECT value FROM json_each(?))", json.dumps(ids)) if ids else []


def _index_target(
    tx: Transaction, reservation_id: int, target: FileTarget, repositories: dict[str, str]
) -> None:
    _index(tx, reservation_id, target.pattern)
    if in_repository := target.repository_pattern(repositories.get(target.root)):
        _index(tx, reservation_id, in_repository)


def _index(tx: Transaction, reservation_id: int, pattern: str) -> None:
    head, tail = patterns.anchors(pattern)
    tx.run("INSERT INTO spans VALUES (?, ?, ?, ?)", reservation_id, pattern, head, tail)


def _overlapping(tx: Transaction, wanted: Iterable[str], where: str, *values: object) -> list[ReservationRow]:
    ids = []
    for pattern in wanted:
        near, keys = _index_query(pattern)
        # Comparing two patterns is the slow part, so the query rules out everything else first.
        candidates = tx.all(
            f"""SELECT id, near.pattern FROM ({near}) AS near CROSS JOIN reservations ON id = reservation_id
                WHERE {where}""",
            *keys,
            *values,
        )
        ids += [row_id for row_id, other in candidates if patterns.overlap(pattern, other)]
    return _by_ids(tx, ids)


def _index_query(pattern: str) -> tuple[str, tuple[str, ...]]:
    """Return a query for the indexed patterns whose heads and tails fit this one, and the query's values."""
    head, tail = patterns.anchors(pattern)
    prefixes = json.dumps([head[:length] for length in range(len(head) + 1)])
    if patterns.is_glob(pattern):
        return _NEAR_GLOB, (prefixes, head, tail)
    suffixes = json.dumps([tail[start:] for start in range(len(tail) + 1)])
    return _NEAR_PATH, (prefixes, suffixes)


ContactHint = Callable[[str], str]
"""Takes an agent's name, and returns the command or the tool call that sends that agent a message."""


def contact_by_tool(name: str) -> str:
    return f'peer_send_message(target="@{name}", message=...)'


def conflict_error(tx: Transaction, rows: list[ReservationRow], contact_hint: ContactHint) -> Conflict:
    """Return the error for a caller whom these reservations keep out."""
    return Conflict(describe(tx, rows, contact_hint), **error_details(tx, rows))


def error_details(tx: Transaction, rows: list[ReservationRow]) -> dict[str, object]:
    return {"holders": as_json([as_record(tx, row) for row in rows[:LISTED_HOLDERS]])}


def describe(tx: Transaction, rows: list[ReservationRow], contact_hint: ContactHint) -> str:
    lines = [_describe_one(tx, row, contact_hint) for row in rows[: limits.LISTED_ITEMS]]
    return limits.abridge(lines, total=len(rows))


def _describe_one(tx: Transaction, row: ReservationRow, contact_hint: ContactHint) -> str:
    name = addresses.name_of(tx, row.agent_id)
    if row.wait_id:
        verb = "is queued for"
    elif row.shared:
        verb = "shares a reservation of"
    else:
        verb = "reserved"
    facts = [f"{durations.approximate(tx.now - row.time)} ago"]
    if row.expires:
        facts.append(f"{durations.approximate(row.expires - tx.now)} left")
    if row.reason:
        facts.append(f"their reason: {json.dumps(row.reason, ensure_ascii=False)}")
    else:
        facts.append("no reason given")
    if identity.is_flagged_stuck(tx, row.agent_id):
        facts.append("they seem stuck")
    return f"{name} {verb} {row.display_path} ({'; '.join(facts)}). Reach them with: {contact_hint(name)}"
