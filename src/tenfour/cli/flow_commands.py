"""Prints the results of the flow commands, and the progress of a run."""

import json
import os
import signal
import sys
import threading
from collections.abc import Callable
from functools import partial
from pathlib import Path
from typing import Any

from tenfour.api.connection import Connection
from tenfour.api.crew_operations import CrewOperations
from tenfour.api.declare import Operation, operations_of
from tenfour.api.flow_operations import FlowOperations
from tenfour.api.run_operations import ReplayOperations, RunOperations
from tenfour.cli.terminal import Terminal, print_note
from tenfour.errors import Refused
from tenfour.render import text
from tenfour.system import standard_streams

COMMANDS = (
    operations_of(RunOperations)
    | operations_of(ReplayOperations)
    | operations_of(FlowOperations)
    | operations_of(CrewOperations)
)


class ProgressDisplay:
    """On a terminal: a line for each step that ends, above one that shows what is going on."""

    def __init__(self) -> None:
        self._running: dict[str, str] = {}
        self._lock = threading.Lock()
        self._is_live = bool(sys.stderr) and sys.stderr.isatty() and os.environ.get("TERM") != "dumb"

    def tell(self, words: str) -> None:
        with self._lock:
            self._draw(words)

    def move(self, path: str, state: str, words: str) -> None:
        with self._lock:
            if not path:
                self._running.clear()
                self._draw(f"Started run {words}." if state == "running" else "")
            elif self._is_live and (state == "running" or (state == "writing" and path in self._running)):
                self._running[path] = words
                self._draw()
            elif state in ("claimed", "checked", "approved", "reworking"):
                reason = words.partition("\n")[0]
                self._draw(f"{state:<11} {path}{reason and ': '}{reason}" * self._is_live)
            elif self._is_live and state != "writing":
                self._running.pop(path, None)
                self._draw(f"{state:<11} {path}{words and ': '}{text.quoted(words)}")

    def _draw(self, line: str = "") -> None:
        if self._is_live:
            sys.stderr.write("\r\x1b[K")
        if line:
            print_note(line)
        if self._running:
            path = next(reversed(self._running))
            more = f" and {len(self._running) - 1} more" * (len(self._running) > 1)
            said = " ".join(text.sanitize(self._running[path]).split())[-50:]
            # Wrapping is off meanwhile, or a long line could not be wiped.
            sys.stderr.write(f"\x1b[?7l{'running':<11} {path}{more}{said and ': '}{said}\x1b[?7h")
        sys.stderr.flush()


def run(shell: Terminal, command: Operation, arguments: dict[str, Any]) -> None:
    from tenfour.system import programs

    for number in programs.STOP_SIGNALS:  # Like Ctrl-C, they end a run's commands with it.
        if signal.getsignal(number) is not signal.SIG_IGN:
            signal.signal(number, signal.default_int_handler)
    progress = ProgressDisplay()
    api = Connection(shell.caller._replace(tell=progress.tell, progress=progress.move))
    shell.output = standard_streams.reserve_output()
    result = _with_consent(api, command, arguments)
    if shell.wants_json:
        shell.print(result)
    elif result == []:
        print_note(command.nothing)
    else:
        shell.print(result, _wording(command.name, arguments, result))


def _with_consent(api: Connection, command: Operation, arguments: dict[str, Any]) -> Any:
    try:
        return command.function(api, **arguments)
    except Refused as refusal:
        if "plan" not in refusal.details or not standard_streams.has_keyboard():
            raise
        print(
            f"{refusal.details['plan']}\n\nRun these commands, and launch these workers? [y/N] ",
            end="",
            flush=True,
        )
        if sys.stdin.readline().strip().lower() not in ("y", "yes"):
            raise Refused("The plan was not approved, and nothing was started.") from None
        code = refusal.details["approve"]
    return command.function(api, **arguments | {"approve": code})


def _wording(name: str, arguments: dict[str, Any], result: Any) -> str:
    from tenfour.render import crew_text, flow_text

    wordings: dict[str, Callable[[Any], str]] = {
        "run": flow_text.format_outcome,
        "handoff": lambda run: f"Run {run.id} is handed off. {run.reason}",
        "replay_fork": flow_text.format_outcome,
        "replay_inspect": flow_text.format_record,
        "replay_list": flow_text.format_runs,
        "replay_diff": partial(flow_text.format_differences, unified=arguments.get("format") == "unified"),
        "replay_verify": lambda run: "\nWarning: ".join([f"No divergence in run {run.id}.", *run.warnings]),
        "replay_export": lambda written: written.file,
        "crew_plan": partial(crew_text.format_new_plan, file=arguments.get("file")),
        **dict.fromkeys(
            ["crew_work", "crew_status", "crew_stop", "crew_retry", "crew_skip"], crew_text.format_status
        ),
        "flow_allow": lambda found: text.table([("FLOW", "FILE"), *((f.name, f.file) for f in found)]),
        "flow_list": flow_text.format_flow_files,
        "flow_show": lambda flow: f"# {flow.file}\n{Path(flow.file).read_text('utf-8-sig').rstrip()}",
        "flow_validate": lambda verdict: "\nWarning: ".join(["The flow is valid.", *verdict.warnings]),
        "flow_graph": flow_text.format_graph,
        "flow_schema": partial(json.dumps, indent=2),
    }
    return text.sanitize(wordings[name](result))
