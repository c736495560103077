import json
import subprocess

import pytest


def faults(run):
    return [check["detail"] for check in run.json("doctor", status=1)["checks"] if not check["ok"]]


def test_a_healthy_home_passes(run):
    checks = run.json("doctor")["checks"]
    assert [check["name"] for check in checks if check["ok"]] == [
        "settings",
        "home",
        "store",
        "notifications",
        "hosts",
    ]


def test_it_says_that_it_found_no_host_until_there_is_one(run, user):
    assert "hosts: none found" in run("doctor").stdout
    (user / ".claude").mkdir()
    assert "none found" not in run("doctor").stdout


def test_it_warns_when_agents_cannot_run_the_command(run, user):
    [warning] = [check for check in run.json("doctor", PATH=str(user))["checks"] if check["warning"]]
    assert "`tenfour` is not on PATH" in warning["detail"]


def test_the_remedy_for_an_open_home_works(run, home):
    run("me")
    home.chmod(0o755)
    [fault] = faults(run)
    subprocess.run(fault.partition("Run: ")[2], shell=True, check=True)
    run("doctor")


def test_bad_settings_do_not_hide_the_other_checks(run, home):
    run("me")
    (home / "config.toml").write_text("[wake]\nlimit = -1")
    (home / "tenfour.db").write_text("junk" * 100)
    assert len(faults(run)) == 2


@pytest.mark.parametrize(
    ("file", "old", "new"),
    [
        (".hermes/config.yaml", "enabled", "disabled"),
        (".hermes/plugins/tenfour/hooks.py", "def ", "def old_"),
        (".hermes/plugins/tenfour/command.json", "/python", "/moved/python"),
        (".pi/agent/extensions/tenfour/command.json", "/python", "/moved/python"),
        (".claude/settings.json", "/python", "/moved/python"),
        (".claude.json", "/python", "/moved/python"),
    ],
)
def test_the_remedy_for_broken_settings_works(run, user, file, old, new):
    (user / (".pi/agent" if ".pi" in file else file.split("/")[0].removesuffix(".json"))).mkdir(parents=True)
    assert "not set up" in run("doctor").stdout
    run("setup")
    (user / file).write_text((user / file).read_text().replace(old, new))
    [found] = faults(run)
    run(*found.partition("Run: tenfour ")[2].split())
    assert "wired, and it answers" in run("doctor").stdout


@pytest.mark.parametrize(
    ("host", "file"), [("claude", ".claude/settings.json"), ("codex", ".codex/hooks.json")]
)
def test_an_earlier_setup_that_lacks_a_hook_is_found_upgraded_and_removed(run, user, host, file):
    settings = user / file
    settings.parent.mkdir()
    settings.write_text('{"hooks": {}}')
    run("setup", host)
    whole, earlier = json.loads(settings.read_text()), json.loads(settings.read_text())
    del earlier["hooks"]["PermissionRequest"]
    settings.write_text(json.dumps(earlier))
    assert f"Run: tenfour setup {host}" in faults(run)[0]
    run("setup", host)
    assert json.loads(settings.read_text()) == whole
    run("setup", host, "--remove")
    assert "tenfour" not in settings.read_text()


def test_switched_off_hooks_are_found(run, user):
    (user / ".claude").mkdir()
    (user / ".claude/settings.json").write_text('{"disableAllHooks": true}')
    run("setup")
    assert "disableAllHooks" in faults(run)[0]
