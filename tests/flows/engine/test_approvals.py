"""A step that waits for the user holds none of the flow's workers."""

import json
from pathlib import Path

import pytest

from tests.rig.waiting import eventually

from ..helpers import shell, step

WORK = shell("work", "touch worked", depends_on=["first"])


def requests_of(person, count):
    found = []
    eventually(lambda: found.extend(person.read()) or len(found) >= count)
    return found


@pytest.mark.parametrize("agent", ["person", "{{ input.approver }}"])
def test_open_approvals_leave_the_workers_to_other_steps(run, flow, person, agent):
    approve = {"id": "approve", "agent": agent, "goal": "Ship {{ item }}?", "for_each": [1, 2, 3]}
    flow(approve, name="inner", max_workers=1)
    ask = step("ask", "inner", {"approver": person.me().name})
    wait = shell("first", "while [ ! -e open ]; do sleep 0.05; done")
    driver = run.start("run", flow(ask, wait, WORK, max_workers=2), "--json")
    asked = requests_of(person, 3)
    Path("open").touch()
    eventually(Path("worked").exists)
    for request in asked:
        person.answer(request.id, "yes")
    assert json.load(driver.stdout)["state"] == "completed"


def test_a_task_that_waits_for_the_users_review_lets_the_next_one_work(workers, run, flow, person):
    workers.says("a", "Done"), workers.says("b", "Done")
    tasks = [{"id": id, "agent": "script", "goal": "Work", "review": "person"} for id in "ab"]
    driver = run.start("run", flow(*tasks, max_workers=1), "--json")
    for request in requests_of(person, 2):
        person.answer(request.id, "ship")
    assert json.load(driver.stdout)["state"] == "completed"


@pytest.mark.slow
def test_an_approval_that_times_out_gives_back_no_worker_that_it_did_not_hold(person, flow):
    approve = {"id": "ask", "agent": "{{ 'person' }}", "goal": "Ship?", "timeout": 0.5}
    alone = shell("work", "mkdir busy; sleep 0.3; rmdir busy", for_each=[1, 2, 3, 4])
    ended = person.run(flow(approve, alone, max_workers=1), fail_on="never")
    assert [each.state for each in ended.steps] == ["failed", *["completed"] * 5]


@pytest.mark.parametrize(
    ("answer", "keys", "state"),
    [
        ("No, not yet", {}, "pending"),
        ("no objection", {}, "completed"),
        ("no", {"if_": "{{ steps.ask.output == 'yes' }}"}, "skipped"),
    ],
)
def test_a_no_that_no_step_reads_stops_the_steps_after_it(run, flow, person, answer, keys, state):
    ask = {"id": "ask", "agent": "person", "goal": "Ship?"}
    driver = run.start("run", flow(ask, shell("ship", "true", depends_on=["ask"], **keys)), "--json")
    person.answer(requests_of(person, 1)[0].id, answer)
    assert json.load(driver.stdout)["steps"][1]["state"] == state
