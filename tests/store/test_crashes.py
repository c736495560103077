"""Writers and readers are killed at random. Nothing that was acknowledged may be lost."""

import random
import time
from collections import Counter, defaultdict

import apsw

from tests.rig.sealed import IS_WINDOWS
from tests.rig.waiting import eventually

WRITERS, READERS, KILLS = 8, 3, 12 if IS_WINDOWS else 60  # There, a process is slow to start.

WRITER = """
import itertools, os, sys, tenfour
name, life, log = sys.argv[1:]
log = os.open(log, os.O_WRONLY | os.O_APPEND | os.O_CREAT)
with tenfour.connect(name) as me:
    print(flush=True)
    for number in itertools.count():
        sent = me.send("sink", f"{name} {life} {number}")
        os.write(log, f"{sent.id}\\n".encode())
"""

READER = """
import os, sys, tenfour
log = os.open(sys.argv[3], os.O_WRONLY | os.O_APPEND | os.O_CREAT)
with tenfour.connect("sink") as me:
    print(flush=True)
    while True:
        mail = me.take(wait=True, limit=20)
        os.write(log, "".join(f"{m.id} {m.repeat}\\n" for m in mail).encode())
        me.confirm([m.id for m in mail])
"""


def lines_in(folder):
    return [line for log in folder.iterdir() for line in log.read_text().splitlines()]


def test_no_acknowledged_message_is_lost_under_kill_9(run, connect, home, tmp_path):
    dice = random.Random(104)
    acknowledged, received = tmp_path / "acknowledged", tmp_path / "received"
    acknowledged.mkdir(), received.mkdir()
    sink = connect("sink")
    roles = [(WRITER, f"w{n}", acknowledged) for n in range(WRITERS)] + [(READER, "", received)] * READERS

    def start(index, life):
        source, name, log = roles[index]
        process = run.script(
            source, name, str(life), log / f"{index}.{life}"
        )  # Windows has no atomic append.
        assert process.stdout.readline()
        return process

    def kill(process):
        assert process.poll() is None  # It has not failed by itself.
        process.kill()
        process.stdout.read()  # On Windows, that was a launcher, and Python follows it.
        process.wait()

    processes = [start(index, 0) for index in range(len(roles))]
    for life in range(1, KILLS):
        time.sleep(dice.random() / 20)
        index = dice.randrange(len(roles))
        kill(processes[index])
        processes[index] = start(index, life)
    eventually(lambda: len(lines_in(acknowledged)) > 1100)
    for process in processes:
        kill(process)

    # A kill can cut a log's line short, so only whole entries count.
    takes = [line.split() for line in lines_in(received) if line.endswith(("True", "False"))]
    takes += [(message.id, str(message.repeat)) for message in sink.read()]
    sent = {line for line in lines_in(acknowledged) if len(line) == 12}
    assert len(sent) > 1000
    assert sent <= {message_id for message_id, _ in takes}
    assert set(Counter(message_id for message_id, repeat in takes if repeat == "False").values()) == {1}

    numbers = defaultdict(list)
    for message in sink.history(limit=10**9):
        name, life, number = message.body.split()
        numbers[name, life].append(int(number))
    assert all(each == list(range(len(each))) for each in numbers.values())

    db = apsw.Connection(str(home / "tenfour.db"))
    assert db.pragma("integrity_check") == "ok"
    assert db.pragma("foreign_key_check") is None
    assert sink.me().unread == 0
