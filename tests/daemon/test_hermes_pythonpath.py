"""A Hermes that is installed from source exports its own packages in PYTHONPATH."""

import json
import os
import subprocess
import sys

import pytest

from tests.flows.helpers import shell, step
from tests.rig.sealed import sealed_environment
from tests.rig.waiting import eventually

SHOW = 'printf %s "${PYTHONPATH-unset}"'


@pytest.fixture
def of_hermes(user):
    """Its checkout, then its packages, which are for another Python."""
    packages = user / "hermes/venv/lib/python3.99/site-packages"
    packages.mkdir(parents=True)
    (user / "hermes/hermes_constants.py").touch()
    for name in ("apsw", "psutil"):
        (packages / f"{name}.py").write_text("raise ImportError('built for another Python')")
    return os.pathsep.join([str(user / "hermes"), str(packages)])


def write_flow(user, *steps, **keys):
    (user / "job.json").write_text(json.dumps({"name": "job", "version": "1.0.0", "steps": steps} | keys))
    return "job.json"


def test_a_flows_commands_and_workers_do_not_get_it(run, workers, user, of_hermes):
    workers.will("task", SHOW)
    file = write_flow(
        user,
        shell("command", SHOW),
        {"id": "task", "goal": "Show", "agent": "script", "check": "true"},
        result="{{ steps.command.output.stdout }} {{ steps.task.output }}",
    )
    assert run.json("run", file, PYTHONPATH=of_hermes)["output"] == "unset unset"


def test_the_users_own_entries_still_reach_commands_and_python_steps(run, user, of_hermes):
    (own := user / "project/site-packages").mkdir(parents=True)
    (own / "shop.py").write_text("NAME = 'shop'")
    (user / "steps.py").write_text(
        "import shop, tenfour\n\n@tenfour.step('shop.name')\ndef name():\n    return shop.NAME"
    )
    file = write_flow(
        user,
        shell("command", SHOW),
        step("python", "shop.name", timeout=60),
        python="steps.py",
        result="{{ steps.python.output }} {{ steps.command.output.stdout }}",
    )
    assert run.json("run", file, PYTHONPATH=f"{of_hermes}{os.pathsep}{own}")["output"] == f"shop {own}"


@pytest.mark.slow
def test_it_reaches_neither_the_background_process_nor_its_runs(person, user, of_hermes):
    file = write_flow(user, shell("command", SHOW), result="{{ steps.command.output.stdout }}")
    program = f"import tenfour; print(tenfour.connect().run({file!r}, detach=True).id)"
    variables = sealed_environment(user, PYTHONPATH=of_hermes)
    run_id = subprocess.check_output([sys.executable, "-E", "-c", program], env=variables, text=True).strip()
    assert eventually(lambda: person.replay_inspect(run_id).output) == "unset"


def test_a_projects_pythonpath_does_not_put_a_workers_files_in_place_of_our_libraries(run, workers, user):
    workers.will("first", "echo 'raise ImportError' > psutil.py; echo done")
    workers.will("second", SHOW)
    file = write_flow(
        user,
        {"id": "first", "goal": "Write", "agent": "script"},
        {"id": "second", "goal": "Show", "agent": "script", "depends_on": ["first"]},
        result="{{ steps.second.output }}",
    )
    assert run.json("run", file, PYTHONPATH=".")["output"] == "."
