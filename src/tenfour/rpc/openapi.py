"""Builds the OpenAPI description from the declarations. It is 3.0, which every client generator reads."""

from datetime import datetime
from functools import cache
from typing import Any, get_type_hints

from tenfour.api.declare import REQUIRED, Operation, Parameter
from tenfour.remote.rpc_client import PROTOCOL
from tenfour.rpc.jsonrpc import Json
from tenfour.rpc.token_dispatcher import NETWORK_OPERATIONS
from tenfour.structs import is_struct, json_fields
from tenfour.type_hints import TypeInfo, describe, json_schema

STATUSES = {
    "invalid": 400,
    "unauthorized": 401,
    "refused": 403,
    "not_found": 404,
    "unknown_method": 404,
    "conflict": 409,
    "deadlock": 409,
    "too_large": 413,
    "failed": 422,
    "timed_out": 422,  # After a 408 or a 504, clients ask again by themselves.
    "busy": 429,
    "store": 500,
    "unreachable": 503,
}
"""The HTTP status of each error code, where there is no JSON-RPC envelope to carry it."""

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


class _Schemas:
    """Makes the schemas of types, and collects the named ones for the description's components."""

    def __init__(self) -> None:
        self.named: dict[str, Json] = {"Failure": _FAILURE}

    def of(self, info: TypeInfo) -> Json:
        """Return a type's schema in OpenAPI 3.0, which has `nullable` in place of a null type."""
        if info.is_optional:
            options = [self.of(option) for option in info.options]
            schema: Json = options[0] if len(options) == 1 else {"anyOf": options}
            if "$ref" in schema:
                schema = self.named[schema["$ref"].split("/")[-1]]
            if "enum" in schema:
                schema["enum"].append(None)
            return schema | {"nullable": True}
        if is_struct(info.python_type):
            return self._record(info.python_type)
        if info.python_type is datetime:
            return _TEXT | {"format": "date-time"}
        if info.python_type is Any:
            return {"nullable": True}
        if info.python_type is dict and info.item.python_type is Any:
            return {"type": "object", "additionalProperties": True}
        schema = json_schema(info, self.of)
        return (_TEXT | schema) if info.choices else schema

    def _record(self, record: Any) -> Json:
        properties = {name: self.of(hint) for name, hint in json_fields(record).items()}
        return self.name(
            record.__name__, {"type": "object", "required": list(properties), "properties": properties}
        )

    def name(self, name: str, schema: Json) -> Json:
        self.named[name] = schema
        return {"$ref": f"#/components/schemas/{name}"}


def _parameter(parameter: Parameter) -> Json:
    return parameter.schema() | ({"minimum": 0} if parameter.types[-1] in (int, float) else {})


def _content(schema: Json, media: str = "application/json") -> Json:
    return {"content": {media: {"schema": schema}}}


def _responses(success: Json) -> Json:
    failure = {"description": "A failure."} | _content({"$ref": "#/components/schemas/Failure"})
    return {"200": {"description": "Done."} | success, "default": failure}


def _path(name: str, operation: Operation, schemas: _Schemas) -> Json:
    parameters = operation.parameters.values()
    required = [each.json_name for each in parameters if each.default is REQUIRED]
    params: Json = {"type": "object", "properties": {each.json_name: _parameter(each) for each in parameters}}
    params |= {"additionalProperties": False} | ({"required": required} if required else {})
    body = _content(schemas.name(f"{name.title().replace('_', '')}Params", params))
    result = _content(schemas.of(describe(get_type_hints(operation.function)["return"])))
    post = {"operationId": name, "summary": operation.summary, "requestBody": {"required": True} | body}
    return {"post": post | {"responses": _responses(result)}}


@cache
def description() -> Json:
    schemas = _Schemas()
    paths = {
        f"/rpc/{name}": _path(name, operation, schemas) for name, operation in NETWORK_OPERATIONS.items()
    }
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
            "schemas": schemas.named,
        },
    }
