"""A hub does only what its caller asks for."""

from contextlib import closing

from tenfour.api import housekeeping
from tenfour.core.home_wide import home_state
from tenfour.core.hub import Hub, Interrupt

MONTHS = 90 * 86_400


def receipt_state(tx):
    return tx.value("SELECT state FROM deliveries ORDER BY seq")


def test_a_read_leaves_overdue_mail_as_it_is(alice, bob, advance):
    alice.send("bob", "soon stale", ttl=60)
    advance(61)
    with alice._hub.read() as tx:
        assert receipt_state(tx) == "queued"
    with alice._hub.expire_and_read() as tx:
        assert receipt_state(tx) == "expired"


def test_only_housekeeping_prunes(alice, home, advance):
    with alice._hub.read() as tx:
        before = home_state.last_pruned(tx)
    advance(MONTHS)
    with closing(Hub(home, home)) as hub:
        with hub.write():
            pass
        with hub.read() as tx:
            assert home_state.last_pruned(tx) == before
        housekeeping.prune_if_due(hub)
        with hub.read() as tx:
            assert home_state.last_pruned(tx) > before


def notify_before_the_wait(hub):
    with hub.store.notifier.listening("topic"):
        hub.store.notifier.notify({"topic"})


def test_an_earlier_notification_spares_the_look_of_a_caller_that_looks_for_itself(alice):
    notify_before_the_wait(alice._hub)
    found = alice._hub.wait("topic", lambda _: "looked", None, Interrupt(), if_notified="notified")
    assert found == "notified"


def test_a_wait_that_finds_something_at_once_uses_up_earlier_notifications(alice):
    notify_before_the_wait(alice._hub)
    assert alice._hub.wait("topic", lambda _: "looked", None, Interrupt()) == "looked"
    with alice._hub.store.notifier.listening("topic") as listener:
        assert not listener.wait(0)


def test_notifications_do_not_keep_a_wait_going_once_its_time_is_up(alice):
    notify_before_the_wait(alice._hub)
    assert alice._hub.wait("topic", lambda _: None, 0, Interrupt(), if_notified="notified") is None


def test_notifications_do_not_keep_an_interrupted_wait_going(alice):
    notify_before_the_wait(alice._hub)
    interrupt = Interrupt()
    interrupt.set()
    assert alice._hub.wait("topic", lambda _: None, None, interrupt, if_notified="notified") is None
