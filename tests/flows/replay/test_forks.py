"""A fork reruns what a patch or an edited flow would change, unless it is told to keep it."""

from pathlib import Path

import pytest

import tenfour

from ..helpers import echo, shell, states, step

CHAIN = [echo("a", "{{ input.x }}"), echo("b", "{{ steps.a.output }}"), echo("c", "{{ steps.b.output }}")]


@pytest.fixture
def first(person, flow):
    return person.run(flow(*CHAIN, echo("other", 0), result="{{ steps.c.output }}"), input={"x": 1}).id


def reused(run):
    return [each.id for each in run.steps if each.reused]


def test_items_that_a_patch_moves_are_run_again(run, flow):
    divide = shell("divide", ["expr", "100", "/", "{{ item }}"], for_each="{{ input.nums }}")
    file = flow(divide, result="{{ steps.divide.output | map(attribute='stdout') | map('int') | list }}")
    failed = run.json("run", file, "--input", '{"nums": [0, 4, 5]}', status=1)["id"]
    fork = run.json("replay", "fork", failed, "--patch", '{"nums": [4, 5]}')
    assert (fork["output"], fork["warnings"]) == ([25, 20], [])
    run("replay", "verify", fork["id"])
    kept = run("replay", "fork", failed, "--patch", '{"nums": [4, 5]}', "--keep", "divide[1]")
    assert "Step divide[1] is kept, though its arguments would now differ." in kept.stderr


def test_only_the_items_that_change_are_run_again(person, flow):
    done = person.run(flow(echo("a", "{{ item }}", for_each="{{ input.x }}")), input={"x": [1, 2]})
    longer = person.replay_fork(done.id, patch={"x": [1, 5, 6]})
    assert (longer.output, reused(longer)) == ([1, 5, 6], ["a[0]"])
    assert person.replay_fork(done.id, patch={"x": [1]}).output == [1]


def test_a_changed_step_takes_its_descendants_with_it(person, first):
    fork = person.replay_fork(first, patch={"x": 2})
    assert (fork.output, reused(fork)) == (2, ["other"])


@pytest.mark.parametrize(
    ("edit", "output"), [({"with": {"value": 7}}, 7), ({"if": False}, None), ({"for_each": [0]}, [1])]
)
def test_a_step_that_an_edited_file_changes_is_run_again(person, flow, first, edit, output):
    fork = person.replay_fork(first, flow=flow(CHAIN[0], CHAIN[1] | edit, CHAIN[2]))
    assert (fork.output, reused(fork)) == (output, ["a"])
    person.replay_verify(fork.id)


def test_a_called_flow_whose_result_is_edited_gives_the_new_one(person, flow):
    flow(echo("a", 1), name="inner")
    done = person.run(file := flow(step("call", "inner")))
    flow(echo("a", 1), name="inner", result="new")
    fork = person.replay_fork(done.id, flow=file)
    assert (fork.output, reused(fork)) == ("new", ["call/a"])


def test_a_kept_step_is_reused_though_what_it_depends_on_is_run_again(person, first):
    fork = person.replay_fork(first, patch={"x": 2}, keep=["b"])
    assert (fork.output, reused(fork)) == (1, ["b", "c", "other"])
    assert fork.warnings == ["Step b is kept, though what it depends on is run again."]


def test_a_fan_out_is_kept_whole_except_for_the_chosen_item(person, flow):
    done = person.run(flow(echo("a", "{{ item }}", for_each="{{ input.x }}")), input={"x": [1, 2]})
    assert person.replay_fork(done.id, patch={"x": [3]}, keep=["a"]).output == [1, 2]
    assert person.replay_fork(done.id, at_step="a[1]", patch={"x": [3, 4]}, keep=["a"]).output == [1, 4]


def test_what_cannot_be_kept_is_refused_before_a_run_begins(person, flow):
    failed = person.run(flow(echo("a", 1), shell("b", "false")), fail_on="never")
    for options, cause in [
        ({"keep": ["b"]}, "no result to keep"),
        ({"keep": ["z"]}, "no step 'z'"),
        ({"keep": ["a"], "at_step": "a"}, "Choose one"),
    ]:
        with pytest.raises(tenfour.Invalid, match=cause):
            person.replay_fork(failed.id, **options)
    assert len(person.replay_list()) == 1


def test_a_fork_of_a_file_reruns_what_changes_too(person, first):
    file = Path(person.replay_export(first).file).name
    with pytest.raises(tenfour.Refused) as asked:
        person.replay_fork(file)
    fork = person.replay_fork(file, patch={"x": 2}, approve=asked.value.details["approve"])
    assert (fork.output, states(fork)["a"]) == (2, "completed")


def test_a_patch_that_no_step_reads_is_pointed_out(person, first):
    [warning] = person.replay_fork(first, patch={"x": 2, "max_comments": 5}).warnings
    assert warning.startswith("No step reads max_comments from the input")
