"""Stopping, resuming, forking and bounding a crew's run."""

import json
import signal

import pytest

from tenfour.errors import Conflict
from tenfour.remote import handoff
from tests.rig.repositories import git
from tests.rig.waiting import eventually

from .helpers import on_branch, subjects, task, tasks, workers_of, worktrees

LINGERS = "echo half > a; (setsid sleep 600 &); touch $HOME/begun; sleep 600"


@pytest.mark.parametrize("ending", [signal.SIGINT, signal.SIGKILL, "crew stop"])
def test_no_worker_outlives_its_run_and_its_work_is_resumed(run, flow, workers, shop, user, person, ending):
    workers.will("a", LINGERS, "echo whole >> a; echo done")
    driver = run.start("run", flow(task("a", "a")))
    eventually((user / "begun").exists)
    if ending == "crew stop":
        assert "tenfour run --resume" in run("crew", "stop").stdout
    else:
        driver.send_signal(ending)
    driver.wait(60)
    eventually(lambda: not workers_of(user))
    if ending == signal.SIGKILL:
        person.crew_stop()
    assert (worktrees(), person.reservations()) == ([], [])
    result = person.run(resume=person.crew_status().id)
    assert on_branch(result.id, "a") == "half\nwhole"


def test_a_resumed_task_goes_on_from_its_claim(run, flow, workers, shop, person):
    workers.will("a", "touch a; echo done")
    workers.will("a-review", "sleep 600", "echo ship")
    driver = run.start("run", flow(task("a", "a", review="script")))
    workers.launched("a-review")
    driver.kill()
    driver.wait()
    result = person.run(resume=person.crew_status().id)
    assert (result.output, len(workers.prompts("a")), subjects(result.id), worktrees()) == (
        "done",
        1,
        ["a"],
        [],
    )


def test_no_check_outlives_a_killed_run(run, flow, workers, user):
    workers.says("a", "done")
    driver = run.start("run", flow(task("a", check=LINGERS)))
    eventually((user / "begun").exists)
    driver.kill()
    driver.wait()
    eventually(lambda: not workers_of(user))


def test_a_checked_out_branch_blocks_the_merge_and_the_work_is_not_done_again(flow, workers, shop, person):
    workers.will("a", "touch a; echo done")
    workers.will(
        "b", f"git -C '{shop}' switch -q $(git -C '{shop}' branch --list 'tenfour/*'); touch b; echo done"
    )
    result = person.run(flow(task("a", "a"), task("b", "b", depends_on=["a"])), fail_on="never")
    assert "git switch --detach" in result.reason
    git(".", "switch", "-")
    person.run(resume=result.id)
    assert (subjects(result.id), len(workers.prompts("b"))) == (["a", "b"], 1)


def test_the_background_process_releases_a_run_that_is_handed_off(run, flow, workers, person):
    workers.will("a", "sleep 600")
    run_id = person.run(flow(task("a")), detach=True).id
    workers.launched("a")
    handoff.fence(person._hub, run_id, "http://localhost:1")
    eventually(lambda: person.replay_inspect(run_id).state == "interrupted")
    person.crew_retry("a")
    assert "is fenced" in person.read(wait=True, timeout=60)[0].body
    assert (person.crew_status().state, len(workers.prompts("a"))) == ("interrupted", 1)
    with pytest.raises(Conflict, match="Stop it there"):
        person.crew_stop()


def test_a_timeout_ends_the_worker(flow, workers, shop, user, person):
    workers.will("a", LINGERS)
    assert "timeout" in person.run(flow(task("a", "a", timeout=4)), fail_on="never").reason
    assert (workers_of(user), worktrees()) == ([], [])


def test_one_blocked_task_is_retried_or_skipped_and_the_other_is_left(run, flow, workers, shop, person):
    workers.will("a", "echo no", "touch a; echo done")
    workers.will("b", "touch junk; exit 1")
    workers.will("c", "touch c; echo done")
    file = flow(task("a", "a", attempts=1), task("b", "b", attempts=1), task("c", "c", depends_on=["a", "b"]))
    result = person.run(file, fail_on="never")
    person.read()
    assert "nothing to decide" in run("crew", "retry", "c", status=2).stderr

    assert "background process" in run("crew", "retry", "a").stdout
    assert "failed" in person.read(wait=True, timeout=60)[0].body
    assert tasks(person.crew_status()) == {"a": "completed", "b": "blocked", "c": "pending"}
    assert "No file has changed" in workers.prompts("a")[1]

    run("crew", "skip", "b")
    assert "completed" in person.read(wait=True, timeout=60)[0].body.partition("\n")[0]
    assert (subjects(result.id), len(workers.prompts("b"))) == (["a", "c"], 1)


def test_a_detached_run_outlasts_a_restart_of_the_background_process(run, flow, workers, user, person):
    workers.will("a", LINGERS, "echo done")
    assert run.json("run", flow(task("a")), "--detach")["state"] == "queued"
    eventually((user / "begun").exists)
    run("stop")
    assert (workers_of(user), person.crew_status().state) == ([], "interrupted")
    assert "tenfour run --resume" in run("crew", "status").stdout
    run.start("background")
    assert person.read(wait=True, timeout=60)[0].body.endswith("Result: done")


def test_a_detached_run_has_the_settings_of_its_project(flow, workers, shop, person):
    (shop / ".tenfour").mkdir()
    (shop / ".tenfour/config.toml").write_text('[crew]\ncheck_timeout = "10ms"')
    workers.says("a", "done")
    person.run(flow(task("a", check="sleep 600", attempts=1)), detach=True)
    assert "did not end within crew.check_timeout" in person.read(wait=True, timeout=60)[0].body


def test_a_budget_stops_new_work_survives_a_restart_and_says_why(run, flow, workers):
    for name in "abc":
        workers.says(name, "done")
    file = flow(task("a"), task("b", depends_on=["a"]), task("c", depends_on=["b"]), budget={"launches": 1})
    stopped = run.json("run", file, status=1)
    assert "The budget is spent (1 launch)" in stopped["error"]["message"]
    assert "The budget is spent" in run("run", "--resume", stopped["id"], status=1).stderr
    assert (
        "(2 launches)"
        in run("run", "--resume", stopped["id"], "--budget", '{"launches": 2}', status=1).stderr
    )
    assert "(2 launches)" in run("run", "--resume", stopped["id"], status=1).stderr
    assert (run.json("crew", "status")["spent"]["launches"], workers.prompts("c")) == (2, [])


def test_a_spent_budget_of_time_starts_no_step_of_any_kind(run, flow, user):
    first = {"id": "a", "uses": "shell", "with": {"run": "sleep 2"}}
    second = {"id": "b", "uses": "shell", "with": {"run": "touch b"}, "depends_on": ["a"]}
    result = run.json("run", flow(first, second, budget={"time": "2s"}), status=1)
    assert ([each["state"] for each in result["steps"]], (user / "b").exists()) == (
        ["completed", "failed"],
        False,
    )
    run("replay", "verify", result["id"])


@pytest.mark.parametrize("budget", [{"money": 1}, {"cost": "5"}, {"tokens": -1}, {"time": "soon"}])
def test_a_faulty_budget_is_refused(run, flow, budget):
    assert run("run", flow(task("a"), budget=budget), status=2)
    assert run("run", flow(task("a")), "--budget", json.dumps(budget), status=2)


def test_a_fork_holds_just_the_reused_tasks_and_starts_where_its_task_did(flow, workers, shop, person):
    merged = "until git -C ~/shop log --format=%s --branches | grep -q '^Do c'; do sleep 0.05; done"
    workers.will("a", "touch a; echo done")
    workers.will("b", f"{merged}; touch b; echo done")
    workers.will(
        "c",
        "until_file turns/b/0.prompt; echo old > c; echo done",
        "ls > $HOME/seen; echo new > c; git rev-parse HEAD",
    )
    workers.will("d", *["touch d; echo done"] * 3)
    steps = [
        task("a", "a"),
        *(task(n, n, depends_on=["a"]) for n in "bc"),
        task("d", "d", depends_on=["b", "c"]),
    ]
    first = person.run(flow(*steps))
    assert subjects(first.id) == ["a", "c", "b", "d"]

    fork = person.replay_fork(first.id, at_step="c")
    assert fork.steps[2].output == git(".", "rev-parse", f"tenfour/{first.id}~3")
    assert (shop.parent / "seen").read_text().split() == ["README.md", "a", "docs", "src"]
    assert (subjects(fork.id), on_branch(fork.id, "c"), on_branch(first.id, "c")) == (
        list("abcd"),
        "new",
        "old",
    )

    again = person.replay_fork(fork.id, at_step="d")
    assert len({git(".", "rev-parse", f"tenfour/{each.id}^") for each in (fork, again)}) == 1
    assert worktrees() == []
