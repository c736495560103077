"""The whole command that a host runs after a tool, when no mail is waiting, beside `python -c pass`."""

import json
import os
import subprocess
import sys
from statistics import median

import tenfour
from benchmarks.round_trip import timed
from tenfour.hosts.setup.files import hook_command

ROUNDS = 200
TARGET = 2


def measure(folder):
    os.environ["TENFOUR_HOME"] = str(folder)

    def hook(name, **fields):
        event = json.dumps({"hook_event_name": name, "session_id": "timed", "cwd": str(folder), **fields})
        command = ["sh", "-c", hook_command("claude")]
        return subprocess.run(command, input=event.encode(), capture_output=True, check=True).stdout

    def idle():
        return hook("PostToolBatch", tool_calls=[{"tool_name": "Read", "tool_use_id": "1"}])

    def bare():
        subprocess.run([sys.executable, "-c", "pass"], input=b"", capture_output=True, check=True)

    hook("UserPromptSubmit", prompt="work")
    assert idle() == b""
    hooks, bares = zip(*((timed(idle), timed(bare)) for _ in range(ROUNDS)), strict=True)
    with tenfour.connect("sender") as sender:  # It was a working hook that was timed.
        sender.send(next(agent.name for agent in sender.who() if agent.host == "claude"), "some mail")
    assert b"some mail" in idle()
    hook("SessionEnd")
    figures = {"A hook with nothing to do": median(hooks), "A bare interpreter's start": median(bares)}
    return figures, median(hooks) / median(bares), TARGET
