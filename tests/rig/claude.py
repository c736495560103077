"""A real Claude Code in a sealed home."""

import json
import re
from contextlib import suppress
from typing import ClassVar

from .host import NO_MODEL, NpmHost, Window, overlay
from .model import call

ENVIRONMENT = {
    "ANTHROPIC_API_KEY": "dummy",
    # These dial out.
    "CLAUDE_CODE_DISABLE_NONESSENTIAL_TRAFFIC": "1",
    "CLAUDE_CODE_DISABLE_OFFICIAL_MARKETPLACE_AUTOINSTALL": "1",
    "DISABLE_AUTOUPDATER": "1",
    "DISABLE_ERROR_REPORTING": "1",
    "DISABLE_TELEMETRY": "1",
    # This calls the model unasked.
    "CLAUDE_CODE_DISABLE_TERMINAL_TITLE": "1",
}

SETTINGS = {
    "permissions": {
        "defaultMode": "default",
        "allow": ["Bash", "Edit", "NotebookEdit", "Write", "mcp__tenfour"],
    },
    "promptSuggestionEnabled": False,  # It calls the model unasked.
}

# What Claude Code notes once a person has been through its first-run dialogs.
STATE = {
    "hasCompletedOnboarding": True,
    "hasSeenAutoDefaultNudge": True,
    "customApiKeyResponses": {"approved": ["dummy"]},
}


class Claude(NpmHost):
    """`config` is laid over SETTINGS."""

    NPM_PIN = "@anthropic-ai/claude-code@2.1.358"
    ABILITIES = frozenset(["listed_at_launch", "woken", "shows_mail", "subagents"])
    HARMLESS_TOOLS = """
        Agent AskUserQuestion CronCreate CronDelete CronList EnterPlanMode EnterWorktree ExitPlanMode Glob
        Grep ListAgents McpTaskCheck Read ReportFindings ScheduleWakeup SendMessage Skill TaskStop
        WaitForMcpServers WebFetch WebSearch Workflow"""
    UNOFFERED_TOOLS = "PowerShell"
    ASKING: ClassVar = {"permissions": {"ask": ["Bash(rm *)"]}}
    PERMISSION_PROMPT = "Do you want"
    IN_EVERY_TEST = True

    def __init__(self, home, *, config=None, cwd=None):
        super().__init__("claude", home, cwd)
        self.folder = home / ".claude"
        self.folder.mkdir(parents=True, exist_ok=True)
        state = STATE | {"projects": {str(self.cwd): {"hasTrustDialogAccepted": True}}}
        (self.folder / "settings.json").write_text(json.dumps(overlay(SETTINGS, config or {}), indent=2))
        (home / ".claude.json").write_text(json.dumps(state, indent=2))

    def environment(self, model=None, **extra):
        url = (model.url if model else NO_MODEL).removesuffix("/v1")
        ours = {"ANTHROPIC_BASE_URL": url, "CLAUDE_CODE_TMPDIR": self._temporary}
        return self._environment(**ENVIRONMENT | ours | extra)

    def cli(self, model, *args, resume=None, **env):
        return Cli(self, model, self._terminal(model, **env)).start(*args, resume=resume)


class Cli(Window):
    NEW = "/clear"
    PROMPT = re.compile(r"─\n\u276f")

    def is_idle(self):
        return self.record().get("status") == "idle" and self.PROMPT.search(self.screen())

    def conversation(self):
        """What hooks call `session_id`."""
        return self.terminal.wait(self.record, "the session's record")["sessionId"]

    def record(self):
        """What Claude Code publishes about this process, such as its `status`."""
        with suppress(FileNotFoundError, ValueError):  # It may be half written.
            return json.loads((self.host.folder / "sessions" / f"{self.terminal.job()}.json").read_text())
        return {}

    def interrupt(self):
        super().interrupt()
        self.terminal.press("C-u")  # A prompt that had no reply yet is put back into the input.

    def compact(self):
        self._ask("/compact", "Compacted")
        self.wait_until_idle()

    def shell(self, command):
        return call("Bash", command=command)

    def read(self, path):
        return call("Read", file_path=str(self.host.cwd / path))

    def write(self, path, content):
        return call("Write", file_path=str(self.host.cwd / path), content=content)

    def tool(self, name, /, **arguments):
        return call(f"mcp__tenfour__{name}", **arguments)


Claude.WINDOW = Cli
DRIVER = Claude
