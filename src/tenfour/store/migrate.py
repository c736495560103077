"""Brings a database to this program's version. Migrations are numbered and forward-only."""

import os
from pathlib import Path

import apsw

from tenfour.errors import StoreError
from tenfour.store.failures import damaged
from tenfour.system import sync_folder
from tenfour.system.filesystem import PRIVATE_FILE

APPLICATION_ID = int.from_bytes(b"10-4")
_FOLDER = Path(__file__).with_name("migrations")
LAST_WITH_UNMARKED_BACKUPS = 8
MIGRATIONS = [_FOLDER / name for name in sorted(os.listdir(_FOLDER)) if name.endswith(".sql")]


def create(path: Path) -> None:
    """Create the database under another name and rename it, so that an empty file always means damage."""
    if Path(f"{path}-wal").exists():
        raise damaged(path, "it is missing, but its log is there")
    draft = path.with_suffix(".new")
    for leftover in path.parent.glob(f"{draft.name}*"):
        leftover.unlink()
    draft.touch(PRIVATE_FILE)
    db = apsw.Connection(str(draft))
    try:
        db.pragma("fullfsync", True)
        db.pragma("page_size", 2048)  # A send changes a row or two in each of several pages.
        db.pragma("application_id", APPLICATION_ID)
        upgrade(db)
        db.pragma("journal_mode", "wal")
    finally:
        db.close()
    draft.rename(path)
    sync_folder(path.parent)


def is_behind(db: apsw.Connection) -> bool:
    """Return whether the database needs migrating. Raise StoreError if it is newer than this program."""
    version: int = db.execute("PRAGMA user_version").get
    if version > len(MIGRATIONS):
        db.config(apsw.SQLITE_DBCONFIG_NO_CKPT_ON_CLOSE, 1)  # Even closing it must not write.
        raise StoreError(
            f"{db.filename} was written by a newer Tenfour (format {version}; this one reads up to "
            f"{len(MIGRATIONS)}). It was left untouched. Upgrade Tenfour, and restart what is running."
        )
    return version < len(MIGRATIONS)


def _is_unmarked_backup(db: apsw.Connection, version: int) -> bool:
    """Return whether this is a backup that version 0.1.0 made.

    SQLite counts the changes to a file's schema. The migrations make dozens, and copying into a new file one.
    """
    return version == LAST_WITH_UNMARKED_BACKUPS and db.pragma("schema_version") == 1


def upgrade(db: apsw.Connection) -> None:
    """Apply what is missing, all or nothing. Foreign keys are off, so that a table can be rebuilt."""
    try:
        with db:
            version: int = db.pragma("user_version")
            is_backup = _is_unmarked_backup(db, version)  # A migration could no longer tell.
            db.create_scalar_function("was_unmarked_backup", lambda *_: is_backup, 0)
            for number, migration in enumerate(MIGRATIONS[version:], start=version + 1):
                db.execute(migration.read_text(encoding="utf-8")).fetchall()
                db.pragma("user_version", number)
            if orphans := db.execute("PRAGMA foreign_key_check").fetchall():
                raise apsw.ConstraintError(f"rows of {orphans[0][0]} would refer to nothing")
    except (apsw.SQLError, apsw.ConstraintError) as error:
        raise StoreError(
            f"{db.filename} could not be upgraded ({error}), and was left as it is. "
            "Go back to the Tenfour that you had, and report this."
        ) from error
