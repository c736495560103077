"""A search through the index finds just what reading every message would."""

import random

import pytest

from tenfour.core import maintenance
from tenfour.core.home_wide import home_state
from tenfour.core.mail import history, messages, search_index
from tenfour.core.views import room_views

PIECES = ["a", "b", "ab", " ", '"', "ß", "SS", "İ", "后", "端", "🙂", "%", "*", " OR ", "\n", "é", "\uffff"]


def index(me):
    with me._hub.write() as tx:
        search_index.extend(tx)


def bodies(found):
    return [message.body for message in found]


@pytest.fixture
def small_steps(monkeypatch):
    monkeypatch.setattr(history, "FIRST_STEP", 2)
    monkeypatch.setattr(history, "LONGEST_STEP", 8)


@pytest.mark.slow
def test_any_part_of_a_text_is_found_by_those_who_may_read_it(alice, bob, carol, small_steps, monkeypatch):
    monkeypatch.setattr(search_index, "MOST_ALTERNATIVES", 12)
    chance = random.Random(0)
    alice.join("team")
    carol.join("team")
    for number in range(150):  # The last of these are not indexed.
        sender, to = chance.choice([(alice, "bob"), (bob, "alice"), (bob, "carol"), (carol, "#team")])
        sender.send(to, f"{number}:" + "".join(chance.choices(PIECES, k=8)))
    for viewer, peer in [(alice, None), (alice, "bob"), (alice, "#team"), (bob, None), (carol, None)]:
        readable = bodies(viewer.history(peer, limit=200))
        assert len(readable) > 20
        for _ in range(40):
            text = "".join(chance.choices(PIECES, k=chance.randint(1, 3)))
            holding = [body for body in readable if text.casefold() in body.casefold()]
            assert bodies(viewer.history(peer, search=text, limit=10)) == holding[-10:], text


@pytest.mark.parametrize("text", ["Z", "yz", "xyz", "stu\0vw", "0" * 300 + " stu"])
def test_the_end_of_an_indexed_text_is_found(alice, bob, text):
    alice.send("bob", body := "0" * 300 + " stu\0vwxyz")
    alice.send("bob", "other")
    index(alice)
    assert bodies(bob.history(search=text)) == [body]
    with bob._hub.read() as tx:
        listed = [tx.column(*lookup) for lookup in search_index.lookups(tx, text)]
    assert listed == [[], [], [1]]


def test_a_message_that_is_too_long_to_index_is_found(alice, bob, small_steps):
    sent = alice.send("bob", "x" * search_index.LONGEST_INDEXED + " needle")
    for _ in range(5):
        alice.send("bob", "hay")
    index(alice)
    assert [message.id for message in bob.history(search="needle")] == [sent.id]


def test_large_mail_is_indexed_as_it_comes(alice, bob):
    alice.send("bob", "x" * (maintenance.INDEX_BYTES + 1))
    with alice._hub.read() as tx:
        assert home_state.indexed_seq(tx) == messages.latest_seq(tx)


def test_a_search_indexes_a_backlog(alice, bob, monkeypatch):
    monkeypatch.setattr(search_index, "BATCH_MESSAGES", 2)
    monkeypatch.setattr(search_index, "CATCH_UP_SECONDS", 600)
    for number in range(9):
        alice.send("bob", f"number {number}")
    assert bodies(bob.history(search="ber 3")) == ["number 3"]
    with alice._hub.read() as tx:
        assert home_state.indexed_seq(tx) == 8


def test_pruned_mail_leaves_the_index(alice, bob, advance):
    alice.send("bob", "needle, read")
    bob.read()
    alice.send("bob", "needle, unread")
    index(alice)
    advance(90 * 86_400)
    with alice._hub.write() as tx:
        maintenance.prune(tx, alice._hub.settings)
        assert tx.column("SELECT rowid FROM message_text WHERE message_text MATCH 'nee'") == [2]
    alice._hub.store.check_integrity()


def test_the_control_room_pages_through_a_search_both_ways(alice, bob, small_steps, monkeypatch):
    monkeypatch.setattr(room_views, "PAGE", 4)
    for number in range(1, 31):
        alice.send("bob", "hay" if number % 3 else "needle")
        if number == 20:
            index(alice)

    def page(**bounds):
        with alice._hub.read() as tx:
            found = room_views.message_page(
                tx, alice._me, room_views.MessageFilter([], search="NEEDLE", **bounds)
            )
        return [letter.seq for letter in found.letters], found.has_earlier

    assert page() == ([21, 24, 27, 30], True)
    assert page(before=12) == ([3, 6, 9], False)
    assert page(since=15) == ([15, 18, 21, 24, 27, 30], True)
