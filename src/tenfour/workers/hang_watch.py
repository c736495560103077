"""Decides when a launched worker has hung, by one rule for every host and ACP agent.

A worker has hung once it has gone for `crew.hung_after` with no event in its output and no activity in the
store. Time does not count while a tool call may be running, or while it waits for the user or a peer.
"""

import threading
from contextlib import suppress
from typing import NamedTuple, Protocol

from tenfour.core import presence
from tenfour.core.agents import activity, sessions
from tenfour.core.hub import Hub
from tenfour.core.requests import wait_graph
from tenfour.errors import TenfourError

LOOKS = 20  # Silence is counted in looks, so that the time a machine sleeps does not count.
SHORTEST_PAUSE = 0.01


class WatchedOutput(Protocol):
    """What a worker's output tells of it."""

    event_count: int

    @property
    def may_be_in_call(self) -> bool: ...

    @property
    def leaves_calls_to_hooks(self) -> bool: ...


class SignsOfLife(NamedTuple):
    """What one look finds. Two looks are equal if nothing happened between them."""

    event_count: int
    latest_activity: list[int]


def wait_for_hang(
    output: WatchedOutput, hub: Hub, agent_id: str, *, silence: float, has_ended: threading.Event
) -> bool:
    """Return True once the worker has hung, or False once it has ended."""
    earlier, silent_looks = None, 0
    while not has_ended.wait(max(silence / LOOKS, SHORTEST_PAUSE)):
        signs = None
        with suppress(TenfourError):  # While the store cannot be read, it may be busy.
            signs = _look(output, hub, agent_id)
        silent_looks = silent_looks + 1 if signs and signs == earlier else 0
        earlier = signs
        if silent_looks >= LOOKS:
            return True
    return False


def _look(output: WatchedOutput, hub: Hub, agent_id: str) -> SignsOfLife | None:
    """Return the worker's signs of life so far, or None if it has a reason to be silent."""
    with hub.read() as tx:
        if activity.has_open(tx, agent_id) or wait_graph.of_agent(tx, agent_id):
            return None
        if output.may_be_in_call:
            has_hooks = sessions.main_session(tx, agent_id) and not presence.view(tx, agent_id).unguarded
            if not (output.leaves_calls_to_hooks and has_hooks):
                return None
        latest = activity.entries(tx, agent_id=agent_id, limit=1)
    return SignsOfLife(output.event_count, [entry.seq for entry in latest])
