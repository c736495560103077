"""Runs Gemini CLI as a worker, with `gemini -o stream-json`. It reports tokens, but no cost."""

import json
import os
import re
from pathlib import Path
from tempfile import TemporaryDirectory
from typing import Any

import tomlkit

from tenfour.git import checkout
from tenfour.hosts.gemini import HOST, settings_files
from tenfour.hosts.host_files import read_settings
from tenfour.hosts.sessions import tool_activity
from tenfour.workers.launching import LaunchRequest, Permissions
from tenfour.workers.worker_process import JsonEventTurn

UNTRUSTED_STATUS = 55
# After a failed model call it exits with the HTTP status, of which POSIX keeps one byte. 41 is no sign-in.
_NO_ACCESS_STATUSES = (41, 401, 403, 429, 401 % 256, 403 % 256, 429 % 256)
_BAD_KEY = "API key not valid"  # This comes with the status 400.
_REFUSALS = ("policy_violation", "tool_not_registered")  # A tool that it may never use is not offered.
_BY_A_HOOK = "Tool execution blocked"


def _rules(permissions: Permissions) -> list[dict[str, Any]]:
    """Return the rules that allow a launch its work. They rank lowest, so the user's own denials hold."""
    rules: list[dict[str, Any]] = [{"toolName": ["write_file", "replace"]}] if permissions.edits else []
    for command in permissions.command_parts():
        # The pattern is matched against the command as JSON, from after its opening quote.
        exactly = re.escape(json.dumps(command, ensure_ascii=False)[1:])
        rules.append(
            {
                "toolName": "run_shell_command",
                "commandRegex": exactly,
                "allowRedirection": True,
                "allowCommandSubstitution": True,
            }
        )
    return [rule | {"decision": "allow", "priority": 0} for rule in rules]


def _origin() -> Path:
    """Return the user's checkout, of which this folder may be a task's clone."""
    return Path(checkout.source_root(checkout.root(os.getcwd())) or os.getcwd())


class GeminiTurn(JsonEventTurn):
    def __init__(self, request: LaunchRequest) -> None:
        super().__init__(request)
        self._policy_folder = TemporaryDirectory()
        self._said = ""
        self._calls: dict[str, dict[str, Any]] = {}
        self._problem = ""

    def command(self) -> list[str]:
        resume = ["--resume", earlier] if (earlier := self.request.conversation.id) else []
        # A task's clone is as trusted as the checkout that it was made from.
        trust = ["--skip-trust"] if settings_files.trust_in(_origin()) else []
        folder = self.request.permissions.attachments
        flags = [*self._policy_flags(), *trust, *([f"--include-directories={folder}"] if folder else [])]
        return [*self.program, *flags, "--output-format", "stream-json", *resume]

    def _policy_flags(self) -> list[str]:
        if not (rules := _rules(self.request.permissions)):
            return []
        ours = Path(self._policy_folder.name, "tenfour.toml")
        ours.write_text(tomlkit.dumps({"rule": rules}), "utf-8")
        # The flag takes the place of the user's own policies, so they are named too. The settings in the
        # task's folder do not count, since an earlier attempt may have written them.
        files = (settings_files.folder() / "settings.json", _origin() / ".gemini/settings.json")
        theirs = [path for file in files for path in read_settings(file).get("policyPaths") or ()]
        return [f"--policy={path}" for path in [*(theirs or [settings_files.folder() / "policies"]), ours]]

    def input(self) -> str:
        """Escape each @, which would have a file read into the prompt, and a slash that starts a command."""
        return re.sub(r"(?<!\\)@(?=\S)|\A\s*/", r"\\\g<0>", self.request.prompt)

    def on_event(self, event: dict[str, Any]) -> None:
        if event["type"] == "init":
            self.outcome.conversation = event["session_id"]
        elif event["type"] == "message" and event["role"] == "assistant":
            self._said += event["content"]
        elif event["type"] == "tool_use":
            self._end_text()
            self._calls[event["tool_id"]] = event
            use = tool_activity.describe(HOST, event["tool_name"], event["parameters"], os.getcwd())
            self.on_call(event["tool_id"], use)
        elif event["type"] == "tool_result":
            self._on_tool_result(event)
        elif event["type"] == "error" and event["severity"] == "error":
            self._problem = event["message"]
        elif event["type"] == "result":
            self.has_result = True
            self.outcome.result = self._end_text()
            if event["status"] != "success":
                self.fail(event.get("error", {}).get("message") or self._problem)
            self.count(input=event["stats"]["input_tokens"], output=event["stats"]["output_tokens"])

    def _end_text(self) -> str:
        """Note and return what the model has said since its last call. It is printed in pieces."""
        said, self._said = self._said, ""
        self.on_text(said)
        return said

    def _on_tool_result(self, event: dict[str, Any]) -> None:
        call, error = self._calls.pop(event["tool_id"]), event.get("error") or {}
        self.on_result(event["tool_id"], event.get("output") or error.get("message"))
        is_known = call["tool_name"] in HOST.guarded_tools or error.get("type") == "policy_violation"
        if is_known and error.get("type") in _REFUSALS and not error["message"].startswith(_BY_A_HOOK):
            given = call["parameters"]
            self.note_refusal(call["tool_name"], given.get("command") or given.get("file_path"))

    def finish(self, status: int, stderr: str) -> None:
        self._policy_folder.cleanup()
        if status == UNTRUSTED_STATUS:
            self.fail(f"It does not trust {_origin()}. Run `gemini` there once, and trust the folder.")
        super().finish(status, stderr)
        if status in (UNTRUSTED_STATUS, *_NO_ACCESS_STATUSES) or _BAD_KEY in (self.outcome.error or ""):
            self.outcome.is_denied = True  # Another attempt cannot help.


TURN = GeminiTurn
