"""The guard's check of one edit, with 100 reservations and with 10,000."""

import os
from contextlib import ExitStack
from statistics import median

import tenfour
from benchmarks.round_trip import timed
from tenfour.guards import guard
from tenfour.guards.effects import Write

FEW, MANY = 100, 10_000
ROUNDS, EACH = 10, 50
TARGET = 2
# Files, folders, and globs that start or end alike, all close to the files that are checked.
FORMS = ["src/app/file{}.py", "src/app/folder{}/", "src/app/part{}_*.py", "**/name{}.py", "src/*/mod{}.py"]


def checker(stack, home, folder, count):
    holder, editor = (stack.enter_context(tenfour.connect(name, home=home)) for name in ("holder", "editor"))
    paths = [FORMS[number % len(FORMS)].format(number) for number in range(count)]
    for start in range(0, count, FEW):
        holder.reserve(paths[start : start + FEW])
    assert len(holder.reservations()) == count

    def check(name, blocked):
        reason = guard.before(editor._caller, "call", [Write(f"{folder}/src/app/{name}")], is_shell=False)
        assert bool(reason) == blocked

    return lambda number: (check(f"part2_{number}.py", True), check(f"free{number}.py", False))


def measure(folder):
    os.chdir(folder)
    (folder / "src/app").mkdir(parents=True)
    with ExitStack() as stack:
        checks = {count: checker(stack, folder / f"home{count}", folder, count) for count in (FEW, MANY)}
        times = {count: [] for count in checks}
        for first in range(0, ROUNDS * EACH, EACH):
            for count, check in checks.items():
                times[count] += [timed(check, number) / 2 for number in range(first, first + EACH)]
    figures = {f"Edit check, {count:,} reservations": median(each) for count, each in times.items()}
    return figures, median(times[MANY]) / median(times[FEW]), TARGET
