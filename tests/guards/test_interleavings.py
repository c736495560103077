"""Whatever two agents and the user do, in any order, a peer's command loses nothing that a call wrote."""

import os
import random
from contextlib import suppress
from itertools import count

import pytest

from tenfour.errors import Conflict
from tenfour.guards.observing.recent_writes import LARGE_CHECKOUT
from tests.rig import repositories

pytestmark = pytest.mark.slow

FILES = ["src/db.py", "src/auth/login.py", "src/auth/new.py", "notes.txt"]
STEPS = 120
MOVES = ["edit", "user", "begin", "begin", "end", "append", "replace", "delete", "restore"]


class Agent:
    def __init__(self, window):
        self.window = window
        self.running = []
        self.written = {}  # For each running call, the lines that it has written.
        self._ids = count()

    def begin(self, tool, **arguments):
        """Return the call's id, or None if it is blocked."""
        call = str(next(self._ids))
        if self.window.call("before_tool", call=call, tool=tool, arguments=arguments, folder=os.getcwd()):
            return None
        self.written[call] = []
        return call


def lines_of(file):
    return file.read_text().splitlines() if file.exists() else []


def append(file, line):
    with file.open("a") as opened:
        opened.write(f"{line}\n")


class History:
    """Carries out moves, and keeps its own account of which lines a peer's command has destroyed."""

    def __init__(self):
        self.finished = {}  # Each line that a finished call has left in a file, with its author.
        self.destroyed = set()

    def finish(self, agent, call):
        agent.window.call("after_tool", call=call)
        agent.window.collect()
        for file, line in agent.written.pop(call):
            if line in lines_of(file):
                self.finished[file, line] = agent

    def edit(self, agent, file, line):
        if call := agent.begin("patch", path=str(file)) or agent.begin("patch", path=str(file)):
            append(file, line)
            agent.written[call].append((file, line))
            self.finish(agent, call)

    def command(self, agent, move, file, line):
        """Change a file in one of the agent's running commands, or else in a new one."""
        call = agent.running[-1] if agent.running else agent.begin("terminal", command="./script")
        if not call:
            return
        if move != "append":
            for lost in lines_of(file):
                if self.finished.pop((file, lost), agent) is not agent:
                    self.destroyed.add((file, lost))
            file.unlink(missing_ok=True)
        if move == "restore":
            file.write_text("one\ntwo\n")  # As in the last commit.
        elif move != "delete":
            append(file, line)
            agent.written[call].append((file, line))
        if call not in agent.running:
            self.finish(agent, call)

    def step(self, chance, agent, file, line):
        match move := chance.choice(MOVES):
            case "edit":
                self.edit(agent, file, line)
            case "user":
                append(file, line)
            case "begin":
                if len(agent.running) < 2 and (call := agent.begin("terminal", command="./script")):
                    agent.running.append(call)
            case "end":
                if agent.running:
                    self.finish(agent, agent.running.pop(chance.randrange(len(agent.running))))
            case _:
                self.command(agent, move, file, line)


@pytest.mark.parametrize(("seed", "more_files"), [(0, 0), (1, 0), (2, LARGE_CHECKOUT), (3, LARGE_CHECKOUT)])
def test_nothing_that_a_finished_call_wrote_is_lost_to_a_peers_command(
    seed, more_files, shop, plugin, person
):
    for number in range(more_files):
        (shop / "docs" / str(number)).touch()
    repositories.git(shop, "add", "docs")
    repositories.git(shop, "commit", "--allow-empty", "--message", "Add pages")
    chance, history, files = random.Random(seed), History(), [shop / name for name in FILES]
    agents = [Agent(plugin().open(name)) for name in ("backend", "frontend")]
    if seed % 2:
        agents[0].window.tool("peer_reserve", paths=["src/auth"])
    for step in range(STEPS):
        history.step(chance, chance.choice(agents), chance.choice(files), f"line {step}")
    for agent in agents:
        for call in agent.running:
            history.finish(agent, call)

    # Undo each kept change in turn, and collect every line that comes back.
    recovered = set()
    for change in person.recover(all=True):
        with suppress(Conflict):
            person.recover(change.path, id=change.id)
        recovered |= {(file, line) for file in files for line in lines_of(file)}
    assert len(history.destroyed) >= 5
    assert history.destroyed - recovered == set()
