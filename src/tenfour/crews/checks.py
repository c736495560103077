"""Runs a task's check. Only a command that ran and exited 0 passes."""

import subprocess
import threading
from io import BufferedReader
from typing import Any, NamedTuple

from tenfour.config import environment
from tenfour.errors import TenfourError
from tenfour.flows.steps import shell
from tenfour.flows.steps.step_context import StepContext
from tenfour.system import process_tree

SHOWN_CHARACTERS = 4_000
CUT_NOTE = "(This is only the end of its output. Run the check to see the rest.)\n"
KEPT_BYTES = 1 << 16  # Well over what is shown, so that no secret in that is cut before it is masked.
OUTPUT_TIMEOUT = 5.0  # Seconds for its output to close, which a process that got away could prevent.


class CheckResult(NamedTuple):
    """What a check did. `code` is None if it could not start, or ran out of time."""

    command: list[Any] | str
    code: int | None
    output: str

    @property
    def has_passed(self) -> bool:
        return self.code == 0


def run(context: StepContext, command: list[Any] | str, *, folder: str, answer: str) -> CheckResult:
    """Run the check with the answer on its standard input. It runs a worker's code, so it gets no secrets."""
    try:
        with process_tree.killed_if_orphaned(context.marker):
            code, output = _finish(context, _start(context, command, folder, answer))
    except TenfourError as error:
        code, output = None, str(error)
    context.raise_if_stopped()
    shown = context.secrets.mask(output).strip()
    if len(shown) > SHOWN_CHARACTERS:
        shown = CUT_NOTE + shown[len(CUT_NOTE) - SHOWN_CHARACTERS :]
    outcome = CheckResult(command, code, shown)
    context.add("checks", outcome._asdict())
    return outcome


def _start(
    context: StepContext, command: list[Any] | str, folder: str, answer: str
) -> subprocess.Popen[bytes]:
    variables = environment.minimal(context.hub.settings["crew.check_env"])
    return shell.start_command(
        shell.command_line(command),
        context,
        stdin=answer,
        variables=variables,
        cwd=folder,
        stderr=subprocess.STDOUT,
    )


def _finish(context: StepContext, check: subprocess.Popen[bytes]) -> tuple[int | None, str]:
    """Wait for the command, and kill what it left running. Return its status and the end of its output."""
    tail = bytearray()
    reader = threading.Thread(target=_keep_tail, args=(check.stdout, tail), daemon=True)
    reader.start()
    try:
        code, remark = check.wait(context.hub.settings["crew.check_timeout"]), ""
    except subprocess.TimeoutExpired:
        code, remark = None, "\nIt was stopped at crew.check_timeout."
    process_tree.kill(context.marker, check.pid)
    check.wait()
    reader.join(OUTPUT_TIMEOUT)
    return code, tail.decode(errors="replace") + remark


def _keep_tail(output: BufferedReader, tail: bytearray) -> None:
    with output:
        while data := output.read1():
            tail[:] = (tail + data)[-KEPT_BYTES:]
