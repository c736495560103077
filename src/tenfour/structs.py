"""`Struct` is the base class of the records that operations return. This module also converts them to JSON.

A record has the same fields in Python and in JSON, except that `sender` is `from`.
"""

import json
from datetime import datetime
from functools import cache
from types import UnionType
from typing import Any, Self, TypeVar, cast, dataclass_transform

from tenfour.type_hints import TypeInfo, describe

T = TypeVar("T")


class _DataclassAttribute:
    """One of the attributes by which `dataclasses` knows a dataclass. It is made when it is first read."""

    def __set_name__(self, owner: type, name: str) -> None:
        self._name = name

    def __get__(self, instance: object, owner: Any) -> Any:
        return getattr(_equivalent_dataclass(owner), self._name)


@cache
def _equivalent_dataclass(struct: Any) -> type:
    from dataclasses import MISSING, field, make_dataclass

    hints = {name: hint for base in struct.__mro__[-2::-1] for name, hint in base.__annotations__.items()}
    fields = []
    for name in struct._fields:
        default = getattr(struct, name, MISSING)
        if default.__hash__ is None:  # A dataclass refuses a list or a dict as a plain default.
            fields.append((name, hints[name], field(default_factory=default.copy)))
        else:
            fields.append((name, hints[name], field(default=default)))
    return make_dataclass(struct.__name__, fields, frozen=True, kw_only=True)


@dataclass_transform(frozen_default=True)
class Struct:
    """An immutable record with named fields, which `dataclasses.asdict`, `fields` and `replace` accept.

    Records are not declared with `@dataclass`, because that took a quarter of a command's time. Declaring
    a `NamedTuple` costs five times as much as this, so the modules that every command loads prefer it too.
    """

    _fields: tuple[str, ...] = ()
    __dataclass_fields__ = _DataclassAttribute()
    __dataclass_params__ = _DataclassAttribute()

    def __init_subclass__(cls, *, kw_only: bool = False) -> None:
        """`kw_only` tells a type checker that required fields may follow a base class's optional ones."""
        cls._fields += tuple(cls.__annotations__)
        cls.__match_args__ = cls._fields  # type: ignore[attr-defined, misc]

    def __init__(self, *values: Any, **named: Any) -> None:
        given = dict(zip(self._fields[: len(values)], values, strict=True), **named) if values else named
        attributes = vars(self)
        for name in self._fields:
            attributes[name] = given.pop(name) if name in given else getattr(type(self), name)
        if given:
            raise TypeError(f"A {type(self).__name__} has no field {', '.join(given)}.")

    def __setattr__(self, name: str, value: Any) -> None:
        raise AttributeError(f"A {type(self).__name__} cannot be changed.")

    def __eq__(self, other: object) -> bool:
        return type(other) is type(self) and vars(other) == vars(self)

    def __hash__(self) -> int:
        return hash(tuple(vars(self).values()))

    def __repr__(self) -> str:
        fields = ", ".join(f"{name}={value!r}" for name, value in vars(self).items())
        return f"{type(self).__name__}({fields})"

    def _replace(self, **changes: Any) -> Self:
        return type(self)(**vars(self) | changes)

    __replace__ = _replace  # For `copy.replace`.


def is_struct(python_type: Any) -> bool:
    return isinstance(python_type, type) and issubclass(python_type, Struct)


@cache
def json_fields(struct: Any) -> dict[str, TypeInfo]:
    """Return the type of each field of a record class, by the field's name in JSON."""
    types = describe(struct).fields
    return {_json_name(name): types[name] for name in struct._fields}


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


def from_json(annotation: type[T], value: Any) -> T:
    """Reverse `as_json`. A newer server's extra fields are ignored, and missing ones get their defaults."""
    return cast(T, _rebuild(describe(annotation), value))


def _rebuild(info: TypeInfo, value: Any) -> Any:
    python_type = info.python_type
    if python_type is UnionType and value is not None:
        return _rebuild(max(info.options, key=lambda option: _fit(option, value)), value)
    if python_type is list:
        return [_rebuild(info.item, item) for item in value]
    if is_struct(python_type):
        fields = zip(python_type._fields, json_fields(python_type).items(), strict=True)
        return python_type(
            **{name: _rebuild(part, value[key]) for name, (key, part) in fields if key in value}
        )
    if python_type is datetime:
        return datetime.fromisoformat(value)
    return value


def _fit(option: TypeInfo, value: Any) -> int:
    """Rank a member of a union. The best is the largest record, if the value has all that it needs."""
    if not is_struct(option.python_type):
        return 0
    fields = json_fields(option.python_type)
    required = {
        _json_name(name) for name in option.python_type._fields if not hasattr(option.python_type, name)
    }
    return len(fields) if required <= value.keys() else -1


def as_text(value: Any, indent: int | None = None) -> str:
    """Return a string as it is, and any other value as JSON."""
    return value if isinstance(value, str) else json.dumps(value, ensure_ascii=False, indent=indent)
