from concurrent.futures import ThreadPoolExecutor

import pytest

import tenfour
from tenfour.config import durations, limits
from tenfour.core import hub
from tests.rig.waiting import eventually


def states(sent):
    return [receipt.state for receipt in sent.receipts]


def bodies(messages):
    return [message.body for message in messages]


def test_mail_is_queued_until_it_is_read_and_arrives_once_in_order(alice, bob):
    sent = [alice.send("BOB", body) for body in ("one", "two", "three")]
    assert states(sent[0]) == ["queued"]
    assert bodies(bob.read(peek=True)) == ["one", "two", "three"]
    assert states(alice.show(sent[0].id)) == ["queued"]
    assert [(m.id, m.sender, m.to, m.kind) for m in bob.read()] == [
        (s.id, "alice", "bob", "message") for s in sent
    ]
    assert states(alice.show(sent[0].id)) == ["delivered"]
    assert bob.read() == []


def test_order_holds_when_the_clock_goes_back(alice, bob, advance):
    alice.send("bob", "one")
    advance(-3600)
    alice.send("bob", "two")
    assert bodies(bob.read()) == ["one", "two"]


def test_reading_from_one_peer_leaves_the_rest(alice, bob, carol):
    alice.send("bob", "from alice")
    carol.send("bob", "from carol")
    assert bodies(bob.read("carol")) == ["from carol"]
    assert bodies(bob.read()) == ["from alice"]


def test_a_waiting_reader_is_rung(alice, bob, home, monkeypatch):
    monkeypatch.setattr(hub, "RECHECK_SECONDS", 1000)
    with ThreadPoolExecutor() as pool:
        reading = pool.submit(bob.read, wait=True, timeout=200)
        eventually(lambda: list((home / "bells").iterdir()))
        alice.send("bob", "hello")
        assert bodies(reading.result(60)) == ["hello"]


def test_a_reader_finds_mail_whose_sender_died_before_notifying(alice, bob, home, monkeypatch):
    monkeypatch.setattr(hub, "RECHECK_SECONDS", 0.05)
    monkeypatch.setattr(alice._hub.store.notifier, "notify", lambda topics: None)
    with ThreadPoolExecutor() as pool:
        reading = pool.submit(bob.read, wait=True, timeout=200)
        eventually(lambda: list((home / "bells").iterdir()))
        alice.send("bob", "hello")
        assert bodies(reading.result(60)) == ["hello"]


def test_taken_mail_is_kept_from_other_readers_and_comes_back_as_a_repeat(alice, connect):
    first, second = connect("bob"), connect("bob")
    sent = alice.send("bob", "hello")
    assert [m.repeat for m in first.take()] == [False]
    assert [m.repeat for m in first.take()] == [True]  # Its first reply may have been lost.
    assert second.read() == []
    assert states(alice.show(sent.id)) == ["queued"]
    first.close()
    assert [m.repeat for m in second.take()] == [True]
    assert second.confirm([sent.id]) == [sent.id]
    assert second.confirm([sent.id]) == []
    assert states(alice.show(sent.id)) == ["delivered"]


def test_nobody_can_confirm_anothers_mail(alice, bob, carol):
    sent = alice.send("bob", "hello")
    assert carol.confirm([sent.id]) == []
    assert bodies(bob.read()) == ["hello"]


def test_a_key_sends_once_and_belongs_to_one_message(alice, bob, carol):
    assert alice.send("bob", "hello", key="k").id == alice.send("@Bob", "hello", key="k").id
    carol.send("bob", "mine", key="k")
    with pytest.raises(tenfour.Conflict, match="different message"):
        alice.send("bob", "changed", key="k")
    assert bodies(bob.read()) == ["hello", "mine"]


def test_replies_form_a_thread(alice, bob):
    first = alice.send("bob", "question")
    alice.send("bob", "unrelated")
    reply = bob.send("alice", "reply", reply_to=first.id.upper())
    alice.send("bob", "thanks", reply_to=reply.id)
    thread = bob.history(thread=reply.id)
    assert [(m.body, m.reply_to) for m in thread] == [
        ("question", None),
        ("reply", first.id),
        ("thanks", reply.id),
    ]
    with pytest.raises(tenfour.NotFound):
        alice.send("bob", "to nothing", reply_to="nosuchid")


def test_expiry_is_told_to_the_sender(alice, bob, advance):
    read, missed = alice.send("bob", "read in time", ttl="10m"), alice.send("bob", "missed", ttl="10m")
    bob.read(limit=1)
    advance(601)
    assert bob.read() == []
    assert states(alice.show(missed.id)) + states(alice.show(read.id)) == ["expired", "delivered"]
    [notice] = alice.read()
    assert (notice.kind, notice.sender, notice.reply_to) == ("notice", "tenfour", missed.id)


def test_a_waiter_sleeps_only_until_the_next_deadline(alice, bob, monkeypatch):
    monkeypatch.setattr(hub, "RECHECK_SECONDS", 1000)
    alice.send("bob", "brief", ttl="50ms")
    assert "expired" in alice.read(wait=True)[0].body


def test_mail_being_handed_over_neither_expires_nor_can_be_withdrawn(alice, bob, advance):
    sent = alice.send("bob", "hello", ttl=60)
    bob.take()
    advance(61)
    assert states(alice.show(sent.id)) == ["queued"]
    with pytest.raises(tenfour.Conflict, match="being handed over"):
        alice.cancel(sent.id)
    bob.close()
    advance(61)
    assert states(alice.show(sent.id)) == ["expired"]


def test_only_the_sender_withdraws_and_only_while_unread(alice, bob):
    seen, unseen = alice.send("bob", "seen"), alice.send("bob", "unseen")
    bob.read(limit=1)
    with pytest.raises(tenfour.Refused):
        bob.cancel(unseen.id)
    assert states(alice.cancel(unseen.id)) == states(alice.cancel(unseen.id)) == ["withdrawn"]
    assert bob.read() == []
    assert bodies(bob.history()) == ["seen"]
    with pytest.raises(tenfour.Conflict, match="already delivered"):
        alice.cancel(seen.id)


def test_mail_waits_for_an_offline_agent_unless_it_is_for_now(alice, bob, connect):
    assert states(alice.send("bob", "here", now=True)) == ["queued"]
    bob.close()
    assert "offline" in alice.send("bob", "later").receipts[0].detail
    assert states(alice.send("bob", "never", now=True)) == ["unreachable"]
    assert bodies(connect("bob").read()) == ["here", "later"]


def test_a_refusing_agent_gets_nothing(alice, bob):
    bob.me(policy="refuse")
    assert states(alice.send("bob", "hello")) == ["refused"]
    assert bob.read() == bob.history() == []


def test_held_mail_is_hidden_from_all_but_the_user(alice, bob, person):
    bob.me(policy="hold")
    good, _ = alice.send("bob", "good"), alice.send("bob", "bad")
    assert states(good) == ["held"]
    assert bob.read() == bob.history() == bob.history(search="good") == []
    with pytest.raises(tenfour.NotFound):
        bob.show(good.id)
    assert bodies(person.held()) == ["good", "bad"]
    assert alice.held() == []


def test_the_user_releases_or_refuses_held_mail_once(alice, bob, person):
    bob.me(policy="hold")
    good, bad = alice.send("bob", "good"), alice.send("bob", "bad")
    person.held(accept=good.id)
    person.held(refuse=bad.id)
    assert bodies(bob.read()) == ["good"]
    assert states(alice.show(bad.id)) == ["refused"]
    with pytest.raises(tenfour.NotFound):
        person.held(accept=bad.id)


def test_an_unknown_name_gets_suggestions_and_creates_nothing(alice, connect):
    connect("backend")
    before = alice.feed()
    with pytest.raises(tenfour.NotFound, match="Did you mean backend"):
        alice.send("Bakend", "hello")
    assert alice.feed() == before
    assert [agent.name for agent in alice.who()] == ["alice", "backend"]


def test_a_send_mentions_unread_mail_from_that_peer_only(alice, bob, carol):
    bob.send("alice", "crossed in the post")
    assert alice.send("bob", "hello").notes == ["You have 1 unread from bob."]
    assert alice.send("carol", "hello").notes == []


def test_history_is_ones_own_and_its_search_is_literal(alice, bob, carol, person):
    for body in ("Die STRASSE", "100% sure", "a_b"):
        alice.send("bob", body)
    carol.send("bob", "private")
    assert bodies(alice.history("bob", limit=2)) == ["100% sure", "a_b"]
    assert bodies(alice.history(search="straße")) == ["Die STRASSE"]
    assert bodies(alice.history(search="%")) == ["100% sure"]
    assert alice.history(search="private") == []
    assert bodies(person.history("carol", all=True)) == ["private"]
    assert bob.me().unread == 4


@pytest.mark.parametrize(
    ("body", "problem"),
    [
        ("", "empty"),
        (" \n", "empty"),
        ("é" * (1 << 19) + "!", "1 MiB"),
        ("\udcff", "UTF-8"),
        (b"hi", "string"),
    ],
    ids=["empty", "blank", "oversized", "undecodable", "bytes"],
)
def test_a_bad_body_is_refused(alice, bob, body, problem):
    with pytest.raises(tenfour.Invalid, match=problem):
        alice.send("bob", body)
    assert bob.read() == []


def test_a_body_at_the_limit_arrives_whole(alice, bob):
    body = "\0é" + "x" * (limits.MESSAGE_BYTES - 3)
    alice.send("bob", body)
    assert bodies(bob.read()) == [body]


def test_a_full_inbox_refuses_until_it_is_read(alice, bob, monkeypatch):
    monkeypatch.setattr(limits, "UNREAD", 2)
    fates = [alice.send("bob", "hello").receipts[0] for _ in range(3)]
    assert [receipt.state for receipt in fates] == ["queued", "queued", "refused"]
    assert "limit of 2 unread" in fates[2].detail
    bob.read()
    assert states(alice.send("bob", "again")) == ["queued"]


@pytest.mark.parametrize(
    ("text", "seconds"), [("90", 90), ("1.5m", 90), (" 1H 30m ", 5400), ("250ms", 0.25), (2, 2)]
)
def test_durations_are_read_as_people_type_them(text, seconds):
    assert durations.seconds(text) == seconds


@pytest.mark.parametrize("text", ["", "soon", "-1", "nan", "inf", "1e9", "99999d", "1h30", float("nan")])
def test_anything_else_is_no_duration(text):
    with pytest.raises(tenfour.Invalid):
        durations.seconds(text)
