"""Runs Claude Code as a worker, with `claude -p`."""

import re
from typing import Any

from tenfour.workers.worker_process import JsonEventTurn

RATE_LIMIT_TRIES = 3  # Left alone, it tries for minutes.
_INPUT = ("input_tokens", "cache_creation_input_tokens", "cache_read_input_tokens")


class ClaudeTurn(JsonEventTurn):
    def command(self) -> list[str]:
        resume = ["--resume", earlier] if (earlier := self.request.conversation.id) else []
        return [*self.program, "-p", "--output-format", "stream-json", "--verbose", *resume]

    def input(self) -> str:
        """Escape each word that starts with @, which would have its file read into the prompt."""
        return re.sub(r"(?<![A-Za-z0-9_\\])@", r"\\@", self.request.prompt)

    def on_event(self, event: dict[str, Any]) -> None:
        self.outcome.conversation = event.get("session_id", self.outcome.conversation)
        if event["type"] in ("assistant", "user"):
            for part in event["message"]["content"]:
                self.add_to_transcript(
                    event["type"] if part["type"] == "text" else part["type"], part.get("text", part)
                )
        elif event.get("subtype") == "api_retry":
            problem = f"{event['error_status']} {event['error']}"
            is_persistent = event["error_status"] == 429 and event["attempt"] >= RATE_LIMIT_TRIES
            if is_persistent:
                self.fail(problem)
            else:
                self.on_retry(problem)
        elif event["type"] == "result":
            self.outcome.result = event.get("result") or ""
            if event["is_error"]:
                self.fail(self.outcome.result or str(event.get("errors") or event["subtype"]))
            self.outcome.refused_tools = [each["tool_name"] for each in event.get("permission_denials", ())]
            usage = event["usage"]
            self.count(input=sum(usage.get(key) or 0 for key in _INPUT), output=usage["output_tokens"])
            self.count_total(cost=event.get("total_cost_usd"))


TURN = ClaudeTurn
