"""In a large checkout, a script's work is copied before its hook returns, without searching every file."""

import subprocess
import sys
from pathlib import Path

import pytest

import tenfour
from tenfour.core.files import observed_calls
from tenfour.guards import guard, ownership
from tenfour.guards.effects import FileWrite
from tenfour.guards.observing import observer, recent_writes

WORK = "the owner's work\n"


@pytest.fixture
def searches(shop, monkeypatch):
    """The paths that git was asked about, at each search. There are none if it covered the whole checkout."""
    asked, search = [], ownership.uncommitted_files

    def noted(root, within=(), **options):
        asked.append(list(within))
        return search(root, within, **options)

    monkeypatch.setattr(recent_writes, "LARGE_CHECKOUT", 1)
    monkeypatch.setattr(observer, "SEARCH_DELAY_SECONDS", 3_600)
    monkeypatch.setattr(ownership, "uncommitted_files", noted)
    return asked


@pytest.fixture
def agents(searches, closing):
    return [closing.enter_context(tenfour.connect(name)) for name in ("owner", "other")]


def begin(caller):
    assert not guard.before(caller, "call", [], is_shell=True, folder=caller.folder, command="./run")


def run(caller, script):
    begin(caller)
    subprocess.run(["sh", "-ec", script], check=True, capture_output=True)
    guard.after(caller, "call")


def overwrite_and_recover(agents, callers, file):
    """Let the other agent's running command overwrite a file, and return what `recover` brings back."""
    file.write_text("clobbered\n")
    guard.after(callers[1], "call")
    agents[1].recover()
    return file.read_text()


def test_an_edit_of_a_free_file_compares_none_of_a_peers_files(agents, callers, shop, home):
    agents[0].reserve("src")
    assert not guard.before(callers[1], "call", [FileWrite(f"{shop}/README.md")], is_shell=False)
    guard.after(callers[1], "call")
    assert not list(home.glob("copies/*"))
    begin(callers[1])
    assert list(home.glob("copies/*"))


@pytest.mark.parametrize(
    ("earlier", "script", "path"),
    [
        ("true", "echo work > src/db.py", "src/db.py"),
        ("true", "echo work > .git/new; mv .git/new src/db.py", "src/db.py"),
        ("true", "mkdir -p a/b/c; echo work > a/b/c/new.py", "a/b/c/new.py"),
        ("mkdir -p a/b/c", "echo work > a/b/c/new.py", "a/b/c/new.py"),
        ("mkdir -p a/b; mv a z", "echo work > z/b/new.py", "z/b/new.py"),
        ("mkdir a; echo work > a/new.py", "mv a z", "z/new.py"),
        ("mkdir -p ../made/b; echo work > ../made/b/new.py; sleep 0.05", "mv ../made z", "z/b/new.py"),
        ("rm -r src; mkdir src", "echo work > src/db.py", "src/db.py"),
        ("echo out/ > .gitignore; mkdir out", ": > .gitignore; echo work > out/new.py", "out/new.py"),
        ("echo out/ > .gitignore; mkdir out", "echo work > out/new.py; git add -f out", "out/new.py"),
        ("true", "for n in $(seq 300); do echo work > src/$n.py; done", "src/300.py"),
    ],
)
def test_work_that_ends_while_a_peers_command_runs_is_copied_at_once(
    agents, callers, shop, earlier, script, path
):
    begin(callers[1])
    run(callers[0], earlier)
    run(callers[0], script)
    assert overwrite_and_recover(agents, callers, shop / path) == "work\n"


def test_a_finished_commands_work_is_copied_before_a_peers_command_begins(agents, callers, shop):
    run(callers[0], "echo work > src/db.py")
    begin(callers[1])
    assert overwrite_and_recover(agents, callers, shop / "src/db.py") == "work\n"


def test_a_hook_does_not_load_its_own_agents_ended_commands(agents, callers, monkeypatch):
    for _ in range(3):
        run(callers[0], "true")
    agents[1].reserve("src")
    loaded, select = [], observed_calls._select
    run(callers[0], "true")
    monkeypatch.setattr(
        observed_calls, "_select", lambda *query: loaded.extend(select(*query)) or select(*query)
    )
    run(callers[0], "true")
    assert {call.state for call in loaded} == {"running"}


if sys.platform == "linux":

    def test_git_is_asked_only_about_what_was_written(callers, searches):
        begin(callers[1])
        run(callers[0], "echo out/ > .gitignore; mkdir out")
        searches.clear()
        run(callers[0], "echo built > out/cache")
        run(callers[0], "echo work > src/db.py")
        run(callers[0], "true")
        assert searches == [["src/db.py"]]

    def test_work_is_copied_when_more_changes_than_the_system_can_queue(agents, callers, shop):
        begin(callers[1])
        begin(callers[0])
        for number in range(int(Path("/proc/sys/fs/inotify/max_queued_events").read_text())):
            (shop / f"noise{number % 2}").touch()
        (shop / "src/db.py").write_text(WORK)
        guard.after(callers[0], "call")
        assert overwrite_and_recover(agents, callers, shop / "src/db.py") == WORK

    def test_work_is_copied_when_there_are_too_many_folders_to_watch(agents, callers, shop, monkeypatch):
        monkeypatch.setattr("tenfour.system.folder_watch.SHARE_OF_WATCHES", 1e-9)
        begin(callers[1])
        run(callers[0], "echo work > src/db.py")
        assert overwrite_and_recover(agents, callers, shop / "src/db.py") == "work\n"
