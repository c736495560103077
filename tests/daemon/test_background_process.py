from tenfour.core import agent_lifecycle

from ..rig import background
from ..rig.waiting import eventually

START = """
import tenfour
from tenfour.core.daemon_control import ensure_running
ensure_running(tenfour.connect()._caller)
"""


def starts_and_ends(run):
    return [each["action"].split()[0] for each in run.json("feed") if "background" in each["action"]]


def test_with_nothing_to_do_it_ends_at_once(run, user):
    assert run.script(START).wait() == 0
    eventually(lambda: not background.running_under(user))
    assert starts_and_ends(run) == ["started", "ended"]


def test_a_stop_ends_one_that_is_still_starting(person, user):
    with person._hub.write() as tx:
        agent_lifecycle.add_resident(tx, "sage", worker="pi", folder=str(user), profile=None)
    assert person.stop().stopped
    eventually(lambda: not background.running_under(user))


def test_after_a_reboot_any_command_brings_back_a_resident_that_has_mail(
    run, workers, alice, user, monkeypatch
):
    workers.says("sage", "tenant_id")
    monkeypatch.setattr("tenfour.core.home_wide.daemon_state.start", lambda _: None)
    with alice._hub.write() as tx:
        agent_lifecycle.add_resident(tx, "sage", worker="script", folder=str(user), profile=None)
    asked = alice.ask("sage", "Which column?", wait=False)
    with alice._hub.write() as tx:
        tx.run("UPDATE machine SET tidied = 0")
        tx.run("UPDATE background SET called = NULL")
    run("who")
    assert eventually(lambda: alice.show(asked.id).answer) == "tenant_id"


def test_one_runs_at_a_time_until_it_is_stopped(run):
    assert run.json("stop") == {"stopped": False}
    first = run.start("background", "--stay")
    eventually(lambda: starts_and_ends(run))
    assert "runs already" in run("background").stderr
    second = run.start("background", "--stay")
    assert first.wait(60) == 0
    eventually(lambda: starts_and_ends(run) == ["started", "ended", "started"])
    assert "has ended" in run("stop").stdout
    assert second.wait(60) == 0


def test_it_ends_when_a_backup_takes_the_place_of_its_home(run, home, user):
    process = run.start("background", "--stay")
    eventually(lambda: starts_and_ends(run))
    run("backup", "copy")
    home.rename(user / "old")
    (user / "copy").rename(home)
    assert process.wait(60) == 0
