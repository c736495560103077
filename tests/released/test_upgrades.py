"""What version 0.1.0 stored in rare states, which its kept home does not hold."""

import json
import shutil
import sys
from contextlib import closing
from unittest import mock

import apsw
import pytest

import tenfour
from tenfour.core.mail import outbox
from tenfour.crews import plans
from tenfour.errors import Unauthorized
from tenfour.links import drops
from tenfour.store import migrate
from tenfour.store.database import Store
from tests.rig.server import Server

from . import releases


def upgraded(home, statement):
    """Open the release's home after a statement has changed it, as that release could have."""
    releases.copy_home(releases.FOLDERS[0], home)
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


def test_a_token_in_a_restored_backup_waits_for_the_user(home, run):
    shutil.copytree(releases.FOLDERS[0] / "home", home)  # That release's `backup` wrote it.
    assert "tenfour token resume" in run("who").stderr
    token = releases.notes_of(releases.FOLDERS[0])["token"]
    with pytest.raises(Unauthorized, match="restored"), tenfour.Client(Server(run).url, token) as client:
        client.me()


def test_a_store_that_was_never_copied_does_not_count_as_restored(home):
    home.mkdir(0o700)
    with mock.patch.object(migrate, "MIGRATIONS", migrate.MIGRATIONS[:8]):
        migrate.create(home / "tenfour.db")
    with tenfour.connect() as person:
        assert person.read() == []


def recorded_with(person, user, *, pattern, value):
    """Return an exported run that took this value for an input and an output with this pattern."""
    schema = {"type": "object", "properties": {"word": {"pattern": "(?u)PATTERN|"}}}
    step = {"id": "a", "uses": "shell", "with": {"run": ["true"]}}
    flow = {"name": "old", "input": schema, "output": schema, "steps": [step], "result": "{{ input }}"}
    (user / "old.json").write_text(json.dumps(flow))
    file = user / "run.json"
    person.replay_export(person.run(str(user / "old.json"), input={"word": value}).id, str(file))
    file.write_text(file.read_text().replace('"(?u)PATTERN|"', json.dumps(pattern)))
    return str(file)


@pytest.mark.slow
@pytest.mark.parametrize(("pattern", "value"), [("^[a-z]+$", "done\n"), (r"^\w+\b", "\u00e9t\u00e9")])
def test_a_run_whose_patterns_were_read_as_python_opens_and_verifies(person, user, pattern, value):
    file = recorded_with(person, user, pattern=pattern, value=value)
    assert person.replay_inspect(file).output == {"word": value}
    person.replay_verify(file)


@pytest.mark.slow
def test_a_run_that_fits_neither_reading_of_its_pattern_diverges(person, user):
    with pytest.raises(tenfour.TenfourError, match="first divergence"):
        person.replay_verify(recorded_with(person, user, pattern="^[a-z]+$", value="DONE"))
