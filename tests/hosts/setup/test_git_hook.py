import os
import subprocess
import sys

import pytest

from tests.rig import repositories

THEIRS = {
    "none": None,
    "shell": "#!/bin/sh\nset -e\ntouch ran\n",
    "python": f"#!{sys.executable}\nopen('ran', 'w')\n",
}


def commit(*words, **env):
    return subprocess.run(
        ["git", "commit", "-qm", "x", *words], env=os.environ | env, capture_output=True, text=True
    )


@pytest.mark.parametrize("folder", [".git/hooks", "own-hooks"])
@pytest.mark.parametrize("theirs", THEIRS.values(), ids=THEIRS)
def test_the_guard_refuses_a_peers_files_and_leaves_the_users_hook_working(run, shop, alice, theirs, folder):
    if folder != ".git/hooks":
        repositories.git(shop, "config", "core.hooksPath", folder)
    (shop / folder).mkdir(exist_ok=True)
    if theirs:
        (shop / folder / "pre-commit").write_text(theirs)
        (shop / folder / "pre-commit").chmod(0o755)
    before = repositories.contents(shop / folder)
    assert run.json("setup", "git", cwd=shop / "src")["hosts"][0]["changes"]
    assert not run.json("setup", "git")["hosts"][0]["changes"]

    alice.reserve("src")
    repositories.write(shop, {"src/db.py": "new\n", "README.md": "new\n"})
    refused = commit("-a")
    assert (refused.returncode, "alice reserved src/" in refused.stderr) == (1, True)
    assert commit("README.md").returncode == 0
    assert (shop / "ran").exists() == bool(theirs)
    assert commit("-a", TENFOUR_AS="alice").returncode == 0

    run("setup", "git", "--remove")
    assert repositories.contents(shop / folder) == before


@pytest.mark.parametrize("fault", ["gone", "damaged"])
def test_git_works_when_tenfour_does_not(run, shop, home, fault):
    run("--as", "alice", "reserve", "src")
    run("setup", "git")
    hook = shop / ".git/hooks/pre-commit"
    if fault == "gone":
        hook.write_text(hook.read_text().replace(sys.executable, "/gone/python"))
    else:
        (home / "tenfour.db").write_text("junk" * 100)
    repositories.write(shop, {"src/db.py": "new\n"})
    done = commit("-a")
    assert (done.returncode, done.stderr) == (0, "")


def test_a_hook_that_goes_by_its_file_name_is_left_alone(run, shop):
    (shop / "dispatch").write_text('#!/bin/sh\ncase $(basename "$0") in pre-commit) exit 1;; esac\n')
    (shop / "dispatch").chmod(0o755)
    (shop / ".git/hooks").mkdir(exist_ok=True)
    (shop / ".git/hooks/pre-commit").symlink_to("../../dispatch")
    assert "tenfour check --staged" in run("setup", "git", status=2).stderr
    assert commit("--allow-empty").returncode == 1
