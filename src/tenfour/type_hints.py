"""Reads type annotations. This is the only module that takes one apart.

`describe` turns an annotation into a `TypeInfo`. From that come the checks on an operation's arguments, the
schemas of tools, steps and the OpenAPI description, and the records that a client rebuilds from JSON.
"""

from collections.abc import Callable
from types import NoneType, UnionType
from typing import Any, Literal, NamedTuple, Union, get_args, get_origin, get_type_hints, is_typeddict

JSON_TYPES: dict[type, str] = {
    str: "string",
    bool: "boolean",
    int: "integer",
    float: "number",
    list: "array",
    dict: "object",
    NoneType: "null",
}


class TypeInfo(NamedTuple):
    """What one annotation allows."""

    python_type: Any
    """A class without its parameters, such as `list`; or `Any`, `Literal` or `UnionType`."""
    parts: tuple["TypeInfo", ...] = ()
    """A union's members, or a generic class's parameters."""
    choices: tuple[Any, ...] = ()
    """A literal's values."""

    @property
    def options(self) -> tuple["TypeInfo", ...]:
        """The types other than None that a value may have."""
        members = self.parts if self.python_type is UnionType else (self,)
        return tuple(member for member in members if member.python_type is not NoneType)

    @property
    def is_optional(self) -> bool:
        return self.python_type is UnionType and len(self.options) < len(self.parts)

    @property
    def item(self) -> "TypeInfo":
        """The type of a list's items, or of a dict's values."""
        return self.parts[-1] if self.parts else TypeInfo(Any)

    @property
    def fields(self) -> dict[str, "TypeInfo"]:
        """The type of each annotated field of a class, such as a TypedDict."""
        return {name: describe(hint) for name, hint in get_type_hints(self.python_type).items()}


def describe(annotation: Any) -> TypeInfo:
    origin = get_origin(annotation)
    if origin is None:
        return TypeInfo(Any if annotation is object else annotation)
    if origin is Literal:
        return TypeInfo(Literal, choices=get_args(annotation))
    parts = tuple(describe(part) for part in get_args(annotation))
    return TypeInfo(UnionType if origin is Union else origin, parts)


def json_schema(
    info: TypeInfo, of_part: Callable[[TypeInfo], dict[str, Any]] | None = None
) -> dict[str, Any]:
    """Return the JSON Schema of a type. A caller that writes some types in its own way passes `of_part`."""
    of_part = of_part or json_schema
    python_type = info.python_type
    if python_type is Any:
        return {}
    if python_type is UnionType:
        return {"anyOf": [of_part(part) for part in info.parts]}
    if python_type is Literal:
        return {"enum": list(info.choices)}
    if python_type is list:
        return {"type": "array", "items": of_part(info.item)}
    if python_type is dict:
        return {"type": "object", "additionalProperties": of_part(info.item)}
    if is_typeddict(python_type):
        properties = {name: of_part(field) for name, field in info.fields.items()}
        return {"type": "object", "properties": properties, "required": sorted(python_type.__required_keys__)}
    if python_type not in JSON_TYPES:
        raise TypeError(
            f"{python_type} is not a JSON type. Use str, int, float, bool, list, dict or TypedDict"
        )
    return {"type": JSON_TYPES[python_type]}
