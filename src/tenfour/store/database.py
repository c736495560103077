"""Opens the database, and runs transactions on it."""

import os
import threading
import time
from collections.abc import Callable, Iterator
from contextlib import AbstractContextManager, ExitStack, closing, contextmanager, suppress
from pathlib import Path
from typing import Any

import apsw

from tenfour.config import home as homes
from tenfour.errors import StoreError
from tenfour.store import liveness, migrate
from tenfour.store.failures import DiskFull, FailureExplainer, damaged, disk_full, is_out_of_room
from tenfour.store.notifications import Notifier
from tenfour.system import FileLock, sync

LOCK_TIMEOUT = 10.0
LOG_LIMIT = 8 << 20  # Bytes that the write-ahead log shrinks back to after a burst.
LOG_CEILING = 256 << 20  # It cannot be reused under a reader, so past this, writers wait for the readers.
STATEMENTS = 512  # Kept compiled. The default of 100 is fewer than a linked machine goes through.

Row = tuple[Any, ...]

clock = time.time  # The one clock behind every deadline, so that tests can move it.


class Transaction:
    """Runs queries at one instant, `now`. The listeners of its `topics` are woken once it has committed.

    SQL can call `alive(token)`, `casefold(text)` and `caller_token()`, which returns `token_id`.
    """

    def __init__(self, db: apsw.Connection, now: float, store: "Store") -> None:
        self._db = db
        self._cursor = db.cursor()  # Making one for each statement would take 4% of a send's instructions.
        self.now = now
        self.home, self.token_id = store.home, store.token_id
        self.topics: set[str] = set()
        self.after_commit: list[Callable[[Store], None]] = []
        """Slow work that a write transaction leaves for when the lock has been released."""
        self.is_committed = False

    def all(self, sql: str, *values: Any) -> list[Row]:
        try:
            return self._cursor.execute(sql, values).fetchall()
        except BaseException:
            # After Ctrl-C, a half-read query would keep the whole connection on an old snapshot.
            self._cursor = self._db.cursor()
            raise

    def one(self, sql: str, *values: Any) -> Row | None:
        rows = self.all(sql, *values)
        return rows[0] if rows else None

    def value(self, sql: str, *values: Any) -> Any:
        rows = self.all(sql, *values)
        return rows[0][0] if rows else None

    def column(self, sql: str, *values: Any) -> list[Any]:
        return [row[0] for row in self.all(sql, *values)]

    def run(self, sql: str, *values: Any) -> int:
        """Run a statement, and return how many rows it changed."""
        self.all(sql, *values)
        return self._db.changes()

    def insert(self, sql: str, *values: Any) -> int:
        """Run an INSERT, and return the new row's id."""
        self.all(sql, *values)
        return self._db.last_insert_rowid()

    def notify(self, *topics: str) -> None:
        """Wake the listeners of these topics once the transaction has committed."""
        self.topics.update(topics)

    def savepoint(self) -> AbstractContextManager[object]:
        """Return a context whose changes are undone if it raises, while the transaction goes on."""
        return self._db

    def copy_into(self, target: apsw.Connection) -> None:
        """Copy the whole database, from one snapshot. In steps, each commit would start the copy again."""
        with target.backup("main", self._db, "main") as backup:
            backup.step()


def _commit(db: apsw.Connection, *, optional: bool) -> bool:
    try:
        db.execute("COMMIT")
    except apsw.Error as error:
        if optional and is_out_of_room(error):
            return False
        raise
    return True


def _roll_back(db: apsw.Connection) -> None:
    if db.in_transaction:
        db.execute("ROLLBACK")


class Store:
    """One process's handle on a home. Threads may share it; their transactions take turns.

    The first process to open a database makes a file of shared memory for it, which a full disk refuses.
    Until there is room for that file, each transaction opens the database for itself alone.
    """

    def __init__(self, home: Path, token_id: str | None = None) -> None:
        """`token_id` names the network token that all its transactions are made for, if there is one."""
        self.home, self.token_id = home, token_id
        self.path = home / homes.DATABASE
        self.notifier = Notifier(home / "bells")
        self.liveness = liveness.Liveness(home / liveness.FOLDER)
        self.explaining_failures = FailureExplainer(self.path)
        self._mutex = threading.Lock()
        self._db: apsw.Connection | None = None
        self._is_closed = False
        with self.explaining_failures, ExitStack() as opened:
            homes.prepare(home, self.notifier.folder, self.liveness.folder)
            self._write_lock = FileLock(home / "write.lock", LOCK_TIMEOUT)
            opened.callback(self._write_lock.close)
            if not self.path.exists():
                with self._write_lock:
                    if not self.path.exists():
                        migrate.create(self.path)
            self._file = self.path.stat()
            opened.callback(self.liveness.close)  # After the database, so a dead token means it is closed.
            opened.callback(self._disconnect)
            self._connect_if_room()
            opened.callback(self.notifier.close)
            self._opened = opened.pop_all()

    def _connect_if_room(self) -> apsw.Connection | None:
        with suppress(DiskFull), self.explaining_failures, ExitStack() as opened:
            db = opened.enter_context(self._open(locking_mode="normal"))
            if migrate.is_behind(db):
                with self._write_lock:
                    migrate.upgrade(db)
            db.pragma("foreign_keys", True)
            # SQLite keeps the log while any connection is open, and takes no lock on it that this disturbs.
            self._wal = opened.enter_context(open(f"{self.path}-wal", "r+b", buffering=0))
            self._db, self._connected = db, opened.pop_all()
        return self._db

    def _disconnect(self) -> None:
        if self._db:
            self._connected.close()

    @contextmanager
    def _open(self, *, locking_mode: str) -> Iterator[apsw.Connection]:
        flags = apsw.SQLITE_OPEN_READWRITE
        with closing(apsw.Connection(str(self.path), flags=flags, statementcachesize=STATEMENTS)) as db:
            db.set_busy_timeout(int(LOCK_TIMEOUT * 1000))
            if os.name == "nt":  # So that SQLite polls: under Wine, its blocking wait misses a release.
                db.setlk_timeout(0, 0)
            db.pragma("locking_mode", locking_mode)
            if db.pragma("application_id") != migrate.APPLICATION_ID:
                raise damaged(self.path, "it is empty, or not a Tenfour database")
            db.pragma("synchronous", "normal")
            db.pragma("fullfsync", True)  # On macOS, a checkpoint would otherwise stop at the drive's cache.
            db.pragma("journal_size_limit", LOG_LIMIT)
            db.create_scalar_function("alive", lambda *token: self.liveness.alive(str(token[0])), 1)
            db.create_scalar_function(
                "casefold", lambda *text: str(text[0]).casefold(), 1, deterministic=True
            )
            db.create_scalar_function("caller_token", lambda *_: self.token_id, 0, deterministic=True)
            yield db

    @contextmanager
    def _open_exclusively(self) -> Iterator[apsw.Connection]:
        """Open a connection that keeps all others out, and so needs no shared memory. It saves nothing."""
        with self._write_lock, self._open(locking_mode="exclusive") as db:
            db.execute("BEGIN")
            if migrate.is_behind(db):
                raise DiskFull(
                    f"The disk under {self.home} has no room to upgrade the store. Free some space."
                )
            yield db

    @contextmanager
    def read(self) -> Iterator[Transaction]:
        with self._while_open(), self.explaining_failures:
            if not (db := self._db or self._connect_if_room()):
                with self._open_exclusively() as db:
                    yield Transaction(db, clock(), self)
                return
            db.execute("BEGIN")
            try:
                yield Transaction(db, clock(), self)
            finally:
                _roll_back(db)

    @contextmanager
    def write(self, *, durable: bool = True, optional: bool = False) -> Iterator[Transaction]:
        """Run a write transaction. If `durable`, it is on the disk when it ends; if not, a power cut may lose
        it.

        On a full disk an `optional` one runs as usual, and is then dropped with no error. See `is_committed`.
        """
        with self._while_open(), self.explaining_failures:
            if not (db := self._db or self._connect_if_room()):
                if not optional:
                    raise disk_full(self.home)
                with self._open_exclusively() as db:
                    yield Transaction(db, clock(), self)
                return
            with self._write_lock:
                if self._wal.seek(0, os.SEEK_END) > LOG_CEILING:
                    db.wal_checkpoint(mode=apsw.SQLITE_CHECKPOINT_TRUNCATE)
                try:
                    db.execute("BEGIN IMMEDIATE")
                    migrate.is_behind(db)  # A newer Tenfour may have migrated it meanwhile.
                    tx = Transaction(db, clock(), self)
                    yield tx
                    tx.is_committed = _commit(db, optional=optional)
                finally:
                    _roll_back(db)
        if not tx.is_committed:
            return
        if tx.topics:
            self.notifier.notify(tx.topics)
        if durable:
            self._sync()
        for work in tx.after_commit:
            work(self)

    def _sync(self) -> None:
        """Sync the write-ahead log, as `synchronous = FULL` would, but after the lock has been released.

        A reader may thus see a commit just before it is durable. Whatever it stores in turn goes into the
        same log, and so cannot outlast that commit.
        """
        try:
            sync(self._wal)
        except OSError as error:
            raise StoreError(
                f"The disk under {self.home} did not confirm a write ({error.strerror}), so the last change "
                "may not survive a power cut. Check the disk, then `tenfour feed` before you repeat it."
            ) from error

    def _while_open(self) -> threading.Lock:
        if self._is_closed:
            raise StoreError("This connection is closed. Open another with tenfour.connect().")
        return self._mutex

    @property
    def file_id(self) -> str:
        """An id that tells this file from a copy. It omits the device, which a reboot may renumber."""
        return str(self._file.st_ino)

    def is_in_place(self) -> bool:
        """Return False once the home has been deleted, or moved away for a backup to take its place."""
        try:
            return os.path.samestat(self._file, self.path.stat())
        except OSError:
            return False

    def limit_cache(self, kibibytes: int) -> None:
        """Keep no more than this much of the database in memory."""
        with self.read() as tx:
            tx.run(f"PRAGMA cache_size = -{kibibytes}")

    def check_integrity(self) -> None:
        with self.read() as tx:
            if (verdict := tx.value("PRAGMA integrity_check(1)")) != "ok":
                raise damaged(self.path, " ".join(verdict.split()))

    def close(self) -> None:
        with self._mutex:
            self._is_closed = True
            self._opened.close()
