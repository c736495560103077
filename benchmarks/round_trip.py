"""A 100-byte message to another process and its reply, beside two bare fsynced commits."""

import subprocess
import sys
from statistics import median
from time import perf_counter

import apsw

import tenfour

BODY = "x" * 100
ROUNDS, EACH = 20, 100  # The two are timed in turn, so that a noisy moment hits both.
TARGET = 3

ECHO = """
import sys, tenfour
with tenfour.connect("echo", home=sys.argv[1]) as me:
    print(flush=True)
    while True:
        for message in me.read(wait=True):
            me.send(message.sender, message.body)
"""


def timed(action, *arguments):
    start = perf_counter()
    action(*arguments)
    return perf_counter() - start


def bare_commit(folder):
    bare = apsw.Connection(str(folder / "bare.db"))
    bare.execute("PRAGMA journal_mode = WAL; PRAGMA synchronous = FULL; CREATE TABLE t (body)").fetchall()
    return lambda: bare.execute("BEGIN IMMEDIATE; INSERT INTO t VALUES (?); COMMIT", (BODY,))


def measure(folder):
    commit = bare_commit(folder)

    def round_trip():
        me.send("echo", BODY)
        [reply] = me.read(wait=True, timeout=10)
        assert reply.body == BODY

    commits, trips = [], []
    home = folder / "home"
    with (
        tenfour.connect("timer", home=home) as me,
        subprocess.Popen([sys.executable, "-c", ECHO, home], stdout=subprocess.PIPE) as echo,
    ):
        try:
            echo.stdout.readline()
            for _ in range(ROUNDS):
                commits += [timed(commit) for _ in range(EACH)]
                trips += [timed(round_trip) for _ in range(EACH)]
        finally:
            echo.kill()
    figures = {
        "Round trip between two processes, fsync on": median(trips),
        "Two bare fsynced commits": 2 * median(commits),
    }
    return figures, median(trips) / (2 * median(commits)), TARGET
