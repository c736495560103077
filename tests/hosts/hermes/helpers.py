import re

from tests.rig.model import call
from tests.rig.waiting import eventually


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

    def reply(request):
        [request_id] = re.findall(r"\(request (\w+)", request.latest)
        return call("peer_request", action="complete", id=request_id, message=text)

    return reply
