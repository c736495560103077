"""Keeps the agents running, and does them harm. A fault lasts until it has had its effect."""

import ctypes
import errno
import os
import random
import shutil
import signal
import subprocess
import time
import traceback
from contextlib import closing, contextmanager, suppress

import apsw
import psutil

from tenfour.config import log_file
from tenfour.daemon import background_process
from tenfour.errors import StoreError
from tenfour.store import database

from .shared_state import FORK, LOCK_TIMEOUT, History, SharedState

DAY = 86_400
PATIENCE = 90
PR_SET_CHILD_SUBREAPER = 36


class Stalled(Exception):
    pass


def share_of_a_core():
    """Return how much of a core a process can get. Waiting counts by that, since slow is not stuck."""
    return min(1, len(os.sched_getaffinity(0)) / max(os.getloadavg()[0], 1))


def family_of(process):
    with suppress(psutil.NoSuchProcess):
        return [process, *process.children(recursive=True)]
    return []


def signal_each(processes, number):
    for process in processes:
        with suppress(psutil.NoSuchProcess):
            process.send_signal(number)


class FaultInjector:
    """Conducts one part of the soak. A subclass says who takes part, what they suffer, and what must hold."""

    names = agent_type = checks = least = unsettled = None
    calm = ("moves", 60)
    """What must happen between one large fault and the next."""

    def __init__(self, folder, seed, breakage):
        self.shared, self.dice, self.breakage = SharedState(folder, self.names), random.Random(seed), breakage
        # How often it rolls these depends on timing, so they are apart: a seed fixes the order of the faults.
        self.loose_dice = random.Random(self.dice.random())
        self.note = History(self.shared, "conductor").note
        self.homes = [self.shared.home]
        self.processes, self.daemons, self.caught = {}, [], None
        self.faults = self.own_faults() | {
            "full disk": self.fill_the_disk,
            "clock forward": lambda: self.jump(self.dice.uniform(31, 60) * DAY),
            "clock back": lambda: self.jump(-self.dice.choice([90, DAY / 8, 45 * DAY])),
        }

    def conduct(self, seconds, faults):
        """Rounds of the faults in a shuffled order, until time is up. The first round is always whole."""
        self.note("began", faults=faults)
        ctypes.CDLL(None).prctl(PR_SET_CHILD_SUBREAPER, 1)  # What a killed process had started stays ours.
        os.chdir(self.shared.work)
        os.environ["TENFOUR_HOME"] = str(self.shared.home)
        database.LOCK_TIMEOUT = LOCK_TIMEOUT
        with self.small_disk():
            try:
                self.prepare()
                for name in self.names:
                    self.start(name)
                give_up, is_first = time.monotonic() + seconds, True
                while is_first or time.monotonic() < give_up:
                    for fault in self.dice.sample(faults, len(faults)):
                        if is_first or time.monotonic() < give_up:
                            self.until_more(*self.calm)
                            self.faults[fault]()
                            self.note("fault", name=fault)
                    is_first = False
                self.until_more(*self.calm)
                self.settle()
                self.note("settled")
            except Stalled as why:
                self.note("stalled", why=str(why))
            finally:
                for name in list(self.processes):
                    self.kill(name)
                signal_each(psutil.Process().children(recursive=True), signal.SIGKILL)
            self.examine()

    def examine(self):
        for home in self.homes:
            with closing(apsw.Connection(str(home / "tenfour.db"))) as db:
                db.set_busy_timeout(PATIENCE * 1000)
                flaws = db.execute("PRAGMA integrity_check; PRAGMA foreign_key_check").fetchall()
                self.note("examined", flaws=[flaw for flaw in flaws if flaw != ("ok",)])
            with suppress(FileNotFoundError):  # The disk goes with the soak.
                shutil.copy(home / log_file.NAME, self.shared.work / f"{home.name}.log")

    @contextmanager
    def small_disk(self):
        subprocess.run(["mount", "-t", "tmpfs", "-o", "size=256m", "none", self.shared.disk], check=True)
        try:
            yield
        finally:
            subprocess.run(["umount", "--lazy", self.shared.disk], check=True)

    # Processes

    def fork(self, name, work):
        def run():
            signal.signal(signal.SIGINT, signal.SIG_IGN)
            try:
                self.breakage()
                work()
            except BaseException:
                History(self.shared, name).note("crashed", why=traceback.format_exc())

        (process := FORK.Process(target=run)).start()
        return process

    def start(self, name):
        seed, conductor = self.loose_dice.random(), os.getpid()

        def live():
            agent = self.agent_type(self.shared, name, seed)
            agent.begin()
            while os.getppid() == conductor:
                agent.move()

        self.processes[name] = self.fork(name, live)

    def kill(self, name):
        self.note("killing", name=name)
        with closing(self.processes.pop(name)) as process:
            process.kill()
            process.join()
            if process.exitcode != -signal.SIGKILL:
                self.note("crashed", why=f"{name} ended by itself, with status {process.exitcode}")

    def serve(self, number):
        """Be a home's daemon."""
        self.shared.enter_home(number)
        os.environ["TENFOUR_HOME"] = str(self.homes[number])
        log_file.start("background")
        with open(os.devnull, "w") as nowhere:
            os.dup2(nowhere.fileno(), 2)
        with suppress(StoreError):  # One that cannot start is asked for again.
            background_process.serve(self.homes[number], stay=False)

    def tend_processes(self):
        """Start each daemon that Tenfour has asked for, and collect the orphans that have ended."""
        self.daemons = [daemon for daemon in self.daemons if daemon.is_alive()]
        for number in range(len(self.homes)):
            if self.shared.wants_daemon[number]:
                self.shared.wants_daemon[number] = False
                self.daemons.append(self.fork("daemon", lambda number=number: self.serve(number)))
        forked = {process.pid for process in (*self.processes.values(), *self.daemons)}
        with suppress(ChildProcessError):
            while ended := os.waitid(os.P_ALL, 0, os.WEXITED | os.WNOHANG | os.WNOWAIT):
                if ended.si_pid in forked:
                    break
                os.waitpid(ended.si_pid, 0)

    # Waiting

    def until(self, what, probe, meanwhile=None):
        waited = 0
        while not probe():
            began = time.monotonic()
            if waited > PATIENCE:
                raise Stalled(f"{PATIENCE} s passed without {what() if callable(what) else what}")
            if dead := [name for name, process in self.processes.items() if not process.is_alive()]:
                raise Stalled(f"{dead[0]} crashed")
            self.tend_processes()
            self.note("sizes", database=self.size(""), log=self.size("-wal"))
            if meanwhile:
                meanwhile()
            time.sleep(0.05)
            waited += (time.monotonic() - began) * share_of_a_core()

    def size(self, suffix):
        with suppress(FileNotFoundError):
            return (self.shared.home / f"tenfour.db{suffix}").stat().st_size
        return 0

    def more(self, tally, amount=1):
        goal = self.shared.tallies[tally].value + amount
        return lambda: self.shared.tallies[tally].value >= goal

    def until_more(self, tally, amount=1):
        self.until(f"{amount:,} more of {tally!r}", self.more(tally, amount), self.harass)

    # Faults

    def harass(self):
        """A small fault, on top of whichever large one is under way."""
        name = self.loose_dice.choice([name for name in self.names if name != self.caught])
        if (roll := self.loose_dice.random()) < 0.15:
            self.kill(name)
            self.start(name)
        elif roll < 0.25:
            self.stop_briefly([psutil.Process(self.processes[name].pid)])

    def stop_briefly(self, processes):
        signal_each(processes, signal.SIGSTOP)
        time.sleep(self.loose_dice.random() / 5)
        signal_each(processes, signal.SIGCONT)
        self.note("stopped")

    @contextmanager
    def catching(self, point):
        """A process is stopped there. Afterwards it goes on, unless it was killed."""
        self.shared.caught.value = 0
        self.shared.traps[point].release()
        self.until(f"a process holding {point}", lambda: self.shared.caught.value)
        process = psutil.Process(self.shared.caught.value)
        self.until("its stopping", lambda: process.status() == psutil.STATUS_STOPPED)
        self.caught = next((name for name, each in self.processes.items() if each.pid == process.pid), None)
        yield process
        signal_each([process], signal.SIGCONT)
        self.caught = None

    def kill_holding(self, point):
        with self.catching(point):
            self.kill(self.caught)
            self.start(self.caught)

    @contextmanager
    def full_disk(self):
        """Yield a function that fills whatever room has come free."""
        ballast = self.shared.disk / "ballast"

        def fill():
            with open(ballast, "ab", buffering=0) as file:
                try:
                    while True:
                        file.write(bytes(1 << 20))
                except OSError as error:
                    if error.errno != errno.ENOSPC:
                        raise

        def top_up():
            fill()
            self.harass()

        fill()
        yield top_up
        ballast.unlink()

    def jump(self, seconds):
        began = time.monotonic()
        self.shared.skews[self.dice.randrange(len(self.homes))] += seconds
        self.note("jumped", seconds=seconds, began=began)

    # Coming to rest

    def recover(self):
        self.settle()
        self.shared.lull.value = 0

    def settle(self):
        """With no new work and no restart, all that is open must come to an end."""
        self.shared.lull.value = lull = max(self.shared.lulled) + 1
        self.until("each agent's call returning", lambda: min(self.shared.lulled) == lull)
        self.until(lambda: f"an end to the {' and '.join(self.left())}", lambda: not self.left())

    def left(self):
        found = []
        for home in self.homes:
            with closing(database.Store(home)) as store, store.read() as tx:  # It must be closed in a fork.
                for what, rows in self.unsettled.items():
                    if row := tx.one(f"SELECT * FROM {rows}"):
                        found.append(f"{what}, such as {row}")
        return found
