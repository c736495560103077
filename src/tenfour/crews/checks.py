"""Runs one check, and tells one that cannot run from one that ran and failed.

Only a command that ran and exited 0 passes, and only one that ran says anything about a worker's code. A
missing script, module or test file is normal while a task has yet to write it, so the plan is needed to tell
the two kinds of failure apart.
"""

import os
import re
import subprocess
import threading
import time
from collections.abc import Iterable, Iterator, Sequence
from contextlib import suppress
from io import BufferedReader
from itertools import pairwise
from pathlib import Path
from typing import Any, NamedTuple

from tenfour.config import environment
from tenfour.core.files import paths, patterns
from tenfour.crews.packages import environments, project_packages
from tenfour.crews.packages.project_packages import Dependency
from tenfour.errors import TenfourError
from tenfour.flows import values
from tenfour.flows.runs.running_commands import RunningCommand
from tenfour.flows.steps import shell
from tenfour.flows.steps.step_context import CommandContext
from tenfour.git import git_cli
from tenfour.system import process_tree, programs
from tenfour.system.filesystem import forward_slashes

SHOWN_CHARACTERS = 4_000
CUT_NOTE = "(This is only the end of its output. Run the check to see the rest.)\n"
KEPT_BYTES = 1 << 16  # Well over what is shown, so that no secret in that is cut before it is masked.
OUTPUT_TIMEOUT = 5.0  # Seconds for its output to close, which a process that got away could prevent.
SHOW_SECONDS = 1.0  # How often the output so far is stored for the control room.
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
    context: CommandContext, command: Command, *, folder: str, answer: str = "", also: Iterable[str] = ()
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
                code, output = _finish(context, command, process)
            has_started = True
        except TenfourError as error:
            code, output, has_started = None, str(error), False
        has_read_answer = stdin.read() != given
    context.raise_if_stopped()
    shown = _end_of(context.secrets.mask(output))
    return CheckResult(command, code, shown, has_started=has_started, has_read_answer=has_read_answer)


def _end_of(output: str) -> str:
    output = output.strip()
    return CUT_NOTE + output[len(CUT_NOTE) - SHOWN_CHARACTERS :] if len(output) > SHOWN_CHARACTERS else output


def _command_line(command: Command) -> list[str]:
    if not isinstance(command, str):
        return shell.command_line(command)
    # The `sh` of Debian and Ubuntu has no pipefail.
    program = ["/bin/bash", "--posix"] if os.path.exists("/bin/bash") else [programs.shell()]
    return [*program, "-c", f"{_SCRIPT_START}{command}\n\nexit", SCRIPT_NAME]


def _feed(pipe: int, data: bytes) -> None:
    with open(pipe, "wb") as writer:
        writer.write(data)


def _finish(
    context: CommandContext, command: Command, check: subprocess.Popen[bytes]
) -> tuple[int | None, str]:
    """Wait for the command, and kill what it left running. Return its status and the end of its output."""
    tail = bytearray()
    reader = threading.Thread(target=_keep_tail, args=(check.stdout, tail), daemon=True)
    reader.start()
    code = _wait_and_show(context, command, check, tail)
    remark = "\nIt was stopped at crew.check_timeout." if code is None else ""
    process_tree.kill(context.marker, check.pid)
    check.wait()
    reader.join(OUTPUT_TIMEOUT)
    return code, tail.decode(errors="replace") + remark


def _wait_and_show(
    context: CommandContext, command: Command, check: subprocess.Popen[bytes], tail: bytearray
) -> int | None:
    """Report a command's output as it comes. Return its status, or None once its time has run out."""
    deadline = time.monotonic() + context.hub.settings["crew.check_timeout"]
    words = context.secrets.mask(command if isinstance(command, str) else " ".join(map(str, command)))
    shown = None
    try:
        while (seconds_left := deadline - time.monotonic()) > 0:
            with suppress(subprocess.TimeoutExpired):
                return check.wait(min(seconds_left, SHOW_SECONDS))
            output, _ = context.secrets.mask_partial(tail.decode(errors="replace"))
            if (running := RunningCommand(words, _end_of(output))) != shown:
                context.show_running(running)
                shown = running
        return check.poll()
    finally:
        if shown:
            context.show_running(None)


def _keep_tail(output: BufferedReader, tail: bytearray) -> None:
    with output:
        while data := output.read1():
            tail[:] = (tail + data)[-KEPT_BYTES:]


_NOT_EXECUTED = (126, 127)
_MISSING = (
    r"(?:line \d+: |\d+: )?['\u2018]?([^\s\0:'\u2019]+)['\u2019]?: "
    r"(?:(?:[Cc]ommand )?not found|No such file or directory|Permission denied|cannot execute.*)\r?$"
)
_MISSING_IN_SCRIPT = re.compile(rf"{SCRIPT_NAME}: {_MISSING}", re.MULTILINE)
_MISSING_FURTHER_DOWN = re.compile(rf"^[^\s:]+: {_MISSING}", re.MULTILINE)
_MISSING_MODULE = re.compile(r"python[\w.]*: No module named (\w+)\r?$", re.MULTILINE)
_MISSING_IMPORT = re.compile(r"(?:No module named|Cannot find (?:module|package)) '(@?\w[\w./-]*)'")
_MISSING_PACKAGE_SCRIPTS = (
    re.compile(r'Missing script: "?([^\s"]+)'),  # npm and pnpm
    re.compile(r'Command "([^"]+)" not found'),  # pnpm and Yarn 1
    re.compile(r'packages has an? "([^"]+)" script'),  # pnpm, in a workspace
    re.compile(r'find a script named "([^"]+)"'),  # later Yarns
)
_SYNTAX_ERROR = re.compile(rf"^{SCRIPT_NAME}: .*(?:syntax error|unexpected EOF)", re.MULTILINE)
_PYTHON_TOOLS = ("pytest", "mypy", "pyright", "ruff", "flake8", "pylint", "black", "coverage", "tox", "nox")
_INSTALLED_FOLDERS = {".venv", "venv", "node_modules"}
_MISSING_FILE = re.compile(r"not found|No such file|Could not find|Cannot find module|cannot open", re.I)
_NO_TEST_MATCHES = re.compile(r"No tests? (?:files )?found")
_MISSING_TEST_MODULE = re.compile(r"No module named '([\w.]+)'")
_MISSING_PYTEST_CASE = re.compile(r"^ERROR: not found: (.+?\.py)::([\w:]+)", re.MULTILINE)
_MISSING_UNITTEST_CASE = re.compile(
    r"^AttributeError: (?:module|type object) \S+ has no attribute '(\w+)'", re.M
)
_TEST_PATH = re.compile(
    r"(?=(?:.*[/_.-])?(?:test|spec)s?(?:[/_.-]|$))(?=.*(?:/|\.(?:py|[cm]?[jt]sx?|sh|rb|php)$))\w[\w./-]*"
)
"""A relative path with the word "test" or "spec" in it. Any other may be made by the check itself."""
_FOLDER_OPTIONS = ("cd", "pushd", "-C", "--prefix", "--cwd", "--dir", "--directory", "--root")
_WORKSPACE_OPTIONS = {"-w", "-ws", "--workspace", "--workspaces", "workspace", "workspaces", "--filter"}
_PNPM_WORKSPACE_OPTIONS = {"-F", "-r", "--recursive"}
_CONNECTION_ERROR = re.compile(
    r"connection (?:refused|reset|timed out)|ECONN(?:REFUSED|RESET)|EAI_AGAIN|ETIMEDOUT|unreachable"
    r"|(?:could not|couldn't|cannot|can't|failed to|unable to) (?:connect|resolve host)|name resolution",
    re.IGNORECASE,
)


class PlannedWork(NamedTuple):
    """What a run's tasks are to write."""

    root: str
    """The top of the user's checkout."""
    files: list[str]
    text: str
    """The goals and the run's input."""
    base: str | None = None
    """The commit that the work starts from."""
    has_setup: bool = False

    def includes(self, name: str) -> bool:
        """Say whether a task may be meant to create the file or module of this name."""
        if _mentions(" ".join([self.text, *self.files]), os.path.basename(name)):
            return True
        return "/" in name and self.owns(name)

    def owns(self, name: str) -> bool:
        """Say whether a task's `files` cover this path."""
        wanted = paths.entry_pattern(os.path.normpath(os.path.join(self.root, name)))
        owned = (paths.parse(self.root, each).pattern for each in self.files)
        return any(patterns.overlap(each, wanted) for each in owned)


def environment_fault(result: CheckResult, planned: PlannedWork, *, diff: str | None = None) -> str | None:
    """Say why a check could not run, if no worker is to blame.

    `diff` is the work that it judged, and None before any work.
    """
    if result.has_passed:
        return None
    if result.code is None and result.has_started:  # After the work, it may be the work that hangs.
        return "it did not end within crew.check_timeout" if diff is None else None
    if _SYNTAX_ERROR.search(result.output):
        return "it is not a valid shell script"
    if result.code == BROKEN_PIPE and isinstance(result.command, str):
        return "a reader such as `head` or `grep -q` cut off a pipe. Put that pipeline on a line of its own"
    if "No space left on device" in result.output and not _mentions(diff or "", "space left"):
        return "the disk is full"
    if script := _missing_package_script(result, planned, diff):
        return f"package.json has no script named {script}, and no task owns that file"
    if name := _missing_program(result, planned, diff) or _missing_package(result, planned, diff):
        if diff is None and _may_be_added(name, planned):
            return None
        return f"{name} is not installed, or cannot be started"
    return _wrong_test(result, planned, diff)


def _wrong_test(result: CheckResult, planned: PlannedWork, diff: str | None) -> str | None:
    """Say which test the check names that does not exist, and that no task is to write."""
    if path := _missing_test(result, planned, diff):
        return (
            f"{path} is in no commit, and no task owns it. Correct the path, commit it, or add it to `files`"
        )
    if case := _missing_test_case(result, planned, diff):
        file, name = case
        return f"{file} has no test {name}, and no task owns it. Correct the name, or add the file to `files`"
    return None


def shows_connection_error(result: CheckResult) -> bool:
    return not result.has_passed and bool(_CONNECTION_ERROR.search(result.output))


def uninstalled_dependency(
    result: CheckResult, added: Sequence[Dependency], *, has_setup: bool
) -> Dependency | None:
    """Find the dependency, among those that the work adds, for lack of which a check failed."""
    patterns = (_MISSING_IMPORT, _MISSING_MODULE, _MISSING_IN_SCRIPT, _MISSING_FURTHER_DOWN)
    missing = [name for pattern in patterns for name in pattern.findall(result.output)]
    if not has_setup:  # Otherwise the package may be there, and a path into it be wrong.
        missing += ["/".join(name.split("/")[: 2 if name.startswith("@") else 1]) for name in missing]
    return next((each for each in added if any(map(each.provides, missing))), None)


def _may_be_added(name: str, planned: PlannedWork) -> bool:
    """Say whether a task is to add this package to a manifest, from which `setup` will install it."""
    manifests = (f"./{each.replace('*', '')}" for each in project_packages.MANIFESTS)
    return planned.has_setup and _mentions(planned.text, name) and any(map(planned.includes, manifests))


def _words(command: Command) -> list[str]:
    text = command if isinstance(command, str) else " ".join(map(str, command))
    return [each for each in re.split(r"""[\s;&|()='"]+""", text) if each]


def _is_planned(name: str, command: Command, planned: PlannedWork) -> bool:
    """Say whether a task may write the file that a command names, in any folder that the command enters."""
    words = _words(command)
    folders = [".", *(folder for option, folder in pairwise(words) if option in _FOLDER_OPTIONS)]
    if _WORKSPACE_OPTIONS.intersection(words) or (
        "pnpm" in words and _PNPM_WORKSPACE_OPTIONS.intersection(words)
    ):
        folders += [str(each) for owned in planned.files for each in (owned, *Path(owned).parents)]
    return any(planned.includes(f"{folder}/{name}") for folder in folders)


def _missing_test(result: CheckResult, planned: PlannedWork, diff: str | None) -> str | None:
    """Find a test that the check names and could not find, and that no task is to write."""
    if not (planned.base and planned.files):
        return None
    words = [each.partition("::")[0].removeprefix("./").rstrip(".") for each in _words(result.command)]
    complaints = "\n".join(filter(_MISSING_FILE.search, result.output.splitlines()))
    if _NO_TEST_MATCHES.search(result.output):  # Jest and Vitest name the pattern some lines further down.
        complaints = result.output
    named = [each for each in words if _mentions(complaints, each)]
    for module in _MISSING_TEST_MODULE.findall(result.output):  # As `unittest` takes them.
        if "unittest" in words and any(f"{each}.".startswith(f"{module}.") for each in words):
            named.append(f"{module.replace('.', '/')}.py")
    for name in filter(_TEST_PATH.fullmatch, named):
        if _is_planned(name, result.command, planned) or _mentions(diff or "", name):
            continue
        committed = git_cli.run_for_list(planned.root, "ls-tree", "-rz", "--name-only", planned.base)
        is_built = git_cli.run(planned.root, "check-ignore", "--", name, accept=(0, 1, 128))
        if not is_built and not any(name in each for each in committed):
            return name
    return None


def _missing_test_case(result: CheckResult, planned: PlannedWork, diff: str | None) -> tuple[str, str] | None:
    """Find a test that the check names in a committed file, which lacks it and which no task may change."""
    if not (planned.base and (unfound := list(_unfound_cases(result)))):
        return None
    committed = git_cli.run_for_list(planned.root, "ls-tree", "-rz", "--name-only", planned.base)
    for path, name in unfound:
        file = max((each for each in committed if f"/{path}".endswith(f"/{each}")), key=len, default=None)
        if file is None or planned.owns(file):
            continue
        text = git_cli.run(planned.root, "cat-file", "blob", f"{planned.base}:{file}").decode(
            errors="replace"
        )
        # A test that the file mentions may be missing because of the work, which can give its parameters.
        is_before_work = diff is None and not any(f"{name}[" in word for word in _words(result.command))
        if is_before_work or not all(_mentions(text, part) for part in name.split("::")):
            return file, name
    return None


def _unfound_cases(result: CheckResult) -> Iterator[tuple[str, str]]:
    """Yield the file and the name of each test that the check asked for, and its runner did not find."""
    words = _words(result.command)
    for path, name in _MISSING_PYTEST_CASE.findall(result.output):
        if any(f"::{name}" in word for word in words):
            yield forward_slashes(path), name
    for name in _MISSING_UNITTEST_CASE.findall(result.output) if "unittest" in words else ():
        for parts in (word.split(".") for word in words):
            if name in parts:
                yield from ((f"{'/'.join(parts[:end])}.py", name) for end in range(1, parts.index(name) + 1))


def _missing_package_script(result: CheckResult, planned: PlannedWork, diff: str | None) -> str | None:
    """Find a script that the check asks of npm, pnpm or Yarn, and that no task is to add."""
    words = _words(result.command)
    missing = (name for pattern in _MISSING_PACKAGE_SCRIPTS for name in pattern.findall(result.output))
    script = next((name for name in missing if name in words), None)
    if not script or _mentions(diff or "", "package.json"):
        return None
    return None if _is_planned("package.json", result.command, planned) else str(script)


def _missing_program(result: CheckResult, planned: PlannedWork, diff: str | None) -> str | None:
    if not result.has_started:
        name = str(result.command[0]) if isinstance(result.command, list) else "sh"
    elif found := _MISSING_IN_SCRIPT.search(result.output):
        name = found[1]
        if result.code not in _NOT_EXECUTED and not found[0].rstrip().endswith("not found"):
            return None  # It is a file in a redirection.
    elif result.code in _NOT_EXECUTED or "] Error 127" in result.output:  # The second is from make.
        found = _MISSING_FURTHER_DOWN.search(result.output)
        if not found or _mentions(diff or "", os.path.basename(found[1])):
            return None
        name = found[1]
    else:
        return None
    is_in_project = "/" in name and not os.path.isabs(name) and not _INSTALLED_FOLDERS & set(name.split("/"))
    if is_in_project and (diff is not None or planned.includes(name)):
        return None
    return name


def _missing_package(result: CheckResult, planned: PlannedWork, diff: str | None) -> str | None:
    """Find what `python -m` could not run, or a dependency that the project declares and nobody installed."""
    if found := _MISSING_MODULE.search(result.output):
        name = found[1]
        is_own = planned.includes(name) or _mentions(diff or "", name)
        return name if name in _PYTHON_TOOLS or not is_own else None
    for name in _MISSING_IMPORT.findall(result.output):
        if _is_declared(planned.root, name) and not _mentions(" ".join(planned.files), name):
            return str(name)
    return None


def _is_declared(root: str, name: str) -> bool:
    """Say whether the project asks for a version of this package, or lists it in a requirements file."""
    package = re.escape(name)
    in_json = rf'"{package}"\s*:\s*"[~^>]?=?\d'
    in_python = rf"""(?:^|["']){package}(?:\[[^]]*])?\s*(?:[=~>]=|[<>]|\r?$)"""
    for file in (each for pattern in project_packages.MANIFESTS for each in Path(root).glob(pattern)):
        with suppress(OSError):
            text = file.read_text(encoding="utf-8-sig", errors="replace")
            if re.search(f"{in_json}|{in_python}", text, re.MULTILINE | re.IGNORECASE):
                return True
    return False


def _mentions(text: str, name: str) -> bool:
    return bool(re.search(rf"(?<![\w-]){re.escape(name)}(?![\w-])", text))
