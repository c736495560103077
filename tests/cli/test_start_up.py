"""What a command loads as it starts, and that the short ways to start it change nothing."""

import subprocess
import sys
from random import Random

import pytest

from tenfour.cli import argument_parser, command_arguments, quick_commands
from tenfour.cli.command_table import COMMANDS

SCRIPT = "import sys; from tenfour.cli.main import main; assert main() == 0; print(*sys.modules)"
SLOW_TO_IMPORT = {"argparse", "dataclasses", "inspect", "logging", "shutil", "subprocess"}
OTHER_PARTS = {"tenfour.api.connection", "tenfour.flows", "tenfour.links", "tenfour.hosts"}
ODD_WORDS = ["", "-", "--", "-1", "- a list", "-s", "--as=x", "--nope", "--help", "two words", "x", "7", " 7"]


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


def lines_for(name, dice):
    """Yield command lines made of the command's own flags and values, with now and then an odd word."""
    declared = [*command_arguments.COMMON_OPTIONS, *command_arguments.arguments(COMMANDS[name])]
    for _ in range(20):
        parts = []
        for argument in dice.sample(declared, k=len(declared)) + dice.choices(declared, k=dice.randrange(2)):
            value = dice.choice(
                [*map(str.upper, argument.options.get("choices", ())), str(dice.randrange(99))]
            )
            if not argument.name.startswith("--"):
                parts += [value] if dice.random() < 0.8 else []
            elif dice.random() < 0.3:
                is_switch = argument.options.get("action") in ("store_true", "store_false")
                parts += [argument.name] if is_switch else [argument.name, value]
        words = [*dice.choice([[], [], ["--json"], ["--as", "ann"]]), *name.split(), *parts]
        if dice.random() < 0.3:
            words.insert(dice.randrange(len(words) + 1), dice.choice(ODD_WORDS))
        yield words


@pytest.mark.slow
def test_a_plain_command_line_is_read_as_argparse_reads_it():
    dice, compared = Random(0), set()
    for name in COMMANDS:
        for words in lines_for(name, dice):
            if plain := command_arguments.parse_plain(lambda _: COMMANDS, words):
                assert plain == argument_parser.parse(lambda _: COMMANDS, words), words
                compared.add(name)
    assert compared == set(COMMANDS)


@pytest.mark.parametrize(
    "line", ["", "--as", "send", "send a b c", "send a --ttl", "read --limit x", "who -h"]
)
def test_help_and_mistakes_are_left_to_argparse(line):
    assert command_arguments.parse_plain(lambda _: COMMANDS, line.split()) is None
