"""Telling the person, who may be away from any terminal."""

from tenfour.core import agents, deliveries, messages
from tenfour.core.addresses import Address
from tenfour.core.settings import Settings
from tenfour.store.database import Transaction


def notify(tx: Transaction, settings: Settings, text: str, *, lifetime: float | None = None) -> None:
    """A notice for the person's inbox. Their home agent is woken with it too, to pass it on."""
    person_id, home = agents.person(tx), settings["home.agent"]
    home_id = agents.find(tx, home)
    if home and not home_id:
        text += f"\n(The setting home.agent names {home}, but there is no such agent. See `tenfour who`.)"
    notice = messages.store(tx, "notice", None, Address("", person_id), text, lifetime=lifetime)
    deliveries.offer(tx, notice, person_id, wake=False)
    if home_id and home_id != person_id:
        deliveries.offer(tx, notice, home_id, wake=True)
