"""A real agent, Copilot CLI, as a worker over the Agent Client Protocol."""

import json

import pytest

from tests.crews.helpers import on_branch, workers_of
from tests.rig.copilot import Copilot
from tests.rig.model import call, say
from tests.rig.waiting import eventually

from .test_workers import details, write_flow

pytestmark = pytest.mark.slow


def test_a_task_is_done_with_one_permission_from_the_user(run, user, home, shop, model, person, closing):
    copilot = closing.enter_context(Copilot(user, cwd=shop))
    home.mkdir(0o700, exist_ok=True)
    (home / "config.toml").write_text('[crew.workers.any]\nacp = ["copilot", "--acp"]\n')
    check = "touch checked && grep -q ready cart.txt && grep final"

    def create(_):
        [worktree] = [each.folder for each in person.who() if each.host == "any"]
        return call("create", path=f"{worktree}/cart.txt", file_text="ready")

    model.on("Write cart.txt", create)
    model.on("Created file", call("bash", command="touch checked", description="Part of the check"))
    model.on("exit code 0", call("bash", command="touch stamp && echo stamped-$?", description=check))
    model.on("stamped-0", say("It is there."))
    model.on("The check failed", say("final"))
    files = ["cart.txt", "checked", "stamp"]
    step = {"id": "a", "goal": "Write cart.txt", "agent": "any", "files": files, "check": check}
    crew = run.start("run", write_flow(step), "--json", **copilot.environment(model))

    [asked] = eventually(lambda: person.read(peek=True))
    assert asked.body.startswith("Allow running touch stamp && echo stamped-$?\n")
    assert not list(home.glob("worktrees/*/*/stamp"))
    run("answer", asked.id, "true")
    result = json.loads(crew.stdout.read())

    assert (result["output"], on_branch(result["id"], "cart.txt")) == ("final", "ready")
    assert "stamped-0" in model.saw("The check failed").text
    first, second = details(run, result)["launches"]
    assert first["conversation"] == second["conversation"] is not None
    assert [each["spent"]["output"] for each in (first, second)] == [4, 1]
    assert second["transcript"] == [{"role": "assistant", "text": "final"}]
    activity = [(each["kind"], each["text"]) for each in run.json("tail")]
    assert ("tool", "editing cart.txt") in activity
    assert ("reply", "It is there.") in activity
    assert [text for kind, text in activity if kind == "needs_you"] == [
        "asks before running touch stamp && echo stamped-$?"
    ]
    assert workers_of(user) == []
