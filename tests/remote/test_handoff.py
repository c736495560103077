import json
import signal

import pytest

import tenfour
from tenfour.core.home_wide import daemon_state
from tenfour.flows.runs import run_store
from tenfour.remote import handoff, handoff_records
from tests.flows.helpers import shell, step
from tests.rig.server import Server
from tests.rig.waiting import eventually
from tests.rig.web import Answer, openai_events
from tests.rpc.helpers import TOKEN, gated, log, logged, open_gate

pytestmark = pytest.mark.slow

# The real command, which is killed just before or after one function.
DYING = """
import os, pkgutil, sys
from tenfour.cli.main import main
when, _, target = os.environ["DIE"].partition(" ")
owner, _, name = target.rpartition(".")
owner = pkgutil.resolve_name(f"tenfour.{owner}")
real = getattr(owner, name)
def dying(*given, **named):
    if when == "after":
        real(*given, **named)
    os.kill(os.getpid(), 9)
setattr(owner, name, dying)
sys.exit(main())
"""
ONCE_EACH = ["first user", "second user", "second box", "third box"]


@pytest.fixture
def job(flow):
    steps = (
        logged("first", once=True),
        gated("second", depends_on=["first"]),
        logged("third", depends_on=["second"]),
    )
    return flow(*steps, name="job")


@pytest.fixture
def box(machine, job):
    return Server(machine("box"), "--flows", job, TENFOUR_TOKEN=TOKEN)


@pytest.fixture
def midway(run, job, person):
    """A run whose second step is under way, and the process that drives it."""
    driver = run.start("run", job)
    eventually(lambda: len(log()) == 2)
    return person.replay_list()[0].id, driver


def finish(box, run_id):
    eventually(lambda: "second box" in log())
    open_gate()
    with tenfour.Client(box.url, TOKEN) as client:
        return [event.type for event in client.run_events(run_id)]


@pytest.mark.parametrize(
    "moment",
    [
        "after remote.handoff.fence",
        "after remote.handoff.count_sending",
        "before remote.handoff.finish",
        "after remote.handoff.finish",
    ],
)
def test_with_the_sender_killed_it_finishes_once(run, person, box, midway, moment):
    run_id, driver = midway
    assert run.script(DYING, "handoff", run_id, box.url, DIE=moment, TENFOUR_TOKEN=TOKEN).wait(60) == -9
    assert driver.wait(60) == 1
    with pytest.raises(tenfour.Conflict, match="fenced"):
        person.run(resume=run_id)
    assert run.json("handoff", run_id, box.url, TENFOUR_TOKEN=TOKEN)["state"] == "handed_off"
    assert finish(box, run_id).count("run.completed") == 1
    assert log() == ONCE_EACH


@pytest.mark.parametrize("moment", ["before remote.handoff.adopt", "after remote.handoff.adopt"])
def test_with_the_receiver_killed_it_finishes_once(run, person, machine, job, midway, moment):
    (run_id, _), there = midway, machine("box")
    dying = there.script(
        DYING, "serve", "--json", "--bind", "0", "--flows", job, DIE=moment, TENFOUR_TOKEN=TOKEN
    )
    url = json.loads(dying.stdout.readline())["url"]
    assert "stays fenced" in run("handoff", run_id, url, status=1, TENFOUR_TOKEN=TOKEN).stderr
    with pytest.raises(tenfour.Conflict, match="fenced"):
        person.run(resume=run_id)
    box = Server(there, "--flows", job, bind=url.removeprefix("http://"), TENFOUR_TOKEN=TOKEN)
    assert "stays fenced" in run("handoff", run_id, url, status=3, TENFOUR_TOKEN="wrong").stderr
    other_url = url.replace("127.0.0.1", "localhost")
    assert "already" in run("handoff", run_id, other_url, status=3, TENFOUR_TOKEN=TOKEN).stderr
    run("handoff", run_id, url, TENFOUR_TOKEN=TOKEN)
    assert finish(box, run_id).count("run.completed") == 1
    assert log() == ONCE_EACH


def test_a_run_is_sent_only_once_its_driver_has_stopped_or_died(run, flow, box, midway, person):
    run_id, driver = midway
    driver.send_signal(signal.SIGSTOP)
    handing = run.start("handoff", run_id, box.url, TENFOUR_TOKEN=TOKEN)

    def is_fenced():
        with pytest.raises(tenfour.Conflict) as caught:
            person.run(resume=run_id)
        return "fenced" in str(caught.value)

    eventually(is_fenced)
    assert box.run.json("replay", "list") == []
    driver.kill()
    assert handing.wait(60) == 0
    eventually(lambda: "second box" in log())
    # A fork ends what its parent left running, which on one machine must not be the receiver's step.
    person.replay_fork(run_id, flow=flow(shell("other", "true"), file="other.json"))
    finish(box, run_id)
    assert log() == ONCE_EACH
    box.run("replay", "verify", run_id)


def test_a_refusal_leaves_the_run_here_and_a_run_can_come_back(run, flow, machine, job, box, midway, person):
    run_id, driver = midway
    edited = Server(
        machine("other"), "--flows", flow(logged("first"), name="job", file="e.json"), TENFOUR_TOKEN=TOKEN
    )
    assert "same files" in run("handoff", run_id, edited.url, status=3, TENFOUR_TOKEN=TOKEN).stderr
    narrow = box.run.json("token", "create", "laptop", "--flows", "job")["token"]
    assert "--handoff" in run("handoff", run_id, box.url, status=3, TENFOUR_TOKEN=narrow).stderr
    assert driver.poll() is None
    here = Server(run, "--flows", job, TENFOUR_TOKEN=TOKEN)
    assert f"--resume {run_id}" in run("handoff", run_id, here.url, status=3, TENFOUR_TOKEN=TOKEN).stderr

    assert box.url in run("handoff", run_id, box.url, TENFOUR_TOKEN=TOKEN).stdout
    eventually(lambda: "second box" in log())
    box.run("handoff", run_id, here.url, TENFOUR_TOKEN=TOKEN)
    finish(here, run_id)
    assert log() == ["first user", "second user", "second box", "second user", "third user"]
    assert (person.replay_inspect(run_id).state, box.run.json("replay", "list")[0]["state"]) == (
        "completed",
        "handed_off",
    )
    assert "completed" in run("handoff", run_id, box.url, status=3, TENFOUR_TOKEN=TOKEN).stderr


def test_what_was_spent_travels_and_a_raised_budget_does_not(
    run, flow, machine, settings, web, connect, user
):
    settings(f'[llm.providers]\nlocal = {{base_url = "{web.url}/v1", model = "small"}}')
    web.on("/v1/chat/completions", Answer(openai_events("Hi")))
    say = step("say", "llm.complete", {"provider": "local", "prompt": "Hello"})
    job = flow(say, shell("then", "false", depends_on=["say"]), name="job", budget={"tokens": 5})
    failed = connect().run(job, budget={"tokens": 1_000}, fail_on="never")
    # Away from this home, whose settings it would take for a project's.
    box = Server(machine("box"), "--flows", user / job, cwd=user.parent, TENFOUR_TOKEN=TOKEN)
    run("handoff", failed.id, box.url, TENFOUR_TOKEN=TOKEN)
    with tenfour.Client(box.url, TOKEN) as client:
        *_, last = client.run_events(failed.id)
    assert "The budget is spent (5 tokens)" in last.reason


def test_a_run_that_makes_commits_is_neither_sent_nor_taken(shop, flow, person):
    task = {"id": "edit", "goal": "Edit it", "agent": "bob", "files": ["README.md"]}
    record = run_store.load(person._hub, person.run(flow(task), budget={"time": 0}, fail_on="never").id)
    with pytest.raises(tenfour.Refused, match="makes commits"):
        person.handoff(record.id, "http://127.0.0.1:1")
    assert person.run(resume=record.id, fail_on="never").state == "failed"  # It is not fenced.
    with pytest.raises(tenfour.Refused, match="makes commits"):
        handoff.unpack(record.id, handoff.pack(person._hub, record), record.flow, shop)


def test_a_detached_run_that_has_not_started_can_be_handed_off(run, person, box, job, monkeypatch):
    monkeypatch.setattr(daemon_state, "request", lambda tx: None)
    run_id = person.run(job, detach=True).id
    assert person.replay_inspect(run_id).state == "queued"
    run("handoff", run_id, box.url, TENFOUR_TOKEN=TOKEN)
    assert finish(box, run_id)[-1] == "run.completed"
    assert log() == ["first box", "second box", "third box"]


def test_a_hop_outlasts_its_run_for_as_long_as_it_may_be_repeated(
    person, flow, connect, advance, monkeypatch
):
    monkeypatch.setenv("TENFOUR_RETENTION_DAYS", "1")
    done = person.run(flow(shell("only", "true"))).id
    with person._hub.write() as tx:
        handoff_records.save(tx, done, handoff_records.Hop(1, time=tx.now))

    def after(days):
        advance(days * 86_400)
        with connect()._hub.read() as tx:
            return bool(run_store.label_of(tx, done)), handoff_records.has_arrived(tx, done, 1)

    assert after(handoff_records.REPEAT_DAYS) == (False, True)
    assert after(2) == (False, False)


def test_an_old_hand_off_that_may_have_arrived_stays_fenced_and_is_not_sent_again(
    person, job, connect, advance, monkeypatch
):
    monkeypatch.setattr(daemon_state, "request", lambda tx: None)
    run_id, url = person.run(job, detach=True).id, "http://127.0.0.1:1"
    hop = handoff.fence(person._hub, run_id, url)
    handoff.count_sending(person._hub, run_id, hop, url, change=+1)
    advance(20 * 86_400)
    handoff.fence(person._hub, run_id, url)  # A repeat does not start the time again.
    advance(20 * 86_400)
    with pytest.raises(tenfour.Conflict, match="over 30 days ago"):
        connect().handoff(run_id, url)
    with person._hub.read() as tx:
        assert run_store.handoff_url(tx, run_id) == url
