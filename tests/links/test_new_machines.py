"""The user is told when a machine joins a channel."""

from tenfour.links import membership

from .simulated_network import bodies


def notices(machine):
    return bodies(machine.agent().read())


def test_each_member_is_told_once_of_a_new_machine_and_the_newcomer_of_none(mesh, trio):
    ann, ben, _ = trio
    notices(ann.machine), notices(ben.machine)
    late = mesh.machine()
    late.join("dan")
    mesh.connect(ben.machine, late).settle()
    for member in (ann, ben):
        [notice] = notices(member.machine)
        assert f"The machine {late.label} has joined #ops" in notice
    assert notices(late) == []
    late.restart(), ann.machine.restart()
    mesh.connect(*mesh.machines).settle()
    assert notices(ann.machine) == []


def test_a_machine_that_only_listens_is_reported_too(mesh, monkeypatch):
    first, silent = mesh.machine(), mesh.machine()
    first.join("ann", created=True), silent.join("eve")
    monkeypatch.setattr(silent.replica, "flush", lambda _: None)
    mesh.connect(first, silent).settle()
    mesh.clock.now += membership.FIRST_ENTRY_SECONDS
    mesh.settle()
    [notice] = notices(first)
    assert silent.label in notice


def test_a_known_machine_is_reported_for_each_channel_that_it_joins(mesh, trio):
    ann, ben, _ = trio
    notices(ann.machine)
    ann.machine.join("ann", "plans", created=True), ben.machine.join("ben", "plans")
    mesh.settle()
    [notice] = notices(ann.machine)
    assert f"{ben.machine.label} has joined #plans" in notice
