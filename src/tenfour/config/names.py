"""The rules for names of agents, channels and flows, and for ids, which a model must be able to retype.

A name may be in any script. It is kept in NFC, and its case does not count. `unicode_names` has the rest of
the rules for one that is not ASCII, and is imported only for that.
"""

import os
import re
from collections.abc import Collection, Iterable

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
LONGEST_BYTES = 192  # A name is also a file's name.
_NAME = re.compile(r"[A-Za-z0-9_][A-Za-z0-9._-]{0,63}")
_SUBAGENT = "(?:/[0-9]{1,9}){0,9}"
ASCII_ADDRESS = f"{_NAME.pattern}{_SUBAGENT}"
_RESERVED = (SYSTEM, "person", "here", "here.", FLOW_PREFIX, SCHEDULE_PREFIX)
"""These words and prefixes have a meaning as names, so nothing may look like them."""
_WIDE_AT = "\uff20"  # A Chinese or Japanese keyboard may type this for `@`.
_MENTION = r"(?<!@)@(?=([^\s@]{1,160}(?:@[a-z0-9-]{1,90})?[^\s@]?))"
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
    """Return the name in NFC, without its `@` or `#`. See `core.spellings` for look-alikes."""
    bare = name.strip().removeprefix(sigil)
    if not bare.isascii():
        bare = _composed(bare[: 8 * LONGEST])
    own, slash, numbers = bare.partition("/") if subagent else (bare, "", "")
    if (fault := _fault(own)) is not None or (slash and not re.fullmatch(_SUBAGENT, slash + numbers)):
        raise Invalid(
            f"{name!r:.80} is not a valid name. {f'{fault} ' if fault else ''}Use up to {LONGEST} letters, "
            "digits, '_', '-' and '.', not starting with '-' or '.'."
        )
    if bare.lower() == SYSTEM:
        raise Invalid(f"The name {SYSTEM} is kept for Tenfour's own notices. Choose another.")
    if not own.isascii():
        word, dot, _ = own.partition(".")
        if twin := lookalike(word + dot, _RESERVED):
            raise Invalid(f"{bare} looks like {twin!r}, which has a meaning of its own. Choose another name.")
    return bare


def is_address(text: str) -> bool:
    """Return whether text is the name of an agent, a subagent or a channel on this machine."""
    try:
        validate(text, "", subagent=True)
    except Invalid:
        return False
    return True


def _fault(name: str) -> str | None:
    """Return None for a valid name. For other text, return what is wrong with it, unless that is plain."""
    if name.isascii():
        return None if _NAME.fullmatch(name) else ""
    from tenfour.config import unicode_names

    return unicode_names.fault(name) or (None if shorten(name) == name else "It is too long.")


def _composed(text: str) -> str:
    import unicodedata

    return unicodedata.normalize("NFC", text)


def fold(name: str) -> str:
    """Return the form that all the spellings of one name share."""
    if name.isascii():
        return name.lower()
    import unicodedata

    return _composed(unicodedata.normalize("NFD", name).casefold())


def has_unicode_spelling(name: str) -> bool:
    """Return whether a name can be written with other characters than ASCII, as STRASSE can."""
    return not name.isascii() or "ss" in name.lower()


def appearances(name: str) -> frozenset[str]:
    """Return the ways that a name can look. This loads Unicode's data."""
    from tenfour.config import unicode_names

    return unicode_names.appearances(name)


def lookalike(name: str, others: Iterable[str]) -> str | None:
    """Return the first of the others that looks like this name and is not it. Two in ASCII never do."""
    candidates = [each for each in others if not (each.isascii() and name.isascii())]
    if not candidates:
        return None
    own, folded = appearances(name), fold(name)
    return next((each for each in candidates if own & appearances(each) and fold(each) != folded), None)


def mixes_scripts(name: str) -> bool:
    if name.isascii():
        return False
    from tenfour.config import unicode_names

    return unicode_names.mixes_scripts(name)


def shorten(name: str, suffix: str = "") -> str:
    """Return a name with a suffix, and cut as much of the name as keeps the whole within the limits."""
    kept = name[: LONGEST - len(suffix)].encode()[: LONGEST_BYTES - len(suffix.encode())]
    return kept.decode(errors="ignore") + suffix


def from_text(text: str, *, keep: str = "") -> str:
    """Make a name of the words in some text, such as a folder's name. It is empty if the text has none.

    `keep` is the punctuation that does not end a word.
    """
    if text.isascii():
        spaced = re.sub(rf"[^\w{re.escape(keep)}]", " ", text)
    else:
        import unicodedata

        from tenfour.config.unicode_names import is_allowed

        # Only what a name cannot hold is simplified, since NFKC would take a Thai vowel apart.
        plain = "".join(each if is_allowed(each) else unicodedata.normalize("NFKC", each) for each in text)
        spaced = "".join(
            each if is_allowed(each) and (each not in ".-" or each in keep) else " "
            for each in _composed(plain)
        )
    words = (shorten(word.lstrip(".-")) for word in spaced.split())
    return shorten("-".join(word for word in words if _fault(word) is None))


def as_ascii(name: str) -> str:
    """Return the name under which 0.1.0 knows an agent. It is encoded as a domain name would be."""
    if name.isascii():
        return name
    own, slash, numbers = fold(name).partition("/")
    parts = (part if part.isascii() else f"xn--{part.encode('punycode').decode()}" for part in own.split("."))
    return ".".join(parts)[:LONGEST] + slash + numbers


def is_flow_or_schedule(name: str) -> bool:
    """Return whether this is a flow or a schedule. They read nothing but the answers to their requests."""
    return name.startswith((FLOW_PREFIX, SCHEDULE_PREFIX))


def is_ticket(text: str) -> bool:
    """Return whether text holds a ticket, even in quotes, after a command, or without its prefix."""
    return bool(re.match(rf"(?i)(?:[^:]*[^\w.:-])?{TICKET_PREFIX}|[a-z2-7\s]{{100,}}$", text))


def login_name() -> str:
    import getpass

    try:
        name = validate(from_text(getpass.getuser(), keep=".-"), "")
    except (KeyError, OSError, ImportError, Invalid):  # A container's user may have no name.
        return "person"
    return "person" if mixes_scripts(name) else name


def has_at_sign(text: str) -> bool:
    return "@" in text or _WIDE_AT in text


def mentioned(text: str, known: Collection[str]) -> set[str]:
    """Return those of the known names that the text mentions with `@`. They must be folded.

    Chinese and Thai put no space after a name, so each mention is of the longest name that fits.
    """
    text = fold(text.replace(_WIDE_AT, "@"))
    starts = {
        found[1]
        for found in re.finditer(_MENTION, text)
        if not _is_in_word(before := text[found.start() - 1 : found.start()]) or _is_unspaced(before)
    }
    return {name for start in starts if (name := _name_at_start(start, known))}


def _name_at_start(text: str, known: Collection[str]) -> str | None:
    for end in range(len(text), 0, -1):
        name, rest = text[:end], text[end:]
        if name in known and not re.match("/[0-9]|@[a-z0-9-]", rest):
            following = rest.lstrip(".-")[:1]
            if not _is_in_word(following) or (following.isalpha() and _is_unspaced(following)):
                return name
            if rest[0].isalnum() and _is_unspaced(name[-1]):
                return name
    return None


def _is_in_word(character: str) -> bool:
    if character.isascii():
        return character.isalnum() or character == "_"
    import unicodedata

    return character.isalnum() or unicodedata.category(character).startswith("M")


def _is_unspaced(character: str) -> bool:
    if character.isascii():
        return False
    from tenfour.config import unicode_names

    return unicode_names.is_unspaced(character)


def suggestion(wanted: str, known: Iterable[str]) -> str:
    """Return " Did you mean ...?" with the known names that are close, or else nothing."""
    from difflib import get_close_matches

    spellings = {fold(name.lstrip("#")): name for name in known}
    close = get_close_matches(fold(wanted), spellings)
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
