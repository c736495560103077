"""Tickets. A ticket is an invitation in one word: a channel, its secret, and one machine's address."""

import base64
import json
import re
import zlib
from contextlib import suppress
from typing import NamedTuple

from tenfour.config import names
from tenfour.config.settings import parse_relays
from tenfour.errors import Invalid
from tenfour.links.p2p import peer_addresses
from tenfour.links.p2p.peer_addresses import PeerAddress

VERSION = 2
"""Version 2 differs only in that its channel's name is not ASCII, so that 0.1.0 asks to be upgraded."""
MAX_CHARACTERS = 8192
MAX_RELAYS = 8


class Ticket(NamedTuple):
    channel: str
    secret: str
    owner: str | None
    relays: list[str]
    address: PeerAddress

    def __str__(self) -> str:
        fields = [
            1 if self.channel.isascii() else VERSION,
            self.channel,
            self.secret,
            self.owner,
            self.relays[:MAX_RELAYS],
            self.address.as_json(),
        ]
        packed = zlib.compress(json.dumps(fields, separators=(",", ":")).encode())  # It has a checksum.
        return names.TICKET_PREFIX + base64.b32encode(packed).decode().rstrip("=").lower()


def parse(text: str) -> Ticket:
    """Read a ticket, ignoring the case, line breaks, quotes and trailing text that pasting may add."""
    letters = re.sub("[^a-z2-7]", "", text[:MAX_CHARACTERS].lower().split(names.TICKET_PREFIX, 1)[-1])
    with suppress(ValueError, RecursionError, zlib.error):
        packed = base64.b32decode(letters + "a" * (-len(letters) % 8), casefold=True)
        match json.loads(zlib.decompress(packed)):
            case [1 | 2, str(channel), str(secret), str() | None as owner, [*relays], address] if (
                channel.encode() and secret.encode() and (owner is None or names.MACHINE_KEY.fullmatch(owner))
            ):
                return Ticket(
                    channel,
                    secret,
                    owner,
                    parse_relays(relays[:MAX_RELAYS]),
                    peer_addresses.from_json(address),
                )
            case [int(version), *_] if version > VERSION:
                raise Invalid("This ticket was made by a newer Tenfour. Upgrade this one.")
    raise Invalid("This ticket is cut short or mistyped. Copy all of it, or run `tenfour invite` again.")
