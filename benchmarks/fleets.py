"""Messages through a broker: beside delivery in one home and bare publishing, and as the fleet grows.

Agents in a ring, each a process, send direct messages one synced `send` at a time, and then read theirs. The
broker is one `nats-server` with file storage. Every process shares one machine's cores, so this shows the
cost of a message, and not what many machines could carry.
"""

import asyncio
import subprocess
import sys
from contextlib import ExitStack
from statistics import median
from time import perf_counter

import tenfour
from benchmarks.floors import BODY
from benchmarks.table import PYTHON, rate, ratio
from tests.rig.background import running_under
from tests.rig.fleet import Fleet
from tests.rig.nats import Broker

MESSAGES, ROUNDS = 4_000, 3  # Timed in turn, so that a noisy moment hits each kind.
IN_FLIGHT = 200
HOMES = (2, 5, 10, 20)
TARGET = 2

AGENT = """
import sys, tenfour
name, home, body = sys.argv[1:]
with tenfour.connect(name, home=home) as me:
    print(flush=True)
    for line in sys.stdin:
        neighbour, count = line.split()
        for _ in range(unread := int(count)):
            me.send(neighbour, body)
        while unread:
            batch = me.read(wait=True, timeout=120)
            assert {message.body for message in batch} == {body}
            unread -= len(batch)
        print(flush=True)
"""


def start(stack, name, home):
    command = [sys.executable, "-c", AGENT, name, home, BODY]
    process = subprocess.Popen(command, stdin=subprocess.PIPE, stdout=subprocess.PIPE, text=True, bufsize=1)
    stack.enter_context(process)
    stack.callback(process.kill)
    assert process.stdout.readline()
    return process


def ring(agents):
    """Each sends its share to the next, then reads. Returns the seconds for each message."""
    addresses, began = list(agents), perf_counter()
    for process, neighbour in zip(agents.values(), addresses[1:] + addresses[:1], strict=True):
        print(neighbour, MESSAGES // len(agents), file=process.stdin)
    assert all(process.stdout.readline() for process in agents.values())
    return (perf_counter() - began) / MESSAGES


def open_fleet(stack, folder):
    broker = stack.enter_context(Broker(folder / "broker"))
    stack.callback(lambda: [process.kill() for process in running_under(folder)])
    return stack.enter_context(Fleet(folder, broker.url))


async def publish_bare(jetstream):
    await jetstream.add_stream(name="bare", subjects=["bare"])
    began = perf_counter()
    for _ in range(MESSAGES // IN_FLIGHT):
        await asyncio.gather(*(jetstream.publish("bare", BODY.encode()) for _ in range(IN_FLIGHT)))
    return (perf_counter() - began) / MESSAGES


def beside_floors(folder):
    with ExitStack() as stack:
        fleet = open_fleet(stack, folder)
        far = {agent.address: start(stack, agent.name, agent.home) for agent in fleet.join("one", "two")}
        tenfour.connect(home=folder / "local").close()
        near = {name: start(stack, name, folder / "local") for name in ("one", "two")}
        rounds = [(ring(near), fleet.operate(publish_bare), ring(far)) for _ in range(ROUNDS)]
    local, bare, brokered = map(median, zip(*rounds, strict=True))
    yield rate("Delivered through a broker", PYTHON, 1 / brokered)
    yield rate("Delivered in one home", PYTHON, 1 / local)
    yield rate("Published to that broker", "nats-py", 1 / bare)
    yield ratio("the lower of those two to the first", brokered / max(local, bare), at_most=TARGET)


def growth(folder):
    """It has no target, since 20 homes on one machine mostly compete for its cores."""
    agents = {}
    with ExitStack() as stack:
        fleet = open_fleet(stack, folder)
        for homes in HOMES:
            for agent in fleet.join(*(f"agent{number}" for number in range(len(agents), homes))):
                agents[agent.address] = start(stack, agent.name, agent.home)
            yield rate(
                f"Delivered among {homes} homes", PYTHON, 1 / median(ring(agents) for _ in range(ROUNDS))
            )
