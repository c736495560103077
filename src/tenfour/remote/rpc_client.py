"""Calls a Tenfour server.

A `Transport` carries JSON-RPC calls over HTTP, WebSocket or NATS. `RunClient` uses one to start runs on the
server, and follows them across dropped connections.
"""

import asyncio
import json
import os
import socket
import ssl
import threading
import time
from collections.abc import Coroutine, Iterator
from concurrent.futures import CancelledError, Future
from contextlib import suppress
from itertools import count
from typing import Any, Self, TypeVar
from urllib.parse import unquote, urlsplit

from tenfour import errors
from tenfour.config import home, limits, names
from tenfour.config.secrets import Secrets
from tenfour.config.settings import Settings
from tenfour.core import tokens
from tenfour.core.caller import Caller
from tenfour.errors import Busy, Invalid, NotFound, TenfourError, TooLarge, Unreachable
from tenfour.flows.results import FailOn, Hello, Run, RunEvent, RunEvents, check_outcome
from tenfour.flows.runs.run_record import RUN
from tenfour.links import urls
from tenfour.links.nats import broker
from tenfour.structs import from_json

T = TypeVar("T")

PROTOCOL = 1
CONNECT_SECONDS = 10
POLL_SECONDS = 20
SHOWN_CHARACTERS = 400
_PROGRESS_STATES = {"started": "running", "token": "writing"}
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


class RunClient:
    """Calls the methods that only a server has. Threads may share one."""

    def __init__(self, url: str, token: str | None = None, *, patience: float = 60) -> None:
        if token is None:
            token = os.environ.get(tokens.VARIABLE, "")
        settings = Settings(home.locate()) if broker.is_broker(url) else Settings()
        self._transport = open_transport(url, token, settings)
        self._retry_seconds = patience
        try:
            self.hello()
        except BaseException:
            self.close()
            raise

    def hello(self) -> Hello:
        """Return your name, and the flows that you may run."""
        return from_json(Hello, self._transport.hello(POLL_SECONDS))

    def run(
        self,
        flow: str,
        *,
        input: dict[str, Any] | None = None,
        key: str | None = None,
        fail_on: FailOn = "error",
    ) -> Run:
        """Run an offered flow to its end."""
        run_id = self.run_start(flow, input=input, key=key).id
        for _ in self.run_events(run_id):
            pass
        return check_outcome(self.replay_inspect(run_id), fail_on, " on the server")

    def run_start(self, flow: str, *, input: dict[str, Any] | None = None, key: str | None = None) -> Run:
        """Start an offered flow, and return at once. The same key starts it only once."""
        started = self._call_with_retries("run_start", flow=flow, input=input, key=key or names.new_id())
        return from_json(Run, started)

    def run_events(self, run: str, *, after: str | None = None) -> Iterator[RunEvent]:
        """Yield each event of a run once, in order, until it stops. `after` is the last id that you have."""
        page = RunEvents([], more=True)
        while page.more:
            found = self._call_with_retries("run_events", run=run, after=after, timeout=POLL_SECONDS)
            page = from_json(RunEvents, found)
            yield from page.events
            after = page.events[-1].id if page.events else after

    def run_stop(self, run: str) -> Run:
        """Interrupt a run. Starting it again under its key resumes it."""
        return from_json(Run, self._transport.call("run_stop", {"run": run}, POLL_SECONDS))

    def replay_inspect(self, run: str, *, step: str | None = None, verbose: bool = False) -> Run:
        """Return the record of a run that you started."""
        return from_json(Run, self._call_with_retries("replay_inspect", run=run, step=step, verbose=verbose))

    def _call_with_retries(self, method: str, **params: Any) -> Any:
        """Make a call that is safe to repeat, and retry while the server is unreachable or busy."""
        deadline, pause = None, 0.05
        while True:
            try:
                return self._transport.call(method, params, 2 * POLL_SECONDS)
            except (Unreachable, Busy):
                deadline = deadline or time.monotonic() + self._retry_seconds
                if time.monotonic() >= deadline:
                    raise
            pause = min(2 * pause, 1)
            time.sleep(pause)

    def close(self) -> None:
        self._transport.close()

    def __enter__(self) -> Self:
        return self

    def __exit__(self, *_: object) -> None:
        self.close()


def run_on_server(
    caller: Caller, url: str, flow: str | None, input: dict[str, Any], resume: str | None
) -> Run:
    """Start `flow` on a server, or follow the run `resume` there, and report its progress until it stops.

    Ctrl-C stops a run that this call started. A run that it only follows goes on.
    """
    progress = caller.callbacks.progress
    with RunClient(url, configured_token(caller.hub.settings)) as client:
        run_id = client.run_start(flow, input=input).id if flow else resume or ""
        progress(RUN, "running", run_id)
        written: dict[str, str] = {}
        try:
            for event in client.run_events(run_id):
                if not event.step:
                    continue
                detail = event.reason or ""
                if event.text:
                    detail = (written.get(event.step, "") + event.text)[-SHOWN_CHARACTERS:]
                    written[event.step] = detail
                verb = event.type.split(".")[1]
                progress(event.step, _PROGRESS_STATES.get(verb, verb), detail)
        except KeyboardInterrupt:
            if flow:
                client.run_stop(run_id)
            raise
        finally:
            progress(RUN, "ended", "")
        return client.replay_inspect(run_id)
