"""A restored home among other machines."""

import pytest

import tenfour

from ..simulated_network import bodies


def restored(mesh, ann, copy, **options):
    ann.machine.restore(copy, **options)
    return ann.machine.agent("ann")


@pytest.mark.parametrize("asked", ["before the backup", "after it"])
def test_a_task_is_not_granted_to_a_second_machine(mesh, trio, tmp_path, asked):
    ann, ben, cat = trio
    if asked == "after it":
        ann.machine.back_up(tmp_path / "copy")
    task = ann.machine.agent("ann").ask("ops", "deploy", wait=False)
    mesh.connect(*mesh.machines).settle()
    if asked == "before the backup":
        ann.machine.back_up(tmp_path / "copy")
    mesh.isolate(cat.machine)
    mesh.connect(ann.machine, ben.machine)
    assert ben.answer(task.id, state="accepted")
    mesh.settle()
    assert ben.show(task.id).owner == "ben"

    asker = restored(mesh, ann, tmp_path / "copy")
    cat.answer(task.id, state="accepted")
    mesh.connect(ann.machine, cat.machine).settle()
    assert cat.show(task.id).owner is None

    mesh.connect(*mesh.machines).settle()
    assert asker.show(task.id).owner == cat.show(task.id).owner == ben.address
    ben.answer(task.id, "deployed")
    mesh.settle()
    assert asker.show(task.id).answer == "deployed"


def test_a_task_that_was_finished_comes_back_with_its_answer(mesh, trio, tmp_path):
    ann, ben, _ = trio
    ann.machine.back_up(tmp_path / "copy")
    task = ann.machine.agent("ann").ask("ops", "deploy", wait=False)
    mesh.connect(*mesh.machines).settle()
    ben.answer(task.id, "deployed")
    mesh.settle()
    asker = restored(mesh, ann, tmp_path / "copy")
    mesh.connect(*mesh.machines).settle()
    shown = asker.show(task.id)
    assert (shown.state, shown.owner, shown.answer) == ("completed", ben.address, "deployed")


def test_a_machine_whose_response_waited_can_take_the_task_once_it_is_reassigned(mesh, trio, tmp_path):
    ann, ben, _ = trio
    task = ann.ask("ops", "deploy", wait=False)
    mesh.settle()
    ann.machine.back_up(tmp_path / "copy")
    asker = restored(mesh, ann, tmp_path / "copy")
    ben.answer(task.id, state="accepted")
    mesh.connect(*mesh.machines).settle()
    ann.machine.agent().reassign(task.id)
    mesh.settle()
    assert "was not granted" in bodies(ben.read())[-1]
    ben.answer(task.id, "deployed")
    mesh.settle()
    assert asker.show(task.id).answer == "deployed"


def test_a_machine_that_was_revoked_since_gets_nothing_and_is_not_heard(mesh, trio, tmp_path):
    ann, ben, cat = trio
    ann.machine.back_up(tmp_path / "copy")
    ann.machine.agent().pairing_revoke(cat.machine.label)  # Nobody hears of it.
    poster = restored(mesh, ann, tmp_path / "copy", resume=False)
    sent = poster.send("ops", "secret")
    cat.send("ops", "from outside")
    mesh.connect(ann.machine, cat.machine).settle()
    ann.machine.receive([entry.data for entry in cat.machine.log_entries()])  # As through a broker.
    assert (cat.read(), poster.read()) == ([], [])
    assert "pairing resume" in poster.show(sent.id).receipts[0].detail
    assert "pairing resume ops" in ann.machine.note()

    user = ann.machine.agent()
    user.pairing_revoke(cat.machine.label)
    user.pairing_resume("ops")
    mesh.connect(*mesh.machines).settle()
    assert "secret" in bodies(ben.read())
    assert (cat.read(), poster.read()) == ([], [])


def test_a_machine_must_be_allowed_again(mesh, trio, tmp_path):
    ann, ben, _ = trio
    ben.machine.agent().pairing_allow(ann.machine.label)
    ben.machine.back_up(tmp_path / "copy")
    ben.machine.restore(tmp_path / "copy", resume=False)
    user = ben.machine.agent()
    assert [machine.allowed for machine in user.pairing_list() if not machine.this] == [False, False]
    assert f"tenfour pairing allow {ann.machine.label}" in bodies(user.read())[-1]


def test_the_link_of_a_mere_member_goes_on_by_itself(mesh, trio, tmp_path):
    ann, ben, _ = trio
    ben.machine.back_up(tmp_path / "copy")
    ben.machine.restore(tmp_path / "copy", resume=False)
    ben.machine.agent("ben").send("ops", "back")
    mesh.connect(*mesh.machines).settle()
    assert bodies(ann.read()) == ["back"]


def test_only_a_linked_channel_can_be_resumed(person):
    person.join("local")
    with pytest.raises(tenfour.Invalid, match="no link"):
        person.pairing_resume("local")
