"""One client's calls, whatever carries them: their waits, and the mail that a reply hands over."""

import json
from collections.abc import Callable, Mapping
from contextlib import suppress
from dataclasses import dataclass, field
from typing import Any

from tenfour.api.caller import Caller
from tenfour.core import names
from tenfour.core.hub import Interrupt
from tenfour.errors import TenfourError, UnknownMethod
from tenfour.rpc import protocol
from tenfour.rpc.protocol import Json

Method = Callable[[Caller, Json], Any]


@dataclass
class Reply:
    message: Json | list[Json] | None = None
    readers: list[Caller] = field(default_factory=list)
    text: str = "null"
    """The message as JSON."""

    def encode(self) -> None:
        """Set the text. A call that crashed shows its client no mail, so that mail is unread again."""
        try:
            self.text = json.dumps(self.message, allow_nan=False)
        except Exception:
            checked = [protocol.encodable(each) for each in self._parts]
            self.message = checked if isinstance(self.message, list) else checked[0]
            self.text = json.dumps(self.message)
        if any(map(protocol.is_crash, self._parts)):
            self.settle(was_sent=False)

    @property
    def _parts(self) -> list[Json]:
        if isinstance(self.message, list):
            return self.message
        return [self.message] if self.message else []

    @property
    def holds_mail(self) -> bool:
        return any(reader.unconfirmed for reader in self.readers)

    def settle(self, *, was_sent: bool) -> None:
        for reader in self.readers:
            with suppress(TenfourError):  # Unconfirmed mail comes again.
                reader.confirm() if was_sent else reader.give_back()


class Calls:
    """A transport says who the caller is, and which methods it has."""

    def __init__(self) -> None:
        self._waits: dict[Any, Interrupt] = {}
        self.is_ended = False

    def answer(self, data: bytes, make_way: Callable[[], None] = lambda: None) -> Reply:
        """`make_way` is called when a call begins to wait."""
        reply = Reply()

        def invoke(method: str, params: Json, call_id: Any) -> Any:
            if method == "$/cancel":
                return self._cancel(params.get("id"))
            interrupt, readers = Interrupt(make_way), list[Caller]()
            ticket = object() if call_id is None or call_id in self._waits else call_id
            self._waits[ticket] = interrupt
            if self.is_ended:
                interrupt.set()
            try:
                return self._invoke(method, params, interrupt, readers)
            finally:
                self._waits.pop(ticket, None)
                if call_id is None:  # What a notification reads reaches nobody.
                    Reply(None, readers).settle(was_sent=False)
                reply.readers += readers

        reply.message = protocol.respond(data, invoke)
        reply.encode()
        return reply

    def _invoke(self, method: str, params: Json, interrupt: Interrupt, readers: list[Caller]) -> Any:
        """Adds its caller to `readers`."""
        raise NotImplementedError

    def _cancel(self, call_id: Any) -> bool:
        interrupt = self._waits.get(call_id) if isinstance(call_id, str | int | float) else None
        if interrupt:
            interrupt.set()
        return bool(interrupt)

    def end(self) -> None:
        """End every wait, and let no more begin."""
        self.is_ended = True
        for interrupt in list(self._waits.values()):
            interrupt.set()


def unknown(method: str, known: Mapping[str, object]) -> UnknownMethod:
    hint = names.suggestion(method[:80], known) or f" The methods are {', '.join(known)}."
    return UnknownMethod(f"There is no method {method!r:.40}.{hint}")
