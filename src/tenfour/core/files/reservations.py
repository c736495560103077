"""Reservations: leases on files, folders and globs. Those that are waited for queue in the same table.

An index of reservations' patterns, so that checking a path costs the same however many there are.
"""

import json
from collections.abc import Iterable
from typing import NamedTuple

from tenfour.config import limits
from tenfour.core.agents import addresses, identity
from tenfour.core.common import feed
from tenfour.core.common.records import Reservation, to_datetime
from tenfour.core.files import paths, patterns
from tenfour.core.files.paths import FileTarget
from tenfour.core.mail import notices
from tenfour.git import checkout
from tenfour.store.database import Transaction

TOPIC = "files"

_IS_LIVE = """(session_id IS NULL OR (SELECT alive(life) FROM sessions WHERE sessions.id = session_id))
    AND (wait_id IS NULL OR (SELECT alive(life) FROM waits WHERE waits.id = wait_id))"""


class ReservationRow(NamedTuple):
    id: int
    agent_id: str
    wait_id: int | None
    path: str
    pattern: str
    root: str
    shared: bool
    reason: str
    time: float
    expires: float | None


class ReservationTerms(NamedTuple):
    agent_id: str
    shared: bool
    reason: str
    lifetime: float | None


def select(tx: Transaction, where: str, *values: object) -> list[ReservationRow]:
    query = f"SELECT {', '.join(ReservationRow._fields)} FROM reservations WHERE ({where}) AND {_IS_LIVE} ORDER BY id"
    return [ReservationRow(*row) for row in tx.all(query, *values)]


def overlapping(
    tx: Transaction, patterns: Iterable[str], where: str = "1", *values: object
) -> list[ReservationRow]:
    ids = [each for pattern in patterns for each in _overlapping_ids(tx, pattern, where, *values)]
    return select(tx, "id IN (SELECT value FROM json_each(?))", json.dumps(ids)) if ids else []


def blocking_edit(tx: Transaction, agent_id: str, targets: Iterable[FileTarget]) -> list[ReservationRow]:
    """What keeps an agent from changing these. It may use its own reservations and its ancestors'."""
    kin = identity.lineage(tx, agent_id)
    barring: dict[int, ReservationRow] = {}
    for target in targets:
        held = [
            reservation for reservation in overlapping(tx, [target.pattern]) if reservation.wait_id is None
        ]
        # To change a folder, it must share the folder, and not just something in it.
        is_tree = target.pattern.endswith(paths.BENEATH)
        around = overlapping(tx, [target.pattern.removesuffix(paths.BENEATH)]) if is_tree else held
        is_sharer = any(x.shared and x.wait_id is None and x.agent_id in kin for x in around)
        barring |= {x.id: x for x in held if x.agent_id not in kin and not (x.shared and is_sharer)}
    return list(barring.values())


def ahead_of(tx: Transaction, wait_id: int) -> list[ReservationRow]:
    """What a queued set must wait for: rival holders, and rivals that queued before it.

    It may pass one that is waiting for this very agent, or a holder could never add to what it has.
    """
    mine, rivals = _rivals(tx, wait_id)

    def awaits_me(other_wait: int) -> bool:
        return any(x.wait_id is None and x.agent_id in mine for x in _rivals(tx, other_wait)[1])

    return [x for x in rivals if x.wait_id is None or (x.wait_id < wait_id and not awaits_me(x.wait_id))]


def _rivals(tx: Transaction, wait_id: int) -> tuple[list[str], list[ReservationRow]]:
    """The waiter's lineage, and the reservations that clash with what it wants."""
    wanted = tx.all("SELECT agent_id, shared, pattern FROM reservations WHERE wait_id = ?", wait_id)
    agent_id, shared, _ = wanted[0]
    kin = identity.lineage(tx, agent_id)
    clashes = "agent_id NOT IN (SELECT value FROM json_each(?)) AND NOT (shared AND ?)"
    return kin, overlapping(tx, [pattern for *_, pattern in wanted], clashes, json.dumps(kin), shared)


def queue(
    tx: Transaction,
    wait_id: int,
    terms: ReservationTerms,
    targets: Iterable[FileTarget],
    repositories: dict[str, str],
) -> None:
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
        for pattern in filter(
            None, (target.pattern, target.repository_pattern(repositories.get(target.root)))
        ):
            _index_pattern(tx, reservation_id, pattern)


def grant(
    tx: Transaction, wait_id: int, terms: ReservationTerms, session_id: int | None
) -> list[ReservationRow]:
    """Turn a whole queued set into reservations. One that the agent already had is renewed."""
    queued = select(tx, "wait_id = ?", wait_id)
    lifetime = terms.lifetime or (None if session_id else limits.SHELL_RESERVATION)
    expires = lifetime and tx.now + lifetime
    for reservation in queued:
        reason = tx.value(
            """DELETE FROM reservations WHERE agent_id = ? AND path IN (?2, ?2 || '/') AND wait_id IS NULL
               AND session_id IS ?3 RETURNING reason""",
            terms.agent_id,
            reservation.path.rstrip("/"),
            session_id,
        )
        tx.run(
            """UPDATE reservations SET wait_id = NULL, session_id = ?, time = ?, expires = ?, reason = ?
               WHERE id = ?""",
            session_id,
            tx.now,
            expires,
            terms.reason or reason or "",
            reservation.id,
        )
        feed.record(
            tx,
            "reservation",
            terms.agent_id,
            f"reserved {paths.for_display(reservation.path, reservation.root)}",
        )
    identity.mark_progress(tx, terms.agent_id)
    tx.notify(TOPIC)
    return select(
        tx, "id IN (SELECT value FROM json_each(?))", json.dumps([reservation.id for reservation in queued])
    )


def held_within(tx: Transaction, agent_id: str, targets: list[FileTarget] | None) -> list[ReservationRow]:
    """An agent's own reservations: all, or those that are these paths or lie beneath them."""
    if targets is None:
        return select(tx, "agent_id = ? AND wait_id IS NULL", agent_id)
    # Patterns rather than paths are compared, so that every spelling releases what any spelling reserved.
    bases = tuple(_base(target.pattern) for target in targets)
    near = overlapping(tx, [target.pattern for target in targets])
    return [
        x for x in near if x.agent_id == agent_id and x.wait_id is None and _base(x.pattern).startswith(bases)
    ]


def _base(pattern: str) -> str:
    return pattern.replace("\\", "").removesuffix(paths.BENEATH) + "/"


def release(tx: Transaction, reserved: Iterable[ReservationRow], by: str | None, verb: str) -> None:
    for reservation in reserved:
        tx.run("DELETE FROM reservations WHERE id = ?", reservation.id)
        feed.record(
            tx,
            "reservation",
            by or reservation.agent_id,
            f"{verb} {paths.for_display(reservation.path, reservation.root)}",
        )
        tx.notify(TOPIC)


def force_release(tx: Transaction, reserved: list[ReservationRow], by: str) -> None:
    for reservation in reserved:
        release(
            tx,
            [reservation],
            by,
            f"broke the reservation of {addresses.name_of(tx, reservation.agent_id)} on",
        )
        news = (
            f"The person broke your reservation of {reservation.path}. Leave it alone, unless told otherwise."
        )
        tx.run("INSERT INTO losses VALUES (?)", notices.send(tx, reservation.agent_id, news).seq)


def as_record(tx: Transaction, reservation: ReservationRow, warnings: Iterable[str] = ()) -> Reservation:
    return Reservation(
        path=reservation.path,
        checkout=reservation.root if checkout.is_git(reservation.root) else None,
        holder=addresses.name_of(tx, reservation.agent_id),
        shared=bool(reservation.shared),
        queued=reservation.wait_id is not None,
        reason=reservation.reason,
        since=to_datetime(reservation.time),
        expires=to_datetime(reservation.expires) if reservation.expires else None,
        warnings=list(warnings),
    )


# A path can only be covered by a pattern whose head is one of its starts, and whose tail one of its ends.
_AROUND = """WITH heads AS MATERIALIZED (
    SELECT value FROM json_each(?1) WHERE EXISTS (SELECT 1 FROM spans WHERE head = value)
) SELECT reservation_id, pattern FROM heads CROSS JOIN spans ON head = heads.value"""
_FOR_PATH = f"{_AROUND} AND tail IN (SELECT value FROM json_each(?2))"
_TAILS_AGREE = "(tail = '' OR ?3 = '' OR substr(?3, -length(tail)) = substr(tail, -length(?3)))"
_FOR_GLOB = f"""{_AROUND} AND {_TAILS_AGREE} UNION ALL
    SELECT reservation_id, pattern FROM spans
    WHERE head > ?2 AND head < ?2 || char(1114111) AND {_TAILS_AGREE}"""


def _index_pattern(tx: Transaction, reservation_id: int, pattern: str) -> None:
    tx.run("INSERT INTO spans VALUES (?, ?, ?, ?)", reservation_id, pattern, *patterns.anchors(pattern))


def _overlapping_ids(tx: Transaction, pattern: str, where: str, *values: object) -> list[int]:
    """Of the reservations that fit `where`, those that could cover a file which this pattern covers."""
    head, tail = patterns.anchors(pattern)
    starts = json.dumps([head[:length] for length in range(len(head) + 1)])
    keys: tuple[str, ...]
    if patterns.is_glob(pattern):
        near, keys = _FOR_GLOB, (starts, head, tail)
    else:
        near, keys = _FOR_PATH, (starts, json.dumps([tail[start:] for start in range(len(tail) + 1)]))
    # Comparing two patterns is the slow part, so everything else is ruled out first.
    query = f"SELECT id, near.pattern FROM ({near}) AS near CROSS JOIN reservations ON id = reservation_id"
    found = tx.all(f"{query} WHERE {where}", *keys, *values)
    return [reservation_id for reservation_id, other in found if patterns.overlap(pattern, other)]
