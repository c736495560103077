import pytest

from tenfour import Conflict, Invalid, Refused
from tenfour.core import agent_lifecycle
from tenfour.core.agents import sessions

from ..simulated_network import bodies, receipt_states


def offered(mesh, asker, to="ops", **options):
    task = asker.ask(to, "build it", wait=False, **options)
    mesh.settle()
    return task.id


def test_a_question_is_answered_across_machines(mesh, trio):
    ann, ben, _ = trio
    task = offered(mesh, ann, ben.address)
    assert [each.kind for each in ben.read()] == ["request"]
    pending = ben.answer(task, "built")
    assert (pending.state, pending.owner) == ("queued", None)
    assert f"pending until {ann.machine.label}" in pending.notes[-1]
    mesh.drain()
    assert [(each.kind, each.sender, each.body) for each in ann.read()] == [("answer", ben.address, "built")]
    for agent, owner in ((ann, ben.address), (ben, "ben")):
        done = agent.show(task)
        assert (done.state, done.owner, done.answer, done.notes) == ("completed", owner, "built", [])
    assert ben.read() == []


def test_a_partition_yields_one_owner(mesh, trio):
    ann, ben, cat = trio
    task = offered(mesh, ann)
    mesh.isolate(ben.machine)
    assert ben.answer(task, state="accepted").owner is None
    cat.answer(task, state="accepted")
    mesh.settle()
    ben.answer(task, "mine")
    mesh.connect(*mesh.machines).settle()
    assert [each.show(task).owner for each in trio] == [cat.address, cat.address, "cat"]
    assert f"{cat.address} took task" in ben.read()[-1].body
    assert "granted to you" in cat.read()[-1].body
    with pytest.raises(Conflict, match="first"):
        ben.answer(task, "mine")
    cat.answer(task, "half", state="in_progress"), cat.answer(task, "done")
    mesh.settle()
    assert bodies(ann.read()) == ["in progress: half", "done"]
    assert [each.show(task).state for each in trio] == ["completed"] * 3


def test_a_task_that_everyone_declines_is_refused(mesh, trio):
    ann, ben, cat = trio
    task = offered(mesh, ann)
    ben.answer(task, state="refused")
    mesh.settle()
    assert ann.show(task).state == "queued"
    cat.answer(task, state="refused")
    mesh.settle()
    assert [each.show(task).state for each in trio] == ["refused"] * 3


def test_a_dead_owners_task_goes_back_to_the_channel(mesh, trio):
    ann, ben, cat = trio
    task = offered(mesh, ann)
    ben.answer(task, state="accepted")
    mesh.settle()
    with ben.machine.write() as tx:
        agent_lifecycle.end_session(tx, sessions.get(tx, ben._caller.session_id))
    mesh.settle()
    assert "has no owner again" in cat.read()[-1].body
    cat.answer(task, "done")
    mesh.settle()
    assert (ann.show(task).owner, ann.show(task).attempt) == (cat.address, 2)


def test_only_the_askers_machine_reassigns_and_a_late_answer_is_refused(mesh, trio):
    ann, ben, cat = trio
    task = offered(mesh, ann)
    ben.answer(task, state="accepted")
    mesh.settle()
    with pytest.raises(Refused, match=ann.machine.label):
        ben.machine.agent().reassign(task)
    mesh.isolate(ben.machine)
    ben.answer(task, "late")
    ann.machine.agent().reassign(task, cat.address)
    mesh.connect(*mesh.machines).settle()
    assert ann.show(task).state == "queued"
    assert any("taken back from you" in each for each in bodies(ben.read()))
    assert "for you alone" in cat.read()[-1].body
    cat.answer(task, "done")
    mesh.settle()
    assert ann.show(task).answer == "done"


def test_a_cancelled_request_is_recalled_and_its_owner_told(mesh, trio):
    ann, ben, _ = trio
    unread, owned = offered(mesh, ann, ben.address), offered(mesh, ann, ben.address)
    ben.answer(owned, state="accepted")
    mesh.settle()
    cancelled = ann.cancel(unread)
    ann.cancel(owned)
    mesh.settle()
    assert receipt_states(ann, cancelled) == {"ben": "withdrawn"}
    assert bodies(ben.read()) == [f"Request {owned} is cancelled. Stop work on it."]


def test_the_askers_clock_ends_a_request(mesh, trio):
    ann, ben, _ = trio
    ben.machine.clock_error = 3_600
    task = offered(mesh, ann, ben.address, deadline=100)
    ben.machine.flush()
    assert [each.id for each in ben.read()] == [task]
    mesh.clock.now += 100
    mesh.settle()
    assert (ann.show(task).state, ben.show(task).state) == ("expired", "expired")


def test_both_machines_check_an_answer_against_the_schema(mesh, trio):
    ann, ben, _ = trio
    task = offered(mesh, ann, ben.address, schema={"type": "integer"})
    ben.read()
    with pytest.raises(Invalid, match="does not fit"):
        ben.answer(task, "many")
    ben.machine.query("UPDATE requests SET schema = NULL")
    ben.answer(task, "many")
    mesh.settle()
    assert ann.show(task).state == "queued"
    assert "not granted" in ben.read()[0].body
