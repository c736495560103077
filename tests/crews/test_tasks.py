"""Checks, reviews and merges, with a scripted command as the worker."""

import json
import os
import threading
from pathlib import Path

import pytest

import tenfour
from tenfour.crews import prompts
from tests.rig.repositories import git
from tests.rig.waiting import eventually

from .helpers import on_branch, subjects, task, tasks, workers_of, worktrees


def details(person, result, step):
    return person.replay_inspect(result.id, step=step).steps[0].attempts[-1].details


def test_work_is_claimed_checked_approved_and_merged_and_the_checkout_is_untouched(
    run, flow, workers, shop, person
):
    workers.will(
        "a",
        "touch src/new.py; echo done",
        "echo new > src/new.py; echo really done",
        "echo newer > src/new.py; echo ok",
    )
    workers.says("a-review", "**Needs work**\nMake it newer.", "Verdict: SHIP")
    (shop / "src/db.py").write_text("the person's\n")
    file = flow(task("a", "src/new.py", check="test -s src/new.py && touch litter", review="script"))
    before = git(".", "status", "--porcelain", "--branch")
    done = run("run", file, "--json")
    result = person.replay_inspect(json.loads(done.stdout)["id"])

    assert "will not see your uncommitted changes" in done.stderr
    assert (result.output, on_branch(result.id, "src/new.py"), subjects(result.id)) == ("ok", "newer", ["a"])
    assert git(".", "diff", "--name-only", "HEAD", f"tenfour/{result.id}").split() == ["src/new.py"]
    assert (git(".", "status", "--porcelain", "--branch"), worktrees()) == (before, [])
    assert git(".", "branch", "--list", "tenfour/*").split() == [f"tenfour/{result.id}"]
    _, second, third = workers.prompts("a")
    assert "The check failed with status 1" in second
    assert "| Make it newer." in third
    assert "| +new" in workers.prompts("a-review")[0]
    exported = json.loads(Path(person.replay_export(result.id).file).read_text())
    states = [each["state"] for each in exported["entries"] if each["step"]]
    assert " ".join(states) == (
        "running claimed reworking claimed checked reworking claimed checked approved completed"
    )
    assert details(person, result, "a")["commit"] == git(".", "rev-parse", f"tenfour/{result.id}")
    assert person.replay_verify(result.id)
    assert not [each.name for each in person.who(all=True) if each.name.startswith("a-")]


@pytest.mark.parametrize(
    "check", [["no-such-program"], "no-such-program", "exit 3", "kill -9 $$", "sleep 600"]
)
def test_a_failed_or_missing_check_cannot_pass(flow, workers, shop, connect, check):
    workers.configure('[crew]\ncheck_timeout = "3s"')
    workers.will("a", "touch a; echo All tests pass")
    result = connect().run(flow(task("a", "a", check=check, attempts=1)), fail_on="never")
    assert (result.state, connect().crew_status().branch) == ("failed", None)


def test_a_check_gets_the_answer_and_no_secret(run, flow, workers):
    workers.configure('[crew]\ncheck_env = ["BUILD_*"]')
    workers.says("a", "the answer")
    file = flow(task("a", check='cat; env; test -z "$DATABASE_URL"'))
    result = run.json("run", file, DATABASE_URL="postgres://u:hunter22@db", BUILD_MODE="quick")
    [check] = run.json("replay", "inspect", result["id"], "--verbose")["steps"][0]["attempts"][0]["details"][
        "checks"
    ]
    assert check["output"].startswith("the answer")
    assert "BUILD_MODE=quick" in check["output"]


def test_a_check_may_print_much_and_leave_a_server_running(flow, workers, user, person):
    workers.says("a", "done")
    result = person.run(flow(task("a", check="sleep 600 & yes | head -c 20000000; echo passed >&2")))
    assert details(person, result, "a")["checks"][0]["output"].endswith("y\npassed")
    eventually(lambda: not workers_of(user))


def test_a_worker_that_prints_without_end_is_stopped(flow, workers, person):
    workers.will("a", "cat /dev/zero")
    assert "too much for an answer" in person.run(flow(task("a", attempts=1)), fail_on="never").reason


def test_work_in_an_inner_repository_is_sent_back_and_not_lost(flow, workers, shop, person):
    git(".", "update-index", "--add", "--cacheinfo", f"160000,{'1' * 40},module")
    git(".", "commit", "-m", "Add a submodule")
    commit = "git -C lib add .; git -C lib -c user.name=w -c user.email=w@x commit -qm x"
    made = f"git init -q lib; git init -q new; echo 1 | tee lib/x new/x module/x; {commit}"
    workers.will("a", made, "rm -rf lib/.git new/.git module/x; echo done")
    result = person.run(flow(task("a", "lib new")))
    assert 'cannot commit what is in "new/", "lib", "module".' in workers.prompts("a")[1]
    assert (on_branch(result.id, "lib/x"), on_branch(result.id, "new/x")) == ("1", "1")


def test_work_in_an_inner_repository_is_kept_when_the_attempts_run_out(flow, workers, shop, person):
    commit = "git -C lib add x; git -C lib -c user.name=w -c user.email=w@x commit -qm x"
    workers.will("a", f"git init -q lib; git init -q lib/new; echo 1 | tee lib/x lib/new/x; {commit}")
    result = person.run(flow(task("a", "lib", attempts=1)), fail_on="never")
    [blocked] = person.crew_status(result.id).tasks
    assert [git(".", "show", f"{blocked.kept}:{each}") for each in ("lib/x", "lib/new/x")] == ["1", "1"]


def test_what_tools_leave_in_a_worktree_neither_blocks_the_task_nor_stays(run, flow, workers, shop, home):
    read_only = "mkdir cache; echo '*' > cache/.gitignore; chmod a-w cache"
    workers.will("a", f"echo 1 > x; {read_only}; touch $(git rev-parse --git-path index.lock); echo done")
    file = flow(task("a", "x", check="git init -q fixture; touch fixture/y"))
    as_a_user = ["setpriv", "--bounding-set=-dac_override"] if os.geteuid() == 0 else []
    assert on_branch(run.json("run", file, via=as_a_user)["id"], "x") == "1"
    assert (git(".", "branch", "--list", "tenfour/a-*"), list((home / "worktrees").iterdir())) == ("", [])


def test_a_reviewer_sees_no_secret_or_binary_and_a_link_hides_no_edit(run, flow, workers, shop):
    workers.will("a", "ln -s . a; echo $MY_TOKEN > é; printf 'noise\\0' > picture; echo done")
    workers.says("a-review", "ship")
    run("run", flow(task("a", "a", review="script")), MY_TOKEN="hunter2hunter2")
    [question] = workers.prompts("a-review")
    assert 'what judges it: "a", "picture", "é"' in question
    assert ("+[secret MY_TOKEN]" in question, "noise" in question) == (True, False)


def test_a_branch_in_the_way_is_refused_before_any_work(flow, workers, shop, person):
    git(".", "branch", "tenfour")
    with pytest.raises(tenfour.errors.Invalid, match="Rename it"):
        person.run(flow(task("a", "a")))


def test_the_home_agent_hears_that_a_flow_waits_for_the_user(run, flow, workers, bob, person):
    workers.configure('[home]\nagent = "bob"')
    driver = run.start("run", flow(task("a", agent="person")))
    [notice] = bob.read(wait=True, timeout=60)
    person.answer(notice.body.split()[-1], "yes")
    assert driver.wait(60) == 0


def test_a_blocked_task_stops_only_its_dependents_and_the_user_is_told(flow, workers, shop, person):
    workers.will("a", "echo 1 > a; echo done", "echo 2 > a; echo done")
    workers.will("b", "touch b; echo done")
    file = flow(task("a", "a", check="false", attempts=2), task("b", "b"), task("c", "c", depends_on=["a"]))
    result = person.run(file, fail_on="never")
    crew = person.crew_status()
    assert tasks(crew) == {"a": "blocked", "b": "completed", "c": "pending"}
    assert subjects(result.id) == ["b"]
    assert git(".", "show", f"{crew.tasks[0].kept}:a") == "2"
    [notice] = person.read()
    assert notice.body.startswith("Task a is blocked. After 2 attempts: The check failed")


def test_edits_outside_a_tasks_files_are_flagged_to_its_reviewer(flow, workers, shop, person):
    workers.will(
        "a",
        "echo x > src/auth/new.py; echo '' > README.md; ln -s src/auth link; echo done",
        "touch src/auth/other.py; ls; cat README.md",
    )
    workers.says("a-review", "rethink: leave the rest alone", "ship")
    result = person.run(flow(task("a", "src/auth", review="script", check="true")))
    assert 'what judges it: "README.md", "link"\n' in workers.prompts("a-review")[0]
    assert "Your changes have been undone" in workers.prompts("a")[1]
    assert result.output == "README.md\ndocs\nsrc\none\ntwo"


def test_with_no_reviewer_flagged_edits_wait_for_the_user(run, flow, workers, shop, person):
    workers.will("a", "touch a b; echo done")
    driver = run.start("run", flow(task("a", "a")), "--json")
    [request] = person.read(wait=True, timeout=60)
    assert 'Flagged: it changes files outside its own, which may include what judges it: "b"' in request.body
    assert (tasks(crew := person.crew_status()), crew.branch) == ({"a": "claimed"}, None)
    assert [each.path.rpartition("/")[2] for each in person.reservations()] == ["a"]
    person.answer(request.id, "ship")
    assert json.load(driver.stdout)["state"] == "completed"
    assert person.reservations() == []


@pytest.mark.parametrize(
    "answer", ["", "Looks good", "ship it? No.", "I would not ship", "shipping", "ship or rethink", "| ship"]
)
def test_an_unclear_verdict_is_unreadable(answer):
    assert prompts.verdict(answer) is None


def test_an_unreadable_verdict_is_no_approval(flow, workers, shop, person):
    workers.will("a", "touch a; echo done")
    workers.says("a-review", "LGTM", "Fine by me")
    result = person.run(flow(task("a", "a", review="script")), fail_on="never")
    assert "gave no readable verdict" in result.reason
    assert person.crew_status().branch is None


def test_a_conflict_goes_back_to_its_author(flow, workers, shop, person):
    workers.will("a", "until_file turns/b/0.prompt; echo a > README.md; echo done")
    merged = "until git -C ~/shop branch | grep -q 'tenfour/[a-z0-9]*$'; do sleep 0.05; done"
    workers.will(
        "b", f"{merged}; echo b > README.md; echo done", "echo done", "echo ab > README.md; echo done"
    )
    result = person.run(flow(task("a", "README.md"), task("b", "README.md")))
    assert all('conflict markers in "README.md"' in each for each in workers.prompts("b")[1:])
    assert (on_branch(result.id, "README.md"), subjects(result.id)) == ("ab", ["a", "b"])


def test_work_is_checked_again_after_its_merge(flow, workers, shop, person):
    workers.will("a", "until_file turns/b/0.prompt; touch a; echo done")
    merged = "until git -C ~/shop branch | grep -q 'tenfour/[a-z0-9]*$'; do sleep 0.05; done"
    workers.will("b", f"{merged}; touch b; echo done", "test -e a && echo fits > b; echo done")
    result = person.run(flow(task("a", "a"), task("b", "b", check="test ! -e a || grep fits b")))
    assert "in a fresh checkout" in workers.prompts("b")[1]
    assert on_branch(result.id, "b") == "fits"


def test_a_worker_that_commits_by_itself_still_makes_one_commit(flow, workers, shop, person):
    workers.will("a", "git switch -qc mine; touch a; git add a; git commit -qm one; touch b; echo done")
    result = person.run(flow(task("a", "a b", check="true")))
    assert git(".", "diff", "--name-only", "HEAD", f"tenfour/{result.id}").split() == ["a", "b"]
    assert subjects(result.id) == ["a"]


def test_a_task_that_only_reads_sees_the_runs_work_and_changes_nothing(flow, workers, shop, person):
    workers.will("a", "echo hello > a; echo done")
    workers.will("b", "touch stray; cat a")
    result = person.run(flow(task("a", "a"), task("b", depends_on=["a"])))
    assert (result.output, subjects(result.id), (shop / "stray").exists()) == ("hello", ["a"], False)
    assert '"a": "done"' in workers.prompts("b")[0]


def test_an_answer_is_validated_whatever_the_worker_reports(flow, workers, person):
    workers.says("a", "", "Done!", '```json\n{"n": 3}\n```')
    assert person.run(flow(task("a", output={"required": ["n"]}))).output == {"n": 3}
    assert "gave no answer" in workers.prompts("a")[1]


def test_an_auth_error_is_not_tried_again(flow, workers, person):
    workers.will("a", "echo 'HTTP 401: bad key' >&2; exit 1", "echo done")
    assert "Fix its key" in person.run(flow(task("a")), fail_on="never").reason
    assert len(workers.prompts("a")) == 1


def test_a_worker_is_an_agent_and_not_the_user(flow, workers, person, bob):
    workers.will("a", "tenfour send bob hi >/dev/null; tenfour resume 2>&1 || true")
    assert "is for the user" in person.run(flow(task("a"))).output
    assert bob.read()[0].sender.startswith("a-")


def answer_in_turn(agent, *answers):
    def work():
        for answer in answers:
            [request] = agent.read(wait=True, timeout=60)
            seen.append(request.body)
            agent.answer(request.id, answer)

    seen = []
    threading.Thread(target=work, daemon=True).start()
    return seen


def test_feedback_returns_to_the_live_agent_that_answered(flow, person, bob, carol):
    bob.me(can=["sums"])
    seen = answer_in_turn(bob, "5", "4")
    answer_in_turn(carol, "ship")
    result = person.run(flow(task("a", agent="can:Sums", check="grep -x 4", review="carol")))
    assert (result.output, details(person, result, "a")["agent"]) == ("4", "bob")
    assert "The check failed" in seen[1]
    assert "Do a" not in seen[1]


def test_nobody_approves_their_own_work(flow, person, bob):
    answer_in_turn(bob, "done", "ship")
    assert "its own work" in person.run(flow(task("a", agent="bob", review="bob")), fail_on="never").reason


ACCEPTS = """
import sys, tenfour
me = tenfour.connect("alice")
me.me(can=["sums"])
print("ready")
[request] = me.read(wait=True)
me.answer(request.id, state="accepted")
print(request.id)
sys.stdin.read()
"""


def test_a_slow_live_worker_keeps_its_task_and_a_dead_ones_goes_to_another(
    run, flow, person, connect, advance
):
    alice = run.script(ACCEPTS)
    alice.stdout.readline()
    driver = run.start("run", flow(task("a", agent="can:sums")), "--json")
    asked = alice.stdout.readline().strip()
    (bob := connect("bob")).me(can=["sums"])
    advance(3600)
    assert (person.show(asked).owner, bob.read()) == ("alice", [])
    alice.kill()
    answer_in_turn(bob, "4")
    assert json.load(driver.stdout)["output"] == "4"


def test_a_goal_is_offered_again_to_an_agent_that_died_with_it(run, flow, person):
    alice = run.script(ACCEPTS)
    alice.stdout.readline()
    run.start("run", flow(task("a", agent="alice")))
    asked = alice.stdout.readline().strip()
    alice.kill()
    eventually(lambda: person.status() and person.show(asked).state == "queued")


@pytest.mark.parametrize(
    ("step", "said"),
    [
        (task("a", "../x"), "from the top of the repository"),
        (task("a", "/etc/x"), "from the top of the repository"),
        (task("a", check="rm {{ input.x }}"), "a script takes no templates"),
        (task("a", check=" "), "check cannot be"),
        ({"id": "a", "uses": "shell", "with": {"run": "true"}, "review": "bob"}, "only a step with a `goal`"),
        (task("a", "x"), "need a git repository"),
    ],
)
def test_a_faulty_task_is_refused_before_anything_runs(flow, workers, person, step, said):
    with pytest.raises(tenfour.Invalid, match=said):
        person.run(flow(step))
    assert person.replay_list() == []


def test_a_task_with_files_is_not_given_to_a_live_agent(flow, shop, person, bob):
    assert "needs a worker to launch" in person.run(flow(task("a", "a", agent="bob")), fail_on="never").reason
