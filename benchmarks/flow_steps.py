"""A chain of trivial Python steps, from reading its YAML to its result, beside bare fsynced commits."""

from statistics import median

import tenfour
from benchmarks.floors import COMMIT, bare_commit, timed
from benchmarks.table import PYTHON, ms, ratio

SHORT, LONG = 500, 5_000
ROUNDS, COMMITS = 3, 300
COMMITS_A_STEP, GROWTH = 7, 1.5


@tenfour.step("bench.next")
def following(number: int) -> int:
    return number + 1


def chain(me, folder, length):
    """A function that runs it, and returns the seconds a step."""
    numbers = ["0", *(f'"{{{{ steps.s{index}.output }}}}"' for index in range(length - 1))]
    steps = (f"  - {{id: s{i}, uses: bench.next, with: {{number: {n}}}}}\n" for i, n in enumerate(numbers))
    file = folder / f"chain{length}.yaml"
    file.write_text(f"name: chain\nversion: 1.0.0\nsteps:\n{''.join(steps)}")

    def run():
        assert me.run(str(file)).output == length

    return lambda: timed(run) / length


def beside_commits(folder):
    commit, commits, steps = bare_commit(folder), [], []
    with tenfour.connect("timer", home=folder / "home") as me:
        run = chain(me, folder, SHORT)
        run()  # Imports.
        for _ in range(2 * ROUNDS):
            commits += [timed(commit) for _ in range(COMMITS)]
            steps.append(run())
    yield ms("A trivial Python step", PYTHON, median(steps))
    yield ms("A bare fsynced commit", COMMIT, median(commits))
    yield ratio("step to the commit", median(steps) / median(commits), at_most=COMMITS_A_STEP)


def growth(folder):
    with tenfour.connect("timer", home=folder / "home") as me:
        runs = [chain(me, folder, length) for length in (SHORT, LONG)]
        runs[0]()
        short, long = map(median, zip(*([run() for run in runs] for _ in range(ROUNDS)), strict=True))
    yield ms(f"A step in a flow of {SHORT}", PYTHON, short)
    yield ms(f"A step in a flow of {LONG:,}", PYTHON, long)
    yield ratio("long to short", long / short, at_most=GROWTH)
