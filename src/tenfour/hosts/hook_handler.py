"""Answers the hook events of a host whose hooks are commands, in the format of Claude Code and Codex.

Events open and end sessions, add mail to the model's context, and run the guards around the host's tools.
They also tell what the session does, and when it waits for the user.
"""

import threading
from collections import defaultdict
from contextlib import suppress
from typing import Any

import psutil

from tenfour.errors import TenfourError
from tenfour.hosts.host_spec import Host
from tenfour.hosts.request_handler import Json, RelayReply, RequestHandler
from tenfour.hosts.sessions.host_sessions import Handover, HostSession, SlotReport
from tenfour.system import logs

PROBE = "TenfourProbe"

_TURN_ENDS = ("Stop", "StopFailure", "Interrupt", "SubagentStop")
_AFTER_TOOLS = ("PostToolUse", "PostToolBatch")
# In these modes, a command that the user has not allowed is put to them, or refused.
_ASKING_MODES = ("default", "plan", "acceptEdits", "dontAsk")


def skips_approvals(event: Json) -> bool:
    """Say whether the session acts without asking the user. A missing or unknown mode counts as that."""
    return event.get("permission_mode") not in _ASKING_MODES


def tool_arguments(event: Json) -> Json:
    """Return the arguments of the event's call. A host may pass on a model's text that is no object."""
    given = event.get("tool_input")
    return given if isinstance(given, dict) else {"input": given}


class HookHandler(RequestHandler):
    """Answers hook events. A subclass says which slot an event belongs to, and how to wake a slot."""

    def __init__(self, host: Host, process: psutil.Process) -> None:
        super().__init__(host, f"{host.name}{process.pid}", process.pid)
        self.process = process
        self._is_borrowed = not host.is_parent(process.pid)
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

    def on_permission_request(self, slot: str) -> None:
        """Show the slot as waiting for the user. A host that can tell when it really waits does better."""
        self.manager[slot].turns.begin_asking()

    def on_notification(self, slot: str, event: Json) -> None:
        """Take note of what the host shows the user by itself."""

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
        if report and report._replace(**changes) != report:
            self.manager.report(slot, report._replace(**changes))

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
        elif name == "PermissionRequest":  # The reply must stay empty, since only the user decides.
            session.turns.expect_permission_prompt(event["tool_name"], tool_arguments(event), event["cwd"])
            self.on_permission_request(slot)
        elif name == "Notification":
            self.on_notification(slot, event)
        else:
            return self._follow_turn(slot, session, event)
        return RelayReply({})

    def _follow_turn(self, slot: str, session: HostSession, event: Json) -> RelayReply:
        """Answer an event that begins a turn, moves it on or ends it."""
        name = event["hook_event_name"]
        self._settle(slot, session, name)
        if name in _TURN_ENDS:
            session.turns.recorder.reply(event.get("last_assistant_message") or "")
        if name == "SubagentStop":
            self.manager.end(slot)
        elif name not in _AFTER_TOOLS:  # Codex may report a tool's end after the turn's.
            self.update(slot, working=name not in _TURN_ENDS)
        if name == "PreToolUse":
            return self._before_tool(slot, session, event)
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
            session.turns.end_call(call["tool_use_id"])
            if call["tool_name"] in self.host.watched_tools:
                session.after_tool(call["tool_use_id"])
        if not self.manager.reports[slot].working:
            return RelayReply({})
        is_subagent = bool(self.manager.reports[slot].parent)
        if event["hook_event_name"] == "PostToolBatch" and not is_subagent and session.turns.must_stop():
            self.update(slot, working=False)  # No hook follows.
            return RelayReply(
                {"continue": False, "stopReason": "You stopped this turn with `tenfour interrupt`."}
            )
        return self._add_context(slot, event["hook_event_name"], session, session.collect())

    def _before_tool(self, slot: str, session: HostSession, event: Json) -> RelayReply:
        """Deny a call if the user has interrupted the turn, or if the guard objects."""
        call_id, tool, arguments = event["tool_use_id"], event["tool_name"], tool_arguments(event)
        reply = self.reply_of_event(event)
        handover = session.begin_tool(call_id, tool, arguments, event["cwd"], reply=reply)
        reason = handover.text or session.before_tool(call_id, tool, arguments, event["cwd"], reply=reply)
        if not reason:
            return RelayReply({})
        denial = {
            "hookEventName": "PreToolUse",
            "permissionDecision": "deny",
            "permissionDecisionReason": reason,
        }
        return self._hand_over(slot, session, handover, denial)

    def _add_context(self, slot: str, name: str, session: HostSession, handover: Handover) -> RelayReply:
        if not handover.text:
            return RelayReply({})
        output = {"hookEventName": name, "additionalContext": handover.text}
        return self._hand_over(slot, session, handover, output)

    def _hand_over(self, slot: str, session: HostSession, handover: Handover, output: Json) -> RelayReply:
        def on_sent(taken: bool) -> None:
            if handover.mark and not taken:
                session.settle([], only=handover.mark)

        if handover.mark:
            self._in_context[slot][handover.mark] = output["hookEventName"]
        return RelayReply({"hookSpecificOutput": output}, on_sent)
