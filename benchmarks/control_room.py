"""How long each view of the control room takes to show in Chromium, in a small home and in a crowded one.

A view is timed from a change of address to the first frame that shows it. The two homes are timed in turn.
It needs what the tests need, so it runs by itself: python -m benchmarks.control_room
"""

import json
import os
import shutil
import subprocess
import sys
from contextlib import ExitStack
from functools import partial
from pathlib import Path
from statistics import median
from tempfile import TemporaryDirectory
from typing import NamedTuple

import tenfour
from tenfour.core.agents import identity
from tenfour.core.mail import deliveries, sending
from tests.rig.browser import chromium
from tests.rig.sealed import TENFOUR, sealed_environment


class Size(NamedTuple):
    agents: int
    messages: int
    steps: int


SMALL, CROWDED = Size(5, 100, 10), Size(200, 100_000, 500)
ROUNDS = 5
TARGET = 3

# From a change of address to the first frame that shows its view.
SHOW = """async ([address, selector]) => {
  const frame = () => new Promise(done => requestAnimationFrame(() => setTimeout(done)));
  const until = async selector => { while (!document.querySelector(selector)) await frame(); };
  location.hash = "#/nowhere";
  await until(".view > .empty:only-child");
  const began = performance.now();
  location.hash = address;
  await until(selector);
  await frame();
  return (performance.now() - began) / 1000;
}"""


def fill(stack, size):
    """Live agents, mail that has been read (a tenth of it in a channel), and a run ten steps wide."""
    team = [stack.enter_context(tenfour.connect(f"agent{number}")) for number in range(size.agents)]
    for number, agent in enumerate(team):
        agent.me(role="Works on the shop", status=f"Changing part {number}")
        agent.reserve(f"src/part{number}/")
    for agent in team[:5]:
        agent.join("team")
    with team[0]._hub.write() as tx:
        ids = [identity.register(tx, f"agent{number}") for number in range(size.agents)]
        for number in range(size.messages):
            reader = (number * 7 + 1) % size.agents
            to = f"agent{reader}" if number % 10 else "#team"
            sent = sending.post(
                tx,
                "message",
                sender_id=ids[number % size.agents],
                target=to,
                body=f"Note {number}. " + "word " * 20,
            )
            for each in [ids[reader]] if number % 10 else ids[:5]:
                deliveries.confirm(tx, each, {sent.id: ""})
    for number, agent in enumerate(team[1::5]):
        asked = agent.ask(f"agent{number * 5}", "Is it done?", wait=False)
    steps = [
        {"id": f"s{number}", "uses": "shell", "with": {"run": ["echo", "{{ input }}"]}}
        | ({"depends_on": [f"s{number - 10}"]} if number >= 10 else {})
        for number in range(size.steps)
    ]
    Path("wide.json").write_text(json.dumps({"name": "wide", "version": "1.0.0", "steps": steps}))
    return team[0].run("wide.json").id, asked.id


def room(stack, browser, home, size):
    """Gives a function for each view, which shows it and says how long that took."""
    environment = sealed_environment(home)
    os.environ.clear()
    os.environ.update(environment)
    os.chdir(home)
    run, request = fill(stack, size)
    command = [TENFOUR, "web", "--json", "--no-open", "--port", "0"]
    server = stack.enter_context(subprocess.Popen(command, stdout=subprocess.PIPE))
    stack.callback(server.terminate)
    page = stack.enter_context(browser.new_page())
    page.goto(json.loads(server.stdout.readline())["url"])
    views = {
        "Needs you": ("#/needs", ".census"),
        "Agents": ("#/agents", "tbody"),
        "A channel": ("#/conversations?with=%23team", ".letter"),
        "A request's thread": (f"#/conversations?thread={request}", ".history"),
        "A search that finds nothing": ("#/conversations?q=zebra", ".letters .empty"),
        "Files": ("#/files", "tbody"),
        "A run": (f"#/run?id={run}", ".lane"),
        "Health": ("#/health", ".figures"),
    }
    return {name: partial(page.evaluate, SHOW, view) for name, view in views.items()}


def main():
    program = shutil.which("chromium") or sys.exit("This needs chromium on PATH.")
    small, crowded = {}, {}
    with ExitStack() as stack:
        scratch = Path(stack.enter_context(TemporaryDirectory()))
        browser = stack.enter_context(chromium(program, scratch / "browser"))
        rooms = [room(stack, browser, scratch / str(size.agents), size) for size in (SMALL, CROWDED)]
        for name in rooms[0]:  # In turn, so that a change in the machine's load falls on both.
            times = [[views[name]() for views in rooms] for _ in range(ROUNDS)]
            small[name], crowded[name] = zip(*times, strict=True)
    print(f"{'':<30}{'small':>11}{'crowded':>11}{'at first':>11}")
    for name in small:
        figures = median(small[name]), median(crowded[name]), crowded[name][0]
        print(f"{name:<30}" + "".join(f"{seconds * 1000:8.0f} ms" for seconds in figures))
    ratio = sum(map(median, crowded.values())) / sum(map(median, small.values()))
    print(f"  ratio of the sums {ratio:.2f}    target {TARGET}: {'met' if ratio <= TARGET else 'MISSED'}")
    return 0 if ratio <= TARGET else 1


if __name__ == "__main__":
    sys.exit(main())
