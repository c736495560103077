"""JSON-RPC 2.0, whatever carries it: from one message's bytes to a reply."""

import json
import math
from collections.abc import Callable
from typing import Any

from tenfour.core import limits
from tenfour.core.structs import as_json
from tenfour.errors import Invalid, TenfourError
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
        return failure(None, PARSE_ERROR, f"That is not JSON in UTF-8: {error}.")
    if isinstance(message, list) and len(message) > limits.BATCH_CALLS:
        return failure(None, INVALID_REQUEST, f"A batch takes up to {limits.BATCH_CALLS} calls. Split it.")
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
        return failure(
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
        reply = refusal(call_id, error)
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
    return failure(call_id, INTERNAL_ERROR, str(logs.unexpected(what, error)))


def refusal(call_id: Any, error: TenfourError) -> Json:
    number = _NUMBERS.get(error.code, OPERATION_FAILED)
    return failure(call_id, number, str(error), error.details | {"code": error.code})


def failure(call_id: Any, number: int, message: str, data: Json | None = None) -> Json:
    error = {"code": number, "message": message} | ({"data": data} if data else {})
    return {"jsonrpc": "2.0", "id": call_id, "error": error}
