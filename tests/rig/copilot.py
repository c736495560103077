"""A real Copilot CLI in a sealed home."""

import json
import re
from contextlib import suppress
from typing import ClassVar

from .host import NO_MODEL, NpmHost, Window, overlay
from .model import call
from .needs import need_host
from .sealed import TENFOUR

ENVIRONMENT = {
    "COPILOT_PROVIDER_API_KEY": "dummy",
    "COPILOT_MODEL": "scripted",
    # Without these it dials out.
    "COPILOT_OFFLINE": "true",
    "COPILOT_AUTO_UPDATE": "false",
}

SETTINGS = {"banner": "never", "showTipsOnStartup": False}
# The tools that a user has allowed. It asks before any other.
ALLOWED = ("write", "shell", "tenfour")


class Copilot(NpmHost):
    """`config` is laid over SETTINGS. Its `allowed` replaces ALLOWED."""

    NPM_PIN = "@github/copilot@1.0.102"
    ABILITIES = frozenset({"listed_at_launch", "ends_turn", "woken", "subagents", "shows_mail"})
    TABLE_NOTES: ClassVar = {
        "ends_turn": "ends the turn, with its extensions on",
        "woken": "with its extensions on",
    }
    UNSEEN_TOOLS = "extensions_manage"
    HARMLESS_TOOLS = """
        ask_user extensions_reload fetch_copilot_cli_documentation glob grep invoke_canvas_action list_agents
        list_bash list_canvas_capabilities manage_schedule open_canvas read_agent read_bash
        session_store_sql skill sql stop_bash task view write_agent"""
    UNOFFERED_TOOLS = "apply_patch powershell"
    WRITE_REPLACES = False
    CONFIG: ClassVar = {"experimental": True}  # Only then does it load extensions.
    ASKING = CONFIG | {"allowed": ()}
    PERMISSION_PROMPT = "Do you want to"

    def __init__(self, home, *, config=None, cwd=None):
        super().__init__("copilot", home, cwd)
        self.folder = home / ".copilot"
        self.folder.mkdir(parents=True, exist_ok=True)
        settings = overlay(SETTINGS, config or {})
        self.allowed = settings.pop("allowed", ALLOWED)
        (self.folder / "settings.json").write_text(json.dumps(settings, indent=2))
        (self.folder / "config.json").write_text(json.dumps({"trustedFolders": [str(self.cwd)]}))

    def environment(self, model=None, **extra):
        ours = {
            "COPILOT_PROVIDER_BASE_URL": model.url if model else NO_MODEL,
            # It would unpack 235 MB of itself into each home.
            "COPILOT_PKG_CACHE_HOME": str(need_host("copilot") / "unpacked"),
        }
        return self._environment(**ENVIRONMENT | ours | extra)

    def flags(self, model):
        return [f"--add-dir={TENFOUR.parent}", *(f"--allow-tool={tool}" for tool in self.allowed)]

    def cli(self, model, *args, resume=None, **env):
        return Cli(self, model, self._terminal(model, **env)).start(*args, resume=resume)


class Cli(Window):
    NEW = "/clear"  # After /new, /quit would go back to the old conversation.
    TURN_MARKS = re.compile(r'"type":"(?:user.message|abort|session.error)"|"hookType":"agentStop"')

    def is_idle(self):
        """The screen can lag behind, so the log must not show a turn in progress either."""
        if "? help" not in self.screen().rpartition("\n")[2]:
            return False
        log = self.host.folder / "session-state" / self.conversation() / "events.jsonl"
        marks = self.TURN_MARKS.findall(log.read_text(errors="replace")) if log.exists() else []
        return marks[-1:] != ['"type":"user.message"']

    def start(self, *args, **options):
        earlier = self._started_servers()
        super().start(*args, **options)
        if (self.host.folder / "mcp-config.json").exists():
            self.terminal.wait(lambda: self._started_servers() > earlier, "the MCP server")
        return self

    def new(self, command=NEW):
        earlier = self._started_servers()
        self.type(command)
        self.terminal.wait(lambda: self._started_servers() > earlier, "the MCP server")
        self.wait_until_idle()

    def _started_servers(self):
        """Copilot takes a prompt before a conversation's MCP server is up, so that must be waited for."""
        logs = self.host.folder.glob("logs/*.log")
        return sum(each.read_bytes().count(b"Service initialized") for each in logs)

    def conversation(self):
        """The newest conversation that a process has open."""

        def newest_lock():
            with suppress(FileNotFoundError):  # A conversation has just been closed.
                locks = self.host.folder.glob("session-state/*/inuse.*.lock")
                return max(locks, key=lambda lock: lock.stat().st_mtime, default=None)

        return self.terminal.wait(newest_lock, "a lock").parent.name

    def compact(self):
        self._ask("/compact", "Compaction completed")
        self.wait_until_idle()

    def shell(self, command):
        return call("bash", command=command, description="A command", initial_wait=120)

    def read(self, path):
        return call("view", path=str(self.host.cwd / path))

    def write(self, path, content):
        return call("create", path=str(self.host.cwd / path), file_text=content)

    def delegate(self, prompt):
        return call("task", agent_type="general-purpose", name="helper", description="A part", prompt=prompt)

    def tool(self, name, /, **arguments):
        return call(f"tenfour-{name}", **arguments)


Copilot.WINDOW = Cli
DRIVER = Copilot
