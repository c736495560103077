"""What each system does in its own way, with no program but Python, so that all can run it."""

import json
import sys
from pathlib import Path

import psutil
import pytest

from tests.flows.helpers import shell
from tests.rig.waiting import eventually

# A child with no variables of ours, and an orphan whose parent is gone.
TREE = """
import os, subprocess, sys, time
def start(role, **options):
    return subprocess.Popen([sys.executable, __file__, role], **options)
if sys.argv[1] == "top":
    start("child", env={k: v for k, v in os.environ.items() if k != "TENFOUR_STEP"})
    start("parent").wait()
if sys.argv[1] == "parent":
    start("orphan", start_new_session=True)
else:
    open(f"{os.getpid()}.pid", "w").close()
    time.sleep(600)
"""


def flow(*steps):
    Path("test.json").write_text(json.dumps({"name": "test", "version": "1.0.0", "steps": steps}))
    return "test.json"


def running():
    found = [int(file.stem) for file in Path().glob("*.pid")]
    return [
        each
        for each in psutil.process_iter(["status"])
        if each.pid in found and each.info["status"] != "zombie"
    ]


@pytest.fixture
def tree():
    Path("tree.py").write_text(TREE)
    yield [sys.executable, "tree.py", "top"]
    for process in running():
        process.kill()


@pytest.mark.slow
def test_a_step_that_times_out_takes_its_children_and_orphans_along(person, tree):
    for seconds in (1, 4, 16, 64):  # Until the machine is quick enough to grow the tree in time.
        before = len(list(Path().glob("*.pid")))
        result = person.run(flow(shell("a", tree, timeout=seconds)), fail_on="never")
        assert "after its timeout" in result.reason
        eventually(lambda: not running())
        if len(list(Path().glob("*.pid"))) == before + 3:
            return
    pytest.fail("The tree never grew.")


def test_a_killed_process_leaves_none_of_its_marked_processes(run, tree):
    parent = run.script(
        "import os, subprocess, sys\n"
        "from tenfour.system import process_tree\n"
        "with process_tree.killed_if_orphaned(marker := os.urandom(8).hex()):\n"
        "    subprocess.run(sys.argv[1:], env=os.environ | {process_tree.MARKER: marker})\n",
        *tree,
    )
    eventually(lambda: len(running()) == 3)
    parent.kill()
    eventually(lambda: not running())


def test_the_background_process_outlives_its_starter_and_drives_a_run(run, person):
    script = (
        "import os, sys, time\n"
        "while not os.path.exists('go'): time.sleep(0.05)\n"
        "sys.stdout.buffer.write(b'o' * 100_000), sys.stderr.buffer.write('é'.encode() * 100_000)\n"
    )
    started = run.json("run", flow(shell("a", [sys.executable, "-c", script])), "--detach")
    Path("go").touch()
    eventually(lambda: person.replay_inspect(started["id"]).state == "completed")
    expected = {"stdout": "o" * 100_000, "stderr": "é" * 100_000, "code": 0}
    assert person.replay_inspect(started["id"]).output == expected
