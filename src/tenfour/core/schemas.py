"""JSON Schemas for answers and flows. The library is slow to import, so only these functions load it."""

import json
from collections.abc import Callable, Iterator
from typing import Any

from tenfour.core import limits
from tenfour.errors import Invalid


def checked(schema: dict[str, Any], longest: int = limits.SCHEMA_CHARACTERS) -> str:
    """The schema as it is stored, if an answer can be checked against it."""
    from jsonschema import Draft202012Validator, SchemaError, ValidationError, validators
    from referencing import Registry
    from referencing.exceptions import Unresolvable
    from referencing.jsonschema import DRAFT202012

    try:
        text = json.dumps(schema, separators=(",", ":"), allow_nan=False)
        if len(text) > longest:
            raise Invalid(f"The schema is over the limit of {longest:,} characters. Trim it.")
        Draft202012Validator({"properties": {"$schema": {"type": "string"}}}).validate(schema)
        validators.validator_for(schema, Draft202012Validator).check_schema(schema)
        resolver = Registry().resolver_with_root(DRAFT202012.create_resource(schema))
        for reference in _references(schema):
            resolver.lookup(reference)
    except (SchemaError, ValidationError) as error:
        raise Invalid(f"The schema is not valid at {error.json_path}: {error.message}. Correct it.") from None
    except Unresolvable as error:
        raise Invalid(
            f"The schema refers to {error.ref}, which is not in it. Put that under $defs."
        ) from None
    except (ValueError, TypeError, RecursionError) as error:
        raise Invalid(f"The schema is not plain JSON ({error}). Correct it.") from None
    except Invalid:
        raise
    except Exception as error:  # The library trips over some, which another machine may have sent.
        raise Invalid(f"The schema cannot be used ({error!r:.100}). Correct it.") from None
    return text


def _references(value: object) -> Iterator[str]:
    if isinstance(value, dict):
        if isinstance(value.get("$ref"), str):
            yield value["$ref"]
        value = list(value.values())
    if isinstance(value, list):
        for item in value:
            yield from _references(item)


def judge(schema: dict[str, Any], remedy: str = "Correct it.") -> Callable[[Any], str | None]:
    """A function that says how a value fails to fit the schema, if it does."""
    from jsonschema import Draft202012Validator, exceptions, validators
    from referencing import Registry

    # An empty registry, because the default one fetches references from the network.
    validator = validators.validator_for(schema, Draft202012Validator)(schema, registry=Registry())

    def misfit(value: Any) -> str | None:
        try:
            fault = exceptions.best_match(validator.iter_errors(value))
        except Exception as error:  # A schema can be well formed and still lead nowhere, or in a circle.
            raise Invalid(f"The schema cannot be applied ({error!r:.100}). {remedy}") from None
        if fault is None:
            return None
        said = fault.message  # It starts with the value, and ends with the reason.
        return f"at {fault.json_path}, {said if len(said) <= 200 else f'{said[:100]} … {said[-100:]}'}"

    return misfit


def check_answer(schema: dict[str, Any], text: str) -> None:
    def not_json(constant: str) -> None:
        raise ValueError(f"{constant} is not JSON")

    problem: str | None
    try:
        answer = json.loads(text.removeprefix("\ufeff"), parse_constant=not_json)
    except (ValueError, RecursionError) as error:
        problem = f"it is not readable JSON: {error}"
    else:
        problem = judge(schema, "Fail the request, saying so.")(answer)
    if problem:
        raise Invalid(
            f"The answer does not fit the request's schema ({problem}). "
            f"Answer again with JSON that fits {json.dumps(schema)}"
        )
