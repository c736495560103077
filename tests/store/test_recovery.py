"""Once a fault of the store's has passed, a process that lived through it holds nobody up."""

import errno
import threading
from contextlib import closing, contextmanager

import apsw
import pytest

import tenfour
from tenfour.core.caller import Callbacks
from tenfour.store import database

from ..rig.waiting import eventually


@pytest.fixture
def full_disk(monkeypatch):
    """An event. While it is set, no transaction can commit."""
    is_full, write = threading.Event(), database.Store.write

    @contextmanager
    def failing(store, **options):
        with write(store, **options) as tx:
            yield tx
            if is_full.is_set():
                raise OSError(errno.ENOSPC, "No space left on device")

    monkeypatch.setattr(database.Store, "write", failing)
    return is_full


def test_a_wait_that_failed_gives_up_its_place_in_the_queue(alice, bob, carol, full_disk):
    alice.reserve("notes.txt")
    bob._caller.interrupt.on_sleep = full_disk.set
    bob._caller.interrupt.set()
    with pytest.raises(tenfour.TimedOut):
        bob.reserve("notes.txt", wait=True)
    assert [each.holder for each in carol.reservations()] == ["alice", "bob"]
    full_disk.clear()
    alice.release()
    assert carol.reserve("notes.txt", timeout=60)


def test_a_run_that_could_not_be_recorded_can_be_resumed(alice, bob, user, full_disk):
    calls = []

    @tenfour.step("recovery.fill")
    def fill() -> int:
        calls.append(None if calls else full_disk.set())
        return len(calls)

    (user / "fill.yaml").write_text("{name: fill, version: 1.0.0, steps: [{id: a, uses: recovery.fill}]}")
    with pytest.raises(tenfour.StoreError, match="is full") as failure:
        alice.run("fill.yaml")
    full_disk.clear()
    eventually(lambda: bob.replay_list()[0].state == "interrupted")
    [stopped] = bob.replay_list()
    assert f"tenfour run --resume {stopped.id}" in str(failure.value)
    assert bob.run(resume=stopped.id).output == 2


def test_a_request_that_could_not_be_waited_for_says_that_it_was_sent(alice, bob, full_disk):
    asker = tenfour.Connection(alice._caller._replace(callbacks=Callbacks(tell=lambda _: full_disk.set())))
    with pytest.raises(tenfour.StoreError, match="is full") as failure:
        asker.ask("bob", "Ready?")
    full_disk.clear()
    [request] = bob.read()
    assert f"Request {request.id} was sent" in str(failure.value)


def test_mail_that_could_not_be_given_back_comes_again(alice, bob, full_disk):
    alice.send("bob", "hello")
    call, unconfirmed = bob._caller.begin_call()
    assert tenfour.Connection(call).read()
    full_disk.set()
    unconfirmed.give_back()
    full_disk.clear()
    assert [message.repeat for message in bob.read(timeout=60)] == [True]


def test_a_send_that_was_stored_never_says_that_it_failed(alice, bob, full_disk, advance, monkeypatch):
    alice.send("bob", "brief", ttl=60)

    def after_commit(_):
        advance(120)
        full_disk.set()

    monkeypatch.setattr(alice._hub.store.notifier, "notify", after_commit)
    assert alice.send("bob", "stored").receipts[0].state == "queued"


def test_a_reader_that_stands_still_cannot_make_the_log_grow_without_end(connect, home, monkeypatch):
    monkeypatch.setattr(database, "LOCK_TIMEOUT", 0.1)
    monkeypatch.setattr(database, "LOG_CEILING", 1 << 20)
    alice, log = connect("alice"), home / "tenfour.db-wal"
    with closing(apsw.Connection(str(home / "tenfour.db"))) as reader:
        reader.execute("BEGIN; SELECT * FROM agents").fetchall()
        while log.stat().st_size <= 1 << 20:
            alice.send("alice", "x" * 50_000)
        with pytest.raises(tenfour.StoreError, match="suspended"):
            alice.send("alice", "refused")
    alice.send("alice", "taken")
    assert log.stat().st_size < 1 << 20
