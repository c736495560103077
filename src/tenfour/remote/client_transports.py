"""Carries a client's JSON-RPC calls to a server, over HTTP, WebSocket or NATS."""

import asyncio
import json
import socket
import ssl
import threading
from collections.abc import Coroutine
from concurrent.futures import CancelledError, Future
from contextlib import suppress
from itertools import count
from typing import Any, TypeVar
from urllib.parse import unquote, urlsplit

from tenfour import errors
from tenfour.config import limits
from tenfour.config.settings import Settings
from tenfour.errors import Invalid, NotFound, TenfourError, TooLarge, Unreachable
from tenfour.flows.secrets import Secrets
from tenfour.links import urls
from tenfour.links.nats import broker

T = TypeVar("T")

PROTOCOL = 1
CONNECT_SECONDS = 10
RPC_SUBJECT = "tenfour.rpc.{}"
_TLS_ADVICE = {
    "CERTIFICATE": "Name its authority in SSL_CERT_FILE.",
    "WRONG_VERSION_NUMBER": "It has no TLS. Serve it with --cert, or write http:// or ws://.",
}
_ERRORS = {e.code: e for e in vars(errors).values() if isinstance(e, type) and issubclass(e, TenfourError)}


def result_of(data: str | bytes, source: str) -> Any:
    """Return the result in a JSON-RPC reply, or raise its error as the class that the server raised."""
    try:
        reply = json.loads(data)
        if "error" not in reply:
            return reply["result"]
        details = dict(reply["error"].get("data") or {})
        error = _ERRORS.get(details.pop("code", ""), TenfourError)(str(reply["error"]["message"]))
    except (ValueError, LookupError, TypeError, AttributeError, RecursionError):
        raise Unreachable(f"What answers at {source} is not Tenfour. Check the URL.") from None
    error.details = details
    raise error


def auth_headers(token: str) -> dict[str, str]:
    if not (token.isascii() and token.isprintable() and len(token) <= 1_024):
        raise Invalid("That is not a token, which is one line of ASCII. Copy it again.")
    return {"Authorization": f"Bearer {token}"} if token else {}


class Transport:
    """A connection to one server. Threads may share it."""

    def __init__(self, url: str, token: str) -> None:
        self.url = urls.without_secret(url).rstrip("/")
        self._headers = auth_headers(token)
        self._ids = count(1)

    def call(self, method: str, params: dict[str, Any], timeout: float | None = None) -> Any:
        """Call a method and return its result. With no timeout, wait while the connection lasts."""
        call_id = next(self._ids)
        try:
            text = json.dumps(
                {"jsonrpc": "2.0", "id": call_id, "method": method, "params": params}, allow_nan=False
            )
        except (TypeError, ValueError) as error:
            raise Invalid(f"That is not JSON ({error}). Use text, numbers, lists and dictionaries.") from None
        if len(text) > limits.CALL_BYTES:
            raise TooLarge
        return result_of(self._exchange(call_id, text, timeout), self.url)

    def hello(self, timeout: float) -> dict[str, Any]:
        """Agree on the protocol, and return what the server offers to this token."""
        return dict(self.call("hello", {"protocol": PROTOCOL}, timeout))

    def _exchange(self, call_id: int, text: str, timeout: float | None) -> str | bytes:
        """Send the text of a request, and return the text of its reply."""
        raise NotImplementedError

    def close(self) -> None:
        raise NotImplementedError

    def _unreachable(self, error: BaseException) -> Unreachable:
        why = str(error) or type(error).__name__
        advice = next((advice for sign, advice in _TLS_ADVICE.items() if sign in why), "Is it serving?")
        return Unreachable(f"No reply came from {self.url} ({why}). {advice}")


class HttpTransport(Transport):
    """Makes each call as one POST to /rpc."""

    def __init__(self, url: str, token: str) -> None:
        import httpx2

        super().__init__(url, token)
        transport = httpx2.HTTPTransport(
            verify=ssl.create_default_context() if url.lower().startswith("https") else False,
            limits=httpx2.Limits(max_connections=None),
            socket_options=[(socket.SOL_SOCKET, socket.SO_KEEPALIVE, 1)],
        )
        self._client = httpx2.Client(transport=transport, headers=self._headers)

    def _exchange(self, call_id: int, text: str, timeout: float | None) -> bytes:
        import httpx2

        try:
            reply = self._client.post(
                f"{self.url.removesuffix('/rpc')}/rpc",
                content=text,
                headers={"Content-Type": "application/json"},
                timeout=httpx2.Timeout(timeout, connect=CONNECT_SECONDS),
            )
        except (httpx2.HTTPError, httpx2.InvalidURL, RuntimeError, UnicodeError) as error:
            raise self._unreachable(error) from None
        if reply.status_code in (502, 503, 504):  # Perhaps from a proxy, which may have passed the call on.
            raise Unreachable(f"{self.url} answered {reply.status_code}. Try again shortly.")
        return reply.content

    def close(self) -> None:
        self._client.close()


class WebSocketTransport(Transport):
    """Makes all calls on one WebSocket, which the next call opens again if it has dropped."""

    def __init__(self, url: str, token: str) -> None:
        super().__init__(url, token)
        self._lock = threading.Lock()
        self._open: tuple[Any, dict[int, Future[str | bytes]]] | None = None

    def _exchange(self, call_id: int, text: str, timeout: float | None) -> str | bytes:
        from websockets.exceptions import InvalidStatus, WebSocketException
        from websockets.sync.client import connect

        reply: Future[str | bytes] = Future()
        try:
            with self._lock:
                if not self._open:
                    address = f"{self.url.removesuffix('/ws')}/ws"
                    opening = connect(address, additional_headers=self._headers, max_size=None, proxy=None)
                    self._open = opening.__enter__(), {}
                    threading.Thread(target=self._read, args=self._open, daemon=True).start()
                connection, waiting = self._open
                waiting[call_id] = reply
            connection.send(text)
            try:
                return reply.result(timeout)
            finally:
                if waiting.pop(call_id, None) and not reply.done():
                    cancel = {"jsonrpc": "2.0", "method": "$/cancel", "params": {"id": call_id}}
                    connection.send(json.dumps(cancel))
        except InvalidStatus as error:
            if "Tenfour-Protocol" in error.response.headers:  # The server has refusal why.
                refusal = json.loads(error.response.body)["error"]
                raise _ERRORS.get(refusal["code"], TenfourError)(refusal["message"]) from None
            raise self._unreachable(error) from None
        except (WebSocketException, OSError, CancelledError) as error:
            raise self._unreachable(error) from None

    def _read(self, connection: Any, waiting: dict[int, Future[str | bytes]]) -> None:
        """Pass each reply to the call that waits for it, and cancel the rest when the socket closes."""
        with suppress(Exception):
            for message in connection:
                if reply := waiting.get(json.loads(message).get("id")):
                    reply.set_result(message)
        with self._lock:
            self._open = None
        connection.close()
        for reply in list(waiting.values()):
            reply.cancel()

    def close(self) -> None:
        if opened := self._open:
            opened[0].close()


class BlockingNatsClient:
    """Holds a connection to a broker on an event loop of its own, for synchronous callers."""

    def __init__(self, url: str, settings: Settings) -> None:
        self._loop = asyncio.new_event_loop()
        self._thread = threading.Thread(target=self._loop.run_forever, daemon=True)
        self._thread.start()
        try:
            self.client = self.run(broker.connect(url, settings))
        except BaseException:
            self._stop()
            raise

    def run(self, work: Coroutine[Any, Any, T]) -> T:
        try:
            future = asyncio.run_coroutine_threadsafe(work, self._loop)
            try:
                return future.result()
            finally:
                future.cancel()
        except (CancelledError, RuntimeError):
            work.close()
            raise Unreachable("The connection to the broker is closed. Open another.") from None

    def close(self) -> None:
        async def finish() -> None:
            await broker.close(self.client)
            others = asyncio.all_tasks() - {asyncio.current_task()}
            for task in others:
                task.cancel()
            await asyncio.gather(*others, return_exceptions=True)

        if not self._loop.is_closed():
            self.run(finish())
            self._stop()

    def _stop(self) -> None:
        self._loop.call_soon_threadsafe(self._loop.stop)
        self._thread.join()
        self._loop.close()


class NatsTransport(Transport):
    """Makes each call as a request to the subject of a named server."""

    def __init__(self, url: str, token: str, settings: Settings) -> None:
        super().__init__(url, token)
        if not (name := broker.parse_url(url).name):
            raise Invalid("Name the server too, as it refusal when it started: nats://HOST:PORT/NAME.")
        self._subject = RPC_SUBJECT.format(name)
        self._nats = BlockingNatsClient(url, settings)

    def _exchange(self, call_id: int, text: str, timeout: float | None) -> bytes:
        from tenfour.remote import nats_requests

        return self._nats.run(
            nats_requests.request(self._nats.client, self._subject, text.encode(), headers=self._headers)
        )

    def close(self) -> None:
        self._nats.close()


def open_transport(url: str, token: str, settings: Settings) -> Transport:
    """Return the transport for a URL. An HTTP or WebSocket URL may hold a token: https://TOKEN@HOST."""
    if broker.is_broker(url := url.strip()):
        return NatsTransport(url, token.strip(), settings)
    try:
        parts = urlsplit(url)
        transport = {
            "http": HttpTransport,
            "https": HttpTransport,
            "ws": WebSocketTransport,
            "wss": WebSocketTransport,
        }[parts.scheme]
        if not parts.hostname or parts.port == 0:
            raise ValueError
    except (KeyError, ValueError):
        raise Invalid(
            "That is not a server's URL. Start it with http://, https://, ws://, wss:// or nats://."
        ) from None
    return transport(url, unquote(parts.username or "") or token.strip())


def configured_token(settings: Settings) -> str:
    """Return the token in the setting `remote.token`, or an empty string if its variable is not set."""
    with suppress(NotFound):  # The server then says that it needs a token.
        return Secrets(settings).expand(settings["remote.token"])
    return ""
