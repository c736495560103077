import pytest

import tenfour
from tenfour.config import limits


def bodies(messages):
    return [message.body for message in messages]


def test_a_post_has_a_receipt_for_each_member_but_its_sender(alice, bob, carol):
    for member in (alice, bob, carol):
        member.join("#Ops")
    carol.me(policy="refuse")
    sent = alice.send("ops", "deploying")
    assert [(receipt.to, receipt.state) for receipt in sent.receipts] == [
        ("bob", "queued"),
        ("carol", "refused"),
    ]
    assert [(message.to, message.body) for message in bob.read("#ops")] == [("#Ops", "deploying")]
    assert alice.read() == carol.history("ops") == []
    assert bob.channels() == [tenfour.Channel("#Ops", ["alice", "bob", "carol"], joined=True, linked=False)]


def test_a_post_that_reaches_nobody_says_so(alice):
    alice.create("ops")
    sent = alice.send("ops", "anyone?")
    assert sent.receipts == []
    assert "Nobody else is in #ops" in sent.notes[0]


def test_a_new_member_gets_the_recent_posts_once(alice, bob, advance):
    alice.join("ops")
    for number in range(30):
        alice.send("ops", str(number))
    alice.cancel(alice.send("ops", "withdrawn").id)
    alice.send("ops", "expired", ttl=1)
    advance(2)
    bob.join("ops")
    assert bodies(bob.read()) == [str(number) for number in range(12, 30)]
    bob.leave("ops")
    alice.send("ops", "while away")
    assert bob.read() == []
    bob.join("ops")
    assert bodies(bob.read()) == ["while away"]
    assert len(bob.history("ops")) == 32


def test_a_name_that_is_both_needs_its_sigil(alice, connect):
    ops = connect("ops")
    ops.join("ops")
    with pytest.raises(tenfour.Invalid, match="@ops or '#ops'"):
        alice.send("ops", "which?")
    alice.send("@ops", "direct")
    alice.send("#ops", "post")
    assert [message.to for message in ops.read()] == ["ops", "#ops"]


def test_an_unknown_channel_is_not_made_by_sending_or_leaving(alice):
    alice.join("ops-room")
    for attempt in (lambda: alice.send("#ops-rom", "hello"), lambda: alice.leave("ops-rom")):
        with pytest.raises(tenfour.NotFound, match="#ops-room"):
            attempt()
    assert len(alice.channels()) == 1


def test_a_full_channel_refuses_by_name(alice, bob, carol, monkeypatch):
    monkeypatch.setattr(limits, "MEMBERS", 2)
    alice.join("ops"), bob.join("ops")
    with pytest.raises(tenfour.Refused, match="limit of 2 members"):
        carol.join("ops")
    assert alice.join("ops").members == ["alice", "bob"]
