"""Whoever waits brings back a background process that has died, but not one that the user stopped."""

from concurrent.futures import ThreadPoolExecutor

import pytest

from tenfour.core import hub
from tenfour.core.home_wide import daemon_state
from tenfour.core.hub import Interrupt
from tests.rig.background import running_under
from tests.rig.waiting import eventually


@pytest.fixture
def served(person, user, monkeypatch):
    """A home with a schedule. Gives a function for its background process's id, which revives nothing."""
    monkeypatch.setattr(hub, "RECHECK_SECONDS", 0.05)
    person.schedule_add("yearly", "0 0 1 1 *", "send", "owner", "hello")

    def pid():
        with person._hub.store.read() as tx:
            return daemon_state.pid(tx)

    eventually(pid)
    return pid


def kill(user, served):
    [process] = running_under(user)
    process.kill()
    eventually(lambda: served() != process.pid)


def test_a_python_wait_brings_it_back(served, connect, user):
    alice, bob = connect("alice"), connect("bob")
    with ThreadPoolExecutor() as pool:
        asking = pool.submit(alice.ask, "bob", "ready?", timeout=90)
        [question] = bob.read(wait=True, timeout=60)
        kill(user, served)
        eventually(served)
        bob.answer(question.id, "yes")
        assert asking.result().answer == "yes"


@pytest.mark.slow
def test_an_idle_session_brings_it_back(served, plugin, user):
    plugin().open("ann")
    kill(user, served)
    eventually(served)


def test_any_command_brings_it_back(served, run, user):
    kill(user, served)
    run("who")
    eventually(served)


def wait_several_rounds(agent):
    rounds = []
    agent._hub.wait("nothing", lambda _: rounds.append(None) or len(rounds) > 5, None, Interrupt())
    with agent._hub.store.read() as tx:
        return daemon_state.pid(tx) or daemon_state.is_starting(tx)


def test_a_stop_is_not_undone(served, run, connect):
    alice = connect("alice")
    run("stop")
    run("who")
    assert not wait_several_rounds(alice)


def test_stopping_the_service_is_not_undone(served, run, connect):
    alice, service = connect("alice"), run.start("background", "--stay")
    eventually(lambda: served() == service.pid)
    service.terminate()
    assert service.wait(60) == 0
    assert not wait_several_rounds(alice)


def test_one_that_ended_for_lack_of_work_is_not_brought_back(served, person, connect):
    person.schedule_remove("yearly")
    eventually(lambda: not served())
    assert not wait_several_rounds(connect("alice"))


def test_one_that_a_shutdown_ended_is_brought_back(served, run, user):
    [process] = running_under(user)
    process.terminate()
    eventually(lambda: served() != process.pid)
    run("who")
    eventually(served)
