"""Differences between two records, by step."""

from collections.abc import Iterator
from itertools import islice
from typing import Any

from tenfour import structs
from tenfour.flows import values
from tenfour.flows.replay import text_diffs
from tenfour.flows.results import Difference
from tenfour.flows.runs.run_record import RUN, RunRecord, StepHistory

FIELD_CHARACTERS = 40_000
TOTAL_CHARACTERS = 1_000_000
SHORT_FIELD_CHARACTERS = 200  # For each field, once the total is used up.
MAX_FIELDS = 200  # A value with more parts that differ is compared as one text.


def between(a: RunRecord, b: RunRecord, *, unified: bool) -> list[Difference]:
    kinds = a.listing(), b.listing()
    show = as_lines if unified else as_words
    found, shown = [], 0
    for path in {RUN: "", **kinds[0], **kinds[1]}:
        for field, old, new in _fields(_facts(a, path, kinds[0]), _facts(b, path, kinds[1])):
            text = show(old, new, FIELD_CHARACTERS if shown < TOTAL_CHARACTERS else SHORT_FIELD_CHARACTERS)
            shown += len(text)
            found.append(Difference(step=path, field=field, a=old, b=new, text=text))
    return found


def _fields(old: dict[str, Any], new: dict[str, Any]) -> Iterator[tuple[str, Any, Any]]:
    for name in old | new:
        found = list(islice(parts(name, old.get(name), new.get(name)), MAX_FIELDS + 1))
        yield from found if len(found) <= MAX_FIELDS else [(name, old.get(name), new.get(name))]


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


def as_words(old: Any, new: Any, room: int = FIELD_CHARACTERS) -> str:
    one, other = _texts(old, new, None)
    return text_diffs.by_words(one, other, room)


def as_lines(old: Any, new: Any, room: int = FIELD_CHARACTERS) -> str:
    one, other = _texts(old, new, 2)
    return text_diffs.by_lines(one, other, room)
