"""The validators of `jsonschema`, extended so that a check ends in bounded time.

A schema and the value checked against it may both come from a peer. Each keyword therefore looks at a time
limit before it runs. The keywords that could run for long in one call, because they use `re` or compare
every item with every other, are replaced.
"""

import json
import math
import time
from collections.abc import Callable, Hashable, Iterable, Iterator
from contextlib import contextmanager
from contextvars import ContextVar
from functools import cache, cached_property
from typing import Any

from jsonschema import Draft202012Validator, FormatChecker, ValidationError, exceptions, validators
from referencing import Registry, Resource
from referencing.exceptions import Unresolvable
from referencing.jsonschema import DRAFT202012, lookup_recursive_ref, specification_with

from tenfour.config import limits
from tenfour.core.requests.schema_patterns import compile_pattern

SECONDS = 2
SECONDS_PER_MIB = 10  # More for a large value, since a plain check of one takes seconds too.

Schema = dict[str, Any]
Errors = Iterator[ValidationError]
Keyword = Callable[[Any, Any, Any, Schema], Iterable[ValidationError] | None]


class TimeLimit:
    """The processor time that one check may take, so that a busy machine refuses no more than an idle one."""

    def __init__(self, value: Any, seconds: float) -> None:
        self._value, self._seconds = value, seconds
        self._started = time.thread_time()

    @cached_property
    def _seconds_for_size(self) -> float:
        size = len(json.dumps(self._value, ensure_ascii=False, default=str))
        return SECONDS_PER_MIB * size / (1 << 20)

    def remaining(self) -> float:
        left = self._seconds + self._seconds_for_size - (time.thread_time() - self._started)
        if left <= 0:
            raise TimeoutError
        return left

    def check(self) -> None:
        if time.thread_time() - self._started > self._seconds:  # Most checks never need the value's size.
            self.remaining()


_time_limit: ContextVar[TimeLimit] = ContextVar("time_limit")
_reads_python: ContextVar[bool] = ContextVar("reads_python", default=False)


@contextmanager
def reading_patterns_as_python() -> Iterator[None]:
    """Give patterns the meaning that they have to `re`, which version 0.1.0 recorded its runs with."""
    token = _reads_python.set(True)
    try:
        yield
    finally:
        _reads_python.reset(token)


def for_values(schema: Schema) -> Any:
    """Make a validator that checks values against the schema."""
    # An empty registry, because the default one fetches references from the network.
    return _bounded(validators.validator_for(schema, Draft202012Validator))(schema, registry=Registry())


def value_error(validator: Any, value: Any) -> ValidationError | None:
    """Find the error that best says why the value does not fit. Raise TimeoutError at the time limit."""
    token = _time_limit.set(TimeLimit(value, SECONDS))
    try:
        error: ValidationError | None = exceptions.best_match(validator.iter_errors(value))
        return error
    finally:
        _time_limit.reset(token)


def schema_error(schema: Schema) -> ValidationError | None:
    """Find the first way in which the schema breaks the rules of its draft."""
    draft = validators.validator_for(schema, Draft202012Validator)
    formats = FormatChecker(())
    formats.checkers = dict(draft.FORMAT_CHECKER.checkers)
    formats.checks("regex", ValueError)(lambda text: not isinstance(text, str) or bool(compile_pattern(text)))
    validator = _bounded(draft)(draft.META_SCHEMA, format_checker=formats, registry=Registry())
    token = _time_limit.set(TimeLimit(schema, math.inf))  # A draft's rules take time in step with the size.
    try:
        return next(validator.iter_errors(schema), None)
    finally:
        _time_limit.reset(token)


def broken_reference(schema: Schema) -> str | None:
    """Find a reference that leads to no schema, by the rules of the draft and from the nearest `$id`."""
    validator = for_values(schema)
    draft = specification_with(validator.ID_OF(validator.META_SCHEMA))
    unvisited, seen = [(draft.create_resource(schema), validator._resolver)], set()
    while unvisited:
        resource, resolver = unvisited.pop()
        if not isinstance(resource.contents, dict) or id(resource.contents) in seen:
            continue
        seen.add(id(resource.contents))
        for keyword in {"$ref", "$dynamicRef"} & resource.contents.keys() & validator.VALIDATORS.keys():
            reference = str(resource.contents[keyword])
            try:
                target = resolver.lookup(reference)
            except (Unresolvable, ValueError, TypeError, AttributeError):  # A pointer can lead into any data.
                return reference
            if not isinstance(target.contents, dict | bool):
                return reference
            unvisited.append((Resource.from_contents(target.contents, draft), target.resolver))
        parts = (part for part in resource.subresources() if isinstance(part.contents, dict))
        unvisited += [(part, resolver.in_subresource(part)) for part in parts]
    return None


@cache
def _bounded(draft: Any) -> Any:
    keywords = {name: _timed(_REPLACED.get(name, keyword)) for name, keyword in draft.VALIDATORS.items()}
    extended = validators.extend(draft, keywords)  # type: ignore[no-untyped-call]
    library_evolve = extended.evolve

    def evolve(self: Any, **changes: Any) -> Any:
        """The library goes back to a validator of its own for a part that names a `$schema`."""
        evolved = library_evolve(self, **changes)
        if isinstance(evolved, extended):
            return evolved
        other_draft: Any = type(evolved)
        return _bounded(other_draft)(
            evolved.schema, format_checker=evolved.format_checker, _resolver=evolved._resolver
        )

    extended.evolve = evolve
    return extended


def _timed(keyword: Keyword) -> Keyword:
    def apply(validator: Any, argument: Any, value: Any, schema: Schema) -> Errors:
        _time_limit.get().check()
        return map(_shortened, keyword(validator, argument, value, schema) or ())

    return apply


def _shortened(error: ValidationError) -> ValidationError:
    """Cut the middle out of a long message. It quotes the whole value, and `anyOf` keeps every message."""
    if len(error.message) > 203:
        error.message = f"{error.message[:100]} … {error.message[-100:]}"
        error.args = (error.message,)
    return error


def _matches(pattern: str, text: str) -> bool:
    compiled, time_limit = compile_pattern(pattern, as_python=_reads_python.get()), _time_limit.get()
    timeout = min(time_limit.remaining(), limits.LONGEST_DURATION)
    return compiled.search(text, timeout=timeout, concurrent=True) is not None


def _pattern(validator: Any, pattern: str, value: Any, schema: Schema) -> Errors:
    if isinstance(value, str) and not _matches(pattern, value):
        yield ValidationError(f"{value!r} does not match {pattern!r}")


def _pattern_properties(validator: Any, parts: Schema, value: Any, schema: Schema) -> Errors:
    if isinstance(value, dict):
        for pattern, part in parts.items():
            for key in value:
                if _matches(pattern, key):
                    yield from validator.descend(value[key], part, path=key, schema_path=pattern)


def _is_declared(key: str, schema: Schema) -> bool:
    patterns = schema.get("patternProperties", ())
    return key in schema.get("properties", ()) or any(_matches(pattern, key) for pattern in patterns)


def _additional_properties(validator: Any, part: Any, value: Any, schema: Schema) -> Errors:
    if isinstance(value, dict) and part is not True:
        extra = {key: each for key, each in value.items() if not _is_declared(key, schema)}
        yield from _check_extra(validator, part, extra, "Additional properties", sorted(extra))


def _additional_items(validator: Any, part: Any, value: Any, schema: Schema) -> Errors:
    """Check what follows a tuple. The library fails with a TypeError where `items` is true or false."""
    if isinstance(value, list) and isinstance(schema.get("items"), list):
        extra = dict(enumerate(value[len(schema["items"]) :], len(schema["items"])))
        yield from _check_extra(validator, part, extra, "Additional items", list(extra.values()))


def _unevaluated_properties(validator: Any, part: Any, value: Any, schema: Schema) -> Errors:
    if not isinstance(value, dict):
        return
    extra = value
    for applied in _applied_in_place(validator, value):
        inner = applied.schema
        if "additionalProperties" in inner or (applied is not validator and "unevaluatedProperties" in inner):
            return
        extra = {key: each for key, each in extra.items() if not _is_declared(key, inner)}
    yield from _check_extra(validator, part, extra, "Unevaluated properties", sorted(extra))


def _unevaluated_items(validator: Any, part: Any, value: Any, schema: Schema) -> Errors:
    if not isinstance(value, list):
        return
    extra = dict(enumerate(value))
    for applied in _applied_in_place(validator, value):
        inner = applied.schema
        if isinstance(inner.get("items"), list):  # As draft 2019-09 writes a prefix.
            prefix, covers_the_rest = inner["items"], "additionalItems" in inner
        else:
            prefix, covers_the_rest = inner.get("prefixItems", ()), "items" in inner
        if covers_the_rest or (applied is not validator and "unevaluatedItems" in inner):
            return
        contains = _for_part(applied, inner.get("contains", False))
        extra = {
            index: item
            for index, item in extra.items()
            if index >= len(prefix) and not ("contains" in inner and contains.is_valid(item))
        }
    yield from _check_extra(validator, part, extra, "Unevaluated items", list(extra.values()))


def _check_extra(validator: Any, part: Any, extra: dict[Any, Any], what: str, shown: list[Any]) -> Errors:
    if part is not False:
        for place, each in extra.items():
            yield from validator.descend(each, part, path=place)
    elif extra:
        verb = "was" if len(shown) == 1 else "were"
        yield ValidationError(f"{what} are not allowed ({', '.join(map(repr, shown))} {verb} unexpected)")


def _for_part(validator: Any, part: Any) -> Any:
    resolver = validator._resolver.in_subresource(DRAFT202012.create_resource(part))
    return validator.evolve(schema=part, _resolver=resolver)


def _applied_in_place(validator: Any, value: Any) -> Iterator[Any]:
    """Yield the validator, and one for each part of its schema that applies to this same value."""
    _time_limit.get().check()
    schema = validator.schema
    if isinstance(schema, bool):
        return
    yield validator
    targets = [validator._resolver.lookup(schema[name]) for name in ("$ref", "$dynamicRef") if name in schema]
    if "$recursiveRef" in schema:
        targets.append(lookup_recursive_ref(validator._resolver))
    for target in targets:
        referred = validator.evolve(schema=target.contents, _resolver=target.resolver)
        yield from _applied_in_place(referred, value)
    for part in _parts_in_force(validator, value):
        yield from _applied_in_place(_for_part(validator, part), value)


def _parts_in_force(validator: Any, value: Any) -> list[Any]:
    schema = validator.schema
    choices = [*schema.get("anyOf", ()), *schema.get("oneOf", ())]
    parts = [
        *schema.get("allOf", ()),
        *(each for each in choices if _for_part(validator, each).is_valid(value)),
    ]
    if isinstance(value, dict):
        parts += [part for key, part in schema.get("dependentSchemas", {}).items() if key in value]
    if "if" in schema:
        branch = ("if", "then") if _for_part(validator, schema["if"]).is_valid(value) else ("else",)
        parts += [schema[name] for name in branch if name in schema]
    return parts


def _unique_items(validator: Any, is_required: bool, value: Any, schema: Schema) -> Errors:
    if is_required and isinstance(value, list) and len({_hashable(item) for item in value}) < len(value):
        yield ValidationError(f"{value!r} has non-unique elements")


def _hashable(value: Any) -> Hashable:
    """Return a form that is equal where JSON values are: 1 is 1.0, and is not true."""
    _time_limit.get().check()
    if isinstance(value, dict):
        return frozenset((key, _hashable(each)) for key, each in value.items())
    if isinstance(value, list):
        return tuple(_hashable(each) for each in value)
    # Numbers become text, because numbers with one hash are easy to choose, and would make the set slow.
    return repr(int(value) if isinstance(value, float) and value.is_integer() else value)


_REPLACED: dict[str, Keyword] = {
    "pattern": _pattern,
    "patternProperties": _pattern_properties,
    "additionalProperties": _additional_properties,
    "additionalItems": _additional_items,
    "unevaluatedProperties": _unevaluated_properties,
    "unevaluatedItems": _unevaluated_items,
    "uniqueItems": _unique_items,
}
