"""Where a machine may be reached. An address is only a hint: the handshake proves who answers."""

import json
from ipaddress import ip_address
from typing import Any, NamedTuple

from tenfour.config.names import MACHINE_KEY

MAX_ADDRESSES = 16  # This many fit in one datagram.


class PeerAddress(NamedTuple):
    """A machine's key, the URL of its relay, and its direct addresses as `HOST:PORT`."""

    key: str
    relay: str | None
    ip_addresses: tuple[str, ...]

    def as_json(self) -> list[Any]:
        return [self.key, self.relay, self.ip_addresses[:MAX_ADDRESSES]]

    def merged_with(self, older: "PeerAddress") -> "PeerAddress":
        ip_addresses = tuple(dict.fromkeys(self.ip_addresses + older.ip_addresses))
        return PeerAddress(self.key, self.relay or older.relay, ip_addresses[:MAX_ADDRESSES])


def host_and_port(address: str) -> tuple[str, int]:
    host, _, port = address.rpartition(":")
    if not (port.isdecimal() and 0 < int(port) < 1 << 16):
        raise ValueError("not a port")
    return str(ip_address(host.strip("[]"))), int(port)


def from_json(value: Any) -> PeerAddress:
    """Build an address from its JSON form, or raise ValueError."""
    match value:
        case [str(key), str() | None as relay, [*ip_addresses]] if (
            MACHINE_KEY.fullmatch(key)
            and len(relay or "") <= 255
            and len(ip_addresses) <= MAX_ADDRESSES
            and all(
                isinstance(each, str) and len(each) <= 64 and host_and_port(each) for each in ip_addresses
            )
            and "".join([relay or "", *ip_addresses]).isascii()
        ):
            return PeerAddress(key, relay, tuple(ip_addresses))
    raise ValueError("not a peer address")


def encode(address: PeerAddress) -> bytes:
    return json.dumps(address.as_json(), separators=(",", ":")).encode()


def decode(data: bytes) -> PeerAddress:
    """Parse an encoded address, or raise ValueError."""
    try:
        return from_json(json.loads(data))
    except RecursionError:
        raise ValueError("not a peer address") from None
