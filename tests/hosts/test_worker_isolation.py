"""A real host's worker cannot write into the user's checkout."""

import pytest

from tests.crews.helpers import on_branch
from tests.rig.model import say
from tests.rig.repositories import git

from .test_workers import equip, shell, write_flow  # noqa: F401

pytestmark = pytest.mark.slow


def test_a_workers_write_into_the_users_checkout_is_blocked(host, equip, model, run, shop):  # noqa: F811
    if host.name == "codex":  # It runs no hook until the user has trusted it, which its first window asks.
        host.cli(model)
    model.on("Make the file", shell(host, f"echo wrong > {shop}/README.md"))
    model.on("the user's own checkout", shell(host, "echo made > a; echo shell-ended"))
    model.on("shell-ended", say("It is made."))
    file = write_flow({"id": "a", "goal": "Make the file", "agent": host.name, "files": ["a"]})
    result = run.json("run", file, **equip(host))
    assert (on_branch(result["id"], "a"), git(shop, "status", "--porcelain")) == ("made", "")
