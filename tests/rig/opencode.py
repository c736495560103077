"""A real OpenCode in a sealed home."""

import json
import sqlite3
from contextlib import closing
from typing import ClassVar

from .host import NO_MODEL, NpmHost, Window, overlay
from .model import call

# These dial out.
ENVIRONMENT = {
    f"OPENCODE_DISABLE_{what}": "1"
    for what in ("MODELS_FETCH", "AUTOUPDATE", "LSP_DOWNLOAD", "DEFAULT_PLUGINS")
}

SETTINGS = {
    "$schema": "https://opencode.ai/config.json",  # It would add this itself.
    "model": "scripted/scripted",
    "enabled_providers": ["scripted"],
    "share": "disabled",
    "snapshot": False,  # It runs git several times for each step.
    "agent": {"title": {"disable": True}},  # It calls the model unasked.
    "provider": {
        "scripted": {
            "npm": "@ai-sdk/openai-compatible",
            "options": {"baseURL": "{env:SCRIPTED_MODEL_URL}", "apiKey": "dummy"},
            "models": {"scripted": {"cost": {"input": 1, "output": 1}}, "gpt-5": {}},
        }
    },
}


def skip_download(folder):
    """OpenCode fetches its plugin library into each settings folder, unless that seems to have it."""
    (folder / "node_modules").mkdir(parents=True, exist_ok=True)
    lock = {"packages": {"": {"dependencies": {"@opencode-ai/plugin": "*"}}}}
    (folder / "package-lock.json").write_text(json.dumps(lock))


class Cli(Window):
    RESUME = "--session"
    HOME = "Ask anything"

    def is_idle(self):
        screen = self.screen()
        return "commands" in screen and "interrupt" not in screen.rpartition("╹")[2]

    def turn(self, text):
        """The window shows that it is busy only some time after the model has been asked."""
        earlier = self._finished_turns()
        request = super().turn(text)
        self.terminal.wait(lambda: self._finished_turns() > earlier, "the turn to end")
        self.wait_until_idle()
        return request

    def _finished_turns(self):
        return self._value('SELECT count(*) FROM message WHERE data LIKE \'%"finish":"stop"%\'')

    def _value(self, query):
        with closing(sqlite3.connect(f"file:{self.host.database}?mode=ro", uri=True)) as database:
            return database.execute(query).fetchone()[0]

    def conversation(self):
        return self._value("SELECT id FROM session WHERE parent_id IS NULL ORDER BY time_updated DESC")

    def new(self):
        self.type(self.NEW)
        self.shows(self.HOME)

    def compact(self):
        earlier = self._finished_turns()
        self.type("/compact")
        self.terminal.wait(lambda: self._finished_turns() > earlier, "the summary")
        self.wait_until_idle()

    def quit(self):
        self.type("/exit")
        self.terminal.wait(lambda: not self.terminal.job(), "the host to exit")

    def shell(self, command):
        return call("bash", command=command)

    def read(self, path):
        return call("read", filePath=str(path))

    def write(self, path, content):
        return call("write", filePath=str(path), content=content)

    def delegate(self, prompt):
        return call("task", description="Help out", prompt=prompt, subagent_type="general")


class OpenCode(NpmHost):
    """`config` is laid over SETTINGS."""

    WINDOW = Cli
    NPM_PIN = "opencode-ai@1.19.5"
    ABILITIES = frozenset(["listed_at_launch", "ends_turn", "woken", "subagents", "shows_mail"])
    HARMLESS_TOOLS = "glob grep question read skill task todowrite webfetch"
    UNOFFERED_TOOLS = "apply_patch"
    ASKING: ClassVar = {"permission": {"bash": {"rm *": "ask"}}}
    PERMISSION_PROMPT = "Permission required"

    def __init__(self, home, *, config=None, cwd=None):
        super().__init__("opencode", home, cwd)
        self.folder = home / ".config" / "opencode"
        self.database = home / ".local/share/opencode/opencode.db"
        skip_download(self.folder)
        (self.folder / "opencode.json").write_text(json.dumps(overlay(SETTINGS, config or {}), indent=2))

    def environment(self, model=None, **extra):
        return self._environment(
            **ENVIRONMENT | {"SCRIPTED_MODEL_URL": model.url if model else NO_MODEL} | extra
        )

    def cli(self, model, *args, resume=None, **env):
        return Cli(self, model, self._terminal(model, **env)).start(*args, resume=resume)


DRIVER = OpenCode
