"""Runs the commands on flows and crews, which show their progress and may ask the user to approve a plan."""

import os
import signal
import sys
import threading
from typing import TYPE_CHECKING, Any

from tenfour.api.connection import Connection
from tenfour.api.declare import Operation
from tenfour.cli.terminal import Terminal, print_note
from tenfour.core.caller import Callbacks
from tenfour.errors import Refused
from tenfour.render import text
from tenfour.system import standard_streams

if TYPE_CHECKING:
    from tenfour.flows.results import Run


class ProgressDisplay:
    """Shows a run on a terminal: a line for each step that ends, above one for what is running."""

    def __init__(self) -> None:
        self._running: dict[str, str] = {}
        self._lock = threading.Lock()
        self._is_live = bool(sys.stderr) and sys.stderr.isatty() and os.environ.get("TERM") != "dumb"

    def tell(self, words: str) -> None:
        with self._lock:
            self._draw(words)

    def report(self, path: str, state: str, words: str) -> None:
        with self._lock:
            if not path:
                self._running.clear()
                self._draw(f"Started run {words}." if state == "running" else "")
            elif state == "assigned":
                self._draw(_step_line(state, path, words))
            elif self._is_live and (state == "running" or (state == "writing" and path in self._running)):
                self._running[path] = words
                self._draw()
            elif state in ("claimed", "checked", "approved", "reworking"):
                reason = words.partition("\n")[0]
                self._draw(_step_line(state, path, reason) if self._is_live else "")
            elif self._is_live and state != "writing":
                self._running.pop(path, None)
                self._draw(_step_line(state, path, text.quoted(words)))

    def _draw(self, line: str = "") -> None:
        if self._is_live:
            sys.stderr.write("\r\x1b[K")
        if line:
            print_note(line)
        if self._running:
            path = next(reversed(self._running))
            more = f" and {len(self._running) - 1} more" if len(self._running) > 1 else ""
            said = " ".join(text.sanitize(self._running[path]).split())[-50:]
            # Wrapping is off meanwhile, or a long line could not be wiped.
            sys.stderr.write(f"\x1b[?7l{_step_line('running', path + more, said)}\x1b[?7h")
        sys.stderr.flush()


def _step_line(state: str, path: str, detail: str) -> str:
    line = f"{state:<11} {path}"
    return f"{line}: {detail}" if detail else line


def run(terminal: Terminal, command: Operation, arguments: dict[str, Any]) -> None:
    from tenfour.system import programs

    for number in programs.STOP_SIGNALS:  # Like Ctrl-C, they end a run's commands with it.
        if signal.getsignal(number) is not signal.SIG_IGN:
            signal.signal(number, signal.default_int_handler)
    display = ProgressDisplay()
    callbacks = Callbacks(tell=display.tell, progress=display.report)
    api = Connection(terminal.caller._replace(callbacks=callbacks))
    terminal.output = standard_streams.reserve_output()
    result = _with_consent(api, command, arguments)
    if command.name == "replay_inspect" and arguments.get("step") == "" and _is_interactive(terminal):
        _step_through(terminal, result)
    else:
        terminal.show_result(command, arguments, result)


def _is_interactive(terminal: Terminal) -> bool:
    return standard_streams.has_keyboard() and terminal.output.isatty() and not terminal.wants_json


def _step_through(terminal: Terminal, record: "Run") -> None:
    """Show a run's outline, and then one step at a time, as the user asks."""
    from tenfour.render import flow_text

    outline = record._replace(steps=[step._replace(attempts=None) for step in record.steps])
    terminal.print(outline, flow_text.format_record(outline))
    position = 0
    while position < len(record.steps):
        terminal.print(record, flow_text.format_step(record.steps[position]))
        position = _ask_for_step(record, position)


def _ask_for_step(record: "Run", position: int) -> int:
    """Return the index of the step to show next. One past the last ends the walk."""
    count = len(record.steps)
    choices = {name: index for index, step in enumerate(record.steps) for name in (step.id, str(step.number))}
    choices |= {"": position + 1, "b": max(position - 1, 0), "q": count}
    onward = "next" if position + 1 < count else "end"
    prompt = (
        f"\nStep {position + 1} of {count}. Enter: {onward}, b: back, q: quit, or a step's number or id: "
    )
    while True:
        print(prompt, end="", file=sys.stderr, flush=True)
        if not (line := sys.stdin.readline()):
            return count
        if line.strip() in choices:
            return choices[line.strip()]
        print_note(f"There is no step {line.strip()!r:.80}.")


def _with_consent(api: Connection, command: Operation, arguments: dict[str, Any]) -> Any:
    """Call the operation. If it needs a plan approved and the user is at the keyboard, ask them."""
    try:
        return command.function(api, **arguments)
    except Refused as refusal:
        if "plan" not in refusal.details or not standard_streams.has_keyboard():
            raise
        if command.name == "flow_add":
            question, declined = "Add these flows?", "Nothing was added."
        else:
            question = "Run these commands, and launch these workers?"
            declined = "The plan was not approved, and nothing was started."
        print(f"{text.sanitize(refusal.details['plan'])}\n\n{question} [y/N] ", end="", flush=True)
        if sys.stdin.readline().strip().lower() not in ("y", "yes"):
            raise Refused(declined) from None
        code = refusal.details["approve"]
    return command.function(api, **arguments | {"approve": code})
