"""Adds a table to someone else's TOML, or takes one out, and proves that nothing else changed."""

import re
from collections.abc import Iterator
from contextlib import suppress
from typing import Any


def read(text: str) -> dict[str, Any]:
    import tomllib

    return tomllib.loads(text)


def with_table(text: str, section: str, name: str, table: dict[str, Any] | None) -> str:
    """Return the text with the table added, or removed if it is None. Raise ValueError if that is unsafe."""

    def content(of: str) -> dict[str, Any]:
        return {section: {}} | read(of)

    expected = content(text)
    expected[section] = {
        key: value for key, value in (expected[section] | {name: table}).items() if value is not None
    }
    for candidate in _candidates(text.replace("\r\n", "\n"), section, name, table):
        with suppress(ValueError):
            if content(candidate) == expected:
                return candidate.replace("\n", "\r\n") if "\r\n" in text else candidate
    raise ValueError(f"{section} is written in a way that cannot safely be changed")


def _candidates(text: str, section: str, name: str, table: dict[str, Any] | None) -> Iterator[str]:
    """Yield ways to make the edit, starting with the one that keeps most of the formatting."""
    import tomlkit

    # As text first: at the end a table can swallow no key, and a comment below one may be about the next.
    if table is None:
        yield re.sub(rf"(?m)^\n?\[{section}\.{name}[].].*\n(?:[^\[#\n].*\n?)*", "", text)
    else:
        yield f"{text.rstrip()}\n\n{tomlkit.dumps({section: {name: table}})}".lstrip("\n")
    settings: Any = tomlkit.parse(text)  # The section may be an inline table.
    if table is None:
        del settings[section][name]
    else:
        settings[section][name] = table
    yield tomlkit.dumps(settings)
