"""Holding the channels that are on a broker, as a duty of the background process."""

from tenfour.api.caller import Caller
from tenfour.links.fleet import node


def serve(caller: Caller) -> None:
    node.serve(caller.hub, caller.interrupt)
