"""What HTTP and WebSocket share: who is let in, and how the rest are told."""

import json

from starlette.datastructures import Headers
from starlette.requests import HTTPConnection
from starlette.responses import Response
from starlette.types import ASGIApp, Receive, Scope, Send

from tenfour.core.tokens import Grant
from tenfour.errors import Refused, TenfourError
from tenfour.links import urls
from tenfour.links.lines import PROTOCOL
from tenfour.rpc import openapi, protocol
from tenfour.rpc.service import Service
from tenfour.rpc.threads import apart

HEADERS = {"Tenfour-Protocol": str(PROTOCOL), "Cache-Control": "no-store"}


def json_response(body: object, status: int = 200) -> Response:
    headers = HEADERS | ({"WWW-Authenticate": "Bearer"} if status == 401 else {})
    return Response(json.dumps(body), status, headers, "application/json")


def refusal(error: TenfourError, scope: Scope) -> Response:
    reply = protocol.refusal(None, error)
    return json_response(
        reply if scope["path"] == "/rpc" else bare(reply), openapi.STATUSES.get(error.code, 500)
    )


def bare(reply: protocol.Json) -> protocol.Json:
    """A failure as `--json` prints it."""
    details = dict(reply["error"].get("data", {}))
    code = details.pop("code", "failed" if reply["error"]["code"] == protocol.INTERNAL_ERROR else "invalid")
    return details | {"error": {"code": code, "message": reply["error"]["message"]}}


class SameSite:
    """Keeps other sites' pages out, also when they have pointed a name of their own at this machine."""

    def __init__(self, app: ASGIApp, is_loopback: bool) -> None:
        self._app, self._is_loopback = app, is_loopback

    async def __call__(self, scope: Scope, receive: Receive, send: Send) -> None:
        headers = Headers(scope=scope) if "headers" in scope else None
        if headers and (fault := self._fault(headers.get("host", "").lower(), headers.get("origin"))):
            await refusal(Refused(fault), scope)(scope, receive, send)
        else:
            await self._app(scope, receive, send)

    def _fault(self, host: str, origin: str | None) -> str | None:
        if self._is_loopback and not urls.is_loopback(f"//{host}"):
            return "This server answers only as localhost. Use that name, or have your proxy send it as Host."
        if origin is not None and origin.lower() not in (f"http://{host}", f"https://{host}"):
            return "This server answers no page of another origin. Call it from a program."
        return None


async def grant_of(service: Service, connection: HTTPConnection) -> Grant:
    return await apart(service.bearer_of, connection.headers.get("authorization", ""))
