"""Interrupting a launched worker kills it."""

import json
from concurrent.futures import ThreadPoolExecutor

import pytest

from tests.crews.helpers import task, workers_of
from tests.rig.waiting import eventually


@pytest.fixture
def running_task(user, shop, workers, connect, person):
    """Gives the name of a worker that hangs, and the future of its run."""
    plan = user / "plan.json"
    plan.write_text(json.dumps({"name": "test", "version": "1.0.0", "steps": [task("a")]}))
    workers.will("a", "until_file end", "echo done")
    with ThreadPoolExecutor() as threads:
        outcome = threads.submit(connect().run, str(plan), fail_on="never")
        workers.launched("a")
        yield next(agent.name for agent in person.who() if agent.name.startswith("a-")), outcome
        (user / "end").touch()


def test_a_task_is_tried_again_with_the_words_and_who_gave_them(running_task, workers, person):
    name, outcome = running_task
    assert person.interrupt(name, "use port 8080").how == "stopped_worker"
    assert outcome.result(60).state == "completed"
    assert "A script, and not the user, interrupted you: use port 8080" in workers.prompts("a")[1]


def test_without_words_a_task_waits_for_the_user(running_task, workers, person, user, run):
    name, outcome = running_task
    assert person.interrupt(name).how == "stopped_worker"
    assert outcome.result(60).state != "completed"
    assert (len(workers.prompts("a")), workers_of(user)) == (1, [])
    assert "The user interrupted its worker" in run("crew", "status").stdout


def test_a_resident_fails_its_request_and_then_reads_the_user_s_words(run, workers, alice, person):
    run("agent", "add", "sage", "--host", "script")
    workers.will("sage", "until_file end", "echo understood")
    asked = alice.ask("sage", "Count the rows", wait=False)
    workers.launched("sage")
    assert person.interrupt("sage", "leave the database alone").how == "stopped_worker"
    prompt = workers.launched("sage", 2)
    assert ("leave the database alone" in prompt, "Count the rows" in prompt) == (True, False)
    eventually(lambda: alice.show(asked.id).state == "failed")
    assert alice.show(asked.id).answer == "sage did not finish. The user interrupted it."
