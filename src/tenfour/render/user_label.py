"""The label on what the user typed, as a terminal shows it."""

from tenfour.core.records import Request
from tenfour.render.text import quoted

LABEL = "(typed by the user)"
"""It follows a name, which holds no space, or a heading. So no peer can put it there."""


def labelled(heading: str, *, from_user: bool) -> str:
    return f"{heading} {LABEL}" if from_user else heading


def response_lines(request: Request) -> list[str]:
    """Format the latest progress of a request, and its answer or the reason that it has none."""
    heading = "Answer" if request.state == "completed" else "Reason"
    parts = {
        "Progress": request.progress,
        labelled(heading, from_user=request.answer_from_user): request.answer,
    }
    return [f"{label}: {quoted(value)}" for label, value in parts.items() if value]
