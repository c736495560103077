"""Just enough of an IRC server, on loopback, for one bot and the people who talk to it."""

import socketserver
import threading
from contextlib import suppress

from .waiting import eventually

BOT = "bot"
CHANNEL = "#team"
USER = "alice"


class Irc:
    def __init__(self):
        self.replies = []  # (channel or nick, line), as the bot sent them
        self.bot = None  # the bot's connection, while it is in the channel

    def __enter__(self):
        self._server = socketserver.ThreadingTCPServer(("127.0.0.1", 0), Connection)
        self._server.daemon_threads = True
        self._server.irc = self
        self.port = self._server.server_address[1]
        threading.Thread(target=self._server.serve_forever, args=[0.05], daemon=True).start()
        return self

    def __exit__(self, *_):
        self._server.shutdown()
        self._server.server_close()

    def say(self, text, user=USER, channel=CHANNEL):
        """Address the bot, which ignores other talk in a channel."""
        self.bot.send(f":{user}!{user}@localhost PRIVMSG {channel} :{BOT}: {text}")

    def heard(self, text, channel=CHANNEL, timeout=60):
        """Wait for the first line from the bot in that channel that has `text`, and return it."""
        __tracebackhide__ = True
        return eventually(
            lambda: next((line for to, line in self.replies if to == channel and text in line), None),
            timeout,
            lambda: f"the bot never said {text!r} in {channel}. It said {self.replies}",
        )


class Connection(socketserver.StreamRequestHandler):
    def handle(self):
        irc = self.server.irc
        with suppress(ConnectionError):
            for line in self.rfile:
                command, _, rest = line.decode().rstrip("\r\n").partition(" ")
                if command == "USER":
                    self.send(f":localhost 001 {BOT} :Welcome")
                elif command == "JOIN":
                    irc.bot = self
                elif command == "PRIVMSG":
                    irc.replies.append(tuple(rest.split(" :", 1)))
        if irc.bot is self:
            irc.bot = None

    def send(self, line):
        self.wfile.write(f"{line}\r\n".encode())
