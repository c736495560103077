import json
import signal

import pytest

from tests.rig.sealed import PROJECT

from ..flows.helpers import shell, step


def outcome(driver):
    return json.loads(driver.stdout.read())


def test_a_goal_is_a_request_that_carries_its_dependencies_results(run, flow, bob):
    bob.join("team")
    goal = {"id": "b", "goal": "Check it", "agent": "#team", "depends_on": ["a"]}
    tell = step("c", "send", {"to": "bob", "text": "You said {{ steps.b.output }}"})
    driver = run.start("run", flow(shell("a", "echo built"), goal, tell), "--json")
    [request] = bob.read(wait=True, timeout=60)
    assert (request.kind, request.sender) == ("request", "flow.test")
    assert request.body.startswith("Check it")
    assert '"stdout": "built\\n"' in request.body
    bob.answer(request.id, "{{ fine }}")
    assert outcome(driver)["state"] == "completed"
    assert [message.body for message in bob.read()] == ["You said {{ fine }}"]


@pytest.mark.parametrize(
    ("answer", "state", "publish"),
    [("true", "completed", "completed"), ("false", "completed", "skipped"), ("no", "refused", "pending")],
)
def test_the_user_approves(run, person, answer, state, publish):
    driver = run.start("run", PROJECT / "examples/approval.yaml", "--json")
    [request] = person.read(wait=True, timeout=60)
    person.answer(request.id, answer, state=state)
    assert outcome(driver)["steps"][-1]["state"] == publish


@pytest.mark.parametrize("number", [signal.SIGINT, signal.SIGKILL])
def test_a_resumed_goal_is_not_asked_again(run, flow, bob, number):
    driver = run.start("run", flow({"id": "a", "goal": "Think", "agent": "bob"}))
    [request] = bob.read(wait=True, timeout=60)
    driver.send_signal(number)
    driver.wait()
    bob.answer(request.id, "done")
    assert bob.run(resume=bob.replay_list()[0].id).output == "done"
    assert bob.read() == []


def test_a_goal_that_times_out_is_cancelled_and_a_retry_asks_again(person, flow, bob):
    goal = {"id": "a", "goal": "Think", "agent": "bob", "timeout": 1, "retries": 1, "backoff": 0}
    result = person.run(flow(goal), fail_on="never")
    asked = {each.details["request"] for each in person.replay_inspect(result.id, step="a").steps[0].attempts}
    assert [person.show(each).state for each in asked] == ["cancelled", "cancelled"]


def test_a_message_that_nobody_will_get_fails_its_step(person, flow, bob):
    bob.me(policy="refuse")
    assert (
        "Nobody will get"
        in person.run(flow(step("a", "send", {"to": "bob", "text": "x"})), fail_on="never").reason
    )
