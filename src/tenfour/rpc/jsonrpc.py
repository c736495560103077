"""Turns one JSON-RPC 2.0 message into a reply, for every transport.

A `CallHandler` serves one client. It tracks the calls that wait, so that they can be cancelled, and the
mail that each reply carries, which is confirmed only once the reply has been sent.
"""

import json
import math
from collections.abc import Callable, Mapping
from contextlib import suppress
from dataclasses import dataclass, field
from typing import Any

from tenfour.config import limits, names
from tenfour.core.caller import Caller, UnconfirmedMail
from tenfour.core.hub import Interrupt
from tenfour.errors import Invalid, TenfourError, UnknownMethod
from tenfour.structs import as_json
from tenfour.system import logs

PARSE_ERROR = -32700
INVALID_REQUEST = -32600
UNKNOWN_METHOD = -32601
INVALID_PARAMS = -32602
INTERNAL_ERROR = -32603
OPERATION_FAILED = -32000
_NUMBERS = {"unknown_method": UNKNOWN_METHOD, "invalid": INVALID_PARAMS, "too_large": INVALID_REQUEST}

Json = dict[str, Any]
Invoke = Callable[[str, Json, Any], Any]
"""It takes a method's name, its parameters and the request's id, and returns the result."""
Method = Callable[[Caller, Json], Any]


def respond(data: bytes, invoke: Invoke) -> Json | list[Json] | None:
    """Return the reply to a request or a batch, or None if it holds only notifications."""
    try:
        message = json.loads(data, parse_constant=int)  # `int` refuses NaN and Infinity, as JSON does.
    except (ValueError, RecursionError) as error:
        return _error_message(None, PARSE_ERROR, f"That is not JSON in UTF-8: {error}.")
    if isinstance(message, list) and len(message) > limits.BATCH_CALLS:
        return _error_message(
            None, INVALID_REQUEST, f"A batch takes up to {limits.BATCH_CALLS} calls. Split it."
        )
    if isinstance(message, list) and message:
        return [reply for request in message if (reply := _respond(request, invoke))] or None
    return _respond(message, invoke)


def _respond(request: Any, invoke: Invoke) -> Json | None:
    if not (
        isinstance(request, dict)
        and request.get("jsonrpc") == "2.0"
        and isinstance(request.get("method"), str)
        and isinstance(request.get("id"), str | int | float | None)
        and request.get("id") not in (math.inf, -math.inf)  # Such as 1e999, which could not be sent back.
    ):
        return _error_message(
            None, INVALID_REQUEST, 'Send {"jsonrpc": "2.0", "id": ..., "method": ..., "params": {...}}.'
        )
    call_id, params = request.get("id"), request.get("params") or {}
    try:
        if not isinstance(params, dict):
            raise Invalid("Give params by name, as an object.")
        with logs.call(request["method"]):
            result = as_json(invoke(request["method"], params, call_id))
        reply = {"jsonrpc": "2.0", "id": call_id, "result": result}
    except TenfourError as error:
        reply = error_reply(call_id, error)
    except BaseException as error:  # Even sys.exit() must not end the sessions that share this process.
        reply = _crash(call_id, request["method"], error)
    return reply if "id" in request else None


def _encodable(reply: Json) -> Json:
    """Return the reply or, if JSON cannot hold it, an error that takes its place."""
    try:
        json.dumps(reply, allow_nan=False)
    except Exception as error:
        return _crash(reply["id"], "Encoding a reply", error)
    return reply


def _is_crash(reply: Json) -> bool:
    return "error" in reply and reply["error"]["code"] == INTERNAL_ERROR


def _crash(call_id: Any, what: str, error: BaseException) -> Json:
    return _error_message(call_id, INTERNAL_ERROR, str(logs.unexpected(what, error)))


def error_reply(call_id: Any, error: TenfourError) -> Json:
    number = _NUMBERS.get(error.code, OPERATION_FAILED)
    return _error_message(call_id, number, str(error), error.details | {"code": error.code})


def _error_message(call_id: Any, number: int, message: str, data: Json | None = None) -> Json:
    error = {"code": number, "message": message} | ({"data": data} if data else {})
    return {"jsonrpc": "2.0", "id": call_id, "error": error}


@dataclass
class RpcReply:
    """The reply to one message, with the mail that it carries."""

    message: Json | list[Json] | None = None
    mail: list[UnconfirmedMail] = field(default_factory=list)
    text: str = "null"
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
                    RpcReply(None, mail).settle(was_sent=False)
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


def unknown_method(method: str, known: Mapping[str, object]) -> UnknownMethod:
    hint = names.suggestion(method[:80], known) or f" The methods are {', '.join(known)}."
    return UnknownMethod(f"There is no method {method!r:.40}.{hint}")
