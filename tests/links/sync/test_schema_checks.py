"""Other writers go on while a peer's schema or answer is being checked."""

import pytest

from tenfour.core.requests import schemas
from tenfour.store import database

from ..simulated_network import bodies
from ..test_pairing import code_of
from .test_residents import (
    answer_to,
    sage,  # noqa: F401
    serving,
)


@pytest.fixture
def write_during_checks(monkeypatch):
    """From the call on, each check first writes to these machines. Gives whether each write got the lock."""

    def start(*machines):
        monkeypatch.setattr(database, "LOCK_TIMEOUT", 2)
        outcomes = []

        def after_writes(check):
            def wrapper(*arguments, **options):
                outcomes.extend(can_write(machine.home) for machine in machines)
                return check(*arguments, **options)

            return wrapper

        for name in ("validate_schema", "checker"):
            monkeypatch.setattr(schemas, name, after_writes(getattr(schemas, name)))
        return outcomes

    return start


def can_write(home):
    store = database.Store(home)
    try:
        with store.write(durable=False):
            return True
    except database.StoreError:
        return False
    finally:
        store.close()


def test_a_schema_from_another_machine(mesh, trio, write_during_checks):
    ann, ben, _ = trio
    ann.ask(ben.address, "first", wait=False, schema={"type": "integer"})
    ann.send(ben.address, "second")
    ann.ask(ben.address, "third", wait=False, schema={"type": "string"})
    outcomes = write_during_checks(ben.machine)
    mesh.settle()
    assert set(outcomes) == {True}
    assert bodies(ben.read()) == ["first", "second", "third"]


def test_an_answer_from_another_machine(mesh, trio, write_during_checks):
    ann, ben, _ = trio
    asked = ann.ask(ben.address, "How many?", wait=False, schema={"type": "integer"})
    mesh.settle()
    ben.answer(asked.id, "7")
    ben.send(ann.address, "after the answer")
    outcomes = write_during_checks(ann.machine)
    mesh.settle()
    assert set(outcomes) == {True}
    assert bodies(ann.read()) == ["7", "after the answer"]


@pytest.mark.slow
def test_a_residents_answer(mesh, trio, sage, write_during_checks):  # noqa: F811
    ann, _, _ = trio
    sage.workers.says("sage", "7")
    asked = ann.ask(sage.address, "How many?", wait=False, schema={"type": "integer"})
    mesh.settle()
    outcomes = write_during_checks(sage.machine)
    with serving(sage):
        assert answer_to(mesh, ann, asked) == "7"
    assert set(outcomes) == {True}


def test_a_request_from_a_machine_that_is_approved_later(mesh, write_during_checks):
    owner, new = mesh.machine(), mesh.machine()
    ann, ben = owner.join("ann", created=True), new.join("ben")
    ben.ask("ops", "first", wait=False, schema={"type": "integer"})
    ben.send("ops", "second")
    written = [each.data for each in new.log_entries()]
    owner.agent().pairing_require("ops")
    owner.flush()
    owner.receive(written)
    mesh.connect(new, owner).settle()
    assert ann.read() == []
    outcomes = write_during_checks(owner)
    owner.agent().pairing_approve(code_of(new))
    mesh.settle()
    assert set(outcomes) == {True}
    assert bodies(ann.read()) == ["first", "second"]


def test_a_process_that_ends_during_a_check_loses_no_answer(mesh, trio, monkeypatch):
    ann, ben, _ = trio
    asked = ann.ask(ben.address, "How many?", wait=False, schema={"type": "integer"})
    mesh.settle()
    ben.answer(asked.id, "7")

    def end(*_):
        raise SystemExit

    with monkeypatch.context() as patch:
        patch.setattr(schemas, "checker", end)
        with pytest.raises(SystemExit):
            ann.machine.receive([each.data for each in ben.machine.log_entries()])
    ann.machine.restart()
    ann.machine.flush()
    assert ann.show(asked.id).answer == "7"
