"""Differences between two records, by step."""

import re
from collections.abc import Iterator, Sequence
from difflib import SequenceMatcher
from typing import Any

from tenfour import structs
from tenfour.flows import values
from tenfour.flows.results import Difference
from tenfour.flows.runs.run_record import RUN, RunRecord, StepHistory

MAX_COMPARED = 4_000  # Matching is quadratic, so a longer changed stretch is shown as replaced whole.
CONTEXT_WORDS, CONTEXT_LINES = 8, 3


def between(a: RunRecord, b: RunRecord, *, unified: bool) -> list[Difference]:
    kinds = a.listing(), b.listing()
    return [
        Difference(path, field, old, new, as_lines(old, new) if unified else as_words(old, new))
        for path in {RUN: "", **kinds[0], **kinds[1]}
        for field, old, new in parts("", _facts(a, path, kinds[0]), _facts(b, path, kinds[1]))
    ]


def _facts(record: RunRecord, path: str, kinds: dict[str, str]) -> dict[str, Any]:
    history = record[path]
    given = (
        {"uses": kinds.get(path), "arguments": history.at_start("arguments")}
        if path
        else {"input": record.plan["input"]}
    )
    state = history.state if path in kinds or not path else None
    outcome = {"output": history.last("output"), "error": history.last("error")}
    return {"state": state, **given, **outcome, **_work(history)}


def _work(history: StepHistory) -> dict[str, Any]:
    """Return a task's last diff, and its checks and reviews.

    Workers' names and checks' output are left out, since ids and timings make them differ in any two runs.
    """
    if history.at_start("uses") != "goal":
        return {}
    details = [end.data.get("details", {}) for _, end in history.attempts()]

    def lines(key: str, label: str, text: str) -> str | None:
        found = [each for attempt in details for each in attempt.get(key, ())]
        shown = (f"{label} {each.get(label)}: {structs.as_text(each.get(text))}" for each in found)
        return "\n".join(shown) or None

    return {
        "diff": next((each["diff"] for each in reversed(details) if "diff" in each), None),
        "checks": lines("checks", "code", "command"),
        "reviews": lines("reviews", "verdict", "text"),
    }


def parts(name: str, old: Any, new: Any) -> Iterator[tuple[str, Any, Any]]:
    """Yield the smallest parts that differ, so that text is compared as text."""
    if values.json_equal(old, new):
        return
    if isinstance(old, dict) and isinstance(new, dict) and (not name or old.keys() == new.keys()):
        for key in old | new:
            yield from parts(f"{name}.{key}".lstrip("."), old.get(key), new.get(key))
    else:
        yield name, old, new


def _texts(old: Any, new: Any, indent: int | None) -> list[str]:
    found = [structs.as_text(each, indent) for each in (old, new)]
    return found if found[0] != found[1] else [structs.as_text([each])[1:-1] for each in (old, new)]


def _stretches(old: Sequence[str], new: Sequence[str]) -> Iterator[tuple[Sequence[str], Sequence[str], bool]]:
    """Yield each stretch of the old and of the new sequence, and whether the two are the same."""

    def shared(one: Sequence[str], other: Sequence[str]) -> int:
        pairs = enumerate(zip(one, other, strict=False))
        return next((index for index, (x, y) in pairs if x != y), min(len(one), len(other)))

    start = shared(old, new)
    end = shared(old[start:][::-1], new[start:][::-1])
    one, other = old[start : len(old) - end], new[start : len(new) - end]
    yield old[:start], old[:start], True
    if max(len(one), len(other)) > MAX_COMPARED:
        yield one, other, False
    else:
        for tag, i, j, k, m in SequenceMatcher(None, one, other).get_opcodes():
            yield one[i:j], other[k:m], tag == "equal"
    yield old[len(old) - end :], old[len(old) - end :], True


def as_words(old: Any, new: Any) -> str:
    """Show the difference as `git diff --word-diff` does."""
    one, other = (re.findall(r"\s+|\S+", text) for text in _texts(old, new, None))
    found, edge = list[str](), 2 * CONTEXT_WORDS
    for removed, added, is_same in _stretches(one, other):
        if is_same:
            found += removed if len(removed) <= 3 * edge else [*removed[:edge], " … ", *removed[-edge:]]
        else:
            if removed:
                found.append(f"[-{''.join(removed)}-]")
            if added:
                found.append(f"{{+{''.join(added)}+}}")
    return "".join(found)


def as_lines(old: Any, new: Any) -> str:
    """Show the difference as one hunk of a unified diff, from the first change to the last."""
    one, other = (text.split("\n") for text in _texts(old, new, 2))
    first, *middle, last = _stretches(one, other)
    before, after = first[0][-CONTEXT_LINES:], last[0][:CONTEXT_LINES]
    lines = []
    for removed, added, is_same in [(before, before, True), *middle, (after, after, True)]:
        lines += (
            [f" {line}" for line in removed]
            if is_same
            else [f"-{x}" for x in removed] + [f"+{x}" for x in added]
        )
    start = len(first[0]) - len(before) + 1
    sizes = [sum(line[0] != sign for line in lines) for sign in "+-"]
    return "\n".join([f"@@ -{start},{sizes[0]} +{start},{sizes[1]} @@", *lines])
