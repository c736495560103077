"""The byte format of an entry, and the counts of input that was dropped.

An entry has a header that anyone can route by, contents that only members can read, and a signature. Whatever
another machine sends that is thrown away is counted by reason, for `tenfour status`.
"""

import hashlib
import struct
from typing import NamedTuple

from nacl.exceptions import CryptoError
from nacl.secret import Aead

from tenfour.links import crypto
from tenfour.links.crypto import MachineIdentity
from tenfour.links.drops import DropReason
from tenfour.links.membership import Link
from tenfour.links.sync.payloads import PAYLOAD, EntryEnvelope, Payload

VERSION = 1
MAX_ENTRY_BYTES = 2 << 20
ROSTER, MEMBER_LIST = 0, 1
"""The two fixed incarnations, in which a new entry replaces the last. All others are random."""
_HEADER = struct.Struct(">B32sqq32s8s")
_SIGNATURE_BYTES = 64
_EVERYONE = bytes(32)
Stream = tuple[str, int]
"""The key of a stream's origin, and its incarnation."""


class Dropped(Exception):
    """An entry or a message from another machine must be thrown away."""

    def __init__(self, reason: DropReason) -> None:
        super().__init__(reason)
        self.reason = reason


class LinkEntry(NamedTuple):
    """An entry's parsed header, with all of the entry's bytes in `data`."""

    machine: str
    incarnation: int
    number: int
    toward: str | None
    """The one machine that the entry is for, or None if it is for every member."""
    key_id: bytes
    data: bytes

    @property
    def stream(self) -> Stream:
        return self.machine, self.incarnation

    @property
    def is_latest_only(self) -> bool:
        return self.incarnation <= MEMBER_LIST


class DecryptedEntry(NamedTuple):
    """An entry's envelope, and its contents, which are still sealed if it is for one machine."""

    envelope: EntryEnvelope
    contents: bytes


def build(
    me: MachineIdentity,
    link: Link,
    *,
    incarnation: int,
    number: int,
    envelope: EntryEnvelope,
    payload: Payload,
    text: str = "",
    toward: str | None = None,
) -> LinkEntry:
    """Encrypt and sign an entry. If `toward` names a machine, only that one can read the payload and text."""
    # The later keys arrive in the member list, so that must be readable with the first.
    key = link.keyring[0 if incarnation == MEMBER_LIST else -1]
    reader = bytes.fromhex(toward) if toward else _EVERYONE
    header = _HEADER.pack(VERSION, bytes.fromhex(me.key), incarnation, number, reader, _key_id(key))
    contents = payload.model_dump_json().encode() + b"\0" + text.encode(errors="replace")
    if toward:
        contents = seal(me, toward, contents, header)
    signed = header + Aead(key).encrypt(
        envelope.model_dump_json(exclude_defaults=True).encode() + b"\0" + contents, header
    )
    return parse(signed + me.sign(link.derive("signatures") + signed))


def parse(data: bytes) -> LinkEntry:
    """Read an entry's header, without verifying the entry."""
    if len(data) > MAX_ENTRY_BYTES:
        raise Dropped("oversized")
    if len(data) < _HEADER.size + Aead.NONCE_SIZE + Aead.MACBYTES + _SIGNATURE_BYTES:
        raise Dropped("malformed")
    version, machine, incarnation, number, reader, key_id = _HEADER.unpack_from(data)
    if version > VERSION:
        raise Dropped("newer_version")
    if version != VERSION or incarnation < 0 or not 0 < number < 1 << 62:
        raise Dropped("malformed")
    toward = None if reader == _EVERYONE else reader.hex()
    return LinkEntry(machine.hex(), incarnation, number, toward, key_id, data)


def verify(link: Link, entry: LinkEntry) -> None:
    """Check an entry's signature. It covers the channel too, so an entry cannot be moved to another."""
    signed, signature = entry.data[:-_SIGNATURE_BYTES], entry.data[-_SIGNATURE_BYTES:]
    if not crypto.is_signed_by(entry.machine, link.derive("signatures") + signed, signature):
        raise Dropped("wrongly_signed")


def decrypt(link: Link, entry: LinkEntry) -> DecryptedEntry | None:
    """Decrypt an entry with its channel key, or return None if that key has not arrived."""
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
    """Return the payload and text of an entry that is for everyone, or is to or from this machine."""
    if entry.toward:
        other = entry.toward if entry.machine == me.key else entry.machine
        contents = unseal(me, other, contents, entry.data[: _HEADER.size])
    payload, _, text = contents.partition(b"\0")
    try:
        return PAYLOAD.validate_json(payload), text.decode()
    except ValueError:
        raise Dropped("malformed") from None


def seal(me: MachineIdentity, other: str, data: bytes, context: bytes) -> bytes:
    """Encrypt data so that only this machine and the other can read it."""
    return bytes(Aead(me.key_shared_with(other)).encrypt(data, context))


def unseal(me: MachineIdentity, other: str, data: bytes, context: bytes) -> bytes:
    try:
        return Aead(me.key_shared_with(other)).decrypt(data, context)
    except (CryptoError, ValueError):  # ValueError means that the data is too short.
        raise Dropped("malformed") from None


def _key_id(key: bytes) -> bytes:
    return hashlib.sha256(key).digest()[:8]
