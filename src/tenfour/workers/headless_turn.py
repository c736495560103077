"""How a worker is started for one turn, and what its output means. Each host's folder has a subclass."""

import io
import json
import re
from contextlib import suppress
from typing import Any

from tenfour.config import limits
from tenfour.structs import as_text
from tenfour.workers.launching import LaunchRequest, LaunchResult

TRANSCRIPT_ENTRIES = 200
ENTRY_CHARACTERS = 4_000

_STATUS = r"(?:^|(?:HTTP|status|error)(?: code)?\W{1,3})"  # A bare number may be a line of a traceback.
_NO_ACCESS = re.compile(
    rf"{_STATUS}40[123]\b|unauthori[sz]ed|authentication.(?:error|failed)|not logged in"
    r"|(?:invalid|incorrect|missing|no).api.?key"
    r"|quota.exceeded|(?:insufficient|current).quota|billing.error|credit balance|usage limit",
    re.IGNORECASE,
)
_RATE_LIMITED = re.compile(rf"{_STATUS}429\b|rate.limit(?:ed|.error|.exceeded|.reached)", re.IGNORECASE)


class HeadlessTurn:
    """The turn of a plain command, which reads the prompt and prints nothing but its answer."""

    def __init__(self, request: LaunchRequest) -> None:
        self.request = request
        self.outcome = LaunchResult()
        self._printed = io.StringIO()

    @property
    def is_over(self) -> bool:
        """Tell whether there is no use in reading more of its output."""
        return self.outcome.is_denied or self._printed.tell() > limits.OUTPUT_BYTES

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

    def on_line(self, line: str) -> None:
        self._printed.write(line)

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

    def add_to_transcript(self, role: str, content: Any) -> None:
        if content:
            self.outcome.transcript.append({"role": role, "text": as_text(content)[:ENTRY_CHARACTERS]})
            del self.outcome.transcript[:-TRANSCRIPT_ENTRIES]

    def count(self, **spent: float | None) -> None:
        for what, amount in spent.items():
            self.outcome.spent[what] = self.outcome.spent.get(what, 0) + (amount or 0)

    def count_total(self, **totals: float | None) -> None:
        """Count what this turn spent, for a host that reports only the whole conversation's total."""
        earlier = self.request.conversation
        before = earlier.spent if earlier.id == self.outcome.conversation else {}
        self.outcome.spent |= {what: max((n or 0) - before.get(what, 0), 0) for what, n in totals.items()}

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

    def on_event(self, event: dict[str, Any]) -> None:
        raise NotImplementedError

    def on_line(self, line: str) -> None:
        with suppress(ValueError, LookupError, TypeError, AttributeError):  # Not each line is an event.
            self.on_event(json.loads(line))

    def finish(self, status: int, stderr: str) -> None:
        if status and not self.outcome.error:
            self.fail(stderr, status)
