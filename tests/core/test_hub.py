"""A hub does only what its caller asks for."""

from contextlib import closing

from tenfour.api import housekeeping
from tenfour.core.home_wide import home_state
from tenfour.core.hub import Hub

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
