"""Gemini CLI as a worker, whose own settings allow nothing."""

import json
import sys

import pytest

from tests.crews.helpers import on_branch
from tests.hosts.test_workers import details, equip, shell, write_flow  # noqa: F401
from tests.rig.gemini import Gemini
from tests.rig.model import call, fail, say

pytestmark = pytest.mark.slow

CHECK = f"{sys.executable} -V 2>&1 && sed 's/^/check-(a,b)-/' cart.txt"


@pytest.fixture
def gemini(set_up):
    return set_up("gemini", Gemini.ASKING)


def test_a_task_may_edit_and_run_its_check_but_not_what_the_user_denies(gemini, equip, model, run):  # noqa: F811
    (gemini.folder / "policies").mkdir()
    (gemini.folder / "policies/mine.toml").write_text(
        '[[rule]]\ntoolName = "write_file"\nargsPattern = "secret"\ndecision = "deny"\npriority = 1\n'
    )
    model.on("Write cart.txt", call("write_file", file_path="secret.txt", content="x"))
    model.on("denied", shell(gemini, f"{CHECK}; touch more"))
    model.on("denied", call("write_file", file_path="cart.txt", content="made\n"))
    model.on("Successfully created", shell(gemini, CHECK))
    model.on("check-(a,b)-made", say("My check passes."))
    step = {"id": "a", "goal": "Write cart.txt", "agent": "gemini", "files": ["cart.txt"], "check": CHECK}
    result = run.json("run", write_flow(step), **equip(gemini))

    assert (result["output"], on_branch(result["id"], "cart.txt")) == ("My check passes.", "made")
    [launch] = details(run, result)["launches"]
    refused = [each.partition("(")[0] for each in launch["refused_tools"]]
    assert refused == ["write_file", "run_shell_command"]


def test_a_checkout_that_the_user_has_not_trusted_is_not_trusted_for_them(gemini, equip, model, run, shop):  # noqa: F811
    (gemini.folder / "trustedFolders.json").unlink()
    step = {"id": "a", "goal": "Write a", "agent": "gemini", "files": ["a"], "check": "test -e a"}
    stopped = run.json("run", write_flow(step), status=1, **equip(gemini))
    assert f"does not trust {shop}" in stopped["error"]["message"]
    assert not model.requests


def test_a_refused_key_ends_the_attempt_at_once(gemini, equip, model, run):  # noqa: F811
    model.on("Think", fail(401), always=True)
    flow = write_flow({"id": "a", "goal": "Think", "agent": "gemini"})
    stopped = run.json("run", flow, status=1, **equip(gemini))
    assert "401" in stopped["error"]["message"]
    assert len(details(run, stopped)["launches"]) == 1


def test_nonsense_in_place_of_events_is_a_failure(home, run, shop):
    home.mkdir(0o700, exist_ok=True)
    command = json.dumps(["sh", "-c", "echo '[1'; echo '{\"type\": 1}'"])
    (home / "config.toml").write_text(f"[crew.workers.gemini]\ncommand = {command}\n")
    flow = write_flow({"id": "a", "goal": "Think", "agent": "gemini", "attempts": 1})
    assert "ended without a result" in run.json("run", flow, status=1)["error"]["message"]


def test_a_resident_answers_its_mail(gemini, equip, model, run):  # noqa: F811
    model.on("What is the port?", say("It is 8080."))
    variables = equip(gemini)
    run("agent", "add", "helper", "--host", "gemini", **variables)
    assert "It is 8080." in run("ask", "helper", "What is the port?", **variables).stdout
