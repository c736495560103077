"""Transactions on the one SQLite database."""

import os
import threading
import time
from collections.abc import Iterator
from contextlib import AbstractContextManager, ExitStack, contextmanager
from pathlib import Path
from typing import Any

import apsw

from tenfour.errors import StoreError
from tenfour.store import home as homes
from tenfour.store import migrate
from tenfour.store.doorbell import Doorbell
from tenfour.store.faults import Explaining, damaged
from tenfour.store.locks import Lives
from tenfour.system import Turnstile, sync

LOCK_TIMEOUT = 10.0
LOG_LIMIT = 8 << 20  # Bytes that the write-ahead log shrinks back to after a burst.
LOG_CEILING = 256 << 20  # It cannot be reused under a reader, so past this, writers wait for the readers.
STATEMENTS = 512  # Kept compiled. The default of 100 is fewer than a linked machine goes through.

Row = tuple[Any, ...]

clock = time.time  # The one clock behind every deadline, so that tests can move it.


class Transaction:
    """Queries at one instant, `now`. The topics in `rings` are rung once it has committed.

    SQL can call `alive(token)` and `casefold(text)`.
    """

    def __init__(self, db: apsw.Connection, now: float) -> None:
        self._db = db
        self.now = now
        self.rings: set[str] = set()

    def all(self, sql: str, *values: Any) -> list[Row]:
        return self._db.execute(sql, values).fetchall()

    def one(self, sql: str, *values: Any) -> Row | None:
        rows = self.all(sql, *values)
        return rows[0] if rows else None

    def value(self, sql: str, *values: Any) -> Any:
        rows = self.all(sql, *values)
        return rows[0][0] if rows else None

    def column(self, sql: str, *values: Any) -> list[Any]:
        return [row[0] for row in self.all(sql, *values)]

    def run(self, sql: str, *values: Any) -> int:
        """Returns how many rows changed."""
        self._db.execute(sql, values)
        return self._db.changes()

    def insert(self, sql: str, *values: Any) -> int:
        """Returns the new row's number."""
        self._db.execute(sql, values)
        return self._db.last_insert_rowid()

    def savepoint(self) -> AbstractContextManager[object]:
        """A part that is undone if it raises, while the rest goes on."""
        return self._db


class Store:
    """One process's handle on a home. Threads may share it; their transactions take turns."""

    def __init__(self, home: Path) -> None:
        self.home = home
        self.path = home / homes.DATABASE
        self.doorbell = Doorbell(home / "bells")
        self.lives = Lives(home / "lives")
        self.explaining = Explaining(self.path)
        self._mutex = threading.Lock()
        with self.explaining, ExitStack() as opened:
            homes.prepare(home, self.doorbell.folder, self.lives.folder)
            self._turnstile = Turnstile(home / "write.lock", LOCK_TIMEOUT)
            opened.callback(self._turnstile.close)
            self._connect(opened)
            opened.callback(self.lives.close)
            opened.callback(self.doorbell.close)
            self._opened = opened.pop_all()

    def _connect(self, opened: ExitStack) -> None:
        if not self.path.exists():
            with self._turnstile:
                if not self.path.exists():
                    migrate.create(self.path)
        db = self._db = apsw.Connection(
            str(self.path), flags=apsw.SQLITE_OPEN_READWRITE, statementcachesize=STATEMENTS
        )
        opened.callback(db.close)
        self._file = self.path.stat()
        db.set_busy_timeout(int(LOCK_TIMEOUT * 1000))
        if os.name == "nt":  # So that SQLite polls: under Wine, its blocking wait misses a release.
            db.setlk_timeout(0, 0)
        if db.pragma("application_id") != migrate.APPLICATION_ID:
            raise damaged(self.path, "it is empty, or not a Tenfour database")
        if migrate.is_behind(db):
            with self._turnstile:
                migrate.upgrade(db)
        # SQLite keeps the log while any connection is open, and takes no lock on it that this could disturb.
        self._log = opened.enter_context(open(f"{self.path}-wal", "r+b", buffering=0))  # noqa: SIM115
        db.pragma("synchronous", "normal")
        db.pragma("fullfsync", True)  # On macOS, a checkpoint would otherwise stop at the drive's cache.
        db.pragma("foreign_keys", True)
        db.pragma("journal_size_limit", LOG_LIMIT)
        db.create_scalar_function("alive", lambda *token: self.lives.alive(str(token[0])), 1)
        db.create_scalar_function("casefold", lambda *text: str(text[0]).casefold(), 1, deterministic=True)

    @contextmanager
    def read(self) -> Iterator[Transaction]:
        with self._while_open(), self.explaining:
            self._db.execute("BEGIN")
            try:
                yield Transaction(self._db, clock())
            finally:
                self._roll_back()

    @contextmanager
    def write(self, *, durable: bool = True) -> Iterator[Transaction]:
        """A durable transaction is on the disk when it ends. Any other survives all but a power cut."""
        with self._while_open(), self.explaining, self._turnstile:
            if self._log.seek(0, os.SEEK_END) > LOG_CEILING:
                self._db.wal_checkpoint(mode=apsw.SQLITE_CHECKPOINT_TRUNCATE)
            try:
                self._db.execute("BEGIN IMMEDIATE")
                migrate.is_behind(self._db)  # A newer Tenfour may have migrated it meanwhile.
                tx = Transaction(self._db, clock())
                yield tx
                self._db.execute("COMMIT")
            finally:
                self._roll_back()
        if tx.rings:
            self.doorbell.ring(tx.rings)
        if durable:
            self._sync()

    def _sync(self) -> None:
        """What `synchronous = FULL` would do, but after the lock is let go, so that nobody waits on our disk.

        A reader may thus see a commit just before it is durable. Whatever it stores in turn goes into
        the same log, and so cannot outlast that commit.
        """
        try:
            sync(self._log)
        except OSError as error:
            raise StoreError(
                f"The disk under {self.home} did not confirm a write ({error.strerror}), so the last change "
                "may not survive a power cut. Check the disk, then `tenfour feed` before you repeat it."
            ) from error

    def _while_open(self) -> threading.Lock:
        if self._log.closed:
            raise StoreError("This connection is closed. Open another with tenfour.connect().")
        return self._mutex

    def _roll_back(self) -> None:
        if self._db.in_transaction:
            self._db.execute("ROLLBACK")

    def is_in_place(self) -> bool:
        """Not once the home has been deleted, or moved away for a backup to take its place."""
        try:
            return os.path.samestat(self._file, self.path.stat())
        except OSError:
            return False

    def check_integrity(self) -> None:
        with self.read() as tx:
            if (verdict := tx.value("PRAGMA integrity_check(1)")) != "ok":
                raise damaged(self.path, " ".join(verdict.split()))

    def close(self) -> None:
        with self._mutex:
            self._opened.close()
