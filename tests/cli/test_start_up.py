"""What a command loads as it starts."""

import subprocess
import sys

import pytest

from tenfour.api.connection import OPERATIONS
from tenfour.api.declare import operations_of
from tenfour.cli import admin_commands, command_table, mail_commands, server_commands
from tenfour.cli.terminal import Commands

SCRIPT = "import sys; from tenfour.cli.main import main; assert main() == 0; print(*sys.modules)"
SLOW_TO_IMPORT = {"dataclasses", "inspect", "logging", "shutil", "subprocess"}
OTHER_PARTS = {"tenfour.api.connection", "tenfour.flows", "tenfour.links", "tenfour.hosts"}


def loaded_by(*words):
    done = subprocess.run([sys.executable, "-c", SCRIPT, *words], capture_output=True, text=True, check=True)
    return set(done.stdout.splitlines()[-1].split())


@pytest.mark.parametrize(
    "line",
    [
        "send bob hello",
        "--as ann send bob hello --ttl 5m --json",
        "read",
        "who",
        "ask bob why --no-wait",
        "task list",
        "note list",
    ],
)
def test_an_everyday_command_loads_neither_other_commands_nor_what_is_slow_to_import(run, user, line):
    run("--as", "bob", "me")
    loaded = loaded_by(*line.split())
    assert "tenfour.core.hub" in loaded
    assert not (SLOW_TO_IMPORT | OTHER_PARTS) & loaded


def test_a_send_lays_out_no_help(run, user):
    run("--as", "bob", "me")
    assert "textwrap" not in loaded_by("send", "bob", "hello")


def test_a_send_loads_no_other_operations(run, user):
    run("--as", "bob", "me")
    operations = {name for name in loaded_by("send", "bob", "hello") if name.endswith("_operations")}
    assert operations == {"tenfour.api.operations.mail_operations"}


def test_the_table_of_commands_has_all_that_is_declared():
    declared = dict(OPERATIONS)
    del declared["take"], declared["confirm"]  # What a command took would go back to the inbox as it exits.
    for module in (admin_commands, command_table, mail_commands, server_commands):
        for each in vars(module).values():
            if isinstance(each, type) and issubclass(each, Commands):
                declared |= operations_of(each)
    assert {each.name: each for each in command_table.all_commands().values()} == declared
