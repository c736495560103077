"""Random graphs with conditions, fan-outs, nested flows and failures, judged by counting executions."""

import json
import random
import signal
from collections import Counter
from pathlib import Path

import pytest

import tenfour

from ..helpers import step

pytestmark = pytest.mark.slow


class Graph:
    """Writes the flows, and works out for itself which pieces of work wait for which."""

    def __init__(self, seed, flow, kind):
        self._dice, self._flow, self._kind = random.Random(seed), flow, kind
        self.after = {}  # For each path, the paths that it waits for directly.
        self.work = []
        self.file = self._write("top", 0)
        self._expand("top", "")

    def _write(self, name, depth):
        dice, steps = self._dice, []
        for number in range(dice.randint(3, 6) if depth == 0 else dice.randint(1, 3)):
            needs = [each["id"] for each in steps if dice.random() < 0.4]
            quoted = [each for each in needs if dice.random() < 0.7]
            keys = {"depends_on": [each for each in needs if each not in quoted]}
            path = f"{{{{ input.at }}}}s{number}"
            if dice.random() < 0.25:
                keys["for_each"], path = [0] * dice.randint(0, 2), path + "[{{ index }}]"
            if dice.random() < 0.1:
                keys["if"] = "{{ 1 > 2 }}"
            given = [f"{{{{ steps.{each}.output }}}}" for each in quoted]
            if depth < 2 and dice.random() < 0.25:
                self._write(uses := f"{name}_{number}", depth + 1)
                made = step(f"s{number}", uses, {"at": f"{path}/", "given": given}, **keys)
            else:
                made = step(
                    f"s{number}", self._kind, {"path": path, "given": [*given, "{{ input.given }}"]}, **keys
                )
            steps.append(made | {"description": " ".join(needs)})
        result = {each["id"]: f"{{{{ steps.{each['id']}.output }}}}" for each in steps}
        dice.shuffle(steps)
        properties = {"at": {"default": ""}, "given": {"default": 0}}
        python = {"python": "steps.py"} if Path("steps.py").exists() else {}
        workers = dice.randint(1, 3)
        return self._flow(
            *steps, name=name, input={"properties": properties}, result=result, max_workers=workers, **python
        )

    def _expand(self, name, prefix):
        for each in json.loads(Path(f"{name}.json").read_text())["steps"]:
            path = prefix + each["id"]
            self.after[path] = [prefix + need for need in each["description"].split()]
            items = [f"{path}[{n}]" for n in range(len(each["for_each"]))] if "for_each" in each else [path]
            for unit in [] if "if" in each else items:
                if each["uses"] == self._kind:
                    self.work.append(unit)
                else:
                    self._expand(each["uses"], f"{unit}/")

    def behind(self, origins):
        """The work that waits, however indirectly, for any of these paths."""
        waiting = set()
        while True:
            more = {
                p
                for p, needs in self.after.items()
                for n in needs
                for o in {*origins, *waiting}
                if within(o, n)
            }
            if more <= waiting:
                return {each for each in self.work if any(within(each, path) for path in waiting)}
            waiting |= more


def within(path, outer):
    return path == outer or path.startswith((f"{outer}/", f"{outer}["))


@pytest.mark.parametrize("seed", range(40))
def test_a_fork_reruns_the_step_its_descendants_and_the_unfinished_and_nothing_else(person, flow, seed):
    ran, broken, dice = Counter(), set(), random.Random(seed)

    @tenfour.step("test.work")
    def work(path: str, given: list) -> int:
        ran[path] += 1
        assert path not in broken
        return hash((path, str(given)))

    graph = Graph(seed, flow, "test.work")
    expected = person.run(graph.file).output
    assert ran == Counter(graph.work)

    broken.update(dice.sample(graph.work, min(seed % 3, len(graph.work))))
    original = person.run(graph.file, fail_on="never")
    unfinished = broken | graph.behind(broken)
    before = person.replay_inspect(original.id, verbose=True)
    person.replay_verify(original.id)
    broken.clear()
    for chosen in original.steps:
        ran.clear()
        fork = person.replay_fork(original.id, at_step=dice.choice([chosen.id, str(chosen.number)]))
        rerun = (
            {each for each in graph.work if within(each, chosen.id)} | graph.behind([chosen.id]) | unfinished
        )
        assert ran == Counter(rerun), chosen.id
        assert {each.id for each in fork.steps if each.reused} & set(graph.work) == set(graph.work) - rerun
        assert (fork.output, fork.warnings) == (expected, [])
        person.replay_verify(fork.id)
    assert person.replay_inspect(original.id, verbose=True) == before


STEPS = """
import os, zlib, tenfour

@tenfour.step
def work(path: str, given: list) -> int:
    with open(os.environ["LOG"], "a") as log:
        log.write(path + "\\n")
    return zlib.crc32(repr((path, given)).encode())
"""

# For each number that it reads, it forks a process which runs the flow and is killed at that commit.
VICTIMS = """
import contextlib, os, sys, tenfour
from tenfour.flows import runner
from tenfour.store.database import Store

def dying(write, left):
    @contextlib.contextmanager
    def counted(store, **options):
        nonlocal left
        with write(store, **options) as tx:
            yield tx
        if (left := left - 1) == 0:
            os.kill(os.getpid(), 9)
    return counted

for line in sys.stdin:
    if (child := os.fork()) == 0:
        me = tenfour.connect("victim")
        Store.write = dying(Store.write, int(line))
        me.run("top.json")
        os._exit(0)
    print(os.waitstatus_to_exitcode(os.waitpid(child, 0)[1]))
"""


@pytest.mark.parametrize("seed", range(100, 106))
def test_a_kill_at_any_commit_then_a_resume_gives_the_same_output(person, flow, run, user, monkeypatch, seed):
    Path("steps.py").write_text(STEPS)
    graph, log = Graph(seed, flow, "steps.work"), user / "log"
    monkeypatch.setenv("LOG", str(log))
    expected = person.run(graph.file).output
    victims = run.script(VICTIMS, LOG=str(log))
    for commit in range(1, 1000):
        log.write_text("")
        print(commit, file=victims.stdin, flush=True)
        if (status := int(victims.stdout.readline())) == 0:
            break
        assert status == -signal.SIGKILL
        [killed] = person.replay_list(limit=1)
        finished = {each.id for each in person.replay_inspect(killed.id).steps if each.state == "completed"}
        assert finished & set(graph.work) <= set(log.read_text().split())
        log.write_text("")
        assert person.run(resume=killed.id).output == expected
        assert Counter(log.read_text().split()) == Counter(set(graph.work) - finished)
    assert commit > 2 * len(graph.work) + 2
