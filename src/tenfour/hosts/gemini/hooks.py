"""Answers Gemini CLI's hooks, by translating its events into the shared ones and the replies back.

Its events have no call ids, do not say when a subagent makes a call, and do not give the approval mode. So a
call's end is matched to its start by the arguments, a subagent acts as its parent, and every session counts
as one that skips approvals. No hook runs when the user cancels a turn or allows a command. The transcript
shows the first, and the host's child processes the second.
"""

import itertools
import threading
import time
from contextlib import suppress

import psutil

from tenfour.errors import TenfourError
from tenfour.hosts.gemini.transcript import Transcript
from tenfour.hosts.hook_handler import PROBE, HookHandler
from tenfour.hosts.request_handler import Json, RelayReply
from tenfour.hosts.sessions.host_sessions import HostSession, SlotReport
from tenfour.hosts.sessions.turn_tracker import STOP
from tenfour.system import programs

MAIN = "main"
POLL_SECONDS = 0.25
_SUBAGENT_TOOL = "invoke_agent"
_NO_RESPONSE = "[no response text]"
_SHARED_NAMES = {
    "BeforeAgent": "UserPromptSubmit",
    "BeforeTool": "PreToolUse",
    "AfterTool": "PostToolUse",
    "AfterAgent": "Stop",
}


class GeminiHookHandler(HookHandler):
    """Keeps one session for a Gemini CLI process, whatever /clear and /resume do to its conversation."""

    def start(self) -> None:
        self._transcript = Transcript("")
        self._numbers = itertools.count()
        self._calls: list[Json] = []
        """The event that began each call which has not ended, oldest first."""
        self._settled_reply = ""
        self._asked_command = ""
        self._older_children: set[psutil.Process] = set()
        threading.Thread(target=self._watch, daemon=True).start()

    # Sessions

    def slot_of_event(self, event: Json) -> str:
        if MAIN not in self.manager.reports:
            pid = self.process.pid
            seat = str(programs.session_of(pid)) if programs.has_terminal(pid) else None
            self.manager.report(MAIN, SlotReport(event["session_id"], event["cwd"], seat=seat))
        self.update(MAIN, conversation=event["session_id"], folder=event["cwd"], guarded=True)
        if event.get("transcript_path", "") != self._transcript.path:
            self._transcript = Transcript(event.get("transcript_path", ""))
        self._read_transcript()
        return MAIN

    def slot_of_call(self, meta: Json) -> str:
        with self.lock:
            if MAIN not in self.manager.reports:  # Hooks are switched off.
                report = SlotReport(str(self.process.create_time()), self.process.cwd(), guarded=False)
                self.manager.report(MAIN, report)
            self.manager[MAIN].turns.end_asking()  # If the user was asked about this call, they allowed it.
        return MAIN

    def end(self, event: Json) -> None:
        if event.get("reason") != "clear":
            super().end(event)

    # Events

    def on_hook(self, event: Json) -> RelayReply:
        with self.lock:  # Calls run side by side, and their ends must be matched one at a time.
            reply = super().on_hook(event)
        output = reply.body.get("hookSpecificOutput", {})
        if reason := output.get("permissionDecisionReason"):
            del reply.body["hookSpecificOutput"]
            reply.body.update(decision="deny", reason=reason)
        elif context := output.get("additionalContext"):
            # Gemini CLI escapes each <, so a tag that was escaped in a peer's text would look like ours.
            output.update(
                hookEventName=event["hook_event_name"], additionalContext=context.replace("&lt;", "&amp;lt;")
            )
        return reply

    def _handle(self, slot: str, event: Json) -> RelayReply:
        name = event["hook_event_name"]
        if name == PROBE:
            return super()._handle(slot, event)
        event = event | {"hook_event_name": _SHARED_NAMES.get(name, name)}
        if name == "BeforeTool":
            return self._begin_call(event)
        if name == "AfterTool":
            return self._end_call(event)
        if name in ("BeforeAgent", "AfterAgent"):
            self._close_calls(self._calls)
        if name == "AfterAgent":  # It also runs after a model call has failed.
            said = event.get("prompt_response", "")
            has_failed = self._transcript.is_rewound or (said == _NO_RESPONSE and not self._has_new_reply)
            event["hook_event_name"] = "StopFailure" if has_failed else "Stop"
            event["last_assistant_message"] = "" if said == _NO_RESPONSE else said
        return super()._handle(slot, event)

    @property
    def _has_new_reply(self) -> bool:
        return self._transcript.reply_id != self._settled_reply

    def _settle(self, slot: str, session: HostSession, name: str) -> None:
        """Leave mail unconfirmed between the calls of one reply, since the model has not had it yet."""
        if self._has_new_reply or name not in ("PreToolUse", "PostToolUse"):
            self._settled_reply = self._transcript.reply_id
            super()._settle(slot, session, name)

    # Tool calls

    @property
    def _is_in_subagent(self) -> bool:
        return any(call["tool_name"] == _SUBAGENT_TOOL for call in self._calls)

    def reply_of_event(self, event: Json) -> str:
        return "" if self._is_in_subagent else self._transcript.reply_id

    def _begin_call(self, event: Json) -> RelayReply:
        reply_id = self._transcript.reply_id
        self._close_calls([call for call in self._calls if call["reply_id"] != reply_id])
        if self._is_in_subagent:  # The words of an interrupt are kept for its parent.
            turns = self.manager[MAIN].turns
            with self.manager.hub.read() as tx:
                is_interrupted = turns.is_interrupted(tx)
            if is_interrupted:
                return RelayReply({"decision": "deny", "reason": STOP})
        event |= {"tool_use_id": f"call{next(self._numbers)}", "reply_id": reply_id}
        reply = super()._handle(MAIN, _with_line_range(event))
        if not reply.body:
            self._calls.append(event)
        return reply

    def _end_call(self, event: Json) -> RelayReply:
        # The user or another hook may have changed the arguments since the call began.
        of_tool = [call for call in self._calls if call["tool_name"] == event["tool_name"]]
        same = [call for call in of_tool if call["tool_input"] == event["tool_input"]]
        call = next(iter(same or of_tool), None)
        if call is None:
            return RelayReply({})
        self._close_calls([call])
        if self._is_in_subagent:  # Mail that was added to this result would never reach the parent.
            return RelayReply({})
        return super()._handle(MAIN, event | {"tool_use_id": call["tool_use_id"]})

    def _close_calls(self, calls: list[Json]) -> None:
        """End these calls. One that was refused, or that threw an error, gets no hook at its end."""
        session = self.manager[MAIN]
        for call in list(calls):
            self._calls.remove(call)
            session.turns.end_call(call["tool_use_id"])
            if call["tool_name"] in self.host.watched_tools:
                session.after_tool(call["tool_use_id"])

    def on_notification(self, slot: str, event: Json) -> None:
        if event.get("notification_type") != "ToolPermission":
            return
        turns, details = self.manager[slot].turns, event.get("details") or {}
        self._asked_command = str(details.get("command") or "").strip()
        self._older_children = set(self.process.children())
        about = [call for call in self._calls if _is_about(details, call)] or self._calls[-1:]
        for call in about[:1]:
            turns.expect_permission_prompt(call["tool_name"], call["tool_input"], call["cwd"])
        turns.begin_asking(str(event.get("message") or ""))

    # What no hook reports

    def _watch(self) -> None:
        while True:
            time.sleep(POLL_SECONDS)
            with self.lock, suppress(TenfourError, psutil.Error):
                report = self.manager.reports.get(MAIN) if self._transcript.path else None
                if report and report.working:
                    self._read_transcript()
                    turns = self.manager[MAIN].turns
                    if turns.is_asking and self._has_command_started():
                        turns.end_asking()

    def _has_command_started(self) -> bool:
        started = set(self.process.children()) - self._older_children if self._asked_command else set()
        return any(self._asked_command in " ".join(child.cmdline()) for child in started)

    def _read_transcript(self) -> None:
        changes = self._transcript.read_on()
        self.update(MAIN, model=self._transcript.model or self.manager.reports[MAIN].model)
        if "compacted" in changes:
            self.manager[MAIN].forget_brief()
        if "cancelled" in changes:  # What the model had not answered is taken out of the conversation.
            self._close_calls(self._calls)
            super()._handle(MAIN, {"hook_event_name": "StopFailure"})


def _is_about(details: Json, call: Json) -> bool:
    """Say whether a permission prompt with these details is for the call."""
    given = call["tool_input"]
    if "file_path" in given:
        return str(details.get("filePath")).endswith(str(given["file_path"]))
    if "command" in given:
        return bool(details.get("command") == given["command"])
    return bool(call["tool_name"].endswith(str(details.get("toolName"))))


def _with_line_range(event: Json) -> Json:
    """Give a read's first and last lines as the offset and limit that the guard takes."""
    given = event["tool_input"]
    if event["tool_name"] != "read_file":
        return event
    first, last = given.get("start_line") or 1, given.get("end_line")
    return event | {"tool_input": given | {"offset": first, "limit": last and last - first + 1}}


HANDLER = GeminiHookHandler
