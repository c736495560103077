"""A real host that works on a task is in `tail` as it goes, once, although its hooks report too."""

import pytest

from tests.crews.helpers import workers_of
from tests.rig.model import say
from tests.rig.waiting import eventually

from .test_workers import details, equip, shell, write_flow  # noqa: F401

pytestmark = pytest.mark.slow


def test_a_workers_command_is_seen_while_it_runs(host, equip, model, run, person, user):  # noqa: F811
    command = f'until [ -e "{user}/go" ]; do sleep 0.1; done; echo made > a; echo "shell"-ended'
    model.on("Make the file", shell(host, command))
    model.on("shell-ended", say("It is there."))
    file = write_flow({"id": "a", "goal": "Make the file", "agent": host.name, "files": ["a"]})
    running = run.start("run", file, **equip(host))
    eventually(lambda: f"running {command}" in [each.activity for each in person.who()])
    (user / "go").touch()
    assert running.wait() == 0

    prompt, call, reply = person.tail()
    assert "Make the file" in prompt.text
    assert (call.text, reply.text) == (f"running {command}", "It is there.")
    [launch] = details(run, run.json("replay", "list")[0])["launches"]
    assert [entry["role"] for entry in launch["transcript"]][-3:] == ["tool", "result", "assistant"]
    assert launch["transcript"][-3]["text"] == call.text
    assert "shell-ended" in launch["transcript"][-2]["text"].replace("output: ", "").splitlines()


def test_an_interrupt_ends_a_worker_and_its_command(host, equip, model, run, person, user):  # noqa: F811
    model.on("Make the file", shell(host, "touch started; sleep 600; echo made > a"))
    file = write_flow({"id": "a", "goal": "Make the file", "agent": host.name, "files": ["a"]})
    running = run.start("run", file, **equip(host))
    eventually(lambda: list(user.glob(".tenfour/worktrees/*/*/started")))
    [worker] = [each.name for each in person.who() if each.name.startswith("a-")]
    assert run.json("interrupt", worker)["how"] == "stopped_worker"
    assert running.wait() == 1
    eventually(lambda: not workers_of(user))
    assert "The user interrupted its worker" in run("crew", "status").stdout
