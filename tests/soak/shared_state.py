"""What the conductor shares with the agents that it forks. None of it is on the faulty disk."""

import json
import multiprocessing
import os
import random
import signal
import time
from collections import defaultdict
from types import SimpleNamespace

import apsw

from tenfour.core.home_wide import daemon_state
from tenfour.store import database

FORK = multiprocessing.get_context("fork")

NAMES = [f"agent{number}" for number in range(32)]
CHANNELS = {f"#team{number}": NAMES[number::4] for number in range(4)}
FILES = {
    "src/a.py": {"a"},
    "src/b.py": {"b"},
    "src/c.md": {"c"},
    "docs/d.md": {"d"},
    "docs/e.txt": {"e"},
    "src/*.py": {"a", "b"},
    "**/*.md": {"c", "d"},
    "docs/": {"d", "e"},
}
"""What agents reserve, and which files each covers."""

# The product's limits are scaled down, so that a short run reaches them.
RETENTION_MEGABYTES = 2
LOG_CEILING = 16 << 20
LOCK_TIMEOUT = 2

OWNED = ("a task", "files", "a step", "a claim")
POINTS = ("the write lock", "a snapshot", "unconfirmed mail", "a note", *OWNED)
DAEMON_POINTS = ("a daemon's write lock", "half a file")
"""What a process can be caught holding."""


class SharedState:
    def __init__(self, folder, names):
        self.disk, self.work, self.histories = folder / "disk", folder / "work", folder / "histories"
        self.names, self.home = names, self.disk / "home"
        for each in (self.disk, self.work, self.histories):
            each.mkdir(parents=True)
        # Each home has a clock, and can ask for its daemon.
        self.skews, self.wants_daemon = FORK.RawArray("d", 2), FORK.RawArray("b", 2)
        self.is_flooding = FORK.RawValue("b")
        # In a lull, agents begin nothing new. Lulls are numbered, and each agent says which it has seen.
        self.lull, self.lulled = FORK.RawValue("i"), FORK.RawArray("i", len(names))
        self.traps = {point: FORK.Semaphore(0) for point in POINTS + DAEMON_POINTS}
        self.caught = FORK.RawValue("i")
        # Increments can race, so these only pace the conductor. The checker counts for itself.
        tallies = ("moves", "bytes", "locked", "full", "notes", "landed", "arrived")
        self.tallies = {name: FORK.RawValue("q") for name in tallies}

    def passing(self, point):
        """If the conductor has set a trap here, the first process to come stops dead."""
        if self.traps[point].acquire(block=False):
            self.caught.value = os.getpid()
            signal.raise_signal(signal.SIGSTOP)

    def enter_home(self, number):
        """Give this process a home's clock. The conductor forks the daemon, so that it has that clock too."""
        real_time = time.time
        time.time = database.clock = lambda: real_time() + self.skews[number]
        daemon_state.start = lambda _: self.wants_daemon.__setitem__(number, True)

    def pass_in_transactions(self, points):
        """Have some of this process's statements pass the point for the state of their transaction."""

        def before_statement(source, *_):
            db = getattr(source, "connection", source)  # It is a cursor, except at a savepoint.
            if (point := points.get(db.txn_state("main"))) and random.random() < 0.2:
                self.passing(point)
            return True

        apsw.connection_hooks.append(lambda db: setattr(db, "exec_trace", before_statement))


class History:
    """One process's own account. Its times are monotonic, so processes share them and no jump moves them."""

    def __init__(self, shared, name):
        self._who = {"agent": name, "life": f"{name}-{time.monotonic_ns()}"}
        self._file = os.open(shared.histories / self._who["life"], os.O_WRONLY | os.O_CREAT | os.O_APPEND)

    def note(self, event, **facts):
        line = json.dumps({"event": event, "at": time.monotonic(), **self._who, **facts})
        os.write(self._file, f"{line}\n".encode())


def read_histories(folder):
    """Each kind of event, in order of time."""
    events = defaultdict(list)
    for file in folder.iterdir():
        for line in file.read_text().split("\n")[:-1]:  # A kill can cut the last one short.
            fields = json.loads(line)
            events[fields["event"]].append(SimpleNamespace(**fields))
    for each in events.values():
        each.sort(key=lambda event: event.at)
    return events
