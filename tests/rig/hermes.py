"""A real Hermes Agent in a sealed home, and a driver for each way that people run it."""

import itertools
import json
import os
import re
import subprocess
import threading
import time
import uuid
from pathlib import Path
from typing import ClassVar

from .host import NO_MODEL, Host, Window
from .irc import BOT, CHANNEL, USER, Irc
from .model import call
from .needs import need_host, need_program
from .sealed import HERMES_HOME, sealed_environment
from .terminal import Family
from .waiting import eventually

# The virtual environment of a Hermes to test in place of the pinned one. It is read on import, since each
# test clears the environment.
OTHER_HERMES = os.environ.get("TEST_HERMES") and Path(os.environ["TEST_HERMES"]).absolute()

VERSION = "0.19.0"
SESSION_ID = r"Session ID: (\w+)\s"

CONFIG = {
    # The address comes from each process's environment, so that processes can share a home but not a model.
    "model": {
        "provider": "custom",
        "default": "scripted",
        "base_url": "${CUSTOM_BASE_URL}",
        "api_key": "dummy",
        "context_length": 200_000,
    },
    "approvals": {"mode": "off", "destructive_slash_confirm": False},
    "onboarding": {"profile_build": "off"},
    # These dial out.
    "updates": {"check": False},
    "telemetry": {"shared_metrics": {"enabled": False, "send": False, "offer_version": 2}},
    "model_catalog": {"enabled": False},
    "security": {"tirith_enabled": False, "allow_lazy_installs": False},
    # These call the model unasked.
    "auxiliary": {"title_generation": {"enabled": False}},
    "curator": {"enabled": False},
    "kanban": {"auto_decompose": False},
    "memory": {"nudge_interval": 0},
    "skills": {"creation_nudge_interval": 0},
}

# /compress spares both ends of a conversation. With this, three turns leave a middle to summarise.
EAGER_COMPRESSION = {"compression": {"protect_first_n": 0, "protect_last_n": 1}}


class Hermes(Host):
    """A Hermes home under `home`. Closing it ends every process that was started through it.

    `config` is laid over CONFIG section by section. Each driver takes extra variables as keywords.
    """

    ABILITIES = frozenset(
        ["listed_at_launch", "woken", "shows_mail", "ends_turn", "subagents", "slash_commands"]
    )
    TABLE_NOTES: ClassVar = {"version": "0.19.0, 0.22"}
    UNSEEN_TOOLS = "cronjob skill_manage"
    HARMLESS_TOOLS = """
        browser_back browser_click browser_console browser_get_images browser_navigate browser_press
        browser_scroll browser_snapshot browser_type browser_vision clarify delegate_task memory read_file
        search_files session_search skill_view skills_list todo vision_analyze"""
    UNOFFERED_TOOLS = "process_manage"
    CONFIG = EAGER_COMPRESSION
    ASKING: ClassVar = {"approvals": {"mode": "manual"}}
    PERMISSION_PROMPT = "recursive delete"
    IN_EVERY_TEST = True

    def __init__(self, home, *, profile=None, config=None, cwd=None):
        super().__init__(home, cwd or home)
        self.programs = (OTHER_HERMES or need_host("hermes")) / "bin"
        self.folder = home / (HERMES_HOME if OTHER_HERMES else ".hermes")
        self.command = [str(self.programs / "hermes")]
        if profile:
            self.folder = self.folder / "profiles" / profile
            self.command += ["-p", profile]
        _furnish(self.folder, config or {})

    def environment(self, model=None, **extra):
        return sealed_environment(self.home, CUSTOM_BASE_URL=model.url if model else NO_MODEL, **extra)

    @property
    def packages(self):
        """The folder that an install from source would export in PYTHONPATH."""
        return str(next(self.programs.parent.glob("lib/python3.*/site-packages")))

    def cli(self, model, *args, resume=None, **env):
        return Cli(self, model, self._terminal(model, **env)).start(*args, resume=resume)

    def tui(self, model, *args, resume=None, **env):
        tui = {
            "HERMES_NODE": need_program("node"),  # Naming it keeps its neighbours off PATH.
            "HERMES_SKIP_NODE_BOOTSTRAP": "1",  # Otherwise a missing npm starts a download.
            "HERMES_TUI_NO_CONFIRM": "1",  # The TUI does not read `destructive_slash_confirm`.
        }
        return Tui(self, model, self._terminal(model, **tui | env)).start(*args, resume=resume)

    def desktop(self, model, **env):
        return Desktop(self, model, env)

    def dashboard(self, **env):
        return Dashboard(self, env)

    def gateway(self, model, **env):
        return Gateway(self, model, env).start()


def _furnish(folder, config):
    settings = CONFIG | {
        name: CONFIG.get(name, {}) | section if isinstance(section, dict) else section
        for name, section in config.items()
    }
    files = {
        "config.yaml": settings,
        # Three look-ups have no switch. A fresh cache is what stops them.
        ".update_check": {"ts": time.time(), "behind": 0, "rev": None, "ver": VERSION},
        "models_dev_cache.json": {"none": {"models": {}}},
        "cache/openrouter_model_metadata.json": {"none": {}},
    }
    for name, content in files.items():
        (folder / name).parent.mkdir(parents=True, exist_ok=True)
        (folder / name).write_text(json.dumps(content, indent=2))  # JSON is YAML too.


class Cli(Window):
    """The classic CLI."""

    # The prompt, with at most a profile's name before it. During a turn a symbol stands there.
    IDLE = re.compile(r"^([\w-]+ )?\u276f.*\n─+\Z", re.MULTILINE)

    def is_idle(self):
        return self.IDLE.search(self.screen())

    def conversation(self):
        """What hooks call `session_id`. It is asked for by typing /status, so Hermes must be idle."""
        return self._ask("/status", SESSION_ID)

    def compact(self):
        """It needs EAGER_COMPRESSION, and three turns."""
        self._ask("/compress", "Compressed:")
        self.wait_until_idle()

    def interrupt(self):
        self.terminal.press("C-c")
        self.wait_until_idle()

    def shell(self, command):
        return call("terminal", command=command)

    def read(self, path):
        return call("read_file", path=path)

    def write(self, path, content):
        return call("write_file", path=str(path), content=content)


class Tui(Cli):
    """The TUI. `pid` is its launcher's; node and the backend are in the same process group."""

    FLAGS = ("--tui",)
    IDLE = re.compile(r"─ ready │")

    def conversation(self):
        conversation = super().conversation()
        self.terminal.press("q")  # The status is in a pager.
        self.terminal.wait(lambda: not re.search(SESSION_ID, self.screen()), "the status to close")
        return conversation


class Service:
    """A Hermes command that runs in the background until it is stopped."""

    def __init__(self, hermes, args, environment):
        self._log = hermes.folder / f"{args[0]}-{uuid.uuid4().hex[:8]}.log"
        with self._log.open("w") as log:
            self._process = subprocess.Popen(
                [*hermes.command, *args],
                env=environment,
                cwd=hermes.cwd,
                stdin=subprocess.DEVNULL,
                stdout=log,
                stderr=log,
                start_new_session=True,
            )
        self.pid = self._process.pid
        self._family = Family(self.pid)
        hermes.callback(self._process.wait)
        hermes.callback(self._family.kill)

    def output(self):
        return self._log.read_text(errors="replace")

    def wait(self, probe, what):
        """`eventually`, but it gives up at once if the process is gone."""
        __tracebackhide__ = True

        def explain():
            return f"waiting for {what}. Hermes printed:\n{self.output()}"

        eventually(lambda: probe() or self._process.poll() is not None, explain=explain)
        assert self._process.poll() is None, f"Hermes exited while {explain()}"
        return probe()

    def quit(self):
        self._end(self._process.terminate)

    def kill(self):
        self._end(self._process.kill)

    def _end(self, send_signal):
        self._family.note()
        send_signal()
        self._process.wait(60)


class Dashboard(Service):
    """The web dashboard, as Hermes's package has it built."""

    def __init__(self, hermes, env):
        words = ["dashboard", "--port", "0", "--no-open", "--skip-build"]
        super().__init__(hermes, words, hermes.environment(**env))
        port = self.wait(lambda: re.search(r"READY port=(\d+)\n", self.output()), "the port")[1]
        self.url = f"http://127.0.0.1:{port}"


# The standard library has no WebSocket client, so Hermes's own Python turns frames into lines.
BRIDGE = """
import sys, threading
from websockets.sync.client import connect
with connect(sys.argv[1], max_size=None) as socket:
    threading.Thread(target=lambda: [socket.send(line) for line in sys.stdin], daemon=True).start()
    for frame in socket:
        print(frame.strip(), flush=True)
"""


class Desktop(Service):
    """The desktop app's backend: `hermes serve`, spoken to in JSON-RPC over a WebSocket."""

    def __init__(self, hermes, model, env):
        environment = hermes.environment(
            model, HERMES_DESKTOP="1", HERMES_DASHBOARD_SESSION_TOKEN="dummy", **env
        )
        super().__init__(hermes, ["serve", "--host", "127.0.0.1", "--port", "0"], environment)
        port = self.wait(lambda: re.search(r"READY port=(\d+)\n", self.output()), "the port")[1]
        self.url = f"http://127.0.0.1:{port}"
        self.events = []  # {"type", "session_id", "payload"}
        self._cwd = hermes.cwd
        self._responses = {}
        self._ids = itertools.count(1)
        self._bridge = subprocess.Popen(
            [hermes.programs / "python", "-c", BRIDGE, f"ws://127.0.0.1:{port}/api/ws?token=dummy"],
            env=environment,
            stdin=subprocess.PIPE,
            stdout=subprocess.PIPE,
            stderr=subprocess.DEVNULL,
            encoding="utf-8",
        )
        reader = threading.Thread(target=self._read, daemon=True)
        reader.start()
        hermes.enter_context(self._bridge)
        hermes.callback(reader.join)
        hermes.callback(self._bridge.kill)
        self.wait(lambda: self.events, "the greeting")

    def request(self, method, **params):
        """Call any method of the backend, and return its result."""
        number = next(self._ids)
        request = {"jsonrpc": "2.0", "id": number, "method": method, "params": params}
        print(json.dumps(request), file=self._bridge.stdin, flush=True)
        response = self.wait(lambda: self._responses.get(number), f"an answer to {method}")
        assert "error" not in response, f"{method} failed: {response['error']}"
        return response["result"]

    def create(self, **params):
        """Open a session, and wait until its agent is built."""
        created = self.request("session.create", **{"source": "desktop", "cwd": str(self._cwd), **params})
        session = DesktopSession(self, created["session_id"], created["stored_session_id"])
        self.wait(lambda: session.events("session.info"), "the session's agent")
        return session

    def _read(self):
        for message in map(json.loads, self._bridge.stdout):
            if message.get("method") == "event":
                self.events.append(message["params"])
            else:
                self._responses[message.get("id")] = message


class DesktopSession:
    def __init__(self, backend, handle, conversation):
        self.backend = backend
        self.handle = handle  # what the backend's methods and events call `session_id`
        self._conversation = conversation

    def conversation(self):
        """What hooks call `session_id`."""
        return self._conversation

    def submit(self, text):
        self._request("prompt.submit", text=text)

    def slash(self, command):
        """Run a slash command, and return its output."""
        return self._request("slash.exec", command=command).get("output")

    def close(self):
        self._request("session.close")

    def events(self, kind):
        """The payloads of this session's events of one kind."""
        mine = (event for event in self.backend.events if event.get("session_id") == self.handle)
        return [event.get("payload", {}) for event in mine if event["type"] == kind]

    def replied(self, text):
        """Wait for a turn that ends in a reply which has `text`."""
        self.backend.wait(
            lambda: any(text in end.get("text", "") for end in self.events("message.complete")), repr(text)
        )

    def _request(self, method, **params):
        return self.backend.request(method, session_id=self.handle, **params)


class Gateway:
    """The messaging gateway, as a bot in an IRC channel that outlives it."""

    def __init__(self, hermes, model, env):
        self.hermes = hermes
        self.irc = hermes.enter_context(Irc())
        self.say, self.heard, self.replies = self.irc.say, self.irc.heard, self.irc.replies
        irc = {
            "IRC_SERVER": "127.0.0.1",
            "IRC_PORT": str(self.irc.port),
            "IRC_USE_TLS": "false",
            "IRC_NICKNAME": BOT,
            "IRC_CHANNEL": CHANNEL,
            "IRC_HOME_CHANNEL": CHANNEL,  # Otherwise each conversation opens with a request to set one.
            "IRC_ALLOWED_USERS": USER,
        }
        self._environment = hermes.environment(model, **irc | env)

    def start(self, **env):
        """`env` holds for this start only."""
        eventually(lambda: not self.irc.bot, explain="the last gateway is still in the channel")
        service = Service(self.hermes, ["gateway", "run"], self._environment | env)
        self.pid, self.output, self.quit, self.kill = service.pid, service.output, service.quit, service.kill
        service.wait(lambda: self.irc.bot, "the bot to join")
        return self


Hermes.WINDOW = Cli
DRIVER = Hermes
