"""What the user is shown of a crew, and which crew that is."""

from pathlib import Path

import pytest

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


def test_a_silent_worker_is_shown_as_stuck_and_a_printing_one_is_not(run, flow, workers, user, person, capfd):
    workers.will("hung", "until_file go; echo done")
    workers.will("busy", "until [ -e $HOME/go ]; do echo working; sleep 0.1; done")
    driver = run.start("run", flow(task("busy"), task("hung")), TENFOUR_WORK_STUCK_AFTER="4s")
    [notice] = person.read(wait=True, timeout=60)
    busy, hung = person.crew_status().tasks
    assert (busy.stuck, hung.stuck) == (False, True)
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
