"""Runs Copilot CLI as a worker, with the prompt on its standard input."""

import os
import sys
import uuid
from contextlib import suppress
from pathlib import Path
from typing import Any

from tenfour.core.agents.activity import ToolUse
from tenfour.hosts.copilot import HOST, tool_translation
from tenfour.hosts.copilot.event_log import EventLog
from tenfour.hosts.sessions import tool_activity
from tenfour.workers.launching import LaunchRequest
from tenfour.workers.worker_process import SHAPE_ERRORS, JsonEventTurn

NANO_CREDITS_PER_DOLLAR = 100 * 10**9  # GitHub bills an AI credit as one cent.
_PLUGIN = Path(__file__).with_name("worker_plugin")


class CopilotTurn(JsonEventTurn):
    def __init__(self, request: LaunchRequest) -> None:
        super().__init__(request)
        self._calls: dict[str, tuple[str, dict[str, Any]]] = {}
        # Only its last event names the conversation, and a crash would leave that out.
        self._id = request.conversation.id or str(uuid.uuid4())

    def command(self) -> list[str]:
        flags = ["--output-format=json"]
        if self.request.permissions.edits:
            flags.append("--allow-tool=write")
        if folder := self.request.permissions.attachments:
            flags.append(f"--add-dir={folder}")
        if self.request.permissions.command:
            flags.append(f"--plugin-dir={_PLUGIN}")
        flags.append(f"--resume={self._id}" if self.request.conversation.id else f"--session-id={self._id}")
        return [*self.program, *flags]

    def variables(self) -> dict[str, str]:
        if command := self.request.permissions.command:
            return {"TENFOUR_PERMITTED_COMMAND": command, "TENFOUR_PYTHON": sys.executable}
        return {}

    def on_event(self, event: dict[str, Any]) -> None:
        if event["type"] == "result":
            self.outcome.conversation, self.has_result = event["sessionId"], True
            return
        if event.get("agentId"):  # A subagent is an agent of its own, which its hooks report.
            return
        data = event["data"]
        if event["type"] == "user.message":
            self.outcome.conversation = self._id
        elif event["type"] == "assistant.message" and data["content"]:
            self.outcome.result = data["content"]
            self.on_text(data["content"])
        elif event["type"] == "session.task_complete" and data.get("summary"):
            self.outcome.result = data["summary"]
        elif event["type"] == "tool.execution_start":
            self._calls[data["toolCallId"]] = (
                data["toolName"],
                tool_translation.arguments_of(data["arguments"]),
            )
            self.on_call(data["toolCallId"], self._describe(data["toolCallId"]))
        elif event["type"] == "tool.execution_complete":
            self._on_tool_end(data)
        elif event["type"] == "session.error":
            status = f"HTTP {data['statusCode']}: " if data.get("statusCode") else ""
            self.fail(status + data["message"])

    def _describe(self, call_id: str) -> ToolUse:
        tool, arguments = self._calls[call_id]
        return tool_activity.describe(HOST, tool, arguments, os.getcwd())

    def _on_tool_end(self, data: dict[str, Any]) -> None:
        tool, arguments = self._calls.pop(data["toolCallId"])
        error = data.get("error") or {}
        self.on_result(data["toolCallId"], error.get("message") or data.get("result", {}).get("content"))
        # A denial by one of Tenfour's guards has the same code, but other words.
        if error.get("code") == "denied" and error["message"].startswith("Permission"):
            self.note_refusal(tool, arguments.get("command") or arguments.get("path"))

    def finish(self, status: int, stderr: str) -> None:
        super().finish(status, stderr)
        if self.outcome.conversation:
            with suppress(*SHAPE_ERRORS):
                self._count_usage(self.outcome.conversation)

    def _count_usage(self, conversation: str) -> None:
        """Add up the model calls in the conversation's log, since the output has no counts of tokens."""
        events = EventLog(conversation).new_events()
        calls = [each["data"].get("usage", {}) for each in events if each["type"] == "session.usage_record"]
        self.count_total(
            input=sum(call.get("inputTokens", 0) for call in calls),
            output=sum(call.get("outputTokens", 0) for call in calls),
        )
        if nano_credits := sum((call.get("copilotUsage") or {}).get("totalNanoAiu", 0) for call in calls):
            self.count_total(cost=nano_credits / NANO_CREDITS_PER_DOLLAR)


TURN = CopilotTurn
