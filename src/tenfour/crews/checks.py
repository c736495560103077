"""Runs one check. Only a command that ran and exited 0 passes."""

import os
import subprocess
import threading
from collections.abc import Iterable
from io import BufferedReader
from typing import Any, NamedTuple

from tenfour.config import environment
from tenfour.crews import environments
from tenfour.errors import TenfourError
from tenfour.flows import values
from tenfour.flows.steps import shell
from tenfour.flows.steps.step_context import StepContext
from tenfour.system import process_tree, programs

SHOWN_CHARACTERS = 4_000
CUT_NOTE = "(This is only the end of its output. Run the check to see the rest.)\n"
KEPT_BYTES = 1 << 16  # Well over what is shown, so that no secret in that is cut before it is masked.
OUTPUT_TIMEOUT = 5.0  # Seconds for its output to close, which a process that got away could prevent.
SCRIPT_NAME = "tenfour-check"
"""The shell starts its own error messages with this."""
BROKEN_PIPE = 141

# A script stops at the first command that fails, even inside a pipeline. The exception is a writer that dies
# of SIGPIPE because `head` or `grep -q` has read enough. For that, the trap switches `set -e` off until the
# next command, and ends the script with 0 if that command is its final `exit`.
_SCRIPT_START = (
    'set -e -o pipefail; [ -z "$BASH_VERSION" ] || trap \''
    rf"[[ ${{PIPESTATUS[*]}} =~ ^((0|{BROKEN_PIPE})\ )+0$ && $- == *e* ]] && set +e && "
    r'trap "trap - DEBUG; set -e; [[ \$BASH_COMMAND != exit ]] || exit 0" DEBUG'
    "' ERR; "
)

Command = list[Any] | str


class CheckResult(NamedTuple):
    """What a check did. `code` is None if it could not start, or ran out of time."""

    command: Command
    code: int | None
    output: str
    has_started: bool = True
    has_read_answer: bool = False

    @property
    def has_passed(self) -> bool:
        return self.code == 0

    def as_detail(self) -> dict[str, Any]:
        """Return what a run's record keeps of it."""
        return {"command": self.command, "code": self.code, "output": self.output}


def execute(
    context: StepContext, command: Command, *, folder: str, answer: str = "", also: Iterable[str] = ()
) -> CheckResult:
    """Run a command with the answer on its standard input.

    It runs a worker's code, so it gets no secrets: only the plainest variables, and those that `also` names.
    """
    variables = environment.minimal([*context.hub.settings["crew.check_env"], *also])
    variables |= environments.variables(folder)
    given = values.as_bytes(answer, "The answer")
    # What is left in a pipe shows whether the result may depend on the answer.
    read_end, write_end = os.pipe()
    threading.Thread(target=_feed, args=(write_end, given), daemon=True).start()
    with open(read_end, "rb") as stdin:
        try:
            with process_tree.killed_if_orphaned(context.marker):
                process = shell.start_command(
                    _command_line(command),
                    context,
                    stdin=stdin,
                    variables=variables,
                    cwd=folder,
                    stderr=subprocess.STDOUT,
                )
                code, output = _finish(context, process)
            has_started = True
        except TenfourError as error:
            code, output, has_started = None, str(error), False
        has_read_answer = stdin.read() != given
    context.raise_if_stopped()
    shown = context.secrets.mask(output).strip()
    if len(shown) > SHOWN_CHARACTERS:
        shown = CUT_NOTE + shown[len(CUT_NOTE) - SHOWN_CHARACTERS :]
    return CheckResult(command, code, shown, has_started=has_started, has_read_answer=has_read_answer)


def _command_line(command: Command) -> list[str]:
    if not isinstance(command, str):
        return shell.command_line(command)
    # The `sh` of Debian and Ubuntu has no pipefail.
    program = ["/bin/bash", "--posix"] if os.path.exists("/bin/bash") else [programs.shell()]
    return [*program, "-c", f"{_SCRIPT_START}{command}\n\nexit", SCRIPT_NAME]


def _feed(pipe: int, data: bytes) -> None:
    with open(pipe, "wb") as writer:
        writer.write(data)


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
