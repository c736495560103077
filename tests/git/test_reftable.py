"""A reftable repository has no file that names its branch, and none that holds its reflog."""

import os

import pytest

from tests.rig.needs import need_host, need_posix
from tests.rig.repositories import commit, create, git, worktree


@pytest.fixture
def root(user, monkeypatch):
    need_posix("a way to run the git in .hosts")
    monkeypatch.setenv("PATH", f"{need_host('git') / 'bin'}{os.pathsep}{os.environ['PATH']}")
    monkeypatch.chdir(create(user / "shop", {"a": "1"}, "--ref-format=reftable"))
    return user / "shop"


def commits(agent):
    return [event.action.partition(" in ")[0] for event in agent.feed(kind="commit")]


def test_the_branch_is_shown_as_it_changes(root, alice):
    def branch():
        return alice.who()[0].branch

    assert branch() == "main"
    git(root, "switch", "--detach")
    assert branch() == git(root, "rev-parse", "HEAD")[:8]
    git(root, "switch", "--orphan", "fix/login")
    assert branch() == "fix/login"


def test_each_new_commit_is_noticed_once(root, alice):
    alice.reserve("a")
    commit(root, {"a": "2"}, "Second")
    git(root, "switch", "--orphan", "empty")
    alice.reserve("b")
    git(root, "switch", "main")
    git(root, "pack-refs", "--all")
    commit(root, {"a": "3"}, "Third: naïve")
    assert (
        commits(alice) == commits(alice) == ["saw Owner commit 'Second'", "saw Owner commit 'Third: naïve'"]
    )


def test_a_linked_worktree_has_its_own_branch_and_commits(root, user, connect, monkeypatch):
    side = worktree(root, user / "side")
    monkeypatch.chdir(side)
    alice = connect("alice")
    alice.reserve("a")
    commit(root, {"a": "2"}, "In the main one")
    commit(side, {"a": "3"}, "On the side")
    assert (alice.who()[0].branch, commits(alice)) == ("side", ["saw Owner commit 'On the side'"])


def test_a_commit_from_an_agents_shell_is_that_agents(root, plugin, alice):
    window = plugin(PATH=os.environ["PATH"]).open("backend")
    window.write("a")
    window.shell("git -c user.name=B -c user.email=b@example.com commit -m Mine -- a")
    assert [(event.agent, event.action) for event in alice.feed(kind="commit")] == [
        ("backend", f"committed 'Mine' in {root}")
    ]
