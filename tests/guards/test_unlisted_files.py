"""A script's work is kept even where `git status` does not show it, and build output bothers nobody."""

import sqlite3
from contextlib import closing

import pytest

from tenfour.config import limits
from tenfour.guards import guard
from tests.rig import repositories
from tests.rig.repositories import git

from .test_large_checkouts import begin, overwrite_and_recover, run
from .test_links_and_names import write

IGNORED = ".env\n*.log\n*.o\n*.pyc\n*.json\n.coverage*\ndev.db*\n/app\nbuild/\n"


@pytest.fixture(autouse=True)
def _ignored(shop):
    repositories.commit(shop, {".gitignore": IGNORED})


def notices(agent):
    return "\n".join(message.body for message in agent.read())


def test_an_ignored_file_that_a_peer_cleans_away_is_reported_unshown_and_comes_back(backend, frontend, shop):
    assert not backend.shell('awk \'BEGIN { print "KEY=hunter2" > ".env" }\'')
    assert not frontend.shell("git clean -qfdx")
    assert not (shop / ".env").exists()
    told = frontend.collect(), backend.collect()
    assert all(".env (deleted)" in each and "hunter2" not in each for each in told)
    backend.tool("peer_reserve", action="recover")
    assert (shop / ".env").read_text() == "KEY=hunter2\n"


@pytest.mark.parametrize("reserved", [False, True])
def test_an_ignored_file_that_goes_with_its_gitignore_is_not_shown(agents, callers, shop, reserved):
    repositories.commit(shop, {"api/.gitignore": "keys\n"})
    if reserved:
        agents[0].reserve("api")
    run(callers[0], "echo hunter2 > api/keys")
    run(callers[1], "rm -r api")
    told = notices(agents[0])
    assert "api/keys (deleted)" in told
    assert "hunter2" not in told


@pytest.mark.parametrize("script", ["rm -r api", "rm api/.gitignore; echo other > api/keys"])
def test_an_ignored_file_that_a_tool_wrote_is_not_shown_once_its_gitignore_is_gone(
    agents, callers, shop, script
):
    repositories.commit(shop, {"api/.gitignore": "keys\n"})
    write(callers[0], shop / "api/keys", "hunter2\n")
    for _ in range(2):  # A file that was recovered stays hidden.
        run(callers[1], script)
        told = notices(agents[0])
        assert "api/keys (" in told
        assert "hunter2" not in told
        agents[1].recover()
        notices(agents[0])
        git(shop, "restore", "api/.gitignore")


def test_the_author_of_an_ignored_file_that_is_too_large_is_told_once(agents, callers):
    begin(callers[1])
    for _ in range(2):
        run(callers[0], f"head -c {limits.IGNORED_BYTES + 1} /dev/zero > big.json")
    assert notices(agents[0]).count("keeps no copy of big.json") == 1


def open_database(caller, shop):
    begin(caller)
    database = sqlite3.connect(shop / "dev.db")
    database.executescript("PRAGMA journal_mode = wal; CREATE TABLE t (a); INSERT INTO t VALUES (1)")
    guard.after(caller, "call")
    return closing(database)


def test_closing_a_database_is_not_reported(agents, callers, shop):
    with open_database(callers[0], shop):
        begin(callers[1])
    guard.after(callers[1], "call")
    assert not notices(agents[0]) + notices(agents[1])


def test_an_open_database_comes_back_with_its_journal(agents, callers, shop):
    with open_database(callers[0], shop):
        run(callers[1], "git clean -fdx")
    agents[0].recover()
    with closing(sqlite3.connect(shop / "dev.db")) as database:
        assert database.execute("SELECT a FROM t").fetchall() == [(1,)]


def test_the_holder_of_a_folder_is_not_shown_its_ignored_files(agents, callers, shop):
    repositories.write(shop, {"src/.env": "KEY=hunter2\n"})
    agents[0].reserve("src")
    run(callers[1], "echo KEY=swordfish > src/.env")
    told = notices(agents[0])
    assert "src/.env (changed)" in told
    assert "KEY" not in told


@pytest.mark.parametrize("overlapping", [False, True])
def test_a_rewritten_ignored_file_is_kept_and_nobody_is_told(agents, callers, shop, overlapping):
    begin(callers[1])
    run(callers[0], "echo first > state.json")
    if overlapping:
        begin(callers[0])
    run(callers[1], "echo second > state.json")
    assert not notices(agents[0]) + notices(agents[1])
    assert agents[0].recover(list=True) == []
    [change] = agents[0].recover(list=True, all=True)
    agents[0].recover(id=change.id)
    assert (shop / "state.json").read_text() == "first\n"


@pytest.mark.parametrize(
    "build",
    [
        "mkdir build; echo x > build/app",
        r"echo x > src/db.o; printf '\177ELF' > app; chmod +x app",
        "echo x | tee test.log .coverage .coverage.host.1",
        "mkdir src/__pycache__; echo x > src/__pycache__/db.pyc",
        "mkdir .cache; echo '*' > .cache/.gitignore; touch .cache/CACHEDIR.TAG",
        f"for n in $(seq {limits.IGNORED_OF_A_KIND + 1}); do echo x > src/$n.json; done",
        f"head -c {limits.IGNORED_BYTES + 1} /dev/zero > big.json",
    ],
)
def test_build_output_is_not_watched_and_hides_no_work(agents, callers, build):
    run(callers[0], f"{build}; echo work > .env")
    run(callers[1], "git clean -fdx")
    assert [change.path.rpartition("/")[2] for change in agents[0].recover(list=True, all=True)] == [".env"]


def test_a_file_that_grows_large_is_no_longer_copied(agents, callers):
    begin(callers[1])
    run(callers[0], "echo x > dev.json")
    run(callers[0], f"head -c {limits.IGNORED_BYTES} /dev/zero >> dev.json")
    kept = agents[0].recover(list=True, all=True)
    assert kept
    run(callers[0], "echo x >> dev.json")
    assert agents[0].recover(list=True, all=True) == kept


@pytest.mark.parametrize("mark", ["--assume-unchanged", "--skip-worktree"])
def test_a_file_that_git_is_told_to_overlook_comes_back(agents, callers, shop, mark):
    begin(callers[1])
    run(callers[0], "true")
    git(shop, "update-index", mark, "src/db.py")
    run(callers[0], "echo work > src/db.py")
    assert overwrite_and_recover(agents, callers, shop / "src/db.py") == "work\n"
    assert "clobbered" not in notices(agents[0])  # Such a file often holds local passwords.


def test_an_overlooked_file_that_git_wrote_is_nobodys_work(agents, callers, shop):
    git(shop, "branch", "old")
    repositories.commit(shop, {"src/db.py": "new\n"})
    git(shop, "config", "core.ignoreStat", "true")  # Git then marks each file that it writes.
    run(callers[0], "git switch old")
    run(callers[1], "git switch main")
    assert "src/db.py" not in notices(agents[0]) + notices(agents[1])
