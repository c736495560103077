"""The MCP servers of one run. Each is started when a step first calls it, and is ended with the run.

Steps are threads and the SDK is asynchronous, so all connections share one event loop, in a thread of its
own. Every run has an `McpServers`, and few use it, so the SDK is imported only with the first connection.

A stdio server gets only the basic variables and its own `env`, so that it does not see the run's secrets.
"""

import logging
import math
import os
import threading
from collections.abc import Callable
from concurrent import futures
from contextlib import AsyncExitStack, ExitStack
from functools import partial
from pathlib import Path
from tempfile import TemporaryFile
from typing import TYPE_CHECKING, Any, TextIO, TypeVar, cast

from tenfour.config import environment, limits, names
from tenfour.config.secrets import Secrets
from tenfour.config.settings import REFERENCE
from tenfour.errors import Invalid, TenfourError
from tenfour.system import process_tree, programs

if TYPE_CHECKING:
    from anyio.from_thread import BlockingPortal
    from httpx2 import Response
    from mcp import Client
    from mcp.types import CallToolResult, Tool

T = TypeVar("T")

START_SECONDS = 120  # A launcher such as npx may download the server first.
CONNECT_SECONDS = 30
MAX_TOOL_PAGES = 100
SHOWN_BYTES = 1_000

# With no handler, Python would print the SDK's traceback for each stray line that a server writes.
logging.getLogger("mcp").addHandler(logging.NullHandler())


class McpConnection:
    """One connection to a server. A method's `check_stop` raises once the calling step is stopped."""

    def __init__(
        self, name: str, table: dict[str, Any], *, folder: Path, portal: "BlockingPortal", errors: TextIO
    ) -> None:
        """`errors` is the file that takes the server's standard error."""
        self._name, self._portal, self._errors = name, portal, errors
        self._tools: dict[str, Tool] = {}
        self._refusal = ""
        self._client: futures.Future[Client] = futures.Future()
        self._held = portal.start_task_soon(self._hold, table, folder)

    async def _hold(self, table: dict[str, Any], folder: Path) -> None:
        """Keep the connection open until this task is cancelled."""
        import anyio
        import httpx2
        from mcp import Client, StdioServerParameters
        from mcp.client.stdio import stdio_client
        from mcp.client.streamable_http import streamable_http_client

        with anyio.fail_after(START_SECONDS) as starting:
            async with AsyncExitStack() as opened:
                if "url" in table:
                    http = httpx2.AsyncClient(
                        headers=table["headers"],
                        # A tool may work in silence for as long as the step's own timeout allows.
                        timeout=httpx2.Timeout(CONNECT_SECONDS, read=None),
                        event_hooks={"response": [self._note_status]},
                    )
                    await opened.enter_async_context(http)
                    transport = streamable_http_client(
                        table["url"], http_client=http, max_sse_event_size=limits.OUTPUT_BYTES
                    )
                else:
                    program, *words = programs.runnable(table["command"])
                    server = StdioServerParameters(command=program, args=words, env=table["env"], cwd=folder)
                    transport = stdio_client(server, self._errors)
                # The step checks results: the SDK reads a pattern as Python, and with no time limit.
                client = Client(transport, cache=None, validate_tool_results=False)
                self._client.set_result(await opened.enter_async_context(client))
                starting.deadline = math.inf
                await anyio.sleep_forever()

    async def _note_status(self, response: "Response") -> None:
        """Keep the status of a refused request, which the SDK's error leaves out."""
        if response.request.method == "POST":
            self._refusal = f" (HTTP {response.status_code})" if response.is_error else ""

    @property
    def is_closed(self) -> bool:
        return self._held.done()

    def close(self) -> None:
        self._held.cancel()

    def find_tool(self, name: str, check_stop: Callable[[], None]) -> "Tool":
        if name not in self._tools:  # A server can gain tools while it runs.
            self._tools = self._list_tools(check_stop)
        if name not in self._tools:
            raise Invalid(f"In {self._name}, {names.unknown('tool', name, list(self._tools))}")
        return self._tools[name]

    def _list_tools(self, check_stop: Callable[[], None]) -> "dict[str, Tool]":
        client, cursor = self._wait(self._client, check_stop), None
        found: dict[str, Tool] = {}
        for _ in range(MAX_TOOL_PAGES):
            page = self._request(partial(client.list_tools, cursor=cursor), check_stop)
            found |= {tool.name: tool for tool in page.tools}
            if not (cursor := page.next_cursor):
                break
        return found

    def call(self, tool: str, arguments: dict[str, Any], check_stop: Callable[[], None]) -> "CallToolResult":
        client = self._wait(self._client, check_stop)
        result: CallToolResult = self._request(partial(client.call_tool, tool, arguments), check_stop)
        return result

    def _request(self, send: Callable[[], Any], check_stop: Callable[[], None]) -> Any:
        check_stop()
        request = self._portal.start_task_soon(send)
        try:
            return self._wait(request, check_stop)
        finally:
            request.cancel()  # If it is still under way, the SDK tells the server.

    def _wait(self, wanted: futures.Future[T], check_stop: Callable[[], None]) -> T:
        either: list[futures.Future[Any]] = [wanted, self._held]
        while not (wanted.done() or self._held.done()):
            futures.wait(either, 0.1, futures.FIRST_COMPLETED)
            check_stop()
        try:
            if not wanted.done():
                self._held.result()  # It only ever ends by raising.
            return wanted.result(0)
        except Exception as error:  # The SDK passes on the errors of its transports and parsers.
            raise self._failure(error) from None

    def _failure(self, error: BaseException) -> TenfourError:
        """Explain an error. If the server is gone, close the connection, so that a retry starts it again."""
        from mcp.shared.exceptions import ConnectionClosedError

        while isinstance(error, BaseExceptionGroup):
            error = error.exceptions[0]
        reason = f"{str(error).rstrip('.') or type(error).__name__:.500}{self._refusal}"
        if not (self.is_closed or isinstance(error, ConnectionClosedError)):
            return TenfourError(f"The MCP server {self._name} failed the request: {reason}.")
        self.close()
        return TenfourError(
            f"The MCP server {self._name} is not answering: {reason}. "
            f"Check [mcp.servers.{self._name}] in the home's config.toml.{self._last_errors()}"
        )

    def _last_errors(self) -> str:
        with open(self._errors.fileno(), "rb", buffering=0, closefd=False) as file:
            file.seek(max(0, file.seek(0, os.SEEK_END) - SHOWN_BYTES))
            said = file.read(SHOWN_BYTES).decode(errors="replace").strip()
        return f" It last wrote: {said}" if said else ""


class McpServers:
    """Opens each of a run's connections once, for all of its steps."""

    def __init__(self, configured: dict[str, dict[str, Any]], secrets: Secrets, folder: Path) -> None:
        self._configured, self._secrets, self._folder = configured, secrets, folder
        self._connections: dict[str, McpConnection] = {}
        self._portal: BlockingPortal | None = None
        self._marker = f"mcp:{os.urandom(8).hex()}"
        self._opened = ExitStack()
        self._is_closed = False
        self._lock = threading.Lock()

    def connect(self, server: str) -> McpConnection:
        if (name := server.lower()) not in self._configured:
            hint = names.suggestion(name, self._configured)
            raise Invalid(
                f"There is no MCP server {server!r:.80}."
                f"{hint or ' Give it a table [mcp.servers.NAME] in the config.toml of the home.'}"
            )
        table = self._expanded(self._configured[name])
        with self._lock:
            if self._is_closed:
                raise TenfourError("It was stopped.")
            if name not in self._connections or self._connections[name].is_closed:
                self._connections[name] = self._open(name, table)
            return self._connections[name]

    def _open(self, name: str, table: dict[str, Any]) -> McpConnection:
        from anyio.from_thread import start_blocking_portal

        if not self._portal:
            # The SDK ends a server, but not what the server has detached, nor anything after a `kill -9`.
            self._opened.enter_context(process_tree.killed_if_orphaned(self._marker))
            self._opened.callback(process_tree.kill, self._marker)
            self._portal = self._opened.enter_context(start_blocking_portal())
        variables = environment.minimal(environment.NETWORK_VARIABLES) | table.get("env", {})
        table["env"] = variables | {process_tree.MARKER: self._marker}
        errors = self._opened.enter_context(TemporaryFile("w+", encoding="utf-8"))  # noqa: SIM115
        connection = McpConnection(
            name, table, folder=self._folder, portal=self._portal, errors=cast("TextIO", errors)
        )
        self._opened.callback(connection.close)
        return connection

    def _expanded(self, value: Any) -> Any:
        """Fill in each ${NAME}. Its value is masked, unless it is as plain as HOME or PATH."""
        if isinstance(value, dict):
            return {key: self._expanded(each) for key, each in value.items()}
        if isinstance(value, list):
            return [self._expanded(each) for each in value]
        plain = environment.minimal(())
        return REFERENCE.sub(lambda found: self._secrets.expand(found[0], hide=found[1] not in plain), value)

    def close(self) -> None:
        with self._lock:
            self._is_closed = True
        self._opened.close()
