"""Two machines, each a network namespace: the time to link them, and a round trip beside a local one."""

import json
import os
from contextlib import contextmanager
from statistics import median
from time import perf_counter

from benchmarks.floors import BODY
from benchmarks.table import PYTHON, ms, ratio
from tests.rig.lab import Lab

SECRET = "kq7d-x2mv-9rtz-hb4w-c8ne"
ROUNDS, EACH = 10, 100  # The two are timed in turn, so that a noisy moment hits both.
TARGET = 5

ECHO = """
import sys, tenfour
with tenfour.connect("echo", home=sys.argv[1]) as me:
    me.join("ops")
    print(flush=True)
    while True:
        for message in me.read(wait=True):
            me.send(message.sender, message.body)
"""
TIMER = """
import json, sys, time, tenfour
body, rounds, each = sys.argv[1], int(sys.argv[2]), int(sys.argv[3])

def trip(me, echo):
    start = time.perf_counter()
    me.send(echo, body)
    [reply] = me.read(wait=True, timeout=10)
    assert reply.body == body
    return time.perf_counter() - start

with tenfour.connect("timer", home="unlinked") as near, tenfour.connect("timer") as far:
    far.join("ops")
    far.read()
    while not (echoes := [agent.name for agent in far.who() if agent.name.startswith("echo@")]):
        time.sleep(0.1)
    local, remote = [], []
    for _ in range(rounds):
        local += [trip(near, "echo") for _ in range(each)]
        remote += [trip(far, echoes[0]) for _ in range(each)]
        time.sleep(1.5)  # So that receipts which are still crossing do not slow the local trips.
print(json.dumps([local, remote]))
"""


@contextmanager
def on_half_the_cores(half):
    """For the processes that start meanwhile. Real machines share no cores."""
    cores = sorted(os.sched_getaffinity(0))
    os.sched_setaffinity(0, cores[half::2] or cores)
    try:
        yield
    finally:
        os.sched_setaffinity(0, cores)


def time_to_link(first, second):
    """From the start of `join` on the second until it has read what the first had posted."""
    with on_half_the_cores(0):
        first("create", "ops", "-s", SECRET)
        first("send", "ops", BODY)
        first("read", "--timeout", "5")  # Meanwhile it settles in, as a channel that is waiting has.
    with on_half_the_cores(1):
        start = perf_counter()
        second("join", "ops", "-s", SECRET)
        assert second.json("read", "--timeout", "60")
        return perf_counter() - start


def between_machines(folder):
    with Lab(folder / "relayed") as lab:
        relay = lab.relay()
        by_relay = time_to_link(*(lab.machine(name, lab.nat(), relays=[relay]) for name in ("one", "two")))
    with Lab(folder / "direct") as lab:
        first, second = lab.machine("one", lan=True), lab.machine("two", lan=True)
        by_lan = time_to_link(first, second)
        with on_half_the_cores(1):
            second.script(ECHO, str(second.home)).stdout.readline()
        with on_half_the_cores(0):
            first.script(ECHO, "unlinked").stdout.readline()
            timer = first.script(TIMER, BODY, str(ROUNDS), str(EACH))
        local, remote = map(median, json.load(timer.stdout))
    yield ms("Time to link through a relay, behind two NATs", "Tenfour, CLI", by_relay)
    yield ms("Time to link on a LAN", "Tenfour, CLI", by_lan)
    yield ms("Round trip between two machines, one core each", PYTHON, remote)
    yield ms("Round trip on one of them", PYTHON, local)
    yield ratio("between them to on one", remote / local, at_most=TARGET)
