"""One plain case of each kind of fault that fuzzing has found."""

import asyncio
import io
import json

import psutil
import pytest

from tenfour import Invalid
from tenfour.config.settings import Settings
from tenfour.crews import checks
from tenfour.crews.packages import project_packages
from tenfour.flows.definition import documents
from tenfour.git import remote_files
from tenfour.guards.effects import FileWrite
from tenfour.guards.observing import authors
from tenfour.guards.parsers import bash
from tenfour.hosts import registry
from tenfour.hosts.codex.hooks import OPEN_QUESTION, CodexHookHandler
from tenfour.hosts.setup.json_yaml_editor import JsonYamlEditor
from tenfour.links.p2p import tickets
from tenfour.links.p2p.peer_addresses import PeerAddress
from tenfour.workers.acp_turn import AgentPipes
from tenfour.workers.launching import HostConversation, LaunchRequest, Worker


@pytest.mark.parametrize(
    "text", [r'a: "\UFFFFFFFF"', r'a: "\U7FFFFFFF"', f"%YAML 1.{'1' * 5000}\n---\na"], ids=len
)
def test_yaml_that_trips_its_parser_is_refused_like_any_other(user, text):
    (file := user / "flow.yaml").write_text(text)
    with pytest.raises(Invalid, match="this is not YAML"):
        documents.read(file)


def test_a_setting_too_large_for_a_float_is_refused(user):
    (user / "config.toml").write_text(f"[retention]\ndays = {'9' * 400}")
    with pytest.raises(Invalid, match="from 1 to a billion"):
        Settings(user, user)


@pytest.mark.parametrize(
    ("channel", "relay", "address"),
    [("\ud800", None, "127.0.0.1:1"), ("ops", "\ud800", "127.0.0.1:1"), ("ops", None, "127.0.0.1:\u0663")],
    ids=["channel", "relay", "address"],
)
def test_a_ticket_holds_no_text_that_cannot_be_stored_or_dialled(channel, relay, address):
    ticket = tickets.Ticket(channel, "secret", None, [], PeerAddress("ab" * 32, relay, (address,)))
    with pytest.raises(Invalid, match="mistyped"):
        tickets.parse(str(ticket))


@pytest.mark.slow
def test_a_command_cannot_stall_the_guard_with_ever_deeper_folders(user):
    *_, limit = bash.effects("cd a; rm ..;" * 1_000, str(user), str(user))
    assert "steps to check" in limit.reason


def test_no_character_crashes_the_shell_parser_and_each_keeps_its_spelling():
    found = bash.effects("tee {\U0010ffff,é}\u2003中", "/work", "/home")
    assert found == [FileWrite("/work/\U0010ffff\u2003中"), FileWrite("/work/é\u2003中")]


def outcome_of(host, *events):
    request = LaunchRequest(Worker("worker", host, ["never-run"], []), "work", HostConversation())
    turn = registry.headless_turn(request.worker)(request)
    for event in events:
        turn.on_line(json.dumps(event))
    turn.finish(0, "")
    return turn.outcome


RESULT = {
    "type": "result",
    "session_id": "s",
    "result": "done",
    "is_error": False,
    "usage": {"output_tokens": 1},
}


def test_half_a_character_in_a_workers_answer_is_replaced():
    assert outcome_of("claude", RESULT | {"result": "\U0001f600 \ud83d"}).result == "\U0001f600 ?"


def test_half_a_character_in_an_acp_message_is_replaced():
    pipes = AgentPipes(io.BytesIO(), io.BytesIO(rb'{"jsonrpc": "2.0", "path": "a\ud83d"}'), lambda _: None)
    assert asyncio.run(pipes.receive())["path"] == "a?"


def test_a_result_that_is_no_text_is_a_failure():
    outcome = outcome_of("claude", RESULT | {"result": ["done"]})
    assert (outcome.result, outcome.error) == ("", "worker failed: It ended without a result.")


def test_a_conversation_that_is_no_text_is_passed_over():
    assert outcome_of("claude", RESULT, RESULT | {"session_id": 1}).conversation == "s"


@pytest.mark.parametrize("amount", [-1, float("nan"), float("inf"), 10**400], ids=lambda each: str(each)[:5])
def test_what_is_no_amount_does_not_count_as_spent(amount):
    outcome = outcome_of("claude", RESULT | {"usage": {"output_tokens": amount}, "total_cost_usd": amount})
    assert outcome.spent == {"input": 0, "output": 0, "cost": 0}


def test_a_workspace_that_no_folder_could_match_is_passed_over(user):
    (user / "package.json").write_text(json.dumps({"workspaces": ["a" * 300]}))
    assert project_packages.missing_workspace_links(str(user)) == []


def test_an_empty_ref_after_a_folder_is_no_ref(user):
    assert remote_files.split_location("./@", user) == (str(user.resolve()), None)


def test_a_null_byte_in_the_output_of_a_check_names_no_program(user):
    result = checks.CheckResult("make", 127, "tenfour-check: ./a\0/b: command not found")
    assert checks.environment_fault(result, checks.PlannedWork(str(user), ["src/"], "")) is None


def test_settings_that_hold_themselves_are_refused_like_any_that_cannot_be_edited():
    with pytest.raises(ValueError, match="cannot safely be added to"):
        JsonYamlEditor("a: &a [*a]\n", is_json=False).append(["hooks"], "ours")


def test_a_codex_question_that_is_not_json_still_waits_for_the_user(user, person, closing):
    handler = CodexHookHandler(registry.load("codex"), psutil.Process())
    handler.start()
    closing.callback(handler.manager.close)
    event = {"session_id": "s", "cwd": str(user), "tool_use_id": "c", "tool_name": OPEN_QUESTION}
    for hook in ("PreToolUse", "Stop"):
        handler.on_hook(event | {"hook_event_name": hook, "tool_input": "{which"})
    assert [each.state for each in person.who() if each.host == "codex"] == ["needs_you"]


@pytest.mark.parametrize(("command", "is_stopped"), [("rm src/db.py", True), ("cat src/db.py", False)])
def test_a_command_whose_folder_could_not_exist_is_still_guarded(shop, plugin, alice, command, is_stopped):
    alice.reserve("src")
    reason = plugin().open("backend").attempt("terminal", command=command, workdir="~\0")
    assert ("alice reserved" in (reason or "")) is is_stopped


def test_the_search_for_a_moved_folder_ends_at_the_top_of_the_file_system():
    assert authors._move_time("/", "//") == 0
