"""The slash commands, with which the user acts as a session's agent from inside that session."""

from collections.abc import Callable
from contextlib import suppress
from typing import NamedTuple, cast

from tenfour.api.connection import Connection
from tenfour.api.operations.mail_operations import NO_MAIL
from tenfour.core.states import Policy
from tenfour.errors import Invalid, Refused
from tenfour.render import result_text

LISTED = 20
SHOWN_CHARACTERS = 2_000


def _split(words: str) -> tuple[str, str]:
    """Return the first word and the rest. Either may be empty."""
    parts = words.split(maxsplit=1)
    return parts[0] if parts else "", parts[1] if len(parts) > 1 else ""


def _peers(api: Connection, words: str) -> str | None:
    agents = api.who(all=words.lower().lstrip("-") == "all")
    return f"{result_text.format_result(agents)}\nYou are {api.me().name}."


def _name(api: Connection, words: str) -> str | None:
    return result_text.format_result(api.me(name=words or None))


def _policy(api: Connection, words: str) -> str | None:
    return result_text.format_result(api.me(policy=cast(Policy, words.lower()) or None))


def _inbox(api: Connection, words: str) -> str | None:
    action, message_id = _split(words.lower())
    if action in ("accept", "refuse") and message_id:
        return result_text.format_held_decision(api.held(**{action: message_id}), accepted=action == "accept")
    if action:
        return None
    parts = {"Unread; the model gets it with its next turn:": api.read(peek=True, limit=LISTED)}
    with suppress(Refused):  # Not everyone in a chat is the user.
        parts["Held; /peer-inbox accept ID, or refuse ID:"] = api.held()[:LISTED]
    listed = [
        f"{title}\n{result_text.format_transcript(mail, SHOWN_CHARACTERS)}"
        for title, mail in parts.items()
        if mail
    ]
    return "\n".join(listed) or NO_MAIL


def _group(api: Connection, words: str) -> str | None:
    action, channel = _split(words)
    match action.lower(), channel:
        case "" | "list", "":
            return (
                result_text.format_result(api.channels())
                or "There are no channels. /peer-group join NAME makes one."
            )
        case "join" | "create", name if name:
            return result_text.format_result(api.join(name))
        case "leave", name if name:
            return result_text.format_result(api.leave(name))
        case "members", name if name:
            return result_text.format_result(api.channels(name))
        case "history", name if name:
            posts = api.history(f"#{name.removeprefix('#')}", limit=LISTED)
            return result_text.format_transcript(posts, SHOWN_CHARACTERS) or "No messages."
    return None


def _broadcast(api: Connection, words: str) -> str | None:
    channel, message = _split(words.removeprefix("--wake "))
    if not message:
        return None
    return result_text.format_result(
        api.send(f"#{channel.removeprefix('#')}", message, wake=words.startswith("--wake "))
    )


def _request(api: Connection, words: str) -> str | None:
    target, message = _split(words)
    if not target:
        return (
            result_text.format_result(api.status().requests)
            or "No open requests. /peer-request TO TEXT makes one."
        )
    return result_text.format_result(api.ask(target, message, wait=False)) if message else None


class SlashCommand(NamedTuple):
    """One slash command, with its help."""

    usage: str
    summary: str
    run: Callable[[Connection, str], str | None]
    """It returns None when the words do not fit its usage."""


COMMANDS = {
    "peers": SlashCommand("[all]", "List the agents", _peers),
    "peer-name": SlashCommand("[NAME]", "Show or choose this session's name", _name),
    "peer-policy": SlashCommand("[accept|hold|refuse]", "Show or choose what becomes of new mail", _policy),
    "peer-inbox": SlashCommand(
        "[accept|refuse ID]", "Show unread and held mail, or decide on a held message", _inbox
    ),
    "peer-group": SlashCommand(
        "[join|leave|members|history CHANNEL]", "List the channels, or act on one", _group
    ),
    "peer-broadcast": SlashCommand("[--wake] CHANNEL TEXT", "Post to a channel", _broadcast),
    "peer-request": SlashCommand("[TO TEXT]", "List open requests, or ask an agent or a channel", _request),
}


def descriptions() -> list[dict[str, str]]:
    return [{"name": name, "usage": each.usage, "summary": each.summary} for name, each in COMMANDS.items()]


def run(api: Connection, name: str, words: str) -> str:
    if name not in COMMANDS:
        raise Invalid(f"There is no command /{name:.40}. Restart the host.")
    return COMMANDS[name].run(api, words.strip()) or f"Usage: /{name} {COMMANDS[name].usage}"
