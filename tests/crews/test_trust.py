"""A project's commands run only once the user has trusted its settings file as it is."""

import pytest

import tenfour
from tenfour.core.projects import trust
from tests.rig import repositories

from .helpers import task

FILE = ".tenfour/config.toml"
SETTINGS = '[project]\nsetup = "touch $HOME/set-up"\ncheck = "test -e local.cfg"\ncopy = ["local.cfg"]\n'
COMMANDS = {"setup": "touch $HOME/set-up", "check": "test -e local.cfg"}


@pytest.fixture
def project(shop):
    repositories.commit(shop, {FILE: SETTINGS, ".gitignore": "local.cfg\n"})
    (shop / "local.cfg").touch()
    return shop


def is_trusted(person, folder):
    try:
        return trust.project_settings(person._hub.store, folder).check == COMMANDS["check"]
    except tenfour.Refused:
        return False


@pytest.mark.slow
def test_nothing_runs_until_the_project_is_trusted(run, flow, workers, project, user):
    workers.will("a", "touch a; echo Done")
    file = flow(task("a", "a"), file="../plan.json")
    assert "tenfour trust" in run("run", file, status=3).stderr
    assert ((user / "set-up").exists(), workers.prompts("a")) == (False, [])
    assert run.json("trust")["commands"] == COMMANDS
    assert run.json("run", file)["state"] == "completed"
    assert (user / "set-up").exists()


def test_any_change_to_the_file_needs_trust_again(project, person):
    person.trust()
    assert is_trusted(person, project / "src")
    (project / FILE).write_text(SETTINGS.replace('["local.cfg"]', '["*"]'))
    assert not is_trusted(person, project)


def test_trust_holds_in_a_worktree_but_not_in_a_clone(project, person, user):
    person.trust()
    assert is_trusted(person, repositories.worktree(project, user / "tree"))
    assert not is_trusted(person, repositories.clone(project, user / "clone"))


def test_a_bom_and_crlf_change_nothing(project, person):
    person.trust()
    (project / FILE).write_bytes(SETTINGS.replace("\n", "\r\n").encode("utf-8-sig"))
    assert is_trusted(person, project)


def test_trust_can_be_removed_even_while_the_file_is_gone(project, person):
    person.trust()
    (project / FILE).unlink()
    assert not person.trust(remove=True).trusted
    (project / FILE).write_text(SETTINGS)
    assert not is_trusted(person, project)


def test_only_the_user_can_trust(project, run, person):
    run("trust", status=3, TENFOUR_AS="worker", TENFOUR_WORKER="1")
    assert not is_trusted(person, project)


def test_what_was_approved_is_printed_as_plain_text(run, shop):
    repositories.write(shop, {FILE: '[project]\ncheck = "rm -r x \\u001b[2K\\rtrue"'})
    assert "  check: rm -r x \\x1b[2K\\rtrue" in run("trust").stdout


def test_a_project_with_no_settings_is_told_what_to_write(shop, person):
    with pytest.raises(tenfour.NotFound, match=r"under \[project\]"):
        person.trust()


def test_the_users_own_commands_need_no_trust(shop, settings, connect):
    settings('[project]\ncheck = "test -e local.cfg"')
    assert is_trusted(connect(), shop)


def test_copy_cannot_name_a_file_outside_the_repository(shop, flow, person):
    with pytest.raises(tenfour.Invalid, match="top of the repository"):
        person.flow_validate(flow(task("a", "a"), copy=["../.ssh"]))
    repositories.write(shop, {FILE: '[project]\ncopy = ["~/.ssh"]'})
    with pytest.raises(tenfour.Invalid, match="top of the repository"):
        trust.project_settings(person._hub.store, shop)
