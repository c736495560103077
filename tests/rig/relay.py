"""A stand-in for an iroh relay. It checks no signature, and has no TLS and no address discovery."""

import os
import threading
from collections import defaultdict
from contextlib import suppress
from http import HTTPStatus

from websockets.exceptions import ConnectionClosed
from websockets.sync.server import serve

CHALLENGE, WELCOME, PING, PONG = 0, 2, 9, 10
FORWARDED_AS = {4: 6, 5: 7}  # One datagram, and a batch.
DISPLACED = bytes([13, 1])
KEY = slice(1, 33)


class Relay:
    """Serves at `url` while it is open. `seen` is everything that its operator could read."""

    def __init__(self, address):
        self._address = address
        self._clients = defaultdict(list)  # As on a real relay, a key belongs to its newest connection.
        self.seen = bytearray()

    def __enter__(self):
        self._server = serve(
            self._attend,
            self._address,
            0,
            subprotocols=["iroh-relay-v2"],
            process_request=_probe,
            close_timeout=0.1,
        )
        self.url = f"http://{self._address}:{self._server.socket.getsockname()[1]}/"
        threading.Thread(target=self._server.serve_forever, daemon=True).start()
        return self

    def __exit__(self, *_):
        self._server.shutdown()

    def keys(self):
        """Those that are connected."""
        return {key for key, connections in list(self._clients.items()) if connections}

    def _attend(self, client):
        with suppress(ConnectionClosed):
            client.send(bytes([CHALLENGE]) + os.urandom(16))
            key = client.recv()[KEY]
            client.send(bytes([WELCOME]))
            self._send(key, DISPLACED)
            self._clients[key].append(client)
            try:
                for frame in client:
                    self.seen += frame
                    if frame[0] == PING:
                        client.send(bytes([PONG]) + frame[1:])
                    elif frame[0] in FORWARDED_AS:
                        self._send(frame[KEY], bytes([FORWARDED_AS[frame[0]]]) + key + frame[KEY.stop :])
            finally:
                self._clients[key].remove(client)

    def _send(self, key, frame):
        for client in self._clients[key][-1:]:
            with suppress(ConnectionClosed):
                client.send(frame)


def _probe(client, request):
    return None if request.path == "/relay" else client.respond(HTTPStatus.OK, "")
