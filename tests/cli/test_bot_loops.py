"""A pause and the loop breaker stop `watch --exec` bots, and lose none of their mail."""

import pytest

from tests.rig.needs import need_no_wine
from tests.rig.waiting import eventually

ECHO = 'tenfour send "$TENFOUR_FROM" again'
LIMIT = 1


@pytest.fixture(autouse=True)
def _low_limit(home):
    need_no_wine("sh")
    home.mkdir(0o700)
    (home / "config.toml").write_text(f"wake.limit = {LIMIT}")


@pytest.fixture
def bot(run):
    """Starts a bot, whose output is the text of each message that it has handled."""
    return lambda name, command="true": run.start(
        "--as", name, "watch", "--exec", f'{command} >/dev/null; echo "$TENFOUR_BODY"'
    )


def handled(process, count):
    return [process.stdout.readline().strip() for _ in range(count)]


def await_stopped_loop(person):
    return eventually(lambda: person.status().stopped_loops, 60)


def test_two_bots_that_answer_each_other_are_stopped_until_the_user_resumes(bot, alice, bob, carol, person):
    bot("alice", ECHO)
    bobs = bot("bob", ECHO)
    alice.send("bob", "start")
    assert [sorted(pair) for pair in await_stopped_loop(person)] == [["alice", "bob"]]
    [notice] = person.read()
    assert "tenfour resume" in notice.body
    [waiting] = bob.read(peek=True)

    carol.send("bob", "from outside the loop")
    assert handled(bobs, LIMIT + 3) == ["start", *["again"] * (LIMIT + 1), "from outside the loop"]
    assert alice.show(waiting.id).receipts[0].state == "queued"

    person.resume()
    eventually(lambda: alice.show(waiting.id).receipts[0].state == "delivered", 60)


def test_a_loop_of_requests_and_answers_is_stopped(bot, alice, bob, person):
    bot("alice", "tenfour ask bob more --no-wait")
    bot("bob", 'tenfour answer "$TENFOUR_ID" done')
    alice.ask("bob", "start", wait=False)
    assert await_stopped_loop(person)


def test_a_ring_of_three_bots_is_stopped(bot, alice, bob, carol, person):
    for name, following in [("alice", "bob"), ("bob", "carol"), ("carol", "alice")]:
        bot(name, f"tenfour send {following} again")
    alice.send("bob", "start")
    assert await_stopped_loop(person)


def test_traffic_from_one_bot_to_another_is_not_limited_even_if_acknowledged(bot, alice, bob, carol, person):
    alices = bot("alice", 'test "$TENFOUR_FROM" = bob || tenfour send bob job')
    bot("bob", "tenfour send alice ack")
    count = LIMIT + 4
    for _ in range(count):
        carol.send("alice", "event")
    assert sorted(handled(alices, 2 * count)) == ["ack"] * count + ["event"] * count
    assert person.status().stopped_loops == []


def test_a_pause_keeps_a_bots_mail_queued_until_the_user_resumes(bot, run, alice, bob, person):
    bobs = bot("bob")
    alice.send("bob", "before")
    assert handled(bobs, 1) == ["before"]
    person.pause()
    alice.send("bob", "during")
    # A command takes far longer to start than a waiting bot takes to get its mail.
    assert [message["body"] for message in run.json("--as", "bob", "read", "--peek")] == ["during"]
    person.resume()
    assert handled(bobs, 1) == ["during"]
