"""Runs OpenCode as a worker, with `opencode run`."""

import json
import os
from pathlib import Path
from typing import Any

from tenfour.hosts.opencode import HOST
from tenfour.hosts.sessions import tool_activity
from tenfour.workers.worker_process import JsonEventTurn

_SETTINGS_VARIABLE = "OPENCODE_CONFIG_CONTENT"
_PERMISSIONS_PLUGIN = Path(__file__).with_name("permissions.js")
_REFUSALS = ("The user rejected permission", "The user has specified a rule", "The plan permits only")


class OpenCodeTurn(JsonEventTurn):
    # It prints a tool call only once that has ended, so the plugin reports those.
    printed_kinds = ("prompt", "reply")
    _is_in_step = False

    @property
    def may_be_in_call(self) -> bool:
        return self._is_in_step

    def command(self) -> list[str]:
        worker, earlier = self.request.worker, self.request.conversation.id
        # Without a title, it would pay a model to write one.
        conversation = ["--session", earlier] if earlier else ["--title", "Tenfour worker"]
        return [*worker.command, "run", *worker.args, "--format", "json", *conversation]

    def variables(self) -> dict[str, str]:
        permissions = self.request.permissions
        if not (permissions.edits or permissions.command or permissions.attachments):
            return {}
        commands = permissions.command_parts()
        try:
            settings = dict(json.loads(os.environ.get(_SETTINGS_VARIABLE) or "{}"))
        except (ValueError, TypeError):
            raise ValueError(f"{_SETTINGS_VARIABLE} must be a JSON object, with no comments.") from None
        settings["plugin"] = [*settings.get("plugin", ()), _PERMISSIONS_PLUGIN.as_uri()]
        # OpenCode expands {env:NAME} and {file:PATH} in its settings, so the commands go apart from them.
        granted = {"edits": permissions.edits, "commands": commands, "folder": permissions.attachments}
        return {_SETTINGS_VARIABLE: json.dumps(settings), "OPENCODE_TENFOUR_GRANTED": json.dumps(granted)}

    def on_event(self, event: dict[str, Any]) -> None:
        self.outcome.conversation = event["sessionID"]
        if event["type"] == "step_start":
            self.outcome.result, self._is_in_step = "", True
        elif event["type"] == "text":
            self.on_text(event["part"]["text"])
            self.outcome.result = f"{self.outcome.result}\n{event['part']['text']}".strip()
        elif event["type"] == "tool_use":
            self._on_ended_call(event["part"]["tool"], event["part"]["state"])
        elif event["type"] == "step_finish":
            self.has_result, self._is_in_step = True, False
            self.outcome.error = None  # It recovers from some errors, such as a full context.
            tokens = event["part"]["tokens"]
            self.count(
                input=tokens["input"] + tokens["cache"]["read"] + tokens["cache"]["write"],
                output=tokens["output"] + tokens["reasoning"],
                cost=event["part"]["cost"],
            )
        elif event["type"] == "error":
            details = event["error"].get("data", {})
            self.fail(f"{details.get('statusCode', '')} {details.get('message') or event['error']['name']}")

    def _on_ended_call(self, tool: str, state: dict[str, Any]) -> None:
        given, problem = state["input"], state.get("error", "")
        self.add_to_transcript("tool", tool_activity.describe(HOST, tool, given, os.getcwd()).text)
        self.add_to_transcript("result", state.get("output") or problem)
        if problem.startswith(_REFUSALS):
            self.note_refusal(tool, given.get("command") or given.get("filePath"))


TURN = OpenCodeTurn
