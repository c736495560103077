"""Steps get exact data. Records, exports, models and agents get masks."""

import base64
import json
from pathlib import Path

import pytest

import tenfour
from tests.rig.server import Server
from tests.rig.web import Answer, openai_events

from ..helpers import echo, shell, states, step

pytestmark = pytest.mark.slow

NAME, VALUE = "POSTGRES_PASSWORD", "postgres"
MASK = f"[secret {NAME}]"
TEXT = f"image: {VALUE}:16 {base64.b64encode(VALUE.encode()).decode()} {MASK} [secret OTHER]"
STDOUT = "{{ steps.read.output.stdout }}"
READ = shell("read", "cat compose")
GATE = shell("gate", "test -e open", depends_on=["read"])
WRITE = step("write", "shell", {"run": "cat > copy", "stdin": STDOUT}, depends_on=["gate"])
TOKEN = "a-token-that-is-long-enough"


@pytest.fixture(autouse=True)
def secret(monkeypatch):
    monkeypatch.setenv(NAME, VALUE)
    Path("compose").write_text(TEXT)


@pytest.fixture
def stopped(person, flow):
    """A run that has read the text, and has yet to write it."""
    run_id = person.run(flow(READ, GATE, WRITE), fail_on="never").id
    Path("open").touch()
    return run_id


def exported(person, run_id):
    return Path(person.replay_export(run_id).file).read_text()


def fork_of_file(person, file, **options):
    with pytest.raises(tenfour.Refused) as asked:
        person.replay_fork(file)
    return person.replay_fork(file, approve=asked.value.details["approve"], **options)


@pytest.fixture(params=["resume", "fork", "file"])
def go_on(request, person, user, closing):
    def go_on(run_id):
        if request.param == "resume":
            return person.run(resume=run_id, fail_on="never")
        if request.param == "fork":
            return person.replay_fork(run_id, fail_on="never")
        other = closing.enter_context(tenfour.connect(home=user / "other"))
        return fork_of_file(other, person.replay_export(run_id).file, fail_on="never")

    return go_on


def test_a_step_gets_the_exact_output_of_another_and_the_record_has_masks(run, flow, home):
    Path("open").touch()
    done = run("run", flow(READ, GATE, WRITE), "--replay-dir", "kept", "--json", **{NAME: VALUE})
    assert Path("copy").read_text() == TEXT
    [file] = Path("kept").iterdir()
    assert f"image: {MASK}:16" in file.read_text()
    for content in [file.read_bytes(), done.stdout.encode(), *map(Path.read_bytes, home.glob("tenfour.db*"))]:
        assert VALUE.encode() not in content
    run("replay", "verify", file)


def test_the_data_is_exact_when_the_run_goes_on_later(stopped, go_on):
    assert go_on(stopped).state == "completed"
    assert Path("copy").read_text() == TEXT


@pytest.mark.parametrize("now", ["", "another-password"])
def test_a_variable_that_is_gone_or_has_changed_fails_the_step_that_needs_it(
    stopped, go_on, monkeypatch, now
):
    monkeypatch.setenv(NAME, now)
    ended = go_on(stopped)
    assert (states(ended)["gate"], states(ended)["write"]) == ("completed", "failed")
    assert f"Set {NAME} to the value that it had" in ended.reason
    assert not Path("copy").exists()


def test_a_run_that_lacked_the_variable_verifies_and_goes_on_with_it(person, stopped, monkeypatch):
    monkeypatch.delenv(NAME)
    assert person.run(resume=stopped, fail_on="never").state == "failed"
    person.replay_verify(stopped)
    monkeypatch.setenv(NAME, VALUE)
    person.run(resume=stopped)
    assert Path("copy").read_text() == TEXT


def test_only_the_part_that_was_masked_needs_the_variable(person, flow, monkeypatch, calls):
    file = flow(READ, GATE, echo("code", "{{ steps.read.output.code + 7 }}", depends_on=["gate"]))
    run_id = person.run(file, fail_on="never").id
    monkeypatch.delenv(NAME)
    Path("open").touch()
    assert person.run(resume=run_id).output == 7


def test_text_that_only_looks_like_a_mask_needs_no_variable(person, flow, go_on, monkeypatch):
    Path("compose").write_text(MASK)
    run_id = person.run(flow(READ, GATE, WRITE), fail_on="never").id
    monkeypatch.delenv(NAME)
    Path("open").touch()
    go_on(run_id)
    assert Path("copy").read_text() == MASK


def test_input_keys_numbers_items_and_called_flows_stay_exact(person, flow, go_on, monkeypatch, calls):
    monkeypatch.setenv("PIN_SECRET", "12345678")
    given = {VALUE: 12345678, "list": [f"a {VALUE}"]}
    flow(echo("a", "{{ input.v }}"), name="inner", input={"properties": {"v": {"maxProperties": 2}}})
    file = flow(
        step("each", "inner", {"v": "{{ item }}"}, for_each="{{ [input.x] }}"),
        shell("gate", "test -e open", depends_on=["each"]),
        echo("last", ["{{ steps.each.output[0] }}", "{{ input.x }}"], depends_on=["gate"]),
    )
    run_id = person.run(file, input={"x": given}, fail_on="never").id
    assert not any(each in exported(person, run_id) for each in (VALUE, "12345678"))
    Path("open").touch()
    assert go_on(run_id).state == "completed"
    assert calls == {str(given): 1, str([given, given]): 1}


def test_conditions_lists_and_schemas_see_exact_data(person, flow, calls):
    Path("compose").write_text(f"{VALUE} 16")
    words = {"properties": {"value": {"pattern": "^[a-z0-9]+$"}}}
    file = flow(
        READ | {"output": {"properties": {"stdout": {"maxLength": 11}}}},
        echo("short", 1, if_="{{ steps.read.output.stdout | length == 11 }}"),
        echo("words", "{{ item }}", for_each="{{ steps.read.output.stdout.split() }}", input=words),
        result="{{ steps.read.output.stdout | length }}",
    )
    done = person.run(file)
    assert (calls, done.output) == ({"1": 1, VALUE: 1, "16": 1}, 11)
    assert "Step short was not checked" in " ".join(person.replay_verify(done.id).warnings)
    assert set(states(person.replay_fork(done.id)).values()) == {"reused"}


def test_a_template_that_changes_a_secret_does_not_put_it_in_the_record(person, flow):
    Path("compose").write_text(VALUE)
    loud = "{{ steps.read.output.stdout | upper | reverse }}"
    done = person.run(flow(READ, step("write", "shell", {"run": "cat > copy", "stdin": loud}), result=loud))
    assert Path("copy").read_text() == "SERGTSOP"
    assert '"SERGTSOP' not in exported(person, done.id)
    assert done.warnings == [
        f"Masking changed the output of the run: it has a mask in place of the value of {NAME}."
    ]
    person.replay_verify(done.id)


def test_a_result_that_was_made_from_a_secret_is_exact_or_fails_after_a_resume(person, flow, calls):
    Path("compose").write_text(VALUE)
    flow(READ, name="inner", result="{{ steps.read.output.stdout[:6] }}")
    after = step("write", "shell", {"run": "cat > copy; false", "stdin": "{{ steps.a.output }}"})
    run_id = person.run(flow(step("a", "inner"), after), fail_on="never").id
    assert Path("copy").read_text() == "postgr"
    assert "postgr" not in exported(person, run_id)
    assert f"{NAME}, which its record cannot give back" in person.run(resume=run_id, fail_on="never").reason


def test_a_fork_reruns_a_step_whose_masked_input_is_replaced(person, flow, monkeypatch, calls):
    first = person.run(
        flow(echo("a", "{{ input.x }}"), echo("b", "{{ input.y }}")), input={"x": VALUE, "y": 1}
    )
    assert states(person.replay_fork(first.id, patch={"y": 2})) == {"a": "reused", "b": "completed"}
    monkeypatch.setenv(NAME, "another-password")
    with pytest.raises(tenfour.Invalid, match=f"Set {NAME} to"):
        person.replay_fork(first.id)
    assert states(person.replay_fork(first.id, patch={"x": "another-password"}))["a"] == "completed"
    assert calls["another-password"] == 1


def test_a_mask_in_a_record_of_the_first_release_is_never_passed_on(person, stopped):
    kept = json.loads(exported(person, stopped))
    for entry in kept["entries"]:
        entry["data"].pop("masks", None)
    Path("old.json").write_text(json.dumps(kept))
    person.replay_verify("old.json")
    reason = fork_of_file(person, "old.json", fail_on="never").reason
    assert (NAME in reason, "--at-step read" in reason, Path("copy").exists()) == (True, True, False)
    fork_of_file(person, "old.json", at_step="read")
    assert Path("copy").read_text() == TEXT


def test_a_file_cannot_have_a_variable_filled_in_that_its_author_does_not_know(person, stopped, monkeypatch):
    monkeypatch.setenv("MY_OWN_TOKEN", "private-value")
    Path("forged.json").write_text(exported(person, stopped).replace(NAME, "MY_OWN_TOKEN"))
    assert fork_of_file(person, "forged.json", fail_on="never").state == "failed"
    assert not Path("copy").exists()


@pytest.mark.parametrize(
    "prompt", [STDOUT, "{{ steps.read.output.stdout[:12] }}", f"{{{{ secrets.{NAME} }}}}"]
)
def test_a_model_gets_the_mask_and_the_run_says_so(run, flow, web, settings, prompt):
    settings(f'[llm.providers.local]\nbase_url = "{web.url}/v1"\nmodel = "small"\n')
    web.on("/v1/chat/completions", Answer(openai_events("Fine")))
    file = flow(READ, step("ask", "llm.complete", {"provider": "local", "prompt": prompt}))
    done = run("run", file, "--json", **{NAME: VALUE})
    assert "post" not in web.asked[0].content.decode()
    [warning] = json.loads(done.stdout)["warnings"]
    assert warning.startswith("Masking changed what step ask sent")
    assert NAME in warning
    assert warning in done.stderr


def test_mail_has_the_mask_and_the_run_says_so(person, flow, bob):
    done = person.run(flow(READ, step("tell", "send", {"to": "bob", "text": STDOUT})))
    assert bob.read()[0].body.startswith(f"image: {MASK}:16")
    assert "what step tell sent" in done.warnings[0]


def test_a_worker_gets_the_mask_and_its_answer_stays_exact(workers, person, flow):
    workers.will("goal", "cat compose")
    goal = {"id": "goal", "agent": "script", "goal": "Look", "depends_on": ["read"]}
    write = step("write", "shell", {"run": "cat > copy", "stdin": "{{ steps.goal.output }}"})
    done = person.run(flow(READ, goal, write))
    [prompt] = workers.prompts("goal")
    assert (VALUE in prompt, f"image: {MASK}:16" in prompt) == (False, True)
    assert "what step goal sent" in done.warnings[0]
    assert Path("copy").read_text() == TEXT
    assert VALUE not in exported(person, done.id)


def test_a_residents_answer_that_was_masked_fails_the_goal(workers, run, flow):
    workers.will("sage", "cat compose")
    run("agent", "add", "sage", "--host", "script", **{NAME: VALUE})
    failed = run.json("run", flow({"id": "a", "agent": "sage", "goal": "Look"}), status=1)
    assert f"has a mask in place of the value of {NAME}, since mail" in failed["reason"]


@pytest.mark.parametrize(("there", "state"), [(VALUE, "completed"), ("another-password", "failed")])
def test_after_a_hand_off_the_data_is_exact_or_the_step_fails(run, stopped, user, there, state):
    box = {"TENFOUR_HOME": str(user / "box"), "TENFOUR_TOKEN": TOKEN}
    server = Server(run, "--flows", "test.json", **box, **{NAME: there})
    run("handoff", stopped, server.url, TENFOUR_TOKEN=TOKEN)
    with tenfour.Client(server.url, TOKEN) as client:
        *_, last = client.run_events(stopped)
    assert last.type == f"run.{state}"
    assert state == "completed" or NAME in last.reason
    assert [each.read_text() for each in user.glob("copy")] == ([TEXT] if state == "completed" else [])


def test_no_mask_passes_for_data_between_a_caller_and_a_worker(run, flow, user):
    flow(READ, name="inner", file="there/inner.json")
    box = {"TENFOUR_HOME": str(user / "box"), "TENFOUR_TOKEN": TOKEN, NAME: VALUE}
    server = Server(run, "--flows", "there/inner.json", **box)
    caller = {"TENFOUR_REMOTE_WORKERS": server.url, "TENFOUR_TOKEN": TOKEN}
    reason = run.json("run", flow(step("a", "inner")), status=1, **caller)["reason"]
    assert f"{NAME}, which does not leave the worker" in reason
    sends = flow(READ, step("a", "inner", {"text": STDOUT}))
    reason = run.json("run", sends, status=1, **caller, **{NAME: VALUE})["reason"]
    assert f"{NAME}, and a secret is not sent to a worker" in reason
