"""The OpenAPI description, from the declarations. It is 3.0, which every client generator reads."""

import types
from datetime import datetime
from functools import cache
from typing import Any, Literal, Union, get_args, get_origin, get_type_hints

from tenfour.api.declare import REQUIRED, Operation, Parameter
from tenfour.remote.client_transports import PROTOCOL
from tenfour.rpc.dispatcher import NETWORK_OPERATIONS
from tenfour.rpc.jsonrpc import Json
from tenfour.structs import is_struct, json_fields

STATUSES = {
    "invalid": 400,
    "unauthorized": 401,
    "refused": 403,
    **dict.fromkeys(["not_found", "unknown_method"], 404),
    **dict.fromkeys(["conflict", "deadlock"], 409),
    "too_large": 413,
    **dict.fromkeys(["failed", "timed_out"], 422),  # After a 408 or a 504, clients ask again by themselves.
    "busy": 429,
    "store": 500,
    "unreachable": 503,
}
"""The HTTP status of each error code, where there is no JSON-RPC envelope to carry it."""

_SCALARS = {str: "string", bool: "boolean", int: "integer", float: "number"}
_TEXT = {"type": "string"}
_FAILURE = {
    "type": "object",
    "required": ["error"],
    "additionalProperties": True,
    "properties": {
        "error": {
            "type": "object",
            "required": ["code", "message"],
            "properties": {"code": _TEXT, "message": _TEXT},
        }
    },
}


class _Shapes:
    def __init__(self) -> None:
        self.named: dict[str, Json] = {"Failure": _FAILURE}

    def of(self, annotation: Any) -> Json:
        origin, parts = get_origin(annotation) or annotation, get_args(annotation)
        if origin in (Union, types.UnionType):
            options = [self.of(part) for part in parts if part is not types.NoneType]
            shape: Json = options[0] if len(options) == 1 else {"anyOf": options}
            if types.NoneType not in parts:
                return shape
            if "enum" in shape:
                shape["enum"].append(None)
            return (self.named[shape["$ref"].split("/")[-1]] if "$ref" in shape else shape) | {
                "nullable": True
            }
        if origin is Literal:
            return _TEXT | {"enum": list(parts)}
        if origin is list:
            return {"type": "array", "items": self.of(parts[0])}
        if origin is dict:
            return {"type": "object", "additionalProperties": parts[1] is Any or self.of(parts[1])}
        if is_struct(annotation):
            return self._record(annotation)
        if annotation is datetime:
            return _TEXT | {"format": "date-time"}
        return {"nullable": True} if annotation is Any else {"type": _SCALARS[annotation]}

    def _record(self, record: Any) -> Json:
        properties = {name: self.of(hint) for name, hint in json_fields(record).items()}
        return self.name(
            record.__name__, {"type": "object", "required": list(properties), "properties": properties}
        )

    def name(self, name: str, shape: Json) -> Json:
        self.named[name] = shape
        return {"$ref": f"#/components/schemas/{name}"}


def _parameter(parameter: Parameter) -> Json:
    return parameter.schema() | ({"minimum": 0} if parameter.types[-1] in (int, float) else {})


def _content(shape: Json, media: str = "application/json") -> Json:
    return {"content": {media: {"schema": shape}}}


def _responses(success: Json) -> Json:
    failure = {"description": "A failure."} | _content({"$ref": "#/components/schemas/Failure"})
    return {"200": {"description": "Done."} | success, "default": failure}


def _path(name: str, operation: Operation, shapes: _Shapes) -> Json:
    parameters = operation.parameters.values()
    required = [each.json_name for each in parameters if each.default is REQUIRED]
    params: Json = {"type": "object", "properties": {each.json_name: _parameter(each) for each in parameters}}
    params |= {"additionalProperties": False} | ({"required": required} if required else {})
    body = _content(shapes.name(f"{name.title().replace('_', '')}Params", params))
    result = _content(shapes.of(get_type_hints(operation.function)["return"]))
    post = {"operationId": name, "summary": operation.summary, "requestBody": {"required": True} | body}
    return {"post": post | {"responses": _responses(result)}}


@cache
def description() -> Json:
    shapes = _Shapes()
    paths = {f"/rpc/{name}": _path(name, operation, shapes) for name, operation in NETWORK_OPERATIONS.items()}
    health = {"type": "object", "properties": {"ok": {"type": "boolean"}, "protocol": {"type": "integer"}}}
    paths["/healthz"] = {
        "get": {"operationId": "healthz", "security": [], "responses": _responses(_content(health))}
    }
    paths["/events"] = {
        "get": {
            "operationId": "events",
            "summary": "Follow a run, or else the feed, as server-sent events.",
            "parameters": [{"name": name, "in": "query", "schema": _TEXT} for name in ("run", "after")],
            "responses": _responses(_content(_TEXT, "text/event-stream")),
        }
    }
    return {
        "openapi": "3.0.3",
        "info": {
            "title": "Tenfour",
            "version": str(PROTOCOL),
            "description": "Each method is also offered as JSON-RPC 2.0, at POST /rpc and on /ws.",
        },
        "security": [{"token": []}],
        "paths": paths,
        "components": {
            "securitySchemes": {"token": {"type": "http", "scheme": "bearer"}},
            "schemas": shapes.named,
        },
    }
