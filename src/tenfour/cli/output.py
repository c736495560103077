"""Prints an operation's result, and fails if that is not what the command was for."""

from typing import Any

from tenfour.api.declare import Operation
from tenfour.cli.terminal import Terminal, print_note
from tenfour.core.common.records import Request, Sent, why_undeliverable
from tenfour.errors import Refused, TenfourError, TimedOut
from tenfour.render import record_text
from tenfour.structs import as_json

_UNANSWERED = {"failed": TenfourError, "refused": Refused, "cancelled": Refused, "expired": TimedOut}


def show(shell: Terminal, command: Operation, arguments: dict[str, Any], result: Any) -> None:
    failure = _failure(command, result)
    if result == [] and not shell.wants_json:
        print_note(command.nothing)
    elif not (failure and shell.wants_json):
        shell.print(result, _wording(command, arguments, result))
    if failure:
        raise failure
    shell.caller.confirm()


def _wording(command: Operation, arguments: dict[str, Any], result: Any) -> str | None:
    if command.name.startswith("schedule_"):
        from tenfour.render.schedule_text import WORDINGS

        return WORDINGS[command.name](result)
    if command.name in ("pause", "resume"):
        from tenfour.render.status_text import wake_state

        return wake_state(result)
    if command.name == "stop":
        return f"The background process {'has ended' if result.stopped else 'was not running'}."
    if command.name == "release":
        return f"Released:\n{record_text.format_result(result)}"
    if command.name == "answer":
        return record_text.request_headline(result)
    if command.name == "held" and arguments:
        return record_text.format_held_decision(result, accepted="accept" in arguments)
    return record_text.format_transcript(result) if command.name in ("history", "held") else None


def _failure(command: Operation, result: Sent) -> TenfourError | None:
    """A result that is stored and printed, and yet is not what the command was for."""
    if command.name == "ask" and isinstance(result, Request) and result.state in _UNANSWERED:
        return _UNANSWERED[result.state](f"Request {result.id} ended as {result.state}.", **as_json(result))
    if command.name == "send" and (missed := why_undeliverable(result)):
        return Refused(missed, **as_json(result))
    return None
