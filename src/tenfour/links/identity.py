"""This machine's one key. It signs entries, opens what is sealed to it, and is its address on the network."""

import os
import re
import socket
from functools import lru_cache
from typing import NamedTuple

from nacl.exceptions import CryptoError
from nacl.public import Box, PrivateKey, PublicKey
from nacl.signing import SigningKey, VerifyKey

from tenfour.core import machines
from tenfour.links.drops import Dropped
from tenfour.store.database import Transaction


class Identity(NamedTuple):
    seed: bytes
    key: str
    label: str

    @property
    def host(self) -> str:
        return self.label.rpartition("-")[0]

    def sign(self, data: bytes) -> bytes:
        return _signer(self.seed).sign(data).signature

    def key_shared_with(self, other: str) -> bytes:
        """What only these two machines can work out."""
        return _agree(self.seed, other)


def mine(tx: Transaction) -> Identity:
    """Made on first use."""
    if found := tx.one("SELECT seed, key, label FROM machines WHERE seed IS NOT NULL"):
        return Identity(*found)
    seed = os.urandom(32)
    key = bytes(_signer(seed).verify_key).hex()
    label = machines.meet(tx, key, _host_name())
    tx.run("UPDATE machines SET seed = ?, allowed = 1 WHERE key = ?", seed, key)
    return Identity(seed, key, label)


def _host_name() -> str:
    words = re.findall("[a-z0-9]+", socket.gethostname().partition(".")[0].lower())
    return "-".join(words)[:24].rstrip("-") or "machine"


def verify(key: str, data: bytes, signature: bytes) -> None:
    try:
        VerifyKey(bytes.fromhex(key)).verify(data, signature)
    except CryptoError:
        raise Dropped("wrongly signed") from None
    if not is_usable(key):
        raise Dropped("wrongly signed")


def is_usable(key: str) -> bool:
    """Some odd keys can sign, although nothing can be sealed to them."""
    try:
        _public(key)
    except CryptoError:
        return False
    return True


@lru_cache(maxsize=16)
def _signer(seed: bytes) -> SigningKey:
    return SigningKey(seed)


@lru_cache(maxsize=4096)
def _public(key: str) -> PublicKey:
    return VerifyKey(bytes.fromhex(key)).to_curve25519_public_key()


@lru_cache(maxsize=4096)
def _agree(seed: bytes, other: str) -> bytes:
    private: PrivateKey = _signer(seed).to_curve25519_private_key()
    return Box(private, _public(other)).shared_key()
