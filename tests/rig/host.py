"""What all real hosts have in common: a sealed home, and a window that a person types into."""

import os
import re
import shlex
import subprocess
import tempfile
from contextlib import ExitStack
from typing import ClassVar

from .model import call
from .needs import need_host, need_offline
from .sealed import PATH, sealed_environment
from .terminal import Terminal

# An address on loopback that nothing can listen on.
NO_MODEL = "http://127.0.0.1:0/v1"


class Host(ExitStack):
    """A host's settings under `home`. Closing it ends every process that was started through it.

    A subclass is the host's driver. It gives `command`, `environment(model, **extra)`, `cli(model, ...)`,
    and what the contract suite reads below.
    """

    WINDOW: type["Window"]
    ABILITIES: frozenset[str]
    """Which of listed_at_launch, ends_turn, woken, subagents, shows_mail and slash_commands it has."""
    TABLE_NOTES: ClassVar = {}
    """Its cells in the hosts' table that need other words than yes or no, by their key in `host_table`."""
    UNSEEN_TOOLS = ""
    """Its tools that can write, though no hook is told where. docs/files.md names them."""
    HARMLESS_TOOLS = ""
    """Its tools that change no file of the user's. Some call other tools, and those calls are guarded."""
    UNOFFERED_TOOLS = ""
    """Its guarded tools that it offers only on another system, to another model or in another version."""
    CONFIG = None
    """The settings for a test that gives none."""
    ASKING = None
    """The settings under which it asks before running `rm`."""
    PERMISSION_PROMPT: str
    """Words that are on the screen while it asks. Enter must allow the call."""
    WRITE_REPLACES = True
    """Whether the tool behind `write` can replace a file that exists."""
    IN_EVERY_TEST = False
    """Whether it also runs in the tests of shared rules that are no part of the contract."""

    def __init__(self, home, cwd):
        super().__init__()
        need_offline()
        self.home = home
        self.cwd = cwd
        cwd.mkdir(parents=True, exist_ok=True)

    def flags(self, model):
        """The flags that choose `model`, where the environment cannot."""
        return []

    def run(self, *args, model=None, check=True, **env):
        """Run a command to its end, and return the CompletedProcess."""
        done = subprocess.run(
            [*self.command, *(self.flags(model) if model else ()), *args],
            env=self.environment(model, **env),
            cwd=self.cwd,
            stdin=subprocess.DEVNULL,
            capture_output=True,
            encoding="utf-8",
            timeout=120,
        )
        assert not (check and done.returncode), (
            f"{args} exited {done.returncode}:\n{done.stdout}{done.stderr}"
        )
        return done

    def _terminal(self, model, **env):
        return self.enter_context(Terminal(self.environment(model, **env), self.cwd))


class NpmHost(Host):
    """A host that `make hosts` installs from npm. It works in `home`/project unless it is given a `cwd`.

    `path` is a sealed PATH with the host's command and node on it.
    """

    NPM_PIN: str
    """PACKAGE@VERSION. The Makefile reads this and NPM_FLAGS, so give each as a plain string on one line."""
    NPM_FLAGS = ""
    """Flags for `npm rebuild`, which runs its installation scripts."""

    def __init__(self, name, home, cwd):
        super().__init__(home, cwd or home / "project")
        self.command = [name]
        self.path = path_with(name)
        # Hosts put sockets here. The system's folder is shared with the user's own sessions,
        # and the path of a test's folder can be too long.
        self._temporary = self.enter_context(tempfile.TemporaryDirectory(prefix=f"{name}-"))

    def _environment(self, **extra):
        ours = {"PATH": self.path, "TMPDIR": self._temporary, "XDG_RUNTIME_DIR": self._temporary}
        return sealed_environment(self.home, **ours | extra)


def path_with(*hosts):
    """The sealed PATH, with the commands of these npm hosts and the node that they run on."""
    folders = [need_host(name) / "node_modules" / ".bin" for name in hosts]
    return os.pathsep.join(map(str, [*folders, need_host("node") / "bin", PATH]))


def overlay(settings, changes):
    """`settings` with `changes` laid over them, at every depth."""
    return settings | {
        name: overlay(settings.get(name, {}), value) if isinstance(value, dict) else value
        for name, value in changes.items()
    }


class Window:
    """A host's interactive program, in a terminal that outlives it.

    A subclass gives `is_idle`, `conversation`, `compact`, and the replies `shell`, `read` and `write`.
    If its host has subagents, the reply `delegate(prompt)` starts one and waits for it.
    """

    FLAGS = ()
    RESUME = "--resume"
    NEW = "/new"

    def __init__(self, host, model, terminal):
        self.host = host
        self.model = model
        self.terminal = terminal
        self.type, self.screen, self.shows = terminal.type, terminal.screen, terminal.shows

    def start(self, *args, resume=None, **env):
        """Launch, and wait until input is taken. `env` holds for this launch only."""
        self.launch(*args, resume=resume, **env)
        self.wait_until_idle()
        self.pid = self.terminal.job()
        return self

    def launch(self, *args, resume=None, **env):
        """`start` without the wait, for a host that will open with a question."""
        variables = [f"{name}={value}" for name, value in env.items()]
        args = [*([self.RESUME, resume] if resume else []), *self.FLAGS, *args]
        self.terminal.clear()
        self.type(shlex.join(["env", *variables, *self.host.command, *self.host.flags(self.model), *args]))

    def wait_until_idle(self):
        self.terminal.wait(self.is_idle, "the host to be idle")

    def turn(self, text):
        """Type a prompt, wait for the end of its turn, and return the turn's first request."""
        earlier = len(self.model.requests)
        self.type(text)
        requests = self.terminal.wait(
            lambda: [each for each in self.model.requests[earlier:] if each.tools and text in each.latest],
            f"the model to be asked {text!r}",
        )
        self.wait_until_idle()
        return requests[0]

    def new(self):
        """Start a new conversation in the same process."""
        old = self.conversation()
        self.type(self.NEW)
        self.wait_until_idle()
        self.terminal.wait(lambda: self.conversation() != old, "a new conversation")

    def prompt_unless_woken(self):
        """Start the turn that brings an idle session its mail, if mail cannot start one."""
        if "woken" not in self.host.ABILITIES:
            self.type("anything new?")

    def interrupt(self):
        self.terminal.press("Escape")
        self.wait_until_idle()

    def quit(self):
        self.type("/quit")
        self.terminal.wait(lambda: not self.terminal.job(), "the host to exit")

    def kill(self):
        self.terminal.kill_job()

    def tool(self, name, /, **arguments):
        """The model's reply that calls one of Tenfour's tools."""
        return call(name, **arguments)

    def _ask(self, command, pattern):
        """Type a command, wait until `pattern` is shown once more than before, and return that match."""
        earlier = len(re.findall(pattern, self.screen()))
        self.type(command)
        return self.terminal.wait(lambda: re.findall(pattern, self.screen())[earlier:], repr(pattern))[-1]
