"""This machine's one key. It signs entries, opens what is sealed to it, and is its address on the network.

A channel's secret: making one, judging one, and stretching it into a key.
"""

import hashlib
import os
import re
import socket
import unicodedata
from base64 import b32encode
from functools import lru_cache
from typing import NamedTuple

from nacl.exceptions import CryptoError
from nacl.public import Box, PrivateKey, PublicKey
from nacl.pwhash import argon2id
from nacl.signing import SigningKey, VerifyKey

from tenfour.config import limits, names
from tenfour.core.agents import machines
from tenfour.errors import Invalid
from tenfour.links.drops import Dropped
from tenfour.store.database import Transaction


class MachineIdentity(NamedTuple):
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
        return _shared_key(self.seed, other)


def own_identity(tx: Transaction) -> MachineIdentity:
    """Made on first use."""
    if found := tx.one("SELECT seed, key, label FROM machines WHERE seed IS NOT NULL"):
        return MachineIdentity(*found)
    seed = os.urandom(32)
    key = bytes(_signer(seed).verify_key).hex()
    label = machines.register(tx, key, _host_name())
    tx.run("UPDATE machines SET seed = ?, allowed = 1 WHERE key = ?", seed, key)
    return MachineIdentity(seed, key, label)


def _host_name() -> str:
    words = re.findall("[a-z0-9]+", socket.gethostname().partition(".")[0].lower())
    return "-".join(words)[:24].rstrip("-") or "machine"


def verify_signature(key: str, data: bytes, signature: bytes) -> None:
    try:
        VerifyKey(bytes.fromhex(key)).verify(data, signature)
    except CryptoError:
        raise Dropped("wrongly signed") from None
    if not is_usable_key(key):
        raise Dropped("wrongly signed")


def is_usable_key(key: str) -> bool:
    """Some odd keys can sign, although nothing can be sealed to them."""
    try:
        _encryption_key(key)
    except CryptoError:
        return False
    return True


@lru_cache(maxsize=16)
def _signer(seed: bytes) -> SigningKey:
    return SigningKey(seed)


@lru_cache(maxsize=4096)
def _encryption_key(key: str) -> PublicKey:
    return VerifyKey(bytes.fromhex(key)).to_curve25519_public_key()


@lru_cache(maxsize=4096)
def _shared_key(seed: bytes, other: str) -> bytes:
    private: PrivateKey = _signer(seed).to_curve25519_private_key()
    return Box(private, _encryption_key(other)).shared_key()


PASSES, MEMORY = 3, 64 << 20
STRONG_LENGTH, STRONG_VARIETY = 16, 8


def generate_secret() -> str:
    return b32encode(os.urandom(16)).decode().rstrip("=").lower()


def normalize_secret(secret: str) -> str:
    """The same however it was typed, saved or piped."""
    return unicodedata.normalize("NFC", secret.removeprefix("\ufeff").strip())


def stretch_secret(channel: str, secret: str) -> bytes:
    """Slow on purpose, so call it outside a transaction."""
    name, secret = names.validate(channel, "#").lower(), normalize_secret(secret)
    remedy = f"Choose another, or let `tenfour invite {name}` make one."
    if not secret:
        raise Invalid(f"The secret is empty. {remedy}")
    if len(secret) > limits.LABEL_CHARACTERS:
        raise Invalid(f"The secret is over the limit of {limits.LABEL_CHARACTERS} characters. {remedy}")
    if secret.lower().removeprefix("#") == name:
        raise Invalid(f"A channel's name cannot be its secret. {remedy}")
    salt = hashlib.sha256(f"tenfour channel {name}".encode()).digest()[: argon2id.SALTBYTES]
    return argon2id.kdf(32, secret.encode(), salt, opslimit=PASSES, memlimit=MEMORY)


def weak_secret_warning(channel: str, secret: str) -> str | None:
    name = names.validate(channel, "#").lower()
    rest = normalize_secret(secret).lower().replace(name, "") if name[2:] else normalize_secret(secret)
    if len(rest) >= STRONG_LENGTH and len(set(rest)) >= STRONG_VARIETY:
        return None
    return (
        "That secret is weak: anyone who sees this machine look for the channel can try guesses offline. "
        f"Use {STRONG_LENGTH} or more random characters, or let `tenfour invite` make one for a new channel."
    )
