"""Runs Codex as a worker, with `codex exec`."""

import json
import os
import re
import shlex
import tomllib
from contextlib import suppress
from typing import Any

from tenfour.core.agents.activity import ToolUse
from tenfour.hosts import codex
from tenfour.hosts.sessions import tool_activity
from tenfour.workers.launching import LaunchRequest
from tenfour.workers.worker_process import JsonEventTurn

_SANDBOX_ERROR = re.compile(
    r"^.*(?:[:\]] Read-only file system|[:\]] Operation not permitted|patch rejected: ).*", re.MULTILINE
)


def _has_own_permissions() -> bool:
    """Tell whether the user's settings have permissions that `workspace-write` could narrow."""
    with suppress(OSError, ValueError):
        settings = tomllib.loads((codex.folder() / "config.toml").read_text(encoding="utf-8-sig"))
        return settings.get("sandbox_mode") == "danger-full-access"
    return False


def _describe(item: dict[str, Any]) -> ToolUse:
    match item["type"]:
        case "command_execution":
            return ToolUse("run", _without_shell(item["command"]))
        case "file_change":
            return tool_activity.editing([change["path"] for change in item["changes"]], os.getcwd())
        case "mcp_tool_call":
            return tool_activity.describe(codex.HOST, item["tool"], item.get("arguments") or {}, "")
    given = {name: value for name, value in item.items() if name not in ("id", "type", "status")}
    return tool_activity.describe(codex.HOST, item["type"], given, "")


def _without_shell(command: str) -> str:
    """Return what the model wrote, which Codex prints as the last argument of a shell."""
    with suppress(ValueError):
        _, flag, script = shlex.split(command)
        if flag in ("-c", "-lc"):
            return script
    return command


class CodexTurn(JsonEventTurn):
    def __init__(self, request: LaunchRequest) -> None:
        super().__init__(request)
        self._started: set[str] = set()

    def command(self) -> list[str]:
        worker, earlier = self.request.worker, self.request.conversation.id
        resume = ["resume", earlier] if earlier else []
        # Its sandbox lets any command run. The user's own arguments come later, and so win.
        needs_sandbox = self.request.permissions.edits and not _has_own_permissions()
        sandbox = ["-c", 'sandbox_mode="workspace-write"'] if needs_sandbox else []
        options = [*sandbox, *worker.args, "--json", "--skip-git-repo-check"]
        return [*worker.command, "exec", *options, *resume, "-"]

    def on_event(self, event: dict[str, Any]) -> None:
        if event["type"] == "thread.started":
            self.outcome.conversation = event["thread_id"]
        elif event["type"] == "item.completed" and event["item"]["type"] == "agent_message":
            self.outcome.result = event["item"]["text"]
            self.on_text(self.outcome.result)
        elif event["type"] in ("item.started", "item.completed"):
            self._on_item(event["item"], has_ended=event["type"] == "item.completed")
        elif event["type"] == "error":
            self.on_retry(event["message"])
        elif event["type"] == "turn.failed":
            self.fail(event["error"]["message"])
        elif event["type"] == "turn.completed":
            self.has_result = True
            self.count_total(input=event["usage"]["input_tokens"], output=event["usage"]["output_tokens"])

    def _on_item(self, item: dict[str, Any], *, has_ended: bool) -> None:
        """Note a tool call. Some kinds are printed only once they have ended."""
        if item["type"] == "error":
            self.add_to_transcript("result", item["message"])
        if item["type"] in ("error", "reasoning", "agent_message"):
            return
        if item["id"] not in self._started:
            self._started.add(item["id"])
            self.on_call(item["id"], _describe(item))
        if has_ended:
            self.on_result(
                item["id"], item.get("aggregated_output") or (item.get("result") or {}).get("content")
            )

    def finish(self, status: int, stderr: str) -> None:
        super().finish(status, stderr)
        if self.outcome.conversation:
            with suppress(OSError, ValueError, LookupError, TypeError, AttributeError):
                self._read_refusals(self.outcome.conversation)

    def _read_refusals(self, thread: str) -> None:
        """Find what the sandbox refused in the session's file, since Codex prints no event for that."""
        for file in codex.folder().glob(f"sessions/*/*/*/rollout-*-{thread}.jsonl"):
            with file.open("rb") as lines:
                for item in (json.loads(line)["payload"] for line in lines):
                    if item.get("type") == "task_started":  # Only the last turn counts.
                        self.outcome.refused_tools.clear()
                    elif item.get("type", "").endswith("call_output"):
                        output = item["output"]
                        parts = (
                            [output] if isinstance(output, str) else [each.get("text", "") for each in output]
                        )
                        if found := _SANDBOX_ERROR.search("\n".join(parts)):
                            self.note_refusal("a call outside its sandbox ", found[0])


TURN = CodexTurn
