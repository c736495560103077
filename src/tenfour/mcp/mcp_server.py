"""Speaks MCP on standard input and output, as a server that has tools and nothing else.

Up to revision 2025-11-25, a client agrees on a revision with `initialize`. From 2026-07-28, it names one in
the `_meta` of each request instead, and each result has a few more fields. So the server keeps no state but
the calls in progress.
"""

import threading
from collections.abc import Callable
from typing import Any

import tenfour
from tenfour.api import mcp_tools
from tenfour.errors import Invalid, UnknownMethod
from tenfour.mcp.forwarded_call import Connect, ForwardedCall
from tenfour.rpc import jsonrpc
from tenfour.rpc.jsonrpc import Json
from tenfour.rpc.line_transport import LineTransport
from tenfour.system import standard_streams

HANDSHAKE_VERSIONS = ("2024-11-05", "2025-03-26", "2025-06-18", "2025-11-25")
PER_REQUEST_VERSIONS = ("2026-07-28",)

_VERSION_KEY = "io.modelcontextprotocol/protocolVersion"
_CAPABILITIES_KEY = "io.modelcontextprotocol/clientCapabilities"
_SERVER_KEY = "io.modelcontextprotocol/serverInfo"
_SERVER = {"name": "tenfour", "version": tenfour.__version__}
_NOT_CACHED = {"ttlMs": 0, "cacheScope": "private"}

CallTool = Callable[[Json], Json]


class UnsupportedVersion(Invalid):
    """A request names a revision of MCP that this server does not speak."""

    code = "unsupported_version"


class McpServer:
    """Answers the one client at the other end of standard input and output."""

    def __init__(
        self, transport: LineTransport, connect: Connect, *, instructions: str | None, folder: str
    ) -> None:
        self._transport, self._connect, self._folder = transport, connect, folder
        self._description: Json = {"capabilities": {"tools": {"listChanged": False}}}
        if instructions:
            self._description["instructions"] = instructions
        self._calls: set[ForwardedCall] = set()
        self._has_ended = False
        self._lock = threading.Lock()

    def handle(self, line: bytes, on_wait: Callable[[], None]) -> None:
        """Answer one message. Mail in the answer is confirmed only once that has been written."""
        calls: list[ForwardedCall] = []

        def invoke(method: str, params: Json, call_id: Any) -> Json | None:
            def call_tool(request: Json) -> Json:
                calls.append(call := self._begin_call(call_id))
                on_wait()  # Not before, since the next line may cancel this call.
                return call.run(request)

            if call_id is None:
                self._on_notification(method, params)
                return None
            return self._on_request(method, params, call_tool)

        sent_ids: list[object] = []
        try:
            sent_ids = self._send(jsonrpc.respond(line, invoke), calls)
        finally:
            for call in calls:
                call.finish(was_sent=call.id in sent_ids)
            with self._lock:
                self._calls.difference_update(calls)

    def end(self) -> None:
        """Cancel every call, and each that a batch has yet to begin."""
        with self._lock:
            self._has_ended = True
            for call in self._calls:
                call.cancel()

    def _begin_call(self, call_id: object) -> ForwardedCall:
        call = ForwardedCall(call_id, self._connect)
        with self._lock:
            self._calls.add(call)
            if self._has_ended:
                call.cancel()
        return call

    def _send(self, answer: Json | list[Json] | None, calls: list[ForwardedCall]) -> list[object]:
        """Write a reply or a batch of them, and return their ids. A call that was cancelled gets none."""
        if answer is None:
            return []
        cancelled = [call.id for call in calls if call.is_cancelled]
        replies = answer if isinstance(answer, list) else [answer]
        replies = [reply for reply in replies if reply["id"] not in cancelled]
        if replies and self._transport.write(replies if isinstance(answer, list) else answer):
            return [reply["id"] for reply in replies if "result" in reply]
        return []

    def _on_notification(self, method: str, params: Json) -> None:
        if not method.startswith("notifications/"):
            raise Invalid("Give the request an id.")
        if method == "notifications/cancelled":
            with self._lock:
                for call in self._calls:
                    if call.id == params.get("requestId"):
                        call.cancel()

    def _on_request(self, method: str, params: Json, call_tool: CallTool) -> Json:
        if method == "initialize":
            return self._initialize(params)
        meta = _object_in(params, "_meta")
        if _VERSION_KEY not in meta:
            return self._carry_out(method, params, call_tool)
        _check_revision(meta)
        if method == "server/discover":
            result = self._description | {"supportedVersions": list(PER_REQUEST_VERSIONS)}
        else:
            result = self._carry_out(method, params, call_tool)
        if method in ("server/discover", "tools/list"):
            result |= _NOT_CACHED
        return result | {"resultType": "complete", "_meta": {_SERVER_KEY: _SERVER}}

    def _initialize(self, params: Json) -> Json:
        """Agree to the client's revision, or else offer the newest."""
        asked = params.get("protocolVersion")
        if not isinstance(asked, str):
            raise Invalid(f"Give protocolVersion, such as {HANDSHAKE_VERSIONS[-1]}.")
        agreed = asked if asked in HANDSHAKE_VERSIONS else HANDSHAKE_VERSIONS[-1]
        return self._description | {"protocolVersion": agreed, "serverInfo": _SERVER}

    def _carry_out(self, method: str, params: Json, call_tool: CallTool) -> Json:
        """Carry out a method that is the same in every revision."""
        if method == "ping":
            return {}
        if method == "tools/list":
            return {"tools": mcp_tools.listing()}
        if method != "tools/call":
            raise UnknownMethod(f"There is no method {method!r:.40}. Use tools/list and tools/call.")
        if not isinstance(params.get("name"), str):
            raise Invalid("Give the tool's name. tools/list has the names.")
        meta = _object_in(params, "_meta") | {"tenfour/cwd": self._folder}
        reply = call_tool(
            {"name": params["name"], "arguments": _object_in(params, "arguments"), "meta": meta}
        )
        return mcp_tools.result(reply["text"], has_failed="failed" in reply)


def _object_in(params: Json, key: str) -> Json:
    """Return a parameter that is an object, and may be left out."""
    value = params.get(key)
    if not isinstance(value, dict | None):
        raise Invalid(f"Give {key} as an object.")
    return value or {}


def _check_revision(meta: Json) -> None:
    """Raise unless the `_meta` of a request is that of a revision which this server speaks."""
    version = meta[_VERSION_KEY]
    if not isinstance(version, str) or _CAPABILITIES_KEY not in meta:
        raise Invalid(f"In _meta, give {_VERSION_KEY} as text, and {_CAPABILITIES_KEY}.")
    if version not in PER_REQUEST_VERSIONS:
        raise UnsupportedVersion(
            f"Revision {version!r:.40} of MCP is not supported. Use {PER_REQUEST_VERSIONS[-1]}.",
            supported=list(PER_REQUEST_VERSIONS),
            requested=version,
        )


def serve(connect: Connect, instructions: str | None, folder: str) -> None:
    """Serve until standard input ends."""
    transport = LineTransport(standard_streams.reserve_output())
    server = McpServer(transport, connect, instructions=instructions, folder=folder)
    transport.serve(server.handle, on_end=server.end)
