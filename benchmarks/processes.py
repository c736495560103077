"""What a whole process costs: to start, and to leave waiting."""

import json
import os
import subprocess
import sys
from contextlib import ExitStack
from pathlib import Path
from statistics import median
from time import sleep

import psutil

import tenfour
from benchmarks.contestants import Command, Hcom
from benchmarks.floors import bare_start, timed
from benchmarks.table import PYTHON, Figure, ms, ratio
from tenfour.hosts.setup.command_lines import RELAY_FLAGS, hook_command

ROUNDS = 100
IDLE_SECONDS = 30
LIBRARIES = (
    "import gc; gc.disable(); import apsw, datetime, json, pathlib, re, threading, typing; gc.freeze()"
)
WAITER = "import tenfour; tenfour.connect('library').read(wait=True)"


def in_turn(*actions):
    return map(median, zip(*([timed(action) for action in actions] for _ in range(ROUNDS)), strict=True))


def import_libraries():
    """Start an interpreter that only imports what a send needs from outside Tenfour."""
    subprocess.run([sys.executable, "-c", LIBRARIES], input=b"", capture_output=True, check=True)


def send(folder):
    ours, theirs = (each(folder / each.__name__, "sender") for each in (Command, Hcom))
    for each in (Command, Hcom):
        each(folder / each.__name__, "reader")
    command, hcom, bare, libraries = in_turn(
        lambda: ours.send("reader"), lambda: theirs.send("reader"), bare_start, import_libraries
    )
    yield ms("One send, the whole process", Command.called, command)
    yield ms("One send, the whole process", Hcom.called, hcom)
    yield ms("A bare interpreter's start", "python -c pass", bare)
    yield ratio("CLI to the interpreter", command / bare, at_most=3.5)
    yield ratio("its libraries alone to the interpreter", libraries / bare)
    yield ratio("CLI to hcom", command / hcom)


def idle_hook(folder):
    os.environ.update(TENFOUR_HOME=str(folder), CLAUDE_PID=str(os.getpid()))

    def hook(name, **fields):
        event = json.dumps({"hook_event_name": name, "session_id": "timed", "cwd": str(folder), **fields})
        command = ["sh", "-c", hook_command("claude")]
        return subprocess.run(command, input=event.encode(), capture_output=True, check=True).stdout

    def idle():
        return hook("PostToolBatch", tool_calls=[{"tool_name": "Read", "tool_use_id": "1"}])

    hook("UserPromptSubmit", prompt="work")
    assert idle() == b""
    hooked, bare = in_turn(idle, lambda: bare_start(*RELAY_FLAGS.split()))
    with tenfour.connect("sender") as sender:  # It was a working hook that was timed.
        sender.send(next(agent.name for agent in sender.who() if agent.host == "claude"), "some mail")
    assert b"some mail" in idle()
    hook("SessionEnd")
    yield ms("A hook with nothing to do", "Claude Code's hook command", hooked)
    yield ms("A bare interpreter's start", f"python {RELAY_FLAGS} -c pass", bare)
    yield ratio("hook to the interpreter", hooked / bare, at_most=2)


def busy_seconds(process):
    """From the scheduler, since the usual counters move in steps of 10 ms."""
    threads = Path(f"/proc/{process.pid}/task").glob("*/schedstat")
    return sum(int(thread.read_text().split()[0]) for thread in threads) / 1e9


def idle_waiter(folder):
    os.environ["TENFOUR_HOME"] = str(folder / "home")
    command = Command(folder / "home", "command")
    with ExitStack() as stack:
        waiters = {
            PYTHON: subprocess.Popen([sys.executable, "-c", WAITER]),
            Command.called: command.listen(),
            Hcom.called: Hcom(folder / "hcom", "waiter").listen(),
            "tenfour serve --stdio": subprocess.Popen(
                command.command("serve", "--stdio"), stdin=subprocess.PIPE
            ),
            "tenfour mcp": subprocess.Popen(command.command("mcp"), stdin=subprocess.PIPE),
        }
        for waiter in waiters.values():
            stack.enter_context(waiter)
            stack.callback(waiter.kill)
        sleep(5)
        before = {called: busy_seconds(waiter) for called, waiter in waiters.items()}
        sleep(IDLE_SECONDS)
        for called, waiter in waiters.items():
            assert waiter.poll() is None
            memory, share = (25, 0.05) if called in (PYTHON, Command.called) else (None, None)
            what = "An idle server" if called.startswith("tenfour") else "An idle waiter"
            resident = psutil.Process(waiter.pid).memory_info().rss / 1e6
            busy = 100 * (busy_seconds(waiter) - before[called]) / IDLE_SECONDS
            yield Figure(f"{what}, memory", called, resident, "MB", memory)
            yield Figure(f"{what}, processor", called, busy, "% of one", share)
