"""A channel's secret: making one, judging one, and stretching it into a key."""

import hashlib
import os
import unicodedata
from base64 import b32encode

from nacl.pwhash import argon2id

from tenfour.core import limits, names
from tenfour.errors import Invalid

PASSES, MEMORY = 3, 64 << 20
STRONG_LENGTH, STRONG_VARIETY = 16, 8


def invent() -> str:
    return b32encode(os.urandom(16)).decode().rstrip("=").lower()


def plain(secret: str) -> str:
    """The same however it was typed, saved or piped."""
    return unicodedata.normalize("NFC", secret.removeprefix("\ufeff").strip())


def stretch(channel: str, secret: str) -> bytes:
    """Slow on purpose, so call it outside a transaction."""
    name, secret = names.checked(channel, "#").lower(), plain(secret)
    remedy = f"Choose another, or let `tenfour invite {name}` make one."
    if not secret:
        raise Invalid(f"The secret is empty. {remedy}")
    if len(secret) > limits.LABEL_CHARACTERS:
        raise Invalid(f"The secret is over the limit of {limits.LABEL_CHARACTERS} characters. {remedy}")
    if secret.lower().removeprefix("#") == name:
        raise Invalid(f"A channel's name cannot be its secret. {remedy}")
    salt = hashlib.sha256(f"tenfour channel {name}".encode()).digest()[: argon2id.SALTBYTES]
    return argon2id.kdf(32, secret.encode(), salt, opslimit=PASSES, memlimit=MEMORY)


def weakness(channel: str, secret: str) -> str | None:
    name = names.checked(channel, "#").lower()
    rest = plain(secret).lower().replace(name, "") if name[2:] else plain(secret)
    if len(rest) >= STRONG_LENGTH and len(set(rest)) >= STRONG_VARIETY:
        return None
    return (
        "That secret is weak: anyone who sees this machine look for the channel can try guesses offline. "
        f"Use {STRONG_LENGTH} or more random characters, or let `tenfour invite` make one for a new channel."
    )
