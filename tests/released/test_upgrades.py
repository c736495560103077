"""What version 0.1.0 stored in rare states, which its kept home does not hold."""

import json
import shutil
import sys
from contextlib import closing

import apsw
import pytest

import tenfour
from tenfour.core.mail import outbox
from tenfour.crews import plans
from tenfour.links import drops
from tenfour.store.database import Store

from . import releases


def upgraded(home, statement):
    """Open the release's home after a statement has changed it, as that release could have."""
    shutil.copytree(releases.FOLDERS[0] / "home", home)
    with closing(apsw.Connection(str(home / "tenfour.db"))) as db:
        db.execute(statement)
    return closing(Store(home))


def test_counts_of_dropped_entries_keep_their_names_and_go_on(home):
    counts = {
        "from a newer Tenfour": 1,
        "not from the owner": 2,
        "too much before a proof": 3,
        "too early": 4,
    }
    rows = ", ".join(map(repr, counts.items()))
    with upgraded(home, f"DELETE FROM drops; INSERT INTO drops VALUES {rows}") as store, store.write() as tx:
        drops.count(tx, "too_early")
        assert drops.for_status(tx) == counts | {"too early": 5}


@pytest.mark.parametrize("is_admitted", [False, True])
def test_a_machine_awaits_approval_as_it_did(home, is_admitted):
    statement = "UPDATE links SET owner = 'another'; DELETE FROM admissions;"
    if is_admitted:
        statement += """INSERT INTO admissions
                        SELECT channel_id, key, 'admitted', 0 FROM links, machines WHERE seed IS NOT NULL"""
    with upgraded(home, statement) as store, store.read() as tx:
        assert {outbox.awaits_approval(tx, each) for each in outbox.open_links(tx)} == {not is_admitted}


def test_a_planning_run_resumes_although_its_recorded_check_has_moved(workers, shop, person, monkeypatch):
    task = {"id": "a", "goal": "Write it", "files": ["a"], "check": "true"}
    plan = {"name": "shop", "interfaces": "", "tasks": [task]}
    workers.will("plan", *["exit 1"] * 3)
    with monkeypatch.context() as as_released:
        as_released.setattr(plans, "_PLAN_CHECK", [sys.executable, "-P", "-m", "tenfour.flows.crews.plans"])
        with pytest.raises(tenfour.TenfourError):
            person.crew_plan("Make the file a")
    workers.says("plan", json.dumps(plan))
    run_id = person.crew_status().id
    assert person.run(resume=run_id).output == plan
    person.replay_verify(run_id)
