"""A command's help ends with the details in its docstring."""

from tenfour.cli import argument_parser
from tenfour.cli.command_table import all_commands


def help_of(name):
    return " ".join(argument_parser.ArgumentsParser(all_commands()[name]).format_help().split())


def test_details_follow_the_parameters():
    assert "as in Debian's cron" in help_of("schedule add").partition("Report only failures.")[2]


def test_the_parameters_are_not_repeated_as_details():
    assert help_of("schedule add").count("What to call it.") == 1
