"""Steps done by real workers, each in a home of its own."""

import shutil
import signal
from collections import Counter
from concurrent.futures import ThreadPoolExecutor
from pathlib import Path

import pytest

import tenfour
from tenfour.remote.step_requests import StepOutcome, StepRequest
from tests.flows.helpers import shell, step
from tests.rig.sealed import PROJECT
from tests.rig.server import Server
from tests.rig.waiting import eventually
from tests.rpc.helpers import TOKEN, gated, log, open_gate

both = pytest.mark.parametrize("transport", ["nats", "http"])
pytestmark = pytest.mark.slow

STEPS = """
import os, time, tenfour

@tenfour.step("test.double")
def double(n: int) -> dict:
    home = os.path.basename(os.environ["HOME"])
    with open("log", "a") as log:
        print(n, home, file=log)
    while home == os.environ.get("STUCK"):
        time.sleep(0.05)
    return {"twice": 2 * n, "by": home}
"""
NUMBER = {"type": "object", "required": ["n"], "properties": {"n": {"type": "integer"}}}


class Fleet:
    """Workers, and a caller that knows them."""

    def __init__(self, request, transport):
        self._get, self.workers = request.getfixturevalue, []
        self.broker = self._get("broker") if transport == "nats" else None

    def add(self, flows, *words, **env):
        name = f"w{len(self.workers)}"
        where = ["--nats", f"{self.broker.url}/{name}"] if self.broker else []
        env = {"TENFOUR_TOKEN": TOKEN, "TENFOUR_REMOTE_PATIENCE": "3"} | env
        machine = self._get("machine")(name)
        self.workers.append(Server(machine, "--flows", flows, *where, *words, **env))
        return self.workers[-1]

    def env(self, token=TOKEN):
        urls = self.broker.url if self.broker else " ".join(each.url for each in self.workers)
        return {"TENFOUR_REMOTE_WORKERS": urls, "TENFOUR_TOKEN": token, "TENFOUR_REMOTE_PATIENCE": "3"}

    def caller(self, token=TOKEN, patience=3):
        for name, value in (self.env(token) | {"TENFOUR_REMOTE_PATIENCE": str(patience)}).items():
            self._get("monkeypatch").setenv(name, value)
        return self._get("connect")()

    def user_at(self, worker):
        return self._get("closing").enter_context(tenfour.connect(home=worker.run.user / ".tenfour"))


@pytest.fixture
def fleet(request, transport):
    return Fleet(request, transport)


@pytest.fixture
def pool(closing):
    made = ThreadPoolExecutor()
    closing.callback(made.shutdown, wait=False)
    return made


@pytest.fixture
def doubling(flow):
    Path("workers").mkdir()
    Path("workers/steps.py").write_text(STEPS)
    work = step("work", "test.double", {"n": "{{ input.n }}"})
    return flow(work, name="double", file="workers/double.json", python="steps.py", input=NUMBER)


def details(me, run, path):
    return [each.details for each in me.replay_inspect(run.id, step=path).steps[0].attempts]


@pytest.mark.parametrize("transport", ["nats"])
def test_200_steps_over_three_workers_one_killed_and_then_none(fleet, flow, doubling, pool):
    patience = 8  # The counts below are exact, so a busy worker must not be taken for dead.
    variables = {"STUCK": "w0", "TENFOUR_REMOTE_PATIENCE": str(patience)}
    victim, *others = (fleet.add(doubling, "--runs", "4", **variables) for _ in range(3))
    each = step("each", "double@1.0.0", {"n": "{{ item }}"}, for_each="{{ input.numbers }}")
    me, many = (
        fleet.caller(patience=patience),
        flow(each, name="many", file="workers/many.json", max_workers=12),
    )
    running = pool.submit(me.run, many, input={"numbers": list(range(200))})
    eventually(lambda: sum(line.endswith("w0") for line in log()) == 4 or running.done())
    victim.kill()
    run = running.result(240)

    assert [each["twice"] for each in run.output] == [2 * n for n in range(200)]
    assert {each["by"] for each in run.output} == {"w1", "w2"}
    tries = [each.attempts for each in me.replay_inspect(run.id, verbose=True).steps[1:]]
    assert Counter(map(len, tries)) == {1: 200}
    requests = [me.show(attempt.details["request"]) for [attempt] in tries]
    assert Counter((each.state, each.attempt) for each in requests) == {
        ("completed", 1): 196,
        ("completed", 2): 4,
    }
    accepted = Counter(e.subject for e in me.feed(kind="request", limit=10_000) if e.action == "completed")
    assert accepted == Counter(each.id for each in requests)
    assert len(log()) == 204
    assert not any(agent.unread for agent in me.who(all=True))
    eventually(lambda: fleet.broker.stream("TENFOUR_STEPS")["state"]["messages"] == 0)

    for worker in others:
        worker.kill()
    assert me.run(many, input={"numbers": [1, 2]}).output == [{"twice": n, "by": "user"} for n in (2, 4)]


@both
def test_a_flow_that_only_a_worker_has_is_checked_recorded_and_replayed(fleet, flow, doubling, run, home):
    echo = step("same", "schema.validate", {"value": "{{ input.text }}", "schema": {}})
    worker = fleet.add(f"{doubling},{flow(echo, name='echo', file='workers/echo.json')}")
    me = fleet.caller()
    flow(step("a", "double@1.0.0", {"n": 1}), name="app", file=home / "flows/app.json")
    assert "warning" not in run("doctor", **fleet.env()).stdout
    main = flow(step("a", "double", {"n": "{{ input.n }}"}), shell("b", "true", depends_on=["a"]))
    done = me.run(main, input={"n": 21})
    assert [(each.id, each.state) for each in done.steps] == [("a", "completed"), ("b", "completed")]
    assert done.steps[0].output == {"twice": 42, "by": "w0"}
    me.replay_verify(done.id)
    assert me.replay_fork(done.id, at_step="b").steps[0].reused
    assert "does not fit" in me.run(main, input={"n": "x"}, fail_on="never").reason
    assert log() == ["21 w0"]
    large = flow(step("a", "echo", {"text": "{{ input.text }}"}), name="large")
    assert me.run(large, input={"text": "é" * (1 << 20)}).output == "é" * (1 << 20)

    for wrong, said in [({"m": 1}, "no argument"), ({}, "needs the argument n")]:
        with pytest.raises(tenfour.Invalid, match=said):
            me.flow_validate(flow(step("a", "double", wrong), name="wrong"))
    with pytest.raises(tenfour.Invalid, match="There is no flow"):
        me.run(flow(step("a", "double@2.0.0", {"n": 1}), name="newer"))

    # The caller's own definition is laxer on the way in, and stricter on the way out.
    flow(shell("here", "true"), name="double", output={"required": ["thrice"]})
    assert "The input of double@1.0.0" in me.run(main, input={"n": "x"}, fail_on="never").reason
    assert "'thrice' is a required" in me.run(main, input={"n": 1}, fail_on="never").reason
    assert "token is wrong" in fleet.caller("wrong").run(main, input={"n": 1}, fail_on="never").reason

    worker.kill()
    assert "No worker offers double@1.0.0" in me.replay_fork(done.id, at_step="a", fail_on="never").reason


@both
def test_a_slow_worker_keeps_its_step_and_a_frozen_ones_result_is_refused(fleet, flow, pool):
    slow = flow(gated("work"), name="slow", file="workers/slow.json")
    workers = {f"w{n}": fleet.add(slow) for n in range(2)}
    me = fleet.caller()
    running = pool.submit(me.run, flow(step("a", "slow")))
    [first] = eventually(log)
    with pytest.raises(TimeoutError):
        running.result(5)  # Longer than `remote.patience`.
    assert log() == [first]

    frozen = workers[first.split()[1]].process
    frozen.send_signal(signal.SIGSTOP)
    eventually(lambda: len(log()) == 2)
    frozen.send_signal(signal.SIGCONT)
    open_gate()
    [attempt] = details(me, running.result(60), "a")
    second = log()[1].split()[1]
    assert (len(attempt["workers"]), me.show(attempt["request"]).attempt) == (2, 2)
    with tenfour.Client(workers[second].url, TOKEN) as client:
        assert client.replay_inspect(attempt["run"]).state == "completed"


def test_only_the_current_attempt_finishes_a_request(person):
    request = StepRequest(person._hub, "flow.test", "slow@1.0.0", {}, "key", False, None)
    request.open("Run it.")
    old, new = request.accept("one"), request.accept("two")
    for late in (lambda: request.heartbeat(old), lambda: request.finish(old, StepOutcome("a", "stale"))):
        with pytest.raises(tenfour.Conflict, match="not the current one"):
            late()
    request.finish(new, StepOutcome("b", "fresh"))
    with pytest.raises(tenfour.Conflict):
        request.finish(old, StepOutcome("a", "stale"))
    assert (request.outcome.output, person.show(request.id).attempt) == ("fresh", 2)


@both
def test_when_its_last_worker_dies_a_step_is_run_here_unless_it_is_once(fleet, flow, pool):
    worker = fleet.add(flow(gated("work"), name="slow"))
    me = fleet.caller()
    plain, once = flow(step("a", "slow")), flow(step("a", "slow", once=True), name="careful")
    runs = [pool.submit(fleet.caller().run, each, fail_on="never") for each in (plain, once)]
    eventually(lambda: len(log()) == 2)
    worker.kill()
    open_gate()
    fallen, lost = (each.result(60) for each in runs)
    assert [(each.id, each.state) for each in fallen.steps] == [("a", "completed"), ("a/work", "completed")]
    assert me.show(details(me, fallen, "a")[0]["request"]).state == "cancelled"
    me.replay_verify(fallen.id)
    assert "see whether it took effect" in lost.reason
    assert me.run(resume=lost.id, fail_on="never").state == "waiting"
    assert log() == ["work w0", "work w0", "work user"]
    assert me.run(resume=lost.id, rerun=["a"]).state == "completed"


@both
def test_a_timeout_stops_the_worker_and_a_killed_caller_finds_its_step_again(fleet, flow, run):
    there = fleet.user_at(fleet.add(flow(gated("work"), name="slow", file="workers/slow.json")))
    me = fleet.caller()
    for seconds in (3, 12, 48):  # Until the machine is quick enough to begin the step in time.
        hasty = flow(step("a", "slow", timeout=seconds), name="hasty")
        assert "timeout" in me.run(hasty, fail_on="never").reason
        eventually(lambda: {each.state for each in there.replay_list()} <= {"interrupted"})
        if log():
            break
    assert (len(log()), there.replay_list()[0].state) == (1, "interrupted")

    caller = run.start("run", flow(step("a", "slow")), **fleet.env())
    eventually(lambda: len(log()) == 2)
    caller.kill()
    caller.wait()
    open_gate()
    eventually(lambda: there.replay_list()[0].state == "completed")
    assert (me.run(resume=me.replay_list()[0].id).state, len(log())) == ("completed", 2)


@pytest.mark.parametrize("transport", ["nats"])
def test_a_worker_takes_steps_only_under_a_token_that_names_the_flow(fleet, flow, doubling, run):
    there = fleet.user_at(fleet.add(doubling))
    right, other = (there.token_create("laptop", flows=[name]) for name in ("double", "other"))
    main = flow(step("a", "double", {"n": "{{ item }}"}, for_each=[1, 2, 3]))
    assert {each["by"] for each in fleet.caller(right.token).run(main).output} == {"w0"}
    there.token_revoke(right.id)
    for token, said in [("", "needs a token"), (right.token, "revoked"), (other.token, "no flow")]:
        with pytest.raises(tenfour.TenfourError, match=said):
            fleet.caller(token).run(main)

    # Beside a worker that does take the token, it pulls tickets and leaves them.
    fleet.add(doubling, TENFOUR_TOKEN="another")
    assert {each["by"] for each in fleet.caller("another").run(main).output} == {"w1"}
    assert "named w0" in run("serve", "--nats", f"{fleet.broker.url}/w0", status=3).stderr
    assert "--insecure" in run("serve", "--nats", "nats://broker.invalid:4222", status=3).stderr


@pytest.mark.parametrize("transport", ["nats"])
def test_a_step_outlasts_a_broker_that_loses_its_disk(fleet, flow, pool):
    fleet.add(flow(gated("work"), name="slow", file="workers/slow.json"))
    me, [node] = fleet.caller(patience=15), fleet.broker.nodes
    running = pool.submit(me.run, flow(step("a", "slow")))
    eventually(log)
    node.kill()
    shutil.rmtree(node.folder / "jetstream")
    node.start()
    open_gate()
    assert (running.result(60).state, log()) == ("completed", ["work w0"])
    eventually(lambda: (fleet.broker.stream("TENFOUR_STEPS") or {}).get("consumer_detail"))
    assert me.run("test.json").state == "completed"


def test_the_research_example_is_valid_without_its_libraries(person):
    assert person.flow_validate(str(PROJECT / "examples/research/research.yaml")).warnings == []
