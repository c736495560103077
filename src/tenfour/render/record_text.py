from collections.abc import Callable
from datetime import date
from functools import singledispatch
from json import dumps
from typing import Any

from tenfour.core.common.records import (
    Agent,
    Channel,
    Chat,
    Invitation,
    MergeConflict,
    Message,
    Request,
    Reservation,
    Sent,
    Token,
)
from tenfour.render.text import GUTTER, quoted, sanitize, short_path, table, time_or_date, timestamp


def _shell_hint(message: Message) -> str:
    return f"answer with: tenfour answer {message.id} TEXT" if message.kind == "request" else ""


def format_message(
    message: Message, hint: Callable[[Message], str] = _shell_hint, *, show_to: bool = False
) -> str:
    where = f" in {message.to}" if message.to.startswith("#") else f" to {message.to}" if show_to else ""
    day = message.time.astimezone().date()
    facts = [
        f"{message.kind} {message.id}",
        message.reply_to and f"re {message.reply_to}",
        day != date.today() and f"sent {day}",
        message.repeat and "a repeat: you may have seen it",
        message.schema is not None and f"the answer must be JSON that fits {dumps(message.schema)}",
        hint(message),
    ]
    footer = "; ".join(fact for fact in facts if fact)
    return f"{timestamp(message.time)} {message.sender}{where}: {quoted(message.body)}\n    ({footer})"


def format_transcript(messages: list[Message], longest: int | None = None) -> str:
    """For someone looking on: it names each recipient, and may shorten the bodies."""
    shown = (
        m._replace(body=m.body[:longest] + " [...]") if longest and m.body[longest:] else m for m in messages
    )
    return "\n".join(format_message(message, lambda _: "", show_to=True) for message in shown)


def format_held_decision(held: list[Message], *, accepted: bool) -> str:
    return f"{'Released' if accepted else 'Refused'}:\n{format_transcript(held, 200)}"


@singledispatch
def format_result(result: Any) -> str:
    return format_message(result) if isinstance(result, Message) else sanitize(str(result))


@format_result.register(list)
def _list(results: list[Any]) -> str:
    if results and isinstance(results[0], Agent):
        return _agents(results)
    if results and isinstance(results[0], Reservation):
        return _reservations(results)
    if results and isinstance(results[0], Chat):
        rows = [(c.name or "(off)", c.key, c.title, f"{c.last_seen.astimezone():%F %H:%M}") for c in results]
        return table([("NAME", "KEY", "TITLE", "SEEN"), *rows])
    if results and isinstance(results[0], Token):
        return _tokens(results)
    return "\n".join(map(format_result, results))


def _tokens(tokens: list[Token]) -> str:
    rows = [
        (
            token.id,
            token.agent,
            ", ".join(token.flows),
            "yes" if token.handoff else "",
            ", ".join(token.channels),
            "yes" if token.allowed else "",
            "yes" if token.suspended else "",
            f"{token.time.astimezone():%Y-%m-%d}",
        )
        for token in tokens
    ]
    return table([("ID", "AGENT", "FLOWS", "HANDOFF", "CHANNELS", "ALLOWED", "SUSPENDED", "MADE"), *rows])


@format_result.register
def _token(token: Token) -> str:
    """A new one stands alone, so that a shell can catch it."""
    if token.revoked:
        return f"Revoked token {token.id}, of {token.agent}."
    return token.token or _tokens([token])


def _agents(agents: list[Agent]) -> str:
    heading = ("NAME", "STATE", "UNREAD", "HOST", "FOLDER", "BRANCH", "MODEL", "ROLE", "CAN", "STATUS")
    rows = [
        (
            a.name,
            _agent_state(a),
            str(a.unread or ""),
            a.host,
            short_path(a.folder),
            a.branch,
            a.model,
            a.role,
            ", ".join(a.capabilities),
            a.status,
        )
        for a in agents
    ]
    return table([heading, *rows])


def _agent_state(agent: Agent) -> str:
    state = f"waiting on {', '.join(agent.waiting_on)}" if agent.waiting_on else agent.state
    marks = {
        f"last heard {time_or_date(agent.last_seen)}": bool(agent.machine),
        "stuck": agent.stuck,
        "unguarded": agent.unguarded,
        f"{agent.policy}s mail": agent.policy != "accept",
    }
    return ", ".join([state, *(mark for mark, applies in marks.items() if applies)])


def _reservations(reservations: list[Reservation]) -> str:
    def row(r: Reservation) -> tuple[str, ...]:
        kind = "queued" if r.queued else "shared" if r.shared else "exclusive"
        times = (f"{time.astimezone():%H:%M:%S}" if time else "" for time in (r.since, r.expires))
        return (
            short_path(r.path.removesuffix("/")) + "/" * r.path.endswith("/"),
            r.holder,
            kind,
            *times,
            r.reason,
        )

    heading = ("PATH", "HOLDER", "KIND", "SINCE", "UNTIL", "REASON")
    warnings = [sanitize(warning) for reservation in reservations for warning in reservation.warnings]
    return "\n".join([table([heading, *map(row, reservations)]), *warnings])


@format_result.register
def _merge_conflict(conflict: MergeConflict) -> str:
    sides = (
        f"{', '.join(names)} ({short_path(root)})"
        for names, root in zip(conflict.agents, conflict.checkouts, strict=True)
    )
    return sanitize(f"{' and '.join(sides)} would conflict in:") + "".join(
        f"\n  {quoted(name)}" for name in conflict.files
    )


@format_result.register
def _profile(me: Agent) -> str:
    details = {"role": me.role, "can": ", ".join(me.capabilities), "status": me.status, "policy": me.policy}
    lines = [f"  {label}: {sanitize(value)}" for label, value in details.items() if value]
    return "\n".join(
        [f"You are {me.name}." + (f" You have {me.unread} unread." if me.unread else ""), *lines]
    )


@format_result.register
def _sent(sent: Sent) -> str:
    lines = [
        request_headline(sent)
        if isinstance(sent, Request)
        else f"Message {sent.id} from {sent.sender} to {sent.to}"
    ]
    lines += [GUTTER[1:] + quoted(sent.body)] if sent.body else []
    lines += [f"  {r.to}: {r.state}" + (f" ({r.detail})" if r.detail else "") for r in sent.receipts]
    if isinstance(sent, Request):
        parts = {"Progress": sent.progress, "Answer" if sent.state == "completed" else "Reason": sent.answer}
        lines += [f"{label}: {quoted(value)}" for label, value in parts.items() if value]
    return "\n".join(lines + sent.notes)


def request_headline(request: Request) -> str:
    owner = f" ({request.owner}, attempt {request.attempt})" if request.owner else ""
    return f"Request {request.id} from {request.sender} to {request.to}: {request.state}{owner}"


@format_result.register
def _channel(channel: Channel) -> str:
    marks = ", ".join(["joined"] * channel.joined + ["linked"] * channel.linked)
    return f"{channel.name}{f' ({marks})' if marks else ''}: {', '.join(channel.members) or 'no members'}"


@format_result.register
def _chat(chat: Chat) -> str:
    where = sanitize(f"{chat.key} ({chat.title})" if chat.title not in chat.key else chat.key)
    return f"The chat {where} is the agent {chat.name}." if chat.name else f"Tenfour is off in {where}."


@format_result.register
def _invitation(invitation: Invitation) -> str:
    return invitation.ticket
