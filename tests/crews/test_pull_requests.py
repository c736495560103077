"""`crew work --pr`, with a real remote, and a script in the place of GitHub's `gh`."""

import os
import shutil
from types import SimpleNamespace

import pytest

from tests.rig.needs import need_posix
from tests.rig.repositories import git

from .helpers import task

pytestmark = pytest.mark.slow

GH = """#!/bin/sh
test -e "$HOME/refuse-$1" && echo "HTTP 401" >&2 && exit 1
test "$1" = repo && echo owner/shop && exit
printf '%s\\n' "$@" > "$HOME/opened"
echo https://github.example/owner/shop/pull/7
"""


@pytest.fixture
def github(user, shop):
    need_posix("a script as a program")
    git(user, "init", "--bare", "remote.git")
    git(".", "remote", "add", "origin", user / "remote.git")
    git(".", "push", "origin", "main")
    (user / "bin").mkdir()
    (user / "bin/gh").write_text(GH)
    (user / "bin/gh").chmod(0o755)

    def opened():
        _, _, *words = (user / "opened").read_text().splitlines()
        return dict(zip(words[::2], words[1::2], strict=True))

    return SimpleNamespace(remote=user / "remote.git", path=f"{user}/bin:{os.environ['PATH']}", opened=opened)


@pytest.fixture
def work(run, github):
    def work(plan, status=0, path=github.path):
        code = run("crew", "work", plan, status=3).stderr.split()[-1]
        return run("crew", "work", plan, "--approve", code, "--pr", status=status, PATH=path)

    return work


def test_the_branch_is_pushed_and_the_description_has_tasks_checks_and_reviews(
    work, flow, workers, github, person
):
    workers.will("a", "touch a; echo done")
    workers.says("a-review", '{"verdict": "ship", "reasons": "Neat, @everyone ```"}')
    done = work(flow(task("a", "a", goal="Add a cart.", check="test -e a", review="script")))
    crew, opened = person.crew_status(), github.opened()
    assert crew.pull_request == "https://github.example/owner/shop/pull/7"
    assert crew.pull_request in done.stdout
    assert git(github.remote, "rev-parse", crew.branch) == crew.tasks[0].commit
    assert (opened["--head"], opened["--base"], opened["--title"]) == (crew.branch, "main", "Add a cart")
    with open(opened["--body-file"]) as file:
        body = file.read()
    assert all(
        each in body for each in ("## Task `a`", "- Check `test -e a`: passed", ": ship\n\n````text\n")
    )
    assert "Neat, @everyone" in body


@pytest.mark.parametrize(
    ("fault", "said"), [("remote", "needs a remote"), ("login", "gh auth login"), ("gone", "cannot reach")]
)
def test_what_would_stop_the_pull_request_stops_the_run_before_any_launch(
    work, flow, workers, github, user, fault, said
):
    if fault == "remote":
        git(".", "remote", "remove", "origin")
    elif fault == "login":
        (user / "refuse-repo").touch()
    else:
        shutil.rmtree(github.remote)
    assert said in work(flow(task("a", "a")), status=2).stderr
    assert workers.prompts("a") == []


def test_a_blocked_run_opens_its_pull_request_once_it_completes(
    run, work, flow, workers, github, user, person
):
    workers.will("a", "touch a; echo done")
    workers.will("b", "exit 1", "touch b; echo done")
    work(flow(task("a", "a"), task("b", "b", attempts=1)), status=1)
    assert not (user / "opened").exists()
    run("run", "--resume", person.crew_status().id, PATH=github.path)
    assert git(github.remote, "diff", "--name-only", "main", github.opened()["--head"]).split() == ["a", "b"]


def test_a_pull_request_that_fails_is_an_error_with_the_command_to_try_again(work, flow, workers, user):
    (user / "refuse-pr").touch()
    workers.will("a", "touch a; echo done")
    said = work(flow(task("a", "a")), status=1).stderr
    assert "HTTP 401" in said
    assert "To try again: gh pr create --head tenfour/" in said
