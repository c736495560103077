"""The base of all that operations return, and its form in JSON, where `sender` is `from`."""

import json
from datetime import datetime
from functools import cache
from types import NoneType, UnionType
from typing import Any, Self, TypeVar, Union, cast, dataclass_transform, get_args, get_origin, get_type_hints

T = TypeVar("T")


@dataclass_transform(frozen_default=True)
class Struct:
    """Fixed, named fields. As dataclasses, they took a quarter of a command's time."""

    _fields: tuple[str, ...] = ()

    def __init_subclass__(cls) -> None:
        cls._fields += tuple(cls.__annotations__)

    def __init__(self, *values: Any, **named: Any) -> None:
        given = dict(zip(self._fields[: len(values)], values, strict=True), **named)
        for name in self._fields:
            vars(self)[name] = given.pop(name) if name in given else getattr(self, name)
        if given:
            raise TypeError(f"A {type(self).__name__} has no field {', '.join(given)}.")

    def __setattr__(self, name: str, value: Any) -> None:
        raise AttributeError(f"A {type(self).__name__} cannot be changed.")

    def __eq__(self, other: object) -> bool:
        return type(other) is type(self) and vars(other) == vars(self)

    def __hash__(self) -> int:
        return hash(tuple(vars(self).values()))

    def __repr__(self) -> str:
        return (
            f"{type(self).__name__}({', '.join(f'{name}={value!r}' for name, value in vars(self).items())})"
        )

    def _replace(self, **changes: Any) -> Self:
        return type(self)(**vars(self) | changes)


def is_struct(shape: Any) -> bool:
    return isinstance(shape, type) and issubclass(shape, Struct)


@cache
def json_fields(shape: Any) -> dict[str, Any]:
    """The type of each field of a struct, by its name in JSON."""
    hints = get_type_hints(shape)
    return {_json_name(name): hints[name] for name in shape._fields}


def _json_name(name: str) -> str:
    return "from" if name == "sender" else name


def as_json(value: Any) -> Any:
    if isinstance(value, Struct):
        return {_json_name(name): as_json(item) for name, item in vars(value).items()}
    if isinstance(value, list):
        return [as_json(item) for item in value]
    if isinstance(value, datetime):
        return value.isoformat(timespec="milliseconds")
    return value


def from_json(shape: type[T], value: Any) -> T:
    """The reverse of `as_json`. It passes over a newer server's fields, and defaults an older one's."""
    found: Any = value
    if value is not None and get_origin(shape) in (Union, UnionType):
        options = [each for each in get_args(shape) if each is not NoneType]
        fitting = [
            each for each in options if not is_struct(each) or json_fields(each).keys() <= value.keys()
        ]
        found = from_json(max(fitting, key=lambda each: is_struct(each) and len(each._fields)), value)
    elif get_origin(shape) is list:
        found = [from_json(get_args(shape)[0], item) for item in value]
    elif is_struct(shape):
        fields = zip(cast(Any, shape)._fields, json_fields(cast(Any, shape)).items(), strict=True)
        found = shape(**{name: from_json(hint, value[key]) for name, (key, hint) in fields if key in value})
    elif shape is datetime:
        found = datetime.fromisoformat(value)
    return cast(T, found)


def as_text(value: Any, indent: int | None = None) -> str:
    return value if isinstance(value, str) else json.dumps(value, ensure_ascii=False, indent=indent)
