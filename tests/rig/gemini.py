"""A real Gemini CLI in a sealed home."""

import json
import time
from typing import ClassVar

from .host import NO_MODEL, NpmHost, Window, overlay
from .model import Reply, call

SETTINGS = {
    "security": {"auth": {"selectedType": "gemini-api-key"}},
    "model": {"name": "gemini-2.5-pro"},  # The default asks another model which one to use.
    # These dial out.
    "general": {"enableAutoUpdate": False, "enableAutoUpdateNotification": False},
    "privacy": {"usageStatisticsEnabled": False},
    "telemetry": {"enabled": False},
}

ALLOW_ALL = """[[rule]]
toolName = ["run_shell_command", "write_file", "replace", "mcp_tenfour_*"]
decision = "allow"
priority = 100
allowRedirection = true
allowCommandSubstitution = true
"""


class Cli(Window):
    NEW = "/clear"

    def __init__(self, host, model, terminal):
        super().__init__(host, model, terminal)
        self.type = self._paste

    def _paste(self, line):
        """Keys that come at once would lose a `?`, and an Enter that is read with them adds a line."""
        if not self.terminal.job():
            self.terminal.type(line)
            return
        self.terminal.write(f"\x1b[200~{line}\x1b[201~")
        self.terminal.wait(lambda: line in self._input(), "the input to show the text")
        time.sleep(0.2)  # It also takes an Enter just after a paste for part of it.
        self.terminal.press("Enter")
        pressed = time.monotonic()

        def is_taken():
            """A busy Gemini may still have taken that Enter for a new line, so it is pressed again."""
            nonlocal pressed
            box = self._input().partition("▀")[0]
            if line not in box or "Ready" not in self.terminal.title() or not self.terminal.job():
                return True
            if time.monotonic() - pressed > 10:
                self.terminal.press("Enter")
                pressed = time.monotonic()
            return False

        self.terminal.wait(is_taken, "the text to leave the input")

    def is_idle(self):
        return "Type your message" in self._input() and "Ready" in self.terminal.title()

    def _input(self):
        return self.screen().rpartition("▄")[2]

    def conversation(self):
        """What hooks call `session_id`."""
        begun = [file for file in self.host.folder.glob("tmp/*/chats/*.jsonl") if file.stat().st_size]
        newest = max(begun, key=lambda file: file.stat().st_mtime_ns)
        return json.loads(newest.read_text().partition("\n")[0])["sessionId"]

    def new(self):
        super().new()
        # What is typed before it has drawn its banner again is lost.
        self.terminal.wait(
            lambda: self.NEW not in self.screen().rpartition("Gemini CLI v")[2], "a new banner"
        )
        self.wait_until_idle()

    def compact(self):
        # It keeps a summary only if that is shorter than the last request was said to be.
        self.model.on("fill the context", Reply("ok", input_tokens=100_000))
        self.turn("fill the context")
        self._ask("/compress", "compressed from")
        self.wait_until_idle()

    def shell(self, command):
        return call("run_shell_command", command=command)

    def read(self, path):
        return call("read_file", file_path=path)

    def write(self, path, content):
        return call("write_file", file_path=path, content=content)

    def tool(self, name, /, **arguments):
        return call(f"mcp_tenfour_{name}", **arguments)


class Gemini(NpmHost):
    """`config` is laid over SETTINGS. The folder that it works in is trusted."""

    WINDOW = Cli
    NPM_PIN = "@google/gemini-cli@0.72.0"
    # Its scripts would download Node's headers, to compile optional modules that it runs without.
    NPM_FLAGS = "--ignore-scripts"
    ABILITIES = frozenset({"listed_at_launch", "shows_mail"})
    HARMLESS_TOOLS = """
        activate_skill ask_user enter_plan_mode glob google_web_search grep_search invoke_agent
        list_background_processes list_directory read_background_output read_file update_topic web_fetch
        write_todos"""
    CONFIG: ClassVar = {"policyPaths": ["~/allow-all.toml"]}
    ASKING: ClassVar = {"policyPaths": []}
    PERMISSION_PROMPT = "Allow once"

    def __init__(self, home, *, config=None, cwd=None):
        super().__init__("gemini", home, cwd)
        self.folder = home / ".gemini"
        self.folder.mkdir(parents=True, exist_ok=True)
        (self.folder / "settings.json").write_text(json.dumps(overlay(SETTINGS, config or {}), indent=2))
        (self.folder / "trustedFolders.json").write_text(json.dumps({str(self.cwd): "TRUST_FOLDER"}))
        (home / "allow-all.toml").write_text(ALLOW_ALL)

    def environment(self, model=None, **extra):
        url = (model.url if model else NO_MODEL).removesuffix("/v1")
        return self._environment(**{"GEMINI_API_KEY": "dummy", "GOOGLE_GEMINI_BASE_URL": url} | extra)

    def cli(self, model, *args, resume=None, **env):
        return Cli(self, model, self._terminal(model, **env)).start(*args, resume=resume)


DRIVER = Gemini
