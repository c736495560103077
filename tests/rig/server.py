"""A real `tenfour serve` on loopback."""

import json

from .needs import need_offline


class Server:
    """`run` is the command of the home that it serves. Keywords in capitals are extra variables."""

    def __init__(self, run, *words, bind="127.0.0.1:0", **options):
        need_offline()
        self.run, self._words, self._bind, self._options = run, words, bind, options
        self.start()

    def start(self):
        """Also after `kill`, on the same port."""
        bind = ["--bind", self._bind] if self._bind else []
        self.process = self.run.start("serve", "--json", *bind, *self._words, **self._options)
        announced = json.loads(self.process.stdout.readline())
        assert "error" not in announced, announced
        self.url, self.nats = announced.get("url"), announced.get("nats")
        self._bind = self.url and self.url.partition("://")[2]

    def kill(self):
        self.process.kill()
        self.process.wait()
