"""An MCP client that writes the wire itself, so that a missing reply fails the test."""

import itertools
import json


def hello(version):
    return {"protocolVersion": version, "capabilities": {}, "clientInfo": {"name": "t", "version": "1"}}


class Mcp:
    def __init__(self, process):
        self.process, self._ids = process, itertools.count(1)
        self.ask("initialize", hello("2025-06-18"))
        self.write(method="notifications/initialized")

    def write(self, **message):
        print(json.dumps({"jsonrpc": "2.0"} | message), file=self.process.stdin, flush=True)

    def read(self):
        return json.loads(self.process.stdout.readline())

    def ask(self, method, params=None):
        """Return the whole of the next message, which must be this request's reply."""
        self.write(id=(number := next(self._ids)), method=method, params=params or {})
        reply = self.read()
        assert reply["id"] == number, reply
        return reply

    def begin(self, tool, **arguments):
        params = {"name": tool, "arguments": arguments}
        self.write(id=(number := next(self._ids)), method="tools/call", params=params)
        return number

    def reply(self):
        result = self.read()["result"]
        return result.get("isError", False), result["content"][0]["text"]

    def call(self, tool, **arguments):
        self.begin(tool, **arguments)
        return self.reply()
