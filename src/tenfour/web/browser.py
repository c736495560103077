"""Opening the page without putting its token on a command line, which other users can read."""

import secrets
import threading
import webbrowser
from http import HTTPStatus
from http.server import BaseHTTPRequestHandler, ThreadingHTTPServer

PATIENCE = 60.0


def open_privately(url: str) -> None:
    """The browser is given another address, which leads to this one only once."""
    ticket = f"/{secrets.token_urlsafe()}"
    unused = {ticket: url}

    class Usher(BaseHTTPRequestHandler):
        def do_GET(self) -> None:
            if found := unused.pop(self.path, None):
                self.send_response(HTTPStatus.SEE_OTHER)
                self.send_header("Location", found)
                self.end_headers()
            else:
                self.send_error(HTTPStatus.GONE, "Open the address that `tenfour web` printed")

        def log_message(self, *_: object) -> None:
            pass

    door = ThreadingHTTPServer(("127.0.0.1", 0), Usher)

    def attend() -> None:
        with door:
            door.serve_forever()

    closing = threading.Timer(PATIENCE, door.shutdown)
    opening = threading.Thread(target=webbrowser.open, args=[f"http://127.0.0.1:{door.server_port}{ticket}"])
    for thread in (threading.Thread(target=attend), closing, opening):
        thread.daemon = True
        thread.start()
