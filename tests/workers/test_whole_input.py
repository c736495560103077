"""A plain command has no tool with which to fetch the rest of anything, so nothing is cut on its way."""

import json

import pytest

from tests.crews.helpers import task
from tests.rig.waiting import eventually

pytestmark = pytest.mark.slow


@pytest.fixture
def run_flow(person, user):
    def run_flow(*steps, **options):
        (user / "job.json").write_text(json.dumps({"name": "job", "version": "1.0.0", "steps": steps}))
        return person.run(str(user / "job.json"), **options)

    return run_flow


@pytest.fixture
def sage(run, workers):
    run("agent", "add", "sage", "--host", "script")


@pytest.mark.parametrize("length", [150_000, 1_500_000])
def test_a_worker_gets_all_of_a_long_goal(workers, run_flow, length):
    goal = "é" * length + " The end."
    workers.says("long", "Read.")
    run_flow(task("long", goal="{{ input.text }}"), input={"text": goal})
    assert workers.prompts("long")[0].endswith(goal)


def test_a_resident_gets_all_of_a_long_question(workers, sage, alice):
    question = "x" * 1_000_000 + " The end."
    workers.says("sage", "Read.")
    assert alice.ask("sage", question, timeout=60).state == "completed"
    [prompt] = workers.prompts("sage")
    assert question in prompt
    assert "peer_" not in prompt


def test_a_resident_with_no_conversation_gets_the_question_again_with_what_it_waited_for(
    workers, sage, alice, bob
):
    workers.will("sage", "tenfour ask bob Which? --no-wait >/dev/null; echo Asking bob", "echo Done")
    asked = alice.ask("sage", "Find the column", wait=False)
    eventually(lambda: alice.show(asked.id).state == "in_progress")
    bob.answer(bob.read()[0].id, "tenant_id")
    prompt = workers.launched("sage", 2)
    assert "Find the column" in prompt
    assert "tenant_id" in prompt


def test_a_reviewer_gets_all_of_a_long_answer_and_diff(workers, run_flow, shop):
    workers.will("long", "seq 1 40000 > numbers.txt; seq 100001 103000")
    workers.says("long-review", "ship")
    run_flow(task("long", "numbers.txt", review="script"))
    [prompt] = workers.prompts("long-review")
    assert "| 103000\n" in prompt
    assert prompt.endswith("| +40000")


def test_a_worker_is_told_that_it_has_only_the_end_of_a_checks_output(workers, run_flow):
    workers.will("long", "echo one", "touch fixed; echo two")
    run_flow(task("long", check="seq 1 5000; test -e fixed"))
    assert "only the end of its output" in workers.prompts("long")[1]


def test_a_residents_answer_that_no_message_can_hold_fails_the_request(workers, sage, alice):
    workers.will("sage", "seq 1 200000", "seq 1 200000")
    asked = alice.ask("sage", "Count", timeout=60)
    assert (asked.state, "over the limit" in asked.answer) == ("failed", True)
    alice.send("sage", "Count")
    assert alice.read(timeout=60)[-1].body.endswith("was cut here, at the limit of a message.)")


def test_an_answer_that_is_not_utf8_fails_with_that_cause(workers, run_flow):
    workers.will("odd", r"printf 'caf\351'")
    ended = run_flow(task("odd", attempts=1), fail_on="never")
    assert (ended.state, "not UTF-8" in ended.reason) == ("failed", True)
