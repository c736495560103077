"""What each session of a host pays for Tenfour: the wait for its tools, and memory while it is idle.

This process plays the host. It runs the commands that `tenfour setup` writes, with a host's events.
"""

import json
import os
import subprocess
from contextlib import ExitStack
from pathlib import Path
from statistics import median
from time import perf_counter, sleep

import psutil

import tenfour
from benchmarks.floors import bare_start, timed
from benchmarks.table import Figure, ms, ratio
from tenfour.hosts.setup.command_lines import COMMAND, hook_command

ROUNDS = 30
TURNS = 50
HOSTS = ("claude", "codex")
HELLO = {"protocolVersion": "2025-11-25", "capabilities": {}, "clientInfo": {"name": "bench", "version": "1"}}


class Session(ExitStack):
    """One session, from the start of `tenfour mcp` to its list of tools. A `host` of None is any client."""

    def __init__(self, host):
        super().__init__()
        self.host = host
        self.words = ["mcp", "--host", host] if host else ["mcp"]
        self.called = " ".join(["tenfour", *self.words])
        self.callback(self._end_hook_server)
        began = perf_counter()
        self.server = self.enter_context(
            subprocess.Popen([*COMMAND, *self.words], stdin=subprocess.PIPE, stdout=subprocess.PIPE)
        )
        self.ask("initialize", HELLO)
        assert self.ask("tools/list", {})["tools"]
        self.seconds_to_tools = perf_counter() - began

    def ask(self, method, params):
        request = {"jsonrpc": "2.0", "id": 1, "method": method, "params": params}
        self.server.stdin.write(f"{json.dumps(request)}\n".encode())
        self.server.stdin.flush()
        return json.loads(self.server.stdout.readline())["result"]

    def tool(self, name, /, **arguments):
        result = self.ask("tools/call", {"name": name, "arguments": arguments, "_meta": {"threadId": "one"}})
        assert not result["isError"], result
        return result["content"][0]["text"]

    def hook(self, name, **fields):
        event = json.dumps({"hook_event_name": name, "session_id": "one", "cwd": os.getcwd(), **fields})
        command = ["sh", "-c", hook_command(self.host)]
        return subprocess.run(command, input=event, capture_output=True, text=True, check=True).stdout

    def shell(self, command):
        """Run a command between its two hooks, and return whether the guard let it run."""
        call = {"tool_name": "Bash", "tool_use_id": os.urandom(8).hex(), "tool_input": {"command": command}}
        if '"deny"' in self.hook("PreToolUse", **call):
            return False
        subprocess.run(command, shell=True, check=True, capture_output=True)
        self.hook("PostToolUse", **call)
        return True

    def processes(self):
        """Return each process that Tenfour has left running in this home."""
        home = os.environ["TENFOUR_HOME"]
        return [
            each
            for each in psutil.process_iter(["environ"])
            if (each.info["environ"] or {}).get("TENFOUR_HOME") == home and each.pid != os.getpid()
        ]

    def _end_hook_server(self):
        for process in self.processes():
            process.kill()
            while process.is_running() and self.processes():
                sleep(0.01)


def megabytes(*processes):
    return sum(process.memory_info().rss for process in processes) / 1e6


def enter_project(folder):
    """Make a repository and a home in the folder, and have Claude Code's variables."""
    (folder / "project").mkdir(parents=True)
    os.chdir(folder / "project")
    os.environ.update(TENFOUR_HOME=str(folder / "home"), CLAUDE_CODE_SESSION_ID="one")
    for number in range(200):
        Path(f"file{number}.py").write_text(f"print({number})\n" * 100)
    commit = "git -c user.name=Bench -c user.email=bench@localhost commit -qm First"
    subprocess.run(f"git init -q && git add . && {commit}", shell=True, check=True)


def tool_list(folder):
    """Each round is a session's first start: no hook server is running, so `tenfour mcp` starts one."""
    enter_project(folder)
    tenfour.connect("peer").close()
    for host in (*HOSTS, None):
        ours, bare = [], []
        for _ in range(ROUNDS):
            with Session(host) as session:
                ours.append(session.seconds_to_tools)
            bare.append(timed(bare_start))
        yield ms("From start to the list of tools", session.called, median(ours))
        yield ratio("to a bare interpreter", median(ours) / median(bare), at_most=8)


def work(session, peer):
    """Take turns in which mail comes and goes, and commands are guarded in a checkout that a peer shares."""
    peer.reserve("file0.py")
    for turn in range(TURNS):
        peer.send("worker", "Is it done?")
        if session.host:
            assert "Is it done?" in session.hook("UserPromptSubmit", prompt="Go on.")
            assert not session.shell("rm file0.py")
            assert session.shell(f"echo 'print()' >> file{turn + 1}.py && git status")
        else:
            assert "Is it done?" in session.tool("peer_read_inbox")
        session.tool("peer_list_agents")
        session.tool("peer_project")
        session.tool("peer_reserve", paths=[f"file{turn + 1}.py"])
        session.tool("peer_send_message", target="peer", message="Nearly.")
        session.tool("peer_reserve", action="release")
        if session.host:
            session.hook("Stop")


def idle_session(folder):
    """With no host there is no hook server, so the MCP server becomes the whole session as it is used."""
    for host in (*HOSTS, None):
        enter_project(folder / (host or "client"))
        with Session(host) as session:
            server = psutil.Process(session.server.pid)
            yield Figure(
                "The MCP server, once it has listed its tools", session.called, megabytes(server), "MB", 25
            )
            session.tool("peer_profile", name="worker")  # It is first in the home, so pruning falls to it.
            with tenfour.connect("peer") as peer:
                work(session, peer)
            if host:
                yield Figure(f"  after {TURNS} turns", "", megabytes(server), "MB", 25)
            whole = megabytes(*session.processes())
            yield Figure(f"  all of the session's processes, after {TURNS} turns", "", whole, "MB", 45)
