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
        ("take_the_owner_of_a_task_for_dead", ["stop holding a claim"], ["two_owners", "both had task"]),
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
    assert_found(soak, "home", breakage, faults, [f"FAILED {check}", *sentences])


@pytest.mark.parametrize(
    ("part", "faults", "checks"),
    [
        (
            "home",
            ["kill holding a claim", "stop holding a note"],
            {
                "end_the_task_of_a_dead_owner": "lost_tasks",
                "ignore_what_a_named_task_follows": "early_claims",
                "ignore_the_version_of_a_note": "lost_notes",
            },
        ),
        (
            "landing",
            ["clock back"],
            {
                "check_the_branch_and_not_the_merge": "unchecked_commits",
                "leave_the_target_where_it_was": "lost_landings",
                "clean_each_checkout_before_a_landing": "lost_work",
            },
        ),
        (
            "links",
            ["kill holding unconfirmed mail"] * 4,
            {
                "confirm_mail_before_the_reader_has_it": "lost_mail",
                "damage_a_file_after_its_check": "altered_mail",
                "give_the_newest_mail_first": "misplaced_mail",
                "apply_some_mail_twice": "doubled_mail",
            },
        ),
    ],
    ids=["board", "landing", "links"],
)
def test_each_of_several_bugs_is_found_by_its_own_check(soak, part, faults, checks):
    assert_found(soak, part, ",".join(checks), faults, [f"FAILED {check}" for check in checks.values()])


def assert_found(soak, part, breakage, faults, phrases):
    options = [f"--part={part}", *(f"--fault={fault}" for fault in faults)]
    for seed in range(8):  # Whether a short run meets the bug is chance. The first nearly always does.
        status, report = soak("tests.soak.breakages", breakage, f"--seed={seed}", *options)
        if all(words in report for words in phrases):
            assert status == 1
            return
    pytest.fail(report)
