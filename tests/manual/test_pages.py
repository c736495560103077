"""What can be checked of the manual without running its examples."""

import re
import shlex
import subprocess
import sys

import pytest

from tenfour.cli import argument_parser, command_arguments
from tenfour.cli.command_table import all_commands
from tests.rig.sealed import PROJECT

from .pages import PAGES, anchors, blocks, links, spans

SOURCE = PROJECT / "src/tenfour"
each_page = pytest.mark.parametrize("page", PAGES)


def test_the_reference_is_current():
    generated = subprocess.check_output([sys.executable, PROJECT / "docs/generate.py"], text=True)
    assert PAGES["reference"].read_text() == generated, "run `make docs`"


def test_the_guides_stay_short():
    guides = [path for page, path in PAGES.items() if page not in ("README", "reference", "protocol")]
    assert sum(len(path.read_text().split()) for path in guides) <= 15_000


def test_the_readme_leads_to_every_page():
    assert {f"docs/{page}.md" for page in PAGES if page != "README"} <= set(links("README"))


@each_page
def test_links_lead_to_a_file_and_a_heading(page):
    def is_sound(link):
        file, _, anchor = link.partition("#")
        target = PAGES[page].parent / file if file else PAGES[page]
        return target.exists() and (not anchor or anchor in anchors(target))

    assert [link for link in links(page) if "://" not in link and not is_sound(link)] == []


@each_page
def test_source_files_in_the_text_exist(page):
    named = [span for span in spans(page) if re.fullmatch(r"[a-z_]+/[\w/]+\.py", span)]
    assert [name for name in named if not any((top / name).exists() for top in (PROJECT, SOURCE))] == []


def test_the_code_names_only_pages_that_exist():
    files = [path for folder in ("src", "examples", "skills") for path in (PROJECT / folder).rglob("*.*")]
    texts = [path.read_text() for path in files if path.suffix in (".py", ".js", ".md", ".yaml", ".sql")]
    assert {name for text in texts for name in re.findall(r"\bdocs/([\w-]+)\.md", text)} <= set(PAGES)


@each_page
def test_commands_in_the_text_exist_and_have_those_flags(page):
    """A sentence may leave out a command's arguments, or name only its group."""

    def is_known(span):
        words = re.sub(r"--as \S+|--json|--help|--version", "", span).split()[1:]
        flags = {word for word in words if re.fullmatch(r"--?[a-z-]+", word)}
        for name, command in all_commands().items():
            if words[: len(name.split())] == name.split() or words == name.split()[:1]:
                return flags <= {
                    each for argument in command_arguments.arguments(command) for each in argument.names
                }
        return not words

    assert [span for span in spans(page) if re.fullmatch(r"tenfour .*\S", span) and not is_known(span)] == []


def commands_parse(source):
    commands = re.findall(r"(?:^| )tenfour ([a-z-].*)", source.replace("\\\n", ""), re.MULTILINE)
    return [
        argument_parser.parse(lambda _: all_commands(), shlex.split(each, comments=True)) for each in commands
    ]


def test_few_examples_are_not_run_and_their_commands_parse():
    excused = [block.source for page in PAGES for block in blocks(page) if block.excuse]
    assert len(excused) <= 10
    assert commands_parse("".join(excused))


def test_the_skills_commands_parse():
    sources = re.findall(r"```sh\n(.*?)```", (PROJECT / "skills/tenfour/SKILL.md").read_text(), re.DOTALL)
    assert sources
    assert all(map(commands_parse, sources))
