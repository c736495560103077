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
        "doorbell",
        "hermes",
    ]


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
    ("file", "content", "fault"),
    [
        ("config.yaml", "{}", "not enabled"),
        ("plugins/tenfour/hooks.py", "", "another version"),
        ("plugins/tenfour/command.json", '["/moved/python"]', "cannot find"),
    ],
)
def test_the_remedy_for_a_broken_plugin_works(run, user, file, content, fault):
    (user / ".hermes").mkdir()
    assert "not installed" in faults(run)[0]
    run("setup", "hermes")
    (user / ".hermes" / file).write_text(content)
    [found] = faults(run)
    assert fault in found
    run(*found.partition("Run: tenfour ")[2].split())
    run("doctor")
