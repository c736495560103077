"""The part of the soak in which 32 agents share one home: mail, requests, files, flows, board and notes."""

import os
from contextlib import contextmanager
from functools import partial
from importlib import import_module
from typing import ClassVar

import tenfour
from tenfour.store import database

from . import agent, board, checker
from .fault_injector import FaultInjector
from .shared_state import CHANNELS, LOG_CEILING, NAMES, OWNED, POINTS, RETENTION_MEGABYTES

FLOOD = 24 << 20


class OneHome(FaultInjector):
    names = NAMES
    agent_type = board.BoardAgent
    checks = (*checker.CHECKS, *board.CHECKS)
    least = checker.LEAST | board.LEAST
    unsettled: ClassVar = {
        "unread mail": "deliveries WHERE settled IS NULL",
        "open requests": "requests WHERE ended IS NULL",
        "failed tasks": "requests WHERE state = 'failed'",
        "unfinished runs": "runs WHERE state != 'completed'",
        "reservations": "reservations WHERE coalesce("
        "session_id IN (SELECT id FROM sessions WHERE alive(life)),"
        " wait_id IN (SELECT id FROM waits WHERE alive(life)))",
    }

    def counts(self, events):
        return checker.counts(events) | board.counts(events)

    def own_faults(self):
        return {
            **{f"kill holding {point}": partial(self.kill_holding, point) for point in POINTS},
            "stop holding the write lock": self.stop_a_writer,
            "stop holding a snapshot": self.stop_a_reader,
            **{f"stop holding {point}": partial(self.stop_an_owner, point) for point in OWNED},
            "stop holding a note": self.stop_a_reviser,
            "flood": self.flood,
        }

    def prepare(self):
        os.environ["TENFOUR_RETENTION_MEGABYTES"] = str(RETENTION_MEGABYTES)
        database.LOG_CEILING = LOG_CEILING
        for channel, members in CHANNELS.items():
            for name in members:
                with tenfour.connect(name) as member:
                    member.join(channel)
        (self.shared.work / "relay.yaml").write_text(agent.FLOW)
        for module in ("tenfour.flows.runner", "tenfour.remote.handoff"):  # So that each fork need not.
            import_module(module)

    def stop_a_writer(self):
        with self.catching("the write lock"):
            self.until_more("locked")
        self.recover()

    def stop_an_owner(self, point):
        """Meanwhile others try for what it has, unless another of its threads had the write lock."""
        with self.catching(point):
            has_moved, is_locked = self.more("moves", 120), self.more("locked", len(NAMES))
            self.until("others going on", lambda: has_moved() or is_locked(), self.harass)

    def stop_a_reviser(self):
        """Meanwhile others write the note that it has read."""
        with self.catching("a note"):
            has_changed, is_locked = self.more("notes", 6), self.more("locked", 10 * len(NAMES))
            self.until("others writing notes", lambda: has_changed() or is_locked(), self.harass)

    def stop_a_reader(self):
        """The log cannot be reused under a snapshot."""
        with self.catching("a snapshot"), self.flooding():
            self.until("the log growing", lambda: self.size("-wal") > LOG_CEILING, self.harass)
            is_refused = self.more("locked")
            self.until("a refusal", lambda: is_refused() or self.size("-wal") > 2 * LOG_CEILING, self.harass)
        self.until("the log shrinking", lambda: self.size("-wal") <= database.LOG_LIMIT)
        self.recover()

    def fill_the_disk(self):
        with self.full_disk() as top_up:
            with self.catching("a snapshot"):  # Or the store might go on in the space that it has.
                self.until("refusals for want of space", self.more("full", 100), top_up)
            is_refused, has_moved = self.more("full", 100), self.more("moves", 100)
            self.until("any move on a full disk", lambda: is_refused() or has_moved(), top_up)
        self.recover()

    @contextmanager
    def flooding(self):
        self.shared.is_flooding.value = True
        yield
        self.shared.is_flooding.value = False

    def flood(self):
        with self.flooding():
            self.until_more("bytes", FLOOD)
