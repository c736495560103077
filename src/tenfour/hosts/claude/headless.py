"""Runs Claude Code as a worker, with `claude -p`."""

import json
import os
import re
import shlex
import sys
from contextlib import suppress
from pathlib import Path
from typing import Any

from tenfour.hosts.claude import HOST, _folder
from tenfour.hosts.sessions import tool_activity
from tenfour.system.filesystem import forward_slashes
from tenfour.workers.worker_process import JsonEventTurn

RATE_LIMIT_TRIES = 3  # Left alone, it tries for minutes.
_INPUT = ("input_tokens", "cache_creation_input_tokens", "cache_read_input_tokens")
_ALLOW_CHECK = Path(__file__).with_name("allow_check.py")
_WIDER_MODES = ("auto", "bypassPermissions")


def _has_wider_mode() -> bool:
    """Tell whether the user's settings choose a mode that `acceptEdits` would narrow."""
    with suppress(OSError, ValueError, LookupError, TypeError):
        settings = json.loads((_folder() / "settings.json").read_bytes())
        return settings["permissions"]["defaultMode"] in _WIDER_MODES
    return False


def _settings_allowing(commands: list[str]) -> dict[str, Any]:
    """Return the settings that allow exactly these commands. One with a * needs a hook, and not a rule."""
    plain = [each for each in commands if "*" not in each]
    rules = ["Bash({})".format(re.sub(r"[\\()]", r"\\\g<0>", each)) for each in plain]
    settings: dict[str, Any] = {"permissions": {"allow": rules}}
    if plain != commands:
        hook = shlex.join([forward_slashes(sys.executable), "-I", "-S", forward_slashes(str(_ALLOW_CHECK))])
        settings["hooks"] = {
            "PreToolUse": [{"matcher": "Bash", "hooks": [{"type": "command", "command": hook}]}]
        }
    return settings


class ClaudeTurn(JsonEventTurn):
    def command(self) -> list[str]:
        resume = ["--resume", earlier] if (earlier := self.request.conversation.id) else []
        worker = self.request.worker
        # Of a flag that is given twice the last counts, so the user's own arguments win.
        program = [*worker.command, *self._permission_flags(), *worker.args]
        return [*program, "-p", "--output-format", "stream-json", "--verbose", *resume]

    def _permission_flags(self) -> list[str]:
        permissions, flags = self.request.permissions, []
        if permissions.edits and not _has_wider_mode():
            flags += ["--permission-mode", "acceptEdits"]
        if permissions.attachments:
            flags.append(f"--add-dir={permissions.attachments}")
        if permissions.command:
            # --allowedTools would split a command that has parentheses into several rules.
            flags += ["--settings", json.dumps(_settings_allowing(permissions.command_parts()))]
        return flags

    def variables(self) -> dict[str, str]:
        commands = self.request.permissions.command_parts()
        return {"TENFOUR_ALLOWED_COMMANDS": json.dumps(commands)} if commands else {}

    def input(self) -> str:
        """Escape each word that starts with @, which would have its file read into the prompt."""
        return re.sub(r"(?<![A-Za-z0-9_\\])@", r"\\@", self.request.prompt)

    def on_event(self, event: dict[str, Any]) -> None:
        self.outcome.conversation = event.get("session_id", self.outcome.conversation)
        if event.get("parent_tool_use_id"):  # A subagent is an agent of its own, which its hooks report.
            return
        if event["type"] in ("assistant", "user"):
            for part in event["message"]["content"]:
                self._on_part(event["type"], part)
        elif event.get("subtype") == "api_retry":
            problem = f"{event['error_status']} {event['error']}"
            is_persistent = event["error_status"] == 429 and event["attempt"] >= RATE_LIMIT_TRIES
            if is_persistent:
                self.fail(problem)
            else:
                self.on_retry(problem)
        elif event["type"] == "result":
            self.outcome.result, self.has_result = event.get("result") or "", True
            if event["is_error"]:
                self.fail(self.outcome.result or str(event.get("errors") or event["subtype"]))
            for denial in event.get("permission_denials", ()):
                given = denial.get("tool_input", {})
                self.note_refusal(denial["tool_name"], given.get("command") or given.get("file_path"))
            usage = event["usage"]
            self.count(input=sum(usage.get(key) or 0 for key in _INPUT), output=usage["output_tokens"])
            self.count_total(cost=event.get("total_cost_usd"))

    def _on_part(self, role: str, part: dict[str, Any]) -> None:
        if part["type"] == "tool_use":
            self.on_call(part["id"], tool_activity.describe(HOST, part["name"], part["input"], os.getcwd()))
        elif part["type"] == "tool_result":
            self.on_result(part["tool_use_id"], part.get("content"))
        elif part["type"] == "text" and role == "assistant":
            self.on_text(part["text"])


TURN = ClaudeTurn
