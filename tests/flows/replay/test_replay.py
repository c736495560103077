import json
from pathlib import Path

import psutil
import pytest

import tenfour
from tests.rig.processes import has_ended
from tests.rig.waiting import eventually

from ..helpers import echo, shell, states, step

CHAIN = [
    echo("a", "{{ input.x }}"),
    echo("b", "{{ input.y }} and {{ steps.a.output }}"),
    echo("c", "{{ steps.b.output }}"),
]


@pytest.fixture
def first(person, flow, calls):
    result = person.run(flow(*CHAIN), input={"x": "one", "y": "two"})
    calls.clear()
    return result


def test_a_completed_run_repeats_nothing_when_resumed_or_forked_at_no_step(person, first, calls):
    assert person.run(resume=first.id) == person.replay_inspect(first.id)
    fork = person.replay_fork(person.replay_fork(first.id).id)
    assert (fork.output, set(states(fork).values()), calls) == (first.output, {"reused"}, {})


def test_a_patch_reaches_rerun_steps_and_warns_of_kept_ones(person, first):
    quiet = person.replay_fork(first.id, at_step="b", patch={"y": "three"})
    assert (quiet.output, quiet.warnings, quiet.parent) == ("three and one", [], first.id)
    stale = person.replay_fork(quiet.id, at_step="2", patch='{"x": "new"}', keep=["1"])
    assert (stale.output, states(stale)["a"]) == ("three and one", "reused")
    assert stale.warnings == ["Step a is kept, though its arguments would now differ."]


def test_a_patch_that_would_change_a_branch_or_a_nested_step_reruns_it(person, flow):
    flow(echo("p", "{{ input.v }}"), echo("q", 0), echo("r", 0), name="inner")
    steps = [echo("a", 1, if_="{{ input.x }}"), step("b", "inner", {"v": "{{ input.x }}"})]
    original = person.run(flow(*steps), input={"x": False})
    fork = person.replay_fork(original.id, at_step="b/q", patch={"x": True})
    assert states(fork) == dict.fromkeys(["a", "b", "b/p", "b/q"], "completed") | {"b/r": "reused"}


def test_a_fork_takes_the_recorded_flow_or_an_edited_one(person, flow, first):
    edited = flow(CHAIN[0], echo("new", "!"), echo("b", "{{ steps.new.output }}"), CHAIN[2])
    assert person.replay_fork(first.id, at_step="a").output == "two and one"
    fork = person.replay_fork(first.id, at_step="c", flow=edited)
    assert (fork.output, list(states(fork).values())) == ("!", ["reused", *["completed"] * 3])
    with pytest.raises(tenfour.NotFound, match="no step c"):
        person.replay_fork(first.id, at_step="c", flow=flow(*CHAIN[:2]))


def test_diff_shows_words_or_a_unified_hunk(run, person, flow):
    file = flow(echo("same", 1), echo("text", "Title\nthe {{ input.x }} fox\nEnd"))
    a, b = (person.run(file, input={"x": x}).id for x in ("quick", "slow"))
    words = run("replay", "diff", a, b).stdout
    assert "text: output\n    | Title\n    | the [-quick-]{+slow+} fox" in words
    assert "same" not in words
    hunk = "+++ b/text: output\n@@ -1,3 +1,3 @@\n Title\n-the quick fox\n+the slow fox\n End\n"
    assert hunk in run("replay", "diff", a, b, "--format", "unified").stdout
    assert person.replay_diff(a, a) == []


@pytest.mark.parametrize(
    ("steps", "keys", "where"),
    [
        ([CHAIN[0], echo("b", "{{ steps.a.output }}"), echo("c", 1)], {}, ("b", "arguments.value")),
        ([CHAIN[0] | {"if": False}, *CHAIN[1:]], {}, ("a", "condition")),
        ([CHAIN[0] | {"uses": "test.other"}, *CHAIN[1:]], {}, ("a", "kind")),
        ([CHAIN[0] | {"output": {"type": "null"}}, *CHAIN[1:]], {}, ("a", "outcome")),
        ([*CHAIN, echo("d", 1)], {}, ("d", "presence")),
        (CHAIN[:2], {}, ("c", "presence")),
        (CHAIN, {"result": "x"}, ("", "output")),
    ],
)
def test_verify_names_the_first_divergence_and_calls_nothing(person, flow, first, calls, steps, keys, where):
    person.replay_verify(first.id, flow=flow(*CHAIN, description="Reworded."))
    with pytest.raises(tenfour.TenfourError, match="first divergence") as raised:
        person.replay_verify(first.id, flow=flow(*steps, **keys))
    found = raised.value.details["divergence"]
    assert (found["step"], found["field"]) == where
    assert not calls


def test_a_file_opens_elsewhere_runs_nothing_and_forks_only_with_consent(
    run, flow, user, connect, monkeypatch
):
    Path("code.py").write_text("open('log', 'a').write('imported ')")
    file = flow(
        shell("a", "printf 'a ' >>log"),
        shell("b", ["test", "-e", "mended"], depends_on=["a"]),
        python="code.py",
    )
    failed = run.json("run", file, "--replay-dir", "kept", status=1)
    exported = f"kept/{failed['id']}.json"
    assert Path(run.json("replay", "export", failed["id"])["file"]).read_text() == Path(exported).read_text()
    assert "not an exported run" in run("replay", "export", failed["id"], file, status=2).stderr

    elsewhere = {"TENFOUR_HOME": str(user / "other")}
    assert "attempt 1: failed" in run("replay", "inspect", exported, "--step", "b", **elsewhere).stdout
    run("replay", "verify", exported, "--flow", file, **elsewhere)
    assert run.json("replay", "diff", exported, failed["id"]) == []
    refusal = run("replay", "fork", exported, "--at-step", "b", status=3, **elsewhere).stderr
    assert '["test", "-e", "mended"]' in refusal
    assert "code.py" in refusal
    fork = ["replay", "fork", exported, "--at-step", "b", "--approve"]
    run(*fork, "guess", status=3, **elsewhere)
    as_agent = {"TENFOUR_HOST": connect()._hub.token, "TENFOUR_AS": "bob"}
    assert "for the user" in run(*fork, refusal.split()[-1], status=3, **as_agent).stderr
    assert Path("log").read_text() == "imported a "

    Path("mended").touch()
    assert [each["reused"] for each in run.json(*fork, refusal.split()[-1], **elsewhere)["steps"]] == [
        True,
        False,
    ]
    Path(exported).write_text(Path(exported).read_text().replace("mended", "changed"))
    run(*fork, refusal.split()[-1], status=3, **elsewhere)


@pytest.mark.parametrize(
    "damage",
    [
        lambda kept: kept.pop("format"),
        lambda kept: kept["entries"].clear(),
        lambda kept: kept["entries"].pop(1),
        lambda kept: kept["entries"][0]["data"].pop("input"),
        lambda kept: kept["entries"][0]["data"]["definitions"][""].update(flow=7),
        lambda kept: kept["entries"][2].update(time=None),
        lambda kept: kept.update(id="../../escape"),
    ],
)
def test_a_damaged_file_is_refused(person, first, damage):
    file = Path(person.replay_export(first.id).file)
    damage(kept := json.loads(file.read_text()))
    file.write_text(json.dumps(kept))
    with pytest.raises(tenfour.Invalid, match=r"damaged|not a run"):
        person.replay_inspect(str(file))


def test_an_export_takes_the_place_of_a_link_that_leads_to_itself(person, first):
    Path("loop.json").symlink_to("loop.json")
    assert person.replay_inspect(person.replay_export(first.id, "loop.json").file).id == first.id


def test_consent_fits_only_the_flow_that_was_shown_with_its_defaults(run, flow):
    hidden = {"properties": {"x": {"default": "HIDDEN"}}}
    run("run", flow(shell("a", ["echo", "{{ input.x }}"]), input=hidden), "--replay-dir", "kept")
    [file] = Path("kept").iterdir()
    assert "HIDDEN" in " ".join(run.json("replay", "fork", file, status=3)["commands"])
    code = run.json("replay", "fork", file, "--flow", flow(shell("a", "true"), file="mine.json"), status=3)[
        "approve"
    ]
    run("replay", "fork", file, "--approve", code, status=3)


def test_a_fork_with_a_shorter_list_shows_only_its_own_items(alice, flow):
    first = alice.run(flow(echo("a", "{{ item }}", for_each="{{ input.items }}")), input={"items": [1, 2, 3]})
    assert list(states(alice.replay_fork(first.id, at_step="a[0]", patch={"items": [9]}))) == ["a", "a[0]"]


def test_a_fork_ends_what_its_killed_parent_left_running(run, flow):
    driver = run.start("run", flow(shell("a", "echo $$ > pid; exec sleep 100", once=True)))
    orphan = psutil.Process(int(eventually(lambda: Path("pid").exists() and Path("pid").read_text())))
    driver.kill(), driver.wait()
    run("replay", "fork", run.json("replay", "list")[0]["id"], status=3)
    eventually(lambda: has_ended(orphan))


def test_two_files_cannot_declare_one_step_and_a_literal_argument_is_checked_beforehand(run, flow):
    for name in ("one", "two"):
        Path(f"{name}.py").write_text("import tenfour\n@tenfour.step('lib.f')\ndef f() -> int: return 1")
        flow(step("a", "lib.f"), name=name, python=f"{name}.py")
    assert "declared in both" in run("run", flow(step("a", "one"), step("b", "two")), status=2).stderr
    assert "argument run" in run("flow", "validate", flow(shell("a", 5)), status=2).stderr


def test_a_failed_run_has_the_same_fields_however_it_is_asked_for(run, flow):
    failed = run.json("run", flow(shell("a", "exit 7")), status=1)
    assert failed.pop("error")["code"] == "failed"
    assert failed == run.json("replay", "inspect", failed["id"])
    assert "status 7" in failed["reason"]
    assert (
        "Choose one" in run("run", "--resume", failed["id"], "--rerun", "a", "--skip", "1", status=2).stderr
    )


def test_a_run_whose_folder_was_renamed_says_how_to_go_on_there(run, flow, user):
    flow(shell("a", "cat mended"), file="old/test.json")
    failed = run.json("run", "test.json", cwd=user / "old", status=1)["id"]
    (new := (user / "old").rename(user / "new")).joinpath("mended").write_text("yes")
    assert f"tenfour replay export {failed}" in run("run", "--resume", failed, cwd=new, status=1).stderr
    file = run.json("replay", "export", failed, cwd=new)["file"]
    code = run.json("replay", "fork", file, cwd=new, status=3)["approve"]
    assert run.json("replay", "fork", file, "--approve", code, cwd=new)["output"]["stdout"] == "yes"
