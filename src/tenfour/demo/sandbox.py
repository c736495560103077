"""The demo's throwaway home and project, and the processes that run in them."""

import os
import shlex
import site
import subprocess
import sys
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
