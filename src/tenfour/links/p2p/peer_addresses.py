"""A card says where a machine might be reached. It is only a hint: the handshake proves who answers."""

import json
from ipaddress import ip_address
from typing import Any, NamedTuple

from tenfour.config.names import MACHINE_KEY

MAX_ADDRESSES = 16  # So many fit in one datagram.


class PeerAddress(NamedTuple):
    key: str
    relay: str | None
    addresses: tuple[str, ...]

    def as_json(self) -> list[Any]:
        return [self.key, self.relay, self.addresses[:MAX_ADDRESSES]]

    def added_to(self, older: "PeerAddress") -> "PeerAddress":
        addresses = tuple(dict.fromkeys(self.addresses + older.addresses))
        return PeerAddress(self.key, self.relay or older.relay, addresses[:MAX_ADDRESSES])


def host_and_port(address: str) -> tuple[str, int]:
    host, _, port = address.rpartition(":")
    if not (port.isdecimal() and 0 < int(port) < 1 << 16):
        raise ValueError("not a port")
    return str(ip_address(host.strip("[]"))), int(port)


def from_json(value: Any) -> PeerAddress:
    """Raises ValueError for anything else."""
    match value:
        case [str(key), str() | None as relay, [*addresses]] if (
            MACHINE_KEY.fullmatch(key)
            and len(relay or "") <= 255
            and len(addresses) <= MAX_ADDRESSES
            and all(isinstance(each, str) and len(each) <= 64 and host_and_port(each) for each in addresses)
            and "".join([relay or "", *addresses]).isascii()
        ):
            return PeerAddress(key, relay, tuple(addresses))
    raise ValueError("not a card")


def encode(card: PeerAddress) -> bytes:
    return json.dumps(card.as_json(), separators=(",", ":")).encode()


def decode(data: bytes) -> PeerAddress:
    """Raises ValueError for anything else."""
    try:
        return from_json(json.loads(data))
    except RecursionError:
        raise ValueError("not a card") from None
