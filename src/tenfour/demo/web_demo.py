"""`tenfour demo --web`: a small team at work, with something of each kind for the person to decide."""

import json
import signal
import subprocess
import sys
from collections.abc import Callable

from tenfour.demo import scripted_agents
from tenfour.demo.sandbox import FLOW, Sandbox, first_line
from tenfour.errors import TenfourError
from tenfour.system import programs

RELEASE = """
name: release
version: 1.4.0
input: {type: object, properties: {packages: {type: array, default: [api, web, billing]}}}
steps:
  - {id: changes, uses: shell, with: {run: [git, log, --format=%s]}}
  - id: build
    depends_on: [changes]
    for_each: "{{ input.packages }}"
    uses: shell
    with: {run: [sh, -c, 'sleep $((${#1} / 2)); echo "built $1"', build, "{{ item }}"]}
  - {id: notes, agent: backend, goal: "Write the release notes for: {{ steps.changes.output.stdout }}"}
  - {id: test, agent: tester, goal: Run the suite against the new builds., depends_on: [build]}
  - id: approve
    agent: person
    goal: "Publish release 1.4? {{ steps.test.output }} {{ steps.notes.output }}"
    output: {type: boolean}
  - {id: publish, if: "{{ steps.approve.output }}", once: true, uses: shell, with: {run: [echo, published]}}
"""
FILES = {
    "db/schema.sql": "CREATE TABLE orders (account_id);\n",
    "src/api.py": "KEY = 'account_id'\n",
    "src/checkout.js": "// The form.\n",
}


def play(show: Callable[[str], None]) -> None:
    """`show` is given the page's address. It returns only by Ctrl-C, or if the page's server ends."""
    for ending in programs.STOP_SIGNALS:
        signal.signal(ending, lambda *_: sys.exit())  # So that the stage is cleared then too.
    with Sandbox(LOGNAME=scripted_agents.PERSON, TENFOUR_WORK_STUCK_AFTER="8s") as stage:
        stage.callback(
            lambda: list(stage.run(scripted_agents.PERSON, "stop"))
        )  # A fork starts the background process.
        _furnish(stage)
        server = stage.spawn("-m", "tenfour", "web", "--json", "--no-open", "--port", "0")
        show(json.loads(first_line(server, "page"))["url"])
        for name in scripted_agents.PARTS:
            first_line(stage.spawn("-m", scripted_agents.__name__, name), f"agent {name}")
        list(stage.run("backend", "run", "share.yaml", status=1))
        stage.spawn("-c", "import tenfour; tenfour.connect().run('release.yaml', fail_on='never')")
        server.wait()


def _furnish(stage: Sandbox) -> None:
    """A repository, with a second checkout beside it."""
    for name, text in (FILES | {"share.yaml": FLOW, "release.yaml": RELEASE}).items():
        (stage.folder / name).parent.mkdir(exist_ok=True)
        (stage.folder / name).write_text(text)
    git = ["git", "-c", "user.name=demo", "-c", "user.email=demo@example.org"]
    try:
        for words in (
            ["init", "--initial-branch", "main"],
            ["add", "."],
            ["commit", "--message", "Key orders by tenant"],
            ["worktree", "add", "-b", "checkout-form", f"../{scripted_agents.SECOND_CHECKOUT}"],
        ):
            subprocess.run(
                [*git, *words], cwd=stage.folder, env=stage.environment, capture_output=True, check=True
            )
    except (OSError, subprocess.CalledProcessError):
        raise TenfourError("This demo needs git 2.28 or later. Install it, or run `tenfour demo`.") from None
