"""Runs pi as a worker, with `pi -p`. It exits 0 after a failed model call, so its last message decides."""

import os
from typing import Any

from tenfour.hosts.pi import HOST
from tenfour.hosts.sessions import tool_activity
from tenfour.workers.worker_process import JsonEventTurn


class PiTurn(JsonEventTurn):
    _problem: str | None = None

    def command(self) -> list[str]:
        resume = ["--session", earlier] if (earlier := self.request.conversation.id) else []
        return [*self.program, "-p", "--mode", "json", *resume]

    def on_event(self, event: dict[str, Any]) -> None:
        if event["type"] == "session":
            self.outcome.conversation = event["id"]
        elif event["type"] == "message_end" and event["message"]["role"] == "assistant":
            self._on_reply(event["message"])
        elif event["type"] == "message_end" and event["message"]["role"] == "toolResult":
            self.on_result(event["message"]["toolCallId"], event["message"]["content"])

    def _on_reply(self, message: dict[str, Any]) -> None:
        for part in message["content"]:
            if part["type"] == "text":
                self.on_text(part["text"])
            elif part["type"] == "toolCall":
                self.on_call(
                    part["id"], tool_activity.describe(HOST, part["name"], part["arguments"], os.getcwd())
                )
        self.outcome.result = "\n".join(part["text"] for part in message["content"] if part["type"] == "text")
        self.has_result = True
        has_failed = message["stopReason"] in ("error", "aborted")
        self._problem = str(message.get("errorMessage") or message["stopReason"]) if has_failed else None
        self.on_retry(self._problem or "")
        usage = message["usage"]
        read = usage["input"] + usage["cacheRead"] + usage["cacheWrite"]
        self.count(input=read, output=usage["output"], cost=usage["cost"]["total"])

    def finish(self, status: int, stderr: str) -> None:
        if self._problem:
            self.fail(self._problem)
        super().finish(status, stderr)


TURN = PiTurn
