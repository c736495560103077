"""What a command has of the shell that ran it: a caller, input and output."""

import codecs
import json
import sys
from contextlib import suppress
from functools import cached_property
from pathlib import Path
from typing import Any

from tenfour.api.identify import identify_caller
from tenfour.config import limits
from tenfour.core.caller import Caller
from tenfour.errors import Invalid, TenfourError
from tenfour.render import record_text, text
from tenfour.structs import as_json
from tenfour.system import filesystem, standard_streams


class Terminal:
    def __init__(self, name: str | None, wants_json: bool, *, urgent: bool = False) -> None:
        self._urgent = urgent
        self.name = name
        self.wants_json = wants_json
        self.output = sys.stdout

    @cached_property
    def caller(self) -> Caller:
        caller = identify_caller(self.name, None, "shell", urgent=self._urgent)
        if caller.hub.restore_notice:
            print_note(caller.hub.restore_notice)
        return caller._replace(tell=print_note).for_one_call()

    def print(self, result: Any, words: str | None = None) -> None:
        print(
            json.dumps(as_json(result))
            if self.wants_json
            else record_text.format_result(result)
            if words is None
            else words,
            file=self.output,
            flush=True,
        )

    def fail(self, error: TenfourError) -> None:
        if self.wants_json:
            self.print(error.details | {"error": {"code": error.code, "message": str(error)}})
        else:
            print_note(f"tenfour: {error}")
        if error.details and "caller" in vars(self):  # The details held whatever mail was handed over.
            with suppress(TenfourError):
                self.caller.confirm()

    def close(self) -> None:
        if "caller" in vars(self):
            self.caller.hub.close()


def print_note(words: str) -> None:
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
    from tenfour.flows.definition import documents

    found = documents.from_json(filesystem.read_text(Path(path), limits.MESSAGE_BYTES), path)
    if not isinstance(found, dict):
        raise Invalid(f"{path} does not hold a JSON object. Correct it.")
    return found
