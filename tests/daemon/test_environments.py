"""Background work runs with the environment of the command that created it, and with no other."""

import json
import os
import subprocess
import sys
import sysconfig

import pytest

from tenfour.core import agent_lifecycle
from tenfour.system import is_exposed
from tests.flows.helpers import shell, step
from tests.rig import background
from tests.rig.needs import need_posix
from tests.rig.sealed import PATH, sealed_environment
from tests.rig.waiting import eventually
from tests.web.test_server import rpc

NEVER_SOON = "0 0 29 2 *"
OF_A = {"TARGET": "production", "ONLY_A": "a-private-value", "PATH": f"/project-a/bin{os.pathsep}{PATH}"}
SHOW = (
    'printf %s "${TARGET-unset} ${ONLY_A-unset}"; case $PATH in *project-a*) echo " on the path of A"; esac'
)
PRINTED = "{{ steps.show.output.stdout }}"


@pytest.fixture
def flow(user):
    def write(*steps, **keys):
        definition = {"name": "job", "version": "1.0.0", "steps": steps or [shell("show", SHOW)]}
        (user / "job.json").write_text(json.dumps(definition | {"result": PRINTED} | keys))
        return "job.json"

    return write


@pytest.fixture
def started_by_a(run, workers, person):
    """Another project's shell has started the background process."""
    run("agent", "add", "other", "--host", "script", **OF_A)


@pytest.fixture
def room(run):
    """Calls a control room that was opened from the other project's shell."""
    url = json.loads(run.start("web", "--json", "--no-open", "--port", "0", **OF_A).stdout.readline())["url"]

    def call(method, **params):
        reply = rpc(url, method, params).json()
        assert "result" in reply, reply
        return reply["result"]

    return call


def output_of(person, run_id):
    def completed():
        return (found := person.replay_inspect(run_id)).state == "completed" and found

    return eventually(completed, explain=lambda: person.replay_inspect(run_id)).output


def fire(person, name):
    person.schedule_run(name)
    [firing] = eventually(
        lambda: [each for each in person.schedule_show(name).firings if each.state != "running"]
    )
    return firing.output


def saved_files(home):
    return list(home.glob("environments/*"))


def test_a_detached_run_gets_the_variables_of_its_command(run, person, flow, started_by_a):
    queued = run.json("run", flow(), "--detach", TARGET="staging")
    assert output_of(person, queued["id"]) == "staging unset"


def test_a_schedule_keeps_its_variables_across_a_restart(run, person, flow, started_by_a):
    run("schedule", "add", "job", NEVER_SOON, "run", flow(), TARGET="staging")
    run("stop")
    run("agent", "add", "other", "--host", "script", **OF_A)
    assert fire(person, "job") == "staging unset"


def test_a_resident_gets_the_variables_of_the_command_that_last_added_it(run, workers, alice, started_by_a):
    workers.will("sage", SHOW, SHOW)
    for target in ("staging", "test"):
        run("agent", "add", "sage", "--host", "script", TARGET=target)
        assert alice.ask("sage", "Where?", timeout=60).answer == f"{target} unset"


def test_a_residents_worker_is_found_on_its_own_path_and_its_key_is_masked(
    run, home, user, alice, started_by_a
):
    need_posix("a script as a program")
    (user / "bin").mkdir()
    (user / "bin/mine").write_text('#!/bin/sh\necho "$SHOP_API_KEY"')
    (user / "bin/mine").chmod(0o700)
    (home / "config.toml").write_text('[crew.workers.mine]\ncommand = ["mine"]')
    run("agent", "add", "sage", "--host", "mine", PATH=f"{user}/bin:{PATH}", SHOP_API_KEY="dummy-key-of-b")
    assert alice.ask("sage", "Key?", timeout=60).answer == "[secret SHOP_API_KEY]"


def test_a_residents_wake_limit_comes_from_its_own_variables(run, workers, alice, person, started_by_a):
    run("agent", "add", "sage", "--host", "script", TENFOUR_WAKE_LIMIT="1")
    workers.says("sage", "one", "two")
    alice.ask("sage", "One", timeout=60)
    alice.send("sage", "Two")
    assert "no longer will" in person.read(timeout=60)[0].body


def test_a_run_that_a_tool_starts_gets_its_hosts_variables(workers, plugin, person, started_by_a):
    workers.will("a", SHOW)
    session = plugin(TARGET="staging").open("caller")
    started = session.tool("peer_flow", tasks=[{"id": "a", "goal": "Show", "agent": "script"}])
    assert output_of(person, started.split()[2].rstrip(".")) == {"a": "staging unset"}


def test_a_retry_gives_the_worker_and_the_check_the_variables_of_its_command(
    run, workers, person, flow, started_by_a
):
    workers.will("show", "exit 1", SHOW)
    task = {
        "id": "show",
        "goal": "Show",
        "agent": "script",
        "attempts": 1,
        "check": '[ "$TARGET" = staging ]',
    }
    failed = run.json("run", flow(task, result="{{ steps.show.output }}"), "--fail-on", "never")
    run("crew", "retry", "show", TARGET="staging", TENFOUR_CREW_CHECK_ENV="TARGET")
    assert output_of(person, failed["id"]) == "staging unset"


def test_python_steps_and_secrets_get_the_runs_variables_and_pythonpath(
    run, person, flow, user, started_by_a
):
    (user / "lib").mkdir()
    (user / "lib/shop.py").write_text("import os\nTARGET = os.environ['TARGET']")
    (user / "steps.py").write_text(
        "import shop, tenfour\n\n@tenfour.step('shop.show')\n"
        "def show(key: str):\n    return {'stdout': f'{shop.TARGET} {len(key)} {key}'}"
    )
    file = flow(step("show", "shop.show", {"key": "{{ secrets.SHOP_KEY }}"}), python="steps.py")
    queued = run.json("run", file, "--detach", TARGET="staging", PYTHONPATH="lib", SHOP_KEY="dummy")
    assert output_of(person, queued["id"]) == "staging 5 [secret SHOP_KEY]"


def test_a_run_is_driven_by_the_python_that_created_it(person, flow, user, started_by_a):
    need_posix("the layout of a virtual environment")
    subprocess.run([sys.executable, "-m", "venv", "--without-pip", user / "venv"], check=True)
    [packages] = user.glob("venv/lib/*/site-packages")
    (packages / "ours.pth").write_text(f"import site; site.addsitedir({sysconfig.get_path('purelib')!r})")
    (packages / "shop.py").write_text("NAME = 'from the project'")
    (user / "steps.py").write_text(
        "import shop, tenfour\n\n@tenfour.step('shop.show')\ndef show():\n    return {'stdout': shop.NAME}"
    )
    file = flow(step("show", "shop.show"), python="steps.py")
    command = [user / "venv/bin/python", "-m", "tenfour", "run", file, "--detach", "--json"]
    queued = json.loads(subprocess.check_output(command, env=sealed_environment(user)))
    assert output_of(person, queued["id"]) == "from the project"


def test_the_control_room_resumes_and_forks_a_run_with_the_runs_variables(run, person, flow, user, room):
    file = flow(shell("show", f'test -e go; test "$KEY"; {SHOW}', {"KEY": "{{ secrets.SHOP_KEY }}"}))
    failed = run.json("run", file, "--fail-on", "never", TARGET="staging", SHOP_KEY="dummy-key")
    (user / "go").touch()
    room("room_resume", run=failed["id"])
    assert output_of(person, failed["id"]) == "staging unset"
    assert output_of(person, room("room_fork", run=failed["id"], at_step="show")) == "staging unset"


def test_the_control_room_retries_a_task_with_the_runs_variables(run, workers, person, flow, room):
    workers.will("show", "exit 1", SHOW)
    task = {"id": "show", "goal": "Show", "agent": "script", "attempts": 1}
    file = flow(task, result="{{ steps.show.output }}")
    failed = run.json("run", file, "--fail-on", "never", TARGET="staging")
    room("crew_retry", task="show", run=failed["id"])
    assert output_of(person, failed["id"]) == "staging unset"


def test_the_background_process_keeps_no_variable_of_the_shell_that_started_it(user, started_by_a):
    [process] = background.running_under(user)
    variables = process.environ()
    assert not {"TARGET", "ONLY_A"} & variables.keys()
    assert "project-a" not in variables["PATH"]
    assert variables["TENFOUR_NETWORK_RELAYS"] == "[]"


def test_work_with_no_saved_environment_gets_no_projects_and_the_user_is_told_once(
    run, workers, person, alice, user
):
    run.start("background", "--stay", **OF_A)
    eventually(lambda: any("background" in each.action for each in person.feed()))
    with person._hub.write() as tx:  # As the release stored it.
        agent_lifecycle.add_resident(tx, "sage", worker="script", folder=str(user), profile=None)
    workers.will("sage", SHOW, SHOW)
    assert [alice.ask("sage", "Where?", timeout=60).answer for _ in range(2)] == ["unset unset"] * 2
    [notice] = person.read()
    assert "sage has no saved environment" in notice.body


def test_a_backup_holds_no_variables_and_its_schedule_gets_no_other_projects(run, flow, user):
    run("schedule", "add", "job", NEVER_SOON, "run", flow(), TARGET="a-private-value")
    run("backup", "copy")
    assert saved_files(user / ".tenfour")
    assert not saved_files(user / "copy")
    restored = {"TENFOUR_HOME": str(user / "copy")}
    run("schedule", "run", "job", **restored, **OF_A)

    def outputs():
        return [
            each["output"]
            for each in run.json("schedule", "show", "job", **restored)["firings"]
            if each["output"]
        ]

    assert eventually(outputs) == ["unset unset"]


def test_the_saved_variables_are_private_and_in_no_record_or_export(run, person, flow, home, user):
    queued = run.json("run", flow(), "--detach", TARGET="staging", UNUSED="a-private-value")
    output_of(person, queued["id"])
    run("replay", "export", queued["id"], "out.json")
    [file] = saved_files(home)
    assert not is_exposed(file)
    assert not is_exposed(file.parent)
    for each in [user / "out.json", file, *home.glob("tenfour.*")]:
        assert b"a-private-value" not in each.read_bytes()


def test_the_saved_variables_are_deleted_with_their_work(run, workers, person, flow, home):
    run("schedule", "add", "job", NEVER_SOON, "run", flow(), TARGET="one")
    run("agent", "add", "sage", "--host", "script", TARGET="two")
    run("agent", "add", "sage", "--host", "script", TARGET="three")
    for _ in range(2):
        run("run", flow(), TARGET="four")
    assert len(saved_files(home)) == 3  # The two runs share one.
    run("schedule", "remove", "job")
    assert len(saved_files(home)) == 2
    run("agent", "remove", "sage")
    assert len(saved_files(home)) == 1
    with person._hub.write() as tx:  # As if the runs were past retention.
        tx.run("UPDATE runs SET ended = 1")
        tx.run("UPDATE machine SET tidied = 0")
    run("who")
    assert saved_files(home) == []


def test_a_run_whose_own_process_is_killed_is_resumed_with_its_variables(run, person, flow, user):
    need_posix("a signal")
    file = flow(shell("show", f"if mkdir first; then kill -9 $PPID; sleep 600; fi; {SHOW}"))
    queued = run.json("run", file, "--detach", TARGET="staging")
    assert output_of(person, queued["id"]) == "staging unset"
    assert (user / "first").exists()
