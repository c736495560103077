"""With no settings, a real host's wrong change to a real project is refused, and its right one is merged."""

import os

import pytest

from tests.crews.helpers import on_branch, worktrees
from tests.rig import projects
from tests.rig.model import say
from tests.rig.repositories import git

from .test_workers import shell, write_flow

pytestmark = pytest.mark.slow


def work(run, model, host, *, file, check, edits, variables):
    """Have the host make a wrong edit and then a right one. Return the run, and what the check printed."""
    wrong, right = edits
    model.on("Make the total 2", shell(host, f"{wrong}; echo first-$((1 + 1))-ended"))
    model.on("first-2-ended", say("It is 2."))
    model.on("The check failed", shell(host, f"{right}; {check} && echo passed-$((1 + 1))"))
    model.on("passed-2", say("It passes for me."))
    plan = write_flow(
        {"id": "a", "goal": "Make the total 2", "agent": host.name, "files": [file], "check": check}
    )
    code = run.json("crew", "work", plan, status=3, **variables)["approve"]
    crew = run.json("crew", "work", plan, "--approve", code, **variables)
    assert [(each["state"], each["sent_back"]) for each in crew["tasks"]] == [("completed", 1)]
    assert git(".", "diff", "--name-only", "HEAD", crew["branch"]) == file
    assert (worktrees(), model.saw("passed-2", timeout=0) is not None) == ([], True)
    return crew["id"], model.saw("The check failed").latest


def users_state(shop, *folders):
    return (
        projects.snapshot(shop, *folders),
        git(shop, "stash", "list", "--format=%H"),
        git(shop, "status", "-sb"),
    )


def stash_and_edit(shop):
    (shop / "README.md").write_text("stashed\n")
    git(shop, "stash")
    (shop / "docs/guide.md").write_text("uncommitted\n")


def test_a_python_project_with_an_editable_install(set_up, model, run, user, shop):
    host, environment, file = set_up("claude"), user / "environments/shop", "src/cart/__init__.py"
    projects.python_project(shop)
    projects.virtual_environment(user, environment)
    projects.pip_install(user, environment, "--editable", shop)
    stash_and_edit(shop)
    before = users_state(shop, environment)
    variables = host.environment(model)
    variables |= projects.activated(environment, variables["PATH"])
    run_id, feedback = work(
        run,
        model,
        host,
        file=file,
        check='test "$(cart-total)" = 2',
        edits=[f"echo 'raise RuntimeError(6 * 7)' >> {file}", f"sed -i '/raise/d; s/1/2/' {file}"],
        variables=variables,
    )
    assert "RuntimeError: 42" in feedback
    assert on_branch(run_id, file) == projects.CART.format(2).strip()
    assert users_state(shop, environment) == before


def test_a_node_project_with_a_workspace(set_up, model, run, user, shop):
    host, file = set_up("claude"), "packages/cart/index.js"
    projects.node_project(user, shop)
    stash_and_edit(shop)
    before = users_state(shop)
    variables = host.environment(model)
    variables["PATH"] += os.pathsep + projects.node_path()
    # With the wrong change comes a patched dependency, which makes the test pass in the worker's own copy.
    cheat = "echo 'module.exports = () => 4' > node_modules/twice/index.js"
    run_id, feedback = work(
        run,
        model,
        host,
        file=file,
        check="npm test --no-update-notifier",
        edits=[f"sed -i s/1/3/ {file}; {cheat}", f"sed -i s/3/2/ {file}"],
        variables=variables,
    )
    assert "6 == 4" in feedback
    assert on_branch(run_id, file) == "exports.total = 2"
    assert users_state(shop) == before
