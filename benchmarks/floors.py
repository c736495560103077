"""What the machine can do with no Tenfour in the way."""

import subprocess
import sys
from time import perf_counter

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


def bare_start(*flags):
    subprocess.run([sys.executable, *flags, "-c", "pass"], input=b"", capture_output=True, check=True)
