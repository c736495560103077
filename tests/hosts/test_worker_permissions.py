"""A crew on real hosts whose own settings allow nothing."""

import json
import sys

import pytest

from tests.crews.helpers import on_branch
from tests.rig import claude, codex
from tests.rig.model import say
from tests.rig.repositories import git

from .test_workers import WINDOWS, details, equip, shell, write_flow  # noqa: F401

pytestmark = pytest.mark.slow

# Each host would ask about this: Hermes because of `-c`, and Claude Code about any command.
CHECK = f"{sys.executable} -c \"print('check-' + open('cart.txt').read().strip())\""


@pytest.fixture
def new_host(set_up, monkeypatch):
    """Sets up a host that has its own default permissions."""
    monkeypatch.delitem(claude.SETTINGS, "permissions")
    monkeypatch.delitem(codex.CONFIG, "sandbox_mode")
    monkeypatch.delitem(codex.CONFIG, "approval_policy")
    return lambda name: set_up(
        name, {"approvals": {"mode": "manual", "timeout": 1}} if name == "hermes" else None
    )


@pytest.mark.parametrize("name", WINDOWS)
def test_plan_and_work_need_no_settings(name, new_host, equip, model, run, shop):  # noqa: F811
    host = new_host(name)
    variables = equip(host)
    check = CHECK if name == "hermes" else f"A=1 {sys.executable} -V cart.t* && {CHECK}"
    tasks = [{"id": "cart", "goal": "Write cart.txt", "files": ["cart.txt"], "check": check}]
    model.on("Plan this brief", say(json.dumps({"name": "cart", "interfaces": "", "tasks": tasks})))
    model.on("Review this work", say('{"verdict": "ship", "reasons": "Good."}'))
    model.on("Write cart.txt", shell(host, "echo made > cart.txt; echo written-down"))
    model.on("written-down", shell(host, check))
    model.on("check-made", say("My check passes."))

    run("crew", "plan", "Add a cart", **variables)
    refused = run.json("crew", "work", status=3, **variables)
    assert "permission: to edit files in its own worktree and run its check" in refused["plan"]
    crew = run.json("crew", "work", "--approve", refused["approve"], **variables)
    assert on_branch(crew["id"], "cart.txt") == "made"
    assert run.json("replay", "inspect", crew["id"])["output"] == "My check passes."
    assert git(shop, "status", "--porcelain", "--ignored") == ""


@pytest.mark.parametrize("name", ["claude", "codex", "hermes"])
def test_a_refused_permission_is_reported_as_that(name, new_host, equip, model, run, shop, user):  # noqa: F811
    host = new_host(name)
    (outside := user / "outside").mkdir()
    model.on("Tidy up", shell(host, f"rm -r {outside}"))
    step = {"id": "a", "goal": "Tidy up", "agent": name, "files": ["a"], "check": "test -e a", "attempts": 1}
    run("run", write_flow(step), status=1, **equip(host))
    [blocked] = run.json("crew", "status")["tasks"]
    assert (blocked["error_code"], outside.exists()) == ("permission_refused", True)
    assert blocked["note"].startswith("Its host refused it permission for ")


@pytest.mark.parametrize("name", ["claude", "opencode"])
def test_a_star_in_a_check_permits_nothing_else(name, new_host, set_up, equip, model, run, user):  # noqa: F811
    host = set_up(name, {"permission": {"bash": "ask"}}) if name == "opencode" else new_host(name)
    (notes := user / "note.py").write_text(
        f"import sys\nprint(sys.argv[1], file=open({str(user / 'ran')!r}, 'a'))\nprint('noted' + '-down')\n"
    )
    check = f"{sys.executable} {notes} none-*"
    model.on("Tidy up", shell(host, check))
    model.on("noted-down", shell(host, check.replace("*", "x")))
    step = {"id": "a", "goal": "Tidy up", "agent": name, "check": check, "attempts": 1}
    result = run.json("run", write_flow(step), **equip(host))
    assert set((user / "ran").read_text().split()) == {"none-*"}
    [refused] = details(run, result)["launches"][0]["refused_tools"]
    assert "note.py none-x" in refused
