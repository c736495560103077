"""A wake that must not happen is shown absent by asking the core, not by waiting for nothing."""

import pytest

from tenfour.core.agents.sessions import Session
from tenfour.core.mail import wakes


@pytest.fixture
def backend(plugin):
    return plugin(TENFOUR_WAKE_LIMIT="3").open("backend")


@pytest.fixture
def is_woken(alice):
    """Whether a wake of backend is due, or was granted since the last look."""
    counted = []

    def look():
        with alice._hub.read() as tx:
            session = tx.one("SELECT id, agent_id FROM sessions WHERE conversation IS NOT NULL")
            due = wakes.pending_wakers(tx, Session(*session))
            counted.append(
                tx.value("SELECT count(*) FROM events WHERE agent = 'backend' AND action = 'was woken'")
            )
        return bool(due) or counted[-1] > max(counted[:-1], default=0)

    return look


def test_a_burst_is_one_wake_and_one_turn(alice, plugin):
    window = plugin(TENFOUR_WAKE_SETTLE="3s").open("backend")
    for number in range(5):
        alice.send("backend", f"part {number}")
    window.woken(1)
    assert window.turn().count("alice: part") == 5
    assert len(alice.feed(kind="wake")) == 1


def test_a_working_session_is_woken_only_when_its_turn_ends(alice, backend, is_woken):
    backend.report(working=True)
    alice.send("backend", "hello")
    assert not is_woken()
    backend.report(working=False)
    backend.woken(1)


def test_a_post_wakes_only_by_mention_or_on_demand(alice, backend, is_woken):
    backend.command("peer-group", "join ops")
    sent = alice.send("ops", "mail backend@example.org, or @backend2")
    assert "not woken" in sent.receipts[0].detail
    assert not is_woken()
    alice.send("ops", "over to you, @Backend.")
    backend.woken(1)
    assert backend.turn().count("in #ops") == 2
    alice.send("ops", "everyone", wake=True)
    backend.woken(2)


def test_receipts_presence_and_progress_wake_nobody_but_an_answer_does(
    alice, backend, is_woken, connect, advance
):
    backend.tool("peer_send_message", target="alice", message="hello")
    backend.tool("peer_request", target="alice", message="ready?")
    connect("backend").send("alice", "short-lived", ttl=1)
    advance(2)
    request = alice.read()[1]
    connect("newcomer").close()
    alice.answer(request.id, "on it", state="in_progress")
    assert not is_woken()
    alice.answer(request.id, "yes")
    backend.woken(1)


def test_pause_stops_wakes_and_keeps_the_mail(alice, backend, is_woken):
    assert alice.pause().paused
    assert "paused" in alice.send("backend", "hello").receipts[0].detail
    assert not is_woken()
    alice.resume()
    backend.woken(1)
    assert "hello" in backend.turn()


def test_a_loop_is_stopped_and_the_user_is_told(alice, bob, backend, person):
    for round in range(1, 4):
        alice.send("backend", "ping")
        backend.woken(round)
        backend.turn()
    last = alice.send("backend", "one too many")
    backend.told("tenfour resume")
    assert backend.wakes == 3
    [receipt] = alice.show(last.id).receipts
    assert (receipt.state, "too often" in receipt.detail) == ("queued", True)
    assert "alice woke backend 3 times" in person.read()[0].body
    assert person.status().stopped_loops == [["alice", "backend"]]

    assert person.resume().stopped_loops == []
    backend.woken(4)


def test_the_user_is_never_a_loop_and_their_typing_resets_the_count(alice, backend, person):
    for round in range(1, 11):
        (person if round <= 5 else alice).send("backend", "ping")
        backend.woken(round)
        backend.turn("" if round <= 5 else "carry on")
    assert person.status().stopped_loops == []


def test_wakes_outside_the_window_do_not_count(alice, plugin):
    window = plugin(TENFOUR_WAKE_LIMIT="1", TENFOUR_WAKE_WINDOW="0").open("backend")
    for round in range(1, 4):
        alice.send("backend", "ping")
        window.woken(round)
        window.turn()


def test_a_wake_that_leads_nowhere_is_not_repeated(alice, backend, is_woken):
    sent = alice.send("backend", "hello")
    backend.woken(1)
    assert is_woken()
    backend.report(working=True)
    backend.call("collect", prompt="")
    backend.report(working=False)  # The model never replied.
    assert not is_woken()
    assert "a wake was sent" in alice.show(sent.id).receipts[0].detail


def test_a_host_that_cannot_be_woken_says_so_in_the_receipt(alice, backend, is_woken):
    backend.report(wakeable=False)
    assert "cannot be woken" in alice.send("backend", "hello").receipts[0].detail
    assert not is_woken()


def test_a_backlog_that_takes_many_turns_is_no_loop(alice, backend, person):
    alice.pause()
    for _ in range(6):
        alice.send("backend", "x" * 5_000)
    alice.resume()
    for round in range(1, 7):
        backend.woken(round)
        backend.turn()
    assert person.status().stopped_loops == []


def test_asking_again_after_each_deadline_is_a_loop(alice, backend):
    for round in range(1, 5):
        backend.tool("peer_request", target="alice", message="anyone?", deadline="1ms")
        if round < 4:
            backend.woken(round)
            backend.turn()
    backend.told("Its own requests")


def test_pause_works_while_the_settings_are_broken(run, alice, home):
    (home / "config.toml").write_text("[wake]\nlimt = 3")
    assert run.json("pause")["paused"]
