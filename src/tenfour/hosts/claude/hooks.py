"""Answers Claude Code's hooks, and wakes it through its inbox socket.

No hook tells that a permission prompt was answered. So while one is open, the status that Claude Code keeps
in its `sessions` folder is watched.
"""

import json
import os
import threading
import time
from collections import Counter, OrderedDict
from contextlib import suppress
from datetime import datetime

from tenfour.errors import TenfourError
from tenfour.hosts.hook_handler import HookHandler, skips_approvals
from tenfour.hosts.request_handler import Json, RelayReply
from tenfour.hosts.sessions.host_sessions import WAKE_PROMPT, SlotReport
from tenfour.system import programs
from tenfour.system.local_socket import send_to_socket

MAIN = "main"
REMEMBERED_CALLS = 1_000
POLL_SECONDS = 0.25
OPENING_POLLS = 40  # A prompt that has not opened by then was decided without the user.
_DIALOGS = ("permission_prompt", "elicitation_dialog", "elicitation_url_dialog")


class ClaudeHookHandler(HookHandler):
    """Keeps one session for a Claude Code process, whatever /clear and /resume do to its conversation."""

    def start(self) -> None:
        self._inbox = os.environ.get("CLAUDE_CODE_MESSAGING_SOCKET", "")
        self._callers: OrderedDict[str, tuple[str, str | None]] = OrderedDict()
        self._model_calls: Counter[str] = Counter()
        self._prompts: Counter[str] = Counter()

    def on_permission_request(self, slot: str) -> None:
        self._watch_prompt(slot, "")

    def on_notification(self, slot: str, event: Json) -> None:
        """Watch a dialog that no other hook has told of, such as the sandbox's or an MCP server's."""
        is_known = any(self.manager[each].turns.is_asking for each in self.manager.reports)
        if event.get("notification_type") in _DIALOGS and not is_known:
            self._watch_prompt(slot, str(event.get("message") or ""))

    def _watch_prompt(self, slot: str, question: str) -> None:
        turns = self.manager[slot].turns
        if self._status() is None:  # Then the prompt counts as open until its tool call ends.
            turns.begin_asking(question)
            return
        self._prompts[slot] += 1
        number = self._prompts[slot]

        def watch() -> None:
            polls = 0
            while self._prompts[slot] == number and (turns.is_asking or polls < OPENING_POLLS):
                with self.lock, suppress(TenfourError):
                    status = self._status()
                    if status == "waiting":
                        turns.begin_asking(question)
                        polls = OPENING_POLLS
                    elif status and polls >= OPENING_POLLS:
                        turns.end_asking()
                polls += 1
                time.sleep(POLL_SECONDS)

        threading.Thread(target=watch, daemon=True).start()

    def _status(self) -> str | None:
        """Return `busy`, `waiting` or `idle`, or None if Claude Code does not say."""
        record = self.host.settings_folder() / "sessions" / f"{self.process.pid}.json"
        with suppress(OSError, ValueError, LookupError, TypeError):
            return str(json.loads(record.read_bytes())["status"])
        return None

    def reply_of_event(self, event: Json) -> str:
        return str(self._model_calls[event.get("agent_id") or MAIN])

    def slot_of_event(self, event: Json) -> str:
        known = self.manager.reports.get(MAIN)
        if known is None:
            wakeable = bool(self._inbox) and os.environ.get("CLAUDE_CODE_SESSION_ATTENDED") != "0"
            pid = self.process.pid
            seat = str(programs.session_of(pid)) if wakeable and programs.has_terminal(pid) else None
            report = SlotReport(
                conversation=event["session_id"],
                folder=event["cwd"],
                wakeable=wakeable,
                seat=seat,
                skips_approvals=skips_approvals(event),
            )
            self.manager.report(MAIN, report)
        self.update(MAIN, conversation=event["session_id"], guarded=True)
        if model := event.get("model"):
            self.update(MAIN, model=str(model))
        return MAIN

    def end(self, event: Json) -> None:
        if event.get("reason") not in ("clear", "resume"):
            super().end(event)

    def on_hook(self, event: Json) -> RelayReply:
        if event.get("hook_event_name") in (
            "UserPromptSubmit",
            "PostToolBatch",
        ):  # A model call follows each.
            self._model_calls[event.get("agent_id") or MAIN] += 1
        # Only the hook before a call says where the shell is, and which subagent makes the call.
        if event.get("hook_event_name") == "PreToolUse" and event.get("tool_name", "").startswith(
            "mcp__tenfour"
        ):
            self._callers[event["tool_use_id"]] = event.get("agent_id") or MAIN, event["cwd"]
            if len(self._callers) > REMEMBERED_CALLS:
                self._callers.popitem(last=False)
        return super().on_hook(event)

    def slot_of_call(self, meta: Json) -> str:
        with self.lock:
            if MAIN not in self.manager.reports:  # Hooks are switched off.
                conversation = os.environ.get("CLAUDE_CODE_SESSION_ID") or str(self.process.create_time())
                self.manager.report(MAIN, SlotReport(conversation, self.process.cwd(), guarded=False))
        return self._caller(meta)[0]

    def folder_of_call(self, meta: Json) -> str | None:
        return self._caller(meta)[1]

    def _caller(self, meta: Json) -> tuple[str, str | None]:
        return self._callers.get(meta.get("claudecode/toolUseId", ""), (MAIN, None))

    def wake(self, slot: str) -> None:
        # With the time in it, because Claude Code drops a message that repeats the last.
        message = {"role": "user", "content": f"{WAKE_PROMPT} ({datetime.now():%H:%M:%S.%f})"}
        token = os.environ.get("CLAUDE_CODE_MESSAGING_TOKEN")
        lines: list[Json] = [{"type": "auth", "token": token}] if token else []
        lines.append({"type": "user", "message": message})
        try:
            send_to_socket(self._inbox, "".join(f"{json.dumps(line)}\n" for line in lines).encode())
        except OSError:
            self.cannot_wake(slot)


HANDLER = ClaudeHookHandler
