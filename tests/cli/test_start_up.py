"""What a command loads as it starts."""

import subprocess
import sys

import pytest

from tenfour.cli import quick_commands
from tenfour.cli.command_table import COMMANDS

SCRIPT = "import sys; from tenfour.cli.main import main; assert main() == 0; print(*sys.modules)"
SLOW_TO_IMPORT = {"dataclasses", "inspect", "logging", "shutil", "subprocess"}
OTHER_PARTS = {"tenfour.api.connection", "tenfour.flows", "tenfour.links", "tenfour.hosts"}


def loaded_by(*words):
    done = subprocess.run([sys.executable, "-c", SCRIPT, *words], capture_output=True, text=True, check=True)
    return set(done.stdout.splitlines()[-1].split())


@pytest.mark.parametrize(
    "line",
    ["send bob hello", "--as ann send bob hello --ttl 5m --json", "read", "who", "ask bob why --no-wait"],
)
def test_an_everyday_command_loads_neither_other_commands_nor_what_is_slow_to_import(run, user, line):
    run("--as", "bob", "me")
    loaded = loaded_by(*line.split())
    assert "tenfour.core.hub" in loaded
    assert not (SLOW_TO_IMPORT | OTHER_PARTS) & loaded


def test_a_send_loads_no_other_operations(run, user):
    run("--as", "bob", "me")
    operations = {name for name in loaded_by("send", "bob", "hello") if name.endswith("_operations")}
    assert operations == {"tenfour.api.operations.mail_operations"}


def test_a_quick_command_is_the_one_that_the_full_table_has():
    for name in quick_commands.DECLARED_IN:
        assert quick_commands.find(name) is COMMANDS[name]
