"""A real terminal with a shell in it: one tmux pane, on a server of its own."""

import os
import signal
import subprocess
import tempfile
import time
from contextlib import suppress

from .needs import need_program
from .waiting import eventually

PROMPT = "shell$"


class Terminal:
    def __init__(self, environment, cwd):
        self._program = need_program("tmux")
        self._environment = {**environment, "PS1": f"{PROMPT} ", "HISTFILE": ""}
        self._cwd = cwd

    def __enter__(self):
        shell = [need_program("bash"), "--norc", "--noprofile"]
        # Not under the test's folder, whose path can be too long for a socket.
        self._folder = tempfile.TemporaryDirectory(prefix="tmux-")
        pids = self._tmux("new-session", "-dP", "-F", "#{pid} #{pane_pid}", "-x", "200", "-y", "100", *shell)
        server, self.shell_pid = map(int, pids.split())
        self._family = Family(server)
        self.shows(PROMPT)
        return self

    def __exit__(self, *_):
        self._family.kill()
        self._folder.cleanup()

    def type(self, line):
        self.write(line)
        time.sleep(0.3)  # Full-screen programs take an Enter that comes with the text for part of a paste.
        self.press("Enter")

    def write(self, text):
        """Type without pressing Enter."""
        self._tmux("send-keys", "-H", *(f"{byte:x}" for byte in text.encode()))

    def press(self, *keys):
        """Press keys by their tmux names, such as Enter, Escape or C-c."""
        self._family.note()  # The key may end a program, whose children are then no longer ours to find.
        self._tmux("send-keys", *keys)

    def screen(self):
        """Everything shown so far, with wrapped lines joined."""
        lines = self._tmux("capture-pane", "-p", "-J", "-S", "-").splitlines()
        return "\n".join(line.rstrip() for line in lines).rstrip()

    def title(self):
        return self._tmux("display-message", "-p", "#{pane_title}")

    def shows(self, text, timeout=60):
        __tracebackhide__ = True
        self.wait(lambda: text in self.screen(), repr(text), timeout)

    def wait(self, probe, what, timeout=60):
        """`eventually`, with the screen in the failure."""
        __tracebackhide__ = True
        return eventually(probe, timeout, lambda: f"waiting for {what}. The screen:\n{self.screen()}")

    def clear(self):
        """At the shell: drop what was shown, and the modes that a killed program left on."""
        self.press("C-u")
        self.type(r"stty sane; printf '\033[?1049l\033c\033[3J'")
        self.wait(lambda: self.screen().strip() == PROMPT, "an empty screen")

    def job(self):
        """The pid of the program in the foreground, or None at the shell."""
        group = int(_ps("-o", "tpgid=", "-p", str(self.shell_pid)))
        return None if group == self.shell_pid else group

    def kill_job(self):
        """SIGKILL the foreground program. What it detached lives on until the terminal closes."""
        self._family.note()
        os.killpg(self.job(), signal.SIGKILL)
        self.wait(lambda: not self.job(), "the shell")

    def _tmux(self, *args):
        command = [self._program, "-u", "-f", os.devnull, "-S", f"{self._folder.name}/socket", *args]
        return subprocess.check_output(command, env=self._environment, cwd=self._cwd, encoding="utf-8")


class Family:
    """A process and its descendants. Each is known by pid and start time, since pids are reused."""

    def __init__(self, pid):
        self._members = {process for process in _parents() if process[0] == pid}

    def note(self):
        """Take in new descendants, and return the pids of all who are alive."""
        parents = _parents()
        self._members &= parents.keys()
        while True:
            pids = {pid for pid, _ in self._members}
            children = {process for process, parent in parents.items() if parent in pids} - self._members
            if not children:
                return pids
            self._members |= children

    def kill(self):
        for pid in self.note():
            with suppress(ProcessLookupError):
                os.kill(pid, signal.SIGKILL)


def _parents():
    rows = (line.split(None, 2) for line in _ps("-A", "-o", "pid=,ppid=,lstart=").splitlines())
    return {(int(pid), started): int(parent) for pid, parent, started in rows}


def _ps(*args):
    return subprocess.check_output([need_program("ps"), *args], env={}, text=True)
