"""A `once` step is started a second time only on the user's word, whichever run gets to it."""

import shutil
from concurrent.futures import ThreadPoolExecutor
from pathlib import Path

import apsw
import pytest

import tenfour
from tenfour.remote import handoff
from tenfour.store import migrate
from tests.rig.waiting import eventually

from ..helpers import echo, shell, states, step

PAY = shell("pay", "echo paid >> log", once=True, depends_on=["before"])
GATE = shell("before", "test -e open")


def payments():
    return Path("log").read_text().split() if Path("log").exists() else []


@pytest.fixture
def failed(person, flow):
    """A run that stopped before its `once` step, and would now get there."""
    run_id = person.run(flow(GATE, PAY), fail_on="never").id
    Path("open").touch()
    return run_id


def fork_of_file(person, file, **options):
    with pytest.raises(tenfour.Refused) as asked:
        person.replay_fork(file)
    return person.replay_fork(file, approve=asked.value.details["approve"], fail_on="never", **options)


@pytest.mark.parametrize("at", ["before", "pay"])
def test_a_fork_at_it_or_upstream_waits_for_rerun(run, person, failed, at):
    person.run(resume=failed)
    waiting = run.json("replay", "fork", failed, "--at-step", at, status=3)
    assert (waiting["state"], payments()) == ("waiting", ["paid"])
    assert f"run {failed} has started it" in waiting["reason"]
    assert f"--resume {waiting['id']} --rerun pay" in waiting["reason"]
    person.replay_verify(waiting["id"])
    assert person.run(resume=waiting["id"], rerun=["pay"]).state == "completed"
    assert payments() == ["paid"] * 2


def test_the_user_alone_can_allow_it_with_the_fork(run, person, failed):
    person.run(resume=failed)
    as_agent = {"TENFOUR_HOST": person._hub.token, "TENFOUR_AS": "bob"}
    run("replay", "fork", failed, "--rerun", "pay", status=3, **as_agent)
    assert payments() == ["paid"]
    run("replay", "fork", failed, "--rerun", "pay")
    assert payments() == ["paid"] * 2


def test_of_a_live_run_and_its_fork_only_one_starts_it(run, flow, person):
    slow = shell("before", "echo >> here; while [ ! -e open ]; do sleep 0.05; done")
    parent = run.start("run", flow(slow, PAY))
    eventually(Path("here").exists)
    fork = run.start("replay", "fork", person.replay_list()[0].id)
    eventually(lambda: len(Path("here").read_text()) == 2)
    Path("open").touch()
    assert (sorted([parent.wait(60), fork.wait(60)]), payments()) == ([0, 3], ["paid"])


def test_of_sibling_forks_and_their_parent_only_one_starts_it(person, failed):
    with ThreadPoolExecutor() as pool:
        forks = list(pool.map(lambda _: person.replay_fork(failed, fail_on="never"), range(3)))
    assert sorted(each.state for each in forks) == ["completed", "waiting", "waiting"]
    assert person.run(resume=failed, fail_on="never").state == "waiting"
    assert states(person.run(resume=failed, skip=["pay"]))["pay"] == "skipped"
    assert payments() == ["paid"]


def test_it_is_remembered_when_the_fork_that_started_it_has_been_pruned(connect, failed, advance, home):
    connect().replay_fork(failed)
    assert connect().run(resume=failed, fail_on="never").state == "waiting"
    later = connect().replay_fork(failed, fail_on="never").id
    advance(31 * 86_400)
    assert {each.id for each in connect().replay_list()} == {failed, later}
    assert connect().run(resume=later, fail_on="never").state == "waiting"
    assert payments() == ["paid"]


def test_what_is_remembered_goes_with_the_last_run_of_the_family(connect, failed, advance, home):
    connect().run(resume=failed)
    db = apsw.Connection(str(home / "tenfour.db"))
    assert db.execute("SELECT count(*) FROM once_starts").get == 1
    advance(31 * 86_400)
    assert connect().replay_list() == []
    assert db.execute("SELECT count(*) FROM once_starts").get == 0


def test_an_item_that_a_patch_moves_is_not_paid_again_and_a_new_one_is(person, flow):
    pay = shell("pay", 'echo "$TO" >> log', {"TO": "{{ item }}"}, once=True, for_each="{{ input.to }}")
    done = person.run(flow(pay), input={"to": ["ann"]})
    assert person.replay_fork(done.id, patch={"to": ["ann", "ben"]}).state == "completed"
    moved = person.replay_fork(done.id, patch={"to": ["cat", "dan", "ann"]}, fail_on="never")
    assert (moved.state, payments()) == ("waiting", ["ann", "ben"])
    person.run(resume=moved.id, rerun=["pay"])
    assert sorted(payments()) == ["ann", "ann", "ben", "cat", "dan"]


def test_a_step_inside_a_called_flow_is_covered(person, flow):
    flow(echo("before", 1), PAY, name="inner")
    done = person.run(flow(echo("a", 1), step("call", "inner", depends_on=["a"])))
    waiting = person.replay_fork(done.id, at_step="a", fail_on="never")
    assert (waiting.state, payments()) == ("waiting", ["paid"])
    assert "--rerun call/pay" in waiting.reason


def test_an_export_takes_what_is_known_to_another_home(person, failed, user):
    person.run(resume=failed)
    waiting = person.replay_fork(failed, at_step="before", fail_on="never")
    for run_id in (failed, waiting.id):
        with tenfour.connect(home=user / run_id) as other:
            assert fork_of_file(other, person.replay_export(run_id).file, at_step="before").state == "waiting"
    assert payments() == ["paid"]


def test_a_fork_of_an_older_export_knows_what_the_run_did_since(person, failed):
    file = person.replay_export(failed).file
    person.run(resume=failed)
    assert (fork_of_file(person, file).state, payments()) == ("waiting", ["paid"])


def test_a_fork_of_a_run_that_was_handed_off_waits(person, failed):
    handoff.fence(person._hub, failed, "http://127.0.0.1:1")
    waiting = person.replay_fork(failed, fail_on="never")
    assert ("may have run in another home" in waiting.reason, payments()) == (True, [])


def test_after_a_restore_it_waits_in_older_runs_and_not_in_new_ones(run, flow, home, user):
    failed = run.json("run", flow(GATE, PAY), status=1)["id"]
    run("backup", user / "copy")
    Path("open").touch()
    run("run", "--resume", failed)
    shutil.rmtree(home)
    (user / "copy").rename(home)
    assert "backup" in run.json("run", "--resume", failed, status=3)["reason"]
    run("replay", "fork", failed, status=3)
    assert payments() == ["paid"]
    run("run", "--resume", failed, "--rerun", "pay")
    run("run", "test.json")
    assert payments() == ["paid"] * 3


def test_an_upgraded_store_knows_its_families_and_what_they_started():
    db = apsw.Connection(":memory:")
    for migration in migrate.MIGRATIONS[:8]:
        db.execute(migration.read_text()).fetchall()
    db.pragma("user_version", 8)
    rows = [(1, "root", None), (2, "child", "root"), (3, "grandchild", "child"), (4, "alone", None)]
    db.executemany(
        "INSERT INTO runs (seq, id, parent, flow, state, time, bytes) VALUES (?, ?, ?, 'f', 'failed', 0, 0)",
        rows,
    )
    db.executemany("INSERT INTO run_entries VALUES (NULL, ?, 0, 'pay', 'running', '{}')", [(3,), (4,)])
    migrate.upgrade(db)
    assert db.execute("SELECT family FROM runs ORDER BY seq").get == ["root", "root", "root", "alone"]
    assert db.execute("SELECT * FROM once_starts").fetchall() == [("root", "pay", "grandchild")]
