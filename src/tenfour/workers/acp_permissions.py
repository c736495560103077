"""Decides whether an ACP agent's tool call may run: by the plan if that covers it, and else by the user."""

import os
import re
import shlex
from collections.abc import Callable
from dataclasses import dataclass, field
from pathlib import Path
from typing import Any

from acp import schema

from tenfour.config import limits
from tenfour.core.agents import addresses
from tenfour.core.agents.activity import ToolUse
from tenfour.core.agents.sessions import Session
from tenfour.core.hub import Hub, Interrupt
from tenfour.core.mail import notices
from tenfour.core.projects import host_settings
from tenfour.core.requests import lifecycle, permission_requests, wait_graph
from tenfour.store.database import Transaction
from tenfour.structs import as_text
from tenfour.workers.launching import Permissions

CallReport = schema.ToolCallStart | schema.ToolCallProgress | schema.ToolCallUpdate

# ACP does not say how a call's arguments are named, so these match the names that agents use.
_PLACE_KEY = re.compile(r"(cwd|dir|directory|folder|path|file|filename|destination)$", re.IGNORECASE)
_VARIABLES_KEY = re.compile(r"env", re.IGNORECASE)


@dataclass
class AcpCall:
    """One tool call, as far as the agent has described it. Each report may add to the earlier ones."""

    kind: str = "other"
    title: str = ""
    paths: list[str] = field(default_factory=list)
    arguments: dict[str, Any] = field(default_factory=dict)

    def update(self, report: CallReport) -> None:
        self.kind, self.title = report.kind or self.kind, report.title or self.title
        changed = [each.path for each in report.content or () if each.type == "diff"]
        located = [each.path for each in report.locations or ()]
        self.paths = list(dict.fromkeys([*self.paths, *located, *changed]))
        if isinstance(report.raw_input, dict):
            self.arguments |= report.raw_input

    @property
    def command(self) -> str | None:
        """Return what it runs. The title does not count, since some agents let the model choose that."""
        match self.arguments.get("command"):
            case str(command):
                return command.strip()
            case [*words] if words:
                return shlex.join(map(str, words))
        return None

    def as_use(self, folder: str) -> ToolUse:
        files = ", ".join(path.removeprefix(os.path.join(folder, "")) for path in self.paths)
        if self.kind == "execute":
            return ToolUse("run", self.command or self.title)
        if self.kind == "read" and files:
            return ToolUse("read", files, files)
        if self.kind == "edit" and files:
            return ToolUse("edit", files, files)
        return ToolUse("other", f"{self.title} ({files})" if files else self.title)


def is_in_plan(call: AcpCall, permissions: Permissions, folder: str) -> bool:
    """Return whether the call runs the task's check, reads attachments, or works in its own worktree."""
    given = {key: value for key, value in call.arguments.items() if value}
    named = [value for key, value in given.items() if _PLACE_KEY.search(key) and isinstance(value, str)]
    if permissions.attachments and call.kind in ("read", "search") and call.paths:
        full_paths = [os.path.join(folder, place) for place in call.paths + named]
        if all(_within(path, permissions.attachments) for path in full_paths):
            return True
    places = [_within(place, folder) for place in call.paths + named]
    inside = [place for place in places if place is not None]
    if len(inside) < len(places):
        return False
    if call.kind == "execute":
        sets_variables = any(_VARIABLES_KEY.match(key) for key in given)
        return call.command in permissions.command_parts() and not sets_variables
    if not (permissions.edits and call.paths):
        return False
    if call.kind in ("edit", "delete"):  # By writing a host's settings, it could permit itself anything.
        return "." not in inside[: len(call.paths)] and not host_settings.among(inside)
    return call.kind in ("read", "search")


def _within(path: str, folder: str) -> str | None:
    """Return where a path leads in the folder, or None if that is outside it or among git's own files."""
    if "\0" in path:
        return None
    root = Path(os.path.realpath(folder))
    real = Path(os.path.realpath(root / os.path.expanduser(path)))
    if not real.is_relative_to(root) or ".git" in map(str.lower, real.relative_to(root).parts):
        return None
    return real.relative_to(root).as_posix()


def question(call: AcpCall, folder: str, *, is_lasting: bool) -> str:
    """Describe the call to the user. `is_lasting` says that the agent cannot be allowed it just once."""
    lines = [f"Allow {call.as_use(folder).text}", f"It works in {folder}."]
    if others := {key: value for key, value in call.arguments.items() if not _repeats(value, call)}:
        shown = as_text(others)
        cut = " [...]" if len(shown) > limits.ACTIVITY_CHARACTERS else ""
        lines.append(f"Its arguments: {shown[: limits.ACTIVITY_CHARACTERS]}{cut}")
    scope = "this and all such calls" if is_lasting else "this call"
    lines.append(f"Answer true to allow {scope}, or false to refuse it.")
    return "\n".join(lines)


def _repeats(value: object, call: AcpCall) -> bool:
    return value in (call.command, [call.command], *call.paths)


def ask_user(
    hub: Hub, session: Session, text: str, *, interrupt: Interrupt, tell: Callable[[str], None]
) -> bool:
    """Put the question to the user, and wait. Return whether they allowed the call."""
    with hub.write() as tx:
        header = permission_requests.ask(tx, session, text)
        wait_id = wait_graph.begin(tx, session.agent_id, hub.process_token(), header.seq)  # It is not stuck.
        note = (
            f"{addresses.name_of(tx, session.agent_id)} asks for permission. To see for what: "
            f"tenfour show {header.id}\nTo allow it: tenfour answer {header.id} true (or false)"
        )
        if hub.settings["home.agent"]:  # The user's own inbox has the request.
            notices.send_to_user(tx, hub.settings, note)
    tell(note)

    def end(tx: Transaction) -> None:
        wait_graph.end(tx, wait_id)
        permission_requests.close(tx, header)

    try:
        hub.wait(session.agent_id, lambda tx: lifecycle.status_of(tx, header).has_ended, None, interrupt)
        with hub.read() as tx:
            return permission_requests.is_granted(tx, header)
    finally:
        hub.retry_cleanup(end)
