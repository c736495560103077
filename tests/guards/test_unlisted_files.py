"""A script's work is kept even where `git status` does not show it, and build output bothers nobody."""

import pytest

from tenfour.config import limits
from tests.rig import repositories
from tests.rig.repositories import git

from .test_large_checkouts import begin, overwrite_and_recover, run

IGNORED = ".env\n*.log\n*.o\n*.pyc\nbuild/\n"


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
    run(callers[0], "echo first > test.log")
    if overlapping:
        begin(callers[0])
    run(callers[1], "echo second > test.log")
    assert not notices(agents[0]) + notices(agents[1])
    assert agents[0].recover(list=True) == []
    [change] = agents[0].recover(list=True, all=True)
    agents[0].recover(id=change.id)
    assert (shop / "test.log").read_text() == "first\n"


@pytest.mark.parametrize(
    "build",
    [
        "mkdir build; echo x > build/app",
        "mkdir src/__pycache__; echo x > src/__pycache__/db.pyc",
        "mkdir .cache; echo '*' > .cache/.gitignore; touch .cache/CACHEDIR.TAG",
        f"for n in $(seq {limits.IGNORED_OF_A_KIND + 1}); do echo x > src/$n.o; done",
        f"head -c {limits.IGNORED_BYTES + 1} /dev/zero > big.log",
    ],
)
def test_build_output_is_not_watched_and_hides_no_work(agents, callers, build):
    run(callers[0], f"{build}; echo work > .env")
    run(callers[1], "git clean -fdx")
    assert [change.path.rpartition("/")[2] for change in agents[0].recover(list=True, all=True)] == [".env"]


def test_a_log_that_grows_large_is_no_longer_copied(agents, callers):
    begin(callers[1])
    run(callers[0], "echo x > dev.log")
    run(callers[0], f"head -c {limits.IGNORED_BYTES} /dev/zero >> dev.log")
    kept = agents[0].recover(list=True, all=True)
    assert kept
    run(callers[0], "echo x >> dev.log")
    assert agents[0].recover(list=True, all=True) == kept


@pytest.mark.parametrize("mark", ["--assume-unchanged", "--skip-worktree"])
def test_a_file_that_git_is_told_to_overlook_comes_back(agents, callers, shop, mark):
    begin(callers[1])
    run(callers[0], "true")
    git(shop, "update-index", mark, "src/db.py")
    run(callers[0], "echo work > src/db.py")
    assert overwrite_and_recover(agents, callers, shop / "src/db.py") == "work\n"
