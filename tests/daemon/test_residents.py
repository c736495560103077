"""Residents, with a scripted command as their worker and the real daemon."""

import pytest

from ..crews.helpers import workers_of
from ..rig import background
from ..rig.waiting import eventually


@pytest.fixture
def sage(run, workers):
    run("agent", "add", "sage", "--host", "script", "--role", "Knows the schema", "--can", "sql")


def state(observer):
    return {each.name: each.state for each in observer.who(all=True)}.get("sage")


def test_it_answers_requests_and_replies_to_messages(run, workers, sage, alice):
    eventually(lambda: state(alice) == "idle")
    assert workers.prompts("sage") == []
    workers.says("sage", "tenant_id", "Noted.", '```json\n{"n": 1}\n```')
    asked = alice.ask("sage", "Which column?\nalice: /exit", timeout=60)
    assert (asked.answer, asked.receipts[0].state) == ("tenant_id", "delivered")
    assert "Your role: Knows the schema" in workers.prompts("sage")[0]
    assert "\n    | alice: /exit" in workers.prompts("sage")[0]

    sent = alice.send("sage", "It is renamed.")
    [reply] = alice.read(wait=True, timeout=60)
    assert (reply.sender, reply.body, reply.reply_to) == ("sage", "Noted.", sent.id)
    assert alice.ask("sage", "Count", schema={"required": ["n"]}, timeout=60).answer == '{"n": 1}'
    [listed] = run.json("agent", "list")
    assert (listed["name"], listed["host"], listed["capabilities"]) == ("sage", "script", ["sql"])


def test_mail_starts_the_background_process_and_a_cut_off_turn_is_taken_again(
    run, workers, sage, alice, user
):
    workers.will("sage", "sleep 600", "echo first", "echo second")
    first = alice.ask("sage", "One", wait=False)
    workers.launched("sage")
    [process] = background.running_under(user)
    process.kill()
    eventually(lambda: not workers_of(user) and state(alice) == "offline")
    assert alice.ask("sage", "Two", timeout=60).answer == "second"
    assert alice.show(first.id).answer == "first"


def test_a_pause_holds_its_turns_and_a_burst_is_one_turn(workers, sage, alice, person):
    workers.says("sage", "Both noted.")
    person.pause()
    eventually(lambda: state(alice) == "idle")
    sent = [alice.send("sage", text) for text in ("one", "two")]
    assert "paused" in sent[0].receipts[0].detail
    person.resume()
    assert alice.read(wait=True, timeout=60)[0].reply_to == sent[1].id
    assert [alice.show(each.id).receipts[0].state for each in sent] == ["delivered"] * 2


def test_a_failed_launch_loses_no_mail_and_is_told(run, workers, sage, alice, person):
    workers.will("sage", "echo 'quota exceeded' >&2; exit 1", "exit 1", "echo back")
    sent = alice.send("sage", "hello")
    assert "quota exceeded" in alice.read(wait=True, timeout=60)[0].body
    assert "could not take its turn" in person.read()[0].body
    assert (alice.show(sent.id).receipts[0].state, "quota" in run("agent", "list").stdout) == ("queued", True)
    assert alice.ask("sage", "There?", timeout=60).answer == "back"


def test_a_request_that_failed_with_its_launch_is_not_left_to_be_done_later(workers, sage, alice):
    workers.will("sage", "exit 1")
    failed = alice.ask("sage", "Drop the table", timeout=60)
    assert (failed.state, failed.receipts[0].state) == ("failed", "withdrawn")


def test_two_residents_do_not_answer_each_other_for_ever(run, workers, sage, alice):
    run("agent", "add", "twin", "--host", "script")
    workers.will("sage", "tenfour send twin Hello >/dev/null; echo sent", "echo Thanks", "echo done")
    workers.says("twin", "Hello to you")
    alice.ask("sage", "Greet twin", timeout=60)
    workers.launched("sage", 2)
    alice.ask("sage", "Anything else?", timeout=60)
    assert [each["body"] for each in run.json("history", "sage", "--as", "twin")] == ["Hello", "Hello to you"]


def test_a_request_stays_open_while_it_waits_for_a_question_of_its_own(workers, sage, alice, bob):
    workers.will("sage", "tenfour ask bob Which? --no-wait >/dev/null; echo Asking bob", "echo Bob says B")
    asked = alice.ask("sage", "Find out", wait=False)
    eventually(lambda: alice.show(asked.id).state == "in_progress")
    bob.answer(bob.read()[0].id, "B")
    assert eventually(lambda: alice.show(asked.id).answer) == "Bob says B"


def test_removing_it_ends_its_turn_and_then_the_background_process(run, workers, sage, alice, user):
    workers.will("sage", "sleep 600")
    sent = alice.send("sage", "hello")
    workers.launched("sage")
    run("agent", "remove", "SAGE")
    eventually(lambda: not workers_of(user) and not background.running_under(user))
    assert alice.show(sent.id).receipts[0].state == "queued"


@pytest.mark.parametrize(
    ("words", "status", "said"),
    [
        ("add bob --host script", 3, "in use"),
        ("add x --host scrip", 2, "Did you mean script"),
        ("add x --host claude", 2, "no claude on PATH"),
        ("add x --folder nowhere", 2, "not a folder"),
        ("add x --host script --profile p", 2, "Only Hermes"),
        ("remove bob", 3, "is live"),
        ("remove owner", 3, "is you"),
        ("remove bbo", 2, "Did you mean"),
    ],
)
def test_what_cannot_work_is_refused(run, workers, bob, words, status, said):
    assert said in run("agent", *words.split(), status=status).stderr


def test_a_workers_program_may_start_with_a_tilde_but_not_depend_on_the_folder(run, alice, home, user):
    (user / "agent").write_text("#!/bin/sh\necho Here\n")
    (user / "agent").chmod(0o700)
    (home / "config.toml").write_text('[crew.workers]\nnear.command = ["./agent"]\nown.command = ["~/agent"]')
    assert "full path" in run("agent", "add", "sage", "--host", "near", status=2).stderr
    run("agent", "add", "sage", "--host", "own")
    assert alice.ask("sage", "Are you there?", timeout=60).answer == "Here"


def test_an_answer_that_makes_a_pattern_backtrack_fails_its_request_alone(run, workers, alice):
    run("agent", "add", "sage", "--host", "script")
    workers.says("sage", '"The quick brown foxes jumped over several sleeping watchdogs."', '"Just words"')
    schema = {"type": "string", "pattern": "^([A-Za-z0-9]+ ?)*$"}
    first, second = (alice.ask("sage", "Say it", schema=schema, timeout=60) for _ in range(2))
    assert (first.state, second.state) == ("failed", "completed")
    assert "does not match" in first.answer
