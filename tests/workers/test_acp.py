"""ACP workers: what the plan permits, who may permit more, and agents that misbehave."""

import json
import sys
from concurrent.futures import ThreadPoolExecutor

import pytest

import tenfour
from tenfour.api import needs
from tenfour.config.settings import parse_workers
from tenfour.workers.acp_permissions import AcpCall, is_in_plan
from tenfour.workers.launching import Permissions
from tests.crews.helpers import task, workers_of
from tests.rig import acp_agent
from tests.rig.waiting import eventually

slow = pytest.mark.slow
REMOVE = "ask(kind='execute', title='Tidy', rawInput={'command': 'rm -r docs'})"


@pytest.fixture
def will(user, home, shop):
    """Makes `goose` an ACP agent with a script for each launch. Gives the folder of its prompts."""

    def will(*scripts, settings=""):
        (folder := user / "launches").mkdir()
        for number, script in enumerate(scripts):
            (folder / f"{number}.py").write_text(script)
        home.mkdir(0o700, exist_ok=True)
        command = json.dumps([sys.executable, "-I", acp_agent.__file__, str(folder)])
        (home / "config.toml").write_text(f"{settings}\n[crew.workers.goose]\nacp = {command}\n")
        return folder

    return will


@pytest.fixture
def plan(user):
    def plan(budget=None, **keys):
        document = {"name": "test", "version": "1.0.0", "steps": [task("a", agent="goose", **keys)]}
        (user / "plan.json").write_text(json.dumps(document | ({"budget": budget} if budget else {})))
        return str(user / "plan.json")

    return plan


@pytest.fixture
def start(plan, connect, closing):
    """Starts a run of one task, and gives its future."""

    def start(**keys):
        threads = closing.enter_context(ThreadPoolExecutor())
        return threads.submit(connect().run, plan(**keys), fail_on="never")

    return start


def question(person):
    [need] = eventually(lambda: [each for each in needs.list_needs(person._hub) if each.kind == "permission"])
    return person.show(need.key.removeprefix("permission:"))


@pytest.mark.parametrize(
    ("call", "is_covered"),
    [
        (AcpCall("edit", paths=["src/new.py"]), True),
        (AcpCall("edit", paths=["a", "../a"]), False),
        (AcpCall("edit", paths=["~/a"]), False),
        (AcpCall("edit", paths=[".git/hooks/pre-commit"]), False),
        (AcpCall("edit", paths=[".gemini/settings.json"]), False),
        (AcpCall("read", paths=[".gemini/settings.json"]), True),
        (AcpCall("edit", paths=["a"], arguments={"file_path": "../a"}), False),
        (AcpCall("edit", paths=["a"], arguments={"file_path": "a", "cwd": "."}), True),
        (AcpCall("edit", paths=["../worktree-2/a"]), False),
        (AcpCall("delete", paths=["."]), False),
        (AcpCall("edit"), False),
        (AcpCall("fetch", paths=["a"]), False),
        (AcpCall("execute", arguments={"command": "pytest -q"}), True),
        (AcpCall("execute", arguments={"command": ["pytest", "-q"]}), True),
        (AcpCall("execute", arguments={"command": "pytest -q; rm a"}), False),
        (AcpCall("execute", arguments={"command": "pytest -q", "cwd": ".."}), False),
        (AcpCall("execute", arguments={"command": "pytest -q", "dir_path": ".."}), False),
        (AcpCall("execute", arguments={"command": "pytest -q", "env": {"PATH": "/tmp"}}), False),
        (AcpCall("execute", title="pytest -q"), False),
    ],
)
def test_a_plan_covers_only_its_worktree_and_its_check(call, is_covered, tmp_path):
    folder = str(tmp_path / "worktree")
    assert is_in_plan(call, Permissions(edits=True, command="pytest -q"), folder) == is_covered
    assert not is_in_plan(call, Permissions(), folder)


def test_a_link_out_of_the_worktree_is_not_covered(shop, user):
    (shop / "link").symlink_to(user)
    assert not is_in_plan(AcpCall("edit", paths=["link/a"]), Permissions(edits=True), str(shop))


@pytest.mark.parametrize("table", [{"acp": []}, {"acp": "goose acp"}, {"acp": ["goose"], "host": "pi"}])
def test_a_faulty_setting_is_explained(table):
    with pytest.raises(tenfour.Invalid, match="acp"):
        parse_workers({"goose": table})


@slow
def test_only_the_user_gives_permission(will, start, person, alice):
    will(f"say(' '.join({REMOVE} for _ in range(3)))")
    outcome = start()
    asked = question(person)
    assert asked.body.startswith("Allow running rm -r docs\n")
    assert [each.kind for each in needs.list_needs(person._hub)] == ["permission"]
    assert (person.who()[0].name, person.who()[0].state) == (asked.sender, "needs_you")
    with pytest.raises(tenfour.NotFound):
        alice.answer(asked.id, "true")
    person.reassign(asked.id, "alice")
    alice.answer(asked.id, "true")
    person.answer(question(person).id, "false")
    person.answer(question(person).id, "true")
    assert outcome.result(60).output == "reject_once reject_once allow_once"


@slow
def test_a_question_ends_with_its_worker(will, start, person):
    will(REMOVE)
    outcome = start()
    asked = question(person)
    person.interrupt(asked.sender)
    outcome.result(60)
    assert person.show(asked.id).state == "cancelled"
    assert asked.id not in [each.id for each in person.read()]


@slow
@pytest.mark.parametrize(
    ("script", "reason"),
    [
        ("say('half'); sys.exit('out of memory')", "goose exited with status 1: out of memory"),
        ("print('Bye'); sys.exit()", "it ended before its turn did. Its last line is not ACP: 'Bye'"),
        ("print('{\"jsonrpc\": ', flush=True); hang()", "goose failed: it sent broken JSON"),
        ("while True: print('y')", "lines that are not ACP, ending with 'y'"),
        ("result['stopReason'] = 5", "it sent a PromptResponse that does not fit ACP"),
        ("say('half'); result['stopReason'] = 'max_tokens'", "its model reached its limit of tokens"),
        ("send(id=request['id'], error={'code': -32000, 'message': 'No'})", "Fix its key or its quota"),
    ],
)
def test_an_agent_that_misbehaves_ends_its_attempt(will, start, user, script, reason):
    will(script)
    assert reason in start(attempts=1).result(60).steps[0].reason
    assert workers_of(user) == []


@slow
def test_an_agent_that_hangs_ends_its_attempt(will, start, user):
    will("hang()", settings='[crew]\nhung_after = "1s"')
    assert "goose failed: It hung" in start(attempts=1).result(60).steps[0].reason
    assert workers_of(user) == []


@slow
def test_an_agent_that_cannot_resume_gets_the_whole_task_again(will, start):
    prompts = will("print('A banner'); say('bad')", "say('go'); say('od')")
    assert start(check="grep good").result(60).output == "good"
    assert "Do a" in (prompts / "1.prompt").read_text()


@slow
def test_a_budget_counts_what_is_reported_and_names_the_rest(will, plan, run):
    will("update('usage_update', used=1, size=9, cost={'amount': 0.25, 'currency': 'USD'}); say('done')")
    file = plan(budget={"tokens": 100, "cost": 5})
    refused = run.json("crew", "work", file, status=3)
    assert "tokens and cost of goose only if it reports them" in refused["plan"]
    done = run("crew", "work", file, "--approve", refused["approve"])
    assert "goose did not report its tokens, so the budget cannot count that" in done.stderr
    assert run.json("crew", "status")["spent"]["cost"] == 0.25


@slow
def test_a_resident_that_crashes_keeps_its_mail_and_then_asks_the_user(will, run, alice, person):
    prompts = will("sys.exit(3)", f"say({REMOVE})")
    run("agent", "add", "sage", "--host", "goose")
    sent = alice.send("sage", "Tidy up")
    assert "goose exited with status 3" in alice.read(wait=True)[0].body
    assert alice.show(sent.id).receipts[0].state == "queued"
    alice.send("sage", "Please")
    person.answer(question(person).id, "true")
    assert alice.read(wait=True)[0].body == "allow_once"
    assert "Tidy up" in (prompts / "1.prompt").read_text()
    assert run.json("agent", "list")[0]["unread"] == 0
