"""Keeps the agents running, and does them harm. A fault lasts until it has had its effect."""

import errno
import os
import random
import signal
import subprocess
import time
from contextlib import closing, contextmanager, suppress
from functools import partial
from importlib import import_module

import apsw

import tenfour
from tenfour.store import database

from . import agent
from .shared_state import (
    CHANNELS,
    FORK,
    LOCK_TIMEOUT,
    LOG_CEILING,
    NAMES,
    POINTS,
    RETENTION_MEGABYTES,
    History,
)

DAY = 86_400
PATIENCE = 90
CALM = 60  # Moves between one large fault and the next.
FLOOD = 24 << 20

UNSETTLED = {
    "unread mail": "deliveries WHERE settled IS NULL",
    "open requests": "requests WHERE ended IS NULL",
    "unfinished runs": "runs WHERE state != 'completed'",
    "reservations": "reservations WHERE coalesce(session_id IN (SELECT id FROM sessions WHERE alive(life)),"
    " wait_id IN (SELECT id FROM waits WHERE alive(life)))",
}


class Stalled(Exception):
    pass


class FaultInjector:
    def __init__(self, shared, seed):
        self.shared, self.dice = shared, random.Random(seed)
        # How often it rolls these depends on timing, so they are apart: a seed fixes the order of the faults.
        self.loose_dice = random.Random(self.dice.random())
        self.note = History(shared, "conductor").note
        self.processes, self.caught = {}, None
        self.faults = {f"kill holding {point}": partial(self.kill_holding, point) for point in POINTS} | {
            "stop holding the write lock": self.stop_a_writer,
            "stop holding a snapshot": self.stop_a_reader,
            **{f"stop holding {point}": partial(self.stop_an_owner, point) for point in POINTS[-3:]},
            "full disk": self.fill_the_disk,
            "clock forward": lambda: self.jump(self.dice.uniform(31, 60) * DAY),
            "clock back": lambda: self.jump(-self.dice.choice([90, DAY / 8, 45 * DAY])),
            "flood": self.flood,
        }

    def conduct(self, seconds, faults):
        """Rounds of the faults in a shuffled order, until time is up. The first round is always whole."""
        self.note("began", faults=faults)
        with self.small_disk():
            self.prepare()
            try:
                for name in NAMES:
                    self.start(name)
                give_up, is_first = time.monotonic() + seconds, True
                while is_first or time.monotonic() < give_up:
                    for fault in self.dice.sample(faults, len(faults)):
                        if is_first or time.monotonic() < give_up:
                            self.until_more("moves", CALM)
                            self.faults[fault]()
                            self.note("fault", name=fault)
                    is_first = False
                self.until_more("moves", CALM)
                self.settle()
            except Stalled as why:
                self.note("stalled", why=str(why))
            finally:
                for name in list(self.processes):
                    self.kill(name)
            with closing(apsw.Connection(str(self.shared.home / "tenfour.db"))) as db:
                flaws = db.execute("PRAGMA integrity_check; PRAGMA foreign_key_check").fetchall()
                self.note("examined", flaws=[flaw for flaw in flaws if flaw != ("ok",)])

    @contextmanager
    def small_disk(self):
        subprocess.run(["mount", "-t", "tmpfs", "-o", "size=256m", "none", self.shared.disk], check=True)
        try:
            yield
        finally:
            subprocess.run(["umount", "--lazy", self.shared.disk], check=True)

    def prepare(self):
        os.chdir(self.shared.work)
        os.environ["TENFOUR_HOME"] = str(self.shared.home)
        os.environ["TENFOUR_RETENTION_MEGABYTES"] = str(RETENTION_MEGABYTES)
        database.LOG_CEILING, database.LOCK_TIMEOUT = LOG_CEILING, LOCK_TIMEOUT
        for channel, members in CHANNELS.items():
            for name in members:
                with tenfour.connect(name) as member:
                    member.join(channel)
        (self.shared.work / "relay.yaml").write_text(agent.FLOW)
        for module in ("tenfour.flows.runner", "tenfour.remote.handoff"):  # So that each fork need not.
            import_module(module)

    def start(self, name):
        seed = self.loose_dice.random()
        self.processes[name] = FORK.Process(target=agent.live, args=(self.shared, name, seed))
        self.processes[name].start()

    def kill(self, name):
        self.note("killing", name=name)
        with closing(self.processes.pop(name)) as process:
            process.kill()
            process.join()
            if process.exitcode != -signal.SIGKILL:
                self.note("crashed", why=f"{name} ended by itself, with status {process.exitcode}")

    def harass(self):
        """A small fault, on top of whichever large one is under way."""
        name = self.loose_dice.choice([name for name in NAMES if name != self.caught])
        if (roll := self.loose_dice.random()) < 0.15:
            self.kill(name)
            self.start(name)
        elif roll < 0.25:
            os.kill(self.processes[name].pid, signal.SIGSTOP)
            time.sleep(self.loose_dice.random() / 5)
            os.kill(self.processes[name].pid, signal.SIGCONT)
            self.note("stopped", name=name)

    def until(self, what, probe, meanwhile=None):
        give_up = time.monotonic() + PATIENCE
        while not probe():
            if time.monotonic() > give_up:
                raise Stalled(f"{PATIENCE} s passed without {what() if callable(what) else what}")
            if dead := [name for name, process in self.processes.items() if not process.is_alive()]:
                raise Stalled(f"{dead[0]} crashed")
            self.note("sizes", database=self.size(""), log=self.size("-wal"))
            if meanwhile:
                meanwhile()
            time.sleep(0.05)

    def size(self, suffix):
        with suppress(FileNotFoundError):
            return (self.shared.home / f"tenfour.db{suffix}").stat().st_size
        return 0

    def more(self, tally, amount=1):
        goal = self.shared.tallies[tally].value + amount
        return lambda: self.shared.tallies[tally].value >= goal

    def until_more(self, tally, amount=1):
        self.until(f"{amount:,} more of {tally!r}", self.more(tally, amount), self.harass)

    @contextmanager
    def catching(self, point):
        """An agent is stopped there. Afterwards it goes on, unless it was killed."""
        self.shared.caught.value = 0
        self.shared.traps[point].release()
        self.until(f"an agent holding {point}", lambda: self.shared.caught.value)
        pid = self.shared.caught.value
        os.waitpid(pid, os.WUNTRACED)
        [self.caught] = [name for name, process in self.processes.items() if process.pid == pid]
        yield self.caught
        os.kill(self.processes[self.caught].pid, signal.SIGCONT)
        self.caught = None

    def kill_holding(self, point):
        with self.catching(point) as name:
            self.kill(name)
            self.start(name)

    def stop_a_writer(self):
        with self.catching("the write lock"):
            self.until_more("locked")
        self.recover()

    def stop_an_owner(self, point):
        """Meanwhile others try for what it has, unless another of its threads had the write lock."""
        with self.catching(point):
            has_moved, is_locked = self.more("moves", 2 * CALM), self.more("locked", len(NAMES))
            self.until("others going on", lambda: has_moved() or is_locked(), self.harass)

    def stop_a_reader(self):
        """The log cannot be reused under a snapshot."""
        with self.catching("a snapshot"), self.flooding():
            self.until("the log growing", lambda: self.size("-wal") > LOG_CEILING, self.harass)
            is_refused = self.more("locked")
            self.until("a refusal", lambda: is_refused() or self.size("-wal") > 2 * LOG_CEILING, self.harass)
        self.until("the log shrinking", lambda: self.size("-wal") <= database.LOG_LIMIT)
        self.recover()

    def fill_the_disk(self):
        ballast = self.shared.disk / "ballast"

        def top_up():
            with open(ballast, "ab", buffering=0) as file:
                try:
                    while True:
                        file.write(bytes(1 << 20))
                except OSError as error:
                    if error.errno != errno.ENOSPC:
                        raise
            self.harass()

        top_up()
        with self.catching("a snapshot"):  # Or the store might go on in the space that it has.
            self.until("refusals for want of space", self.more("full", 100), top_up)
        is_refused, has_moved = self.more("full", 100), self.more("moves", 100)
        self.until("any move on a full disk", lambda: is_refused() or has_moved(), top_up)
        ballast.unlink()
        self.recover()

    def jump(self, seconds):
        began = time.monotonic()
        self.shared.skew.value += seconds
        self.note("jumped", seconds=seconds, began=began)

    @contextmanager
    def flooding(self):
        self.shared.is_flooding.value = True
        yield
        self.shared.is_flooding.value = False

    def flood(self):
        with self.flooding():
            self.until_more("bytes", FLOOD)

    def recover(self):
        self.settle()
        self.shared.lull.value = 0

    def settle(self):
        """With no new work and no restart, all that is open must come to an end."""
        self.shared.lull.value = lull = max(self.shared.lulled) + 1
        self.until("each agent's call returning", lambda: min(self.shared.lulled) == lull)
        with closing(database.Store(self.shared.home)) as store:  # Closed again before any fork.

            def left():
                with store.read() as tx:
                    return [what for what, rows in UNSETTLED.items() if tx.value(f"SELECT 1 FROM {rows}")]

            self.until(lambda: f"an end to the {' and '.join(left())}", lambda: not left())
