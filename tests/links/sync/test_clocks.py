"""A time that is sent means the same moment on each machine, whatever their clocks show."""

import pytest

from ..simulated_network import bodies, receipt_states

HOUR = 3_600

errors = pytest.mark.parametrize("error", [HOUR, -HOUR])


def unread(agent):
    agent.machine.flush()  # Each machine has its own clock, which this selects.
    return agent.read(peek=True)


@errors
def test_mail_lives_for_its_ttl_whatever_the_recipients_clock_shows(mesh, trio, error):
    ann, ben, _ = trio
    ben.machine.clock_error = error
    sent = ann.send(ben.address, "soon", ttl="10m")
    mesh.settle()
    mesh.clock.now += 540
    assert bodies(unread(ben)) == ["soon"]
    mesh.clock.now += 60
    assert unread(ben) == []
    mesh.settle()
    assert receipt_states(ann, sent) == {"ben": "expired"}


@errors
def test_time_spent_with_a_carrier_counts_against_the_ttl(mesh, trio, error):
    ann, ben, cat = trio
    mesh.isolate(ben.machine)
    ben.machine.clock_error, cat.machine.clock_error = error, 5 * HOUR
    ann.send(ben.address, "stale", ttl="5m"), ann.send(ben.address, "fresh", ttl="15m")
    mesh.settle()
    mesh.isolate(ann.machine)
    mesh.clock.now += 600
    mesh.connect(ben.machine, cat.machine).settle()
    assert bodies(unread(ben)) == ["fresh"]
    mesh.clock.now += 300
    assert unread(ben) == []


def test_mail_from_a_clock_that_was_never_measured_does_not_expire_on_arrival(mesh):
    first, second = mesh.machine(), mesh.machine()
    ann, ben = first.join("ann"), second.join("ben")
    ben.machine, second.clock_error = second, HOUR
    first.flush(), ann.send("ops", "soon", ttl="10m")
    second.receive([each.data for each in first.log_entries()])
    assert bodies(unread(ben)) == ["soon"]


@errors
def test_a_requests_time_and_deadline_are_shown_by_the_readers_clock(mesh, trio, error):
    ann, ben, _ = trio
    ben.machine.clock_error = error
    asked, then = ann.ask(ben.address, "well?", wait=False, deadline="10m"), mesh.clock.now + error
    mesh.settle()
    [request] = unread(ben)
    assert request.time.timestamp() == pytest.approx(then, abs=1)
    assert ben.show(asked.id).deadline.timestamp() == pytest.approx(then + 600, abs=1)


def test_a_machine_with_a_slow_clock_is_not_shown_as_offline(mesh, trio):
    ann, ben, cat = trio
    mesh.isolate(ben.machine)
    ben.machine.clock_error = -HOUR
    mesh.clock.now += 600
    mesh.connect(ben.machine, cat.machine).settle()
    assert next(each.state for each in ann.who() if each.name == ben.address) == "idle"
