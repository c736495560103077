"""Secrets come from the environment or the system keyring, and are masked in runs and in activity."""

import json
import os
import re
import threading
from base64 import b64encode, encodebytes
from collections.abc import Iterator
from contextlib import contextmanager, suppress
from itertools import groupby
from typing import Any
from urllib.parse import quote, quote_plus

from tenfour.config import names
from tenfour.config.settings import REFERENCE, Settings
from tenfour.errors import Invalid, NotFound, TenfourError

SERVICE = "tenfour"
INDEX = "(names)"  # A keyring cannot list what it holds, so one entry does.
SHORTEST = 4
SHORTEST_KEY = 8  # Local servers take a dummy key such as "none", and hiding that would spoil the text.
PIECE = 12
NUMBER = "number"
"""The encoding of a secret that was a whole JSON number."""
CHECKSUM_BYTES = 3  # Enough to notice a change, and too few to single out a value among many guesses.
_SECRET_NAME = re.compile(
    r"(?:_KEY|APIKEY|KEY_BASE|TOKEN|SECRET|PASSWORD|PASSWD|PASSPHRASE|_PASS|_PWD|_PAT)$", re.IGNORECASE
)
_HARMLESS_KEY = re.compile(
    r"(?:^|_)(?:PUBLIC|PUB|PUBLISHABLE|CACHE|PROJECT|ISSUE|OBJECT|PARTITION|SORT)_KEY$", re.IGNORECASE
)
_URL_WITH_PASSWORD = re.compile(r"://[^\s/:@]*:[^\s/@]+@")
# What is a secret by its look, or by the word before it. In each pattern, the group `before` is kept.
_NAMED = r"(?:api[_-]?key|[_-]key|token|secret|password|passwd|passphrase|[_-]pass|[_-]pwd)"
_VALUE = r"""(?![$\[{(<-])(?:"[^"\n$]{4,}"|'[^'\n]{4,}'|[^\s"'&;,()]{4,})"""
_LIKELY_SECRETS = (
    r"(?P<before>)-----BEGIN [A-Z ]{0,20}PRIVATE KEY-----[^-]*(?:-----END [A-Z ]{0,20}-----)?",
    r"(?P<before>)(?<![\w-])(?:sk-|[sr]k_(?:live|test)_|gh[pousr]_|github_pat_|glpat-|xox[a-z]-|hf_|tf_|npm_"
    r"|pypi-|AIza|A[KS]IA|tenfour:)(?=[a-zA-Z_-]*\d|[A-Z]{16})[\w-]{16,}",
    r"(?m)(?P<before>)^(?=.*[A-Z])(?=.*[a-z])(?=.*\d)[A-Za-z0-9+/]{64,76}$",  # One line of such a key.
    r"(?P<before>)(?<![\w-])eyJ[\w-]{8,}\.[\w-]{8,}\.[\w-]{8,}",
    r"(?P<before>://[^\s/:@]{0,100}:)(?![$\[])[^\s/@]{1,200}(?=@)",
    r"(?i)(?P<before>\bbearer |authorization: (?:basic|token) )[\w.~+/=-]{12,}",
    rf"(?i)(?P<before>{_NAMED}=|--(?:[a-z]{{1,20}}-)?(?:api-key|token|secret|password) ){_VALUE}",
    rf"""(?i)(?P<before>{_NAMED}["']? ?[:=] ?)(?=["']|[^\s(]{{0,100}}\d){_VALUE}""",
    r"(?P<before>\btenfour (?:connect|join|create) '?#?[^\s':]{1,192}:)[^\s']+",
)
# These are stricter, since a match keeps a whole file back. Code and docs often name a key's start.
_KEY_FORMS = (
    r"(?:PRIVATE KEY(?: BLOCK)?-----|Private-Lines: )[^-]{0,100}?(?:[A-Za-z0-9+/]{40,}|Proc-Type: 4,ENC)",
    r"gh[pousr]_[A-Za-z0-9]{36,}|github_pat_\w{60,}|glpat-[\w-]{20,}|npm_[A-Za-z0-9]{36,}|pypi-Ag[\w-]{40,}",
    r"[sr]k_(?:live|test)_[A-Za-z0-9]{20,}|xox[a-z]-\d+-[\w-]{16,}|hf_[A-Za-z0-9]{34,}",
    r"sk-(?<![aiu]sk-)(?:[A-Za-z0-9]{32,}|(?:ant|proj|svcacct|admin|or|None)-[\w-]{40,})",
    r"AIza[\w-]{35}|A[KS]IA(?<![A-Z0-9]{5})[A-Z0-9]{16}\b|AGE-SECRET-KEY-1[A-Z0-9]{58}",
    r"tf_[0-9a-f]{64}|tenfour:[a-z2-7]{40,}",
)
_PLACEHOLDER = r"(?i)example|placeholder|change[_-]?(?:me|this)|your[_-][a-z]{3}|x{6}"
_MADE_UP_KEY = rf"{_PLACEHOLDER}|0{{8}}|123456789|abcdefgh"  # A person's real password may have these too.


@contextmanager
def _keyring() -> Iterator[Any]:
    import keyring

    try:
        yield keyring
    except TenfourError:
        raise
    except Exception as error:  # Each backend has errors of its own.
        raise TenfourError(
            f"This machine has no system keyring that can be used ({type(error).__name__}). "
            "Unlock or install one, such as GNOME Keyring, or put the secret in an environment variable."
        ) from None


def stored_names() -> list[str]:
    with _keyring() as backend:
        return str(backend.get_password(SERVICE, INDEX) or "").split()


def store(name: str, value: str) -> None:
    if not re.fullmatch(names.VARIABLE, name):
        raise Invalid("Name a secret as you would an environment variable, such as OPENAI_API_KEY.")
    _check_length(name, value)
    with _keyring() as backend:
        backend.set_password(SERVICE, INDEX, " ".join(sorted({*stored_names(), name})))
        backend.set_password(SERVICE, name, value)
        if backend.get_password(SERVICE, name) != value:
            raise LookupError  # A keyring that is switched off takes everything, and keeps nothing.


def delete(name: str) -> None:
    if name not in (known := stored_names()):
        raise NotFound(f"There is no secret {name!r:.80}. See `tenfour secrets list`.")
    with _keyring() as backend:
        if backend.get_password(SERVICE, name) is not None:
            backend.delete_password(SERVICE, name)
        backend.set_password(SERVICE, INDEX, " ".join(each for each in known if each != name))


def _check_length(name: str, value: str) -> None:
    if len(value) < SHORTEST:
        raise Invalid(
            f"{name} has under {SHORTEST} characters, too few to hide in a record. Use a longer one."
        )


def _is_secret_name(name: str) -> bool:
    return bool(_SECRET_NAME.search(name)) and not _HARMLESS_KEY.search(name)


def mask_for(name: str) -> str:
    return f"[secret {name}]"


def mask_likely_secrets(text: str) -> str:
    """Mask what looks like a key or a password, for text that may hold secrets of which nothing is known."""
    for pattern in _LIKELY_SECRETS:
        text = re.sub(pattern, r"\g<before>[secret]", text)
    return text


def holds_key(text: str) -> bool:
    """Say whether a text holds a private key, or a token in the form that a known service gives it."""
    keys = (key for pattern in _KEY_FORMS for key in re.findall(pattern, text))
    return any(not re.search(_MADE_UP_KEY, key) for key in keys)


def is_placeholder(value: str) -> bool:
    """Say whether a value only shows where a secret would go, as in a manual."""
    return bool(re.search(_PLACEHOLDER, value))


def is_secret_variable(name: str, value: str) -> bool:
    return _is_secret_name(name) or bool(_URL_WITH_PASSWORD.search(value))


def _encodings(value: str) -> dict[str, str]:
    """Give each form in which a secret is recognised. Records hold the keys, so they must not change."""
    raw = value.encode(errors="surrogateescape")
    return {
        "plain": value,
        "json": json.dumps(value)[1:-1],
        "python": repr(value)[1:-1],
        "url_path": quote(raw),
        "url": quote(raw, ""),
        "form": quote_plus(raw),
        "base64": b64encode(raw).decode(),
        "base64_line": b64encode(raw + b"\n").decode(),
        # These break their lines as the `base64` command does.
        "base64_wrapped": encodebytes(raw).decode().strip(),
        "base64_line_wrapped": encodebytes(raw + b"\n").decode().strip(),
    }


class Secrets:
    """Looks up the secrets of one run, and masks them in any value."""

    def __init__(self, settings: Settings) -> None:
        self._masks: dict[str, str] = {}
        self._pattern: re.Pattern[str] | None = None
        self._pieces: set[str] = set()
        self._found: dict[str, str] = {}
        self._values: dict[str, str] = {}
        self._sources: dict[str, tuple[str, str]] = {}
        """The name and the encoding of each text that is masked."""
        self._salt = os.urandom(8).hex()
        self._checksums: dict[tuple[str, str], str] = {}
        self._lock = threading.Lock()
        # A command inherits these, and may print them.
        keys = [
            settings["github.token"],
            *(each.get("api_key", "") for each in settings["llm.providers"].values()),
            *(text for each in settings["mcp.servers"].values() for text in each.get("headers", {}).values()),
        ]
        named = REFERENCE.findall(" ".join(keys))
        for name, value in os.environ.items():
            is_secret = name in named or is_secret_variable(name, value)
            if is_secret and len(value.strip()) >= SHORTEST_KEY:
                self._register(name, value.strip())

    def _look_up(self, name: str) -> str:
        with self._lock:
            if name not in self._found:
                value = os.environ.get(name, "").strip()
                if not value:
                    with suppress(TenfourError), _keyring() as backend:
                        value = backend.get_password(SERVICE, name) or ""
                self._found[name] = value
        if not self._found[name]:
            raise NotFound(
                f"{name} is not set. Put it in the environment, or run `tenfour secrets set {name}`."
            )
        return self._found[name]

    def value(self, name: str) -> str:
        """Return a secret that a flow names, and mask it from now on."""
        _check_length(name, value := self._look_up(name))
        self._register(name, value)
        return value

    def expand(self, setting: str, *, hide: bool = True) -> str:
        def fill(reference: re.Match[str]) -> str:
            if len(value := self._look_up(reference[1])) >= SHORTEST_KEY and hide:
                self._register(reference[1], value)
            return value

        return REFERENCE.sub(fill, setting)

    @property
    def names(self) -> list[str]:
        return sorted(self._values)

    def would_mask(self, name: str) -> bool:
        """Say whether a variable of this name is masked, wherever it is set."""
        return name in self._values or _is_secret_name(name)

    def checksum(self, name: str) -> str:
        """Give what lets a later run tell whether a masked secret still has this value."""
        return self._checksum(self._values[name], self._salt)

    def _checksum(self, value: str, salt: str) -> str:
        """Hash a secret. The hash is salted and slow, since it goes into exports."""
        if (value, salt) not in self._checksums:
            raw = value.encode(errors="surrogateescape")
            import hashlib  # It loads OpenSSL, which takes 4 MB.

            digest = hashlib.scrypt(raw, salt=salt.encode(), n=1 << 14, r=8, p=2, dklen=CHECKSUM_BYTES)
            self._checksums[value, salt] = f"{salt}:{digest.hex()}"
        return self._checksums[value, salt]

    def original(self, name: str, encoding: str, checksum: str) -> str | None:
        """Give the text that a mask stands for, or None if the secret is not set or has changed."""
        try:
            value = self._look_up(name)
        except NotFound:
            return None
        if self._checksum(value, checksum.partition(":")[0]) != checksum:
            return None
        if name not in self._values:
            self._register(name, value)
        return value if encoding == NUMBER else _encodings(value).get(encoding)

    def _register(self, name: str, value: str) -> None:
        with self._lock:
            self._values[name] = value
            self._pieces |= {value[start : start + PIECE] for start in range(len(value) - PIECE + 1)}
            for encoding, form in _encodings(value).items():
                self._sources.setdefault(form, (name, encoding))
                self._masks.setdefault(form, mask_for(name))
            # A mask stands for itself, so that hiding twice changes nothing.
            self._masks[mask_for(name)] = mask_for(name)
            self._pattern = re.compile("|".join(map(re.escape, sorted(self._masks, key=len, reverse=True))))

    def mask_error(self, error: str) -> str:
        """Mask an error. It often quotes a value cut short, so pieces of a secret are masked too."""
        text = self.mask(error)
        found = (start for start in range(len(text)) if text[start : start + PIECE] in self._pieces)
        covered = {place for start in found for place in range(start, start + PIECE)}
        runs = groupby(enumerate(text), key=lambda letter: letter[0] in covered)
        return "".join("[secret]" if hide else "".join(letter for _, letter in run) for hide, run in runs)

    def mask_partial(self, text: str) -> tuple[str, str]:
        """Split a partial text into what is safe to show, and an end that may start a secret."""
        forms = list(self._masks)
        whole = [found.span() for found in self._pattern.finditer(text)] if self._pattern else []
        for start in range(max(0, len(text) - max(map(len, forms), default=0)), len(text)):
            is_inside = any(first < start < last for first, last in whole)
            if not is_inside and any(form.startswith(text[start:]) for form in forms):
                return self.mask(text[:start]), text[start:]
        return self.mask(text), ""

    def mask(self, value: Any) -> Any:
        """Return a copy of a JSON value, with a mask in place of each secret."""
        if isinstance(value, dict):
            return {self.mask(key): self.mask(each) for key, each in value.items()}
        if isinstance(value, list):
            return [self.mask(each) for each in value]
        return self.located(value)[0]

    def located(self, part: Any) -> tuple[Any, list[tuple[int, str, str]]]:
        """Mask a text or a number, and give the offset, the name and the encoding of each new mask."""
        if type(part) is int and str(part) in self._sources:
            return self._masks[str(part)], [(0, self._sources[str(part)][0], NUMBER)]
        if not (isinstance(part, str) and self._pattern):
            return part, []
        masks, growth = [], 0

        def replace(found: re.Match[str]) -> str:
            nonlocal growth
            if found[0] in self._sources:
                masks.append((found.start() + growth, *self._sources[found[0]]))
            growth += len(self._masks[found[0]]) - len(found[0])
            return self._masks[found[0]]

        return self._pattern.sub(replace, part), masks
