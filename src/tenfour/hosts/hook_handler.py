"""Answers the hook events of a host whose hooks are commands, in the format of Claude Code and Codex.

Events open and end sessions, add mail to the model's context, and run the guards around the host's tools.
"""

import threading
from collections import defaultdict
from contextlib import suppress
from dataclasses import replace
from typing import Any

import psutil

from tenfour.errors import TenfourError
from tenfour.hosts.host_sessions import Handover, HostSession, SlotReport
from tenfour.hosts.host_spec import Host
from tenfour.hosts.request_handler import Json, RelayReply, RequestHandler
from tenfour.system import logs

PROBE = "TenfourProbe"

_TURN_ENDS = ("Stop", "StopFailure", "Interrupt", "SubagentStop")
_AFTER_TOOLS = ("PostToolUse", "PostToolBatch")
# In these modes, a command that the user has not allowed is put to them, or refused.
_ASKING_MODES = ("default", "plan", "acceptEdits", "dontAsk")


def skips_approvals(event: Json) -> bool:
    """Say whether the session acts without asking the user. A missing or unknown mode counts as that."""
    return event.get("permission_mode") not in _ASKING_MODES


class HookHandler(RequestHandler):
    """Answers hook events. A subclass says which slot an event belongs to, and how to wake a slot."""

    def __init__(self, host: Host, process: psutil.Process) -> None:
        super().__init__(host, f"{host.name}{process.pid}")
        self.process = process
        self._is_borrowed = not host.is_parent(process)
        self._has_hooks = False
        self._pending_notices: dict[str, list[str]] = defaultdict(list)
        self._shown_errors: set[str] = set()
        self._in_context: dict[str, dict[str, str]] = defaultdict(dict)
        """For each slot, this maps the mark of each envelope that was handed over to the hook's event."""
        self._last_event: Json = {}

    def slot_of_event(self, event: Json) -> str:
        """Return the slot of the event's conversation, opening it if needed."""
        raise NotImplementedError

    def reply_of_event(self, event: Json) -> str:
        """Return what tells the model's reply that made a call from its other replies, or "" if unknown."""
        raise NotImplementedError

    def start(self) -> None:
        """Start watching whatever the hooks do not report."""

    def delivers_by_hook(self) -> bool:
        return self._has_hooks

    def tell(self, slot: str, words: str) -> None:
        self._pending_notices[slot].append(words)  # Only a hook's reply can show it.

    def cannot_wake(self, slot: str) -> None:
        """Tell the user that a wake failed, and stop trying to wake the slot."""

        def give_up() -> None:
            with self.lock, suppress(TenfourError):
                self.update(slot, wakeable=False)

        self.tell(
            slot, "Mail came while this session could not be woken. From now on it arrives with your turns."
        )
        threading.Thread(target=give_up, daemon=True).start()  # A waker must not wait for the lock.

    def update(self, slot: str, **changes: Any) -> None:
        """Change some fields of the slot's report, if the slot is open."""
        report = self.manager.reports.get(slot)
        if report and replace(report, **changes) != report:
            self.manager.report(slot, replace(report, **changes))

    def on_hook(self, event: Json) -> RelayReply:
        if self._is_borrowed and event.get("hook_event_name") != PROBE:
            return RelayReply({})  # Another program's events look alike, but its tools and replies differ.
        self._has_hooks = True
        try:
            with self.lock:
                if "turn_id" in event and event == self._last_event:  # Set up for both user and project.
                    return RelayReply({})
                self._last_event, slot = event, self._slot(event)
            reply = self._handle(slot, event) if slot else RelayReply({})
            notices = self._pending_notices.pop(slot, []) if slot else []
            self._shown_errors.clear()
        except Exception as error:  # Whatever it is, the host must go on.
            if isinstance(error, TenfourError):
                self.back_off_after(error)
                cause = str(error)
            else:
                cause = str(logs.unexpected("A hook", error))
            reply, notices = RelayReply({}), [f"{cause} The session goes on without peers meanwhile."]
            notices = [words for words in notices if words not in self._shown_errors]
            self._shown_errors.update(notices)
        shown = "\n".join(f"Tenfour: {words}" for words in notices)
        return reply._replace(body=reply.body | ({"systemMessage": shown} if shown else {}))

    def _slot(self, event: Json) -> str | None:
        """Return the event's slot, which may be a subagent's, or None if there is nothing more to do."""
        name, child = event["hook_event_name"], event.get("agent_id")
        if name == PROBE:
            return PROBE
        if name == "SessionEnd":
            self.end(event)
            return None
        if not child:
            return self.slot_of_event(event)
        if (
            child not in self.manager.reports and name != "SubagentStop"
        ):  # Compaction ends as a subagent does.
            parent = self.slot_of_event(event)
            parent_report = self.manager.reports[parent]
            report = SlotReport(
                conversation=child,
                folder=parent_report.folder,
                model=parent_report.model,
                working=True,
                parent=parent,
                skips_approvals=parent_report.skips_approvals,
            )
            self.manager.report(child, report)
        return child if child in self.manager.reports else None

    def end(self, event: Json) -> None:
        """End the session of the event's conversation."""
        for slot, report in self.manager.reports.items():
            if report.conversation == event["session_id"]:
                self.manager.end(slot)

    def _handle(self, slot: str, event: Json) -> RelayReply:
        name = event["hook_event_name"]
        if name == PROBE:
            return RelayReply({"home": str(self.manager.hub.store.home)})
        if "permission_mode" in event or name == "UserPromptSubmit":  # Some events never carry the mode.
            self.update(slot, skips_approvals=skips_approvals(event))
        session = self.manager[slot]
        if name == "SessionStart":
            session.forget_brief()
            return RelayReply({})
        self._settle(slot, session, name)
        if name == "SubagentStop":
            self.manager.end(slot)
        elif name not in _AFTER_TOOLS:  # Codex may report a tool's end after the turn's.
            self.update(slot, working=name not in _TURN_ENDS)
        if name == "PreToolUse":
            return self._guard(session, event)
        if name in ("UserPromptSubmit", "SubagentStart"):
            return self._add_context(slot, name, session, session.begin_turn(event.get("prompt", "")))
        return self._after_tools(slot, session, event) if name in _AFTER_TOOLS else RelayReply({})

    def _settle(self, slot: str, session: HostSession, name: str) -> None:
        """Confirm the mail that this event shows the model to have, and release the rest.

        A tool's result stays in the conversation. A prompt can be blocked, or taken back with Escape.
        """
        handed = self._in_context.pop(slot, {})
        replied = name in ("PreToolUse", "Stop", "SubagentStop", *_AFTER_TOOLS)
        kept = [
            mark for mark, by in handed.items() if replied or (by in _AFTER_TOOLS and name != "StopFailure")
        ]
        if handed:
            session.settle(kept or None)

    def _after_tools(self, slot: str, session: HostSession, event: Json) -> RelayReply:
        for call in event.get("tool_calls") or [event]:
            if call["tool_name"] in self.host.watched_tools:
                session.after_tool(call["tool_use_id"])
        if not self.manager.reports[slot].working:
            return RelayReply({})
        return self._add_context(slot, event["hook_event_name"], session, session.collect())

    def _guard(self, session: HostSession, event: Json) -> RelayReply:
        reason = session.before_tool(
            event["tool_use_id"],
            event["tool_name"],
            event["tool_input"],
            event["cwd"],
            reply=self.reply_of_event(event),
        )
        denial = {
            "hookEventName": "PreToolUse",
            "permissionDecision": "deny",
            "permissionDecisionReason": reason,
        }
        return RelayReply({"hookSpecificOutput": denial} if reason else {})

    def _add_context(self, slot: str, name: str, session: HostSession, handover: Handover) -> RelayReply:
        def on_sent(taken: bool) -> None:
            if handover.mark and not taken:
                session.settle([], only=handover.mark)

        if handover.mark:
            self._in_context[slot][handover.mark] = name
        output = {"hookEventName": name, "additionalContext": handover.text}
        return RelayReply({"hookSpecificOutput": output} if handover.text else {}, on_sent)
