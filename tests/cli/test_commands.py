import json
import re
import signal

import pytest

from tenfour.cli.command_table import all_commands
from tests.rig.needs import need_linux, need_no_wine, need_posix
from tests.rig.waiting import eventually


def test_a_sent_message_is_queued_and_read_as_json(run, bob):
    sent = run.json("--as", "alice", "send", "bob", "hello")
    assert [(receipt["to"], receipt["state"]) for receipt in sent["receipts"]] == [("bob", "queued")]
    [message] = json.loads(run("--json", "read", "--peek", "--as", "bob").stdout)
    expected = {
        "id": sent["id"],
        "kind": "message",
        "from": "alice",
        "to": "bob",
        "reply_to": None,
        "repeat": False,
    }
    assert message.items() >= expected.items()
    assert len(bob.read()) == 1


def test_a_message_is_printed_once_and_is_then_delivered(run, alice, bob):
    sent = alice.send("bob", "hello")
    assert re.match(r"\[\d\d:\d\d:\d\d\] alice: hello\n", run("--as", "bob", "read").stdout)
    assert run("--as", "bob", "read").stdout == ""
    assert "bob: delivered" in run("--as", "alice", "show", sent.id).stdout


def test_a_wait_for_mail_that_times_out_prints_an_empty_list(run, bob):
    assert run.json("--as", "bob", "read", "--wait", "--timeout", "0.1") == []


def test_json_returns_a_body_exactly_and_text_escapes_it(run, bob):
    body = "a\x1b[2J\r\n[12:00:00] owner: ü\0\n"
    run("send", "bob", input=b"\xef\xbb\xbf" + body.encode())
    assert run.json("--as", "bob", "read", "--peek")[0]["body"] == body
    assert "a\\x1b[2J\n    | [12:00:00] owner: ü\\x00\n" in run("--as", "bob", "read").stdout


def test_flags_may_stand_between_arguments_and_text_may_look_like_one(run, bob):
    run("send", "bob", "--ttl", "1h", "first")
    run("send", "bob", "--", "--json")
    run("send", "bob", "- a list item")
    assert [message.body for message in bob.read()] == ["first", "--json", "- a list item"]


@pytest.mark.parametrize(
    ("words", "input", "advice"),
    [
        (["send", "bob"], b"", "empty"),
        (["send", "bob"], b"x" * (2 << 20), "1 MiB"),
        (["send", "bob"], b"caf\xe9", "UTF-8"),
        (["send", "bob", "caf\udce9"], b"", "UTF-8"),
        (["send", "bobb", "hi"], b"", "Did you mean bob"),
        (["send", "bob", "hi", "--ttl", "soon"], b"", "not a duration"),
        (["send", "bob", "hi", "there"], b"", "quotes"),
        (["send"], b"", "tenfour send --help"),
        (["sned"], b"", "Did you mean send"),
        (["--as", "a b", "who"], b"", "not a valid name"),
        (["ask", "bob", "hi", "--schema", "missing.json"], b"", "missing.json"),
        (["history", "--limit", "-1"], b"", "from 0 up"),
        (["show", "\x1b[2J"], b"", "no message"),
    ],
    ids=range(13),
)
def test_bad_input_exits_2_with_advice(run, bob, words, input, advice):
    plain = run(*words, input=input, status=2)
    assert (plain.stdout, advice in plain.stderr, "\x1b" in plain.stderr) == ("", True, False)
    assert advice in run.json(*words, input=input, status=2)["error"]["message"]
    assert bob.read() == []


def test_send_exits_3_only_when_nobody_will_get_it(run, bob, carol):
    bob.join("ops"), carol.join("ops")
    bob.me(policy="refuse")
    run("send", "ops", "hello")
    carol.close()
    failed = run.json("send", "ops", "hello", "--now", status=3)
    assert failed["error"]["code"] == "refused"
    assert [receipt["state"] for receipt in failed["receipts"]] == ["refused", "unreachable"]


@pytest.mark.parametrize(("state", "status"), [("completed", 0), ("failed", 1), ("refused", 3)])
def test_ask_exits_by_how_the_request_ended(run, bob, state, status):
    asking = run.start("--as", "alice", "ask", "bob", "ready?", "--json")
    [request] = bob.read(wait=True, timeout=60)
    assert run.json("--as", "bob", "answer", request.id, "words", "--state", state)["state"] == state
    assert (
        json.load(asking.stdout).items()
        >= {"id": request.id, "state": state, "answer": "words", "notes": []}.items()
    )
    assert asking.wait() == status
    assert run.json("--as", "alice", "read") == []


def test_ask_exits_4_when_time_runs_out(run, bob):
    late = run.json("ask", "bob", "ready?", "--timeout", "0.1", status=4)
    assert (late["error"]["code"], late["state"]) == ("timed_out", "queued")


def test_ask_exits_4_when_the_request_expires(run, bob):
    assert run.json("ask", "bob", "ready?", "--deadline", "0.1", status=4)["state"] == "expired"


def test_a_schema_file_may_have_a_byte_order_mark_and_an_answer_may_be_piped(run, bob, user):
    (user / "schema.json").write_bytes(b'\xef\xbb\xbf{\r\n"type": "integer"\r\n}\r\n')
    asked = run.json("ask", "bob", "how many?", "--schema", "schema.json", "--no-wait")
    run("--as", "bob", "answer", asked["id"], "three", status=2)
    assert run.json("--as", "bob", "answer", asked["id"], input=b"3\n")["state"] == "completed"


def test_mail_that_could_not_be_printed_stays_unread(run, alice, bob):
    need_linux("/dev/full")
    alice.send("bob", "hello")
    with open("/dev/full", "w") as full:
        assert run.start("--as", "bob", "read", stdout=full).wait() == 1
    assert [(message.body, message.repeat) for message in bob.read()] == [("hello", True)]


def test_a_waiting_command_is_present_and_ctrl_c_ends_it_quietly(run, alice):
    need_posix("a way to send Ctrl-C to one process")
    waiting = run.start("--as", "bob", "read", "--wait")
    eventually(lambda: ("bob", "idle") in [(agent.name, agent.state) for agent in alice.who()])
    waiting.send_signal(signal.SIGINT)
    assert waiting.wait() == 130


def test_watch_streams_a_json_document_a_line(run, alice, bob):
    watching = run.start("--as", "bob", "watch", "--json")
    for body in ("one", "two"):
        alice.send("bob", body)
        assert json.loads(watching.stdout.readline())["body"] == body


def test_watch_exec_passes_text_by_environment_and_never_runs_it(run, alice, bob, user):
    need_no_wine("sh")
    body = "$(touch pwned) `touch pwned`; touch pwned '\""
    alice.send("bob", body)
    run.start("--as", "bob", "watch", "--exec", 'tenfour send "$TENFOUR_FROM" "got $TENFOUR_BODY"')
    assert [(m.sender, m.body) for m in alice.read(wait=True, timeout=60)] == [("bob", f"got {body}")]
    assert not (user / "pwned").exists()


def test_watch_exec_gets_a_huge_body_on_its_input_and_a_failure_keeps_the_mail(run, alice, bob):
    need_no_wine("sh")
    alice.send("bob", "x" * 500_000)
    failed = run("--as", "bob", "watch", "--exec", 'echo "$TENFOUR_BODY_CUT"; wc -c; exit 7', status=1)
    assert failed.stdout.split() == ["1", "500000"]
    assert "stays unread" in failed.stderr
    assert len(bob.read()) == 1


def test_the_feed_is_followed_by_kind(run, alice, bob):
    alice.send("bob", "SECRET")
    following = run.start("feed", "--follow", "--kind", "message", "--json")
    assert json.loads(following.stdout.readline())["action"] == "wrote to bob"
    bob.read()
    bob.send("alice", "SECRET")
    assert json.loads(following.stdout.readline())["agent"] == "bob"


def test_the_feed_is_filtered_by_agent(run, alice, bob):
    alice.send("bob", "hello")
    bob.send("alice", "hello")
    assert {event["agent"] for event in run.json("feed", "--agent", "Alice")} == {"alice"}


def test_the_feed_and_the_status_hold_no_message_text(run, alice, bob):
    alice.send("bob", "SECRET")
    bob.read()
    bob.send("alice", "SECRET")
    assert "SECRET" not in run("feed").stdout + run("status").stdout


def test_status_counts_without_content(run, alice, bob):
    alice.send("bob", "one"), alice.send("bob", "two")
    bob.read(limit=1)
    status = run.json("--as", "bob", "status")
    assert (status["unread"], status["counts"]["receipts"]) == (1, {"delivered": 1, "queued": 1})
    assert list(status["latency_ms"]) == ["median", "p95", "max"]


def test_help_describes_the_everyday_commands_and_then_names_each_other_once(run):
    _, everyday, more, *_ = run("--help").stdout.split("\n\n")[1:]
    described = [line.split()[0] for line in everyday.splitlines()[1:]]
    named = [name for line in more.splitlines()[1:] for name in line.replace(",", "").split()[1:]]
    assert described[:4] == ["setup", "who", "me", "send"]
    assert sorted(described + named) == sorted({name.split()[0] for name in all_commands()})


def test_with_no_arguments_it_says_where_to_begin(run):
    assert "tenfour demo" in run(status=2).stdout.splitlines()[-1]


def test_the_advice_for_a_wrong_id_leads_to_a_claimed_task(shop, run):
    task = run.json("task", "add", "Add refunds")
    run("--as", "backend", "task", "claim")
    assert "`tenfour task list`" in run("--as", "backend", "answer", "ID", "Done", status=2).stderr
    assert task["id"] in run("--as", "backend", "task", "list").stdout


def test_a_groups_help_lists_its_commands(run):
    assert "\n  retry " in run("crew", "--help").stdout


def test_every_command_and_parameter_has_help():
    for command in all_commands().values():
        assert all(parameter.help for parameter in command.parameters.values()), command.name


def test_an_option_that_is_on_by_default_is_turned_off_with_no(run):
    assert "--no-wait" in run("ask", "--help").stdout


def test_a_reserved_folder_is_shown_with_one_slash_in_the_home_and_outside_it(run, tmp_path):
    shown = run("reserve", "db/", f"{tmp_path}/elsewhere/").stdout.split()
    assert {"~/db/", f"{tmp_path.as_posix()}/elsewhere/"} <= set(shown)


def test_what_watchs_command_prints_is_no_part_of_the_json(run, alice, bob):
    need_no_wine("sh")
    alice.send("bob", "hello")
    failed = run.json("--as", "bob", "watch", "--exec", "echo noise; exit 7", status=1)
    assert "exited with 7" in failed["error"]["message"]
