"""What the machine can do with no Tenfour in the way."""

import os
import subprocess
import sys
from functools import cache
from time import monotonic, perf_counter

import apsw

BODY = "x" * 100
COMMIT = "SQLite, synchronous = FULL"


def timed(action, *arguments):
    start = perf_counter()
    action(*arguments)
    return perf_counter() - start


def bare_commit(folder):
    bare = apsw.Connection(str(folder / "bare.db"))
    bare.execute("PRAGMA journal_mode = WAL; PRAGMA synchronous = FULL; CREATE TABLE t (body)").fetchall()
    return lambda: bare.execute("BEGIN IMMEDIATE; INSERT INTO t VALUES (?); COMMIT", (BODY,))


class BareMail:
    """The smallest program that passes a durable message through SQLite and a FIFO.

    It is as durable as Tenfour: a send is synced before it returns, and marking a message as read is not. It
    syncs the log itself, since `synchronous = FULL` would make each writer wait for the others' syncs.
    """

    called = "Bare SQLite and a FIFO"

    def __init__(self, home, name):
        os.makedirs(home, exist_ok=True)
        os.mkfifo(f"{home}/{name}")
        self._name = name
        self._fifo = cache(lambda owner: os.open(f"{home}/{owner}", os.O_RDWR))
        self._db = apsw.Connection(f"{home}/mail.db")
        self._db.set_busy_timeout(60_000)
        self._db.execute(
            """PRAGMA journal_mode = WAL; PRAGMA synchronous = NORMAL;
               CREATE TABLE IF NOT EXISTS mail (recipient, body, is_read DEFAULT 0);
               CREATE INDEX IF NOT EXISTS unread ON mail (recipient) WHERE NOT is_read"""
        ).fetchall()
        self._log = os.open(f"{home}/mail.db-wal", os.O_RDWR)

    def send(self, to):
        self._db.execute("INSERT INTO mail (recipient, body) VALUES (?, ?)", (to, BODY))
        os.fdatasync(self._log)
        os.write(self._fifo(to), b"!")

    def receive(self):
        mark = "UPDATE mail SET is_read = 1 WHERE recipient = ? AND NOT is_read RETURNING body"
        while True:
            os.read(self._fifo(self._name), 1 << 16)
            if bodies := [body for (body,) in self._db.execute(mark, (self._name,))]:
                return monotonic(), bodies


def bare_start(*flags):
    subprocess.run([sys.executable, *flags, "-c", "pass"], input=b"", capture_output=True, check=True)
