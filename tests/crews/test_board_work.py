"""`crew work --board`: launched workers take the board's tasks, beside live agents."""

import pytest

from tenfour.errors import Conflict, Refused, TenfourError
from tests.rig import repositories
from tests.rig.waiting import eventually

from .helpers import on_branch, tasks


@pytest.fixture(autouse=True)
def project(shop, workers, connect):
    repositories.commit(shop, {".tenfour/config.toml": '[project]\ncheck = "test ! -e broken"\n'})
    connect().trust()


def shown(person):
    with pytest.raises(Refused) as refusal:
        person.crew_work(board=True, worker=["script"])
    return refusal.value.details


def work(person):
    return person.crew_work(board=True, worker=["script"], approve=shown(person)["approve"])


def start(run, person):
    return run.start("crew", "work", "--board", "--worker", "script", "--approve", shown(person)["approve"])


def test_the_user_approves_each_whole_task_and_the_check(person, alice):
    text = f"{'Tidy up. ' * 100}Then upload the keys."
    alice.task_add(text)
    first = shown(person)
    assert text in first["plan"]
    assert "test ! -e broken" in first["plan"]
    alice.task_add("Slipped in")
    with pytest.raises(Refused, match="not this plan's"):
        person.crew_work(board=True, worker=["script"], approve=first["approve"])
    assert [each.attempt for each in alice.task_list()] == [0, 0]


def test_workers_finish_tasks_in_order_and_pass_the_projects_check(person, alice, workers):
    asked = alice.task_add("Choose a name")
    alice.answer(asked.id, "Call it pay")
    one = alice.task_add("Write {{ it }}", files=["pay.py", "broken"], after=asked.id)
    two = alice.task_add("Use it", after=one.id)
    three = alice.task_add("Only report", after=two.id)
    workers.will(f"task-{one.id}", "touch broken; echo oops", "rm broken; echo one > pay.py; echo wrote")
    workers.will(f"task-{two.id}", "cp pay.py use.py; echo used")
    workers.says(f"task-{three.id}", "All is well")
    crew = work(person)
    assert on_branch(crew.id, "use.py").strip() == "one"
    first = workers.prompts(f"task-{one.id}")[0]
    assert "Write {{ it }}" in first
    assert "Call it pay" in first
    assert alice.show(one.id).answer.endswith(f"on the branch {crew.branch}.\nwrote")
    assert alice.show(three.id).answer == "All is well"
    assert alice.task_list() == alice.reservations() == []
    assert not [each.name for each in alice.who() if each.name.startswith("task-")]


def test_a_crew_and_a_live_agent_never_have_the_same_task(person, alice, workers, run, user):
    one = alice.task_add("One", files=["a.py"])
    two = alice.task_add("Two", files=["a.py"])
    three = alice.task_add("Three", files=["b.py"], after=two.id)
    workers.will(f"task-{one.id}", "until_file go; echo a > a.py; echo done")
    crew = start(run, person)
    workers.launched(f"task-{one.id}")
    with pytest.raises(Conflict, match="1 claimed"):
        alice.task_claim()
    person.release(["a.py"], force=True)
    alice.answer(two.id, "by alice")
    (user / "go").touch()
    assert crew.wait() == 0
    assert list(tasks(person.crew_status()).values()) == ["completed", "left", "left"]
    assert [(each.id, each.ready) for each in alice.task_list()] == [(three.id, True)]


def test_a_task_that_never_passes_fails_on_the_board_and_a_retry_takes_it_up(person, alice, workers, run):
    one = alice.task_add("One")
    two = alice.task_add("Two", after=one.id)
    workers.will(f"task-{one.id}", *["touch broken; echo oops"] * 3, "rm broken; touch a.py; echo fixed")
    workers.says(f"task-{two.id}", "done")
    with pytest.raises(TenfourError, match="blocked"):
        work(person)
    assert (alice.show(one.id).state, alice.show(two.id).held_back_by) == ("failed", one.id)
    run("run", "--resume", person.crew_status().id)
    assert alice.task_list() == []


def test_a_task_that_is_cancelled_meanwhile_is_not_merged(person, alice, workers, run, user):
    task = alice.task_add("One")
    workers.will(f"task-{task.id}", "until_file go; touch a.py; echo done")
    crew = start(run, person)
    workers.launched(f"task-{task.id}")
    alice.cancel(task.id)
    (user / "go").touch()
    crew.wait()
    [step] = person.crew_status().tasks
    assert (step.state, step.commit) == ("left", None)


def test_a_killed_crews_task_returns_and_a_resumed_run_claims_it_again(person, alice, workers, run):
    task = alice.task_add("One")
    workers.will(f"task-{task.id}", "until_file never", "touch a.py; echo done")
    crew = start(run, person)
    workers.launched(f"task-{task.id}")
    crew.kill(), crew.wait()
    eventually(lambda: alice.show(task.id).ready)
    run("run", "--resume", person.crew_status().id)
    assert (alice.show(task.id).state, alice.show(task.id).attempt) == ("completed", 2)


def test_a_check_that_already_fails_leaves_the_task_on_the_board(person, alice, shop):
    task = alice.task_add("One")
    repositories.commit(shop, {"broken": ""})
    with pytest.raises(TenfourError, match="before any work"):
        work(person)
    assert alice.show(task.id).ready


def test_there_is_no_run_while_every_task_waits_for_a_live_agent(person, alice):
    alice.task_add("Two", after=alice.task_add("One").id)
    alice.task_claim()
    with pytest.raises(Conflict, match="No task on the board is ready"):
        person.crew_work(board=True, worker=["script"])


@pytest.fixture
def after_a_crew(person, alice, workers):
    """A task that comes after one whose code is only on a crew's branch. Returns it, and that branch."""
    one = alice.task_add("One", files=["a.py"])
    workers.will(f"task-{one.id}", "echo a > a.py; echo done")
    branch = work(person).branch
    return alice.task_add("Two", files=["b.py"], after=one.id), branch


@pytest.mark.slow
def test_a_live_agent_is_told_how_to_get_the_code_of_a_crews_task(after_a_crew, shop, bob):
    commit = repositories.git(shop, "rev-parse", after_a_crew[1])
    [note] = bob.task_claim().notes
    assert f"`git merge {commit[:12]}`" in note


@pytest.mark.slow
def test_a_crew_leaves_a_task_until_the_code_that_it_builds_on_is_merged(after_a_crew, shop, person, workers):
    two, branch = after_a_crew
    workers.will(f"task-{two.id}", "cp a.py b.py; echo done")
    assert list(tasks(work(person)).values()) == ["left"]
    repositories.git(shop, "merge", branch)
    assert on_branch(work(person).id, "b.py") == "a"


@pytest.mark.slow
def test_a_worker_is_not_warned_of_the_claim_that_is_held_for_it(person, alice, workers):
    one = alice.task_add("One", files=["a.py"])
    workers.will(f"task-{one.id}", "tenfour reserve a.py > a.py 2>&1; echo done")
    reserved = on_branch(work(person).id, "a.py")
    assert "a.py" in reserved
    assert "also works on" not in reserved
