"""A worker leaves the user's stash, branches, settings and checkout alone, and commits are the user's."""

import json
import subprocess

import pytest

from tenfour.crews.branches import commit_messages
from tests.rig.repositories import git

from .helpers import on_branch, task

pytestmark = pytest.mark.slow


def test_a_workers_git_commands_reach_no_stash_branch_or_setting_of_the_user(flow, workers, shop, person):
    (shop / "README.md").write_text("precious\n")
    git(".", "stash")
    git(".", "branch", "mine")
    git(".", "tag", "v1")

    def state():
        refs = git(".", "for-each-ref", "--format=%(refname) %(objectname)").splitlines()
        return [each for each in refs if "tenfour/" not in each], (shop / ".git/config").read_text()

    before = state()
    wrecks = (
        "git stash; git stash pop; git checkout .; git stash clear; git branch -D mine; git branch theirs"
    )
    workers.will(
        "a", f"git describe --tags > a; {wrecks}; git config x.y z; git gc -q --prune=now; echo done"
    )
    result = person.run(flow(task("a", "a")))
    assert (state(), git(".", "show", "stash:README.md")) == (before, "precious")
    assert (on_branch(result.id, "a"), person.crew_status().tasks[0].checkout_changes) == ("v1", None)


def test_a_change_in_the_users_checkout_is_reported_and_nobody_is_blamed(run, flow, workers, shop, person):
    for name in ("README.md", "docs/guide.md"):
        (shop / name).write_text("the user's own, from before\n")
    git(".", "branch", "mine")
    outside = f"echo x | tee {shop}/new.py {shop}/README.md; git -C {shop} branch -D mine"
    workers.will("a", f"{outside}; touch a; echo done")
    told = run("run", flow(task("a", "a"))).stderr
    [done] = person.crew_status().tasks
    assert (done.state, done.sent_back) == ("completed", 0)
    assert done.checkout_changes == ["README.md", "new.py", "refs/heads/mine"]
    for report in (told, run("crew", "status").stdout):
        assert "'README.md', 'new.py', 'refs/heads/mine'. If that was not you" in report


def test_conflicts_compares_a_workers_worktree_with_the_users_checkout(run, flow, workers, shop, bob):
    (shop / "README.md").write_text("bob's\n")
    bob.reserve(["README.md"])
    workers.will("a", "echo mine > README.md; tenfour conflicts --json; true")
    found = json.loads(run.json("run", flow(task("a", "README.md")))["output"])
    assert "README.md" in json.dumps(found)


def test_a_commit_is_the_users_with_a_subject_a_body_and_the_worker_in_a_trailer(flow, workers, shop, person):
    git(".", "config", "user.email", "work@example.com")
    workers.will("a", "touch a; echo done")
    goal = "Add a cart. It counts in cents.\n\nThis is one task of this brief:\nMuch more."
    result = person.run(flow(task("a", "a", goal=goal, check="test -e a")))
    shown = "%an <%ae>%n%cn <%ce>%n%s%n%(trailers:key=Tenfour-Worker,valueonly)%b"
    author, committer, subject, worker, *body = git(
        ".", "log", "-1", f"--format={shown}", f"tenfour/{result.id}"
    ).splitlines()
    assert (author, committer, subject) == (*["Owner <work@example.com>"] * 2, "Add a cart")
    assert worker == f"{person.crew_status().tasks[0].agent} (script)"
    assert body[:3] == ["Add a cart. It counts in cents.", "", "Check: test -e a"]
    assert "Much more." not in body


def test_a_user_with_no_git_identity_still_gets_commits(flow, workers, shop, person):
    subprocess.run(["git", "config", "--global", "--remove-section", "user"], check=True)
    git(".", "config", "user.useConfigOnly", "true")
    workers.will("a", "touch a; echo done")
    assert (
        git(".", "log", "-1", "--format=%an", f"tenfour/{person.run(flow(task('a', 'a'))).id}") == "Tenfour"
    )


@pytest.mark.parametrize(
    ("goal", "subject"),
    [
        ("# Fix cart.py.\r\nThen rest.", "Fix cart.py"),
        ("Use a map, e.g. Python's dict", "Use a map, e.g. Python's dict"),
        ("word " * 30, f"{' '.join(['word'] * 13)}..."),
        ("Ring \x1b\x07bells\0", "Ring bells"),
    ],
)
def test_a_subject_is_the_goals_first_sentence(goal, subject):
    assert commit_messages.subject(goal) == subject
