"""A resident that is asked from another machine, which may be slow to grant it the request."""

import threading
from contextlib import contextmanager

import pytest

from tenfour.core import agent_lifecycle
from tenfour.core.hub import Hub, Interrupt
from tenfour.core.mail import messages
from tenfour.core.requests import lifecycle
from tenfour.daemon.resident_sessions import serve
from tests.rig.waiting import eventually
from tests.rig.workers import Workers

pytestmark = pytest.mark.slow


@pytest.fixture
def sage(mesh, trio):
    """On ben's machine, which allows ann's."""
    ann, ben, _ = trio
    machine = ben.machine
    with machine.write() as tx:
        agent_lifecycle.add_resident(tx, "sage", worker="script", folder=str(machine.home), profile=None)
    sage = machine.join("sage")
    sage.machine, sage.address, sage.workers = machine, f"sage@{machine.label}", Workers(machine.home)
    with machine.write() as tx:
        tx.run("DELETE FROM sessions WHERE agent_id = ?", sage._me)
    machine.agent().pairing_allow(ann.machine.label)
    mesh.settle()
    return sage


@contextmanager
def serving(sage):
    home = sage.machine.home
    hub, interrupt = Hub(home, home), Interrupt()
    thread = threading.Thread(target=serve, args=[hub, interrupt, print])
    thread.start()
    try:
        yield
    finally:
        interrupt.set()
        thread.join()
        hub.close()


def answer_to(mesh, asker, request):
    return eventually(lambda: (mesh.settle(), asker.show(request.id).answer)[1])


def test_its_answer_waits_for_an_asker_that_has_gone_offline(mesh, trio, sage):
    ann, _, _ = trio
    sage.workers.says("sage", "tenant_id")
    asked = ann.ask(sage.address, "Which column?", wait=False)
    mesh.settle()
    with serving(sage):  # Nothing is exchanged meanwhile.
        eventually(lambda: sage.show(asked.id).receipts[0].state == "delivered")
    assert answer_to(mesh, ann, asked) == "tenant_id"


def test_it_works_on_a_task_only_once_that_is_granted(mesh, trio, sage):
    ann, _, cat = trio
    sage.workers.says("sage", "built")
    lost, won = (ann.ask("ops", text, wait=False) for text in ("for cat", "for sage"))
    mesh.settle()
    mesh.isolate(sage.machine)
    cat.answer(lost.id, state="accepted")
    mesh.settle()
    with serving(sage):
        eventually(lambda: len(sage.machine.query("SELECT seq FROM claims")) == 2)
        assert sage.workers.prompts("sage") == []
        mesh.connect(*mesh.machines)
        assert answer_to(mesh, ann, won) == "built"
    [prompt] = sage.workers.prompts("sage")
    assert "for sage" in prompt


@pytest.mark.parametrize("is_for_the_channel", [False, True])
def test_a_turn_that_was_cut_off_is_taken_again(mesh, trio, sage, is_for_the_channel):
    ann, _, _ = trio
    sage.workers.will("sage", "sleep 600", "echo tenant_id")
    asked = ann.ask("ops" if is_for_the_channel else sage.address, "Which column?", wait=False)
    with ann.machine.write() as tx:
        lifecycle.mark_as_goal(tx, messages.by_id(tx, asked.id))
    with serving(sage):
        eventually(lambda: (mesh.settle(), sage.workers.prompts("sage"))[1])
        mesh.settle()
    sage.machine.hub.requeue_orphans()
    with serving(sage):  # It is back before its asker has heard that it went.
        eventually(lambda: sage.show(asked.id).receipts[-1].state == "delivered")
    mesh.settle()
    assert ann.show(asked.id).answer == "tenant_id"
