"""The `mcp.call` step."""

from contextlib import suppress
from typing import Any, TypedDict

from tenfour import structs
from tenfour.config import limits
from tenfour.core.requests import schemas
from tenfour.errors import Invalid, TenfourError
from tenfour.flows.definition import documents
from tenfour.flows.step_registry import step
from tenfour.flows.steps.step_context import StepContext

SHOWN_CHARACTERS = 1_000


class McpToolOutput(TypedDict):
    text: str
    data: Any
    content: list[dict[str, Any]]


@step("mcp.call")
def call(
    context: StepContext, server: str, tool: str, arguments: dict[str, Any] | None = None
) -> McpToolOutput:
    """Call a tool of a server in `mcp.servers`. `data` is its structured result, or its text read as JSON.

    A server starts at its first call, in the run's folder, and ends with the run. The step fails if the tool
    reports an error, or if the arguments or the result do not fit its schemas. There is no OAuth login.
    """
    arguments = arguments or {}
    context.require_folder()
    connection = context.mcp_servers.connect(server)
    offered = connection.find_tool(tool, context.raise_if_stopped)
    if problem := _misfit(context, offered.input_schema, arguments):
        raise Invalid(f"The input of {tool} does not fit its schema: {problem}. Correct `arguments`.")
    result = connection.call(tool, arguments, context.raise_if_stopped)
    content = [each.model_dump(mode="json", by_alias=True, exclude_none=True) for each in result.content]
    text = "\n".join(filter(None, (each.get("resource", each).get("text") for each in content)))
    data = result.structured_content
    if result.is_error:
        said = context.secrets.mask(text or structs.as_text(data or "It gave no reason."))
        raise TenfourError(f"The tool {tool} of {server} failed: {said[:SHOWN_CHARACTERS]}")
    if offered.output_schema and (problem := _misfit(context, offered.output_schema, data)):
        raise TenfourError(f"The tool {tool} of {server} ran, but its result breaks its schema: {problem}.")
    if data is None:
        with suppress(Invalid):
            data = documents.from_json(text, "The result")
    return McpToolOutput(text=text, data=data, content=content)


def _misfit(context: StepContext, schema: dict[str, Any], value: Any) -> str | None:
    """Say how a value fails to fit one of a tool's schemas, if it does."""
    try:
        schemas.validate_schema(schema, longest=limits.OUTPUT_BYTES)
    except Invalid as error:  # The user cannot correct the server's schema, so the server is left to judge.
        context.details["unchecked"] = str(error)
        context.environment.tell(f"Warning: the tool of step {context.path} has a schema that is not valid.")
        return None
    return schemas.checker(schema)(value)
