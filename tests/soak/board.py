"""What agents do with a project's board and notes, and what must hold of that."""

import time
from contextlib import suppress

import tenfour

from .agent import Agent
from .checker import grouped
from .shared_state import FILES

KEYS = ["api", "db/schema"]
MOST_OPEN = 12


class BoardAgent(Agent):
    task = None

    def moves(self):
        return super().moves() | {self.add_task: 5, self.claim: 8, self.revise_note: 5}

    def moves_in_a_lull(self):
        return super().moves_in_a_lull() | {self.claim: 2, self.retry_tasks: 1}

    def tidy_up(self):
        self.hand_in()
        super().tidy_up()

    def add_task(self):
        listed = self.retry_tasks()
        if len(listed) < MOST_OPEN:
            after = [task.id for task in self.dice.sample(listed, min(len(listed), self.dice.randrange(3)))]
            files = self.dice.sample(list(FILES), self.dice.choice([0, 0, 0, 1]))
            with suppress(tenfour.NotFound):  # What it would come after is over and forgotten.
                task = self.me.task_add(self.token(), after=after, files=files)
                self.note("task added", id=task.id, after=after)

    def retry_tasks(self):
        """Put the failed tasks back, and return all that are to be done."""
        for task in (listed := self.me.task_list()):
            if task.state == "failed":
                began = time.monotonic()
                with suppress(tenfour.Conflict, tenfour.NotFound):
                    self.me.task_retry(task.id)
                    self.note("task retried", id=task.id, began=began)
        return listed

    def claim(self):
        """The next task, or a named one, which Tenfour must refuse unless it is ready."""
        listed, began = self.me.task_list() if self.dice.random() < 0.4 else [], time.monotonic()
        try:
            self.task = self.me.task_claim(self.dice.choice(listed).id if listed else None)
        except (tenfour.Conflict, tenfour.NotFound):
            self.note("claim refused")
            return
        self.note("claimed", id=self.task.id, attempt=self.task.attempt)
        if self.task.files:
            self.note("reserved", paths=self.task.files, began=began, shared=False, ttl=None)
        self.outcome = "failed" if self.dice.random() < 0.1 else "completed"
        self.shared.passing("a claim")
        time.sleep(self.dice.random() / 20)
        self.hand_in()

    def hand_in(self):
        if task := self.task:
            self.note("releasing")
            self.note("handing in", id=task.id, attempt=task.attempt, outcome=self.outcome)
            try:
                self.me.answer(task.id, "done", state=self.outcome, attempt=task.attempt)
            except tenfour.Conflict as error:
                self.note("crashed", why=f"{self.name} was alive, and lost its task: {error}")
            else:
                self.note("handed in", id=task.id, outcome=self.outcome)
            self.task = None

    def revise_note(self):
        key, began, version, text = self.dice.choice(KEYS), time.monotonic(), 0, None
        with suppress(tenfour.NotFound):
            found = self.me.note_get(key)
            version, text = found.version, found.text
        self.note("note read", key=key, version=version, text=text, began=began)
        self.shared.passing("a note")
        time.sleep(self.dice.random() / 10)
        try:  # With no version named, the one that this agent has read counts.
            written = self.me.note_set(
                key, text := self.token(), if_version=self.dice.choice([version, None])
            )
        except tenfour.Conflict:
            self.note("note refused")
        else:
            self.note("note written", key=key, version=written.version, text=text, based_on=version)
            self.shared.tallies["notes"].value += 1


def lost_tasks(events):
    """The last agent to claim a task completes it, and nobody gets it afterwards.

    A task that failed and was not put back is over too. A jump of the clock can take it past retention.
    """
    retries = grouped(events["task retried"], "id")
    claims, hand_ins = grouped(events["claimed"], "id"), grouped(events["handing in"], "id", "outcome")
    for task in events["task added"] if events["settled"] else []:
        last = max((claim.attempt for claim in claims[task.id]), default=0)
        failures = [each.at for each in hand_ins[task.id, "failed"] if each.attempt == last]
        stayed_failed = failures and not any(each.began > min(failures) for each in retries[task.id])
        if not stayed_failed and not any(each.attempt == last for each in hand_ins[task.id, "completed"]):
            yield f"task {task.id} left the board, and nobody had completed it"
    for done in grouped(events["handed in"], "outcome")["completed"]:
        if any(claim.at > done.at for claim in claims[done.id]):
            yield f"task {done.id} was claimed after {done.agent} had completed it"


def early_claims(events):
    claims, hand_ins = grouped(events["claimed"], "id"), grouped(events["handing in"], "id", "outcome")
    for task in events["task added"]:
        for claim in claims[task.id]:
            for earlier in task.after:
                completions = [each.attempt for each in hand_ins[earlier, "completed"] if each.at < claim.at]
                if not completions or max(completions) < max(each.attempt for each in claims[earlier]):
                    yield f"{claim.agent} claimed {task.id} before {earlier}, which it follows, was done"


def lost_notes(events):
    """Each version replaces the one that its author had read, and later readers get it or a newer one."""
    writes = grouped(events["note written"], "key", "version")
    for (key, version), each in writes.items():
        if len(each) > 1 or each[0].based_on != version - 1:
            yield f"version {version} of {key} replaced one that {each[-1].agent} had not read"
    reads = [(read.began, read) for read in events["note read"]]
    newest = dict.fromkeys(KEYS, 0)
    for _, event in sorted(
        reads + [(each.at, each) for each in events["note written"]], key=lambda pair: pair[0]
    ):
        if event.event == "note written":
            newest[event.key] = max(newest[event.key], event.version)
        elif event.version < newest[event.key]:
            yield f"{event.agent} read version {event.version} of {event.key}, after {newest[event.key]}"
        elif any(write.text != event.text for write in writes.get((event.key, event.version), [])):
            yield f"{event.agent} read version {event.version} of {event.key} with another text"


def counts(events):
    return {
        "tasks": len(events["task added"]),
        "tasks that follow others": sum(bool(task.after) for task in events["task added"]),
        "claims": len(events["claimed"]),
        "claims of a task that had had an owner": sum(claim.attempt > 1 for claim in events["claimed"]),
        "claims refused": len(events["claim refused"]),
        "versions of notes": len(events["note written"]),
        "stale versions refused": len(events["note refused"]),
    }


LEAST = {
    "tasks": 10,
    "tasks that follow others": 1,
    "claims of a task that had had an owner": 1,
    "claims refused": 1,
    "versions of notes": 10,
    "stale versions refused": 1,
}

CHECKS = (lost_tasks, early_claims, lost_notes)
