import re

import pytest

from tests.rig.drivers import DRIVERS
from tests.rig.model import call
from tests.rig.waiting import eventually

every_host = pytest.mark.parametrize("host", DRIVERS, indirect=True)
"""Marks a test as a part of the contract, which each host must pass."""


def name(window, chosen):
    window.type(f"/peer-name {chosen}")
    window.shows(f"You are {chosen}.")
    return window


def state_of(observer, agent):
    return {each.name: each.state for each in observer.who(all=True)}.get(agent)


def becomes(observer, agent, state):
    eventually(lambda: state_of(observer, agent) == state, explain=lambda: observer.who(all=True))


def delivered(sender, sent):
    eventually(
        lambda: sender.show(sent.id).receipts[0].state == "delivered", explain=lambda: sender.show(sent.id)
    )


def answering(text):
    """A model's reply that completes the request it has just been shown."""

    return lambda request: call("peer_request", action="complete", id=request_id(request), message=text)


def outcome(window, reply, prompt):
    """What the model is told of a tool call."""
    window.model.on(prompt, reply)
    earlier = len(window.model.requests)
    window.turn(prompt)
    return eventually(lambda: window.model.requests[earlier + 1 :])[0].latest


def request_id(request):
    return re.findall(r"\(request (\w+)", request.latest)[-1]
