"""JSON-RPC 2.0, whatever carries it: from one message's bytes to a reply.

One client's calls, whatever carries them: their waits, and the mail that a reply hands over.
"""

import json
import math
from collections.abc import Callable, Mapping
from contextlib import suppress
from dataclasses import dataclass, field
from typing import Any

from tenfour.config import limits, names
from tenfour.core.caller import Caller
from tenfour.core.hub import Interrupt
from tenfour.errors import Invalid, TenfourError, UnknownMethod
from tenfour.structs import as_json
from tenfour.system import logs

PARSE_ERROR, INVALID_REQUEST, UNKNOWN_METHOD, INVALID_PARAMS, INTERNAL_ERROR = (
    -32700,
    -32600,
    -32601,
    -32602,
    -32603,
)
OPERATION_FAILED = -32000
_NUMBERS = {"unknown_method": UNKNOWN_METHOD, "invalid": INVALID_PARAMS, "too_large": INVALID_REQUEST}

Json = dict[str, Any]
Invoke = Callable[[str, Json, Any], Any]
"""Takes a method's name, its parameters and the request's id."""


def respond(data: bytes, invoke: Invoke) -> Json | list[Json] | None:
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


def encodable(reply: Json) -> Json:
    """Return the reply or, if JSON cannot hold it, an error that takes its place."""
    try:
        json.dumps(reply, allow_nan=False)
    except Exception as error:
        return _crash(reply["id"], "Encoding a reply", error)
    return reply


def is_crash(reply: Json) -> bool:
    return "error" in reply and reply["error"]["code"] == INTERNAL_ERROR


def _crash(call_id: Any, what: str, error: BaseException) -> Json:
    return _error_message(call_id, INTERNAL_ERROR, str(logs.unexpected(what, error)))


def error_reply(call_id: Any, error: TenfourError) -> Json:
    number = _NUMBERS.get(error.code, OPERATION_FAILED)
    return _error_message(call_id, number, str(error), error.details | {"code": error.code})


def _error_message(call_id: Any, number: int, message: str, data: Json | None = None) -> Json:
    error = {"code": number, "message": message} | ({"data": data} if data else {})
    return {"jsonrpc": "2.0", "id": call_id, "error": error}


Method = Callable[[Caller, Json], Any]


@dataclass
class RpcReply:
    message: Json | list[Json] | None = None
    readers: list[Caller] = field(default_factory=list)
    text: str = "null"
    """The message as JSON."""

    def encode(self) -> None:
        """Set the text. A call that crashed shows its client no mail, so that mail is unread again."""
        try:
            self.text = json.dumps(self.message, allow_nan=False)
        except Exception:
            checked = [encodable(each) for each in self._parts]
            self.message = checked if isinstance(self.message, list) else checked[0]
            self.text = json.dumps(self.message)
        if any(map(is_crash, self._parts)):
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


class CallHandler:
    """A transport says who the caller is, and which methods it has."""

    def __init__(self) -> None:
        self._waits: dict[Any, Interrupt] = {}
        self.is_ended = False

    def answer(self, data: bytes, on_wait: Callable[[], None] = lambda: None) -> RpcReply:
        """`make_way` is called when a call begins to wait."""
        reply = RpcReply()

        def invoke(method: str, params: Json, call_id: Any) -> Any:
            if method == "$/cancel":
                return self._cancel(params.get("id"))
            interrupt, readers = Interrupt(on_wait), list[Caller]()
            ticket = object() if call_id is None or call_id in self._waits else call_id
            self._waits[ticket] = interrupt
            if self.is_ended:
                interrupt.set()
            try:
                return self._invoke(method, params, interrupt, readers)
            finally:
                self._waits.pop(ticket, None)
                if call_id is None:  # What a notification reads reaches nobody.
                    RpcReply(None, readers).settle(was_sent=False)
                reply.readers += readers

        reply.message = respond(data, invoke)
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


def unknown_method(method: str, known: Mapping[str, object]) -> UnknownMethod:
    hint = names.suggestion(method[:80], known) or f" The methods are {', '.join(known)}."
    return UnknownMethod(f"There is no method {method!r:.40}.{hint}")
