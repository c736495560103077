"""`tenfour demo`: real commands, and real agent processes that follow a script, in a throwaway home."""

import os
import shlex
import site
import subprocess
import sys
from collections.abc import Iterator
from contextlib import ExitStack, closing
from pathlib import Path
from tempfile import TemporaryDirectory

from tenfour.core.hub import Hub
from tenfour.errors import TenfourError
from tenfour.flows.runs import run_store
from tenfour.system import programs

PYTHON = [sys.executable, "-P"]
STEP_SECONDS = 60

# It has no model, so it gives one answer to every request that it wins.
WORKER = """
import sys, tenfour

name, role, answer, folder = sys.argv[1:]
with tenfour.connect(name) as me:
    me.me(role=role)
    me.join("team")
    me.reserve(folder, reason="moving to tenant_id")
    print("ready", flush=True)
    while True:
        for message in me.read(wait=True):
            if message.kind == "request":
                try:
                    me.answer(message.id, state="accepted")
                    me.answer(message.id, answer)
                except tenfour.Conflict:
                    pass
"""

FLOW = """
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

# What a host does when its model calls a tool that writes a file.
EDITOR = """
import os, sys
from tenfour.hosts import host
from tenfour.hosts.bridge import Bridge, Report

name, path = sys.argv[1:]
bridge = Bridge(host.load("hermes"), "demo", wake=lambda slot: None, tell=lambda slot, text: None)
bridge.report("window", Report("conversation", os.getcwd(), wanted=name))
print(bridge["window"].before_tool("call", "write_file", {"path": path}, os.getcwd()) or "It may go ahead.")
bridge.close()
"""


class Sandbox(ExitStack):
    def __init__(self, **variables: str) -> None:
        super().__init__()
        home = self.enter_context(TemporaryDirectory(prefix="tenfour-demo-"))
        self.folder = Path(home).resolve() / "shop"
        self.folder.mkdir()
        kept = {
            name: os.environ[name]
            for name in ("PATH", "LANG", "TZ", "SYSTEMROOT", "TEMP")
            if name in os.environ
        }
        # With another HOME, Python would no longer find a package that was installed with --user.
        self.environment = (
            kept
            | {
                "HOME": str(self.folder.parent),
                "USERPROFILE": str(self.folder.parent),  # Windows's name for it.
                "PYTHONUSERBASE": site.getuserbase(),  # For those of its own children that ignore PYTHONPATH.
                "PYTHONPATH": os.pathsep.join(sys.path[1:]),
                **variables,
            }
        )

    def spawn(self, *arguments: str) -> subprocess.Popen[bytes]:
        """Python, for as long as the stage stands."""
        process = self.enter_context(
            subprocess.Popen(
                [*PYTHON, *arguments],
                cwd=self.folder,
                env=self.environment,
                stdin=subprocess.PIPE,
                stdout=subprocess.PIPE,
                **programs.NEW_PROCESS_GROUP,
            )
        )
        self.callback(process.kill)
        return process

    def start(self, name: str, role: str, answer: str, folder: str) -> subprocess.Popen[bytes]:
        first_line(process := self.spawn("-c", WORKER, name, role, answer, folder), f"agent {name}")
        return process

    def runs(self) -> list[str]:
        with closing(Hub(self.folder.parent / ".tenfour", self.folder, urgent=True)) as hub:
            return [each.id for each in run_store.latest(hub, 1)]

    def run(self, name: str, *words: str, status: int = 0) -> Iterator[str]:
        yield f"{name}$ tenfour {shlex.join(words)}"
        yield from self._output(["-m", "tenfour", "--as", name, *words], status)

    def edit(self, name: str, path: str) -> Iterator[str]:
        yield f"{name}> write_file({path!r})"
        yield from self._output(["-c", EDITOR, name, path], 0)

    def _output(self, arguments: list[str], status: int) -> Iterator[str]:
        done = subprocess.run(
            [*PYTHON, *arguments],
            cwd=self.folder,
            env=self.environment,
            stdin=subprocess.DEVNULL,
            capture_output=True,
            encoding="utf-8",
            timeout=STEP_SECONDS,
        )
        yield from (done.stderr + done.stdout).splitlines()
        if done.returncode != status:
            raise TenfourError(f"That step of the demo exited with {done.returncode}. Run `tenfour doctor`.")
        yield ""


def first_line(process: subprocess.Popen[bytes], what: str) -> bytes:
    if not (line := process.stdout and process.stdout.readline()):
        raise TenfourError(f"The demo's {what} did not start. Run `tenfour doctor`.")
    return line
