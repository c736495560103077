"""Three ways to send and receive the same mail. Each is one agent in the home that it is given.

A command is run afresh for each send and each read, and a read counts from its first line of output.
"""

import json
import os
import subprocess
import sys
from pathlib import Path
from time import monotonic

import tenfour
from benchmarks.floors import BODY
from benchmarks.table import PYTHON

EVERYONE = "everyone"
PATIENCE = "120"


class Library:
    called = PYTHON

    def __init__(self, home, name):
        self._me = tenfour.connect(name, home=home)
        self._me.join(EVERYONE)

    def send(self, to):
        self._me.send(to, BODY)

    def receive(self):
        """Waits for mail. Returns when it came, by a clock that all processes share, and its bodies."""
        bodies = [message.body for message in self._me.read(wait=True, timeout=PATIENCE)]
        return monotonic(), bodies


class _Program:
    def run(self, *words):
        subprocess.run(self.command(*words), input=b"", capture_output=True, check=True, env=self.environment)

    def listen(self):
        command = self.command(*self.listening)
        return subprocess.Popen(
            command,
            stdout=subprocess.PIPE,
            stdin=subprocess.DEVNULL,
            stderr=subprocess.DEVNULL,
            env=self.environment,
        )

    def receive(self):
        with self.listen() as listener:
            first = listener.stdout.readline()
            came = monotonic()  # Its exit is not waited for.
            return came, self.bodies(first + listener.stdout.read())


class Command(_Program):
    called = "Tenfour, CLI"
    listening = ("read", "--timeout", PATIENCE, "--json")

    def __init__(self, home, name):
        self.environment = os.environ | {"TENFOUR_HOME": str(home), "TENFOUR_AS": name}
        self.run("join", EVERYONE)

    def command(self, *words):
        return [Path(sys.executable).with_name("tenfour"), *words]

    def send(self, to):
        self.run("send", to, BODY)

    def bodies(self, output):
        return [message["body"] for message in json.loads(output)]


class Hcom(_Program):
    called = "hcom, CLI"

    def __init__(self, home, name):
        no_update_check = Path(home, ".tmp/flags/update_check")
        no_update_check.parent.mkdir(parents=True, exist_ok=True)
        no_update_check.touch()
        self.environment = os.environ | {"HCOM_DIR": str(home), "HCOM_RELAY_ENABLED": "0"}
        self._name = name
        self.listening = ("listen", PATIENCE, "--name", name, "--json")
        self.run("start", "--as", name)

    def command(self, *words):
        return [Path(__file__).parents[1] / ".hosts/hcom/bin/hcom", *words]

    def send(self, to):
        self.run("send", *([] if to == EVERYONE else [f"@{to}"]), "--name", self._name, "--", BODY)

    def bodies(self, output):
        return [json.loads(line)["text"] for line in output.splitlines()]


CONTESTANTS = (Library, Command, Hcom)
