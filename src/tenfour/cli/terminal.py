"""A command's link to the shell that ran it: who is calling, its input, and the printing of results."""

import codecs
import json
import os
import sys
from contextlib import suppress
from pathlib import Path
from typing import Any

from tenfour.api.declare import Operation
from tenfour.api.resolve_caller import NAME_VARIABLES, identify_caller
from tenfour.config import host_facts, limits
from tenfour.core.agents import addresses
from tenfour.core.caller import Callbacks, Caller, UnconfirmedMail
from tenfour.core.records import Message, Request, Sent, why_undeliverable
from tenfour.errors import Invalid, Refused, TenfourError, TimedOut
from tenfour.render import result_text, text
from tenfour.render.result_text import format_command_result
from tenfour.structs import as_json
from tenfour.system import filesystem, standard_streams

_UNANSWERED = {"failed": TenfourError, "refused": Refused, "cancelled": Refused, "expired": TimedOut}


class Terminal:
    """The caller and the output of one command. The store is opened only if the command needs a caller."""

    def __init__(self, name: str | None, wants_json: bool, *, urgent: bool = False) -> None:
        self.name = name
        self.wants_json = wants_json
        self.output = sys.stdout
        self._urgent = urgent
        self._caller: Caller | None = None
        self._unconfirmed: UnconfirmedMail | None = None

    @property
    def caller(self) -> Caller:
        if self._caller is None:
            caller = identify_caller(self.name, None, "shell", urgent=self._urgent)
            self._caller, self._unconfirmed = caller._replace(
                callbacks=Callbacks(tell=print_note, contact_hint=self._contact_hint),
                is_typed=_is_typed_by_user(caller),
            ).begin_call()
            for notice in filter(None, [caller.hub.restore_notice, caller.hub.name_notice]):
                print_note(notice)
        return self._caller

    def print(self, result: Any, words: str | None = None) -> None:
        """Print a result as JSON if that was asked for. Otherwise print `words`, or else its usual text."""
        if self.wants_json:
            words = json.dumps(as_json(result))
        elif words is None:
            words = result_text.format_result(result)
        print(words, file=self.output, flush=True)

    def show_result(self, command: Operation, arguments: dict[str, Any], result: Any) -> None:
        """Print an operation's result, and fail if it is not what the command was for."""
        failure = _failure(command, result)
        if self.wants_json:
            if not failure:  # The error's details hold the result.
                self.print(result)
        elif result == []:
            print_note(command.nothing)
        elif command.name == "read":
            self.print(result, self.format_mail(result))
        else:
            self.print(result, format_command_result(command.name, arguments, result))
        if failure:
            raise failure
        self.confirm_mail()

    def _contact_hint(self, name: str) -> str:
        command = Callbacks().contact_hint(name)
        return f"{command} --as {self.name}" if self.name else command

    def format_mail(self, mail: list[Message]) -> str:
        """Format mail. If this command was given a name, so is the command that it suggests for a reply."""
        is_named = self.name or any(map(os.environ.get, NAME_VARIABLES))
        if not (is_named and any(message.kind == "request" for message in mail)):
            return result_text.format_mail(mail, None)
        with self.caller.hub.read() as tx:
            return result_text.format_mail(mail, addresses.name_of(tx, self.caller.agent_id))

    def confirm_mail(self) -> None:
        """Mark the mail that has been printed as delivered."""
        if self._unconfirmed:
            self._unconfirmed.confirm()

    def fail(self, error: TenfourError) -> None:
        if self.wants_json:
            self.print(error.details | {"error": {"code": error.code, "message": str(error)}})
        else:
            print_note(f"tenfour: {error}")
        if error.details:  # The details held whatever mail was handed over.
            with suppress(TenfourError):
                self.confirm_mail()

    def close(self) -> None:
        if self._caller:
            self._caller.hub.close()


class Commands:
    """The base of each group of commands that only a shell has."""

    def __init__(self, terminal: Terminal) -> None:
        self._terminal = terminal


def _is_typed_by_user(caller: Caller) -> bool:
    """Return whether the user typed this command.

    An agent can have a terminal too. So it must be under the user's own name, and in no host's shell, even
    that of a host which Tenfour is not set up in.
    """
    if not standard_streams.has_keyboard():
        return False

    from tenfour.system import typed_commands

    if not typed_commands.is_typed() or _has_variables_of_a_host():
        return False
    with caller.hub.read() as tx:
        return caller.is_user_in_own_name(tx)


def _has_variables_of_a_host() -> bool:
    variables = ["TENFOUR_HOST", *host_facts.process_variables(), *host_facts.conversation_variables()]
    return any(map(os.environ.get, variables)) or bool(host_facts.around_this_shell())


def _failure(command: Operation, result: Sent) -> TenfourError | None:
    """Return the error for a request that got no answer, or a message that nobody will get."""
    if command.name == "ask" and isinstance(result, Request) and result.state in _UNANSWERED:
        return _UNANSWERED[result.state](f"Request {result.id} ended as {result.state}.", **as_json(result))
    if command.name == "send" and (missed := why_undeliverable(result)):
        return Refused(missed, **as_json(result))
    return None


def print_note(words: str) -> None:
    """Print to standard error what is not the command's result."""
    print(text.sanitize(words), file=sys.stderr, flush=True)


def piped_text() -> str:
    if sys.stdin is None:
        return ""
    if standard_streams.has_keyboard():
        print_note(f"Type the text, then {standard_streams.END_OF_INPUT} on a line of its own.")
    most = limits.MESSAGE_BYTES + len(codecs.BOM_UTF8)
    data = sys.stdin.buffer.read(most + 1)
    if len(data) > most:
        raise limits.body_too_large()
    return data.decode("utf-8-sig", "surrogateescape")


def json_file(path: str) -> dict[str, Any]:
    from tenfour.core.requests import schemas
    from tenfour.flows.definition import documents

    found = documents.from_json(filesystem.read_text(Path(path), limits.MESSAGE_BYTES), path)
    if not isinstance(found, dict | bool):
        raise Invalid(f"{path} does not hold a JSON object. Correct it.")
    return schemas.as_object(found)


def hidden_text(prompt: str) -> str:
    """Ask for text without echoing it, or read it from standard input."""
    from getpass import getpass

    try:
        return (getpass(f"{prompt}: ") if standard_streams.has_keyboard() else piped_text()).strip()
    except EOFError:
        return ""
