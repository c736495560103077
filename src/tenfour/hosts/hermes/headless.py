"""Runs Hermes as a worker, with `chat -Q` and the prompt on standard input. `-z` would skip approvals."""

import json
import os
import re
import subprocess
from contextlib import suppress
from pathlib import Path
from typing import Any

from tenfour.hosts.hermes import HOST
from tenfour.hosts.sessions import tool_activity
from tenfour.structs import as_text
from tenfour.system import programs
from tenfour.workers.worker_process import HeadlessTurn

EXPORT_SECONDS = 120
NO_QUERY_FILE = (
    "This Hermes cannot read its prompt from standard input, and its launcher keeps Tenfour from adding "
    "that. Run `hermes update`, or give the `hermes` in its virtual environment as the `command` under "
    "[crew.workers.hermes] in the settings."
)
_STARTUP = Path(__file__).with_name("startup")
_SESSION = re.compile(r"^session_id: (\S+)\s*", re.MULTILINE)
_REFUSAL = re.compile(r'(?<!\\)"error": "BLOCKED\b')
_INPUT = ("input_tokens", "cache_read_tokens", "cache_write_tokens")


class HermesTurn(HeadlessTurn):
    """Hermes prints only its answer, so its tool calls are seen as they happen only through its plugin."""

    def command(self) -> list[str]:
        worker, earlier = self.request.worker, self.request.conversation.id
        resume = ["--resume", earlier] if earlier else []
        return [*worker.command, "chat", *worker.args, "-Q", *resume, "--query-file", "-"]

    def variables(self) -> dict[str, str]:
        """Put our `sitecustomize` on the path. It adds the options that Hermes lacks."""
        entries = filter(None, [str(_STARTUP), os.environ.get("PYTHONPATH")])
        allowed = self.request.permissions.command or ""
        return {"PYTHONPATH": os.pathsep.join(entries), "TENFOUR_ALLOWED_COMMAND": allowed}

    def input(self) -> str:
        return self.request.prompt.replace("\0", "")

    def finish(self, status: int, stderr: str) -> None:
        super().finish(0, "")
        if status and "unrecognized arguments: --query-file" in stderr:
            self.fail(NO_QUERY_FILE)
        elif status:
            self.fail(f"{_SESSION.sub('', stderr)}\n{self.outcome.result}", status)
        if found := _SESSION.findall(stderr):
            self.outcome.conversation = found[-1]
            with suppress(OSError, ValueError, LookupError, subprocess.TimeoutExpired):
                self._read_session(found[-1])

    def _read_session(self, id: str) -> None:
        """Export the session for its usage and transcript, which Hermes stores but does not print."""
        export = [*self.request.worker.command, "sessions", "export", "-", "--session-id", id]
        done = subprocess.run(
            programs.runnable(export), stdin=subprocess.DEVNULL, capture_output=True, timeout=EXPORT_SECONDS
        )
        session = json.loads(done.stdout)
        self.count_total(
            input=sum(session.get(key) or 0 for key in _INPUT),
            output=session["output_tokens"],
            cost=session.get("actual_cost_usd") or session.get("estimated_cost_usd"),
        )
        messages = session["messages"]
        prompt = max((n for n, message in enumerate(messages) if message["role"] == "user"), default=-1)
        for message in messages[prompt + 1 :]:
            self._add_message(message)
            if message["role"] == "tool" and _REFUSAL.search(str(message["content"])):
                self.note_refusal(message.get("tool_name") or "terminal")
        # Notices, such as that of a refused command, are printed among the answer.
        if not self.outcome.error and messages[-1]["role"] == "assistant" and messages[-1]["content"]:
            self.outcome.result = str(messages[-1]["content"])

    def _add_message(self, message: dict[str, Any]) -> None:
        content = as_text(message["content"] or "")
        if message["role"] == "tool":
            self.add_to_transcript("result", _fields_as_text(content))
            return
        self.add_to_transcript("assistant", content)
        for call in message.get("tool_calls") or ():
            function = call["function"]
            use = tool_activity.describe(HOST, function["name"], _object(function["arguments"]), os.getcwd())
            self.add_to_transcript("tool", use.text)


def _object(text: str) -> dict[str, Any]:
    """Return the JSON object that a text starts with, or an empty one. Mail may follow a tool's result."""
    with suppress(ValueError, TypeError):
        if isinstance(found := json.JSONDecoder().raw_decode(text)[0], dict):
            return found
    return {}


def _fields_as_text(result: str) -> str:
    return (
        "\n".join(f"{name}: {as_text(value)}" for name, value in _object(result).items() if value) or result
    )


TURN = HermesTurn
