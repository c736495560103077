"""The MCP server for the peer_* tools, on the official SDK. It passes each call to a `RequestHandler`."""

from __future__ import annotations

import asyncio
import json
import logging
import sys
from collections.abc import Awaitable, Callable
from contextlib import closing, suppress
from socket import SHUT_RDWR
from typing import TYPE_CHECKING, Any, TypeVar

import anyio
from mcp import types
from mcp.server import Server, ServerRequestContext
from mcp.server.stdio import stdio_server

import tenfour
from tenfour.api import tools
from tenfour.hosts import relay
from tenfour.system import logs

if TYPE_CHECKING:
    from tenfour.hosts.relay import RelaySocket

T = TypeVar("T")
ToolHandler = Callable[
    [ServerRequestContext[Any], types.CallToolRequestParams], Awaitable[types.CallToolResult]
]

log = logging.getLogger(__name__)


class _ConfirmingOutput(anyio.AsyncFile[str]):
    """Standard output, which confirms mail only once the result that holds it has been written."""

    def __init__(self) -> None:
        super().__init__(sys.stdout)
        self.unwritten: dict[str, RelaySocket] = {}

    async def write(self, line: Any) -> int:
        sys.stdout.buffer.write(line.encode())
        sys.stdout.buffer.flush()
        for mark in [mark for mark in self.unwritten if mark in line]:
            _hang_up(self.unwritten.pop(mark), taken=True)
        return len(line)


def _hang_up(connection: RelaySocket, *, taken: bool) -> None:
    with suppress(OSError):
        if taken:
            connection.sendall(relay.TAKEN)
        connection.shutdown(SHUT_RDWR)
    connection.close()


def _annotations(name: str) -> types.ToolAnnotations | None:
    if name in tools.OPEN_ENDED:
        return None
    # The others reach only agents that the user has let in, and delete nothing that anyone has read.
    if name in tools.READ_ONLY:
        return types.ToolAnnotations(read_only_hint=True, open_world_hint=False)
    return types.ToolAnnotations(destructive_hint=False, open_world_hint=False)


def listing() -> list[types.Tool]:
    """Return the tools, as MCP describes them."""
    return [
        types.Tool(
            name=tool["name"],
            description=tool["description"],
            input_schema=tool["parameters"],
            annotations=_annotations(tool["name"]),
            _meta={"anthropic/alwaysLoad": True},  # Otherwise Claude Code hides them behind a search.
        )
        for tool in tools.tool_schemas()
    ]


def make_server(instructions: str | None, call_tool: ToolHandler) -> Server[Any]:
    """Return a server of the tools, for any transport."""

    async def list_tools(_: ServerRequestContext[Any], __: object) -> types.ListToolsResult:
        return types.ListToolsResult(tools=listing())

    return Server(
        "tenfour",
        version=tenfour.__version__,
        instructions=instructions,
        on_list_tools=list_tools,
        on_call_tool=call_tool,
    )


def tool_result(text: str, *, has_failed: bool) -> types.CallToolResult:
    # A file's name can hold a lone surrogate, on which the SDK's writer would stop for good.
    words = text.encode(errors="backslashreplace").decode()
    return types.CallToolResult(content=[types.TextContent(type="text", text=words)], is_error=has_failed)


async def serve(connect: Callable[[], RelaySocket], instructions: str | None, folder: str) -> None:
    """Serve MCP on standard input and output. `connect` opens a connection to the request handler."""
    output = _ConfirmingOutput()

    async def call_tool(
        context: ServerRequestContext[Any], params: types.CallToolRequestParams
    ) -> types.CallToolResult:
        meta = {**(context.meta or {}), "tenfour/cwd": folder}
        request = {"name": params.name, "arguments": params.arguments or {}, "meta": meta}
        try:
            reply = await _exchange(connect, json.dumps(request, default=str).encode(), output)
        except OSError as error:
            log.error("A tool call got no reply from the hook server", exc_info=error)
            reply = {
                "text": f"Tenfour is not working ({error}). Ask your user to run `tenfour doctor`.",
                "failed": True,
            }
        except Exception as error:
            reply = {"text": str(logs.unexpected("A tool call", error)), "failed": True}
        return tool_result(reply["text"], has_failed="failed" in reply)

    server = make_server(instructions, call_tool)
    async with stdio_server(stdout=output) as (incoming, outgoing):
        await server.run(incoming, outgoing, server.create_initialization_options())


async def _in_thread(function: Callable[..., T], *arguments: Any) -> T:
    """Run a function outside anyio's 40 shared threads, one of which must stay free to read the input."""
    limiter = anyio.CapacityLimiter(1)
    return await anyio.to_thread.run_sync(function, *arguments, abandon_on_cancel=True, limiter=limiter)


def _ask(connection: RelaySocket, request: bytes) -> bytes:
    relay.send(connection, request)
    return relay.receive(connection)


def _is_alive(connect: Callable[[], RelaySocket]) -> bool:
    with suppress(OSError), closing(connect()) as connection:
        connection.settimeout(relay.TIMEOUT_SECONDS)
        _ask(connection, b"")
        return True
    return False


async def _ask_while_alive(
    connection: RelaySocket, request: bytes, connect: Callable[[], RelaySocket]
) -> bytes:
    """Return the reply. A call may wait for a long time, so a second one detects a frozen hook server."""
    with anyio.CancelScope() as waiting:

        async def watch() -> None:
            await anyio.sleep(relay.TIMEOUT_SECONDS)
            while await _in_thread(_is_alive, connect):
                await anyio.sleep(relay.TIMEOUT_SECONDS)
            waiting.cancel()

        watching = asyncio.create_task(watch())
        try:
            return await _in_thread(_ask, connection, request)
        finally:
            watching.cancel()
    raise TimeoutError("its helper process does not answer")


async def _exchange(
    connect: Callable[[], RelaySocket], request: bytes, output: _ConfirmingOutput
) -> dict[str, Any]:
    """Make one tool call. If the reply holds mail, the connection stays open until that is written."""
    connection, mark = connect(), None
    try:
        reply: dict[str, Any] = json.loads(await _ask_while_alive(connection, relay.TOOL + request, connect))
        await anyio.lowlevel.checkpoint()  # A call that was cancelled meanwhile gets no result.
        if mark := reply.get("mark"):
            output.unwritten[mark] = connection
        return reply
    finally:
        if not mark:
            _hang_up(connection, taken=False)
