"""A 200 MiB attachment between two machines: its rate beside bare iroh's, mail meanwhile, and memory."""

import json
from statistics import median, quantiles

from benchmarks.table import PYTHON, Figure, ms, ratio
from tests.links.p2p.helpers import address
from tests.rig.background import running_under
from tests.rig.lab import Lab
from tests.rig.transfers import link_directly, link_through_broker, peak_megabytes, write_random

SIZE = 200 << 20
MEGABYTES = 100

# Both ends use Tenfour's endpoint, whose fix to iroh's bindings makes them some twenty times as fast.
BARE = """
import asyncio, json, sys, time
from tenfour.links.p2p import endpoints
from tenfour.links.p2p.peer_addresses import PeerAddress

async def main(size, *peer):
    async with endpoints.open_endpoint(None, [b"bare"], [], 0) as endpoint:
        if peer:
            connection = await endpoints.dial(endpoint, PeerAddress(peer[0], None, peer[1:]), b"bare")
            stream, start, left = await connection.open_bi(), time.perf_counter(), int(size)
            await stream.send().write_all(b"?")
            receiving = stream.recv()
            while left:
                left -= len(await receiving.read_exact(min(left, 1 << 20)))
            print(time.perf_counter() - start)
        else:
            print(json.dumps([endpoints.address_of(endpoint).key, endpoints.port_of(endpoint)]))
            connection = await (await (await endpoint.accept_next()).accept()).connect()
            sending, block = (await connection.accept_bi()).send(), bytes(1 << 20)
            for _ in range(int(size) >> 20):
                await sending.write_all(block)
            await connection.closed()

asyncio.run(main(*sys.argv[1:]))
"""
READER = """
import json, time, tenfour
with tenfour.connect("ben") as me:
    print(flush=True)
    while True:
        for message in me.read(wait=True):
            if message.kind == "message":
                me.send(message.sender, "arrived" if message.attachments else "pong")
"""
SENDER = """
import json, sys, time, tenfour
with tenfour.connect("ann") as me:
    def replies():
        return [message.body for message in me.read(wait=True, timeout=120)]

    def trip():
        start, heard = time.perf_counter(), []
        me.send(sys.argv[1], "ping")
        while "pong" not in heard:
            heard += replies()
        return time.perf_counter() - start, "arrived" in heard

    idle = [trip()[0] for _ in range(50)]
    began = time.perf_counter()
    me.send(sys.argv[1], "file", attach="large.bin")
    start, busy, has_arrived = time.perf_counter(), [], False
    while not has_arrived:
        seconds, has_arrived = trip()
        busy.append(seconds)
        has_arrived = has_arrived or any(each.body == "arrived" for each in me.read(timeout=0.05))
    print(json.dumps([start - began, time.perf_counter() - start, idle, busy]))
    sys.stdin.read()
"""


def bare_seconds(sender, reader):
    key, port = json.loads(sender.script(BARE, str(SIZE)).stdout.readline())
    return float(reader.script(BARE, str(SIZE), key, f"{sender.address}:{port}").stdout.readline())


def throughput(what, called, seconds):
    return Figure(what, called, SIZE / 1e6 / seconds, "MB/s")


def large_file(folder):
    for carrier, link in (("peer to peer", link_directly), ("through NATS", link_through_broker)):
        with Lab(folder / link.__name__) as lab:
            sender, reader = lab.machine("one"), lab.machine("two")
            link(lab, sender, reader)
            write_random(sender.user / "large.bin", SIZE)
            bare = bare_seconds(sender, reader) if link is link_directly else None
            scripts = [reader.script(READER)]
            scripts[0].stdout.readline()
            scripts.append(sender.script(SENDER, address(sender, "ben")))
            storing, crossing, idle, busy = json.loads(scripts[1].stdout.readline())
            processes = [*scripts, *running_under(sender.user), *running_under(reader.user)]
            peak = max(map(peak_megabytes, processes))
        yield ms("Storing a 200 MiB attachment", PYTHON, storing)
        yield throughput(f"Fetching it, {carrier}", PYTHON, crossing)
        if bare:
            yield throughput("The same bytes on the same link", "Bare iroh, with no disk", bare)
            yield ratio("Tenfour to bare iroh", bare / crossing, at_least=0.5)
        yield ms("Round trip before it", PYTHON, median(idle))
        yield ms("Round trip during it", PYTHON, median(busy))
        yield ms("  its 95th percentile", "", quantiles(busy, n=20, method="inclusive")[-1])
        yield Figure("Peak memory of the largest process", "", peak, "MB", at_most=MEGABYTES)
