from concurrent.futures import ThreadPoolExecutor
from contextlib import suppress
from itertools import pairwise

import pytest
from hypothesis import HealthCheck, given, settings
from hypothesis import strategies as st

import tenfour
from tenfour.core.states import REQUESTS

COUNT = {"type": "object", "required": ["count"], "properties": {"count": {"type": "integer"}}}


@pytest.fixture
def team(alice, bob, carol):
    for member in (alice, bob, carol):
        member.join("team")


def test_a_request_goes_from_queued_to_completed(alice, bob):
    asked = alice.ask("bob", "migrate", wait=False)
    assert (asked.state, asked.attempt, asked.owner) == ("queued", 0, None)
    assert [message.kind for message in bob.read()] == ["request"]
    assert bob.answer(asked.id, state="accepted").attempt == 1
    assert bob.answer(asked.id, "half way", state="in_progress").state == "in_progress"
    assert alice.show(asked.id).progress == "half way"
    bob.answer(asked.id, "done")
    done = alice.show(asked.id)
    assert (done.state, done.answer, done.owner, done.attempt) == ("completed", "done", "bob", 1)
    assert [(m.kind, m.body, m.reply_to) for m in alice.read()] == [
        ("notice", "in progress: half way", asked.id),
        ("answer", "done", asked.id),
    ]


def test_a_blocked_asker_is_shown_waiting_and_gets_the_answer_once(alice, bob):
    with ThreadPoolExecutor() as pool:
        asking = pool.submit(alice.ask, "bob", "ready?", timeout=100)
        [request] = bob.read(wait=True)
        assert [(a.state, a.waiting_on) for a in bob.who() if a.name == "alice"] == [("waiting", ["bob"])]
        assert "does not end request" in bob.send("alice", "by the way", reply_to=request.id).notes[0]
        bob.answer(request.id, "yes")
        assert asking.result().answer == "yes"
    assert [message.body for message in alice.read()] == ["by the way"]


def test_a_timeout_leaves_the_request_open_and_its_key_finds_it_again(alice, bob):
    with pytest.raises(tenfour.TimedOut) as late:
        alice.ask("bob", "ready?", timeout=0, key="k")
    bob.answer(late.value.details["id"], "yes")
    assert alice.ask("bob", "ready?", key="k").answer == "yes"
    assert len(bob.history()) == 2


def test_only_the_one_asked_answers(alice, bob, carol, person):
    asked = alice.ask("bob", "ready?", wait=False)
    for outsider, error in ((carol, tenfour.NotFound), (alice, tenfour.Refused), (person, tenfour.Refused)):
        with pytest.raises(error):
            outsider.answer(asked.id, "yes")
    assert alice.show(asked.id).state == "queued"


def test_repeating_an_answer_is_harmless_and_changing_it_is_refused(alice, bob):
    asked = alice.ask("bob", "ready?", wait=False)
    assert bob.answer(asked.id, state="accepted").attempt == bob.answer(asked.id, state="accepted").attempt
    with pytest.raises(tenfour.Conflict, match="not the current one"):
        bob.answer(asked.id, "yes", attempt=2)
    assert bob.answer(asked.id, "yes", attempt=1) == bob.answer(asked.id, "yes")
    with pytest.raises(tenfour.Conflict, match="already completed"):
        bob.answer(asked.id, "no")
    assert [message.body for message in alice.read()] == ["yes"]


def test_exactly_one_of_eight_processes_wins_each_task(alice, run):
    alice.join("team")
    racers = [
        run.script(
            "import sys, tenfour\n"
            "with tenfour.connect(sys.argv[1]) as me:\n"
            "    print(me.join('team').name)\n"
            "    for task in sys.stdin:\n"
            "        try: print(me.answer(task.strip(), state='accepted').owner)\n"
            "        except tenfour.Conflict as error: print('lost to', str(error).split()[0])\n",
            f"racer{number}",
        )
        for number in range(8)
    ]
    assert {racer.stdout.readline() for racer in racers} == {"#team\n"}
    for _ in range(25):
        task = alice.ask("team", "who?", wait=False)
        for racer in racers:
            print(task.id, file=racer.stdin, flush=True)
        outcomes = sorted(racer.stdout.readline().strip() for racer in racers)
        winner = alice.show(task.id).owner
        assert outcomes == [f"lost to {winner}"] * 7 + [winner]


@pytest.mark.usefixtures("team")
def test_the_others_learn_who_took_a_task_and_cannot_answer_it(alice, bob, carol):
    task = alice.ask("team", "who?", wait=False)
    bob.answer(task.id, state="accepted")
    assert "bob took task" in carol.read()[-1].body
    with pytest.raises(tenfour.Conflict, match="bob"):
        carol.answer(task.id, "done")


@pytest.mark.usefixtures("team")
def test_a_task_is_refused_only_when_every_member_declines(alice, bob, carol):
    task = alice.ask("team", "who?", wait=False)
    assert bob.answer(task.id, state="refused").state == "queued"
    assert bob.status().requests == []
    assert carol.answer(task.id, state="refused").state == "refused"
    assert "was refused" in alice.read()[-1].body


def test_a_later_member_can_take_a_task_that_nobody_owns(alice, bob):
    alice.join("team")
    task = alice.ask("team", "who?", wait=False)
    bob.join("team")
    assert bob.answer(bob.read()[0].id, "me").id == task.id


def test_policies_end_requests_but_let_answers_in(alice, bob, person):
    bob.me(policy="refuse")
    assert alice.ask("bob", "ready?").state == "refused"
    asked = bob.ask("alice", "ready?", wait=False)
    alice.answer(asked.id, "yes")
    assert [message.body for message in bob.read()] == ["yes"]

    bob.me(policy="hold")
    held = alice.ask("bob", "now?", wait=False)
    assert bob.status().requests == []
    person.held(refuse=held.id)
    assert alice.show(held.id).state == "refused"


def test_a_deadline_ends_the_request_and_tells_both(alice, bob, advance):
    asked = alice.ask("bob", "ready?", wait=False, deadline="1h")
    bob.read()
    bob.answer(asked.id, state="accepted")
    advance(3601)
    with pytest.raises(tenfour.Conflict, match="already expired"):
        bob.answer(asked.id, "late")
    assert "passed its deadline" in alice.read()[0].body
    assert "Stop work" in bob.read()[0].body


def test_cancelling_tells_the_owner_or_withdraws_what_is_unread(alice, bob):
    started = alice.ask("bob", "started", wait=False)
    bob.answer(bob.read()[0].id, state="accepted")
    unread = alice.ask("bob", "unread", wait=False)
    assert alice.cancel(unread.id).receipts[0].state == "withdrawn"
    assert alice.cancel(started.id).state == alice.cancel(started.id).state == "cancelled"
    assert [(m.kind, m.reply_to) for m in bob.read()] == [("notice", started.id)]


@pytest.mark.parametrize(
    "answer", ["three", '{"count": "3"}', "{}", '{"count": NaN}', "[" * 100_000, None], ids=range(6)
)
def test_an_answer_must_fit_the_schema_and_can_be_corrected(alice, bob, answer):
    asked = alice.ask("bob", "how many?", wait=False, schema=COUNT)
    assert bob.read()[0].schema == COUNT
    with pytest.raises(tenfour.Invalid, match="schema"):
        bob.answer(asked.id, answer)
    assert bob.answer(asked.id, '{"count": 3}').state == "completed"


def test_a_failure_need_not_fit_the_schema(alice, bob):
    asked = alice.ask("bob", "how many?", wait=False, schema=COUNT)
    assert bob.answer(asked.id, "no access", state="failed").answer == "no access"


@pytest.mark.parametrize(
    "schema",
    [
        {"type": "nonsense"},
        {"$ref": "#/$defs/missing"},
        {"$ref": "other.json"},
        {"title": "x" * 5000},
        {"$schema": 5},
        {"pattern": "("},
    ],
    ids=range(6),
)
def test_an_unusable_schema_is_refused_when_asking(alice, bob, schema):
    with pytest.raises(tenfour.Invalid, match="schema"):
        alice.ask("bob", "how many?", wait=False, schema=schema)
    assert bob.read() == []


def test_asking_oneself_and_answering_a_plain_message_are_explained(alice, bob):
    with pytest.raises(tenfour.Invalid, match="yourself"):
        alice.ask("alice", "ready?")
    with pytest.raises(tenfour.Invalid, match="--reply-to"):
        bob.answer(alice.send("bob", "hello").id, "hi")
    assert alice.read() == []


MOVES = ["accepted", "in_progress", "completed", "failed", "refused", "cancel", "expire"]


@pytest.mark.usefixtures("team")
@settings(suppress_health_check=[HealthCheck.function_scoped_fixture])
@given(
    st.sampled_from(["bob", "team"]), st.lists(st.tuples(st.booleans(), st.sampled_from(MOVES)), max_size=6)
)
@pytest.mark.slow
def test_any_sequence_of_calls_follows_the_table(alice, bob, carol, advance, target, moves):
    start = alice.feed(limit=1)[0].seq
    asked = alice.ask(target, "task", wait=False, deadline=60)
    owners = set()
    for by_bob, move in moves:
        with suppress(tenfour.Refused, tenfour.NotFound):
            if move == "expire":
                advance(61)
            elif move == "cancel":
                alice.cancel(asked.id)
            else:
                (bob if by_bob else carol).answer(asked.id, "text", state=move)
        owners.add(alice.show(asked.id).owner)
    events = alice.feed(kind="request", after=start, limit=1000)
    path = ["queued", *(e.action for e in events if e.subject == asked.id and e.action in REQUESTS)]
    assert all(new in REQUESTS[old].moves for old, new in pairwise(path))
    assert path[-1] == alice.show(asked.id).state
    assert len(owners - {None}) <= 1
