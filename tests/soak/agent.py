"""One agent's process. It remembers nothing from its last life, and notes what Tenfour acknowledges."""

import random
import time
import zlib
from contextlib import suppress

import apsw

import tenfour

from .shared_state import CHANNELS, FILES, NAMES, History

FLOW = """
name: relay
version: 1.0.0
steps:
  - {id: first, uses: soak.leg, with: {run: "{{ input.run }}", leg: 0, baton: ""}}
  - {id: second, uses: soak.leg, with: {run: "{{ input.run }}", leg: 1, baton: "{{ steps.first.output }}"}}
  - {id: third, uses: soak.leg, with: {run: "{{ input.run }}", leg: 2, baton: "{{ steps.second.output }}"}}
"""
LEGS = 3


def digest(text):
    return zlib.crc32(text.encode())


class Agent:
    home_number = 0

    def __init__(self, shared, name, seed):
        self.shared, self.name, self.dice = shared, name, random.Random(seed)
        self.note = History(shared, name).note
        self.me = None
        self.has_files = False

    def begin(self):
        self.shared.enter_home(self.home_number)
        held = {apsw.SQLITE_TXN_WRITE: "the write lock", apsw.SQLITE_TXN_READ: "a snapshot"}
        self.shared.pass_in_transactions(held)
        tenfour.step("soak.leg")(self.leg)

    def moves(self):
        """Map each move to how often it is made."""
        moves = {self.send: 40, self.read: 30, self.ask: 8, self.reserve: 12, self.run: 2, self.resume: 3}
        if self.shared.is_flooding.value:
            moves[self.flood] = 150
        return moves

    def moves_in_a_lull(self):
        return {self.read: 4, self.resume: 1}

    def move(self):
        moves = self.moves()
        if lull := self.shared.lull.value:
            self.shared.lulled[self.shared.names.index(self.name)] = lull
            moves = self.moves_in_a_lull()
        [move] = self.dice.choices(list(moves), list(moves.values()))
        try:
            self.me = self.me or self.connect()
            self.tidy_up()
            move()
            self.shared.tallies["moves"].value += 1
        except tenfour.StoreError as error:
            cause = "locked" if "locked" in str(error) else "full" if "free" in str(error).lower() else None
            if not cause:
                raise
            self.note(cause)
            self.shared.tallies[cause].value += 1
        time.sleep(self.dice.random() / 20)

    def connect(self):
        return tenfour.connect(self.name)

    def tidy_up(self):
        """Let go of what a refusal in the last move has left this agent with."""
        self.release()

    def token(self):
        return f"{self.dice.getrandbits(64):016x}"

    def anyone(self):
        return self.dice.choice(list(CHANNELS) if self.dice.random() < 0.2 else NAMES)

    def post(self, kind, call, to, size, **options):
        token, began = self.token(), time.monotonic()
        body = f"{token} " + self.dice.randbytes(size // 2).hex()
        try:
            sent = call(to, body, **options)
        except tenfour.StoreError:
            self.note("turned down", token=token)
            raise
        facts = {"id": sent.id, "readers": self.readers(to), "digest": digest(body), "size": len(body)}
        self.note(kind, began=began, may_expire="ttl" in options, **facts, **self.files_in(sent))
        self.shared.tallies["bytes"].value += len(body)

    def readers(self, to):
        return [name for name in CHANNELS.get(to, [to]) if name != self.name or to == name]

    def files_in(self, message):
        """Return the facts to note about the attachments of a message that was sent or read."""
        return {}

    def send(self):
        size = self.dice.choice([20, 100, 100, 3_000])
        options = {"ttl": self.dice.choice([0.1, 60])} if self.dice.random() < 0.1 else {}
        self.post("sent", self.me.send, self.anyone(), size, **options)

    def flood(self):
        """It empties its inbox first, since unread mail is rightly kept whatever its size."""
        while self.read(timeout=0):
            pass
        self.post("sent", self.me.send, self.name, 100_000)

    def ask(self):
        to = self.dice.choice([*CHANNELS, *self.dice.sample(NAMES, 4)])
        if to != self.name:
            self.post("asked", self.me.ask, to, 40, wait=False)

    def read(self, timeout=0.1):
        mail = self.me.take(timeout=timeout, limit=self.dice.choice([3, 50]))
        if not mail:
            return False
        self.shared.passing("unconfirmed mail")
        for message in mail:
            facts = {"id": message.id, "kind": message.kind, "reply_to": message.reply_to}
            facts |= {"repeat": message.repeat, "digest": digest(message.body), "start": message.body[:60]}
            facts |= self.files_in(message)
            self.note("got", skew=message.time.timestamp() - time.clock_gettime(time.CLOCK_REALTIME), **facts)
        for message in mail:
            if message.kind == "request":
                self.work_on(message.id)
            elif "has no owner again" in message.body:
                self.work_on(message.reply_to)
        self.note("confirmed", ids=self.me.confirm([message.id for message in mail]))
        return True

    def work_on(self, request_id):
        try:
            attempt = self.me.answer(request_id, state="accepted").attempt
        except (tenfour.Conflict, tenfour.NotFound):  # It is taken, or over and forgotten.
            return
        self.note("accepted", id=request_id, attempt=attempt)
        self.shared.passing("a task")
        time.sleep(self.dice.random() / 20)
        self.note("answering", id=request_id)
        self.me.answer(request_id, answer := self.token(), attempt=attempt)
        self.note("answered", id=request_id, digest=digest(answer))

    def reserve(self):
        paths, began = self.dice.sample(list(FILES), self.dice.choice([1, 1, 2])), time.monotonic()
        terms = {"shared": self.dice.random() < 0.2, "ttl": self.dice.choice([None, None, None, 0.05, 600])}
        try:
            self.me.reserve(paths, timeout=self.dice.choice([None, 0.3]), **terms)
        except (tenfour.Conflict, tenfour.TimedOut):
            self.note("kept out")
            return
        self.has_files = True
        self.note("reserved", paths=paths, began=began, **terms)
        self.shared.passing("files")
        time.sleep(self.dice.random() / 20)
        self.release()

    def release(self):
        if self.has_files:
            self.note("releasing")
            self.me.release()
            self.has_files = False

    def run(self):
        self.note("ran", output=self.me.run("relay.yaml", input={"run": self.token()}).output)

    def resume(self):
        """Any run, even one that is being driven, which Tenfour must refuse."""
        if unfinished := [run for run in self.me.replay_list(limit=500) if run.state != "completed"]:
            with suppress(tenfour.Conflict, tenfour.NotFound):
                self.note("resumed", output=self.me.run(resume=self.dice.choice(unfinished).id).output)

    def leg(self, run: str, leg: int, baton: str) -> str:
        self.note("leg began", run=run, leg=leg, baton=baton)
        self.shared.passing("a step")
        time.sleep(0.03)
        self.note("leg ended", run=run, leg=leg, baton=(baton := self.token()))
        return baton
