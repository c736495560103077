"""The last seen version of each watched file, and the record of how those files changed."""

import os
from collections.abc import Iterable
from typing import Literal, NamedTuple

from tenfour.core.agents import addresses
from tenfour.core.files import copies, edits, paths, reservations
from tenfour.core.files.copies import FileVersion
from tenfour.core.records import Overwrite, to_datetime
from tenfour.git import checkout
from tenfour.store.database import Transaction

Cause = Literal["command", "background", "overlap", "recovery", "own", "unknown"]
"""What changed a file, as far as is known.

command     One agent's tool call was running, and the file is another's.
background  The same, for a command that had gone to the background.
overlap     Calls of several agents were running, so it could have been any of them.
recovery    `tenfour recover` did it.
own         An agent changed what it had every right to.
unknown     No agent's call was running, so it was probably the user.
"""
BY_A_PEER: tuple[Cause, ...] = ("command", "background", "overlap")
LISTED: tuple[Cause, ...] = (*BY_A_PEER, "recovery")
UNRELIABLE = "?"  # A stamp that starts with this matches no file, so that file is read again.


class SeenFile(NamedTuple):
    stamp: str
    version: FileVersion
    ignored: bool | None = None
    """Whether git ignored it when it was first copied. It is None until git has been asked."""


class OverwriteRow(NamedTuple):
    id: str
    root: str
    path: str
    owner_id: str
    by_id: str | None
    by_was_owner: bool
    cause: Cause
    old: FileVersion
    new: FileVersion
    time: float
    undone: bool = False
    seq: int = 0

    @property
    def display_path(self) -> str:
        return paths.storable(paths.for_display(self.path, self.root))


def last_seen(tx: Transaction, root: str) -> dict[str, SeenFile]:
    rows = tx.all("SELECT path, stamp, version, ignored FROM file_versions WHERE root = ?", root)
    return {
        os.fsdecode(path): SeenFile(stamp, FileVersion.decode(version), ignored)
        for path, stamp, version, ignored in rows
    }


def mark_seen(tx: Transaction, root: str, path: str, seen: SeenFile) -> None:
    insert = """INSERT INTO file_versions VALUES (?1, ?2, ?3, ?4, ?5)
                ON CONFLICT DO UPDATE SET stamp = ?3, version = ?4, ignored = coalesce(ignored, ?5)"""
    tx.run(insert, root, os.fsencode(path), seen.stamp, seen.version.encode(), seen.ignored)


def stop_watching(tx: Transaction, root: str, files: Iterable[str]) -> None:
    for path in files:
        tx.run("DELETE FROM file_versions WHERE root = ? AND path = ?", root, os.fsencode(path))


def add(tx: Transaction, row: OverwriteRow) -> None:
    tx.run(
        """INSERT INTO overwrites (id, root, path, owner_id, by_id, by_was_owner, cause, old, new, time)
           VALUES (?, ?, ?, ?, ?, ?, ?, ?, ?, ?)""",
        row.id,
        row.root,
        os.fsencode(row.path),
        row.owner_id,
        row.by_id,
        row.by_was_owner,
        row.cause,
        row.old.encode(),
        row.new.encode(),
        row.time,
    )


def mark_undone(tx: Transaction, row: OverwriteRow) -> None:
    tx.run("UPDATE overwrites SET undone = 1 WHERE seq = ?", row.seq)


def is_undone(tx: Transaction, row: OverwriteRow) -> bool:
    return bool(tx.value("SELECT undone FROM overwrites WHERE seq = ?", row.seq))


def newest_first(
    tx: Transaction, *, id: str | None = None, listed_only: bool = False, limit: int = -1
) -> list[OverwriteRow]:
    """Return the changes that have this id, or else all of them."""
    rows = tx.all(
        f"""SELECT {", ".join(OverwriteRow._fields)} FROM overwrites
            WHERE (?1 IS NULL OR id = ?1) AND (NOT ?2 OR cause IN {LISTED}) ORDER BY seq DESC LIMIT ?3""",
        id,
        listed_only,
        limit,
    )
    stored = (OverwriteRow(*row) for row in rows)
    return [
        row._replace(
            path=os.fsdecode(row.path),
            old=FileVersion.decode(str(row.old)),
            new=FileVersion.decode(str(row.new)),
        )
        for row in stored
    ]


def as_records(tx: Transaction, rows: Iterable[OverwriteRow]) -> list[Overwrite]:
    """Return one record for each command and file, even if the command was seen to change it twice."""
    records = {}
    for row in rows:
        if (row.id, row.path) not in records:
            records[row.id, row.path] = Overwrite(
                id=row.id,
                path=paths.storable(row.path),
                checkout=row.root if checkout.is_git(row.root) else None,
                owner=addresses.name_of(tx, row.owner_id),
                by=addresses.name_of(tx, row.by_id) if row.by_id else None,
                time=to_datetime(row.time),
                cause=row.cause,
                undone=bool(row.undone),
                undo_id=None,
            )
    return list(records.values())


def prune(tx: Transaction, *, cutoff: float, budget: int) -> None:
    """Forget old changes, and checkouts in which nothing is watched. Then delete the copies of those.

    Past the budget, the changes that no peer made go first, and then the oldest.
    """
    tx.run("DELETE FROM overwrites WHERE time < ?", cutoff)
    for root in tx.column("SELECT DISTINCT root FROM file_versions"):
        roots = edits.roots_within(tx, root)
        if not edits.summary_by_agent(tx, roots) and not reservations.summary_by_agent(tx, roots):
            tx.run("DELETE FROM file_versions WHERE root = ?", root)
    used = {FileVersion.decode(each).digest for each in tx.column("SELECT version FROM file_versions")}
    by_worth = f"SELECT seq, old, new FROM overwrites ORDER BY cause IN {LISTED} DESC, seq DESC"
    for seq, old, new in tx.all(by_worth):
        if budget < 0:
            tx.run("DELETE FROM overwrites WHERE seq = ?", seq)
            continue
        digests = {FileVersion.decode(old).digest, FileVersion.decode(new).digest} - used
        budget -= sum(copies.size(tx.home, digest) for digest in digests)
        used |= digests
    if not copies.are_being_taken(tx.home):  # Those have no row yet, and look old after a suspend.
        tx.after_commit.append(lambda store: copies.delete_unused(store.home, used, tx.now))
