"""Turns one JSON-RPC 2.0 message into a reply, for every transport.

`tenfour mcp` imports this module too, so it must not import the store.
"""

import json
import math
from collections.abc import Callable, Mapping
from typing import Any

from tenfour.config import limits, names
from tenfour.errors import Invalid, TenfourError, UnknownMethod
from tenfour.structs import as_json
from tenfour.system import logs

PARSE_ERROR = -32700
INVALID_REQUEST = -32600
UNKNOWN_METHOD = -32601
INVALID_PARAMS = -32602
INTERNAL_ERROR = -32603
OPERATION_FAILED = -32000
_NUMBERS = {
    "unknown_method": UNKNOWN_METHOD,
    "invalid": INVALID_PARAMS,
    "too_large": INVALID_REQUEST,
    "unsupported_version": -32022,  # MCP chose this one.
}

Json = dict[str, Any]
Invoke = Callable[[str, Json, Any], Any]
"""It takes a method's name, its parameters and the request's id, and returns the result."""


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
        reply = crash_reply(call_id, request["method"], error)
    return reply if "id" in request else None


def crash_reply(call_id: Any, what: str, error: BaseException) -> Json:
    return _error_message(call_id, INTERNAL_ERROR, str(logs.unexpected(what, error)))


def error_reply(call_id: Any, error: TenfourError) -> Json:
    number = _NUMBERS.get(error.code, OPERATION_FAILED)
    return _error_message(call_id, number, str(error), error.details | {"code": error.code})


def _error_message(call_id: Any, number: int, message: str, data: Json | None = None) -> Json:
    error = {"code": number, "message": message} | ({"data": data} if data else {})
    return {"jsonrpc": "2.0", "id": call_id, "error": error}


def unknown_method(method: str, known: Mapping[str, object]) -> UnknownMethod:
    hint = names.suggestion(method[:80], known) or f" The methods are {', '.join(known)}."
    return UnknownMethod(f"There is no method {method!r:.40}.{hint}")
