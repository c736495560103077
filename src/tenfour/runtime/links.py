"""Holding the links to other machines, as a duty of the background process."""

from tenfour.api.caller import Caller
from tenfour.links.p2p import node


def serve(caller: Caller) -> None:
    node.serve(caller.hub, caller.interrupt)
