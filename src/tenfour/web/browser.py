"""Opening the page without putting its token on a command line, which other users can read."""

import secrets
import threading
import webbrowser
from http import HTTPStatus
from http.server import BaseHTTPRequestHandler, ThreadingHTTPServer

REDIRECT_SECONDS = 60.0


def open_privately(url: str) -> None:
    """Open a URL by giving the browser another address, which redirects to it only once."""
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
