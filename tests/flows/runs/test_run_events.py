"""A Python step shares its process with whatever prints a result, or reads calls."""

from pathlib import Path

import pytest

from tests.rig.plugin import Wire

from ..helpers import step

STEPS = """
import subprocess, tenfour

@tenfour.step
def chatter() -> str:
    print("from the step", flush=True)
    subprocess.run(["printf", "from its child"], check=True)
    return subprocess.check_output(["cat"], text=True)
"""


@pytest.fixture
def file(flow):
    Path("steps.py").write_text(STEPS)
    return flow(step("a", "steps.chatter"), python="steps.py")


def test_what_a_step_or_its_child_prints_is_no_part_of_the_json(run, file):
    assert run.json("run", file, input=b"typed")["output"] == "typed"
    assert "from the step\nfrom its child" in run("run", file).stderr


def test_a_steps_child_can_neither_spoil_a_reply_nor_swallow_a_call(run, file):
    wire = Wire(run, "--as", "bob")
    running = wire.begin("run", flow=file)
    assert wire.call("me")["name"] == "bob"
    assert wire.reply(running)["result"]["output"] == ""


def test_a_run_needs_no_standard_error(run, file):
    assert run.json("run", file, via=["sh", "-c", 'exec "$@" 2>&-', "sh"])["state"] == "completed"
