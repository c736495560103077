"""What the guard adds to a shell command in a large repository, alone and beside a peer."""

import json
import os
import subprocess
from itertools import count
from statistics import median

import tenfour
from benchmarks.floors import bare_start, timed
from benchmarks.table import ms, ratio
from tenfour.guards import guard
from tenfour.hosts.setup.command_lines import hook_command

FOLDERS = 1_000
FILES_IN_FOLDER = 100
HELD_FOLDERS = 10
ROUNDS = 60


def create_repository(root):
    """Commit 100,000 files, of which 1,000 are beneath `held`."""
    for number in range(FOLDERS):
        folder = root / ("held" if number < HELD_FOLDERS else "free") / str(number)
        folder.mkdir(parents=True)
        for name in range(FILES_IN_FOLDER):
            (folder / f"{name}.py").write_text(f"value = {number if number < HELD_FOLDERS else 0}.{name}\n")
    git = ["git", "-C", root, "-c", "user.name=Timer", "-c", "user.email=timer@example.com"]
    for words in (["init"], ["add", "--all"], ["commit", "--message", "Add files"]):
        subprocess.run([*git, *words], check=True, capture_output=True)


def commands(folder):
    root = folder.resolve() / "repository"
    create_repository(root)
    os.environ.update(TENFOUR_HOME=str(folder / "home"), CLAUDE_PID=str(os.getpid()))
    ids = count()

    def hook(name, **fields):
        event = json.dumps({"hook_event_name": name, "session_id": "timed", "cwd": str(root), **fields})
        words = ["sh", "-c", hook_command("claude")]
        return subprocess.run(words, input=event.encode(), capture_output=True, check=True).stdout

    def call(tool, action=lambda: None):
        """Run both hooks of one tool call, and return what the model is told."""
        fields = {"tool_name": tool, "tool_use_id": str(next(ids))}
        assert hook("PreToolUse", tool_input={"command": "make test"}, **fields) == b""
        action()
        return hook("PostToolBatch", tool_calls=[fields])

    def measure(action=lambda: None):
        """Return the times of a command's hooks, of an unguarded tool's, and of an interpreter's start."""
        call("Bash")
        rounds = []
        for _ in range(ROUNDS):
            rounds.append((timed(call, "Bash", action), timed(call, "WebSearch"), timed(bare_start)))
        return map(median, zip(*rounds, strict=True))

    hook("UserPromptSubmit", prompt="work")
    alone, unguarded, _ = measure()
    yield ms("A command's two hooks, 100,000 files", "no peer", alone)
    yield ms("An unguarded tool's two hooks", "no peer", unguarded)
    yield ratio("a command's hooks with no peer to an unguarded tool's", alone / unguarded, at_most=1.25)

    held = sorted((root / "held").rglob("*.py"))
    with tenfour.connect("peer") as peer:
        caller = peer._caller.with_session()

        def write_new_file():
            (root / f"new{next(ids)}.py").write_text("value = 1\n")

        cases = (
            ("as one folder", [root / "held"], False, write_new_file),
            ("one by one", held, False, write_new_file),
            ("and runs a command", [root / "held"], True, lambda: None),
            ("and runs a command, while ours writes", [root / "held"], True, write_new_file),
        )
        for how, paths, is_running, action in cases:
            peer.reserve(paths)
            if is_running:
                peer.read()  # Unread notices of the overwrites above would stop its command.
                assert not guard.before(caller, how, [], is_shell=True, folder=str(root), command="make")
            shared, unguarded_now, bare = measure(action)
            assert held[0].name.encode() in call("Bash", lambda how=how: held[0].write_text(how))  # It works.
            guard.end_turn(caller)
            peer.release()
            # Each is taken against the unguarded tool of its own rounds, in case the machine's speed drifts.
            added = (shared - unguarded_now) - (alone - unguarded)
            yield ms("A command's two hooks, 100,000 files", f"a peer holds 1,000, {how}", shared)
            # To copy a new file before the peer's command can reach it, the hook has to ask git about it.
            target = None if is_running and action is write_new_file else 1
            yield ratio(f"what a peer's files add ({how}) to the interpreter", added / bare, at_most=target)
    hook("SessionEnd")
