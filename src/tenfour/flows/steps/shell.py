"""The `shell` step, and running a command for any step so that it is killed when the step stops."""

import os
import subprocess
import threading
from tempfile import TemporaryFile
from typing import IO, Any, TypedDict

from tenfour.config import environment, limits
from tenfour.errors import Invalid, TenfourError
from tenfour.flows import values
from tenfour.flows.step_registry import step
from tenfour.flows.steps.step_context import CommandContext, StepContext
from tenfour.structs import as_text
from tenfour.system import process_tree, programs


class CommandResult(TypedDict):
    stdout: str
    stderr: str
    code: int


def command_line(given: list[Any] | str) -> list[str]:
    """Return the arguments of a command that is given as a list, or as a script."""
    if isinstance(given, str):
        return [programs.shell(), "-ec", given]
    return [as_text(each) for each in given]


def start_command(
    command: list[str],
    context: CommandContext,
    stdin: IO[bytes],
    variables: dict[str, str],
    cwd: str,
    stderr: int,
) -> subprocess.Popen[bytes]:
    """Start a command, which is killed with all its descendants when the step is stopped."""
    context.require_folder()
    context.raise_if_stopped()
    try:
        process = subprocess.Popen(
            programs.runnable(command),
            cwd=context.folder / cwd,
            env=variables | {process_tree.MARKER: context.marker},
            stdin=stdin,
            stdout=subprocess.PIPE,
            stderr=stderr,
            **programs.NEW_PROCESS_GROUP,
        )
    except (OSError, ValueError) as error:
        raise TenfourError(
            f"{command[0]} cannot be started: {error}. Check its name and its folder."
        ) from None
    context.on_stop(lambda: process_tree.kill(context.marker, process.pid))
    return process


def run_command(
    command: list[str],
    context: StepContext,
    *,
    stdin: str = "",
    env: dict[str, str] | None = None,
    cwd: str = ".",
) -> CommandResult:
    """Run a command to its end, with this process's variables and `env` on top of them."""
    variables = environment.inherited() | (env or {})
    with TemporaryFile() as given:
        given.write(values.as_bytes(stdin, "Its standard input"))
        given.seek(0)
        process = start_command(
            command, context, stdin=given, variables=variables, cwd=cwd, stderr=subprocess.PIPE
        )
    with process:
        stdout, stderr = _drain(process, context)
    return CommandResult(stdout=stdout, stderr=stderr, code=process.returncode)


def _drain(process: subprocess.Popen[bytes], context: StepContext) -> list[str]:
    assert process.stdout and process.stderr  # noqa: PT018
    output, errors = bytearray(), bytearray()

    def is_oversized() -> bool:
        return len(output) + len(errors) > limits.OUTPUT_BYTES

    def drain(pipe: int, kept: bytearray) -> None:
        while not is_oversized() and (data := os.read(pipe, 1 << 16)):
            kept += data
        if is_oversized():
            context.stop()

    # A thread, since Windows cannot wait for two pipes at once.
    other = threading.Thread(target=drain, args=(process.stderr.fileno(), errors), daemon=True)
    other.start()
    drain(process.stdout.fileno(), output)
    other.join()
    if is_oversized():
        raise values.too_large("The command's output")
    # Bytes that are not UTF-8 become surrogate escapes, which turn back into them for the next command.
    return [each.decode(errors="surrogateescape") for each in (output, errors)]


@step("shell")
def shell(
    context: StepContext,
    run: list[Any] | str,
    env: dict[str, Any] | None = None,
    stdin: Any = "",
    cwd: str = ".",
    check: bool = True,
) -> CommandResult:
    """Run a list of arguments, or a script for `sh -e`. With `check`, any status but 0 fails the step.

    A script takes no templates, so pass it values in `env` or `stdin`. Commands get your environment, and
    start in the run's folder. A step lasts until its output closes, so start a server with `>/dev/null 2>&1
    &`. Output that is not UTF-8 reaches other commands and `http.request` bodies unchanged, is a surrogate
    escape in templates, and fails a step that takes only text.
    """
    if not run:
        raise Invalid("`run` is empty. Give it a command.")
    command = command_line(run)
    variables = {name: as_text(value) for name, value in (env or {}).items()}
    done = run_command(command, context, stdin=as_text(stdin), env=variables, cwd=cwd)
    if check and done["code"]:
        context.details.update(done)
        said = context.secrets.mask(done["stderr"] or done["stdout"]).strip()[-500:]
        raise TenfourError(f"{command[0]} exited with status {done['code']}{': ' if said else '.'}{said}")
    return done
