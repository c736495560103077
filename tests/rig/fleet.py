"""Homes that share a channel through a real broker, each with its own background process."""

import asyncio
from contextlib import ExitStack

import nats

import tenfour
from tenfour.links import crypto
from tenfour.links.nats.jetstream import StreamNames

from .waiting import eventually

CHANNEL, SECRET = "ops-room", "kq7d-x2mv-9rtz-hb4w-c8ne"


class Fleet(ExitStack):
    def __init__(self, folder, url):
        super().__init__()
        self.folder, self.url, self._joined = folder, url, []
        self.names = StreamNames(crypto.stretch_secret(CHANNEL, SECRET))

    def connect(self, name):
        """An agent, in a home of the same name."""
        agent = self.enter_context(tenfour.connect(name, home=self.folder / name))
        agent.name, agent.home = name, self.folder / name
        return agent

    def join(self, *names):
        """Returns once they and all who joined before know each other."""
        agents = [self.connect(name) for name in names]
        for agent in agents:
            agent.join(CHANNEL, secret=SECRET, nats=self.url)
        self._joined += agents
        for agent in agents:
            for other in self._joined:
                if other is not agent:
                    agent.address = address(other, agent.name)
                    other.address = address(agent, other.name)
        return agents

    def operate(self, action):
        """Does something with JetStream, as the broker's operator would."""

        async def connected():
            async with await nats.connect(self.url.split(",")) as client:
                return await action(client.jetstream(timeout=30))

        return asyncio.run(connected())


def address(agent, name):
    return eventually(lambda: [each.name for each in agent.who() if each.name.startswith(f"{name}@")])[0]


def mail(agent, count):
    """The bodies of its next so many messages, and of any that came with them."""
    bodies = []
    while len(bodies) < count:
        batch = agent.read(wait=True, timeout=90)
        assert batch, f"{agent.name} has {len(bodies)} of {count}: {agent.status().links}"
        bodies += [message.body for message in batch if message.kind != "notice"]
    return bodies
