"""The results of operations as text.

`format_result` takes any of the core's records, or a list of them. `format_command_result` chooses what each
command prints.
"""

import json
from collections.abc import Callable, Mapping
from datetime import UTC, date, datetime
from json import dumps
from pathlib import Path
from typing import Any

from tenfour.config.limits import counted
from tenfour.core.records import (
    Activity,
    Agent,
    Attachment,
    Channel,
    Chat,
    Event,
    Invitation,
    Landing,
    LinkStatus,
    Machine,
    MergeConflict,
    Message,
    Overwrite,
    Peer,
    Request,
    Reservation,
    Sent,
    Spawned,
    Status,
    Task,
    Token,
    Trust,
)
from tenfour.core.states import ATTACHMENT_STATES
from tenfour.render import text
from tenfour.render.text import GUTTER, quoted, sanitize, short_path, table, time_or_date, timestamp
from tenfour.render.user_label import labelled, response_lines

ACTIVITY_CHARACTERS = 60
ATTACHMENT_CHARACTERS = 3_000  # The list of a message's files must leave room for its text in a hand-over.


def _shell_hint(message: Message, acting_as: str | None = None) -> str:
    if message.kind != "request":
        return ""
    hint = f"answer with: tenfour answer {message.id} TEXT"
    return f"{hint} --as {acting_as}" if acting_as else hint


def format_mail(mail: list[Message], acting_as: str | None) -> str:
    """Format mail for a shell. One that had to give its name is told to give it in its reply too."""
    return "\n".join(format_message(each, lambda message: _shell_hint(message, acting_as)) for each in mail)


def format_message(
    message: Message, hint: Callable[[Message], str] = _shell_hint, *, show_to: bool = False
) -> str:
    """Format a message with its sender and a footer. `hint` says how its reader can reply."""
    where = ""
    if message.to.startswith("#"):
        where = f" in {message.to}"
    elif show_to:
        where = f" to {message.to}"
    day = message.time.astimezone().date()
    facts = [
        f"{'task' if message.is_task else message.kind} {message.id}",
        message.reply_to and f"re {message.reply_to}",
        day != date.today() and f"sent {day}",
        message.repeat and "a repeat: you may have seen it",
        message.schema is not None and f"the answer must be JSON that fits {dumps(message.schema)}",
        hint(message),
    ]
    footer = "; ".join(fact for fact in facts if fact)
    sender = labelled(message.sender, from_user=message.from_user)
    lines = [f"{timestamp(message.time)} {sender}{where}: {quoted(message.body)}"]
    lines += _attachment_lines(message.id, message.attachments)
    lines += [f"    {sanitize(note)}" for note in message.notes]
    return "\n".join([*lines, f"    ({footer})"])


def _attachment_lines(message_id: str, files: list[Attachment]) -> list[str]:
    lines: list[str] = []
    for file in files:
        if sum(map(len, lines)) > ATTACHMENT_CHARACTERS:
            return [
                *lines,
                f"    and {len(files) - len(lines)} more, which `tenfour save {message_id}` copies",
            ]
        place = file.path or ATTACHMENT_STATES[file.state]
        lines.append(sanitize(f'    attached "{file.name}" ({text.byte_size(file.size)}): {place}'))
    return lines


def format_transcript(messages: list[Message], longest: int | None = None) -> str:
    """Format messages for a third party: name each recipient, and cut each body at `longest`."""
    lines = []
    for message in messages:
        if longest and len(message.body) > longest:
            message = message._replace(body=f"{message.body[:longest]} [...]")
        lines.append(format_message(message, lambda _: "", show_to=True))
    return "\n".join(lines)


def format_held_decision(held: list[Message], *, accepted: bool) -> str:
    return f"{'Released' if accepted else 'Refused'}:\n{format_transcript(held, 200)}"


def format_result(result: Any) -> str:
    """Format any of the core's records, or a list of them."""
    if isinstance(result, list):
        if result and type(result[0]) in _TABLES:
            return _TABLES[type(result[0])](result)
        return "\n".join(map(format_result, result))
    if type(result) in _FORMATS:
        return _FORMATS[type(result)](result)
    return sanitize(str(result))


def _chats(chats: list[Chat]) -> str:
    rows = [(c.name or "(off)", c.key, c.title, f"{c.last_seen.astimezone():%F %H:%M}") for c in chats]
    return table([("NAME", "KEY", "TITLE", "SEEN"), *rows])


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


def _token(token: Token) -> str:
    """A new token is printed alone, so that a shell can capture it."""
    if token.revoked:
        return f"Revoked token {token.id}, of {token.agent}."
    return token.token or _tokens([token])


def _agents(agents: list[Agent]) -> str:
    heading = (
        "NAME",
        "STATE",
        "ACTIVITY",
        "UNREAD",
        "HOST",
        "FOLDER",
        "BRANCH",
        "MODEL",
        "ROLE",
        "CAN",
        "STATUS",
    )
    rows = [
        (
            f"{a.name} (the user)" if a.is_user else a.name,
            _agent_state(a),
            _current_activity(a),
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
        "suspended": agent.suspended,
        "stuck": agent.stuck,
        "unguarded": agent.unguarded,
        f"{agent.policy}s mail": agent.policy != "accept",
    }
    return ", ".join([state, *(mark for mark, applies in marks.items() if applies)])


def _current_activity(agent: Agent) -> str:
    if not (agent.activity and agent.activity_since):
        return ""
    seconds = max(int((datetime.now(UTC) - agent.activity_since).total_seconds()), 0)
    elapsed = f"{seconds} s" if seconds < 120 else f"{seconds // 60} min"
    return f"{text.one_line(agent.activity, ACTIVITY_CHARACTERS)}, {elapsed}"


def _activity(entry: Activity) -> str:
    return f"{timestamp(entry.time)} {entry.agent} {entry.kind}: {quoted(entry.text)}"


def _overwrites(changes: list[Overwrite]) -> str:
    if undo_id := changes[0].undo_id:
        lines = [f"Recovered {quoted(short_path(change.path))}" for change in changes]
        return "\n".join([*lines, f"What was replaced is kept. To go back: tenfour recover --id {undo_id}"])
    rows = [
        (
            change.id,
            short_path(change.path),
            change.owner,
            change.by or "(not known)",
            time_or_date(change.time),
            change.cause,
            "yes" if change.undone else "",
        )
        for change in changes
    ]
    return table([("ID", "PATH", "OWNER", "BY", "TIME", "CAUSE", "UNDONE"), *rows])


def _reservations(reservations: list[Reservation]) -> str:
    def row(r: Reservation) -> tuple[str, ...]:
        path = short_path(r.path.removesuffix("/"))
        if r.path.endswith("/"):
            path += "/"
        kind = "shared" if r.shared else "exclusive"
        since, until = (f"{time.astimezone():%H:%M:%S}" if time else "" for time in (r.since, r.expires))
        return path, r.holder, "queued" if r.queued else kind, since, until, r.reason

    heading = ("PATH", "HOLDER", "KIND", "SINCE", "UNTIL", "REASON")
    warnings = [sanitize(warning) for reservation in reservations for warning in reservation.warnings]
    return "\n".join([table([heading, *map(row, reservations)]), *warnings])


def _merge_conflict(conflict: MergeConflict) -> str:
    sides = (
        f"{', '.join(names) or 'no agent'} ({short_path(root)})"
        for names, root in zip(conflict.agents, conflict.checkouts, strict=True)
    )
    return sanitize(f"{' and '.join(sides)} would conflict in:") + "".join(
        f"\n  {quoted(name)}" for name in conflict.files
    )


def _profile(me: Agent) -> str:
    details = {"role": me.role, "can": ", ".join(me.capabilities), "status": me.status, "policy": me.policy}
    lines = [f"  {label}: {sanitize(value)}" for label, value in details.items() if value]
    return "\n".join(
        [f"You are {me.name}." + (f" You have {me.unread} unread." if me.unread else ""), *lines]
    )


def _sent(sent: Sent) -> str:
    lines = [
        request_headline(sent)
        if isinstance(sent, Request)
        else f"Message {sent.id} from {labelled(sent.sender, from_user=sent.from_user)} to {sent.to}"
    ]
    if sent.body:
        lines.append(GUTTER[1:] + quoted(sent.body))
    lines += _attachment_lines(sent.id, sent.attachments)
    lines += [f"  {r.to}: {r.state}" + (f" ({r.detail})" if r.detail else "") for r in sent.receipts]
    if isinstance(sent, Request):
        lines += response_lines(sent)
        lines += _attachment_lines(sent.id, sent.answer_attachments)
    return "\n".join(lines + sent.notes)


def _task(task: Task) -> str:
    from tenfour.render import board_text

    return board_text.format_task(task)


def _tasks(tasks: list[Task]) -> str:
    from tenfour.render import board_text

    return board_text.format_tasks(tasks)


def request_headline(request: Request) -> str:
    if isinstance(request, Task):
        from tenfour.render import board_text

        return board_text.headline(request)
    owner = f" ({request.owner}, attempt {request.attempt})" if request.owner else ""
    sender = labelled(request.sender, from_user=request.from_user)
    return f"Request {request.id} from {sender} to {request.to}: {request.state}{owner}"


def _channel(channel: Channel) -> str:
    marks = ", ".join(
        mark for mark, applies in (("joined", channel.joined), ("linked", channel.linked)) if applies
    )
    return f"{channel.name}{f' ({marks})' if marks else ''}: {', '.join(channel.members) or 'no members'}"


def _chat(chat: Chat) -> str:
    where = sanitize(f"{chat.key} ({chat.title})" if chat.title not in chat.key else chat.key)
    return f"The chat {where} is the agent {chat.name}." if chat.name else f"Tenfour is off in {where}."


def _invitation(invitation: Invitation) -> str:
    return invitation.ticket


def _link(link: LinkStatus) -> str:
    def row(peer: Peer) -> tuple[str, ...]:
        trip = "" if peer.rtt_ms is None else f"{peer.rtt_ms:.1f} ms"
        heard = time_or_date(peer.last_heard) if peer.rtt_ms is None else ""
        return peer.machine, peer.path, trip, str(peer.backlog), heard

    peers = table([("MACHINE", "PATH", "ROUND TRIP", "BACKLOG", "LAST HEARD"), *map(row, link.peers)])
    lines = [sanitize(link.note)] if link.note else []
    lines += peers.splitlines() or ["No other machine has been found. `tenfour doctor` says why."]
    return "\n  ".join([f"{link.channel} is linked:", *lines])


def _event(event: Event) -> str:
    separator = ": " if event.kind == "receipt" else " "
    subject = f" ({event.subject})" if event.subject else ""
    return f"{timestamp(event.time)} {event.agent}{separator}{quoted(event.action + subject)}"


def _status(status: Status) -> str:
    counts = dict(status.counts)
    size = counts.pop("store")["bytes"]
    latencies = ", ".join(f"{name} {ms:,} ms" for name, ms in status.latency_ms.items())
    lines = [f"You are {status.name}, with {status.unread} unread. Home: {sanitize(short_path(status.home))}"]
    lines += [request_headline(request) for request in status.requests]
    lines += [format_result(link) for link in status.links]
    lines += [format_wake_state(status)]
    lines += [
        f"{name.capitalize()}: {_tally(tally, of_nouns=name == 'messages')}" for name, tally in counts.items()
    ]
    return "\n".join(
        [*lines, f"Store: {size / 1e6:,.1f} MB", f"From sent to delivered: {latencies or 'none yet'}"]
    )


def _tally(counts: dict[str, int], *, of_nouns: bool) -> str:
    parts = (counted(count, name) if of_nouns else f"{count:,} {name}" for name, count in counts.items())
    return ", ".join(parts) or "none"


def format_wake_state(status: Status) -> str:
    stopped = ["paused"] if status.paused else []
    stopped += [f"stopped between {a} and {b}" for a, b in status.stopped_loops]
    return f"Wakes are {'; '.join(stopped)}. `tenfour resume` restarts them." if stopped else "Wakes are on."


def _machine(machine: Machine) -> str:
    lines = [f"{machine.label} (this machine)" if machine.this else machine.label]
    places = {
        "in": machine.channels,
        "waits for approval in": machine.pending,
        "revoked from": machine.revoked,
    }
    lines += [f"{how} {', '.join(names)}" for how, names in places.items() if names]
    if not machine.this:
        trust = (
            "allowed" if machine.allowed else "not allowed: its mail is held for agents that skip approvals"
        )
        lines += [f"last heard {time_or_date(machine.last_heard)}", trust]
    return "\n  ".join([*lines, f"key {machine.key}"])


def _trust(trust: Trust) -> str:
    file = text.sanitize(trust.file)
    if not trust.trusted:
        return f"The commands in {file} are not trusted."
    lines = [f"  {name}: {text.quoted(command)}" for name, command in trust.commands.items()]
    return "\n".join([f"Trusted, until {file} changes:", *(lines or ["  It has no commands."])])


def _landing(landing: Landing) -> str:
    if landing.state == "landed":
        passed = " The project's check passed." if landing.checked else ""
        outcome = f"Landed {landing.branch} on {landing.onto}, which is now at {landing.commit[:8]}.{passed}"
    else:
        outcome = f"Nothing to land: {landing.onto} has every commit of {landing.branch}."
    return sanitize("\n".join([outcome, *landing.notes]))


def _spawned(spawned: Spawned) -> str:
    if not spawned.opened:
        return sanitize(
            f"There is no terminal to open. To start {spawned.name}, run this in one:\n{spawned.command}"
        )
    window = "tmux window" if spawned.opened == "tmux" else "terminal"
    return sanitize(f"Started {spawned.name} in a new {window}, in {short_path(spawned.folder)}.")


_FORMATS: dict[type, Callable[[Any], str]] = {
    Activity: _activity,
    Agent: _profile,
    Channel: _channel,
    Chat: _chat,
    Event: _event,
    Invitation: _invitation,
    Landing: _landing,
    LinkStatus: _link,
    Machine: _machine,
    MergeConflict: _merge_conflict,
    Message: format_message,
    Request: _sent,
    Sent: _sent,
    Spawned: _spawned,
    Status: _status,
    Task: _task,
    Token: _token,
    Trust: _trust,
}
_TABLES: dict[type, Callable[[Any], str]] = {
    Agent: _agents,
    Chat: _chats,
    Overwrite: _overwrites,
    Reservation: _reservations,
    Task: _tasks,
    Token: _tokens,
}
"""The records of which a list is shown as a table."""


def format_command_result(operation: str, arguments: Mapping[str, Any], result: Any) -> str:
    """Return what the command for an operation prints, given the arguments that it was called with."""
    match operation.partition("_")[0]:
        case "run" | "handoff" | "replay":
            return text.sanitize(_run_result(operation, arguments, result))
        case "flow":
            return text.sanitize(_flow_result(operation, result))
        case "crew":
            return text.sanitize(_crew_result(operation, arguments, result))
        case "note":
            from tenfour.render import note_text

            return note_text.format_note_result(operation, result)
        case "task":
            return _task_result(operation, result)
        case "schedule":
            return _schedule_result(operation, result)
    return _core_result(operation, arguments, result)


INTERRUPTIONS = {
    "ended_turn": "Ended the turn of {agent}.",
    "denies_next_tool": (
        "The next tool call of {agent} will be denied. "
        "A command that is running goes on, and an open prompt stays open."
    ),
    "stopped_worker": "Stopped the worker of {agent}.",
    "not_working": "{agent} is not working, so there was nothing to stop.",
    "message_only": "{agent} has no hooks on this machine, so it was not stopped. It has your words as mail.",
}


def _core_result(operation: str, arguments: Mapping[str, Any], result: Any) -> str:
    match operation:
        case "answer":
            return request_headline(result)
        case "held" if arguments:
            return format_held_decision(result, accepted="accept" in arguments)
        case "held" | "history":
            return format_transcript(result)
        case "interrupt":
            outcome = sanitize(INTERRUPTIONS[result.how].format(agent=result.agent))
            return f"{outcome}\n{format_result(result.sent)}" if result.sent else outcome
        case "pause" | "resume":
            return format_wake_state(result)
        case "release":
            return f"Released:\n{format_result(result)}"
        case "save":
            return "\n".join(sanitize(f"Saved {file.path} ({text.byte_size(file.size)})") for file in result)
        case "stop":
            return f"The background process {'has ended' if result.stopped else 'was not running'}."
    return format_result(result)


def _run_result(operation: str, arguments: Mapping[str, Any], result: Any) -> str:
    from tenfour.render import flow_text

    match operation:
        case "run" | "replay_fork":
            return flow_text.format_outcome(result)
        case "handoff":
            return f"Run {result.id} is handed off. {result.reason}"
        case "replay_inspect":
            return flow_text.format_record(result)
        case "replay_list":
            return flow_text.format_runs(result)
        case "replay_diff":
            return flow_text.format_differences(result, unified=arguments.get("format") == "unified")
        case "replay_verify":
            return _with_warnings(f"No divergence in run {result.id}.", result.warnings)
        case "replay_export":
            return str(result.file)
    return format_result(result)


def _flow_result(operation: str, result: Any) -> str:
    from tenfour.render import flow_text

    match operation:
        case "flow_allow":
            return text.table([("FLOW", "FILE"), *((flow.name, flow.file) for flow in result)])
        case "flow_list":
            return flow_text.format_flow_files(result)
        case "flow_add":
            return f"Added:\n{flow_text.format_flow_files(result)}"
        case "flow_remove":
            return f"Removed {', '.join(flow.name for flow in result)}."
        case "flow_show":
            return f"# {result.file}\n{Path(result.file).read_text('utf-8-sig').rstrip()}"
        case "flow_validate":
            return _with_warnings("The flow is valid.", result.warnings)
        case "flow_graph":
            return flow_text.format_graph(result)
        case "flow_schema":
            return json.dumps(result, indent=2)
    return format_result(result)


def _with_warnings(line: str, warnings: list[str]) -> str:
    return "\n".join([line, *(f"Warning: {warning}" for warning in warnings)])


def _crew_result(operation: str, arguments: Mapping[str, Any], result: Any) -> str:
    from tenfour.render import crew_text

    if operation == "crew_plan":
        return crew_text.format_new_plan(result, arguments.get("file"))
    return crew_text.format_status(result)


def _task_result(operation: str, result: Any) -> str:
    from tenfour.render import board_text

    match operation:
        case "task_list":
            return board_text.format_tasks(result)
        case "task_claim":
            return board_text.format_claim(result)
    return board_text.format_change(result)


def _schedule_result(operation: str, result: Any) -> str:
    from tenfour.render import flow_text

    match operation:
        case "schedule_list":
            return flow_text.format_schedules(result)
        case "schedule_run":
            return f"Firing {result.name} now. `tenfour schedule show {result.name}` has the outcome."
        case "schedule_remove":
            return f"Removed the schedule {result.name}."
    return flow_text.format_schedule(result)
