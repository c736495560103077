"""An entry as bytes: a header that anyone can route by, contents that only members read, and a signature."""

import hashlib
import struct
from typing import NamedTuple

from nacl.exceptions import CryptoError
from nacl.secret import Aead

from tenfour.links import crypto
from tenfour.links.crypto import MachineIdentity
from tenfour.links.drops import Dropped
from tenfour.links.membership import Link
from tenfour.links.sync.payloads import PAYLOAD, EntryEnvelope, Payload

VERSION = 1
MAX_ENTRY_BYTES = 2 << 20
ROSTER, MEMBER_LIST = 0, 1
"""Incarnations in which a new entry replaces the last. All others are random."""

_HEADER = struct.Struct(">B32sqq32s8s")
_SIGNATURE_BYTES = 64
_EVERYONE = bytes(32)

Stream = tuple[str, int]


class LinkEntry(NamedTuple):
    machine: str
    incarnation: int
    number: int
    toward: str | None
    key_id: bytes
    data: bytes

    @property
    def stream(self) -> Stream:
        return self.machine, self.incarnation

    @property
    def is_latest_only(self) -> bool:
        return self.incarnation <= MEMBER_LIST


class DecryptedEntry(NamedTuple):
    envelope: EntryEnvelope
    contents: bytes


def build(
    me: MachineIdentity,
    link: Link,
    place: tuple[int, int, str | None],
    envelope: EntryEnvelope,
    news: Payload,
    text: str = "",
) -> LinkEntry:
    """`place` is its incarnation, its number, and the one machine that may read it, if any."""
    incarnation, number, toward = place
    key = link.keyring[0 if incarnation == MEMBER_LIST else -1]  # A charter is how the other keys arrive.
    reader = bytes.fromhex(toward) if toward else _EVERYONE
    header = _HEADER.pack(VERSION, bytes.fromhex(me.key), incarnation, number, reader, _key_id(key))
    contents = news.model_dump_json().encode() + b"\0" + text.encode(errors="replace")
    if toward:
        contents = seal(me, toward, contents, header)
    signed = header + Aead(key).encrypt(
        envelope.model_dump_json(exclude_defaults=True).encode() + b"\0" + contents, header
    )
    return parse(signed + me.sign(link.derive("signatures") + signed))


def parse(data: bytes) -> LinkEntry:
    if len(data) > MAX_ENTRY_BYTES:
        raise Dropped("oversized")
    if len(data) < _HEADER.size + Aead.NONCE_SIZE + Aead.MACBYTES + _SIGNATURE_BYTES:
        raise Dropped("malformed")
    version, machine, incarnation, number, reader, key_id = _HEADER.unpack_from(data)
    if version > VERSION:
        raise Dropped("from a newer Tenfour")
    if version != VERSION or incarnation < 0 or not 0 < number < 1 << 62:
        raise Dropped("malformed")
    toward = None if reader == _EVERYONE else reader.hex()
    return LinkEntry(machine.hex(), incarnation, number, toward, key_id, data)


def verify(link: Link, entry: LinkEntry) -> None:
    """The signature covers the channel too, so an entry cannot be moved to another."""
    signed, signature = entry.data[:-_SIGNATURE_BYTES], entry.data[-_SIGNATURE_BYTES:]
    crypto.verify_signature(entry.machine, link.derive("signatures") + signed, signature)


def decrypt(link: Link, entry: LinkEntry) -> DecryptedEntry | None:
    """None while its key has not arrived."""
    key = next((each for each in reversed(link.keyring) if _key_id(each) == entry.key_id), None)
    if key is None:
        return None
    header, sealed = entry.data[: _HEADER.size], entry.data[_HEADER.size : -_SIGNATURE_BYTES]
    try:
        envelope, _, contents = Aead(key).decrypt(sealed, header).partition(b"\0")
        return DecryptedEntry(EntryEnvelope.model_validate_json(envelope), contents)
    except (CryptoError, ValueError):
        raise Dropped("malformed") from None


def read_payload(me: MachineIdentity, entry: LinkEntry, contents: bytes) -> tuple[Payload, str]:
    """The news and its text, of an entry that is for everyone, or between this machine and another."""
    if entry.toward:
        other = entry.toward if entry.machine == me.key else entry.machine
        contents = unseal(me, other, contents, entry.data[: _HEADER.size])
    news, _, text = contents.partition(b"\0")
    try:
        return PAYLOAD.validate_json(news), text.decode()
    except ValueError:
        raise Dropped("malformed") from None


def seal(me: MachineIdentity, other: str, data: bytes, context: bytes) -> bytes:
    return bytes(Aead(me.key_shared_with(other)).encrypt(data, context))


def unseal(me: MachineIdentity, other: str, data: bytes, context: bytes) -> bytes:
    try:
        return Aead(me.key_shared_with(other)).decrypt(data, context)
    except (CryptoError, ValueError):  # The second is for too few bytes.
        raise Dropped("malformed") from None


def _key_id(key: bytes) -> bytes:
    return hashlib.sha256(key).digest()[:8]
