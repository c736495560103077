"""The rules of firing, with the clock moved by hand. tests/daemon has them in the background process."""

import pytest

import tenfour
from tenfour.api.operations import schedule_operations
from tenfour.core.home_wide import daemon_state
from tenfour.schedules import firings
from tests.flows.helpers import echo

HOUR, DAY = 3_600, 86_400


@pytest.fixture(autouse=True)
def tick(person, advance, monkeypatch):
    """Stands in for the background process. It begins just after midnight."""
    monkeypatch.setattr(schedule_operations, "ensure_running", lambda caller: None)
    monkeypatch.setattr(daemon_state, "start", lambda home: None)
    with person._hub.write() as tx:
        daemon_state.request_stop(tx)
        advance(DAY - tx.now % DAY + 1)

    def tick(seconds=0):
        advance(seconds)
        with person._hub.write() as tx:
            while firings.next_due(tx) <= tx.now:
                firings.advance(tx, person._hub.settings)

    return tick


def outcomes(person, name):
    return [(each.state, each.output) for each in person.schedule_show(name, limit=1_000).firings]


def test_a_send_comes_from_the_schedule_when_it_is_due_in_its_zone(person, alice, tick):
    added = person.schedule_add("standup", "0 9 * * *", "send", "alice", "Stand up", zone="Asia/Kolkata")
    assert (added.next.hour, added.target) == (9, "@alice")
    tick(3 * HOUR)
    assert alice.read() == []
    tick(HOUR / 2)
    assert [(m.sender, m.body) for m in alice.read()] == [("schedule.standup", "Stand up")]
    assert "standup completed. Sent to alice." in person.read()[0].body
    assert alice.send("schedule.standup", "thanks").receipts[0].state == "refused"


def test_after_downtime_it_catches_up_once(person, alice, tick):
    person.schedule_add("hourly", "@hourly", "send", "alice", "tick", zone="UTC")
    tick(10 * DAY + HOUR / 2)
    tick(60)
    assert len(alice.read()) == 1
    tick(HOUR / 2)
    assert len(alice.read()) == 1


def test_a_clock_set_back_a_little_repeats_nothing_and_one_that_was_far_off_stalls_nothing(
    person, alice, tick
):
    person.schedule_add("hourly", "@hourly", "send", "alice", "tick", zone="UTC")
    for seconds in (HOUR, -600, 600):
        tick(seconds)
    assert len(alice.read()) == 1
    tick(-365 * DAY)
    assert alice.read() == []
    tick(HOUR)
    assert len(alice.read()) == 1


def test_an_open_request_holds_back_the_next_and_its_answer_is_kept_and_reported(person, alice, tick):
    person.schedule_add("disk", "@hourly", "ask", "alice", "How full?", zone="UTC")
    for _ in range(4):
        tick(HOUR)
    [request] = alice.read()
    [notice] = person.read()
    assert "still running" in notice.body
    with pytest.raises(tenfour.Conflict, match="still running"):
        person.schedule_run("disk")
    alice.answer(request.id, "40%")
    tick()
    [firing] = person.schedule_show("disk").firings
    assert (firing.output, firing.skipped, firing.subject) == ("alice answered: 40%", 3, request.id)
    assert "disk completed. alice answered: 40%" in person.read()[0].body
    assert [agent.unread for agent in person.who(all=True) if agent.name == "schedule.disk"] == [0]
    assert alice.read() == []
    tick(HOUR)
    assert len(alice.read()) == 1


def test_a_quiet_schedule_reports_only_failures_such_as_no_answer_or_no_agent(person, alice, tick):
    person.schedule_add("disk", "@hourly", "ask", "alice", "How full?", deadline="10m", quiet=True)
    tick(HOUR)
    alice.answer(alice.read()[0].id, "40%")
    tick(HOUR)
    assert person.read() == []
    tick(601)
    alice.me(name="alicia")
    tick(HOUR)
    expired, renamed = (notice.body for notice in person.read())
    assert "disk failed. Its request to alice ended as expired" in expired
    assert "no agent named alice" in renamed


def test_what_is_kept_and_reported_is_bounded(person, alice, tick, monkeypatch):
    monkeypatch.setattr(firings, "FIRINGS_KEPT", 2)
    person.schedule_add("log", "@hourly", "ask", "alice", "The log?")
    for letter in "abc":
        tick(HOUR)
        alice.answer(alice.read()[0].id, letter * 100_000)
    tick()
    kept = [output for _, output in outcomes(person, "log")]
    assert [output[20] for output in kept] == ["c", "b"]
    assert all(len(output) < 64_100 and output.endswith("more characters]") for output in kept)
    assert [len(notice.body) < 2_200 for notice in person.read(peek=True)] == [True] * 3
    person.schedule_remove("log")
    tick(31 * DAY)
    assert person.read() == []


def test_a_frequent_schedule_is_no_loop(person, plugin, tick):
    window = plugin(TENFOUR_WAKE_LIMIT="1").open("backend")
    person.schedule_add("often", "* * * * *", "send", "backend", "ping")
    for round in range(1, 4):
        tick(60)
        window.woken(round)
        window.turn()


def test_removing_a_schedule_cancels_its_request(person, alice, tick):
    person.schedule_add("disk", "@hourly", "ask", "alice", "How full?")
    tick(HOUR)
    [request] = alice.read()
    person.schedule_remove("DISK")
    assert alice.show(request.id).state == "cancelled"
    assert person.schedule_list() == []
    assert "schedule.disk" not in [agent.name for agent in person.who(all=True)]


@pytest.mark.parametrize(
    ("words", "options", "cause"),
    [
        (("send", "nobody", "hi"), {}, "no agent or channel named"),
        (("send", "alice"), {}, "send TO TEXT"),
        (("ask", "alice", " "), {}, "empty"),
        (("ask", "alice", "hi"), {"deadline": "0s"}, "longer than 0"),
        (("send", "alice", "hi"), {"input": {}}, "send TO TEXT"),
        (("run", "missing"), {}, "no flow"),
        (("run", "test.json"), {"input": '{"count": "many"}'}, "count"),
    ],
)
def test_what_could_not_work_is_refused_at_once(person, alice, flow, words, options, cause):
    flow(echo("a", 1), input={"type": "object", "properties": {"count": {"type": "integer"}}})
    with pytest.raises(tenfour.TenfourError, match=cause):
        person.schedule_add("job", "@daily", *words, **options)
    assert person.schedule_list() == []
