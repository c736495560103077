"""The demo's throwaway home, and what it shows there: a tour of the commands, or a team in the browser."""

import json
import os
import shlex
import signal
import site
import subprocess
import sys
from collections.abc import Callable, Iterator
from contextlib import ExitStack, closing
from pathlib import Path
from tempfile import TemporaryDirectory

from tenfour.core.hub import Hub
from tenfour.demo import scripted_agents
from tenfour.errors import TenfourError
from tenfour.flows.runs import run_store
from tenfour.system import programs

PYTHON = [sys.executable, "-P"]
STEP_SECONDS = 60
THINKING_SECONDS = 2
"""How long an agent in the control room works on a request, so that the work can be seen."""
INHERITED_VARIABLES = ("PATH", "LANG", "TZ", "SYSTEMROOT", "TEMP")

SHARE_FLOW = """
name: share
version: 1.0.0
input: {type: object, properties: {people: {type: integer, default: 0}}}
steps:
  - {id: total, uses: shell, with: {run: "sleep 1; printf 120"}}
  - id: divide
    uses: shell
    with: {run: [expr, "{{ steps.total.output.stdout }}", /, "{{ input.people }}"]}
result: "{{ steps.divide.output.stdout | int }}"
"""
RELEASE_FLOW = """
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
PROJECT_FILES = {
    "db/schema.sql": "CREATE TABLE orders (account_id);\n",
    "src/api.py": "KEY = 'account_id'\n",
    "src/checkout.js": "// The form.\n",
    "share.yaml": SHARE_FLOW,
    "release.yaml": RELEASE_FLOW,
}


class Sandbox(ExitStack):
    """A temporary HOME with a project in it. Leaving it ends its processes and deletes it."""

    def __init__(self, **variables: str) -> None:
        super().__init__()
        home = Path(self.enter_context(TemporaryDirectory(prefix="tenfour-demo-"))).resolve()
        self._project = home / "shop"
        for name, text in PROJECT_FILES.items():
            (self._project / name).parent.mkdir(parents=True, exist_ok=True)
            (self._project / name).write_text(text)
        self._environment = {
            **{name: os.environ[name] for name in INHERITED_VARIABLES if name in os.environ},
            "HOME": str(home),
            "USERPROFILE": str(home),  # Windows's name for it.
            "LOGNAME": scripted_agents.USER,
            # With another HOME, Python would no longer find a package that was installed with --user.
            "PYTHONPATH": os.pathsep.join(sys.path[1:]),
            "PYTHONUSERBASE": site.getuserbase(),  # For child processes that ignore PYTHONPATH.
            **variables,
        }

    def make_repository(self) -> None:
        """Make the project a git repository, with a second checkout beside it."""
        git = ["git", "-c", "user.name=demo", "-c", "user.email=demo@example.org"]
        try:
            for words in (
                ["init", "--initial-branch", "main"],
                ["add", "."],
                ["commit", "--message", "Key orders by tenant"],
                ["worktree", "add", "-b", "checkout-form", f"../{scripted_agents.SECOND_CHECKOUT}"],
            ):
                subprocess.run(
                    [*git, *words], cwd=self._project, env=self._environment, capture_output=True, check=True
                )
        except (OSError, subprocess.CalledProcessError):
            raise TenfourError(
                "This demo needs git 2.28 or later. Install it, or run `tenfour demo`."
            ) from None

    def spawn(self, *arguments: str) -> subprocess.Popen[bytes]:
        """Start Python, which runs until the sandbox is left."""
        process = subprocess.Popen(
            [*PYTHON, *arguments],
            cwd=self._project,
            env=self._environment,
            stdin=subprocess.PIPE,
            stdout=subprocess.PIPE,
            **programs.NEW_PROCESS_GROUP,
        )
        self.enter_context(process)
        self.callback(process.kill)
        return process

    def start_agent(self, name: str, *, thinking_seconds: float = 0) -> subprocess.Popen[bytes]:
        """Start a scripted agent, and wait until it is ready for mail."""
        process = self.spawn("-m", scripted_agents.__name__, "serve", name, str(thinking_seconds))
        first_line(process, f"agent {name}")
        return process

    def run(self, name: str, *words: str, status: int = 0) -> list[str]:
        """Run a `tenfour` command as an agent, and return it and its output as lines to show."""
        output = self._output(["-m", "tenfour", "--as", name, *words], status)
        return [f"{name}$ tenfour {shlex.join(words)}", *output]

    def try_edit(self, name: str, path: str) -> list[str]:
        """Have an agent's tool try to write a file, and return the call and the guard's reply."""
        output = self._output(["-m", scripted_agents.__name__, "edit", name, path], 0)
        return [f"{name}> write_file({path!r})", *output]

    def latest_run(self) -> str:
        with closing(Hub(self._project.parent / ".tenfour", self._project, urgent=True)) as hub:
            return run_store.latest(hub, 1)[0].id

    def _output(self, arguments: list[str], status: int) -> list[str]:
        done = subprocess.run(
            [*PYTHON, *arguments],
            cwd=self._project,
            env=self._environment,
            stdin=subprocess.DEVNULL,
            capture_output=True,
            encoding="utf-8",
            timeout=STEP_SECONDS,
        )
        output = done.stderr + done.stdout
        if done.returncode != status:
            raise TenfourError(
                f"{output}That step of the demo exited with {done.returncode}. Run `tenfour doctor`."
            )
        return [*output.splitlines(), ""]


def first_line(process: subprocess.Popen[bytes], what: str) -> bytes:
    if not (line := process.stdout and process.stdout.readline()):
        raise TenfourError(f"The demo's {what} did not start. Run `tenfour doctor`.")
    return line


def in_terminal() -> Iterator[str]:
    """Run commands beside two of the agents, and yield each line to show."""
    with Sandbox() as sandbox:
        yield "# backend and tester start, each in its own process. A script stands in for their models."
        backend = sandbox.start_agent("backend")
        sandbox.start_agent("tester")
        yield from sandbox.run("frontend", "who")

        yield "# A question goes to its reader, and the answer comes straight back."
        yield from sandbox.run(
            "frontend", "ask", "backend", "tenant_id replaced account_id. Is the migration complete?"
        )

        yield "# A task for a channel goes to exactly one agent: the first to accept."
        yield from sandbox.run("frontend", "ask", "team", "Who can check the migration?")

        yield "# backend has reserved db/. frontend's model tries to edit a file there, and is told:"
        yield from sandbox.try_edit("frontend", "./db/../db/schema.sql")

        yield "# backend dies by kill -9. Its reservation goes with it at once, and its mail waits."
        backend.kill()
        backend.wait()
        yield from sandbox.run("frontend", "reserve", "db/schema.sql", "--reason", "add an index")
        yield from sandbox.run("frontend", "send", "backend", "The login form now sends tenant_id.")
        yield from sandbox.run("backend", "read", "@frontend")

        yield "# Mail to a mistyped name is refused."
        yield from sandbox.run("frontend", "send", "bakend", "Thanks!", status=2)

        yield "# A flow fails at its second step. The whole run is on record."
        yield from sandbox.run("frontend", "run", "share.yaml", status=1)

        yield "# A fork fixes the input and reruns that step. The slow one before it is reused."
        failed = sandbox.latest_run()
        yield from sandbox.run(
            "frontend", "replay", "fork", failed, "--at-step", "divide", "--patch", '{"people": 4}'
        )
    yield "# That home is gone again. To connect your own agents: tenfour setup"


def in_control_room(show: Callable[[str], None]) -> None:
    """Run the whole team, with something of each kind for the user to decide.

    `show` is given the page's address. This returns only by Ctrl-C, or if the page's server ends.
    """
    for number in programs.STOP_SIGNALS:
        signal.signal(number, lambda *_: sys.exit())  # So that the sandbox is cleaned up then too.
    with Sandbox(TENFOUR_WORK_STUCK_AFTER="8s") as sandbox:
        sandbox.callback(sandbox.run, scripted_agents.USER, "stop")  # A fork starts the background process.
        sandbox.make_repository()
        server = sandbox.spawn("-m", "tenfour", "web", "--json", "--no-open", "--port", "0")
        show(json.loads(first_line(server, "page"))["url"])
        for name in scripted_agents.SCRIPTS:
            sandbox.start_agent(name, thinking_seconds=THINKING_SECONDS)
        sandbox.run("backend", "run", "share.yaml", status=1)
        sandbox.spawn("-c", "import tenfour; tenfour.connect().run('release.yaml', fail_on='never')")
        server.wait()
