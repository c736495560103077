"""Schedules, through the command and the real background process."""

import json
import os
import signal

import psutil
import pytest

from tenfour.core.home_wide import daemon_state
from tests.rig.waiting import eventually

NEVER_SOON = "0 0 29 2 *"


def latest(person, name):
    return eventually(
        lambda: [each for each in person.schedule_show(name).firings[:1] if each.state != "running"],
        explain=lambda: person.schedule_show(name),
    )[0]


def served_by(person):
    with person._hub.read() as tx:
        return daemon_state.pid(tx)


def make_due(person):
    with person._hub.write() as tx:
        tx.run("UPDATE schedules SET due = ?", tx.now + 0.2)
        tx.notify(daemon_state.TOPIC)


@pytest.fixture
def gated(user):
    """A flow whose second step notes its process, and lasts until there is a file named `go`."""
    steps = [
        {"id": "first", "uses": "shell", "with": {"run": ["sh", "-c", "echo once >> first"]}},
        {
            "id": "slow",
            "uses": "shell",
            "depends_on": ["first"],
            "with": {"run": ["sh", "-c", "echo $$ >> pids; until [ -e go ]; do sleep 0.1; done"]},
        },
    ]
    flow = {"name": "gated", "version": "1.0.0", "steps": steps, "result": "all done"}
    (user / "gated.json").write_text(json.dumps(flow))
    (user / "pids").touch()
    return lambda count: int(eventually(lambda: (user / "pids").read_text().split()[count - 1 :])[0])


def is_gone(pid):
    try:
        return psutil.Process(pid).status() == psutil.STATUS_ZOMBIE
    except psutil.NoSuchProcess:
        return True


@pytest.mark.slow
def test_an_answer_reaches_the_home_agent_and_can_be_read_later(run, person, alice, plugin, home):
    added = run("schedule", "add", "disk", NEVER_SOON, "ask", "alice", "How full?", TZ="Europe/Paris")
    assert "in Europe/Paris" in added.stdout
    assert "already" in run("schedule", "add", "Disk", "@daily", "send", "alice", "x", status=3).stderr
    host = plugin()
    refused = run("schedule", "add", "x", "@daily", "send", "alice", "x", status=3, TENFOUR_HOST=host.token)
    assert "for the user" in refused.stderr
    phone = host.open("phone")
    (home / "config.toml").write_text('[home]\nagent = "phone"')
    make_due(person)
    alice.answer(alice.read(timeout=60)[0].id, "40%\x1b[2J")
    phone.woken(1)
    assert "Schedule disk completed. alice answered: 40%" in phone.turn()
    assert "| alice answered: 40%\\x1b[2J" in run("schedule", "show", "disk").stdout
    assert run.json("schedule", "list")[0]["firings"][0]["state"] == "completed"
    run("schedule", "remove", "disk")
    eventually(lambda: not served_by(person))


@pytest.mark.slow
def test_a_run_outlasts_a_kill_and_a_stop_and_never_overlaps_itself(run, person, gated, user):
    run("schedule", "add", "job", NEVER_SOON, "run", "gated.json")
    run("schedule", "run", "job")
    orphan = gated(1)
    os.kill(served_by(person), signal.SIGKILL)
    eventually(lambda: not served_by(person))
    assert not is_gone(orphan)  # Before any command, which would bring the background process back.

    make_due(person)
    with person._hub.write() as tx:
        tx.run("UPDATE machine SET tidied = 0")  # As after a reboot: the next command starts it.
    assert "Nothing fires" not in run("schedule", "list").stderr
    second = gated(2)
    assert is_gone(orphan)
    eventually(lambda: person.schedule_show("job").firings[0].skipped)

    run("stop")
    eventually(lambda: is_gone(second))
    assert "Nothing fires" in run("schedule", "list").stderr
    (user / "go").touch()
    run.start("background")
    assert latest(person, "job").output == "all done"
    assert len(person.schedule_show("job").firings) == len(person.replay_list()) == 1
    assert (user / "first").read_text() == "once\n"


@pytest.mark.slow
def test_a_broken_flow_is_reported_and_removing_a_schedule_stops_its_run(person, gated, user):
    person.schedule_add("job", NEVER_SOON, "run", "gated.json")
    (user / "gated.json").rename(user / "aside")
    person.schedule_run("job")
    assert latest(person, "job").state == "failed"
    assert "gated.json" in person.read()[0].body

    (user / "aside").rename(user / "gated.json")
    person.schedule_run("job")
    pid = gated(1)
    person.schedule_remove("job")
    eventually(lambda: is_gone(pid))


def test_a_schedule_shows_what_it_was_given(run, bob, gated):
    def added(*words):
        found = run.json("schedule", "add", words[0], NEVER_SOON, *words)
        return found["text"], found["input"], found["deadline"]

    assert added("run", "gated.json", "--input", '{"loud": true}') == (None, {"loud": True}, None)
    assert added("ask", "bob", "Well?", "--deadline", "10m") == ("Well?", None, 600)
    assert "within 10 min" in run("schedule", "show", "ask").stdout
