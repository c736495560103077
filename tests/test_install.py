"""Tenfour as users get it: from a folder of wheels or a git URL, outside the checkout, with no network."""

import os
import shutil
import subprocess
import sys
from xml.etree import ElementTree

import pytest

from tests.manual.pages import blocks
from tests.rig.hermes import Hermes
from tests.rig.model import Model
from tests.rig.needs import need_program
from tests.rig.sealed import PROJECT

pytestmark = pytest.mark.slow

WHEELS = PROJECT / ".hosts/wheels"
PAGE = "src/tenfour/web/page"
PLUGIN = "src/tenfour/hosts/hermes/plugin"


def output(*command, **options):
    done = subprocess.run(command, capture_output=True, text=True, **options)
    assert done.returncode == 0, done
    return done.stdout


@pytest.fixture
def repository(tmp_path):
    """The working tree as a commit, so that uncommitted changes are tested too."""
    folder, git = tmp_path / "tenfour", need_program("git")
    shutil.copytree(PROJECT / "src", folder / "src", ignore=shutil.ignore_patterns("__pycache__"))
    for name in ("pyproject.toml", "README.md", "LICENSE", "Makefile"):
        shutil.copy(PROJECT / name, folder)
    for words in ("init", "add .", "-c user.name=test -c user.email=test@example.org commit -m test"):
        output(git, *words.split(), cwd=folder)
    return folder


@pytest.mark.parametrize("route", ["make", "wheels", "git"])
def test_it_runs_when_installed(repository, tmp_path, user, route):
    if not (WHEELS / "built").exists():
        pytest.skip("needs the wheels of its dependencies: run `make hosts`")
    venv, quick = user / ".local/share/tenfour", os.environ | {"PIP_COMPILE": "false"}
    with_an_index = quick | {"PIP_NO_INDEX": "1", "PIP_FIND_LINKS": str(WHEELS)}
    if route == "make":
        (user / ".claude").mkdir()
        output(need_program("make"), "install", f"PYTHON={sys.executable}", cwd=repository, env=with_an_index)
        assert str(venv) in (user / ".claude/settings.json").read_text()
        assert (user / ".local/bin/tenfour").samefile(venv / "bin/tenfour")
        shutil.rmtree(user / ".tenfour", ignore_errors=True)
    elif route == "wheels":  # By the manual's own steps.
        collect, install = (each.source for each in blocks("getting-started") if "wheels" in each.source)
        output("sh", "-ec", collect, cwd=repository, env=with_an_index)
        shutil.move(repository / "wheels", user)
        output("sh", "-ec", install, env=quick)
        assert (user / ".local/bin/tenfour").samefile(venv / "bin/tenfour")
    else:
        output(sys.executable, "-m", "venv", venv)
        output(venv / "bin/pip", "install", f"git+file://{repository}", env=with_an_index)
    shutil.rmtree(repository)

    shown = output(venv / "bin/tenfour", "demo")
    assert all(
        part in shown for part in ("Answer: The migration is complete.", "Blocked by Tenfour", "reused")
    )
    recording = ElementTree.parse(PROJECT / "docs/demo.svg")
    typed = [each.text for each in recording.iter() if each.get("class") in ("comment", "command")]
    assert typed
    assert set(typed) <= set(shown.splitlines()), "run `make recording`"
    assert not (user / ".tenfour").exists()
    [page] = venv.glob("lib/*/site-packages/tenfour/web/page")
    assert {path.name for path in page.rglob("*")} == {path.name for path in (PROJECT / PAGE).rglob("*")}
    (user / ".hermes").mkdir()
    output(venv / "bin/tenfour", "setup", "hermes")
    installed = {path.name for path in (user / ".hermes/plugins/tenfour").iterdir()}
    assert installed >= {path.name for path in (PROJECT / PLUGIN).glob("*.*")}


def test_hermes_installs_the_plugin_from_git_and_it_says_how_to_get_the_command(repository, user):
    with Model() as model, Hermes(user) as hermes:
        hermes.run("plugins", "install", f"file://{repository}#{PLUGIN}", "--enable")
        without = hermes.cli(model, PATH="/usr/bin:/bin")
        without.type("/peers")
        without.shows("pipx install")
        assert "peer_request" not in without.turn("hello").tools

        window = hermes.cli(model)
        window.type("/peer-name backend")
        window.shows("You are backend.")
        assert "peer_request" in window.turn("hello again").tools
