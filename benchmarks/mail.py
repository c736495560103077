"""Mail on one machine, beside hcom and a floor. They are timed in turn, so that a noisy moment hits each."""

from collections import defaultdict
from contextlib import ExitStack
from statistics import median
from time import sleep

import psutil

from benchmarks.agent import Agent, echo, ping, receive, receive_quietly, send
from benchmarks.contestants import CONTESTANTS, EVERYONE, Command, Hcom, Library
from benchmarks.floors import BareMail
from benchmarks.table import PYTHON, ms, rate, ratio

SENDERS, READERS = 8, 32
WITH_FLOOR = (*CONTESTANTS, BareMail)


def teams(stack, folder, size, contestants):
    return {each: [Agent(stack, each, folder, f"agent{n}") for n in range(size)] for each in contestants}


def round_trip(folder):
    trips = defaultdict(list)
    with ExitStack() as stack:
        pairs = teams(stack, folder, 2, WITH_FLOOR)
        for _ in range(20):
            for contestant, (one, other) in pairs.items():
                count = {Library: 100, Command: 2, Hcom: 5, BareMail: 100}[contestant]
                other.order(echo, one.name, count)
                trips[contestant] += one.order(ping, other.name, count).report()
                other.report()
    trip = {contestant: median(times) for contestant, times in trips.items()}
    yield from (ms("Round trip between two processes", each.called, trip[each]) for each in WITH_FLOOR)
    yield ratio("API to the floor", trip[Library] / trip[BareMail], at_most=2)
    yield ratio("hcom to the API", trip[Hcom] / trip[Library], at_least=12)
    yield ratio("CLI to hcom", trip[Command] / trip[Hcom])


def throughput(folder):
    rates, sends = defaultdict(list), defaultdict(list)
    with ExitStack() as stack:
        everyone = teams(stack, folder, 1 + SENDERS, WITH_FLOOR)
        for _ in range(5):
            for contestant, (reader, *senders) in everyone.items():
                count = {Library: 500, Command: 5, Hcom: 40, BareMail: 500}[contestant]
                reader.order(receive, count * SENDERS)
                sending = [sender.order(send, reader.name, count) for sender in senders]
                starts, times = zip(*(sender.report() for sender in sending), strict=True)
                rates[contestant].append(count * SENDERS / (reader.report() - min(starts)))
                sends[contestant] += map(max, times)
    speed = {contestant: median(each) for contestant, each in rates.items()}
    yield from (rate(f"Delivered, {SENDERS} senders", each.called, speed[each]) for each in WITH_FLOOR)
    yield ratio("API to the floor", speed[Library] / speed[BareMail], at_least=0.5)
    yield ratio("API to hcom", speed[Library] / speed[Hcom], at_least=10)
    yield ratio("CLI to hcom", speed[Command] / speed[Hcom])
    yield ms("The slowest of those sends", PYTHON, max(sends[Library]), at_most=100)
    yield from (ms("The slowest of those sends", each.called, max(sends[each])) for each in (Command, Hcom))


def settle(agents):
    """Returns once they, and the commands that they run, have used no processor time for a moment."""
    parents, before = [psutil.Process(agent.process.pid) for agent in agents], None
    while True:
        sleep(0.2)
        now = {each.pid: each.cpu_times()[:2] for parent in parents for each in (parent, *parent.children())}
        if now == before:
            return
        before = now


def broadcast(folder):
    delays = defaultdict(list)
    with ExitStack() as stack:
        everyone = teams(stack, folder, 1 + READERS, CONTESTANTS)
        for _ in range(11):
            for contestant, (sender, *readers) in everyone.items():
                settle([reader.order(receive_quietly) for reader in readers])
                began, _ = sender.order(send, EVERYONE, 1).report()
                delays[contestant].append(max(reader.report() for reader in readers) - began)
    delay = {contestant: median(each) for contestant, each in delays.items()}
    yield from (ms(f"Broadcast to {READERS}, last reader", each.called, delay[each]) for each in CONTESTANTS)
    yield ratio("API to hcom", delay[Library] / delay[Hcom], at_most=0.6)
    yield ratio("CLI to hcom", delay[Command] / delay[Hcom])
