"""An operation is a typed function. Its signature and docstring are all that a surface needs.

In the docstring, the first line is the summary, and each `name: text` line is a parameter's help.
"""

import re
import types
from collections.abc import Callable, Collection, Mapping
from functools import cached_property, wraps
from typing import (
    Any,
    Literal,
    NamedTuple,
    TypeVar,
    Union,
    cast,
    get_args,
    get_origin,
    get_type_hints,
    is_typeddict,
)

from tenfour.config import names
from tenfour.core.caller import Caller
from tenfour.errors import Invalid
from tenfour.structs import Struct

F = TypeVar("F", bound=Callable[..., Any])

Audience = Literal["agent", "person", "local"]
"""Who may call it: any agent; only the person; anyone on this machine, and never over a network."""

_JSON_TYPES = {str: "string", bool: "boolean", int: "integer", float: "number", list: "array", dict: "object"}
_LARGEST = 1 << 53
REQUIRED: Any = object()


class Parameter(NamedTuple):
    name: str
    types: tuple[type, ...]
    choices: tuple[str, ...]
    default: Any
    positional: bool
    help: str
    fields: tuple["Parameter", ...] = ()
    """For a list of objects, the fields of each. Any other list holds text."""

    @property
    def json_name(self) -> str:
        return "from" if self.name == "sender" else self.name

    def schema(self) -> dict[str, Any]:
        if self.choices:
            shape: dict[str, Any] = {"type": "string", "enum": list(self.choices)}
        else:  # Some model providers refuse a union, and the last type can always be written.
            shape = {"type": _JSON_TYPES[self.types[-1]]}
        if list in self.types:
            shape["items"] = _object_schema(self.fields) if self.fields else {"type": "string"}
        return shape | ({"description": self.help} if self.help else {})

    def check(self, value: Any) -> None:
        if value is None and self.default is None:
            return
        if self.choices and value not in self.choices:
            raise Invalid(f"{self.json_name} cannot be {value!r:.40}. Choose from {', '.join(self.choices)}.")
        if not isinstance(value, self.types) or (isinstance(value, bool) and bool not in self.types):
            raise Invalid(f"Give {self.json_name} as {self.schema()['type']}, not as {value!r:.40}.")
        if isinstance(value, int | float) and not 0 <= value < _LARGEST:
            raise Invalid(f"{self.json_name} is out of range. Give a number from 0 up.")
        if isinstance(value, list | str) and not self.fields:
            for text in value if isinstance(value, list) else [value]:
                self._check_text(text)

    def _check_text(self, text: object) -> None:
        if not isinstance(text, str):
            raise Invalid(f"Give {self.json_name} as a list of strings.")
        try:
            text.encode()
        except UnicodeEncodeError as error:
            raise Invalid(
                f"The {self.json_name} is not valid UTF-8 (at character {error.start + 1}). "
                "Convert it, or send the path of a file that holds it."
            ) from None


class Operation(Struct):
    function: Callable[..., Any]
    kind: Audience
    piped: str | None
    """The parameter that a shell may give on standard input."""
    nothing: str
    """What to say in place of an empty result."""

    @property
    def name(self) -> str:
        return self.function.__name__

    @property
    def summary(self) -> str:
        return " ".join((self.function.__doc__ or "").split("\n\n")[0].split())

    @cached_property
    def parameters(self) -> dict[str, Parameter]:
        helps = dict(re.findall(r"^ *(\w+): (.+)$", self.function.__doc__ or "", re.MULTILINE))
        plain = vars(self.function)["__wrapped__"]  # Read directly, since `inspect` is slow to import.
        positional = plain.__code__.co_varnames[: plain.__code__.co_argcount]
        defaults = dict(zip(positional[::-1], (plain.__defaults__ or ())[::-1], strict=False))
        defaults |= plain.__kwdefaults__ or {}
        return {
            name: _parameter(
                name, hint, defaults.get(name, REQUIRED), name in positional, helps.get(name, "")
            )
            for name, hint in plain.__annotations__.items()
            if name != "return"
        }

    def schema(self) -> dict[str, Any]:
        return _object_schema(self.parameters.values())

    def call(self, receiver: object, arguments: Mapping[str, Any]) -> Any:
        """Call it with arguments from JSON."""
        known = {each.json_name: each for each in self.parameters.values()}
        for name in arguments.keys() - known.keys():
            hint = names.suggestion(name, known) or f" It takes: {', '.join(known) or 'nothing'}."
            raise Invalid(f"{self.name} has no parameter {name!r:.40}.{hint}")
        given = {known[name].name: value for name, value in arguments.items() if value is not None}
        if missing := [n for n, each in known.items() if each.default is REQUIRED and each.name not in given]:
            raise Invalid(f"{self.name} also needs {' and '.join(missing)}.")
        return self.function(receiver, **given)


def _object_schema(parameters: Collection[Parameter]) -> dict[str, Any]:
    required = [each.json_name for each in parameters if each.default is REQUIRED]
    properties = {each.json_name: each.schema() for each in parameters}
    return {"type": "object", "properties": properties} | ({"required": required} if required else {})


def _fields(item: Any) -> tuple[Parameter, ...]:
    """The fields of a TypedDict."""
    return tuple(
        _parameter(name, hint, REQUIRED if name in item.__required_keys__ else None, False, "")
        for name, hint in get_type_hints(item).items()
    )


def _parameter(name: str, hint: Any, default: Any, positional: bool, help: str) -> Parameter:
    is_union = get_origin(hint) in (Union, types.UnionType)
    accepted: list[type] = []
    choices: tuple[str, ...] = ()
    fields: tuple[Parameter, ...] = ()
    for option in get_args(hint) if is_union else [hint]:
        if get_origin(option) is Literal:
            choices = get_args(option)
            accepted.append(str)
        elif option is not types.NoneType:
            accepted += [int, float] if option is float else [get_origin(option) or option]
        if get_origin(option) is list and is_typeddict(item := get_args(option)[0]):
            fields = _fields(item)
    return Parameter(name, tuple(accepted), choices, default, positional, help, fields)


def operation(kind: Audience, *, piped: str | None = None, nothing: str = "") -> Callable[[F], F]:
    """Declare a function. From then on its arguments, and its caller's right to it, are checked."""

    def declare(function: F) -> F:
        @wraps(function)
        def checked(receiver: Any, /, *positional: Any, **named: Any) -> Any:
            if kind == "person":
                receiver._caller.require_user(f"`tenfour {declaration.name.replace('_', ' ')}`")
            parameters = declaration.parameters
            for name, value in (*zip(parameters, positional, strict=False), *named.items()):
                if name in parameters:
                    parameters[name].check(value)
            return function(receiver, *positional, **named)

        declaration = vars(checked)["operation"] = Operation(checked, kind, piped, nothing)
        return cast(F, checked)

    return declare


def operations_of(owner: type) -> dict[str, Operation]:
    """The operations of a class, in the order of its bases and of their source."""
    members = (member for base in owner.__mro__ for member in vars(base).values())
    return {m.operation.name: m.operation for m in members if hasattr(m, "operation")}


class Operations:
    """The base of each group of operations."""

    def __init__(self, caller: Caller) -> None:
        self._caller = caller
        self._hub = caller.hub

    @property
    def _me(self) -> str:
        return self._caller.agent_id
