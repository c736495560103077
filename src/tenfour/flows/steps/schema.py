"""The `schema.validate` step."""

from typing import Any

from tenfour.core import limits, schemas
from tenfour.flows import documents
from tenfour.flows.registry import step
from tenfour.flows.values import Shape


@step("schema.validate")
def validate(value: Any, schema: dict[str, Any], parse: bool = False) -> Any:
    """Give back the value, with the schema's defaults, if it fits. With `parse`, it is JSON text to read."""
    schemas.checked(schema, longest=limits.OUTPUT_BYTES)
    if parse and isinstance(value, str):
        value = documents.from_json(value.removeprefix("\ufeff"), "The value")
    return Shape(schema).filled(value, "The value")
