"""Reservations: leases on files, folders and globs. Those that are waited for queue in the same table."""

import json
from collections.abc import Iterable
from typing import NamedTuple

from tenfour.core import addresses, agents, checkout, deliveries, feed, limits, paths, spans
from tenfour.core.paths import Target
from tenfour.core.records import Reservation, moment
from tenfour.store.database import Transaction

TOPIC = "files"

STANDING = """(session_id IS NULL OR (SELECT alive(life) FROM sessions WHERE sessions.id = session_id))
    AND (wait_id IS NULL OR (SELECT alive(life) FROM waits WHERE waits.id = wait_id))"""


class Lease(NamedTuple):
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


class Terms(NamedTuple):
    agent_id: str
    shared: bool
    reason: str
    lifetime: float | None


def select(tx: Transaction, where: str, *values: object) -> list[Lease]:
    query = f"SELECT {', '.join(Lease._fields)} FROM reservations WHERE ({where}) AND {STANDING} ORDER BY id"
    return [Lease(*row) for row in tx.all(query, *values)]


def overlapping(tx: Transaction, patterns: Iterable[str], where: str = "1", *values: object) -> list[Lease]:
    ids = [each for pattern in patterns for each in spans.overlapping(tx, pattern, where, *values)]
    return select(tx, "id IN (SELECT value FROM json_each(?))", json.dumps(ids)) if ids else []


def against_edit(tx: Transaction, agent_id: str, targets: Iterable[Target]) -> list[Lease]:
    """What keeps an agent from changing these. It may use its own reservations and its ancestors'."""
    kin = agents.lineage(tx, agent_id)
    barring: dict[int, Lease] = {}
    for target in targets:
        held = [lease for lease in overlapping(tx, [target.pattern]) if lease.wait_id is None]
        # To change a folder, it must share the folder, and not just something in it.
        is_tree = target.pattern.endswith(paths.BENEATH)
        around = overlapping(tx, [target.pattern.removesuffix(paths.BENEATH)]) if is_tree else held
        is_sharer = any(x.shared and x.wait_id is None and x.agent_id in kin for x in around)
        barring |= {x.id: x for x in held if x.agent_id not in kin and not (x.shared and is_sharer)}
    return list(barring.values())


def ahead_of(tx: Transaction, wait_id: int) -> list[Lease]:
    """What a queued set must wait for: rival holders, and rivals that queued before it.

    It may pass one that is waiting for this very agent, or a holder could never add to what it has.
    """
    mine, rivals = _rivals(tx, wait_id)

    def awaits_me(other_wait: int) -> bool:
        return any(x.wait_id is None and x.agent_id in mine for x in _rivals(tx, other_wait)[1])

    return [x for x in rivals if x.wait_id is None or (x.wait_id < wait_id and not awaits_me(x.wait_id))]


def _rivals(tx: Transaction, wait_id: int) -> tuple[list[str], list[Lease]]:
    """The waiter's lineage, and the reservations that clash with what it wants."""
    wanted = tx.all("SELECT agent_id, shared, pattern FROM reservations WHERE wait_id = ?", wait_id)
    agent_id, shared, _ = wanted[0]
    kin = agents.lineage(tx, agent_id)
    clashes = "agent_id NOT IN (SELECT value FROM json_each(?)) AND NOT (shared AND ?)"
    return kin, overlapping(tx, [pattern for *_, pattern in wanted], clashes, json.dumps(kin), shared)


def queue(
    tx: Transaction, wait_id: int, terms: Terms, targets: Iterable[Target], repositories: dict[str, str]
) -> None:
    for target in targets:
        reservation_id = tx.insert(
            """INSERT INTO reservations (agent_id, wait_id, path, pattern, root, shared, reason, time)
               VALUES (?, ?, ?, ?, ?, ?, ?, ?)""",
            *(
                terms.agent_id,
                wait_id,
                target.path,
                target.pattern,
                target.root,
                terms.shared,
                terms.reason,
                tx.now,
            ),
        )
        for pattern in filter(None, (target.pattern, target.twin(repositories.get(target.root)))):
            spans.add(tx, reservation_id, pattern)


def grant(tx: Transaction, wait_id: int, terms: Terms, session_id: int | None) -> list[Lease]:
    """Turn a whole queued set into reservations. One that the agent already had is renewed."""
    queued = select(tx, "wait_id = ?", wait_id)
    lifetime = terms.lifetime or (None if session_id else limits.SHELL_RESERVATION)
    expires = lifetime and tx.now + lifetime
    for lease in queued:
        reason = tx.value(
            """DELETE FROM reservations WHERE agent_id = ? AND path IN (?2, ?2 || '/') AND wait_id IS NULL
               AND session_id IS ?3 RETURNING reason""",
            *(terms.agent_id, lease.path.rstrip("/"), session_id),
        )
        tx.run(
            """UPDATE reservations SET wait_id = NULL, session_id = ?, time = ?, expires = ?, reason = ?
               WHERE id = ?""",
            *(session_id, tx.now, expires, terms.reason or reason or "", lease.id),
        )
        feed.record(tx, "reservation", terms.agent_id, f"reserved {paths.shown(lease.path, lease.root)}")
    agents.note_work(tx, terms.agent_id)
    tx.rings.add(TOPIC)
    return select(tx, "id IN (SELECT value FROM json_each(?))", json.dumps([lease.id for lease in queued]))


def held_within(tx: Transaction, agent_id: str, targets: list[Target] | None) -> list[Lease]:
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


def drop(tx: Transaction, leases: Iterable[Lease], by: str | None, verb: str) -> None:
    for lease in leases:
        tx.run("DELETE FROM reservations WHERE id = ?", lease.id)
        feed.record(tx, "reservation", by or lease.agent_id, f"{verb} {paths.shown(lease.path, lease.root)}")
        tx.rings.add(TOPIC)


def break_(tx: Transaction, leases: list[Lease], by: str) -> None:
    for lease in leases:
        drop(tx, [lease], by, f"broke the reservation of {addresses.name_of(tx, lease.agent_id)} on")
        news = f"The person broke your reservation of {lease.path}. Leave it alone, unless told otherwise."
        tx.run("INSERT INTO losses VALUES (?)", deliveries.notify(tx, lease.agent_id, news).seq)


def view(tx: Transaction, lease: Lease, warnings: Iterable[str] = ()) -> Reservation:
    return Reservation(
        path=lease.path,
        checkout=lease.root if checkout.is_git(lease.root) else None,
        holder=addresses.name_of(tx, lease.agent_id),
        shared=bool(lease.shared),
        queued=lease.wait_id is not None,
        reason=lease.reason,
        since=moment(lease.time),
        expires=moment(lease.expires) if lease.expires else None,
        warnings=list(warnings),
    )
