"""Retrying and skipping tasks, with the plan as it was or as the user has edited it."""

import json
from pathlib import Path

import pytest

from tenfour.errors import Invalid, Refused
from tests.rig.waiting import eventually

from .helpers import on_branch, task, tasks

pytestmark = pytest.mark.slow


def edit(file, *steps, **keys):
    plan = {"name": "test", "version": "1.0.0", "steps": steps} | keys
    Path(file).write_text(json.dumps(plan))
    return str(file)


@pytest.fixture
def plan(user):
    return lambda *steps, **keys: edit(user / "plan.json", *steps, **keys)


def retry_edited(person, name):
    with pytest.raises(Refused) as refusal:
        person.crew_retry(name)
    person.crew_retry(name, approve=refusal.value.details["approve"])
    return refusal.value.details["plan"]


def reaches(person, **states):
    eventually(lambda: tasks(person.crew_status()) == states)


def test_a_retry_takes_the_edited_plan_once_it_is_approved(run, plan, workers, shop, person):
    def brief(text):
        return {"input": {"properties": {"brief": {"default": text}}}}

    workers.says("first", "done", "again")
    workers.will("a", "touch a; echo done", "echo done")
    workers.says("b", "done", "again")
    first = task("first", goal="Start {{ input.brief }}")
    file = plan(
        first, task("a", "a", check="test -e typo", attempts=1), **brief("old"), budget={"launches": 2}
    )
    run_id = person.run(file, fail_on="never").id
    fixed = task("a", "a", goal="Do it {{ input.brief }}", check="test -e a", attempts=1)
    plan(first, fixed, task("b", depends_on=["a"]), **brief("anew"), budget={"launches": 4})

    refused = run.json("crew", "retry", "a", status=3)
    assert "a is changed.\n  b is added." in refused["plan"]
    run("crew", "retry", "a", "--approve", "wrong", status=3)
    assert tasks(person.crew_status()) == {"first": "completed", "a": "blocked"}

    run("crew", "retry", "--approve", refused["approve"])
    eventually(lambda: person.crew_status().state == "completed")
    assert tasks(person.crew_status()) == dict.fromkeys(["first", "a", "b"], "completed")
    assert ("Do it anew" in workers.prompts("a")[1], "typo" in workers.prompts("a")[1]) == (True, False)
    assert (on_branch(run_id, "a"), len(workers.prompts("first"))) == ("", 1)
    person.replay_verify(person.replay_export(run_id, "../run.json").file)


def test_an_edited_plan_cannot_drop_or_redo_what_is_done(plan, workers, person):
    workers.says("a", "done")
    workers.will("b", "exit 1", "echo done")
    person.run(plan(task("a"), task("b", attempts=1)), fail_on="never")
    plan(task("b"))
    with pytest.raises(Invalid, match="no longer has the task a"):
        person.crew_retry("b")
    plan(task("a", goal="Other"), task("b"))
    assert "a is changed, but it is completed" in retry_edited(person, "b")
    reaches(person, a="completed", b="completed")
    assert len(workers.prompts("a")) == 1


def test_decisions_take_effect_while_another_task_is_under_way(run, plan, workers, user, person):
    workers.will("slow", "until_file go; echo done")
    workers.will("a", "exit 1", "exit 1", "echo done")
    workers.will("b", "exit 1")
    for name in ("after-b", "after-slow", "new"):
        workers.says(name, "done")
    steps = [task("slow"), task("a", attempts=1), task("b", attempts=1), task("after-b", depends_on=["b"])]
    driver = run.start("run", plan(*steps, task("after-slow", depends_on=["slow"])))
    workers.launched("a")
    eventually(lambda: [*tasks(person.crew_status()).values()].count("blocked") == 2)

    assert tasks(person.crew_skip("b"))["b"] == "skipped"
    eventually(lambda: tasks(person.crew_status())["after-b"] == "completed")
    person.crew_retry("a")
    workers.launched("a", 2)
    eventually(lambda: tasks(person.crew_status())["a"] == "blocked")
    plan(*steps, task("after-slow", goal="Edited", depends_on=["slow"]), task("new", depends_on=["a"]))
    retry_edited(person, "a")
    eventually(lambda: tasks(person.crew_status())["new"] == "completed")

    (user / "go").touch()
    assert driver.wait(60) == 0
    assert [len(workers.prompts(each)) for each in ("slow", "a", "b")] == [1, 3, 1]
    assert "Edited" in workers.prompts("after-slow")[0]
    person.replay_verify(person.crew_status().id)


def test_a_skip_and_an_edited_plan_survive_a_stop(run, plan, workers, person):
    workers.will("slow", "sleep 600", "echo done")
    workers.will("a", "exit 1", "echo done")
    workers.will("b", "exit 1", "echo done")
    steps = [task("a", attempts=1), task("b", attempts=1), task("slow")]
    driver = run.start("run", plan(*steps, max_workers=1))
    workers.launched("slow")
    person.crew_skip("a")
    file = plan(steps[0], task("b", goal="Edited"), steps[2], max_workers=1)
    retry_edited(person, "b")
    stopped = person.crew_stop()
    driver.wait(60)
    Path(file).unlink()

    person.run(resume=stopped.id)
    assert tasks(person.crew_status()) == {"a": "skipped", "b": "completed", "slow": "completed"}
    assert (len(workers.prompts("a")), "Edited" in workers.prompts("b")[1]) == (1, True)
