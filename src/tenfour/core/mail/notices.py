"""Notices: messages from Tenfour itself, to an agent or to the user."""

from tenfour.config.settings import Settings
from tenfour.core.agents import identity, machines
from tenfour.core.agents.addresses import Address
from tenfour.core.mail import deliveries, messages
from tenfour.core.mail.messages import Header
from tenfour.store.database import Transaction


def send(
    tx: Transaction, agent_id: str, text: str, *, about: Header | None = None, wake: bool = False
) -> Header:
    """Send a notice to an agent. A remote agent gets none, because its own machine tells it."""
    notice = messages.store(tx, "notice", sender_id=None, to=Address("", agent_id), body=text, parent=about)
    if not machines.key_of(agent_id):
        deliveries.offer(tx, notice, agent_id, wake=wake)
    return notice


def send_to_user(tx: Transaction, settings: Settings, text: str, *, lifetime: float | None = None) -> None:
    """Put a notice in the user's inbox. Their home agent is woken with it too, so that it can pass it on."""
    user_id, home = identity.user(tx), settings["home.agent"]
    home_id = identity.find(tx, home)
    if home and not home_id:
        text += f"\n(The setting home.agent names {home}, but there is no such agent. See `tenfour who`.)"
    notice = messages.store(
        tx, "notice", sender_id=None, to=Address("", user_id), body=text, lifetime=lifetime
    )
    deliveries.offer(tx, notice, user_id, wake=False)
    if home_id and home_id != user_id:
        deliveries.offer(tx, notice, home_id, wake=True)


def report_held_mail(tx: Transaction, settings: Settings) -> None:
    """Give the user one notice for each machine or token whose mail has begun to be held."""
    for source, kind in deliveries.take_new_held_sources(tx):
        if kind == "machine":
            label = machines.label(tx, source)
            sender = f"the machine {label}"
            remedy = f"If you trust that machine, run `tenfour pairing allow {label}`."
        elif agent := tx.value("SELECT agent FROM tokens WHERE id = ?", source):
            sender = f"the token of {agent}"
            remedy = f"If you trust that token, run `tenfour token allow {source}`."
        else:
            sender = "a revoked token, or the one in a server's TENFOUR_TOKEN,"
            remedy = "`tenfour token create NAME --allow` makes a token whose mail is not held."
        text = (
            f"Mail from {sender} is held, because its reader acts without approvals. `tenfour held` shows it."
        )
        send_to_user(tx, settings, f"{text} {remedy}")
