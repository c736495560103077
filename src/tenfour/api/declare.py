"""Declaring an operation: a typed method whose signature and docstring are all that a surface needs.

The first paragraph of the docstring is the summary, and each `name: text` line is a parameter's help.
Any other paragraph gives details, which `--help` and the reference show after the parameters.
"""

import os
import re
from collections.abc import Callable, Collection, Mapping, Sequence
from functools import cached_property, wraps
from typing import Any, Literal, TypeVar, cast, is_typeddict

from tenfour.api import housekeeping
from tenfour.config import names
from tenfour.core.caller import Caller
from tenfour.errors import Invalid
from tenfour.structs import Struct
from tenfour.type_hints import JSON_TYPES, TypeInfo, describe

F = TypeVar("F", bound=Callable[..., Any])

Audience = Literal["agent", "user", "local"]
"""Who may call an operation: any agent, only the user, or anyone on this machine but never over a network."""

StrPath = str | os.PathLike[str]
"""Text or a path object. Only Python can pass the object; on every other surface it is text."""
Paths = StrPath | Sequence[StrPath]

_NUMBER_LIMIT = 1 << 53
REQUIRED: Any = object()


def path_list(paths: Paths | None) -> list[str]:
    """Return no path, one or several as a list of text."""
    if paths is None:
        return []
    if isinstance(paths, str | os.PathLike):
        return [os.fspath(paths)]
    return [os.fspath(path) for path in paths]


class Parameter(Struct):
    """One parameter of an operation. `types` are those that it can have in JSON."""

    name: str
    types: tuple[type, ...]
    choices: tuple[str, ...]
    default: Any
    positional: bool
    help: str
    fields: tuple["Parameter", ...] = ()
    """For a list of objects, the fields of each. Any other list holds text."""
    is_path: bool = False
    """True if a path object may stand for any of its text."""

    @property
    def json_name(self) -> str:
        return "from" if self.name == "sender" else self.name

    def schema(self) -> dict[str, Any]:
        schema: dict[str, Any]
        if self.choices:
            schema = {"type": "string", "enum": list(self.choices)}
        else:  # Some model providers refuse a union, and the last type can always be written.
            schema = {"type": JSON_TYPES[self.types[-1]]}
        if list in self.types:
            schema["items"] = _object_schema(self.fields) if self.fields else {"type": "string"}
        if self.help:
            schema["description"] = self.help
        return schema

    def to_plain(self, value: Any) -> Any:
        """Return an argument as it would be in JSON, with text in place of each path object."""
        if not self.is_path or isinstance(value, str | bytes):
            return value
        if isinstance(value, os.PathLike):
            return os.fspath(value)
        if isinstance(value, Sequence):
            return [self.to_plain(item) for item in value]
        return value

    def check(self, value: Any) -> None:
        """Raise `Invalid` unless the value fits this parameter."""
        value = self.to_plain(value)
        if value is None and self.default is None:
            return
        if self.choices and value not in self.choices:
            raise Invalid(f"{self.json_name} cannot be {value!r:.40}. Choose from {', '.join(self.choices)}.")
        if not isinstance(value, self.types) or (isinstance(value, bool) and bool not in self.types):
            raise Invalid(f"Give {self.json_name} as {self.schema()['type']}, not as {value!r:.40}.")
        if isinstance(value, int | float) and not 0 <= value < _NUMBER_LIMIT:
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
                "Convert it, or save it in a file and attach that (--attach)."
            ) from None


class Operation(Struct):
    """A declared method, as the surfaces see it."""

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

    @property
    def details(self) -> list[str]:
        """The docstring's paragraphs, apart from the summary and the list of parameters."""
        _, *paragraphs = (" ".join(each.split()) for each in (self.function.__doc__ or "").split("\n\n"))
        return [each for each in paragraphs if each.partition(":")[0] not in self.parameters]

    @cached_property
    def parameters(self) -> dict[str, Parameter]:
        helps = dict(re.findall(r"^ *(\w+): (.+)$", self.function.__doc__ or "", re.MULTILINE))
        plain = vars(self.function)["__wrapped__"]  # Read directly, since `inspect` is slow to import.
        positional = plain.__code__.co_varnames[: plain.__code__.co_argcount]
        defaults = dict(zip(positional[::-1], (plain.__defaults__ or ())[::-1], strict=False))
        defaults |= plain.__kwdefaults__ or {}
        return {
            name: _parameter(
                name,
                describe(hint),
                default=defaults.get(name, REQUIRED),
                positional=name in positional,
                help=helps.get(name, ""),
            )
            for name, hint in plain.__annotations__.items()
            if name != "return"
        }

    def schema(self) -> dict[str, Any]:
        return _object_schema(self.parameters.values())

    def call(self, receiver: object, arguments: Mapping[str, Any]) -> Any:
        """Call the method of `receiver` with arguments from JSON."""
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
    schema = {"type": "object", "properties": properties}
    if required:
        schema["required"] = required
    return schema


def _fields(typed_dict: TypeInfo) -> tuple[Parameter, ...]:
    required = typed_dict.python_type.__required_keys__
    return tuple(
        _parameter(name, info, default=REQUIRED if name in required else None)
        for name, info in typed_dict.fields.items()
    )


def _parameter(
    name: str, info: TypeInfo, *, default: Any, positional: bool = False, help: str = ""
) -> Parameter:
    accepted: list[type] = []
    choices: tuple[str, ...] = ()
    fields: tuple[Parameter, ...] = ()
    is_path = False
    for option in info.options:
        if option.choices:
            choices = option.choices
            accepted.append(str)
        elif option.python_type is os.PathLike:
            is_path = True
        elif option.python_type is float:
            accepted += [int, float]
        elif option.python_type in (list, Sequence):
            accepted.append(list)
            if is_typeddict(option.item.python_type):
                fields = _fields(option.item)
        else:
            accepted.append(option.python_type)
    return Parameter(
        name=name,
        types=tuple(accepted),
        choices=choices,
        default=default,
        positional=positional,
        help=help,
        fields=fields,
        is_path=is_path,
    )


def operation(kind: Audience, *, piped: str | None = None, nothing: str = "") -> Callable[[F], F]:
    """Declare a method as an operation. Each call then checks its arguments, and the caller's right to it."""

    def declare(function: F) -> F:
        @wraps(function)
        def checked(receiver: Any, /, *positional: Any, **named: Any) -> Any:
            if kind == "user":
                receiver._caller.require_user(f"`tenfour {declaration.name.replace('_', ' ')}`")
            parameters = declaration.parameters
            for name, value in (*zip(parameters, positional, strict=False), *named.items()):
                if name in parameters:
                    parameters[name].check(value)
            result = function(receiver, *positional, **named)
            if isinstance(receiver, Operations):
                housekeeping.prune_if_due(receiver._hub)
            return result

        declaration = vars(checked)["operation"] = Operation(checked, kind, piped, nothing)
        return cast(F, checked)

    return declare


def operations_of(owner: type) -> dict[str, Operation]:
    """Return the operations of a class, in the order of its bases and of their source."""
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
