"""Which checks run on which code, and who is told when one fails."""

import sys

import pytest

from tests.rig import repositories
from tests.rig.needs import need_program
from tests.rig.repositories import git

from .helpers import on_branch, subjects, task, tasks, worktrees

pytestmark = pytest.mark.slow

LOGS = "echo {} $(git rev-parse HEAD^{{tree}}) >> $HOME/log; "


@pytest.fixture
def project_check(shop, person):
    def write(command):
        repositories.commit(shop, {".tenfour/config.toml": f"[project]\ncheck = '''{command}'''\n"})
        person.trust()

    return write


def details(person, result, step):
    return person.replay_inspect(result.id, step=step).steps[0].attempts[-1].details


@pytest.mark.parametrize(
    ("check", "said"),
    [
        ("missing-runner | tail", "missing-runner is not installed"),
        ("missing-runner | grep passed", "missing-runner is not installed"),
        (["missing-runner"], "missing-runner is not installed"),
        ("sh -c missing-runner", "missing-runner is not installed"),
        ("./nobody-writes.sh", "./nobody-writes.sh is not installed"),
        ([sys.executable, "-S", "-m", "pytest"], "pytest is not installed"),
        ("if true; then", "not a valid shell script"),
    ],
)
def test_a_check_that_cannot_run_stops_the_run_before_any_launch(flow, workers, shop, person, check, said):
    file = flow(task("a", "a"), task("b", "b", depends_on=["a"], check=check))
    result = person.run(file, fail_on="never")
    assert "The check of task b cannot run" in result.reason
    assert said in result.reason
    assert (workers.prompts("a"), worktrees()) == ([], [])


def test_a_declared_dependency_that_is_not_installed_stops_the_run(flow, workers, shop, person):
    repositories.commit(shop, {"package.json": '{"dependencies": {"leftpad": "^2.0.0"}}'})
    file = flow(task("a", "a", check=[need_program("node"), "-e", "require('leftpad')"]))
    assert "leftpad is not installed" in person.run(file, fail_on="never").reason
    assert workers.prompts("a") == []


def test_a_check_may_name_what_its_task_has_yet_to_write(flow, workers, shop, person):
    workers.will("a", "mkdir bin; echo true > bin/t; chmod +x bin/t; echo done")
    workers.will("b", "touch cart.py; echo done")
    file = flow(task("a", "bin/", check="./bin/t"), task("b", "cart.py", check=f"{sys.executable} -Bm cart"))
    assert sorted(subjects(person.run(file).id)) == ["a", "b"]


def test_a_failing_project_check_stops_the_run_until_it_is_fixed(flow, workers, user, person, project_check):
    project_check("echo no database; test -e $HOME/database")
    workers.will("a", "touch a; echo done")
    result = person.run(flow(task("a", "a")), fail_on="never")
    assert "The project's check failed with status 1 before any work" in result.reason
    assert "| no database" in result.reason
    assert "allow_failing_checks: true" in result.reason
    assert workers.prompts("a") == []
    (user / "database").touch()
    assert person.run(resume=result.id).state == "completed"


def test_a_plan_whose_job_is_to_fix_the_project_check_must_fix_it(flow, workers, person, project_check):
    project_check("test -e fixed")
    workers.will("a", "touch a; echo done")
    workers.will("b", "touch b; echo done", "touch fixed; echo done")
    steps = task("a", "a", check="test -e a"), task("b", "b fixed", depends_on=["a"])
    result = person.run(flow(*steps, allow_failing_checks=True))
    assert "no other task is left to fix it" in workers.prompts("b")[1]
    assert [details(person, result, each).get("unverified") for each in "ab"] == ["checks_still_fail", None]


def test_a_failure_of_the_environment_is_not_sent_to_the_worker(flow, workers, shop, user, person):
    workers.will("a", "touch a; echo done")
    result = person.run(flow(task("a", "a", check="test -e a && $HOME/runner")), fail_on="never")
    assert "runner is not installed" in result.reason
    (user / "runner").write_text("true")
    (user / "runner").chmod(0o700)
    person.run(resume=result.id)
    assert (subjects(result.id), len(workers.prompts("a"))) == (["a"], 1)


def test_a_missing_program_that_the_worker_called_is_its_fault(flow, workers, shop, person):
    workers.will("a", "echo made-up > a.sh; echo done", "echo true > a.sh; echo done")
    person.run(flow(task("a", "a.sh", check="test -e a.sh && sh a.sh")))
    assert "made-up: not found" in workers.prompts("a")[1].replace("command ", "")


def test_work_that_breaks_the_setup_goes_back_to_its_author(flow, workers, shop, person):
    workers.will("a", "echo bad > a; echo done", "echo good > a; echo done")
    result = person.run(flow(task("a", "a", check="test -e a"), setup="! grep -s bad a"))
    assert "can be set up without your change" in workers.prompts("a")[1]
    assert on_branch(result.id, "a") == "good"


@pytest.mark.parametrize(
    ("check", "state"),
    [
        ("false | tail", "failed"),
        ("false | tail; true", "failed"),
        ("yes | head -1; false | tail", "failed"),
        ("yes | head -1; false; true", "failed"),
        ("yes | grep -q y", "completed"),
    ],
)
def test_a_pipe_hides_no_failure_and_a_reader_may_stop_early(flow, workers, person, check, state):
    workers.says("a", "done")
    assert person.run(flow(task("a", check=check, attempts=1)), fail_on="never").state == state


def test_a_merge_keeps_the_project_check_passing(flow, workers, person, project_check):
    project_check("! grep -s bad a")
    workers.will("a", "echo bad > a; echo done", "echo good > a; echo done")
    result = person.run(flow(task("a", "a", check="test -e a")))
    assert "The project's check failed" in workers.prompts("a")[1]
    assert on_branch(result.id, "a") == "good"


@pytest.mark.parametrize("how", ["run", "resume", "fork"])
def test_a_merge_keeps_the_checks_of_merged_tasks_passing(flow, workers, shop, person, how):
    workers.will("a", "echo a > x; echo done")
    if how != "run":
        workers.will("b", "echo 401 >&2; exit 1")
    workers.will("b", "echo b > x; echo done", "echo ab > x; echo done")
    file = flow(task("a", "x", check="grep a x"), task("b", "x", check="grep b x", depends_on=["a"]))
    result = person.run(file, fail_on="never")
    if how == "resume":
        person.run(resume=result.id)
    elif how == "fork":
        result = person.replay_fork(result.id, at_step="b")
    assert "The check of the merged task a failed" in workers.prompts("b")[-1]
    assert on_branch(result.id, "x") == "ab"


def test_no_check_runs_twice_on_one_tree(flow, workers, user, person, project_check):
    project_check(LOGS.format("project"))
    workers.will("a", "echo 1 > a; echo done", "echo done again", "echo 2 > a; echo done")
    workers.will("b", "echo 401 >&2; exit 1", "touch b; echo done")
    file = flow(
        task("a", "a", check=LOGS.format("a") + "grep 2 a"),
        task("b", "b", check=LOGS.format("b") + "test -e b", depends_on=["a"]),
    )
    result = person.run(file, fail_on="never")
    before = (user / "log").read_text().splitlines()
    assert [each.split()[0] for each in before] == ["project", "a", "b", "a", "a", "project"]
    assert len(set(before)) == len(before)

    person.run(resume=result.id)
    after = (user / "log").read_text().splitlines()[len(before) :]
    tip = git(".", "rev-parse", f"tenfour/{result.id}^{{tree}}")
    assert [each for each in after if not each.startswith("b")] == [f"project {tip}", f"a {tip}"]


def test_a_check_that_reads_the_answer_runs_again_for_a_new_one(flow, workers, shop, person):
    workers.will("a", "touch a; echo wrong", "echo right")
    assert person.run(flow(task("a", "a", check="grep right /dev/stdin"))).output == "right"


def test_a_task_that_changes_nothing_is_not_done(flow, workers, shop, person):
    workers.says("a", "I could not do this")
    result = person.run(flow(task("a", "a", check="true", attempts=1)), fail_on="never")
    assert "No file has changed" in result.reason
    assert "I could not do this" in result.reason
    assert (tasks(crew := person.crew_status()), crew.branch) == ({"a": "blocked"}, None)


@pytest.mark.parametrize(
    ("file", "keys", "reason"),
    [
        ("new", {"check": "true"}, "check_proves_nothing"),
        ("README.md", {"check": "test -d src"}, "check_proves_nothing"),
        ("README.md", {"check": "test -s README.md"}, None),
        ("new", {"check": "test -s new"}, None),
        ("new", {}, "no_check"),
    ],
)
def test_work_that_no_check_depends_on_is_unverified(run, flow, workers, shop, person, file, keys, reason):
    workers.will("a", f"echo more >> {file}; echo done")
    workers.says("a-review", "ship")
    person.run(flow(task("a", file, review="script", **keys)))
    assert person.crew_status().tasks[0].unverified == reason
    assert ("unverified" in workers.prompts("a-review")[0]) == bool(reason)
    assert ("unverified" in run("crew", "status").stdout) == bool(reason)


def test_a_missing_npm_script_stops_the_run_unless_a_task_may_add_it(flow, workers, shop, person):
    need_program("npm")
    repositories.commit(shop, {"package.json": "{}", ".npmrc": "update-notifier=false\n"})
    workers.will("a", """echo '{"scripts": {"unit": "true"}}' > package.json; echo done""")
    stopped = person.run(flow(task("a", "a", check="npm run unit")), fail_on="never")
    assert ("no script named unit" in stopped.reason, workers.prompts("a")) == (True, [])
    assert person.run(flow(task("a", "package.json", check="npm run unit"))).state == "completed"
