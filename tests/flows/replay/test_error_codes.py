"""`replay verify` compares why a step failed by its code, and not by the wording of the error."""

import json
from pathlib import Path

import pytest

import tenfour
from tests.flows.helpers import echo

NEEDS_X = {"type": "object", "required": ["x"]}
# For each code: a step and a flow's keys that fail with it, and how version 0.1 worded that.
FAILURES = {
    "template_failed": (echo("a", "{{ input.x }}"), {}, "'{{ input.x }}' cannot be filled in: no x."),
    "not_a_list": (echo("a", 1, for_each="{{ 7 }}"), {}, "for_each gave 7, which is not a list."),
    "step_input_mismatch": (echo("a", 1, input=NEEDS_X), {}, "The step's input does not fit its schema"),
    "flow_output_mismatch": (echo("a", 1), {"output": NEEDS_X}, "The output of test@1.0.0 does not fit its"),
    "budget_spent": (echo("a", 1), {"budget": {"tokens": 0}}, "The budget is spent (0 tokens)."),
}


def export_with(me, file, code, **fields):
    """Export a failed run, with these fields in place of the error in its entry for that code."""
    export = Path(me.replay_export(me.run(file, fail_on="never").id).file)
    run = json.loads(export.read_text())
    [failure] = [each["data"] for each in run["entries"] if each["data"].get("error_code") == code]
    del failure["error"], failure["error_code"]
    failure.update(fields)
    export.write_text(json.dumps(run))
    return str(export)


@pytest.mark.parametrize("code", FAILURES)
def test_a_reworded_error_is_no_divergence(connect, flow, code):
    me, (step, keys, _) = connect(), FAILURES[code]
    export = export_with(me, flow(step, **keys), code, error="In other words.", error_code=code)
    assert me.replay_verify(export).state == "failed"


@pytest.mark.parametrize("code", FAILURES)
def test_a_released_record_with_no_code_verifies(connect, flow, code):
    me, (step, keys, sentence) = connect(), FAILURES[code]
    assert me.replay_verify(export_with(me, flow(step, **keys), code, error=sentence)).state == "failed"


def test_a_step_that_would_fail_for_another_reason_diverges(connect, flow):
    me = connect()
    failed = me.run(flow(FAILURES["template_failed"][0]), fail_on="never")
    with pytest.raises(tenfour.TenfourError, match="step a, in its outcome"):
        me.replay_verify(failed.id, flow=flow(FAILURES["step_input_mismatch"][0]))
