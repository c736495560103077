"""A suspend or a change of the clock makes things look old while a process is still using them."""

import os
from concurrent.futures import ThreadPoolExecutor
from pathlib import Path

import pytest

import tenfour
from tenfour.core.actions import code_sending
from tenfour.core.files import copies, edits, observed_calls
from tenfour.core.mail.attached import attachment_files, attachments, readable_copies
from tenfour.guards.observing import observer
from tenfour.teams import request_worktrees
from tests.rig.repositories import git

from .mail.test_attachments import MIB, stored, write

DAY = 86_400


@pytest.fixture
def prune_much_later(advance):
    def prune_much_later():
        advance(100 * DAY)
        tenfour.connect("alice").close()

    return prune_much_later


def test_a_running_launch_keeps_its_copies(alice, home):
    with readable_copies.for_launch(home, "running") as folder:
        os.utime(folder, (0, 0))
        readable_copies.delete_abandoned(home)
        assert os.path.isdir(folder)


def test_a_bundle_that_is_being_written_stays_and_an_abandoned_one_goes(alice, home, prune_much_later):
    with code_sending.scratch_file(home) as path:
        path.touch()
        (abandoned := path.parent.with_name("abandoned")).mkdir()
        prune_much_later()
        assert (path.exists(), abandoned.exists()) == (True, False)


def test_code_that_is_packed_keeps_its_ref_until_it_is_sent_or_dropped(shop, alice, bob, prune_much_later):
    snapshot = code_sending.snapshot_of(alice._caller, unchanged=[])
    with code_sending.packed(alice._caller, "bob", snapshot):
        prune_much_later()
        assert git(shop, "for-each-ref", code_sending.SENT_REFS)
    prune_much_later()
    assert not git(shop, "for-each-ref", code_sending.SENT_REFS)


def test_a_worktree_stays_while_it_is_being_prepared(shop, alice, bob, prune_much_later, monkeypatch):
    def prepare_slowly(*_):
        prune_much_later()
        return "ready"

    monkeypatch.setattr(request_worktrees, "_prepare", prepare_slowly)
    alice.ask("bob", "Fix it", code=True, wait=False)
    [request] = bob.read()
    assert Path(request.worktree, "README.md").exists()


def test_a_copy_of_a_watched_file_stays_until_its_comparison_has_ended(alice, home, prune_much_later):
    with observer.locked(alice._hub, "/shop"):
        copy = copies.location(home, copies.save(home, b"work"))
        with ThreadPoolExecutor() as other:  # On Windows, the thread that holds a lock can take it again.
            other.submit(prune_much_later).result()
        assert copy.exists()
    prune_much_later()
    assert not copy.exists()


def test_a_file_that_was_read_before_the_clock_was_set_back_makes_way(alice, bob, home, advance):
    (home / "config.toml").write_text("[retention]\nattachment_megabytes = 1\n")
    advance(365 * DAY)
    alice.send("bob", "first", attach=write("a", b"a" * MIB))
    bob.read()
    advance(-365 * DAY)
    second = alice.send("bob", "second", attach=write("b", b"b" * MIB))
    assert list(map(str, stored(home))) == [second.attachments[0].path]


def test_a_draft_that_was_abandoned_before_the_clock_was_set_back_makes_way(alice, home):
    draft = attachment_files.draft_of(home, owner="dead", sha256="0" * 64, size=MIB)
    attachment_files.open_draft(home, draft).close()
    next_year = draft.path.stat().st_mtime + 365 * DAY
    os.utime(draft.path, (next_year, next_year))
    with alice._hub.write() as tx:
        assert attachments.make_room(tx, 0)


def test_a_live_agent_s_edit_and_running_command_are_remembered(shop, alice, plugin, prune_much_later):
    def known():
        with alice._hub.read() as tx:
            root = shop.as_posix()
            return len(edits.in_checkout(tx, root)), len(observed_calls.in_checkout(tx, root))

    backend = plugin().open("backend")
    backend.write("src/db.py")
    backend.call("before_tool", call="9", tool="terminal", arguments={"command": "make"}, folder=str(shop))
    prune_much_later()
    assert known() == (1, 1)
