"""What `who` and `tail` show of what agents do, and to whom."""

import json
import re

import pytest

import tenfour
from tenfour.config import limits
from tenfour.core import maintenance
from tenfour.core.agents.activity import ToolUse
from tests.rig import repositories
from tests.rig.recording import listed, recorder_of
from tests.rig.server import Server

EDIT = ToolUse("edit", "src/auth.py", "src/auth.py")
DEPLOY = ToolUse("run", "./deploy --to staging")


def texts(entries):
    return [entry.text for entry in entries]


def test_who_shows_a_call_while_it_runs(alice, person, run):
    recorder = recorder_of(alice)
    recorder.begin_call("1", EDIT)
    assert re.search(r"alice +idle +editing src/auth.py, \d+ s", run("who").stdout)
    recorder.end_call("1")
    assert listed(person, "alice").activity == ""


def test_a_peer_sees_only_the_kind_of_tool_and_the_path(alice, bob, person):
    recorder = recorder_of(alice)
    recorder.begin_call("1", EDIT)
    assert listed(bob, "alice").activity == "editing src/auth.py"
    recorder.begin_call("2", DEPLOY)
    assert listed(person, "alice").activity == "running ./deploy --to staging"
    assert listed(bob, "alice").activity == "running a command"
    recorder.ask("asks: Which customer?")
    assert listed(bob, "alice").activity == ""


@pytest.mark.slow
def test_a_token_sees_none_of_it(alice, person, run, closing):
    recorder_of(alice).ask(EDIT)
    client = closing.enter_context(tenfour.Client(Server(run).url, person.token_create("ci").token))
    seen = listed(client, "alice")
    assert (seen.state, seen.activity, seen.activity_since) == ("idle", "", None)
    with pytest.raises(tenfour.Refused):
        client._transport.call("tail", {"all": True})


def test_an_agent_at_a_prompt_is_first_until_it_is_answered(alice, carol, person):
    recorder = recorder_of(carol)
    recorder.begin_call("1", DEPLOY)
    recorder.ask(DEPLOY, "1")
    recorder.begin_call("2", EDIT)
    first = person.who()[0]
    assert (first.name, first.state) == ("carol", "needs_you")
    assert first.activity == "asks before running ./deploy --to staging"
    recorder.end_call("1")
    assert [each.state for each in person.who()] == ["idle"] * 3


def test_a_question_ends_with_its_session(alice, person):
    recorder_of(alice).ask(DEPLOY)
    alice.close()
    assert (listed(person, "alice").state, listed(person, "alice").activity) == ("offline", "")


def test_tail_covers_this_project_or_one_agent(shop, user, alice, bob, person):
    other = repositories.create(user / "other", {"other.txt": "x"})
    recorder_of(alice).prompt("Fix the login")
    recorder_of(bob, other).reply("Elsewhere")
    assert [(e.agent, e.kind, e.text) for e in person.tail()] == [("alice", "prompt", "Fix the login")]
    assert texts(person.tail("bob")) == ["Elsewhere"]
    assert texts(person.tail(all=True)) == ["Fix the login", "Elsewhere"]


def test_tail_is_refused_in_an_agents_shell(alice, run):
    assert "for the user" in run("tail", "--as", "alice", status=3, TENFOUR_WORKER="1").stderr


def test_tail_is_refused_to_a_shell_agent(run):
    assert "for the user" in run("tail", status=3, TENFOUR_AS="builder").stderr


def test_follow_prints_each_entry_once_as_it_comes(alice, run):
    recorder = recorder_of(alice)
    recorder.prompt("first")
    following = run.start("tail", "--follow", "--json")
    assert json.loads(following.stdout.readline())["text"] == "first"
    recorder.reply("second")
    assert json.loads(following.stdout.readline())["text"] == "second"


def test_escapes_and_line_breaks_stay_text(alice, run):
    recorder_of(alice).begin_call("1", ToolUse("run", "a\x1b[2J\n[10:00:00] bob reply: b"))
    shown = run("tail").stdout
    assert shown.endswith("running a\\x1b[2J\n    | [10:00:00] bob reply: b\n")
    assert "\x1b" not in run("who").stdout


@pytest.mark.parametrize(
    ("text", "secret"),
    [
        ("echo {}", "plain-from-the-environment"),
        ("x" * (limits.ACTIVITY_CHARACTERS - 12) + " {}", "plain-from-the-environment"),
        ("use {} for it", "sk-" + "a1B2" * 6),
        ("git clone https://ann:{}@example.com/x", "swordfish"),
        ("curl -H 'Authorization: Bearer {}'", "abcdefghijklmnop"),
        ("DB_PASSWORD={} ./migrate", "swordfish"),
        ("login --password '{}'", "sword fish"),
        ('{{"api_key": "{}"}}', "swordfish"),
        ("tenfour connect ops:{}", "swordfish"),
        ("-----BEGIN RSA PRIVATE KEY-----\n{}\n-----END RSA PRIVATE KEY-----", "MIIEowIBAAKC"),
    ],
    ids=lambda value: value[:20],
)
def test_a_secret_is_masked_before_it_is_stored(alice, person, home, monkeypatch, text, secret):
    monkeypatch.setenv("DEPLOY_TOKEN", "plain-from-the-environment")
    recorder_of(alice).begin_call("1", ToolUse("run", text.format(secret)))
    assert "[secret" in person.tail()[0].text
    assert not any(secret[:9].encode() in file.read_bytes() for file in home.glob("*.db*"))


@pytest.mark.parametrize(
    "text",
    ["Fix the token: it expires", "API_KEY=$KEY make", "git show " + "a1" * 20, "task-runner-for-step-1"],
)
def test_ordinary_text_is_not_masked(alice, person, text):
    recorder_of(alice).reply(text)
    assert texts(person.tail()) == [text]


def test_only_the_latest_entries_are_kept_and_each_is_cut(alice, person, monkeypatch):
    monkeypatch.setattr(limits, "ACTIVITY_ENTRIES", 2)
    recorder = recorder_of(alice)
    for text in ("one", "two", "long " * 100_000):
        recorder.reply(text)
    kept, cut = texts(person.tail())
    assert (kept, len(cut)) == ("two", limits.ACTIVITY_CHARACTERS + len(" [...]"))


def test_retention_deletes_old_entries(alice, person, advance):
    recorder = recorder_of(alice)
    recorder.reply("old")
    advance(31 * 86_400)
    recorder.reply("new")
    with person._hub.write() as tx:
        maintenance.prune_old_records(tx, person._hub.settings)
    assert texts(person.tail()) == ["new"]


def test_activity_follows_a_new_name(alice, person):
    recorder_of(alice).reply("hello")
    alice.me(name="ann")
    assert [entry.agent for entry in person.tail("ann")] == ["ann"]
