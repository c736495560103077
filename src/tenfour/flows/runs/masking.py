"""Masks the secrets in a value for the record, and puts them back for the steps that need it.

An entry whose value has a mask, or only text that looks like one, also holds `masks`:

- `secrets`: the name, the encoding and a checksum of each secret that was taken out
- `places`: for each mask, the number of its text in the value, its offset there, and the number of its
  secret. It is null if the value cannot be put together again.

A part that cannot be put back becomes a `MissingPart`, so that only a step which reads it fails.
"""

import json
import re
from collections import defaultdict
from collections.abc import Callable, Iterator
from contextlib import suppress
from dataclasses import dataclass
from itertools import count
from typing import Any, NamedTuple

from tenfour.config.secrets import NUMBER, Secrets, mask_for
from tenfour.errors import Invalid, TenfourError
from tenfour.flows import values
from tenfour.flows.runs.run_record import RunRecord

_MASK = re.compile(r"\[secret ([^\s\[\]]+)]")


class MaskedValue(NamedTuple):
    """A value in both of its forms."""

    exact: Any
    """What steps get."""
    masked: Any
    """What the record holds, and what a model gets."""
    is_verifiable: bool = True
    """Whether the flow's logic gives `masked` from the record alone."""


@dataclass(frozen=True)
class MissingPart:
    """It stands for a part of a value whose secret cannot be put back."""

    name: str
    source: str
    """The path of the step that gave it, or nothing for the run's input."""
    can_return: bool
    """Whether the secret's earlier value would bring it back."""

    def error(self) -> "MissingSecret":
        where = f"The result of step {self.source}" if self.source else "The run's input"
        anew = f"fork the run with --at-step {self.source}" if self.source else "give it again with --patch"
        if not self.can_return:
            return MissingSecret(
                f"{where} held the value of {self.name}, which its record cannot give back. To go on, {anew}."
            )
        return MissingSecret(
            f"{where} held the value of {self.name}, which is not set here or has changed since. "
            f"Set {self.name} to the value that it had and try again, or {anew}."
        )


class MissingSecret(Invalid):
    """A step needs data that was masked, and cannot be put back."""


def names_in(value: Any) -> list[str]:
    """Give the names in all the text of a value that looks like a mask."""
    return list(dict.fromkeys(_MASK.findall(json.dumps(value))))


def missing_in(value: Any) -> Iterator[MissingPart]:
    if isinstance(value, MissingPart):
        yield value
    elif isinstance(value, dict | list):
        for each in value.values() if isinstance(value, dict) else value:
            yield from missing_in(each)


def require_whole(value: Any) -> Any:
    if missing := next(missing_in(value), None):
        raise missing.error()
    return value


def require_unmasked(answer: str, question: str, resident: str, secrets: Secrets) -> None:
    """Refuse the answer of a resident if it was masked on its way, as a resident's mail is."""
    asked = names_in(question)
    if added := [name for name in names_in(answer) if name not in asked and secrets.would_mask(name)]:
        raise TenfourError(
            f"The answer of {resident} has a mask in place of the value of {', '.join(added)}, since mail "
            "holds no secret. Have a worker that the flow launches give that data, or a command."
        )


def patched(value: Any, patch: Any) -> Any:
    """Apply a JSON merge patch, which must replace or remove each part that is missing."""
    if isinstance(patch, dict) and isinstance(value, MissingPart):
        raise value.error()
    if isinstance(patch, dict) and isinstance(value, dict):
        for key in patch.keys() & value.keys():
            patched(value[key], patch[key])
    return require_whole(values.merge_patch(value, patch))


def _mapped(value: Any, change: Callable[[Any], Any]) -> Any:
    """Change each key and each scalar, in order. A dictionary is missing if one of its keys is."""
    if isinstance(value, list):
        return [_mapped(each, change) for each in value]
    if not isinstance(value, dict):
        return change(value)
    pairs = [(change(key), _mapped(each, change)) for key, each in value.items()]
    return next((key for key, _ in pairs if isinstance(key, MissingPart)), None) or dict(pairs)


def notes(value: MaskedValue, secrets: Secrets) -> dict[str, Any]:
    """Give what an entry must hold beside `value.masked`, so that `restored` can give the exact value."""
    if value.exact == value.masked:
        return {"masks": {"secrets": [], "places": []}} if names_in(value.masked) else {}
    numbers, places = count(), []
    used: dict[tuple[str, str], int] = {}

    def hide(part: Any) -> Any:
        number = next(numbers)
        masked, found = secrets.located(part)
        for offset, name, encoding in found:
            places.append([number, offset, used.setdefault((name, encoding), len(used))])
        return masked

    masked, kept = _mapped(value.exact, hide), count()
    _mapped(masked, lambda _: next(kept))
    # A template may have changed the secret, or two keys may have become one.
    if json.dumps(masked) != json.dumps(value.masked) or next(kept) != next(numbers):
        names = [name for name, _ in used] or names_in(value.masked) or secrets.names
        return {"masks": {"secrets": [[name, "", ""] for name in names], "places": None}}
    sources = [[name, encoding, secrets.checksum(name)] for name, encoding in used]
    return {"masks": {"secrets": sources, "places": places}}


def restored(data: dict[str, Any], key: str, source: str, secrets: Secrets) -> Any:
    """Give the exact value of one field of an entry. `source` is the entry's path."""
    value, masks = data.get(key), data.get("masks")
    if masks is None:
        return _without_notes(value, source)
    if masks["places"] is not None:
        with suppress(LookupError, TypeError, ValueError):  # The record is from a file that has been edited.
            return _put_back(value, masks, source, secrets)
    return MissingPart(
        " or ".join(each[0] for each in masks["secrets"]) or "a secret", source, can_return=False
    )


def _put_back(value: Any, masks: dict[str, Any], source: str, secrets: Secrets) -> Any:
    originals = [secrets.original(name, encoding, checksum) for name, encoding, checksum in masks["secrets"]]
    places, numbers = defaultdict(list), count()
    for number, offset, secret in masks["places"]:
        places[number].append((offset, secret))

    def unmask(part: Any) -> Any:
        if not (here := places.pop(next(numbers), None)):
            return part
        pieces, end = [], 0
        for offset, secret in here:
            (name, encoding, _), original = masks["secrets"][secret], originals[secret]
            if not (isinstance(part, str) and part.startswith(mask_for(name), offset)):
                raise LookupError("There is no mask at that place.")
            if original is None:
                return MissingPart(name, source, can_return=True)
            if encoding == NUMBER:
                return int(original)
            pieces += [part[end:offset], original]
            end = offset + len(mask_for(name))
        return "".join([*pieces, part[end:]])

    exact = _mapped(value, unmask)
    if places:
        raise LookupError("The value has no such place.")
    return exact


def _without_notes(value: Any, source: str) -> Any:
    """A record of version 0.1 has masks with no notes, and what they hid cannot be known."""

    def mark(part: Any) -> Any:
        found = _MASK.search(part) if isinstance(part, str) else None
        return MissingPart(found[1], source, can_return=False) if found else part

    return _mapped(value, mark) if names_in(value) else value


class ExactOutputs:
    """The exact outputs of a run's finished steps."""

    def __init__(self, record: RunRecord, secrets: Secrets) -> None:
        self._record, self._secrets = record, secrets
        self._known: dict[str, Any] = {}

    def remember(self, path: str, value: MaskedValue) -> None:
        self._known[path] = value.masked if value.exact == value.masked else value.exact

    def of(self, path: str) -> MaskedValue:
        history = self._record[path]
        if history.state != "completed":
            return MaskedValue(None, None)
        if isinstance(items := history.at_start("arguments"), list):  # A fan-out.
            exact = [self.of(f"{path}[{index}]").exact for index in range(len(items))]
        elif path in self._known:
            exact = self._known[path]
        else:
            exact = self._known[path] = restored(history.entries[-1].data, "output", path, self._secrets)
        return MaskedValue(exact, history.last("output"))
