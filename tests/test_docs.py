import re
import subprocess
import sys

from tests.rig.sealed import PROJECT


def blocks(page, language):
    return re.findall(rf"^```{language}\n(.*?)^```", (PROJECT / page).read_text(), re.DOTALL | re.MULTILINE)


def test_the_reference_is_current():
    generated = subprocess.check_output([sys.executable, PROJECT / "docs/generate.py"], text=True)
    assert (PROJECT / "docs/reference.md").read_text() == generated, "run `make docs`"


def test_the_readmes_shell_and_python_examples_work():
    [shell] = [block for block in blocks("README.md", "sh") if "--as" in block]
    assert "alice: tenant_id replaced account_id" in subprocess.check_output(["sh", "-ec", shell], text=True)
    [python] = blocks("README.md", "python")
    assert subprocess.check_output([sys.executable, "-c", python], text=True) == "bob ten-four\n"
