"""The part of the soak in which two homes exchange mail and files, from peer to peer on loopback.

Each home has one agent and a clock of its own. The faults strike the agents and the daemons alike.
"""

import hashlib
import os
import signal
import time
from functools import partial
from importlib import import_module
from pathlib import Path
from typing import ClassVar

import apsw
import psutil

import tenfour
from tenfour.core.mail.attached import attachment_files

from . import checker
from .agent import Agent
from .checker import grouped
from .fault_injector import FaultInjector, signal_each
from .shared_state import DAEMON_POINTS

NAMES = ["ann", "ben"]
QUOTA = "attachment_megabytes"
WINDOW = 40
"""An agent sends no more while the other has yet to read this many, so that no limit on size is reached."""


def home_of(shared, name):
    return shared.disk / name


def sha256(file):
    return hashlib.sha256(Path(file).read_bytes()).hexdigest()


class LinkedAgent(Agent):
    peer, attached = None, ()

    def begin(self):
        self.home_number = NAMES.index(self.name)
        self.other = NAMES[1 - self.home_number]
        self.arrived_before = self.shared.tallies["arrived"].value
        self.unanswered = 0
        super().begin()

    def connect(self):
        return tenfour.connect(self.name, home=home_of(self.shared, self.name))

    def moves(self):
        return {self.send: 3, self.read: 2}

    def moves_in_a_lull(self):
        return {self.read: 1}

    def readers(self, to):
        return [self.other]

    def send(self):
        if (arrived := self.shared.tallies["arrived"].value) != self.arrived_before:
            self.arrived_before, self.unanswered = arrived, 0
        self.peer = self.peer or next((each.name for each in self.me.who() if each.machine), None)
        if not self.peer or self.unanswered >= WINDOW:
            return
        self.unanswered += 1
        count = self.dice.choice([0, 0, 0, 0, 1, 2])
        self.attached = [self.shared.work / f"{self.name}-{number}.bin" for number in range(count)]
        for file in self.attached:
            file.write_bytes(self.dice.randbytes(self.dice.choice([1, 5_000, 200_000])))
        try:
            self.post("sent", self.me.send, self.peer, self.dice.choice([20, 3_000]), attach=self.attached)
        except tenfour.Refused as error:  # Files that were read lately still count towards the quota.
            if QUOTA not in str(error):
                raise
            self.unanswered -= 1

    def files_in(self, message):
        if isinstance(message, tenfour.Sent):
            return {"files": [[file.name, sha256(file)] for file in self.attached]}
        if message.kind == "message":
            self.shared.tallies["arrived"].value += 1
        files = [[each.name, each.path and sha256(each.path)] for each in message.attachments]
        lacked_room = "disk" in message.body or QUOTA in message.body
        return {"files": files, "is_refusal": message.kind == "notice" and lacked_room}


def lost_mail(events):
    """Mail arrives whole. Only a lack of room for its files excuses it, if its sender is told so."""
    got, replies = grouped(events["got"], "id"), grouped(events["got"], "reply_to")
    for post in events["sent"]:
        is_excused = post.files and any(notice.is_refusal for notice in replies[post.id])
        if events["settled"] and not got[post.id] and not is_excused:
            yield f"{post.readers[0]} never got {post.id}, which {post.agent} was told is stored"


def altered_mail(events):
    got = grouped(events["got"], "id")
    for post in events["sent"]:
        if any((copy.digest, copy.files) != (post.digest, post.files) for copy in got[post.id]):
            yield f"{post.readers[0]} got {post.id} with another text or other files"


def misplaced_mail(events):
    """Mail waits for its own files, and later mail may pass it meanwhile. Nothing else changes the order."""
    sent = [post for post in events["sent"] if not post.files]
    yield from checker.disorder(events | {"sent": sent})
    arrivals = {copy.id: copy.at for copy in reversed(events["got"])}
    for posts in grouped(events["sent"], "agent").values():
        latest = 0
        for post in posts:
            if not post.files:
                latest = max(latest, arrivals.get(post.id, 0))
            elif arrivals.get(post.id, latest) < latest:
                yield f"{post.readers[0]} got {post.id} and its files before earlier mail"


def doubled_mail(events):
    mail = [copy for copy in events["got"] if copy.kind == "message"]
    for copies in grouped(mail, "start").values():
        if len(ids := {copy.id for copy in copies}) > 1:
            yield f"{copies[0].agent} got one message as {len(ids)}"


class LinkedHomes(FaultInjector):
    names = NAMES
    agent_type = LinkedAgent
    checks = (lost_mail, altered_mail, misplaced_mail, doubled_mail)
    least: ClassVar = {"messages": 50, "attachments": 5, "kills of daemons": 2, "refusals for a full disk": 1}
    unsettled: ClassVar = {
        "unread mail": "deliveries WHERE settled IS NULL"
        " AND agent_id NOT IN (SELECT id FROM agents WHERE person)"
    }
    calm = ("arrived", 10)

    def counts(self, events):
        return {
            "messages": len(events["sent"]),
            "attachments": sum(len(post.files) for post in events["sent"]),
            "refused for lack of room": sum(copy.is_refusal for copy in events["got"]),
            "kills of daemons": sum(kill.name == "daemon" for kill in events["killing"]),
        }

    def own_faults(self):
        return {
            **{f"kill holding {point}": partial(self.kill_a_daemon, point) for point in DAEMON_POINTS},
            "kill holding unconfirmed mail": partial(self.kill_holding, "unconfirmed mail"),
            "stop holding a daemon's write lock": self.stop_a_daemon,
        }

    def prepare(self):
        self.homes = [home_of(self.shared, name) for name in NAMES]
        for home in self.homes:
            home.mkdir(mode=0o700)
            (home / "config.toml").write_text("[retention]\nmegabytes = 8\nattachment_megabytes = 48\n")
        import_module("tenfour.links.p2p.p2p_service")  # So that each fork need not.
        self.may_kill = self.more("arrived", 300)
        for name in NAMES:
            self.processes[name] = self.fork(name, partial(self.link, name))
            self.until(f"{name}'s link", (self.shared.work / f"{name} is linked").exists)
            self.kill(name)

    def link(self, name):
        """The first agent invites, and the second joins."""
        self.shared.enter_home(NAMES.index(name))
        ticket = self.shared.work / "ticket"
        with tenfour.connect(name, home=home_of(self.shared, name)) as me:
            if ticket.exists():
                me.join(ticket.read_text())
            else:
                ticket.write_text(me.invite("ops").ticket)
        (self.shared.work / f"{name} is linked").touch()
        time.sleep(3_600)

    def serve(self, number):
        self.shared.pass_in_transactions({apsw.SQLITE_TXN_WRITE: "a daemon's write lock"})
        write_all = attachment_files.write_all

        def write_in_halves(target, part):
            write_all(target, part[: len(part) // 2])
            self.shared.passing("half a file")
            write_all(target, part[len(part) // 2 :])

        attachment_files.write_all = write_in_halves
        super().serve(number)

    def kill_daemons(self, daemons):
        for daemon in daemons:
            self.note("killing", name="daemon")
            signal_each([daemon], signal.SIGKILL)
        self.may_kill = self.more("arrived", 300)

    def harass(self):
        """It kills daemons only so often, since a link takes seconds to come back."""
        daemons = [psutil.Process(each.pid) for each in self.daemons if each.is_alive()]
        daemons = [each for each in daemons if each.status() != psutil.STATUS_STOPPED]
        if (roll := self.loose_dice.random()) < 0.2:
            super().harass()
        elif roll < 0.25 and daemons:
            if self.may_kill():
                self.kill_daemons(self.loose_dice.sample(daemons, self.loose_dice.randint(1, len(daemons))))
            else:
                self.stop_briefly([self.loose_dice.choice(daemons)])

    def kill_a_daemon(self, point):
        with self.catching(point) as daemon:
            self.kill_daemons([daemon])

    def stop_a_daemon(self):
        with self.catching("a daemon's write lock"):
            self.until_more("locked")

    def fill_the_disk(self):
        """It fills while a file is being fetched."""
        with self.catching("half a file") as daemon, self.full_disk() as top_up:
            os.kill(daemon.pid, signal.SIGCONT)
            self.until("refusals for want of space", self.more("full", 10), top_up)
