"""Clients of a real `tenfour serve --stdio`."""

import itertools
import json
import os
import subprocess
import threading
import uuid
from functools import partial
from pathlib import Path

from .waiting import eventually


class WireError(Exception):
    pass


class Wire:
    def __init__(self, run, *words, **options):
        self.process = run.start("serve", "--stdio", *words, **options)
        self.received = []
        self._arrival = threading.Condition()
        self._ids = itertools.count(1)
        reader = threading.Thread(target=self._read, daemon=True)
        reader.start()
        run.callback(reader.join)
        run.callback(self.process.kill)

    def _read(self):
        for line in self.process.stdout:
            with self._arrival:
                self.received.append(json.loads(line))
                self._arrival.notify_all()

    def write(self, line):
        print(line, file=self.process.stdin, flush=True)

    def begin(self, method, /, **params):
        number = next(self._ids)
        self.write(json.dumps({"jsonrpc": "2.0", "id": number, "method": method, "params": params}))
        return number

    def reply(self, number):
        def find():
            return next((message for message in self.received if message.get("id", "") == number), None)

        with self._arrival:  # Polling would put a pause between two hooks, which a host does not.
            reply = self._arrival.wait_for(find, timeout=60)
        assert reply, f"No reply to call {number} in 60 s."
        return reply

    def call(self, method, /, **params):
        reply = self.reply(self.begin(method, **params))
        if "error" in reply:
            raise WireError(reply["error"]["message"])
        return reply["result"]


class Plugin(Wire):
    """Speaks the `host.*` methods, as the plugin inside a host does."""

    def __init__(self, run, **env):
        super().__init__(run, **{"TENFOUR_WAKE_SETTLE": "0"} | env)
        self.token = uuid.uuid4().hex
        self.folder = os.getcwd()
        self.call("host.start", host="hermes", token=self.token)

    def open(self, name=None, **report):
        window = Window(self, **report)
        if name:
            window.command("peer-name", name)
        return window

    def kill(self):
        self.process.kill()
        self.process.wait()


class Window:
    def __init__(self, plugin, **report):
        self.plugin = plugin
        self.slot = uuid.uuid4().hex
        self._report = {
            "conversation": uuid.uuid4().hex,
            "folder": plugin.folder,
            "wakeable": True,
            "skips_approvals": False,
        }
        self.report(**report)

    def call(self, method, /, **params):
        return self.plugin.call(f"host.{method}", slot=self.slot, **params)

    def report(self, **changes):
        self._report |= changes
        self.call("report", report=self._report)

    def command(self, name, text=""):
        return self.call("command", name=name, text=text)

    @property
    def name(self):
        return self.command("peer-name").split()[2].rstrip(".")

    def tool(self, name, /, **arguments):
        return self._shown(self.call("tool", name=name, arguments=arguments))

    def collect(self, **params):
        return self._shown(self.call("collect", **params))

    def turn(self, prompt=""):
        """A whole turn. Returns what the model was given."""
        self.report(working=True)
        context = self.collect(prompt=prompt)
        self.report(working=False)
        return context

    def attempt(self, tool, action=lambda: None, /, **arguments):
        """One of the host's own tools: `action` runs unless it is blocked. Returns the reason if it is."""
        reason = self.call(
            "before_tool", call="1", tool=tool, arguments=arguments, folder=self._report["folder"]
        )
        if not reason:
            action()
            self.call("after_tool", call="1")
        return reason

    def write(self, path, text="changed\n"):
        file = Path(self._report["folder"], path)
        return self.attempt("write_file", lambda: file.write_text(text), path=str(path))

    def shell(self, command):
        run = partial(subprocess.run, ["bash", "-c", command], cwd=self._report["folder"], check=True)
        return self.attempt("terminal", run, command=command)

    def _shown(self, handover):
        self.call("settle", seen=[handover["mark"]] if handover["mark"] else [])
        return handover["text"]

    def _notified(self, method):
        notes = [m["params"] for m in self.plugin.received if m.get("method") == method]
        return [params for params in notes if params["slot"] == self.slot]

    @property
    def wakes(self):
        return len(self._notified("host.wake"))

    def woken(self, times):
        eventually(lambda: self.wakes >= times)
        assert self.wakes == times

    def told(self, words):
        return eventually(
            lambda: [note["text"] for note in self._notified("host.tell") if words in note["text"]]
        )
