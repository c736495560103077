"""One backlog or flood costs nobody else their mail or their keys."""

import pytest

from tenfour.config import limits

LARGE = "x" * 200_000


@pytest.fixture
def team(connect, monkeypatch):
    """Alice, Bob, a poster and an absent member of #logs, in a store of 2 MB."""
    monkeypatch.setenv("TENFOUR_RETENTION_MEGABYTES", "2")
    agents = [connect(name) for name in ("alice", "bob", "poster", "absent")]
    agents[-1].join("logs")
    return agents


def states(sent):
    return {receipt.to: receipt.state for receipt in sent.receipts}


@pytest.mark.parametrize("target", ["#logs", "absent"])
@pytest.mark.parametrize("is_read", [False, True])
def test_a_flood_costs_others_neither_their_history_nor_their_keys(team, target, is_read):
    alice, bob, poster, absent = team
    first = alice.send("bob", "deploy", key="once")
    for number in range(300):
        alice.send("bob", str(number))
    bob.read()
    for _ in range(25):
        poster.send(target, LARGE)
        if is_read:
            absent.read()
    assert len(bob.history("alice", limit=500)) == 301
    assert alice.send("bob", "deploy", key="once").id == first.id
    assert bob.read() == []
    assert alice.status().counts["store"]["bytes"] < 2.5 * 2**20


def test_a_full_inbox_refuses_posts_for_that_member_alone_and_drops_none(team):
    _, bob, poster, absent = team
    bob.join("logs")
    sent = []
    for _ in range(12):
        sent.append(poster.send("logs", LARGE))
        assert len(bob.read()) == 1
    assert [states(each)["absent"] for each in sent] == ["queued"] * 6 + ["refused"] * 6
    assert "size limit" in sent[-1].receipts[0].detail
    assert [message.id for message in absent.read()] == [each.id for each in sent[:6]]
    assert states(poster.send("logs", LARGE))["absent"] == "queued"


def test_a_sender_sees_the_refusal_even_if_the_store_is_over_its_size(team):
    _, bob, poster, _ = team
    for target in ("absent", "bob"):
        receipts = [poster.send(target, "x" * 900_000).receipts for _ in range(3)]
        assert [receipt.state for [receipt] in receipts] == ["queued", "queued", "refused"]
    assert len(bob.read()) == 2


def test_the_user_is_told_once_each_time_that_an_inbox_fills(team, connect):
    *_, poster, absent = team
    person = connect()
    for _ in range(2):
        for _ in range(9):
            poster.send("logs", LARGE)
        [notice] = person.read()
        assert "inbox of absent is full" in notice.body
        assert "from #logs is being refused" in notice.body
        absent.read()


def test_an_inbox_that_one_channel_filled_still_takes_other_mail(team, monkeypatch):
    alice, _, poster, _ = team
    monkeypatch.setattr(limits, "UNREAD", 3)
    assert [states(poster.send("logs", "noise"))["absent"] for _ in range(4)][-1] == "refused"
    assert states(alice.send("absent", "this matters")) == {"absent": "queued"}


def test_a_message_that_a_full_inbox_refused_can_be_sent_again_under_its_key(team, monkeypatch):
    alice, bob, *_ = team
    monkeypatch.setattr(limits, "UNREAD", 1)
    alice.send("bob", "first")
    assert states(alice.send("bob", "second", key="retry")) == {"bob": "refused"}
    bob.read()
    alice.send("bob", "second", key="retry")
    assert [message.body for message in bob.read()] == ["second"]
