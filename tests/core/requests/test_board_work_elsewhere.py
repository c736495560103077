"""A claim says how to get the code of an earlier task that was done in another checkout."""

import re
import shlex
from contextlib import chdir

import pytest

from tests.rig import repositories
from tests.rig.repositories import git


def complete_in(folder, agent):
    """Complete a task with a commit in that folder, and add one that comes after it."""
    with chdir(folder):
        first = agent.task_add("Write pay")
        agent.task_claim()
        repositories.commit(folder, {"pay.py": "pay\n"})
        agent.answer(first.id, "done")
        agent.task_add("Use pay", after=first.id)


@pytest.mark.parametrize("make", [repositories.worktree, repositories.clone])
def test_the_command_that_a_claim_prints_brings_the_earlier_code(shop, user, alice, bob, make):
    complete_in(make(shop, user / "work"), alice)
    [note] = bob.task_claim().notes
    git(shop, *shlex.split(re.search("`git (.*)`", note)[1]))
    assert (shop / "pay.py").read_text() == "pay\n"


@pytest.mark.parametrize("how", ["--no-ff", "--squash"])
def test_a_claim_says_nothing_of_code_that_the_checkout_has(shop, user, alice, bob, how):
    complete_in(repositories.worktree(shop, user / "work"), alice)
    git(shop, "merge", "--no-commit", how, "work")
    repositories.commit(shop, {"other.py": "other\n"})
    assert bob.task_claim().notes == []


def test_a_claim_says_nothing_of_a_branch_that_was_deleted(shop, user, alice, bob):
    complete_in(repositories.worktree(shop, user / "work"), alice)
    git(shop, "worktree", "remove", user / "work")
    git(shop, "branch", "-D", "work")
    assert bob.task_claim().notes == []
