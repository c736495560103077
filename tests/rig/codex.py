"""A real Codex CLI in a sealed home, with the daemon that its windows share."""

import json
import re
from contextlib import suppress
from pathlib import Path
from typing import ClassVar

from .host import NpmHost, Window, overlay
from .model import Model, call, say
from .needs import need_host
from .processes import matching
from .terminal import Family

CONFIG = {
    "model": "gpt-6-sol",
    "model_provider": "scripted",
    "approval_policy": "never",
    "sandbox_mode": "workspace-write",
    # A test's home is under /tmp, and must be as closed to the sandbox as a real one.
    "sandbox_workspace_write": {"exclude_slash_tmp": True},
    "tui": {"status_line": ["run-state", "thread-id"], "animations": False},
    # A test types at once, and by default a turn waits only a second for an MCP server that is starting.
    "mcp_optional_startup_grace_ms": 30_000,
    # These dial out.
    "check_for_update_on_startup": False,
    "analytics": {"enabled": False},
    "feedback": {"enabled": False},
    "otel": {"metrics_exporter": "none"},
    "features": {"plugins": False, "remote_plugin": False, "apps": False},
}


class Codex(NpmHost):
    """`config` is laid over CONFIG."""

    NPM_PIN = "@openai/codex@0.177.3"
    ABILITIES = frozenset(["listed_at_launch", "woken", "shows_mail", "ends_turn", "subagents"])
    TABLE_NOTES: ClassVar = {
        "listed_at_launch": "under its daemon",
        "ends_turn": "ends the turn, under its daemon",
        "woken": "under its daemon",
    }
    UNSEEN_TOOLS = "write_stdin"
    HARMLESS_TOOLS = """
        clock.sleep clock__curr_time collaboration.followup_task collaboration.interrupt_agent
        collaboration.list_agents collaboration.send_message collaboration.spawn_agent
        collaboration.wait_agent functions.exec functions.list_agent_models
        functions.request_user_input_async functions.wait list_mcp_resource_templates list_mcp_resources
        read_mcp_resource view_image"""
    ASKING: ClassVar = {"approval_policy": "on-request"}
    PERMISSION_PROMPT = "Would you like"
    IN_EVERY_TEST = True

    def __init__(self, home, *, config=None, cwd=None):
        super().__init__("codex", home, cwd)
        self.folder = home / ".codex"
        self.socket = self.folder / "app-server-control" / "app-server-control.sock"
        self._switchboard = self.enter_context(Switchboard())
        provider = {"name": "scripted", "base_url": self._switchboard.url, "wire_api": "responses"}
        ours = {
            "model_providers": {"scripted": provider},
            "projects": {str(self.cwd): {"trust_level": "trusted"}},
        }
        _furnish(self.folder, overlay(CONFIG | ours, config or {}))
        self.callback(self.kill_daemon)

    def environment(self, model=None, **extra):
        self._switchboard.fallback = model or self._switchboard.fallback
        return self._environment(**extra)

    def cli(self, model, *args, resume=None, trust=True, **env):
        """`trust` is what the person answers whenever a launch asks about new hooks."""
        window = Cli(self, model, self._terminal(model, **env), trust)
        self._switchboard.windows.append(window)
        return window.start(*args, resume=resume)

    def approve_tools(self):
        """Let all of Tenfour's tools run, as if the person had said so. Its server must be in the config.

        Without this, a tool runs only if it is annotated as read-only, or as neither destructive nor open.
        """
        config, heading = self.folder / "config.toml", "[mcp_servers.tenfour]\n"
        text = config.read_text()
        assert heading in text, f"{config} has no {heading}"
        config.write_text(text.replace(heading, f'{heading}default_tools_approval_mode = "approve"\n'))

    def daemon(self):
        """The daemon's pid, or None."""
        with suppress(FileNotFoundError, PermissionError, ProcessLookupError, ValueError):
            pid = json.loads((self.folder / "app-server-daemon" / "daemon.pid").read_text())["pid"]
            # The file outlives the daemon, and pids are reused.
            if f"HOME={self.home}".encode() in Path(f"/proc/{pid}/environ").read_bytes().split(b"\0"):
                return pid
        return None

    def hook_server(self):
        """Tenfour's process that attends this daemon."""
        ours = ["tenfour.hosts.hook_server", "codex", str(self.daemon())]
        [found] = matching(lambda _, words: words[-3:] == ours)
        return found

    def kill_daemon(self):
        if pid := self.daemon():
            Family(pid).kill()
        if self.socket.is_symlink():  # The socket itself and its lock are outside the home.
            real = self.socket.resolve()
            for path in (real, real.with_suffix(".lock"), self.socket):
                path.unlink(missing_ok=True)


def _furnish(folder, config):
    (folder / "app-server-daemon").mkdir(parents=True, exist_ok=True)
    (folder / "app-server-daemon" / "settings.json").write_text('{"updater": {"autoUpdateEnabled": false}}')
    (folder / "config.toml").write_text(_toml(config))
    # Codex copies its whole package here to run the daemon from, 400 MB, unless it finds one.
    [package] = need_host("codex").resolve().glob("node_modules/@openai/codex-*/vendor/*")
    current = folder / "packages" / "app-server-daemon" / "current"
    if not current.exists():
        current.parent.mkdir(parents=True)
        current.symlink_to(package)


def _toml(table, path=()):
    values = [f"{key} = {json.dumps(value)}\n" for key, value in table.items() if not isinstance(value, dict)]
    tables = [
        _toml(value, (*path, key if key.isidentifier() else json.dumps(key)))
        for key, value in table.items()
        if isinstance(value, dict)
    ]
    heading = f"\n[{'.'.join(path)}]\n" if path and values else ""
    return "".join([heading, *values, *tables])


class Switchboard(Model):
    """A daemon has one model address for all its threads. This passes each request to its window's model."""

    def __init__(self):
        super().__init__()
        self.windows = []
        self.fallback = None  # for a thread that no window has shown, such as one of `codex exec`

    def answer(self, request):
        turn = json.loads(request.body["client_metadata"]["x-codex-turn-metadata"])
        if turn.get("thread_source") == "thread_title":  # It quotes the first prompt, and offers tools.
            return say("Title")
        model = self._model_of(turn["session_id"])  # A subagent has its parent's.
        return model.answer(request) if model else say("ok")

    def _model_of(self, thread):
        newest_first = self.windows[::-1]
        known = (window for window in newest_first if thread in window.threads)
        showing = (window for window in newest_first if window.status()[1] == thread)
        window = next(known, None) or next(showing, None)
        return window.model if window else self.fallback


class Cli(Window):
    RESUME = "resume"
    STATUS = re.compile(r"^ +(\w+) · ([0-9a-f-]{36})\b", re.MULTILINE)
    REVIEW = "Hooks need review"

    def __init__(self, host, model, terminal, trust):
        super().__init__(host, model, terminal)
        self.trust = trust
        self.threads = set()  # all that it has shown, since a thread outlives its window

    def launch(self, *args, **options):
        super().launch(*args, **options)
        self.terminal.wait(lambda: self.REVIEW in self.screen() or self.status()[1], "Codex to open")
        if self.REVIEW in self.screen():
            self.terminal.press(*["Down"] * (1 if self.trust else 2))
            self.shows("\u203a 2. Trust all" if self.trust else "\u203a 3. Continue")
            self.terminal.press("Enter")

    def status(self):
        """The state and the thread in the status line. Both are None while a dialog hides it."""
        state, thread = (self.STATUS.findall(self.screen()) or [(None, None)])[-1]
        if thread:
            self.threads.add(thread)
        return state, thread

    def is_idle(self):
        return self.status()[0] == "Ready"

    def conversation(self):
        """What hooks call `session_id`."""
        return self.terminal.wait(lambda: self.status()[1], "the status line")

    def new(self):
        old, question = self.conversation(), "Where should the new conversation run?"
        self.type(self.NEW)
        self.terminal.wait(lambda: question in self.screen() or self.status()[1] not in (old, None), "/new")
        if question in self.screen():  # It is asked in a git checkout.
            self.terminal.press("Enter")
        self.terminal.wait(lambda: self.is_idle() and self.status()[1] != old, "a new conversation")

    def compact(self):
        self._ask("/compact", "Context compacted")
        self.wait_until_idle()

    def shell(self, command):
        return _script("exec_command", {"cmd": command, "login": False, "yield_time_ms": 30_000})

    def read(self, path):
        return self.shell(f"sed -n '1,200p' {path}")

    def write(self, path, content):
        """A patch cannot leave out the last newline."""
        lines = ["*** Begin Patch", f"*** Add File: {path}", *(f"+{line}" for line in content.splitlines())]
        return _script("apply_patch", "\n".join([*lines, "*** End Patch"]))

    def tool(self, name, /, **arguments):
        return _script(f"mcp__tenfour__{name}", arguments)


def _script(tool, argument):
    """This model calls its tools from JavaScript. The first line keeps a slow one in the foreground."""
    source = f"""// @exec: {{"yield_time_ms": 120000}}
const result = await tools.{tool}({json.dumps(argument)});
text(result.output ?? result.content?.map(part => part.text).join("\\n") ?? result);"""
    return call("functions.exec", input=source)


Codex.WINDOW = Cli
DRIVER = Codex
