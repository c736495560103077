"""A contestant in a process of its own. It takes orders, and reports on each, in lines of JSON."""

import json
import subprocess
import sys
from pathlib import Path
from time import monotonic, sleep

from benchmarks import contestants
from benchmarks.floors import BODY, BareMail, timed


def receive(me, count):
    """Returns when the last one came."""
    while count:
        came, bodies = me.receive()
        assert set(bodies) == {BODY}
        count -= len(bodies)
    return came


def receive_quietly(me):
    """Reporting at once would take the processor from those who are still being timed."""
    came = receive(me, 1)
    sleep(0.1)
    return came


def echo(me, to, count):
    for _ in range(count):
        receive(me, 1)
        me.send(to)


def ping(me, to, count):
    return [timed(lambda: (me.send(to), receive(me, 1))) for _ in range(count)]


def send(me, to, count):
    """Returns when it began, and how long each took."""
    return monotonic(), [timed(me.send, to) for _ in range(count)]


class Agent:
    def __init__(self, stack, contestant, folder, name):
        self.name = name
        self.process = subprocess.Popen(
            [sys.executable, "-m", __name__, contestant.__name__, folder / contestant.__name__, name],
            stdin=subprocess.PIPE,
            stdout=subprocess.PIPE,
            cwd=Path(__file__).parents[1],
            text=True,
        )
        stack.enter_context(self.process)
        self.report()

    def order(self, task, *arguments):
        print(json.dumps([task.__name__, *arguments]), file=self.process.stdin, flush=True)
        return self

    def report(self):
        return json.loads(self.process.stdout.readline())


def main(kind, home, name):
    contestant = BareMail if kind == BareMail.__name__ else getattr(contestants, kind)
    me = contestant(home, name)
    print("null", flush=True)
    for task, *arguments in map(json.loads, sys.stdin):
        print(json.dumps(globals()[task](me, *arguments)), flush=True)


if __name__ == "__main__":
    main(*sys.argv[1:])
