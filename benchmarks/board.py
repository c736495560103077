"""What a claim costs as a project's board fills."""

import os
import subprocess
from contextlib import ExitStack, suppress
from statistics import median

import tenfour
from benchmarks.floors import timed
from benchmarks.table import PYTHON, ms, ratio
from tenfour.core.mail import messages
from tenfour.core.requests import board

FEW, MANY = 100, 10_000
READY, CLAIMS = 10, 300
# The tasks that cannot be claimed are the oldest, so that a claim would meet them first.
SHAPES = {"all ready": None, "most waiting for a task": "task", "most with held files": "files"}


def claimer(stack, home, count, blocked_by):
    """Fills a board. Returns its worker, and a function that times one claim and then adds another task."""
    author, worker = (stack.enter_context(tenfour.connect(name, home=home)) for name in ("author", "worker"))
    author.reserve(["held/"])
    first = author.task_add("The task that others wait for")
    author.task_claim()
    with author._hub.write() as tx:  # One by one, each would wait for the disk.
        header = messages.by_id(tx, first.id)
        for number in range(count - 1):
            why = blocked_by if number < count - READY else None
            file = f"{'held' if why == 'files' else 'free'}/{number}.py"
            after = [header] if why == "task" else []
            board.add(tx, author._me, header.to, f"Task {number}", after=after, files=[file], key=None)
    assert len(author.task_list()) == count

    def claim(number):
        claimed = []
        seconds = timed(lambda: claimed.append(worker.task_claim()))
        assert claimed[0].files[0].startswith("free/")
        assert not claimed[0].after
        worker.answer(claimed[0].id, "done")
        author.task_add("One more", files=[f"free/more{number}.py"])
        return seconds

    return worker, claim


def claim_nothing(worker):
    with suppress(tenfour.Conflict):
        worker.task_claim()


def claims(folder):
    subprocess.run(["git", "init", "--quiet", folder / "project"], check=True)
    os.chdir(folder / "project")
    for shape, blocked_by in SHAPES.items():
        with ExitStack() as stack:
            boards = [
                claimer(stack, folder / f"{blocked_by}{count}", count, blocked_by) for count in (FEW, MANY)
            ]
            rounds = [[claim(number) for _, claim in boards] for number in range(CLAIMS)]
            yield from figures("Claim", shape, rounds)
            if blocked_by == "files":
                yield ms("  the first claim, which sets those aside", PYTHON, rounds[0][1])
            if blocked_by:
                for worker, _ in boards * READY:
                    claim_nothing(worker)
                rounds = [[timed(claim_nothing, worker) for worker, _ in boards] for _ in range(CLAIMS)]
                yield from figures("Empty claim", shape.replace("most", "all"), rounds)


def figures(what, shape, rounds):
    few, many = map(median, zip(*rounds, strict=True))
    yield ms(f"{what}, {FEW} tasks, {shape}", PYTHON, few)
    yield ms(f"{what}, {MANY:,} tasks, {shape}", PYTHON, many)
    yield ratio("many to few", many / few, at_most=2)
