"""A landing that is killed, or fails half way, leaves the target whole, and keeps nobody waiting."""

import os
import subprocess

import psutil
import pytest

from tests.rig import repositories
from tests.rig.needs import need_posix, need_program
from tests.rig.processes import has_ended
from tests.rig.repositories import git
from tests.rig.sealed import PATH
from tests.rig.waiting import eventually

# This git does `before` at the first call that matches, and then says so and waits until it is told to go on.
PAUSING_GIT = """#!/bin/sh
case "$*" in {pattern})
    if mkdir ~/once 2>/dev/null; then
        {before}
        touch ~/paused
        until [ -e ~/go ]; do sleep 0.05; done
    fi
esac
exec {git} "$@"
"""
WRITING_FILES = "*read-tree\\ -m\\ -u\\ --no-recurse-submodules\\ [0-9a-f]*"
MOMENTS = {
    "while it writes files": (WRITING_FILES, "printf lan > ~/shop/src/db.py; echo new > ~/shop/new.txt"),
    "between the files and the ref": ("*update-ref*", ""),
    "with the ref locked": (
        "*update-ref*",
        "(cd ~/work; git rev-parse HEAD) > ~/shop/.git/refs/heads/main.lock",
    ),
    "between the ref and the index": ("*update-ref*", 'git "$@"'),
}


@pytest.fixture
def work(branch):
    return branch("work", {"src/db.py": "landed\n", "new.txt": "new\n", "README.md": "landed\n"})


@pytest.fixture
def pause(user, work, run):
    """Starts a landing, and returns its process once it has reached a moment."""
    need_posix("a script as git")

    def pause(moment):
        pattern, before = MOMENTS[moment]
        script = PAUSING_GIT.format(pattern=pattern, before=before, git=need_program("git"))
        repositories.write(user, {"bin/git": script})
        (user / "bin/git").chmod(0o755)
        lander = run.start("land", cwd=work, PATH=f"{user}/bin{os.pathsep}{PATH}")
        eventually((user / "paused").exists)
        return lander

    return pause


def kill_all(lander):
    family = [psutil.Process(lander.pid), *psutil.Process(lander.pid).children(recursive=True)]
    for process in family[:3]:  # The lander, the process that moves the branch, and its git.
        process.kill()
    lander.wait()


def assert_landed(shop, work):
    assert git(shop, "rev-parse", "main") == git(work, "rev-parse", "HEAD")
    assert (shop / "src/db.py").read_text() == "landed\n"
    assert not list(shop.glob(".git/**/*.lock"))


def test_a_move_that_has_begun_is_finished_although_the_command_is_killed(shop, user, work, pause):
    lander = pause("between the files and the ref")
    lander.kill()
    lander.wait()
    (user / "go").touch()
    eventually(lambda: not (shop / ".git/index.lock").exists())
    assert_landed(shop, work)
    assert git(shop, "status", "--porcelain") == ""


@pytest.mark.parametrize("moment", MOMENTS)
def test_the_next_landing_finishes_one_whose_every_process_was_killed(shop, work, pause, run, moment):
    kill_all(pause(moment))
    (shop / "README.md").write_text("edited since\n")
    run("land", cwd=work)
    assert_landed(shop, work)
    assert git(shop, "status", "--porcelain") == "M README.md"
    assert git(shop, "diff", "--cached") == ""
    assert (shop / "README.md").read_text() == "edited since\n"


@pytest.mark.parametrize("stuck", ["shop", "work"])
def test_no_commit_records_half_of_a_move_that_failed(shop, user, work, run, stuck):
    """As on a full disk, git writes some files and then fails, in the target's checkout or the lander's."""
    need_posix("a filter script")
    folder = {"shop": shop, "work": work}[stuck]
    repositories.commit(shop, {"a.txt": "from main\n", "z.txt": "from main\n"})
    repositories.write(shop, {".git/info/attributes": "z.txt filter=disk\nsrc/db.py filter=disk\n"})
    smudge = f'! [ -e ~/full -a "$(pwd -P)" = "{folder.resolve()}" ] && cat'
    for name, value in {"smudge": smudge, "clean": "cat", "required": "true"}.items():
        git(shop, "config", f"filter.disk.{name}", value)
    (user / "full").touch()
    failed = run("land", cwd=work, status=1 if stuck == "shop" else 0)
    assert "`tenfour land` again" in failed.stdout + failed.stderr
    with pytest.raises(subprocess.CalledProcessError):
        git(folder, "commit", "--all", "--message", "Half a landing")

    (user / "full").unlink()
    run("land", cwd=work)
    assert_landed(shop, work)
    assert git(shop, "status", "--porcelain") == git(work, "status", "--porcelain") == ""


@pytest.mark.slow
def test_any_command_has_a_killed_landing_finished_and_teammates_told_once(shop, work, pause, run):
    run("--as", "bob", "me")
    kill_all(pause("between the files and the ref"))
    [notice] = run.json("--as", "bob", "read", "--wait", "--timeout", "60")
    assert "landed work on main" in notice["body"]
    assert_landed(shop, work)
    assert git(shop, "status", "--porcelain") == ""
    run("land", cwd=work)
    assert run.json("--as", "bob", "read") == []


def test_a_landing_that_is_killed_in_its_check_gives_way_to_the_next(
    shop, user, home, check_with, branch, run
):
    check_with("if [ -f slow ]; then echo $$ > ~/draft; mv ~/draft ~/checking; sleep 600; fi")
    first = run.start("land", cwd=branch("first", {"slow": ""}))
    eventually((user / "checking").exists)
    check = psutil.Process(int((user / "checking").read_text()))
    second = run.start("land", cwd=branch("second", {"quick": ""}))
    first.kill()
    assert second.wait() == 0
    assert git(shop, "rev-parse", "main") == git(shop, "rev-parse", "second")
    assert not (shop / "slow").exists()
    assert not list(home.glob("worktrees/*/*"))
    eventually(lambda: has_ended(check))
