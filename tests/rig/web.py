"""A web server on loopback that gives scripted answers in order, and records what it is asked."""

import json
import threading
from collections import defaultdict
from contextlib import suppress
from http.server import BaseHTTPRequestHandler, ThreadingHTTPServer
from typing import NamedTuple
from urllib.parse import parse_qsl, urlsplit


class Asked(NamedTuple):
    method: str
    path: str
    query: dict
    headers: dict
    content: bytes

    @property
    def json(self):
        return json.loads(self.content)


class Answer(NamedTuple):
    body: object = ""  # Text, an iterator of pieces to stream, or JSON.
    status: int = 200
    headers: dict | None = None


class Web(ThreadingHTTPServer):
    def __init__(self):
        super().__init__(("127.0.0.1", 0), Handler)
        self.url = f"http://127.0.0.1:{self.server_port}"
        self.asked = []
        self.answers = defaultdict(list)
        threading.Thread(target=self.serve_forever, args=[0.02], daemon=True).start()

    def __exit__(self, *_):
        self.shutdown()
        self.server_close()

    def on(self, path, *answers):
        self.answers[path] += answers


class Handler(BaseHTTPRequestHandler):
    def do_GET(self):
        url = urlsplit(self.path)
        content = self.rfile.read(int(self.headers.get("Content-Length", 0)))
        self.server.asked.append(
            Asked(self.command, url.path, dict(parse_qsl(url.query)), self.headers, content)
        )
        body, status, headers = (self.server.answers[url.path] or [Answer("unscripted", 404)]).pop(0)
        if isinstance(body, dict | list):
            kind, pieces = "application/json", [json.dumps(body)]
        else:
            kind, pieces = ("text/plain", [body]) if isinstance(body, str) else ("text/event-stream", body)
        with suppress(ConnectionError):
            self.send_response(status)
            for name, value in {"Content-Type": kind, **(headers or {})}.items():
                self.send_header(name, value)
            self.end_headers()
            for piece in pieces:
                self.wfile.write(piece.encode())

    do_POST = do_GET  # noqa: N815

    def log_message(self, *_):
        pass


def openai_events(*pieces, finish="stop"):
    chunks = [{"choices": [{"index": 0, "delta": {"content": piece}}]} for piece in pieces]
    if finish:
        chunks.append({"choices": [{"index": 0, "delta": {}, "finish_reason": finish}]})
        chunks.append({"choices": [], "usage": {"prompt_tokens": 11, "completion_tokens": len(pieces)}})
    yield from (f"data: {json.dumps(chunk)}\n\n" for chunk in chunks)


def anthropic_events(*pieces, finish="end_turn"):
    message = {
        "id": "m",
        "role": "assistant",
        "content": [],
        "usage": {"input_tokens": 11, "output_tokens": 0},
    }
    events = [
        {"type": "message_start", "message": message},
        {"type": "content_block_start", "index": 0, "content_block": {"type": "text", "text": ""}},
        *(
            {"type": "content_block_delta", "index": 0, "delta": {"type": "text_delta", "text": p}}
            for p in pieces
        ),
    ]
    if finish:
        events += [
            {"type": "content_block_stop", "index": 0},
            {
                "type": "message_delta",
                "delta": {"stop_reason": finish},
                "usage": {"output_tokens": len(pieces)},
            },
            {"type": "message_stop"},
        ]
    yield from (f"event: {event['type']}\ndata: {json.dumps(event)}\n\n" for event in events)
