"""Answers one client's calls of the operations.

A `CallHandler` tracks the calls that wait, so that they can be cancelled, and the mail that each reply
carries, which is confirmed only once the reply has been sent.
"""

import json
from collections.abc import Callable
from contextlib import suppress
from typing import Any

from tenfour.core.caller import Caller, UnconfirmedMail
from tenfour.core.hub import Interrupt
from tenfour.errors import TenfourError
from tenfour.rpc.jsonrpc import INTERNAL_ERROR, Json, crash_reply, respond

Method = Callable[[Caller, Json], Any]


def _encodable(reply: Json) -> Json:
    """Return the reply or, if JSON cannot hold it, an error that takes its place."""
    try:
        json.dumps(reply, allow_nan=False)
    except Exception as error:
        return crash_reply(reply["id"], "Encoding a reply", error)
    return reply


def _is_crash(reply: Json) -> bool:
    return "error" in reply and reply["error"]["code"] == INTERNAL_ERROR


class RpcReply:
    """The reply to one message, with the mail that it carries."""

    def __init__(self, mail: list[UnconfirmedMail] | None = None) -> None:
        self.message: Json | list[Json] | None = None
        self.mail = mail or []
        self.text = "null"
        """The message as JSON."""

    def encode(self) -> None:
        """Set the text. A call that crashed shows its client no mail, so that mail is unread again."""
        try:
            self.text = json.dumps(self.message, allow_nan=False)
        except Exception:
            checked = [_encodable(each) for each in self._parts]
            self.message = checked if isinstance(self.message, list) else checked[0]
            self.text = json.dumps(self.message)
        if any(map(_is_crash, self._parts)):
            self.settle(was_sent=False)

    @property
    def _parts(self) -> list[Json]:
        if isinstance(self.message, list):
            return self.message
        return [self.message] if self.message else []

    @property
    def holds_mail(self) -> bool:
        return any(each.ids for each in self.mail)

    def settle(self, *, was_sent: bool) -> None:
        """Confirm the mail if the reply was sent, and otherwise make it unread again."""
        for each in self.mail:
            with suppress(TenfourError):  # Unconfirmed mail comes again.
                if was_sent:
                    each.confirm()
                else:
                    each.give_back()


class CallHandler:
    """Answers one client's calls. A subclass decides who the caller is, and which methods it has."""

    def __init__(self) -> None:
        self._waits: dict[Any, Interrupt] = {}
        self.is_ended = False

    def answer(self, data: bytes, on_wait: Callable[[], None] = lambda: None) -> RpcReply:
        """Carry out the calls in one message. `on_wait` is called when one of them begins to wait."""
        reply = RpcReply()

        def invoke(method: str, params: Json, call_id: Any) -> Any:
            if method == "$/cancel":
                return self._cancel(params.get("id"))
            interrupt, mail = Interrupt(on_wait), list[UnconfirmedMail]()
            key = object() if call_id is None or call_id in self._waits else call_id
            self._waits[key] = interrupt
            if self.is_ended:
                interrupt.set()
            try:
                return self._invoke(method, params, interrupt, mail)
            finally:
                self._waits.pop(key, None)
                if call_id is None:  # What a notification reads reaches nobody.
                    RpcReply(mail).settle(was_sent=False)
                reply.mail += mail

        reply.message = respond(data, invoke)
        reply.encode()
        return reply

    def _invoke(self, method: str, params: Json, interrupt: Interrupt, mail: list[UnconfirmedMail]) -> Any:
        """Carry out one call, and add to `mail` whatever it may hand over."""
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
