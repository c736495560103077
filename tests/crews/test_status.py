"""What the user is shown of a crew, and which crew that is."""

from contextlib import closing
from pathlib import Path

import pytest

from tenfour.store import database
from tests.rig import repositories
from tests.rig.waiting import eventually

from .helpers import task

pytestmark = pytest.mark.slow


def test_status_and_stop_mean_this_projects_run(run, flow, workers, shop, user, person):
    workers.says("a", "done")
    workers.will("b", "sleep 600")
    ours = person.run(flow(task("a"))).id
    (other := user / "other").mkdir()
    assert "in this project" in run("crew", "status", cwd=other, status=2).stderr
    run.start("run", Path(flow(task("b"))).resolve(), cwd=other)
    workers.launched("b")

    clone = repositories.clone(shop, user / "clone")
    assert [run.json("crew", "stop", cwd=each)["id"] for each in (shop / "src", clone)] == [ours, ours]
    assert run.json("crew", "status", cwd=other)["state"] == "running"


@pytest.fixture
def store(home, person):
    with closing(database.Store(home)) as opened:
        yield opened


def add_silence(store, seconds):
    """Make each agent's last sign of life older, since the driver's clock cannot be moved."""
    with store.write() as tx:
        tx.run("UPDATE agents SET watched = watched - ?", seconds)


def heard_lately(store):
    with store.read() as tx:
        names = tx.column("SELECT name FROM agents WHERE watched > ?", tx.now - 400)
    return sorted(name.partition("-")[0] for name in names)


def test_a_silent_worker_is_shown_as_stuck_and_a_printing_one_is_not(
    run, flow, workers, user, person, store, capfd
):
    workers.will("hung", "until_file go; echo done")
    workers.will("busy", "until_file print; echo working; until_file go")
    workers.will("noisy", "until_file print; printf . >&2; until_file go; echo done")
    driver = run.start("run", flow(task("busy"), task("hung"), task("noisy")))
    for name in ("busy", "hung", "noisy"):
        workers.launched(name)
    eventually(lambda: heard_lately(store) == ["busy", "hung", "noisy"])
    add_silence(store, 500)
    (user / "print").touch()
    eventually(lambda: heard_lately(store) == ["busy", "noisy"])
    add_silence(store, 500)
    [notice] = person.read(wait=True, timeout=60)
    busy, hung, noisy = person.crew_status().tasks
    assert (busy.stuck, hung.stuck, noisy.stuck) == (False, True, False)
    assert f"@{hung.agent}, the worker of task hung, seems stuck" in notice.body
    assert ["hung", "stuck", hung.agent] in [
        line.split() for line in run("crew", "status").stdout.splitlines()
    ]
    person.send(busy.agent, "This address works.")

    (user / "go").touch()
    driver.communicate(timeout=60)
    printed = capfd.readouterr().err
    assert f"@{busy.agent}" in printed
    assert printed.count("seems stuck") == 1


def test_a_worker_is_not_stuck_while_its_check_runs(run, flow, workers, shop, user, person, advance):
    workers.will("a", "touch a; echo done")
    run.start("run", flow(task("a", "a", check="test -e a; touch $HOME/checking; sleep 600")))
    eventually((user / "checking").exists)
    advance(1_000)
    assert [each.stuck for each in person.who() if each.name.startswith("a-")] == [False]


def test_a_reviewer_is_shown_while_it_works(run, flow, workers, person):
    workers.says("a", "done")
    workers.will("a-review", "sleep 600")
    run.start("run", flow(task("a", review="script")))
    workers.launched("a-review")
    assert eventually(lambda: person.crew_status().tasks[0].reviewer).startswith("a-review-")


def test_a_diff_of_two_crews_has_their_code_checks_and_reviews(flow, workers, shop, person):
    workers.will(
        "a",
        *(f"echo {word} > a; echo done" for word in ("one", "one")),
        "echo done",
        "echo two > a; echo done",
    )
    workers.says(
        "a-review", *(f'{{"verdict": "ship", "reasons": "{word}"}}' for word in ("Good", "Good", "Fine"))
    )
    file = flow(task("a", "a", check="test -s a", review="script"))
    first, same, other = (person.run(file).id for _ in range(3))
    assert person.replay_diff(first, same) == []
    found = {each.field: each.text for each in person.replay_diff(first, other)}
    assert "[-+one-]{++two+}" in found["diff"]
    assert "Fine" in found["reviews"]
