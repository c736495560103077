"""The brief, which tells a model who it is, who else works in its checkout, and what is open in its project.

The only text in it that a peer chooses is names and keys, which are plain words, and paths, which are quoted.
"""

import json
import os

from tenfour.api.envelope import escape_tags
from tenfour.api.mcp_tools import INTRODUCTION
from tenfour.config import limits
from tenfour.core import presence
from tenfour.core.agents import addresses, identity
from tenfour.core.caller import Caller
from tenfour.core.files import reservations
from tenfour.core.mail import channels
from tenfour.core.presence import LocalPeer
from tenfour.core.projects import notes, project_lookup
from tenfour.core.requests import board, lifecycle
from tenfour.git import checkout
from tenfour.render.text import sanitize
from tenfour.store.database import Transaction

_PUSHED = "Mail reaches you by itself, so never poll."
_PULLED = "Mail does not reach you by itself: call peer_read_inbox, which can wait for it."
_WHEN_TO_RESERVE = (
    "You share its files. Reserve yours with peer_reserve before work of more than one edit, and release "
    "them after. Format, stage and commit only your own."
)
_HOW_TO_TEAM = "Look there first, and put each interface that others will use in a note."
_WHEN_TO_LAND = "When your branch is done, commit and run `tenfour land`."
MOST_CHARACTERS = 1_120  # With the envelope's tags, that is under 1,200.
MOST_NAMES = 8
MOST_DETAILS = 3  # Open requests, and one peer's paths.
PATH_CHARACTERS = 60
ROLE_CHARACTERS = 200


class Briefing:
    """Remembers what one conversation has been told, so that it hears each thing once."""

    def __init__(self) -> None:
        self._briefed_as: str | None = None
        self._known_peers: set[str] = set()

    def forget(self) -> None:
        self._briefed_as = None

    def news(self, tx: Transaction, caller: Caller, *, is_new_turn: bool) -> str:
        """Return the brief if it is due. Otherwise, at the start of a turn, name any newcomers."""
        name = addresses.name_of(tx, caller.agent_id)
        is_due = name != self._briefed_as
        if not (is_due or is_new_turn):
            return ""
        peers = _peers(tx, caller)
        newcomers = [peer for peer in peers if peer.agent_id not in self._known_peers]
        self._briefed_as, self._known_peers = name, {peer.agent_id for peer in peers}
        if is_due:
            return _brief(tx, caller, peers, mail=_PUSHED)
        if not newcomers:
            return ""
        return "\n".join(_peer_lines("New in this checkout", newcomers, MOST_DETAILS))


def without_hooks(tx: Transaction, caller: Caller) -> str:
    """Return the brief for a client that has to fetch its mail."""
    return _brief(tx, caller, _peers(tx, caller), mail=_PULLED)


def for_token(name: str) -> str:
    """Return the brief for a client on the network, which is told nothing of the server's checkout."""
    return f"You are {name} on Tenfour, which connects AI agents. {INTRODUCTION} {_PULLED}"


def _peers(tx: Transaction, caller: Caller) -> list[LocalPeer]:
    # People in a chat are not told about the user's files.
    return [] if caller.is_guest else presence.peers_in_checkout(tx, caller.agent_id, caller.folder)


def _brief(tx: Transaction, caller: Caller, peers: list[LocalPeer], *, mail: str) -> str:
    """Return the fullest brief that fits, by listing fewer of everything until it does."""
    for listed in range(MOST_NAMES, -1, -1):
        lines = _own_lines(tx, caller.agent_id, listed, mail=mail) + _project_lines(tx, caller, listed)
        if peers:
            lines += _peer_lines("Other agents in this very checkout", peers, listed)
        text = "\n".join(lines)
        if len(text) <= MOST_CHARACTERS:
            break
    return text


def _own_lines(tx: Transaction, agent_id: str, listed: int, *, mail: str) -> list[str]:
    name = addresses.name_of(tx, agent_id)
    if "/" in name:
        others = _first(identity.siblings(tx, agent_id), listed) or "none yet"
        lines = [f"You are {name} on Tenfour, a subagent. peer_send_message reaches your siblings: {others}."]
    else:
        lines = [f"You are {name} on Tenfour, which connects AI agents. {INTRODUCTION} {mail}"]
    if role := identity.profile(tx, agent_id).role:
        lines.append(f"Your role: {_quoted(role, ROLE_CHARACTERS if listed else PATH_CHARACTERS)}")
    if joined := sorted(channel.label for channel in channels.joined_by(tx, agent_id)):
        lines.append(f"Your channels: {_first(joined, listed)}.")
    if held := reservations.held_by(tx, agent_id):
        lines.append(f'You hold {limits.counted(len(held), "reservation")}: peer_reserve(action="list").')
    if open_requests := lifecycle.open_for(tx, agent_id):
        lines.append(f'Open requests ({len(open_requests)}); peer_request(action="show") has them in full:')
    for request in open_requests[: min(listed, MOST_DETAILS)]:
        side = f"you asked {request.to}" if request.sender == name else f"{request.sender} asked you"
        lines.append(f"- {request.id}: {side:.50} ({request.state})")
    return lines


def _project_lines(tx: Transaction, caller: Caller, listed: int) -> list[str]:
    """Name the notes and count the ready tasks. A subagent, or a worker of a crew, has its job already."""
    root = checkout.root(os.path.realpath(caller.folder))
    if caller.is_guest or identity.parent_of(tx, caller.agent_id) or checkout.source_root(root):
        return []
    project = project_lookup.find_current(tx, caller.agent_id, caller.folder)
    if project is None:
        return []
    ready = board.count_ready(tx, caller.agent_id, project.id)
    keys = _first(notes.keys(tx, project.id), listed) or "none"
    lines = [
        f"#here reaches this project's agents. Ready tasks: {ready}. Peers' notes: {keys}. {_HOW_TO_TEAM}"
    ]
    if os.path.isfile(f"{root}/.git") and root in checkout.worktrees(root):
        lines.append(_WHEN_TO_LAND)
    return lines


def _peer_lines(heading: str, peers: list[LocalPeer], listed: int) -> list[str]:
    lines = [f"{heading} ({len(peers)}):"]
    for peer in peers[:listed]:
        held = [_quoted(path, PATH_CHARACTERS) for path in peer.reserved[:MOST_DETAILS]]
        paths = _first(held, listed, total=len(peer.reserved))
        lines.append(f"- {peer.name} holds {paths or 'nothing yet'}")
    if len(peers) > listed:
        lines.append(f"- {len(peers) - listed} more: see peer_list_agents")
    return [*lines, _WHEN_TO_RESERVE]


def _first(items: list[str], listed: int, *, total: int | None = None) -> str:
    """Join the first few items, and count the rest."""
    shown = items[:listed]
    if more := (total or len(items)) - len(shown):
        shown.append(f"{more} more" if shown else f"{more} in all")
    return ", ".join(shown)


def _quoted(text: str, limit: int) -> str:
    """Return text as a string literal on one line, cut short if its escaped form is over the limit."""
    kept = text[:limit]
    while True:
        literal = escape_tags(sanitize(json.dumps(kept, ensure_ascii=False)))
        if len(literal) <= limit + len('""'):
            return literal if kept == text else f"{literal}..."
        kept = kept[:-1]
