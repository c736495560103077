"""Holding the channels that are on a broker, as a duty of the background process."""

from tenfour.api.caller import Caller
from tenfour.links import broker


def serve(caller: Caller) -> None:
    broker.require_library()
    from tenfour.links.fleet import node

    node.serve(caller.hub, caller.interrupt)
