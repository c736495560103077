"""Runs mypy on a program that uses the package, as its author would."""

import re
import subprocess
import sys

import pytest

from .sealed import PROJECT, sealed_environment


def refused_by_mypy(lines, folder):
    """Map each of the program's lines that mypy refuses to its reason, in order."""
    pytest.importorskip("mypy")
    (folder / "program.py").write_text("\n".join(lines))
    checked = subprocess.run(
        [sys.executable, "-m", "mypy", "--follow-imports=silent", "program.py"],
        cwd=folder,
        env=sealed_environment(folder / "user", MYPYPATH=str(PROJECT / "src")),
        capture_output=True,
        text=True,
        check=False,
    )
    assert checked.returncode in (0, 1), checked.stdout + checked.stderr
    errors = re.findall(r"^program.py:(\d+): error: (.*)", checked.stdout, re.MULTILINE)
    return {lines[int(number) - 1]: reason for number, reason in errors}
