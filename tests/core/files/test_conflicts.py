"""Which checkouts `conflicts` compares, and what it says about them."""

import os
import time

import pytest

from tenfour.store import database
from tests.rig import repositories

pytestmark = pytest.mark.slow

TWO_DAYS = 2 * 86_400


def clash(*roots):
    for root in roots:
        repositories.write(root, {"src/db.py": f"{root.name}\n"})


def test_shell_agents_between_commands_are_compared_and_named(run, shop, user):
    clone = repositories.clone(shop, user / "clone")
    run("--as", "alice", "me")
    run("--as", "bob", "me", cwd=clone)
    clash(shop, clone)
    assert run.json("conflicts", cwd=user) == [
        {
            "checkouts": [clone.as_posix(), shop.as_posix()],
            "agents": [["bob"], ["alice"]],
            "files": ["src/db.py"],
        }
    ]


def test_an_all_clear_says_what_was_compared(run, shop, user):
    assert "Nothing was compared" in run("--as", "alice", "conflicts", cwd=user).stderr
    assert "Not compared: ~/shop (alice) is the only checkout" in run("--as", "alice", "conflicts").stderr
    repositories.worktree(shop, user / "tree")
    said = run("--as", "alice", "conflicts").stderr
    assert "Compared 2 checkouts:\n  ~/shop (alice)\n  ~/tree (no agent)\nNo conflicts" in said


def test_each_pair_of_worktrees_is_compared_though_no_agent_is_known_there(alice, shop, user):
    one, two = user / "one", user / "two"
    for tree in one, two:
        repositories.git(shop, "worktree", "add", "--detach", tree)
    clash(shop, one, two)
    pairs = [[os.path.basename(root) for root in each.checkouts] for each in alice.conflicts()]
    assert pairs == [["one", "shop"], ["one", "two"], ["shop", "two"]]


def test_a_worktree_is_left_out_after_a_quiet_day_until_a_file_in_it_changes(alice, shop, user, monkeypatch):
    tree = repositories.worktree(shop, user / "tree")
    clash(shop, tree)
    later = time.time() + TWO_DAYS
    monkeypatch.setattr(database, "clock", lambda: later)
    assert alice.conflicts() == []
    os.utime(tree / "src/db.py", (later, later))
    assert [conflict.files for conflict in alice.conflicts()] == [["src/db.py"]]
