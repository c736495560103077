"""What a command has of the shell that ran it: a caller, input and output."""

import codecs
import json
import sys
from contextlib import suppress
from functools import cached_property
from pathlib import Path
from typing import Any

from tenfour.api import text
from tenfour.api.caller import Caller, identify
from tenfour.core import files, limits
from tenfour.core.structs import as_json
from tenfour.errors import Invalid, TenfourError
from tenfour.system import streams


class Shell:
    def __init__(self, name: str | None, wants_json: bool, *, urgent: bool = False) -> None:
        self._urgent = urgent
        self.name = name
        self.wants_json = wants_json
        self.output = sys.stdout

    @cached_property
    def caller(self) -> Caller:
        caller = identify(self.name, None, "shell", urgent=self._urgent)
        if caller.hub.restore_notice:
            aside(caller.hub.restore_notice)
        return caller._replace(tell=aside).for_one_call()

    def print(self, result: Any, words: str | None = None) -> None:
        print(
            json.dumps(as_json(result))
            if self.wants_json
            else text.render(result)
            if words is None
            else words,
            file=self.output,
            flush=True,
        )

    def fail(self, error: TenfourError) -> None:
        if self.wants_json:
            self.print(error.details | {"error": {"code": error.code, "message": str(error)}})
        else:
            aside(f"tenfour: {error}")
        if error.details and "caller" in vars(self):  # The details held whatever mail was handed over.
            with suppress(TenfourError):
                self.caller.confirm()

    def close(self) -> None:
        if "caller" in vars(self):
            self.caller.hub.close()


def aside(words: str) -> None:
    print(text.inert(words), file=sys.stderr, flush=True)


def piped_text() -> str:
    if sys.stdin is None:
        return ""
    if streams.has_keyboard():
        aside(f"Type the text, then {streams.END_OF_INPUT} on a line of its own.")
    most = limits.MESSAGE_BYTES + len(codecs.BOM_UTF8)
    data = sys.stdin.buffer.read(most + 1)
    if len(data) > most:
        raise limits.oversized()
    return data.decode("utf-8-sig", "surrogateescape")


def json_file(path: str) -> dict[str, Any]:
    from tenfour.flows import documents

    found = documents.from_json(files.text_of(Path(path), limits.MESSAGE_BYTES), path)
    if not isinstance(found, dict):
        raise Invalid(f"{path} does not hold a JSON object. Correct it.")
    return found
