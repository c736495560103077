"""The process that runs one launch of a worker, started as `tenfour _worker`.

It reads a `LaunchRequest` as one line of JSON, and prints a `LaunchResult` as one. Until then, an empty
line says that the worker has started, or has printed something, and a JSON string is a note for the user. If
its standard input closes, its launcher has died, and it kills the worker. A `HeadlessTurn` says how the
worker is started, and what its output means. Each host's folder has a subclass. The worker's activity is
recorded as it is printed.
"""

import io
import json
import logging
import os
import re
import subprocess
import sys
import threading
from collections.abc import Callable, Iterator
from contextlib import ExitStack, closing, contextmanager, suppress
from dataclasses import asdict
from tempfile import TemporaryFile
from typing import IO, Any, Literal

import psutil

from tenfour.config import durations, home, limits, log_file
from tenfour.core import agent_lifecycle
from tenfour.core.activity_recorder import ActivityRecorder
from tenfour.core.agents import addresses, sessions
from tenfour.core.agents.activity import ToolUse
from tenfour.core.hub import Hub
from tenfour.core.states import ActivityKind
from tenfour.errors import TenfourError
from tenfour.system import process_tree, programs
from tenfour.workers import hang_watch
from tenfour.workers.launching import HostConversation, LaunchRequest, LaunchResult, Permissions, Worker

TRANSCRIPT_ENTRIES = 200
ENTRY_CHARACTERS = 4_000
REFUSAL_CHARACTERS = 100
STRAY_LINES = 10_000  # A banner or a log may be printed among the events.
SHOWN_CHARACTERS = 200
HEARTBEAT_SECONDS = 0.5
EXIT_TIMEOUT = 2.0  # Seconds that a host's children get to exit by themselves after it has.
LARGEST_AMOUNT = 1e15  # Of tokens or dollars.
SHAPE_ERRORS = (ValueError, LookupError, TypeError, AttributeError, OverflowError)
"""What reading an event of an unknown shape may raise."""

_SURROGATE = re.compile(r"\\u[dD][89a-fA-F]")
_STATUS = r"(?:^|(?:HTTP|status|error)(?: code)?\W{1,3})"  # A bare number may be a line of a traceback.
_NO_ACCESS = re.compile(
    rf"{_STATUS}40[123]\b|unauthori[sz]ed|authentication.(?:error|failed)|not logged in"
    r"|(?:invalid|incorrect|missing|no).api.?key"
    r"|quota.exceeded|(?:insufficient|current).quota|billing.error|credit balance|usage limit",
    re.IGNORECASE,
)
_RATE_LIMITED = re.compile(rf"{_STATUS}429\b|rate.limit(?:ed|.error|.exceeded|.reached)", re.IGNORECASE)

log = logging.getLogger(__name__)


def parse_event(line: str) -> Any:
    """Parse a line of JSON. Half a character, which JavaScript leaves where it cuts text, becomes `?`."""
    event = json.loads(line)
    if _SURROGATE.search(line):
        return json.loads(json.dumps(event, ensure_ascii=False).encode(errors="replace"))
    return event


def _amount(reported: object) -> float:
    """Return what a host reports as spent, or 0 if that is no amount, since it would spoil the budget."""
    return reported if isinstance(reported, int | float) and 0 <= reported < LARGEST_AMOUNT else 0


class HeadlessTurn:
    """The turn of a plain command, which reads the prompt and prints nothing but its answer."""

    printed_kinds: tuple[ActivityKind, ...] = ("prompt", "reply")
    """The kinds of activity that the launch records. Any others are left to the worker's hooks."""
    takes_messages = False
    """Whether `converse` writes to the worker's standard input. Otherwise that holds `input`."""

    def __init__(self, request: LaunchRequest) -> None:
        self.request = request
        self.outcome = LaunchResult()
        self.hub: Hub | None = None
        self.session: sessions.Session | None = None
        self.recorder: ActivityRecorder | None = None
        self.event_count = 0
        self._printed = io.StringIO()
        self._printed_lines = 0

    @property
    def is_over(self) -> bool:
        """Tell whether there is no use in reading more of its output."""
        return self.outcome.is_denied or self._printed.tell() > limits.OUTPUT_BYTES

    @property
    def may_be_in_call(self) -> bool:
        """Tell whether a tool call may be running, as far as its output shows. A bare answer never shows."""
        return True

    @property
    def leaves_calls_to_hooks(self) -> bool:
        return bool(self.request.worker.host) and "tool" not in self.printed_kinds

    @property
    def program(self) -> list[str]:
        return [*self.request.worker.command, *self.request.worker.args]

    def command(self) -> list[str]:
        return self.program

    def variables(self) -> dict[str, str]:
        """Return the variables that the command gets on top of the launcher's."""
        return {}

    def input(self) -> str:
        return self.request.prompt

    def converse(self, host: subprocess.Popen[bytes], has_printed: threading.Event) -> None:
        """Read the worker's output until it ends, or there is no use in reading more."""
        assert host.stdout
        # A host's own words are mixed with its model's. All that a plain command prints is its answer.
        errors = "replace" if self.request.worker.host else "surrogateescape"
        while not self.is_over and (line := host.stdout.readline(limits.OUTPUT_BYTES)):
            has_printed.set()
            self.on_line(line.decode(errors=errors))

    def on_line(self, line: str) -> None:
        self._printed.write(line)
        self._printed_lines += 1
        # A long answer would push everyone else's activity out of the store.
        if self.recorder and "reply" in self.printed_kinds and self._printed_lines <= TRANSCRIPT_ENTRIES:
            self.recorder.reply(line)

    def finish(self, status: int, stderr: str) -> None:
        if self.is_over:
            self.fail(f"It printed over {limits.OUTPUT_BYTES >> 20} MiB, which is too much for an answer.")
            return
        printed = self._printed.getvalue().strip()
        self.outcome.result = printed.encode(errors="replace").decode()
        if status:
            self.fail(stderr or self.outcome.result, status)
        elif self.outcome.result != printed:
            self.fail("It printed bytes that are not UTF-8. Have it print text, or encode them as base64.")

    def add_to_transcript(self, role: Literal["assistant", "tool", "result"], text: str) -> None:
        if text and isinstance(text, str):
            self.outcome.transcript.append({"role": role, "text": text[:ENTRY_CHARACTERS]})
            del self.outcome.transcript[:-TRANSCRIPT_ENTRIES]

    def note_refusal(self, tool: str, subject: object = None) -> None:
        """Record that the host did not permit a tool call. `subject` is its command or its file."""
        shown = " ".join(str(subject).split())
        if len(shown) > REFUSAL_CHARACTERS:  # Long paths often differ only at their ends.
            half = REFUSAL_CHARACTERS // 2
            shown = f"{shown[:half]}…{shown[-half:]}"
        call = f"{tool}({shown})" if subject else str(tool)
        if call not in self.outcome.refused_tools:
            self.outcome.refused_tools.append(call)

    def count(self, **spent: float | None) -> None:
        for what, amount in spent.items():
            self.outcome.spent[what] = self.outcome.spent.get(what, 0) + _amount(amount)

    def count_total(self, **totals: float | None) -> None:
        """Count what this turn spent, for a host that reports only the whole conversation's total."""
        earlier = self.request.conversation
        before = earlier.spent if earlier.id == self.outcome.conversation else {}
        self.outcome.spent |= {what: max(_amount(n) - before.get(what, 0), 0) for what, n in totals.items()}

    def on_retry(self, problem: str) -> None:
        """Fail at once if the host is about to retry a refused key or a spent quota, which cannot help."""
        if _NO_ACCESS.search(problem):
            self.fail(problem)

    def fail(self, problem: str, status: int = 0) -> None:
        problem = problem.strip()[-500:]
        if status < 0:
            ending = "was killed"
        elif status:
            ending = f"exited with status {status}"
        else:
            ending = "failed"
        self.outcome.error = f"{self.request.worker.name} {ending}{': ' if problem else '.'}{problem}"
        self.outcome.is_denied = status >= 0 and bool(
            _NO_ACCESS.search(problem) or _RATE_LIMITED.search(problem)
        )


class JsonEventTurn(HeadlessTurn):
    """The turn of a host that prints one JSON event on each line."""

    printed_kinds: tuple[ActivityKind, ...] = ("prompt", "tool", "reply")

    def __init__(self, request: LaunchRequest) -> None:
        super().__init__(request)
        self.has_result = False
        """Whether it has printed the event that gives its result. A launch without one has failed."""
        self.open_calls: set[str] = set()
        self._stray_lines = 0

    @property
    def is_over(self) -> bool:
        return super().is_over or self._stray_lines >= STRAY_LINES

    @property
    def may_be_in_call(self) -> bool:
        return bool(self.open_calls)

    def on_event(self, event: dict[str, Any]) -> None:
        raise NotImplementedError

    def on_text(self, text: str) -> None:
        """Note something that the model said."""
        self.add_to_transcript("assistant", text)
        if self.recorder:
            self.recorder.reply(text)

    def on_call(self, call_id: str, use: ToolUse) -> None:
        self.add_to_transcript("tool", use.text)
        self.open_calls.add(call_id)
        if self.recorder:
            self.recorder.begin_call(call_id, use)

    def on_result(self, call_id: str, content: str | list[dict[str, Any]] | None) -> None:
        """Note the end of a tool call. Its result is a text, or a list of parts of which some are text."""
        if isinstance(content, list):
            content = "\n".join(part.get("text") or f"({part['type']})" for part in content)
        self.add_to_transcript("result", content or "")
        self.open_calls.discard(call_id)
        if self.recorder:
            self.recorder.end_call(call_id)

    def on_line(self, line: str) -> None:
        event = None
        with suppress(ValueError, RecursionError):
            event = parse_event(line)
        if not isinstance(event, dict):
            self._stray_lines += 1
            if self._stray_lines == STRAY_LINES:
                last = line.strip()[:SHOWN_CHARACTERS]
                self.fail(f"It printed {STRAY_LINES:,} lines that are not events, ending with {last!r}")
            return
        self._stray_lines = 0
        self.event_count += 1
        result, conversation = self.outcome.result, self.outcome.conversation
        with suppress(*SHAPE_ERRORS):
            self.on_event(event)
        if not isinstance(self.outcome.result, str):
            self.outcome.result, self.has_result = result, False
        if not isinstance(self.outcome.conversation, str):
            self.outcome.conversation = conversation

    def finish(self, status: int, stderr: str) -> None:
        if self.outcome.error:
            return
        if status:
            self.fail(stderr, status)
        elif not self.has_result:
            self.fail(f"It ended without a result. {stderr.strip()[-2 * SHOWN_CHARACTERS :]}")


def tell(note: str) -> None:
    """Pass a note for the user to the launcher. It is one write, since another thread prints heartbeats."""
    print(f"{json.dumps(note)}\n", end="", flush=True)


def kill_worker() -> None:
    process_tree.kill(os.environ[process_tree.MARKER], os.getpid())


def _clean_up_after(host: subprocess.Popen[bytes]) -> None:
    """Once the host has exited, kill what it left running, which would hold its output open."""
    host.wait()
    psutil.wait_procs(process_tree.find(os.environ[process_tree.MARKER], os.getpid()), EXIT_TIMEOUT)
    kill_worker()


@contextmanager
def _sending_heartbeats(stderr: IO[bytes]) -> Iterator[threading.Event]:
    """Print an empty line at once, and whenever the worker's errors grow or the yielded event is set."""
    has_printed, has_ended = threading.Event(), threading.Event()

    def send() -> None:
        reported_size = None
        while True:
            size = os.fstat(stderr.fileno()).st_size
            if has_printed.is_set() or size != reported_size:
                has_printed.clear()
                reported_size = size
                print(flush=True)
            if has_ended.wait(HEARTBEAT_SECONDS):
                return

    sender = threading.Thread(target=send, daemon=True)
    sender.start()
    try:
        yield has_printed
    finally:
        has_ended.set()
        sender.join()


@contextmanager
def _ending_if_hung(turn: HeadlessTurn) -> Iterator[list[str]]:
    """Kill the worker if it hangs. The reason is then added to the list that is yielded."""
    reasons: list[str] = []
    has_ended = threading.Event()

    def watch() -> None:
        if not (turn.hub and turn.session):
            return
        silence = turn.hub.settings["crew.hung_after"]
        agent_id = turn.session.agent_id
        if hang_watch.wait_for_hang(turn, turn.hub, agent_id, silence=silence, has_ended=has_ended):
            reasons.append(f"It hung, with no sign of life for {durations.approximate(silence)}.")
            kill_worker()

    watcher = threading.Thread(target=watch, daemon=True)
    watcher.start()
    try:
        yield reasons
    finally:
        has_ended.set()
        watcher.join()


def _run(turn: HeadlessTurn) -> None:
    with TemporaryFile() as given, TemporaryFile() as stderr:
        given.write(turn.input().encode(errors="replace"))
        given.seek(0)
        command = programs.runnable(turn.command())
        variables = os.environ | turn.variables()
        stdin = subprocess.PIPE if turn.takes_messages else given
        with subprocess.Popen(
            command, env=variables, stdin=stdin, stdout=subprocess.PIPE, stderr=stderr
        ) as host:
            log.info("Launched %s as process %s", os.path.basename(command[0]), host.pid)
            cleaner = threading.Thread(target=_clean_up_after, args=(host,), daemon=True)
            cleaner.start()
            with _ending_if_hung(turn) as hangs:  # It may also hang after it has closed its output.
                with _sending_heartbeats(stderr) as has_printed:
                    turn.converse(host, has_printed)
                if turn.is_over:
                    kill_worker()
                cleaner.join()
        stderr.seek(max(stderr.seek(0, os.SEEK_END) - 4_000, 0))
        log.info("The worker exited with status %s", host.returncode)
        turn.finish(host.returncode, stderr.read().decode(errors="replace"))
        for reason in hangs:
            turn.fail(reason)


@contextmanager
def _recording(turn: HeadlessTurn) -> Iterator[None]:
    """Give the turn a recorder, in a session that lasts for the launch. Without one, it still runs."""
    with ExitStack() as opened:
        with suppress(TenfourError):
            hub = opened.enter_context(closing(Hub(home.locate(), home.locate())))
            with hub.write(durable=False) as tx:
                agent_id = str(addresses.resolve(tx, f"@{os.environ['TENFOUR_AS']}").agent_id)
                session_id = agent_lifecycle.begin_script_session(tx, agent_id, hub.process_token())
                sessions.set_printed_kinds(tx, session_id, list(turn.printed_kinds))
            hub.has_script_session = True
            turn.hub, turn.session = hub, sessions.Session(session_id, agent_id)
            turn.recorder = ActivityRecorder(
                hub, session_id, os.getcwd(), secret_names=turn.request.secret_names
            )
            turn.recorder.prompt(turn.request.prompt)
        yield


def main(turn_class_of: Callable[[Worker], type[HeadlessTurn]]) -> int:
    """Run the launch that standard input asks for."""
    log_file.start("worker")
    given = json.loads(sys.stdin.readline())
    request = LaunchRequest(
        worker=Worker(**given["worker"]),
        prompt=given["prompt"],
        conversation=HostConversation(**given["conversation"]),
        permissions=Permissions(**given["permissions"]),
        secret_names=given["secret_names"],
    )
    threading.Thread(target=process_tree.kill_when_input_closes, args=(os.getpid(),), daemon=True).start()
    turn = turn_class_of(request.worker)(request)
    try:
        with _recording(turn):
            _run(turn)
    except (OSError, ValueError) as error:
        log.warning("The worker could not run: %s", error)
        kill_worker()
        turn.fail(str(error))
    print(json.dumps(asdict(turn.outcome)), flush=True)
    return 0
