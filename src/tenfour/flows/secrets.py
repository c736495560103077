"""Secrets come from the environment or the system keyring, and are hidden in all that a run keeps."""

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

from tenfour.core import names
from tenfour.core.setting_parsers import REFERENCE
from tenfour.core.settings import Settings
from tenfour.errors import Invalid, NotFound, TenfourError

SERVICE = "tenfour"
INDEX = "(names)"  # A keyring cannot list what it holds, so one entry does.
SHORTEST = 4
SHORTEST_KEY = 8  # Local servers take a dummy key such as "none", and hiding that would spoil the text.
PIECE = 12
_BASE64 = (b64encode, encodebytes)  # The second breaks its lines as the `base64` command does.
_LOOKS_SECRET = re.compile(r"(?:API_KEY|ACCESS_KEY|TOKEN|SECRET|PASSWORD)$")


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


def stored() -> list[str]:
    with _keyring() as ring:
        return str(ring.get_password(SERVICE, INDEX) or "").split()


def store(name: str, value: str) -> None:
    if not re.fullmatch(names.VARIABLE, name):
        raise Invalid("Name a secret as you would an environment variable, such as OPENAI_API_KEY.")
    _check_length(name, value)
    with _keyring() as ring:
        ring.set_password(SERVICE, INDEX, " ".join(sorted({*stored(), name})))
        ring.set_password(SERVICE, name, value)
        if ring.get_password(SERVICE, name) != value:
            raise LookupError  # A keyring that is switched off takes everything, and keeps nothing.


def delete(name: str) -> None:
    if name not in (known := stored()):
        raise NotFound(f"There is no secret {name!r:.80}. See `tenfour secrets list`.")
    with _keyring() as ring:
        if ring.get_password(SERVICE, name) is not None:
            ring.delete_password(SERVICE, name)
        ring.set_password(SERVICE, INDEX, " ".join(each for each in known if each != name))


def _check_length(name: str, value: str) -> None:
    if len(value) < SHORTEST:
        raise Invalid(
            f"{name} has under {SHORTEST} characters, too few to hide in a record. Use a longer one."
        )


def mask(name: str) -> str:
    return f"[secret {name}]"


class Secrets:
    """Those of one run."""

    def __init__(self, settings: Settings) -> None:
        self._masks: dict[str, str] = {}
        self._pattern: re.Pattern[str] | None = None
        self._pieces: set[str] = set()
        self._found: dict[str, str] = {}
        self._lock = threading.Lock()
        # A command inherits these, and may print them.
        keys = [
            settings["github.token"],
            *(each.get("api_key", "") for each in settings["llm.providers"].values()),
        ]
        named = REFERENCE.findall(" ".join(keys))
        for name, value in os.environ.items():
            if len(value.strip()) >= SHORTEST_KEY and (name in named or _LOOKS_SECRET.search(name)):
                self._hide(name, value.strip())

    def _look_up(self, name: str) -> str:
        with self._lock:
            if name not in self._found:
                value = os.environ.get(name, "").strip()
                if not value:
                    with suppress(TenfourError), _keyring() as ring:
                        value = ring.get_password(SERVICE, name) or ""
                self._found[name] = value
        if not self._found[name]:
            raise NotFound(
                f"{name} is not set. Put it in the environment, or run `tenfour secrets set {name}`."
            )
        return self._found[name]

    def value(self, name: str) -> str:
        """One that a flow names."""
        _check_length(name, value := self._look_up(name))
        self._hide(name, value)
        return value

    def expand(self, setting: str, *, hide: bool = True) -> str:
        def fill(reference: re.Match[str]) -> str:
            if len(value := self._look_up(reference[1])) >= SHORTEST_KEY and hide:
                self._hide(reference[1], value)
            return value

        return REFERENCE.sub(fill, setting)

    def _hide(self, name: str, value: str) -> None:
        raw = value.encode(errors="surrogateescape")
        forms = [
            value,
            json.dumps(value)[1:-1],
            repr(value)[1:-1],
            quote(raw),
            quote(raw, ""),
            quote_plus(raw),
        ]
        with self._lock:
            self._pieces |= {value[start : start + PIECE] for start in range(len(value) - PIECE + 1)}
            for form in [
                *forms,
                *(encode(each).decode().strip() for encode in _BASE64 for each in (raw, raw + b"\n")),
            ]:
                self._masks.setdefault(form, mask(name))
            # A mask stands for itself, so that hiding twice changes nothing.
            self._masks[mask(name)] = mask(name)
            self._pattern = re.compile("|".join(map(re.escape, sorted(self._masks, key=len, reverse=True))))

    def hidden_in_error(self, error: str) -> str:
        """An error often quotes a value cut short, so pieces of a secret are hidden too."""
        text = self.hidden(error)
        found = (start for start in range(len(text)) if text[start : start + PIECE] in self._pieces)
        covered = {place for start in found for place in range(start, start + PIECE)}
        runs = groupby(enumerate(text), key=lambda letter: letter[0] in covered)
        return "".join("[secret]" if hide else "".join(letter for _, letter in run) for hide, run in runs)

    def hidden_so_far(self, text: str) -> tuple[str, str]:
        """Of a text that is still coming: what is safe to show, and an end that may be a secret's start."""
        forms = list(self._masks)
        whole = [found.span() for found in self._pattern.finditer(text)] if self._pattern else []
        for start in range(max(0, len(text) - max(map(len, forms), default=0)), len(text)):
            is_inside = any(first < start < last for first, last in whole)
            if not is_inside and any(form.startswith(text[start:]) for form in forms):
                return self.hidden(text[:start]), text[start:]
        return self.hidden(text), ""

    def hidden(self, value: Any) -> Any:
        """A copy of a JSON value, with a mask in place of each secret."""
        if isinstance(value, dict):
            return {self.hidden(key): self.hidden(each) for key, each in value.items()}
        if isinstance(value, list):
            return [self.hidden(each) for each in value]
        if isinstance(value, str) and self._pattern:
            return self._pattern.sub(lambda found: self._masks[found[0]], value)
        return self._masks.get(str(value), value) if type(value) is int else value
