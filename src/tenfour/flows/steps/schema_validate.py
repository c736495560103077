"""The `schema.validate` step."""

from typing import Any

from tenfour.config import limits
from tenfour.core.requests import schemas
from tenfour.errors import Invalid
from tenfour.flows.definition import documents
from tenfour.flows.step_registry import step
from tenfour.flows.values import JsonSchema


@step("schema.validate")
def validate(value: Any, schema: dict[str, Any] | bool | None, parse: bool = False) -> Any:
    """Give back the value, with the schema's defaults, if it fits. With `parse`, it is JSON text to read."""
    if schema is None:
        raise Invalid("The schema is null. For {{ output_schema }}, give the flow an `output` schema.")
    schemas.validate_schema(schema, longest=limits.OUTPUT_BYTES)
    if parse and isinstance(value, str):
        value = documents.from_json(value.removeprefix("\ufeff"), "The value")
    return JsonSchema(schema).filled(value, "The value")
