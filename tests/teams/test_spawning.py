"""`spawn` starts a host under a name, with its first task as mail. Here a script stands for the host."""

import json
import os
import subprocess
import sys
from contextlib import chdir
from pathlib import Path

import pytest

from tenfour.errors import Conflict, Invalid, Refused
from tenfour.hosts import registry
from tenfour.hosts.host_spec import SetupScope
from tenfour.hosts.setup.install_items import plan_changes
from tests.rig import repositories
from tests.rig.needs import need_linux, need_posix
from tests.rig.repositories import git
from tests.rig.sealed import sealed_environment
from tests.rig.terminal import Terminal
from tests.rig.waiting import eventually

pytestmark = pytest.mark.slow

HOST = f"""#!{sys.executable}
import json, os, sys
with open(os.path.expanduser("~/draft"), "w") as file:
    json.dump(dict(arguments=sys.argv[1:], folder=os.getcwd(), variables=dict(os.environ)), file)
os.rename(file.name, os.path.expanduser("~/started"))
"""
TASK = "$(touch ~/ran); `touch ~/ran` #(touch ~/ran) --yolo ;"


@pytest.fixture(autouse=True)
def program(user, home, shop):
    need_posix("a script as the host")
    home.mkdir(0o700, exist_ok=True)
    file = user / "it's a host"
    file.write_text(HOST)
    file.chmod(0o755)
    table = f'[crew.workers.pi]\ncommand = [{json.dumps(str(file))}]\nargs = ["--skip-approvals"]\n'
    (home / "config.toml").write_text(table)


def started(user):
    eventually((user / "started").exists)
    return json.loads((user / "started").read_text())


def test_in_tmux_the_host_gets_a_window_and_the_callers_variables_but_no_permission(
    user, shop, closing, connect
):
    terminal = closing.enter_context(Terminal(sealed_environment(user, HERMES_YOLO_MODE="1"), shop))
    (user / "task").write_text(TASK)
    terminal.type('MY_KEY=dummy TENFOUR_AS=lead tenfour spawn pi "$(cat ~/task)" --name helper')
    terminal.shows("Started helper in a new tmux window")
    terminal.shows("pi is not set up")
    host = started(user)
    assert (host["arguments"], host["folder"]) == ([], str(shop))
    assert (host["variables"]["TENFOUR_AS"], host["variables"]["MY_KEY"]) == ("helper", "dummy")
    assert host["variables"]["TMUX_PANE"] == "%1"
    assert "HERMES_YOLO_MODE" not in host["variables"]
    assert [(each.sender, each.body) for each in connect("helper").read()] == [("lead", TASK)]
    assert not (user / "ran").exists()


def test_on_a_desktop_the_host_gets_a_terminal(user, run):
    need_linux("a terminal program that TERMINAL names")
    repositories.write(user, {"terminal": '#!/bin/sh\n[ "$1" = -e ] && shift && exec "$@"\n'})
    (user / "terminal").chmod(0o755)
    spawned = run.json("spawn", "pi", DISPLAY="none", TERMINAL=str(user / "terminal"))
    assert spawned["opened"] == "terminal"
    assert started(user)["variables"]["TENFOUR_AS"] == spawned["name"]


def test_with_no_terminal_it_prints_a_command_that_works(user, shop, run):
    printed = run("spawn", "pi", TASK, "--name", "helper", "--worktree").stdout
    assert not (user / "started").exists()
    subprocess.run(["sh", "-c", printed.splitlines()[1]], env=sealed_environment(user), check=True)
    assert started(user)["variables"]["TENFOUR_AS"] == "helper"
    assert git(started(user)["folder"], "branch", "--show-current") == "tenfour/helper"


def test_a_worktree_is_prepared_and_what_it_was_given_is_not_committed(shop, person):
    git(shop, "switch", "--create", "next")
    repositories.commit(shop, {".tenfour/config.toml": '[project]\nsetup = "touch built"\n'})
    repositories.write(shop, {".env": "KEY=dummy\n", "node_modules/left/index.js": ""})
    with pytest.raises(Refused, match="tenfour trust"):
        person.spawn("pi", worktree=True)
    person.trust()
    folder = Path(person.spawn("pi", name="helper", worktree=True).folder)
    assert {".env", "node_modules", "built"} <= set(os.listdir(folder))
    repositories.commit(folder, {"work.txt": ""})
    assert git(folder, "show", "--name-only", "--format=") == "work.txt"
    assert ".env" in git(shop, "status", "--porcelain")
    with chdir(folder):
        assert person.land().onto == "next"


@pytest.mark.parametrize("name", ["claude", "codex", "pi"])
def test_a_host_that_is_set_up_only_for_the_project_is_set_up_in_the_worktree(shop, person, name):
    host = registry.load(name)
    for change in plan_changes(host.install_items(SetupScope(shop)), remove=False):
        change.make()
    folder = Path(person.spawn("pi", worktree=True).folder)
    assert plan_changes(host.install_items(SetupScope(folder)), remove=False) == []
    assert git(folder, "status", "--porcelain") == ""


def test_an_agent_that_is_spawned_again_finds_its_work(person):
    folder = Path(person.spawn("pi", name="helper", worktree=True).folder)
    repositories.commit(folder, {"committed.txt": ""})
    (folder / "draft.txt").touch()
    assert Path(person.spawn("pi", name="helper", worktree=True).folder, "draft.txt").exists()
    subprocess.run(["rm", "-rf", folder], check=True)
    assert Path(person.spawn("pi", name="helper", worktree=True).folder, "committed.txt").exists()


def test_a_name_that_is_in_use_or_is_no_name_is_refused(person, alice):
    with pytest.raises(Conflict, match="in use"):
        person.spawn("pi", "Hello", name="alice")
    with pytest.raises(Invalid, match="not a valid name"):
        person.spawn("pi", name="../up", worktree=True)
    assert alice.read() == []


def test_spawned_agents_nest_no_deeper_than_workers(person, connect):
    first = connect(person.spawn("pi").name)
    second = connect(first.spawn("pi").name)
    with pytest.raises(Refused, match=r"crew\.depth"):
        second.spawn("pi")


def test_agents_share_the_hourly_limit_of_launches_and_the_user_has_none(connect, monkeypatch, advance):
    monkeypatch.setenv("TENFOUR_CREW_TOOL_LAUNCHES", "1")
    connect("alice").spawn("pi")
    with pytest.raises(Refused, match=r"crew\.tool_launches"):
        connect("bob").spawn("pi")
    connect().spawn("pi")
    advance(3_601)
    connect("bob").spawn("pi")


def test_a_resident_works_and_lands_in_a_worktree_of_its_own(shop, workers, run):
    workers.will("keeper", "touch kept.txt; git add .; git commit -qm Keep; echo $PYTHONPATH; tenfour land")
    folder = run.json("agent", "add", "keeper", "--host", "script", "--worktree")["folder"]
    answer = run("ask", "keeper", "Do it").stdout
    assert f"{folder}.environment" in answer
    assert "Landed tenfour/keeper on main" in answer
    assert (shop / "kept.txt").exists()
