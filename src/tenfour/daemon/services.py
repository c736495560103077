"""Holding the links to other machines, as a duty of the background process.

Holding the channels that are on a broker, as a duty of the background process.
"""

from tenfour.core.caller import Caller
from tenfour.links.nats import broker
from tenfour.links.p2p import p2p_service


def _serve_direct_links(caller: Caller) -> None:
    p2p_service.serve(caller.hub, caller.interrupt)


def _serve_broker_links(caller: Caller) -> None:
    broker.require_library()
    from tenfour.links.nats import nats_service

    nats_service.serve(caller.hub, caller.interrupt)
