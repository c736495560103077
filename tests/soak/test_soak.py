import os
import signal
import subprocess
import sys
from contextlib import suppress

import pytest

from ..rig.needs import need_program
from ..rig.sealed import PROJECT, sealed_environment

pytestmark = pytest.mark.slow


@pytest.fixture
def soak(user, tmp_path):
    """Runs a module as `make soak` does. Returns its status and all that it printed."""
    apart = [need_program("unshare"), "--map-root-user", "--mount"]
    environment = sealed_environment(user, TMPDIR=str(tmp_path))
    if subprocess.run([*apart, "mount", "-t", "tmpfs", "none", user], env=environment).returncode:
        pytest.skip("needs root or user namespaces, to mount a small disk")

    def run(*words):
        options = {"stdout": subprocess.PIPE, "stderr": subprocess.STDOUT, "text": True, "process_group": 0}
        command = [*apart, sys.executable, "-m", *words]
        with subprocess.Popen(command, env=environment, cwd=PROJECT, **options) as process:
            try:
                output, _ = process.communicate()
            finally:
                with suppress(ProcessLookupError):
                    os.killpg(process.pid, signal.SIGKILL)
        return process.returncode, output

    return run


def test_agents_come_through_each_kind_of_fault(soak):
    status, report = soak("tests.soak")
    assert status == 0, report


@pytest.mark.parametrize(
    ("breakage", "faults", "findings"),
    [
        (
            "confirm_mail_before_the_reader_has_it",
            ["kill holding unconfirmed mail"] * 2,
            ["lost", "never got"],
        ),
        ("order_mail_by_the_clock", ["clock back"], ["disorder", "before the earlier"]),
        ("compare_patterns_as_text", ["stop holding files"], ["two_owners", "both had file"]),
        ("let_anyone_accept_a_task", ["stop holding a task"], ["two_owners", "both had request"]),
        ("take_a_driver_for_dead", ["stop holding a step"], ["two_owners", "both had run"]),
        (
            "never_prune_and_never_wait_for_readers",
            ["flood", "stop holding a snapshot"],
            ["unbounded", "the database grew", "the log grew"],
        ),
    ],
    ids=lambda value: value if isinstance(value, str) else "",
)
def test_the_checker_finds_a_bug_that_is_put_in_on_purpose(soak, breakage, faults, findings):
    check, *sentences = findings
    for seed in range(8):  # Whether a short run meets the bug is chance. The first nearly always does.
        status, report = soak(
            "tests.soak.breakages", breakage, f"--seed={seed}", *(f"--fault={fault}" for fault in faults)
        )
        if all(words in report for words in (f"FAILED {check}", *sentences)):
            assert status == 1
            return
    pytest.fail(report)
