"""`tenfour web`: serves the page's files and the wire protocol, and opens the page in a browser."""

import mimetypes
import os
import secrets
import signal
import socket
import sys
import threading
import webbrowser
from collections.abc import Callable
from contextlib import suppress
from http import HTTPStatus
from http.server import BaseHTTPRequestHandler, ThreadingHTTPServer
from pathlib import Path
from typing import Any
from urllib.parse import urlencode

from starlette.responses import Response
from starlette.staticfiles import StaticFiles

from tenfour.config import home
from tenfour.core.tokens import Grant
from tenfour.errors import Invalid, TenfourError
from tenfour.rpc import http_server
from tenfour.rpc.token_dispatcher import Dispatcher
from tenfour.web import room_methods

PORT = 10004
REDIRECT_SECONDS = 60.0
PAGE = Path(__file__).with_name("page")

# Nothing from elsewhere, nothing inline, and no way for a script to turn text into markup.
POLICY = (
    "default-src 'none'; script-src 'self'; style-src 'self'; img-src 'self'; connect-src 'self'; "
    "base-uri 'none'; form-action 'none'; require-trusted-types-for 'script'; trusted-types 'none'"
)

# Windows's registry may say otherwise, and then no module would load.
mimetypes.add_type("text/javascript", ".js")


class _PageFiles(StaticFiles):
    """Serves the page's files. They are the same for everyone, so they need no token."""

    def __init__(self, is_embedded: bool) -> None:
        super().__init__(directory=PAGE, html=True)
        self._headers = {
            "Content-Security-Policy": POLICY if is_embedded else f"{POLICY}; frame-ancestors 'none'",
            "Referrer-Policy": "no-referrer",
            "X-Content-Type-Options": "nosniff",
            "Cache-Control": "no-cache",
        }

    def file_response(self, *arguments: Any, **named: Any) -> Response:
        response = super().file_response(*arguments, **named)
        response.headers.update(self._headers)
        return response


def run(folder: Path, port: int | None, show: Callable[[str], None], *, is_embedded: bool) -> None:
    """Serve the control room until stopped. `show` is given its address, once that can be opened."""
    # Not TENFOUR_TOKEN, which other servers get to see. Left in, a fork's workers would inherit it.
    token = os.environ.pop("TENFOUR_WEB_TOKEN", "").strip() or secrets.token_urlsafe()
    grants = {token: Grant(agent=None, is_user=True)}
    with (
        _bind(port) as listening,
        Dispatcher(
            home.locate(), folder, grants, stored_tokens=False, methods=room_methods.offered()
        ) as dispatcher,
    ):
        app = http_server.make_app(dispatcher, is_loopback=True)
        app.mount("/", _PageFiles(is_embedded))
        if is_embedded:
            threading.Thread(target=_end_with_input, daemon=True).start()
        show(f"{http_server.url_of(listening)}/?{urlencode({'token': token})}")
        http_server.run(app, listening, dispatcher.disconnect_all)


def _bind(port: int | None) -> socket.socket:
    """Listen on a port. The default is the usual one if it is free, since bookmarks depend on it."""
    if port is None:
        with suppress(TenfourError):
            return _bind(PORT)
    if port and port >= 1 << 16:
        raise Invalid(f"There is no port {port}. Choose one below 65536, or leave out --port.")
    return http_server.bind(f"{http_server.HOST}:{port or 0}")


def _end_with_input() -> None:
    while os.read(sys.stdin.fileno(), 1024):
        pass
    signal.raise_signal(signal.SIGTERM)


def open_privately(url: str) -> None:
    """Open a URL by giving the browser another address, which redirects to it only once.

    That keeps the token off the browser's command line, which other users can read.
    """
    path = f"/{secrets.token_urlsafe()}"
    unused = {path: url}

    class Redirect(BaseHTTPRequestHandler):
        def do_GET(self) -> None:
            if found := unused.pop(self.path, None):
                self.send_response(HTTPStatus.SEE_OTHER)
                self.send_header("Location", found)
                self.end_headers()
            else:
                self.send_error(HTTPStatus.GONE, "Open the address that `tenfour web` printed")

        def log_message(self, *_: object) -> None:
            pass

    server = ThreadingHTTPServer(("127.0.0.1", 0), Redirect)

    def serve() -> None:
        with server:
            server.serve_forever()

    closing = threading.Timer(REDIRECT_SECONDS, server.shutdown)
    opening = threading.Thread(target=webbrowser.open, args=[f"http://127.0.0.1:{server.server_port}{path}"])
    for thread in (threading.Thread(target=serve), closing, opening):
        thread.daemon = True
        thread.start()
