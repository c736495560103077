"""This machine's key pair, and the secrets of channels.

A home has one Ed25519 key. It signs entries, decrypts what is sealed to this machine, and is the machine's
address on the network. A channel's secret is stretched into a root key, from which the channel's other keys
are derived.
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
from tenfour.store.database import Transaction

ARGON2_PASSES, ARGON2_BYTES = 3, 64 << 20
STRONG_LENGTH, STRONG_VARIETY = 16, 8


class MachineIdentity(NamedTuple):
    """This machine's private seed, its public key in hex, and its label."""

    seed: bytes
    key: str
    label: str

    @property
    def host(self) -> str:
        return self.label.rpartition("-")[0]

    def sign(self, data: bytes) -> bytes:
        return _signer(self.seed).sign(data).signature

    def key_shared_with(self, other: str) -> bytes:
        """Return the symmetric key that only this machine and the other can compute."""
        return _shared_key(self.seed, other)


def own_identity(tx: Transaction) -> MachineIdentity:
    """Return this machine's identity, creating it on first use."""
    if found := tx.one("SELECT seed, key, label FROM machines WHERE seed IS NOT NULL"):
        return MachineIdentity(*found)
    seed = os.urandom(32)
    key = bytes(_signer(seed).verify_key).hex()
    label = machines.register(tx, key, _host_name())
    machines.set_own(tx, key, seed)
    return MachineIdentity(seed, key, label)


def _host_name() -> str:
    words = re.findall("[a-z0-9]+", socket.gethostname().partition(".")[0].lower())
    return "-".join(words)[:24].rstrip("-") or "machine"


def is_signed_by(key: str, data: bytes, signature: bytes) -> bool:
    """Return whether the machine with this key signed the data."""
    try:
        VerifyKey(bytes.fromhex(key)).verify(data, signature)
    except CryptoError:
        return False
    return is_usable_key(key)


def is_usable_key(key: str) -> bool:
    """Return whether data can be sealed to a key. Some crafted keys can sign but cannot decrypt."""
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


def generate_secret() -> str:
    return b32encode(os.urandom(16)).decode().rstrip("=").lower()


def normalize_secret(secret: str) -> str:
    """Return a secret in the same form however it was typed, saved or piped."""
    return unicodedata.normalize("NFC", secret.removeprefix("\ufeff").strip())


def stretch_secret(channel: str, secret: str) -> bytes:
    """Return a channel's root key. This is slow on purpose, so call it outside a transaction."""
    name, secret = names.fold(names.validate(channel, "#")), normalize_secret(secret)
    remedy = f"Choose another, or let `tenfour invite {name}` make one."
    if not secret:
        raise Invalid(f"The secret is empty. {remedy}")
    if len(secret) > limits.LABEL_CHARACTERS:
        raise Invalid(f"The secret is over the limit of {limits.LABEL_CHARACTERS} characters. {remedy}")
    if names.fold(secret).removeprefix("#") == name:
        raise Invalid(f"A channel's name cannot be its secret. {remedy}")
    salt = hashlib.sha256(f"tenfour channel {name}".encode()).digest()[: argon2id.SALTBYTES]
    return argon2id.kdf(32, secret.encode(), salt, opslimit=ARGON2_PASSES, memlimit=ARGON2_BYTES)


def weak_secret_warning(channel: str, secret: str) -> str | None:
    """Return a warning if the secret is easy to guess. The channel's name in it counts for nothing."""
    name = names.fold(names.validate(channel, "#"))
    rest = normalize_secret(secret)
    if len(name) > 2:
        rest = names.fold(rest).replace(name, "")
    if len(rest) >= STRONG_LENGTH and len(set(rest)) >= STRONG_VARIETY:
        return None
    return (
        "That secret is weak: anyone who sees this machine look for the channel can try guesses offline. "
        f"Use {STRONG_LENGTH} or more random characters, or let `tenfour invite` make one for a new channel."
    )
