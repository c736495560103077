"""A session's process keeps a small cache, and leaves its pruning to a child process."""

import shutil
from contextlib import closing

import pytest

from tenfour.api import housekeeping
from tenfour.core import backups
from tenfour.core.home_wide import home_state
from tenfour.core.hub import Hub

pytestmark = pytest.mark.slow


@pytest.fixture
def hub(home, monkeypatch):
    """The hub of a light process, in a home that has never been pruned."""
    monkeypatch.setattr(housekeeping, "_is_light", True)
    monkeypatch.delattr(housekeeping, "_prune")  # Only the child has it.
    with closing(Hub(home, home)) as opened:
        yield opened


def last_pruned(hub):
    with hub.read() as tx:
        return home_state.last_pruned(tx)


def test_the_child_prunes_the_home(hub):
    assert last_pruned(hub) == 0
    housekeeping.prune_if_due(hub)
    assert last_pruned(hub) > 0


def test_a_new_home_is_opened_pruned_and_with_a_small_cache(hub, user):
    with closing(housekeeping.open_hub(user / "new", user)) as opened:
        assert last_pruned(opened) > 0
        with opened.read() as tx:
            assert tx.value("PRAGMA cache_size") == -housekeeping.LIGHT_CACHE_KIB


def test_a_home_that_was_deleted_is_not_made_again(hub, home):
    shutil.rmtree(home)
    housekeeping.prune_if_due(hub)
    assert not home.exists()


def test_a_backup_that_took_its_place_is_not_pruned_before_the_restore_is_noticed(hub, home, user):
    backups.write(hub.store.path, user / "backup")
    home.rename(user / "old")
    (user / "backup").rename(home)
    housekeeping.prune_if_due(hub)
    with closing(Hub(home, home)) as restored:
        assert last_pruned(restored) == 0
