"""What needs the user: the one list behind desktop notifications and the control room's Needs you.

`notify_desktop` is the process `tenfour _notify`, which `desktop_notifications` in the core starts.
"""

import logging
import time
from contextlib import closing
from subprocess import SubprocessError
from typing import Literal

from tenfour.config import home, limits, log_file
from tenfour.core import presence
from tenfour.core.agents import activity, addresses, identity
from tenfour.core.home_wide import desktop_notifications
from tenfour.core.hub import Hub
from tenfour.core.requests import permission_requests
from tenfour.core.views import room_views
from tenfour.flows.replay import charts
from tenfour.flows.replay.charts import BlockedStep
from tenfour.flows.runs import proposed_plans
from tenfour.render import text
from tenfour.store.database import Transaction
from tenfour.structs import Struct
from tenfour.system import desktop

SHOWN_CHARACTERS = 200
SETTLE_SECONDS = 1.0  # What is answered at once is not shown, and a burst is shown as one.
GAP_SECONDS = 10.0  # The least time between two notifications.

NeedKind = Literal["prompt", "permission", "approval", "plan", "blocked", "stuck"]

log = logging.getLogger(__name__)


class Need(Struct):
    """One thing that waits for the user."""

    kind: NeedKind
    key: str
    """It stays the same while this waits, and differs for the next thing."""
    title: str
    text: str


def list_needs(hub: Hub) -> list[Need]:
    blocked = charts.blocked(hub)
    with hub.expire_and_read() as tx:
        return needs_with(tx, blocked)


def needs_with(tx: Transaction, blocked: list[BlockedStep]) -> list[Need]:
    """List the sessions at a prompt, requests to the user, plans, stuck agents and these blocked steps."""
    needs = []
    for agent_id in agents_at_prompts(tx):
        if asked := activity.current(tx, agent_id):
            name = addresses.name_of(tx, agent_id)
            needs.append(_need("prompt", str(asked.seq), f"{name} needs you", asked.text))
    permissions = {header.id for header in permission_requests.list_open(tx)}
    for request in room_views.latest_questions(tx, identity.user(tx)):
        if request.id in permissions:
            needs.append(_need("permission", request.id, f"{request.sender} needs permission", request.body))
        else:
            needs.append(_need("approval", request.id, f"{request.sender} asks you", request.body))
    for plan in proposed_plans.waiting(tx):
        needs.append(_need("plan", plan.run, "A plan waits for your approval", plan.flow))
    for agent_id in presence.stuck_agents(tx):
        agent = identity.profile(tx, agent_id)
        silent = "It holds work, and has gone silent."
        needs.append(_need("stuck", f"{agent_id}:{agent.seen}", f"{agent.name} is stuck", silent))
    for each in blocked:
        title = f"{each.step} is blocked in {each.run.flow}"
        needs.append(_need("blocked", f"{each.run.id}:{each.step}:{each.attempts}", title, each.error))
    return needs


def agents_at_prompts(tx: Transaction) -> list[str]:
    """List the agents that wait for the user in their own windows. A worker's question is a request."""
    workers = {header.sender_id for header in permission_requests.list_open(tx)}
    return [agent_id for agent_id in activity.asking_agents(tx) if agent_id not in workers]


def _need(kind: NeedKind, key: str, title: str, words: str) -> Need:
    return Need(kind=kind, key=f"{kind}:{key}", title=_one_line(title), text=_one_line(words))


def _one_line(words: str) -> str:
    return text.one_line(words, SHOWN_CHARACTERS)


def notify_desktop() -> int:
    """Show what newly needs the user, for as long as there is news."""
    log_file.start("notifier")
    with closing(Hub(home.locate(), home.locate())) as hub:
        with hub.store.write(durable=False) as tx:
            if not desktop_notifications.claim(tx, hub.process_token()):
                return 0
        while True:
            with hub.store.write(durable=False) as tx:
                if not desktop_notifications.take_news(tx):
                    return 0
                pause = max(SETTLE_SECONDS, GAP_SECONDS - desktop_notifications.seconds_since_sent(tx))
            time.sleep(pause)
            if hub.store.is_in_place():
                _show_new(hub)


def _show_new(hub: Hub) -> None:
    needs = list_needs(hub)
    with hub.store.write(durable=False) as tx:
        keys = desktop_notifications.take_new(tx, [need.key for need in needs])
    new = [need for need in needs if need.key in keys]
    try:
        if len(new) == 1:
            desktop.notify(new[0].title, new[0].text)
        elif new:
            desktop.notify(f"{len(new)} things need you", limits.abridge([need.title for need in new]))
    except (OSError, SubprocessError) as error:
        log.info("A desktop notification failed: %s", type(error).__name__)
