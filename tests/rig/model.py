"""A scripted language model on loopback, which records what it is asked."""

import json
import threading
from contextlib import suppress
from dataclasses import dataclass
from http.server import BaseHTTPRequestHandler, ThreadingHTTPServer

from .waiting import eventually
from .wire import FORMATS


@dataclass
class Reply:
    text: str = ""
    calls: tuple = ()  # (tool, arguments)
    status: int = 200
    input_tokens: int = 1  # Only Gemini is told.

    def __add__(self, other):
        """`call(...) + call(...)` is one reply that calls two tools."""
        return Reply(self.text + other.text, self.calls + other.calls, max(self.status, other.status))


def say(text):
    return Reply(text=text)


def call(tool, /, **arguments):
    return Reply(calls=((tool, arguments),))


def fail(status):
    return Reply(status=status)


@dataclass
class Rule:
    trigger: str
    reply: object
    always: bool


class Model:
    """Serves at `url` while it is open. A request that no rule matches is answered "ok".

    `unoffered` lists the tools that it called although the request did not offer them.
    """

    def __init__(self):
        self.unoffered = []
        self.requests = []
        self._rules = []
        self._errors = []
        self._lock = threading.Lock()

    def __enter__(self):
        self._server = ThreadingHTTPServer(("127.0.0.1", 0), Handler)
        self._server.model = self
        self.port = self._server.server_port
        self.url = f"http://127.0.0.1:{self.port}/v1"
        threading.Thread(target=self._server.serve_forever, args=[0.05], daemon=True).start()
        return self

    def __exit__(self, *_):
        self._server.shutdown()
        self._server.server_close()
        if self._errors:
            raise self._errors[0]

    def on(self, trigger, reply, *, always=False):
        """Answer the next request that has `trigger` in `latest`. The oldest matching rule wins.

        `reply` may be a function of the request, and may block to keep the host in its turn.
        Rules pass over requests that offer no tools: those are a host's asides, such as a compaction
        summary, which quote the conversation and would set off its triggers again.
        """
        with self._lock:
            self._rules.append(Rule(trigger, reply, always))

    def saw(self, text, timeout=60):
        """Wait for the first request that has `text` in `latest`."""
        __tracebackhide__ = True
        return eventually(
            lambda: next((request for request in self.requests if text in request.latest), None),
            timeout,
            lambda: f"the model never saw {text!r}. It saw {[r.latest[:500] for r in self.requests]}",
        )

    def answer(self, request):
        with self._lock:
            self.requests.append(request)
            reply = self._take_reply(request)
        try:
            reply = reply(request) if callable(reply) else reply
            self.unoffered += [tool for tool, _ in reply.calls if tool not in request.tools]
            return reply
        except Exception as error:
            # Raised here, it would reach only the host, which would retry and hide it.
            self._errors.append(error)
            return fail(400)

    def _take_reply(self, request):
        for rule in self._rules:
            if request.tools and rule.trigger in request.latest:
                if not rule.always:
                    self._rules.remove(rule)
                return rule.reply
        return say("ok")


class Handler(BaseHTTPRequestHandler):
    def do_GET(self):
        self._refuse(404)  # Hosts probe for the kind of server, and manage without an answer.

    def do_POST(self):
        content = self.rfile.read(int(self.headers.get("Content-Length", 0)))
        wire = FORMATS.get(self.path.partition("?")[0].rpartition(":")[2])  # Gemini's is MODEL:METHOD.
        if wire is None:
            return self._refuse(404)
        request = wire.read(json.loads(content))
        reply = self.server.model.answer(request)
        if reply.status != 200:
            return self._refuse(reply.status)
        return self._send(200, *wire.write(request, reply))

    def log_message(self, *_):
        pass

    def _refuse(self, status):
        self._send(status, "application/json", json.dumps({"error": {"message": f"scripted {status}"}}))

    def _send(self, status, content_type, content):
        with suppress(ConnectionError):  # The host was interrupted or killed while it waited.
            self.send_response(status)
            self.send_header("Content-Type", content_type)
            self.send_header("Content-Length", str(len(content.encode())))
            self.end_headers()
            self.wfile.write(content.encode())
