"""Sixteen processes drain a board while they are killed."""

import random
from collections import Counter

from tests.rig.needs import need_posix
from tests.rig.waiting import eventually

TASKS, PROCESSES, OUTSIDE_KILLS = 200, 16, 12

# A task's text may tell its first owner to die, just before or just after the answer.
WORKER = """
import os, signal, sys, tenfour

def note(*words):
    with open(sys.argv[2], "a") as log:
        log.write(" ".join(map(str, words)) + "\\n")

me = tenfour.connect(sys.argv[1])
note("up")
while True:
    task = me.task_claim(wait=True)
    result = f"{task.id}/{task.attempt}"
    note("start", result, *(each.text for each in task.answers))
    for file in task.files:
        me.check([file])
    if task.body == "die before" and task.attempt == 1:
        os.kill(os.getpid(), signal.SIGKILL)
    note("finish", result)
    me.answer(task.id, result)
    note("accepted", result)
    if task.body == "die after":
        os.kill(os.getpid(), signal.SIGKILL)
"""


def test_each_task_has_one_accepted_result_and_none_starts_early(shop, person, run, user):
    need_posix("SIGKILL")
    chance, log = random.Random(1), user / "log"
    log.touch()
    gate = person.task_add("Wait for all to start").id
    person.task_claim()
    needs = {}
    for number in range(TASKS):
        after = chance.sample(list(needs), min(len(needs), chance.randrange(4))) or [gate]
        text = {3: "die before", 13: "die after"}.get(number % 25, "work")
        needs[person.task_add(text, after=after, files=[f"src/{number % 40}.py"]).id] = after

    def start(number):
        return run.script(WORKER, f"worker{number}", str(log))

    processes = [start(number) for number in range(PROCESSES)]
    eventually(lambda: log.read_text().count("up\n") == PROCESSES)
    person.answer(gate, "open")
    kill_at = sorted(chance.sample(range(10, TASKS), OUTSIDE_KILLS))

    def is_drained():
        left = len(person.task_list())
        while kill_at and left < kill_at[-1]:
            kill_at.pop()
            chance.choice(processes).kill()
        for number, process in enumerate(processes):
            if process.poll() is not None:
                assert process.returncode == -9
                processes[number] = start(number)
        return not left

    eventually(is_drained, timeout=300)
    lines = [line.split() for line in log.read_text().splitlines()]
    ended = {task_id: person.show(task_id) for task_id in [gate, *needs]}
    results = {task_id: task.answer for task_id, task in ended.items()}
    assert all(results[each] == f"{each}/{ended[each].attempt}" for each in needs)
    assert sum(task.attempt > 1 for task in ended.values()) >= TASKS // 25
    accepted = [line[1] for line in lines if line[0] == "accepted"]
    assert set(accepted) <= set(results.values())
    assert Counter(each.body for each in person.read() if each.kind == "answer") == {
        results[each]: 1 for each in needs
    }
    finished, started = {"open"}, set()
    for kind, *words in lines:
        if kind == "finish":
            finished.add(words[0])
        elif kind == "start":
            attempt, *given = words
            assert attempt not in started
            started.add(attempt)
            assert set(given) == {results[each] for each in needs[attempt.partition("/")[0]]}
            assert set(given) <= finished
    assert person.reservations() == []
