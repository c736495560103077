"""Who edited what, and the warnings that follow from it."""

from typing import NamedTuple

from tenfour.core.agents import addresses, machines
from tenfour.core.common import feed
from tenfour.core.common.records import to_datetime
from tenfour.core.files import paths, patterns, reservations
from tenfour.core.files.paths import FileTarget
from tenfour.core.mail import notices
from tenfour.store.database import Transaction
from tenfour.structs import as_json

_LIVE = "EXISTS (SELECT 1 FROM sessions WHERE sessions.agent_id = edits.agent_id AND alive(life))"


class FileEdit(NamedTuple):
    path: str
    agent_id: str
    root: str
    head: str | None
    time: float


def record(
    tx: Transaction, agent_id: str, target: FileTarget, repository: str | None, head: str | None
) -> None:
    row = (
        target.pattern,
        agent_id,
        target.repository_pattern(repository),
        target.path,
        head,
        target.root,
        tx.now,
    )
    tx.run("INSERT OR REPLACE INTO edits VALUES (?, ?, ?, ?, ?, ?, ?)", *row)
    feed.record(tx, "edit", agent_id, f"edited {target.shown}")
    warn_of_other_checkouts(tx, agent_id, target, repository)


def latest(tx: Transaction, limit: int) -> list[dict[str, str]]:
    """Who last changed what, newest first."""
    rows = tx.all(
        "SELECT path, root, name, time FROM edits JOIN agents ON id = agent_id ORDER BY time DESC LIMIT ?",
        limit,
    )
    return [
        {"path": path, "checkout": root, "agent": name, "time": as_json(to_datetime(time))}
        for path, root, name, time in rows
    ]


def by_the_live(tx: Transaction, where: str, *values: object) -> list[FileEdit]:
    query = f"SELECT {', '.join(FileEdit._fields)} FROM edits WHERE ({where}) AND {_LIVE} ORDER BY time"
    return [FileEdit(*row) for row in tx.all(query, *values)]


def touching(tx: Transaction, column: str, pattern: str) -> list[FileEdit]:
    """Edits of this path or, if it is a folder, of anything in it."""
    where = f"{column} = ?1 OR {column} > ?1 || '/' AND {column} < ?1 || '0'"
    return by_the_live(tx, where, pattern.removesuffix(paths.BENEATH))


def is_first_warning(tx: Transaction, agent_id: str, subject: str) -> bool:
    """True the first time that an agent is to be warned of something."""
    return bool(tx.run("INSERT OR IGNORE INTO warnings VALUES (?, ?, ?)", agent_id, subject, tx.now))


def warn_of_other_checkouts(
    tx: Transaction, agent_id: str, target: FileTarget, repository: str | None
) -> list[str]:
    """The same files in another checkout block nobody, but both sides hear of the overlap, once."""
    repository_pattern = target.repository_pattern(repository)
    if repository_pattern is None:
        return []
    reserved = reservations.overlapping(
        tx, [repository_pattern], "wait_id IS NULL AND root != ?", target.root
    )
    others = {(x.agent_id, x.root) for x in reserved} | {
        (x.agent_id, x.root) for x in touching(tx, "twin", repository_pattern)
    }
    warnings = []
    for other_id, root in sorted(others):
        if other_id != agent_id and root != target.root:
            for reader_id, worker_id, place in (
                (other_id, agent_id, target.root),
                (agent_id, other_id, root),
            ):
                warning = (
                    f"{addresses.name_of(tx, worker_id)} also works on {target.shown}, in {place}. "
                    "Nothing is blocked, but the two may not merge: see `tenfour conflicts`."
                )
                if is_first_warning(tx, reader_id, f"{worker_id} {repository_pattern}"):
                    notices.send(tx, reader_id, warning)
            warnings.append(warning)
    for other_id, pattern in tx.all(
        "SELECT agent_id, pattern FROM distant_reservations WHERE pattern >= ?1 AND pattern < ?1 || '0'",
        repository,
    ):
        if machines.is_online(tx, str(machines.key_of(other_id))) and patterns.overlap(
            repository_pattern, pattern
        ):
            warnings.append(warn_of_remote_reservation(tx, agent_id, other_id, target.shown))
    return list(dict.fromkeys(warnings))


def warn_of_remote_reservation(tx: Transaction, agent_id: str, other_id: str, shown: str) -> str:
    """It names only a path from this machine, so that no other machine can put text in a notice."""
    warning = (
        f"{addresses.name_of(tx, other_id)} has reserved files that overlap {shown}, on their machine. "
        "Nothing is blocked, but the two may not merge."
    )
    if is_first_warning(tx, agent_id, f"{other_id} {shown}"):
        notices.send(tx, agent_id, warning)
    return warning
