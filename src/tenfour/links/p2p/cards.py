"""A card says where a machine might be reached. It is only a hint: the handshake proves who answers."""

import json
from ipaddress import ip_address
from typing import Any, NamedTuple

from tenfour.core.machines import KEY

ADDRESSES = 16  # So many fit in one datagram.


class Card(NamedTuple):
    key: str
    relay: str | None
    addresses: tuple[str, ...]

    def as_json(self) -> list[Any]:
        return [self.key, self.relay, self.addresses[:ADDRESSES]]

    def added_to(self, older: "Card") -> "Card":
        addresses = tuple(dict.fromkeys(self.addresses + older.addresses))
        return Card(self.key, self.relay or older.relay, addresses[:ADDRESSES])


def host_and_port(address: str) -> tuple[str, int]:
    host, _, port = address.rpartition(":")
    if not (port.isdecimal() and 0 < int(port) < 1 << 16):
        raise ValueError("not a port")
    return str(ip_address(host.strip("[]"))), int(port)


def from_json(value: Any) -> Card:
    """Raises ValueError for anything else."""
    match value:
        case [str(key), str() | None as relay, [*addresses]] if (
            KEY.fullmatch(key)
            and len(relay or "") <= 255
            and len(addresses) <= ADDRESSES
            and all(isinstance(each, str) and len(each) <= 64 and host_and_port(each) for each in addresses)
            and "".join([relay or "", *addresses]).isascii()
        ):
            return Card(key, relay, tuple(addresses))
    raise ValueError("not a card")


def encode(card: Card) -> bytes:
    return json.dumps(card.as_json(), separators=(",", ":")).encode()


def decode(data: bytes) -> Card:
    """Raises ValueError for anything else."""
    try:
        return from_json(json.loads(data))
    except RecursionError:
        raise ValueError("not a card") from None
