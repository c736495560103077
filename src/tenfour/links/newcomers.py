"""Telling the user when a machine joins a linked channel."""

from tenfour.core import feed, machines, person, refusals
from tenfour.core.settings import Settings
from tenfour.links import membership
from tenfour.links.membership import Link
from tenfour.store.database import Transaction

JOINING_SECONDS = 600.0  # After this machine joins a channel, in which it meets those that were there first.
FIRST_ENTRY_SECONDS = 10.0  # For a machine that has connected to say when it joined.


def note_connection(tx: Transaction, link: Link, machine: str) -> None:
    """Record a machine that has connected, so that one that only listens is reported too."""
    _record(tx, link, machine, tx.now + FIRST_ENTRY_SECONDS)


def note_entry(tx: Transaction, link: Link, machine: str, joined: float | None) -> None:
    """Record a machine that has written an entry. Those that this machine finds as it joins are no news."""
    _record(tx, link, machine, tx.now)
    since = membership.linked_since(tx, link)
    was_there_first = not link.created and joined is not None and joined <= since
    tx.run(
        "UPDATE link_machines SET tell_at = ? WHERE channel_id = ? AND machine = ? AND tell_at IS NOT NULL",
        None if was_there_first and tx.now < since + JOINING_SECONDS else tx.now,
        link.channel_id,
        machine,
    )


def _record(tx: Transaction, link: Link, machine: str, tell_at: float) -> None:
    if tx.run("INSERT OR IGNORE INTO link_machines VALUES (?, ?, ?)", link.channel_id, machine, tell_at):
        feed.record(tx, "channel", None, f"met the machine {machines.label(tx, machine)} in #{link.name}")


def tell_user(tx: Transaction, settings: Settings) -> None:
    """Send one notice for each channel that machines have joined."""
    labels: dict[str, list[str]] = {}
    for channel_id, machine in tx.all(
        """UPDATE link_machines SET tell_at = NULL
           WHERE tell_at IS NOT NULL AND tell_at NOT BETWEEN ?1 + 0.001 AND ?1 + ?2
           RETURNING channel_id, machine""",
        tx.now,
        FIRST_ENTRY_SECONDS,
    ):
        labels.setdefault(channel_id, []).append(machines.label(tx, machine))
    for channel_id, joined in labels.items():
        person.notify(tx, settings, _notice(membership.current(tx, channel_id), sorted(joined)))


def _notice(link: Link, labels: list[str]) -> str:
    if len(labels) == 1:
        who = f"The machine {labels[0]} has"
    elif len(labels) <= refusals.LISTED:
        who = f"The machines {', '.join(labels)} have"
    else:
        who = f"{len(labels)} machines have"
    return (
        f"{who} joined #{link.name}, and can read its posts. `tenfour pairing list` shows each machine. "
        "To put one out, run `tenfour pairing revoke MACHINE` on the machine that created the channel."
    )
