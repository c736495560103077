"""The client for Codex's app server, against the `websockets` package's server."""

import socket
import tempfile
import threading
from http import HTTPStatus

import pytest
from websockets.sync.server import unix_serve

from tenfour.hosts.codex.websocket import LocalWebSocket
from tests.rig.needs import need_posix


@pytest.fixture
def connect(closing):
    need_posix("local sockets")

    def connect(handler, **options):
        path = f"{closing.enter_context(tempfile.TemporaryDirectory())}/s"  # A test's own may be too long.
        server = closing.enter_context(unix_serve(handler, path, **options))
        threading.Thread(target=server.serve_forever, daemon=True).start()
        return LocalWebSocket(path)

    return connect


def test_messages_of_each_length_pass_both_ways_until_the_server_closes(connect):
    texts = ["x" * length for length in (0, 125, 126, 65_535, 65_536)] + ["后端"]

    def echo(server):
        for _ in texts:
            server.send(server.recv())

    client = connect(echo)
    messages = client.messages()
    for text in texts:
        client.send(text)
        assert next(messages).decode() == text
    assert list(messages) == []
    with pytest.raises(OSError, match="Bad file descriptor"):
        client.send("too late")


def test_a_ping_between_the_parts_of_a_message_is_answered(connect):
    def in_parts(server):
        def parts():
            yield "one, "
            server.ping().wait()
            yield "two"

        server.send(parts())

    assert list(connect(in_parts).messages()) == [b"one, two"]


def test_a_connection_that_is_cut_or_refused_is_an_error(connect):
    with pytest.raises(ConnectionError, match="closed"):
        list(connect(lambda server: server.socket.shutdown(socket.SHUT_RDWR)).messages())
    with pytest.raises(ConnectionError, match="refused"):
        connect(print, process_request=lambda server, _: server.respond(HTTPStatus.FORBIDDEN, "No."))
