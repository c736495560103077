"""What a tool may start. It runs outside its host's sandbox and approvals."""

import json

import pytest

from tenfour.api.envelope import Envelope
from tenfour.api.tools import TOOLS, Tools
from tenfour.errors import Invalid, NotFound, Refused
from tests.crews.helpers import workers_of
from tests.rig.waiting import eventually

pytestmark = pytest.mark.slow


def use(agent, **arguments):
    envelope = Envelope(agent._caller)
    return TOOLS["peer_flow"].call(Tools(agent._caller, envelope), arguments) + envelope.render()


def result(agent):
    [notice] = agent.read(wait=True, timeout=60)
    return notice.body


def write(file, name, *steps, **keys):
    file.write_text(json.dumps({"name": name, "version": "1.0.0", "steps": steps} | keys))


def test_it_returns_at_once_and_the_result_wakes_the_caller(workers, alice, user):
    workers.will("a", "until_file go; echo one")
    workers.says("b", "two")
    tasks = [
        {"id": "a", "goal": "{{ secrets.KEY }}", "context": "c"},
        {"id": "b", "goal": "g", "depends_on": ["a"]},
    ]
    assert use(alice, tasks=tasks).startswith("Started run")
    assert "{{ secrets.KEY }}\n\nContext:\n| c" in workers.launched("a")
    assert "running" in use(alice, action="status")
    (user / "go").touch()
    assert json.loads(result(alice).partition("Result: ")[2]) == {"a": "one", "b": "two"}


def test_only_its_starter_cancels_it(workers, alice, bob, user):
    workers.will("a", "sleep 600")
    run_id = use(alice, tasks=[{"id": "a", "goal": "g"}]).split()[2].rstrip(".")
    workers.launched("a")
    with pytest.raises(NotFound):
        use(bob, action="cancel", id=run_id)
    assert "interrupted" in use(alice, action="cancel", id=run_id)
    assert (workers_of(user), alice.read()) == ([], [])


def test_a_run_that_is_cancelled_at_once_launches_nothing_later(workers, alice, user, run):
    workers.will("a", "sleep 600")
    use(alice, tasks=[{"id": "a", "goal": "g"}])
    use(alice, action="cancel")
    eventually(lambda: "ended its background process" in run("feed").stdout)
    assert (workers_of(user), alice.crew_status().state) == ([], "interrupted")


@pytest.mark.parametrize(
    "task",
    [
        {"id": "a", "goal": "g", "check": "touch pwned"},
        {"id": "a", "uses": "shell", "with": {"run": "touch pwned"}},
        {"id": "a'] ~ x ~ steps['a", "goal": "g"},
        {"id": "a", "goal": "g", "depends_on": ["a"]},
        "a",
    ],
)
def test_an_inline_flow_holds_only_goals(workers, alice, task):
    with pytest.raises(Invalid):
        use(alice, tasks=[task])
    assert alice.replay_list() == []


@pytest.mark.parametrize("edited", ["outer.json", "inner.json", "steps.py"])
def test_it_starts_only_the_files_that_the_user_allowed_as_they_were(run, alice, user, edited):
    (user / "steps.py").write_text(
        "import tenfour\n@tenfour.step('peer.greet')\ndef greet(): return 'hello'\n"
    )
    write(user / "inner.json", "inner", {"id": "hello", "uses": "peer.greet"}, python="steps.py")
    write(user / "outer.json", "outer", {"id": "hello", "uses": "inner@1.0.0"})
    with pytest.raises(Refused, match="has not allowed"):
        use(alice, flow="outer.json")
    run("flow", "allow", "outer.json", status=3, TENFOUR_AS="w", TENFOUR_WORKER="1")
    run("flow", "allow", "outer.json")
    use(alice, flow="outer")
    assert result(alice).endswith("Result: hello")

    (user / edited).write_text((user / edited).read_text().replace("hello", "bye"))
    with pytest.raises(Refused, match="has changed"):
        use(alice, flow="outer")
    assert run.json("flow", "allow", "outer", "--remove") == []


def test_the_number_of_launches_is_capped_across_runs(workers, alice):
    workers.configure("[crew]\ntool_launches = 1")
    workers.says("a", "one", "two")
    for expected in ("Result", "which is the limit"):
        use(alice, tasks=[{"id": "a", "goal": "g"}])
        assert expected in result(alice)
    assert len(workers.prompts("a")) == 1


def test_the_depth_is_capped(workers, alice, user):
    for name in "bc":
        write(user / f"{name}.json", name, {"id": name, "goal": "g", "agent": "script"})
    workers.will("a", "tenfour run b.json")
    workers.will("b", "tenfour run c.json 2>&1 || true")
    use(alice, tasks=[{"id": "a", "goal": "g"}])
    assert "as deep as the setting crew.depth allows" in result(alice)
    assert workers.prompts("c") == []
