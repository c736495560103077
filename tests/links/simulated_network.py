"""Machines in one process: each has a real home, and their connections are byte queues."""

import shutil
from contextlib import contextmanager
from functools import cache
from itertools import combinations

from tenfour.api.connection import Connection
from tenfour.api.housekeeping import open_hub, prune_if_due
from tenfour.core import agent_lifecycle, backups
from tenfour.core.agents import identity
from tenfour.core.caller import Caller
from tenfour.core.hub import Interrupt
from tenfour.core.mail import channels, outbox
from tenfour.links import crypto, drops, membership, pairing
from tenfour.links.sync import entries, entry_log
from tenfour.links.sync.peer_protocol import PeerSync
from tenfour.links.sync.replica import TICK_SECONDS, Replica

SECRET = "plum-otter-94-lantern-crisp"
stretched = cache(crypto.stretch_secret)


class Clock:
    """The shared clock. Each machine reads it with its own error added."""

    def __init__(self):
        self.now, self.error = 1_800_000_000.0, 0.0

    def __call__(self):
        return self.now + self.error


class Machine:
    def __init__(self, mesh, home):
        self.mesh, self.home, self.clock_error = mesh, home, 0.0
        self.start()
        with self.write() as tx:
            _, self.key, self.label = crypto.own_identity(tx)

    def start(self):
        self.hub = open_hub(self.home, self.home)
        self.replica = Replica(self.hub.settings)

    def stop(self):
        self.mesh.isolate(self)
        self.hub.close()

    def restart(self):
        """Restart its daemon, which loses all that was not in the store."""
        self.mesh.isolate(self)
        self.replica = Replica(self.hub.settings)

    def back_up(self, copy):
        self.stop()
        shutil.rmtree(copy, ignore_errors=True)
        backups.write(self.home / "tenfour.db", copy)
        self.start()

    def restore(self, copy, *, resume=True):
        """Restore a backup. By default, the user at once resumes the links that this pauses."""
        self.stop()
        shutil.copy(copy / "tenfour.db", self.home)
        self.start()
        with self.write() as tx:
            for link in membership.open_links(tx):
                if resume and link.paused:
                    membership.resume(tx, link)

    @contextmanager
    def write(self):
        self.mesh.clock.error = self.clock_error
        prune_if_due(self.hub)  # As its daemon would.
        with self.hub.write(durable=False) as tx:
            yield tx

    def agent(self, name=None, folder=None):
        """Connect as an agent, or as the user if no name is given."""
        with self.write() as tx:
            agent_id = identity.register(tx, name) if name else identity.user(tx)
            session_id = agent_lifecycle.begin_script_session(tx, agent_id, self.hub.process_token())
        return Connection(Caller(self.hub, agent_id, str(folder or self.home), True, Interrupt(), session_id))

    def join(self, name, channel="ops", secret=SECRET, *, created=False, folder=None, owner=None):
        agent = self.agent(name, folder)
        with self.write() as tx:
            joined = channels.join(tx, agent._me, channel)
            membership.link_channel(
                tx, joined, secret, stretched(channel, secret), created=created, owner=owner
            )
        return agent

    def link(self, tx, channel="ops"):
        return membership.get(tx, channels.find(tx, channel).channel_id)

    def flush(self):
        with self.write() as tx:
            self.replica.flush(tx)

    def log_entries(self, *, own=True, channel="ops"):
        """Return the entries that it has written or, with `own=False`, all that it has."""
        self.flush()
        with self.write() as tx:
            found = entry_log.entries_after(
                tx, self.link(tx, channel), 0, origin=self.key if own else None, limit=-1
            )
            return [entries.parse(entry_log.load(tx, position)) for position, *_ in found]

    def receive(self, batch, channel="ops"):
        with self.write() as tx:
            return self.replica.receive(tx, self.link(tx, channel), batch)

    def note(self):
        with self.write() as tx:
            return pairing.why_waiting(tx, self.link(tx))

    def drops(self):
        with self.write() as tx:
            return drops.for_status(tx)

    def query(self, sql, *values):
        with self.write() as tx:
            return tx.column(sql, *values)


class End:
    """One side of a connection, with the bytes that are on their way to it."""

    def __init__(self, machine, peer, dialed):
        self.machine, self.arriving, self.heard = machine, bytearray(), bytearray()
        self.sync = PeerSync(machine.replica, peer.key, dialed=dialed)

    def step(self, most=None):
        """Process what has arrived, send what is due, and return whether anything moved."""
        data = bytes(self.arriving[:most])
        del self.arriving[: len(data)]
        self.heard += data
        with self.machine.write() as tx:
            if data:
                self.sync.feed(tx, data)
            self.machine.replica.flush(tx)
            said = self.sync.outgoing(tx)
        self.other.arriving += said
        return bool(data or said or self.sync.has_more or outbox.TOPIC in tx.topics)


class SimulatedNetwork:
    def __init__(self, folder, clock, template):
        self.folder, self.clock, self.template = folder, clock, template
        self.machines, self.ends = [], []

    def machine(self, config=""):
        home = self.folder / f"machine{len(self.machines)}"
        home.mkdir(0o700, parents=True)
        shutil.copy(self.template, home / "tenfour.db")
        (home / "config.toml").write_text(config)
        self.machines.append(Machine(self, home))
        return self.machines[-1]

    def connect(self, *machines):
        """Connect each of these machines to each of the others."""
        for a, b in combinations(machines, 2):
            if not any({end.machine, end.other.machine} == {a, b} for end in self.ends):
                near, far = End(a, b, True), End(b, a, False)
                near.other, far.other = far, near
                self.ends += [near, far]
        return self

    def cut(self, end):
        self.ends = [each for each in self.ends if each not in (end, end.other)]

    def isolate(self, machine):
        self.ends = [end for end in self.ends if machine not in (end.machine, end.other.machine)]

    def drain(self):
        """Exchange bytes until all is quiet, with no time passing. Return whether anything moved."""
        for rounds in range(1_000):
            if not sum(end.step() for end in self.ends):
                return rounds > 0
        raise AssertionError("The machines never stop talking.")

    def settle(self):
        """Exchange bytes and move the clock on, until no timer has anything more to send."""
        quiet = 0
        for _ in range(50):
            quiet = 0 if self.drain() else quiet + 1
            if quiet == 2:
                self.clock.error = 0
                return
            self.clock.now += 2.5 * TICK_SECONDS
        raise AssertionError("The machines never settle.")

    def close(self):
        for machine in self.machines:
            machine.hub.close()


def bodies(messages):
    return [message.body for message in messages]


def receipt_states(agent, message):
    return {receipt.to.partition("@")[0]: receipt.state for receipt in agent.show(message.id).receipts}
