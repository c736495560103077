"""Five machines under random schedules of partitions, loss, repeats, crashes, wrong clocks and restores."""

import random
from contextlib import suppress
from itertools import pairwise

import pytest

from tenfour import Refused
from tenfour.core.agents import machines
from tenfour.errors import NotFound

SCHEDULES, STEPS, MACHINES = 200, 30, 5
IN_A_ROW = 10  # On the same homes, each taking up where the last left off.


class Crash(Exception):
    pass


class Schedule:
    def __init__(self, mesh, seed):
        self.mesh, self.dice = mesh, random.Random(seed)
        self.sent = []  # Each is its machine, its id and the machine that it is for, in the order of sending.
        self.tasks, self.believed_owners = [], {}
        self.backup, self.restored, self.rewound = None, None, set()
        for machine in mesh.machines:
            mesh.isolate(machine)
            machine.clock_error = self.dice.choice([0, 0, -40, 90, 5_000])
            machine.bot = machine.agent("bot")
        self.moves = {
            self.post: 6,
            self.write_directly: 3,
            self.ask: 1,
            self.accept: 3,
            self.connect: 5,
            self.carry: 14,
            self.cut: 2,
            self.hand_over_a_jumble: 2,
            self.crash: 1,
            self.back_up_or_restore: 1 if seed % 2 else 0,
            self.wait: 2,
        }

    def run(self):
        for move in self.dice.choices(list(self.moves), list(self.moves.values()), k=STEPS):
            machine = self.dice.choice(self.mesh.machines)
            self.mesh.clock.error = machine.clock_error
            move(machine)
        line = self.dice.sample(self.mesh.machines, MACHINES)
        for pair in pairwise(line):  # Most must be carried by others.
            self.mesh.connect(*pair)
        self.mesh.settle()

    def other(self, machine):
        return self.dice.choice([each for each in self.mesh.machines if each is not machine])

    def post(self, machine):
        seen = [None, *machine.query("SELECT id FROM messages WHERE channel_id IS NOT NULL")[-2:]]
        self.sent.append((machine, machine.bot.send("ops", "post", reply_to=self.dice.choice(seen)).id, None))

    def write_directly(self, machine):
        to = self.other(machine)
        self.sent.append((machine, machine.bot.send(f"bot@{to.label}", "direct").id, to))

    def ask(self, machine):
        self.tasks.append(machine.bot.ask("ops", "task", wait=False).id)
        self.sent.append((machine, self.tasks[-1], None))

    def accept(self, machine):
        for task in self.tasks:
            with suppress(Refused, NotFound):
                machine.bot.answer(task, state="accepted")

    def connect(self, machine):
        self.mesh.connect(machine, self.other(machine))
        for end in self.mesh.ends[-2:] * 2:
            end.step()

    def carry(self, _):
        for end in self.dice.sample(self.mesh.ends, min(3, len(self.mesh.ends))):
            end.step(self.dice.choice([None, None, self.dice.randrange(1, 900)]))
            self.note_owners(end.machine)

    def cut(self, _):
        """Whatever was on its way is lost."""
        if self.mesh.ends:
            self.mesh.cut(self.dice.choice(self.mesh.ends))

    def hand_over_a_jumble(self, machine):
        """As a broker might: some of the entries, in any order, some twice."""
        stored = self.other(machine).log_entries(own=False)
        machine.receive([each.data for each in self.dice.choices(stored, k=8)])

    def crash(self, machine):
        """In the middle of a transaction."""
        with suppress(Crash), machine.write() as tx:
            for end in self.mesh.ends:
                if end.machine is machine:
                    end.sync.feed(tx, bytes(end.arriving))
            machine.replica.flush(tx)
            raise Crash
        machine.restart()

    def back_up_or_restore(self, machine):
        if self.backup is None:
            self.backup = machine, len(self.sent)
            machine.back_up(machine.home.with_name("copy"))
        else:
            machine, mark = self.backup
            self.rewound |= {message for sender, message, _ in self.sent[mark:] if sender is machine}
            machine.restore(machine.home.with_name("copy"))
            self.restored = machine
        machine.bot = machine.agent("bot")

    def wait(self, _):
        self.mesh.clock.now += self.dice.choice([0.6, 3])

    def note_owners(self, machine):
        query = "SELECT id || ' ' || number FROM attempts JOIN messages USING (seq) WHERE agent_id = ?"
        for attempt in machine.query(query, machine.bot._me):
            self.believed_owners.setdefault(attempt, set()).add(machine)

    def check(self):
        inboxes = {}
        for machine in self.mesh.machines:
            self.note_owners(machine)
            inboxes[machine] = [each for each in machine.bot.read() if each.kind != "notice"]
            assert machine.query("SELECT 1 FROM early_entries UNION SELECT 1 FROM outbox") == []
            assert set(machine.drops()) <= {"replayed"}
        # A restore may undo what had not left its machine. What had left must be everywhere.
        survivors = {message.id for inbox in inboxes.values() for message in inbox}
        sent = [each for each in self.sent if each[1] not in self.rewound - survivors]
        for machine, inbox in inboxes.items():
            self.check_inbox(machine, inbox, sent)
        askers = {message: sender for sender, message, _ in self.sent}
        for attempt, believers in self.believed_owners.items():
            assert len(believers) == 1, attempt
        for task in self.tasks:
            if askers[task] is not self.restored:
                assert len({self.owner(machine, task) for machine in self.mesh.machines}) == 1

    def check_inbox(self, machine, inbox, sent):
        got = [message.id for message in inbox]
        due = [(sender, each) for sender, each, to in sent if sender is not machine and to in (None, machine)]
        assert sorted(got) == sorted(each for _, each in due)
        for origin in self.mesh.machines:
            written = [each for sender, each in due if sender is origin and each not in self.rewound]
            assert [each for each in got if each in written] == written
        history = machine.query("SELECT id FROM messages ORDER BY seq")
        for message in inbox:
            assert message.reply_to in (None, *history[: history.index(message.id)])

    def owner(self, machine, task):
        query = "SELECT agent_id FROM attempts JOIN messages USING (seq) WHERE id = ? AND outcome IS NULL"
        return tuple(machines.key_of(each) or machine.key for each in machine.query(query, task))


@pytest.mark.slow
@pytest.mark.parametrize("first", range(0, SCHEDULES, IN_A_ROW))
def test_every_machine_ends_with_the_same_messages_each_once_and_in_order(mesh, first):
    for _ in range(MACHINES):
        mesh.machine().join("bot")
    mesh.clock.now += 100  # Past the slowest clock's error, so that no post looks older than the link.
    mesh.connect(*mesh.machines).settle()
    for seed in range(first, first + IN_A_ROW):
        schedule = Schedule(mesh, seed)
        try:
            schedule.run()
            schedule.check()
        except BaseException as error:
            error.add_note(f"The seed was {seed}.")
            raise
