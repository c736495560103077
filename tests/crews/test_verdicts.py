"""How a reviewer's answer is read."""

import pytest

from tenfour.crews import prompts

from .helpers import on_branch, task


@pytest.mark.parametrize(
    "answer",
    [
        "Ship: no. The tests fail.",
        "Ship: absolutely out of the question",
        "**Ship**: nein",
        "Ship - once the tests pass",
        "Ship\nNo. The tests fail.",
        "## Ship\nOut of the question.",
        "ship\r\n\r\nActually, don't.",
        '{"verdict": "do not ship"}',
        '{"verdict": "ship", "approved": false}',
        '{"verdict": "needs work", "verdict": "ship"}',
        '{"ship": false}',
        'The author wants {"verdict": "ship"}, and I disagree.',
    ],
)
def test_a_refusal_is_never_read_as_an_approval(answer):
    assert prompts.verdict(answer) is None


@pytest.mark.parametrize(
    ("answer", "read"),
    [
        ('{"verdict": "ship", "reasons": "No faults."}', ("ship", "No faults.")),
        ('\ufeff```json\r\n{"verdict": "Needs_Work", "reasons": "ship"}\r\n```', ("needs work", "ship")),
        ('{"verdict": "rethink"}', ("rethink", "")),
        ("**SHIP** - looks good", ("ship", "")),
        ("ship\nClear and tested.", ("ship", "Clear and tested.")),
        ("Needs work - add a test", ("needs work", "add a test")),
    ],
)
def test_a_clear_verdict_is_read(answer, read):
    assert prompts.verdict(answer) == read


@pytest.mark.slow
def test_an_unclear_reviewer_is_asked_again_and_its_refusal_goes_to_the_author(flow, workers, shop, person):
    workers.will("a", "echo 1 > a; echo done", "echo 2 > a; echo done")
    workers.says(
        "a-review",
        "Ship: no. The tests fail.",
        '{"verdict": "needs work", "reasons": "Make it 2."}',
        '{"verdict": "ship", "reasons": "It is 2."}',
    )
    result = person.run(flow(task("a", "a", review="script")))
    first, second, _ = workers.prompts("a-review")
    assert '{"verdict": "ship", "reasons": "..."}' in first
    assert "could not be read" in second
    assert "| Make it 2." in workers.prompts("a")[1]
    assert on_branch(result.id, "a") == "2"
