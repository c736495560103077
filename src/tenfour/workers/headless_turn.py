"""One headless turn of a worker. A host's module says how it is started, and what its output means."""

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
    """As it is, for a plain command: the prompt goes in, and all that it prints is the answer."""

    def __init__(self, request: LaunchRequest) -> None:
        self.request = request
        self.outcome = LaunchResult()
        self._printed = io.StringIO()

    @property
    def is_over(self) -> bool:
        """Whether there is no use in hearing more."""
        return self.outcome.is_denied or self._printed.tell() > limits.OUTPUT_BYTES

    @property
    def program(self) -> list[str]:
        return [*self.request.worker.command, *self.request.worker.args]

    def command(self) -> list[str]:
        return self.program

    def variables(self) -> dict[str, str]:
        """What the command's environment has besides the launcher's."""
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
        """For a host that tells what the whole conversation has spent."""
        earlier = self.request.conversation
        before = earlier.spent if earlier.id == self.outcome.conversation else {}
        self.outcome.spent |= {what: max((n or 0) - before.get(what, 0), 0) for what, n in totals.items()}

    def on_retry(self, problem: str) -> None:
        """The host is about to try again, which cures neither a refused key nor a spent quota."""
        if _NO_ACCESS.search(problem):
            self.fail(problem)

    def fail(self, problem: str, status: int = 0) -> None:
        problem = problem.strip()[-500:]
        ending = "was killed" if status < 0 else f"exited with status {status}" if status else "failed"
        self.outcome.error = f"{self.request.worker.name} {ending}{': ' if problem else '.'}{problem}"
        self.outcome.is_denied = status >= 0 and bool(
            _NO_ACCESS.search(problem) or _RATE_LIMITED.search(problem)
        )


class JsonEventTurn(HeadlessTurn):
    """For a host that prints an event a line."""

    def on_event(self, event: dict[str, Any]) -> None:
        raise NotImplementedError

    def on_line(self, line: str) -> None:
        with suppress(ValueError, LookupError, TypeError, AttributeError):  # Not all that it prints is ours.
            self.on_event(json.loads(line))

    def finish(self, status: int, stderr: str) -> None:
        if status and not self.outcome.error:
            self.fail(stderr, status)
