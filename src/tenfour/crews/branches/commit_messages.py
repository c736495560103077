"""Writes the subject and the body of a task's commit."""

import re
import textwrap
from typing import Any

from tenfour.structs import as_text

WIDTH = 72
BODY_CHARACTERS = 1_000


def for_task(goal: str, *, check: list[Any] | str | None, reviewer: str | None) -> str:
    """Return the message. Only the goal's first paragraph is used, since the rest briefs the worker."""
    opening = re.split(r"\n\s*\n", _printable(goal).strip(), maxsplit=1)[0]
    paragraphs = [title := subject(goal)]
    if opening.lstrip("# ").removesuffix(".") != title:
        shown = opening if len(opening) <= BODY_CHARACTERS else f"{opening[:BODY_CHARACTERS]}..."
        paragraphs.append("\n".join(_wrapped(line) for line in shown.split("\n")))
    facts = []
    if check:
        facts.append(f"Check: {textwrap.shorten(_printable(as_text(check)), 200, placeholder=' ...')}")
    if reviewer:
        facts.append(f"Reviewer: {reviewer}")
    return "\n\n".join(filter(None, [*paragraphs, "\n".join(facts)]))


def subject(text: str) -> str:
    """Return the text's first sentence, cut at a word if it is too long for a subject."""
    line = _printable(text).strip().partition("\n")[0].lstrip("# ")
    sentence = re.split(r"(?<=[^.]{2})\.(?:\s+(?=[A-Z])|\s*$)", line, maxsplit=1)[0].strip()
    if len(sentence) <= WIDTH:
        return sentence or "Finish a task"
    start = sentence[: WIDTH - 3]
    return f"{(start.rpartition(' ')[0] or start).rstrip(',;:')}..."


def _wrapped(line: str) -> str:
    return textwrap.fill(line, WIDTH, break_long_words=False, break_on_hyphens=False)


def _printable(text: str) -> str:
    """Leave out the control characters, which `git log` would pass to the terminal."""
    return re.sub(r"[\x00-\x08\x0b-\x1f\x7f-\x9f\ufeff]", "", text)
