"""The rules for names of agents, channels and flows, and for ids, which a model must be able to retype."""

import os
import re
from collections.abc import Iterable

from tenfour.errors import Invalid

SYSTEM = "tenfour"
"""The sender of notices. No agent may have this name."""

TICKET_PREFIX = f"{SYSTEM}:"
"""How a ticket starts. No channel has this name, so a ticket is never taken for CHANNEL:SECRET."""

FLOW_PREFIX, SCHEDULE_PREFIX = "flow.", "schedule."
"""Flows and schedules write under names that start with these, so their mail never passes for the user's."""

DEFAULT_VERSION = "0.0.0"
"""The version of a flow that gives none."""
VARIABLE = "[A-Za-z_][A-Za-z0-9_]*"
MACHINE_KEY = re.compile("[0-9a-f]{64}")

LONGEST = 64
_NAME = re.compile(r"[A-Za-z0-9_][A-Za-z0-9._-]{0,63}")
ADDRESS = re.compile(rf"{_NAME.pattern}(?:/[0-9]{{1,9}}){{0,9}}")
_MENTION = rf"(?<![\w@])@({ADDRESS.pattern}(?:@[A-Za-z0-9-]+)?)"
_ID_LETTERS = b"0123456789abcdefghjkmnpqrstvwxyz" * 8  # No i, l, o or u, which are misread.
_FIRST = "amber brisk calm clever coral dusty eager fleet gentle golden jolly keen lucky misty nimble quiet"
_SECOND = "badger crane dingo falcon gecko heron ibis koala lynx marten newt otter panda raven tapir wren"


def new_id() -> str:
    return os.urandom(12).translate(_ID_LETTERS).decode()


def generate(tries: int) -> str:
    """Make up a name such as `calm-otter`. After several `tries` that were taken, it gets a number too."""
    first, second, number = os.urandom(3)
    name = f"{_FIRST.split()[first % 16]}-{_SECOND.split()[second % 16]}"
    return name if tries < 8 else f"{name}-{number + tries}"


def validate(name: str, sigil: str, *, subagent: bool = False) -> str:
    """Return the name without its `@` or `#`. It must be ASCII, so that no two names look alike."""
    bare = name.strip().removeprefix(sigil)
    if not (ADDRESS if subagent else _NAME).fullmatch(bare):
        raise Invalid(
            f"{name!r:.80} is not a valid name. Use up to 64 letters (a-z), digits, '_', '-' and '.', "
            "not starting with '-' or '.'."
        )
    if bare.lower() == SYSTEM:
        raise Invalid(f"The name {SYSTEM} is kept for Tenfour's own notices. Choose another.")
    return bare


def is_flow_or_schedule(name: str) -> bool:
    """Return whether this is a flow or a schedule. They read nothing but the answers to their requests."""
    return name.startswith((FLOW_PREFIX, SCHEDULE_PREFIX))


def is_ticket(text: str) -> bool:
    """Return whether text holds a ticket, even in quotes, after a command, or without its prefix."""
    return bool(re.match(rf"(?i)(?:[^:]*[^\w.:-])?{TICKET_PREFIX}|[a-z2-7\s]{{100,}}$", text))


def login_name() -> str:
    import getpass

    try:
        name = "-".join(_NAME.findall(getpass.getuser()))[:64]
    except (KeyError, OSError, ImportError):  # A container's user may have no name.
        name = ""
    return name if name and name.lower() != SYSTEM else "person"


def mentioned(text: str) -> set[str]:
    """Return the lower-case names that the text mentions with `@`."""
    found = {name.lower() for name in re.findall(_MENTION, text)}
    return found | {name.rstrip(".-") for name in found}


def suggestion(wanted: str, known: Iterable[str]) -> str:
    """Return " Did you mean ...?" with the known names that are close, or else nothing."""
    from difflib import get_close_matches

    spellings = {name.lstrip("#").lower(): name for name in known}
    close = get_close_matches(wanted.lower(), spellings)
    return f" Did you mean {' or '.join(spellings[name] for name in close)}?" if close else ""


def is_flow_label(wanted: str) -> bool:
    """Return whether the text names a flow, as `name` or `name@1.0.0`, rather than a file."""
    return bool(re.fullmatch(r"[\w-]+(@\d+\.\d+\.\d+)?", wanted, re.ASCII))


def matches_flow(wanted: str, name: str, version: str) -> bool:
    return wanted.lower() in (name.lower(), f"{name.lower()}@{version}")


def version_key(version: str) -> list[tuple[int, str]]:
    """Return a key that sorts versions numerically."""
    return [(len(part), part) for part in version.split(".")]


def unknown(what: str, name: str, known: list[str]) -> str:
    hint = suggestion(name, known) or f" Choose from: {', '.join(dict.fromkeys(known)) or 'none'}."
    return f"there is no {what} {name!r:.80}.{hint}"
