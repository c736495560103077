"""A real pi in a sealed home."""

import json
import re
from typing import ClassVar

from .host import NpmHost, Window, overlay
from .model import call

ENVIRONMENT = {"PI_OFFLINE": "1", "PI_SKIP_VERSION_CHECK": "1", "PI_TELEMETRY": "0"}  # These dial out.

SETTINGS = {
    "defaultProjectTrust": "always",
    "compaction": {"keepRecentTokens": 1},  # Otherwise a short conversation has nothing to compact.
}


class Pi(NpmHost):
    """`config` is laid over SETTINGS."""

    NPM_PIN = "@earendil-works/pi-coding-agent@1.11.0"
    ABILITIES = frozenset(["listed_at_launch", "woken", "shows_mail", "ends_turn", "slash_commands"])
    TABLE_NOTES: ClassVar = {"subagents": "it has none"}
    HARMLESS_TOOLS = "codemode find grep ls read tool_search"
    PERMISSION_PROMPT = "Is that OK?"
    IN_EVERY_TEST = True

    def __init__(self, home, *, config=None, cwd=None):
        super().__init__("pi", home, cwd)
        self.folder = home / ".pi" / "agent"
        self.folder.mkdir(parents=True, exist_ok=True)
        (self.folder / "settings.json").write_text(json.dumps(overlay(SETTINGS, config or {}), indent=2))
        self._providers = {}

    def environment(self, model=None, **extra):
        return self._environment(**ENVIRONMENT | extra)

    def flags(self, model):
        """The flags that choose `model`. Each is a provider of its own, so that sessions can share a home."""
        name = f"scripted-{model.port}"
        self._providers[name] = {
            "baseUrl": model.url,
            "api": "openai-completions",
            "apiKey": "dummy",
            "models": [{"id": "scripted"}],
        }
        (self.folder / "models.json").write_text(json.dumps({"providers": self._providers}, indent=2))
        return ["--provider", name, "--model", "scripted"]

    def cli(self, model, *args, resume=None, **env):
        return Cli(self, model, self._terminal(model, **env)).start(*args, resume=resume)


class Cli(Window):
    RESUME = "--session"
    # The rule below the input, then the folder, then a line that ends in the model's name.
    FOOTER = re.compile(r"─\n.*\n.* scripted$", re.MULTILINE)
    ID = re.compile(r"^ ID: ([0-9a-f-]{36})$", re.MULTILINE)
    SPINNER = re.compile("[\u2800-\u28ff]")

    def is_idle(self):
        screen = self.screen()
        return self.FOOTER.search(screen) and not self.SPINNER.search(screen)

    def conversation(self):
        """What `getSessionId` gives an extension. It is asked for by typing /session, so pi must be idle."""
        if not self.ID.search(self.screen()):  # One that is shown is current: each session has a new screen.
            self.type("/session")
        return self.terminal.wait(lambda: self.ID.search(self.screen()), "the session's id")[1]

    def new(self):
        old = self.conversation()
        self.type(self.NEW)
        self.terminal.wait(lambda: old not in self.screen(), "the old conversation to go")
        self.shows("New session started")

    def compact(self):
        earlier = len(self.model.requests)  # The screen is redrawn, and shows only the last compaction.
        self.type("/compact")
        self.terminal.wait(lambda: self.model.requests[earlier:], "the request for a summary")
        self.shows("Compacted from")
        self.wait_until_idle()

    def shell(self, command):
        return call("bash", command=command)

    def read(self, path):
        return call("read", path=path)

    def write(self, path, content):
        return call("write", path=str(path), content=content)


Pi.WINDOW = Cli
DRIVER = Pi
