"""Why a linked channel has nobody in it, and what to do about that."""

from tenfour.core import background, log_file
from tenfour.core.records import LinkStatus
from tenfour.links import pairing
from tenfour.links.membership import Link
from tenfour.links.p2p import book
from tenfour.store.database import Transaction


def status(tx: Transaction, link: Link) -> LinkStatus:
    stopped = "The background process is not running. The next send, read or join starts it."
    note = pairing.note(tx, link) if background.pid(tx) else stopped
    return LinkStatus(f"#{link.name}", note, book.peers(tx, link.channel_id))


def of(tx: Transaction, link: Link) -> tuple[bool, list[str]]:
    """Whether all is well, and the reasons."""
    found = [
        f"{peer.machine} ({peer.path})" for peer in book.peers(tx, link.channel_id) if peer.path != "offline"
    ]
    waiting = pairing.note(tx, link)
    if found:
        lines = [f"linked to {', '.join(found)}", waiting]
    elif outsiders := book.outsiders(tx, link.channel_id):
        kept_out = f"Not approved, or revoked: {', '.join(outsiders)}. See `tenfour pairing list`."
        lines = ["no member is connected", waiting, kept_out]
    else:
        lines = ["no other machine is connected", waiting, *(obstacles(tx, link) or _guesses(tx, link))]
    return bool(found and not waiting), lines


def obstacles(tx: Transaction, link: Link) -> list[str]:
    """What is known to stand between this machine and any other."""
    if not (report := book.report(tx)):
        return [
            "The background process is not holding the link. "
            f"`tenfour join {link.name}` starts it, and {log_file.NAME} in the home shows any fault."
        ]
    found = []
    if report.relays and all(answered is False for answered in report.relays.values()):
        found.append(
            f"No relay answers ({', '.join(report.relays)}). Check the network and any firewall, "
            "or set network.relays to one that both machines can reach."
        )
    if report.trouble:
        found.append(f"mDNS could not start ({report.trouble}). Use a relay or a ticket.")
    if not (report.relays or report.lan or book.remembered(tx, link.channel_id)):
        found.append(
            "network.relays is empty and network.lan is off, so only a ticket can join machines. "
            f"Run `tenfour invite {link.name}` on one, and `tenfour join TICKET` on the other."
        )
    return found


def _guesses(tx: Transaction, link: Link) -> list[str]:
    """For when nothing is known to be wrong. A wrong secret looks just like an empty channel."""
    report = book.report(tx) or book.Report()
    found = []
    if known := [peer.machine for peer in book.peers(tx, link.channel_id)]:
        found.append(
            f"No answer from {', '.join(known)}: each is off, stopped or out of reach. Mail waits for them."
        )
    elif book.remembered(tx, link.channel_id):
        found.append("No member answers at the addresses that are known here. Ask one for a new ticket.")
    if report.strangers:
        found.append("A machine was reached that shares no channel with this one: its secret may differ.")
    if answering := [relay for relay, answered in report.relays.items() if answered]:
        found.append(
            f"Nobody else with this name and secret is at {', '.join(answering)}. "
            "The other machine needs the same name, one of these relays, "
            "and the same secret, in the same letter case."
        )
    elif None in report.relays.values():
        found.append("No relay has answered yet. Ask again in ten seconds.")
    elif not report.relays:
        found.append("No relay is set, so one machine must be able to reach the other directly, by UDP.")
    if report.lan and not report.strangers:
        found.append(
            "Nobody answers on the local network. Guest Wi-Fi, VPNs and containers often block mDNS."
        )
    return found
