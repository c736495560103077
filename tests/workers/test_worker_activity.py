"""What a launched command prints is in `tail` while it runs, and its record reads as text."""

import json

from tests.crews.helpers import task
from tests.rig.waiting import eventually


def write_flow(user, **keys):
    (user / "flow.json").write_text(
        json.dumps({"name": "crew", "version": "1.0.0", "steps": [task("a", **keys)]})
    )
    return user / "flow.json"


def test_a_workers_output_is_masked_and_shown_as_it_is_printed(shop, user, workers, run, person):
    workers.will("a", 'echo "using $DEPLOY_TOKEN"; until_file go; echo made > a')
    running = run.start("run", write_flow(user), DEPLOY_TOKEN="never-to-be-stored")
    prompt, reply = eventually(lambda: (found := person.tail())[1:] and found)
    assert (prompt.kind, reply.kind, reply.text) == ("prompt", "reply", "using [secret DEPLOY_TOKEN]")
    assert next(each.state for each in person.who() if each.name == reply.agent) == "working"
    (user / "go").touch()
    assert running.wait() == 0
    assert person.tail() == person.tail(reply.agent) == [prompt, reply]


def test_a_residents_turn_is_shown(shop, workers, run, person):
    workers.says("helper", "It is noon.")
    run("agent", "add", "helper", "--host", "script")
    assert person.ask("helper", "What time is it?").answer == "It is noon."
    prompt, reply = person.tail("helper")
    assert ("What time is it?" in prompt.text, reply.text) == (True, "It is noon.")


def test_a_record_shows_a_launch_as_text(shop, user, workers, run):
    workers.will("a", "echo made > a; printf 'I said \"yes\".\\nThen I left.'")
    result = run.json("run", write_flow(user))
    shown = run("replay", "inspect", result["id"], "--step", "a").stdout
    assert '| result: I said "yes".\n    |     Then I left.' in shown
