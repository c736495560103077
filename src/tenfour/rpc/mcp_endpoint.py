"""Answers a request to `/mcp`: the peer_* tools over MCP's streamable HTTP, on the official SDK.

There are no MCP sessions. Each request has a token, and a server of its own that acts as that token's agent.
The SDK is slow to import, so this module is loaded by the first such request.

MCP has no acknowledgement, and a client's next call proves nothing, since it may be a retry. So a reply that
holds mail asks the client to close the connection, which HTTP has it do once it has read the reply.
"""

import asyncio
import json
from contextlib import suppress
from typing import Any, Literal

from mcp import types
from mcp.server import Server, ServerRequestContext
from mcp.server.streamable_http_manager import StreamableHTTPSessionManager
from starlette.types import Message, Scope, Send

import tenfour
from tenfour.api import brief, mcp_tools, tool_calls
from tenfour.api.declare import operation
from tenfour.api.envelope import Envelope
from tenfour.api.tools import TaskArgument, ToolOperation, Tools
from tenfour.config import limits
from tenfour.core.caller import Callbacks, Caller
from tenfour.core.files import reservations
from tenfour.errors import Invalid, Refused, TenfourError
from tenfour.render import flow_text, text
from tenfour.rpc.call_handler import RpcReply
from tenfour.rpc.offered_flows import ServerOperations
from tenfour.rpc.token_dispatcher import ClientConnection, in_thread
from tenfour.system import logs

CANCELLED = "The call was cancelled. Its mail stays unread."
CLOSE_SECONDS = 10.0


class TokenTools(Tools):
    """The tools for a token. It may start the flows that it is offered, and no worker."""

    def __init__(self, caller: Caller, envelope: Envelope, server: ServerOperations) -> None:
        super().__init__(caller, envelope)
        self._server = server

    @operation("agent")
    def peer_flow(
        self,
        action: Literal["start", "status", "cancel"] = "start",
        tasks: list[TaskArgument] | None = None,
        flow: str | None = None,
        input: dict[str, Any] | None = None,
        id: str | None = None,
    ) -> str:
        """Start an offered flow, or show or stop a run of one."""
        if action == "start":
            if tasks or not flow:
                offered = ", ".join(each.name for each in self._server.hello().flows) or "none"
                raise Refused(f"Over a network, give no tasks, but a flow that is offered ({offered}).")
            run = self._server.run_start(flow, input=input)
            return f'Started run {run.id}. For its result: peer_flow(action="status", id="{run.id}")'
        if not id:
            raise Invalid("Give the run's id.")
        run = self._server.run_stop(id) if action == "cancel" else self._server.replay_inspect(id)
        return self._quote(flow_text.format_record(run))


_FLOW_TOOL = ToolOperation(TokenTools.peer_flow, "agent", None, "")


async def _list_tools(_: ServerRequestContext[Any], __: object) -> types.ListToolsResult:
    return types.ListToolsResult.model_validate({"tools": mcp_tools.listing()})


def _tool_result(words: str, *, has_failed: bool) -> types.CallToolResult:
    return types.CallToolResult.model_validate(mcp_tools.result(words, has_failed=has_failed))


class McpExchange:
    """One request and its reply. Mail in the reply is confirmed once the client has read it."""

    def __init__(self, connection: ClientConnection, body: bytes, gone: "asyncio.Task[bool]") -> None:
        """`gone` is done once the client has hung up, and says whether it did so in good order."""
        self._connection, self._gone = connection, gone
        self._body: bytes | None = body
        self._reply = RpcReply()
        self._calls: list[asyncio.Future[str]] = []
        self._mark: bytes | None = None
        self._was_sent = False
        self._is_all_repeats = False
        self._note_request(body)

    def _note_request(self, body: bytes) -> None:
        """Follow cancellations, which come in requests of their own. The SDK needs sessions for that."""
        with suppress(ValueError, RecursionError, LookupError, TypeError):  # The SDK says what is wrong.
            message = json.loads(body)
            if message["method"] == "notifications/cancelled":
                self._connection.end_request(message["params"]["requestId"])
            else:
                self._connection.request_id = message["id"]

    async def answer(self, scope: Scope, send: Send) -> None:
        server: Server[Any] = Server(
            "tenfour",
            version=tenfour.__version__,
            instructions=brief.for_token(str(self._connection.grant.agent)),
            on_list_tools=_list_tools,
            on_call_tool=self._call_tool,
        )
        manager = StreamableHTTPSessionManager(
            server, json_response=True, stateless=True, max_request_body_size=limits.CALL_BYTES
        )

        async def send_and_note(message: Message) -> None:
            if not self._reply.holds_mail or self._connection.is_ended:
                await send(message)
            elif message["type"] == "http.response.start":
                await send({**message, "headers": [*message["headers"], (b"connection", b"close")]})
            elif self._mark and self._mark in message.get("body", b""):
                await send({**message, "more_body": True})  # Otherwise the server would close first.
                self._was_sent = True
            else:
                await send(message)

        was_read = False
        try:
            async with manager.run():
                await manager.handle_request(scope, self._receive, send_and_note)
            if self._was_sent:
                # Some proxies end every connection with a reset, and the same mail must not come for ever.
                was_read = self._is_all_repeats or await self._is_closed_in_good_order()
                await send({"type": "http.response.body"})
        finally:
            self._connection.end()
            await asyncio.gather(*self._calls, return_exceptions=True)  # One may yet take mail.
            if self._reply.holds_mail:
                await in_thread(lambda: self._reply.settle(was_sent=was_read))

    async def _is_closed_in_good_order(self) -> bool:
        await asyncio.wait([self._gone], timeout=CLOSE_SECONDS)
        return self._gone.done() and self._gone.result()

    async def _receive(self) -> Message:
        body, self._body = self._body, None
        if body is not None:
            return {"type": "http.request", "body": body}
        await asyncio.shield(self._gone)
        return {"type": "http.disconnect"}

    async def _call_tool(
        self, _: ServerRequestContext[Any], params: types.CallToolRequestParams
    ) -> types.CallToolResult:
        def use(caller: Caller) -> str:
            with logs.call(f"Tool {params.name}"):
                return self._use_tool(caller, params.name, params.arguments or {})

        self._calls.append(call := in_thread(self._connection.carry_out, use, self._reply.mail))
        try:
            result = await asyncio.shield(call)
        except TenfourError as error:
            return _tool_result(text.sanitize(str(error)), has_failed=True)
        if self._connection.is_ended and self._reply.holds_mail:
            return _tool_result(CANCELLED, has_failed=True)
        return _tool_result(result, has_failed=False)

    def _use_tool(self, caller: Caller, name: str, arguments: dict[str, Any]) -> str:
        tool = _FLOW_TOOL if name == _FLOW_TOOL.name else tool_calls.find(name)
        caller = caller._replace(callbacks=Callbacks(contact_hint=reservations.contact_by_tool))
        envelope = Envelope(caller)
        receiver = TokenTools(caller, envelope, self._connection.server_operations(caller))
        result = tool_calls.call(tool, receiver, arguments, envelope)
        self._mark = envelope.mark.encode()
        self._is_all_repeats = bool(envelope.mail) and all(each.repeat for each in envelope.mail)
        return f"{result}\n{envelope.render()}".strip() + tool_calls.unread_note(caller)
