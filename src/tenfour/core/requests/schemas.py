"""Checks JSON Schemas, and values against them. The slow library is imported on first use."""

import json
from collections.abc import Callable
from contextlib import suppress
from typing import Any

from tenfour.config import limits
from tenfour.errors import Invalid

DRAFT_7 = "http://json-schema.org/draft-07/schema#"


def as_object(schema: dict[str, Any] | bool) -> dict[str, Any]:
    """Return the schema as an object. Any value fits the schema `true`, and none fits `false`."""
    if isinstance(schema, bool):
        return {} if schema else {"not": {}}
    return schema


def validate_schema(schema: dict[str, Any] | bool, longest: int = limits.SCHEMA_CHARACTERS) -> str:
    """Return the schema as the text to store. Raise Invalid if no value could be checked against it."""
    from jsonschema import Draft202012Validator, ValidationError

    from tenfour.core.requests import schema_validator

    schema = as_object(schema)
    try:
        text = json.dumps(schema, separators=(",", ":"), allow_nan=False)
        if len(text) > longest:
            raise Invalid(f"The schema is over the limit of {longest:,} characters. Trim it.")
        Draft202012Validator({"properties": {"$schema": {"type": "string"}}}).validate(schema)
        if fault := schema_validator.schema_error(schema):
            raise fault
        if (reference := schema_validator.broken_reference(schema)) is not None:
            raise Invalid(f"The schema refers to {reference:.200}, which is not in it. Put that under $defs.")
    except ValidationError as error:
        why = f"{error.message} ({error.cause})" if error.cause else error.message
        raise Invalid(f"The schema is not valid at {error.json_path}: {why}. {_remedy(schema)}") from None
    except (ValueError, TypeError, RecursionError) as error:
        raise Invalid(f"The schema is not plain JSON ({error}). Correct it.") from None
    except Invalid:
        raise
    except Exception as error:  # The library trips over some, which another machine may have sent.
        raise Invalid(f"The schema cannot be used ({error!r:.100}). Correct it.") from None
    return text


def _remedy(schema: dict[str, Any]) -> str:
    """Say what to do about a schema that is not valid. Many are written for draft 7, and do not say so."""
    from tenfour.core.requests import schema_validator

    with suppress(RecursionError):
        if "$schema" not in schema and not schema_validator.schema_error(schema | {"$schema": DRAFT_7}):
            return f'If it is meant as draft 7, give it "$schema": "{DRAFT_7}".'
    return "Correct it."


def checker(schema: dict[str, Any] | bool, remedy: str = "Correct it.") -> Callable[[Any], str | None]:
    """Return a function that says how a value fails to fit the schema, if it does.

    It can take seconds, so never call it under the write lock.
    """
    from tenfour.core.requests import schema_validator

    validator = schema_validator.for_values(as_object(schema))

    def misfit(value: Any) -> str | None:
        try:
            fault = schema_validator.value_error(validator, value)
        except TimeoutError:
            raise Invalid(
                "The schema takes too long to apply to this value. It needs simpler patterns, "
                f"or fewer nested alternatives. {remedy}"
            ) from None
        except Exception as error:  # A schema can be well formed and still lead nowhere, or in a circle.
            raise Invalid(f"The schema cannot be applied ({error!r:.100}). {remedy}") from None
        return None if fault is None else f"at {fault.json_path}, {fault.message}"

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
        problem = checker(schema, "Fail the request, saying so.")(answer)
    if problem:
        raise Invalid(
            f"The answer does not fit the request's schema ({problem}). "
            f"Answer again with JSON that fits {json.dumps(schema)}"
        )
