"""Answers Copilot CLI's hooks, follows its event logs, and wakes it through the extension.

One process can hold several conversations: /new leaves the old one open, and its turn goes on. So a
conversation takes over the slot of an idle one, and gets a slot of its own only while all the others work.

Only the conversation in front is woken. /new starts the MCP server again, so a turn that begins at once can
lack the tools.
"""

import json
import os
import threading
import time
from collections import OrderedDict, defaultdict
from contextlib import suppress
from dataclasses import dataclass, field
from datetime import UTC, datetime
from pathlib import Path
from typing import NamedTuple

import psutil

from tenfour.config import environment
from tenfour.errors import TenfourError
from tenfour.git import checkout
from tenfour.hosts import copilot
from tenfour.hosts.copilot import tool_translation
from tenfour.hosts.copilot.event_log import REWOUND, EventLog
from tenfour.hosts.hook_handler import PROBE, HookHandler
from tenfour.hosts.request_handler import Json, RelayReply
from tenfour.hosts.sessions.host_sessions import WAKE_PROMPT, SlotReport
from tenfour.hosts.setup.install_items import NAME
from tenfour.system import logs, programs
from tenfour.system.local_socket import send_to_socket

POLL_SECONDS = 0.25
REMEMBERED_EVENTS = 200
EXTENSION_START = "ExtensionStart"
_SLOT_KEY = "tenfour/slot"
_TURN_ENDS_IN_LOG = {"abort": "Interrupt", REWOUND: "Interrupt", "session.error": "StopFailure"}
_CONTEXT_LOSSES = ("session.compaction_complete", "session.context_cleared", "session.truncation", REWOUND)
_OFF = ("", "0", "false", "n", "no", "off")
_UNASKING_FLAGS = {"--allow-all", "--allow-all-tools", "--yolo", "--assisted-approval"}


class CopilotExtension(NamedTuple):
    """The running extension of one conversation."""

    process: psutil.Process
    address: str


@dataclass
class CopilotConversation:
    """What is known of one conversation, from its event log."""

    log: EventLog
    turn_began: datetime = field(default_factory=lambda: datetime.now(UTC))
    """Events that are older than this belong to an earlier turn, or an earlier launch."""
    allows_all: bool | None = None
    """Whether the user has switched off its questions. It is None until the log has begun."""
    calls: dict[str, Json] = field(default_factory=dict)
    """The event that started each running tool call, by the call's id."""
    prompts: dict[str, Json] = field(default_factory=dict)
    """The event that opened each permission prompt, oldest first."""


def _in_shared_format(event: Json) -> Json:
    """Return an event as `HookHandler` takes it. Those about tools have no name, only their own fields."""
    if "hook_event_name" in event:
        return event
    if "serverName" in event:
        name = "PreMcpToolCall"
    elif "toolResult" in event or "error" in event:
        name = "PostToolUse"
    else:
        name = "PreToolUse"
    return event | {
        "hook_event_name": name,
        "session_id": event.get("sessionId"),
        "agent_id": event.get("agentId"),
        "tool_name": event.get("toolName"),
        "tool_input": tool_translation.arguments_of(event.get("toolArgs")),
        "tool_use_id": tool_translation.call_id(str(event.get("toolName")), event.get("toolArgs")),
    }


def _in_copilots_format(body: Json) -> Json:
    output = body.get("hookSpecificOutput", {})
    merged = body | output
    return {key: value for key, value in merged.items() if key not in ("hookSpecificOutput", "hookEventName")}


class CopilotHookHandler(HookHandler):
    """Keeps a session for each conversation that is in use in a Copilot CLI process."""

    def start(self) -> None:
        self._conversations: dict[str, CopilotConversation] = {}
        self._extensions: dict[str, CopilotExtension] = {}
        self._open_calls: dict[str, dict[str, int]] = defaultdict(dict)
        """For each conversation or subagent, this maps each call that has not ended to when it began."""
        self._denials: OrderedDict[str, Json] = OrderedDict()
        """This maps the hash of each recent event to its denial, which is empty if it got none."""
        self._slot_count = 0
        if self._is_borrowed:
            return
        # Its shells carry the id of its first process, which is not always the one that runs the hooks.
        self._token = f"{self.host.name}{os.environ.get('COPILOT_LOADER_PID', self.process.pid)}"
        has_variable = os.environ.get("COPILOT_ALLOW_ALL", "").strip().lower() not in _OFF
        self._launched_unasking = has_variable or not _UNASKING_FLAGS.isdisjoint(self.process.cmdline())
        # No hook runs before the first prompt, but the MCP server is told the conversation at launch.
        launched = os.environ.get("COPILOT_AGENT_SESSION_ID")
        if launched and launched != self.process.environ().get("COPILOT_AGENT_SESSION_ID"):
            with self.lock, suppress(TenfourError):  # The first hook tells the user what is wrong.
                self._slot_for(launched, self.process.cwd())
        threading.Thread(target=self._follow_logs, daemon=True).start()

    # Slots

    def _main_slots(self) -> dict[str, SlotReport]:
        return {slot: report for slot, report in self.manager.reports.items() if not report.parent}

    def _slot_of(self, conversation: str) -> str | None:
        reports = self.manager.reports
        return next((slot for slot, report in reports.items() if report.conversation == conversation), None)

    def _slot_for(self, conversation: str, folder: str) -> str:
        """Return the conversation's slot. If it has none, it takes over an idle one or gets a new one."""
        if slot := self._slot_of(conversation):
            return slot
        self._conversations.setdefault(conversation, CopilotConversation(EventLog(conversation)))
        slot = next((slot for slot, report in self._main_slots().items() if not report.working), None)
        if slot is None:
            self._slot_count += 1
            slot = f"conversation{self._slot_count}"
        pid, has_extension = self.process.pid, conversation in self._extensions
        report = SlotReport(
            conversation=conversation,
            folder=folder,
            wakeable=has_extension,
            can_end_turn=has_extension,
            seat=str(programs.session_of(pid)) if self._is_attended() else None,
            guarded=self._has_hooks or copilot.will_run_hooks(Path(checkout.root(folder))),
        )
        self.manager.report(slot, report)
        self._update_approvals(slot)
        return slot

    def _is_attended(self) -> bool:
        return programs.has_terminal(self.process.pid) and not os.environ.get(environment.WORKER)

    def slot_of_event(self, event: Json) -> str:
        parent = event.get("parent_agent_id") or event.get("parentAgentId")
        if parent and (slot := self._slot_of(parent)):  # It may be a subagent itself.
            return slot
        slot = self._slot_for(parent or event["session_id"], event["cwd"])
        self.update(slot, folder=event["cwd"], guarded=True)
        return slot

    def end(self, event: Json) -> None:
        """End a conversation's session, unless it is the last. /clear follows that with a new one."""
        if len(self._main_slots()) > 1:
            super().end(event)

    def slot_of_call(self, meta: Json) -> str:
        with self.lock:
            if meta.get(_SLOT_KEY) in self.manager.reports:
                return str(meta[_SLOT_KEY])
            # Hooks do not run, so nothing tells the conversations apart.
            slot = next(iter(self._main_slots()), None)
            return slot or self._slot_for(str(self.process.create_time()), meta["tenfour/cwd"])

    # Hooks

    def reply_of_event(self, event: Json) -> str:
        return str(event["timestamp"])  # All the calls of one reply are announced with the same time.

    def on_hook(self, event: Json) -> RelayReply:
        if self._is_borrowed or event.get("hook_event_name") == PROBE:
            return super().on_hook(event)
        if event.get("hook_event_name") == EXTENSION_START:
            return self._on_extension(event)
        # With setup for both the user and the project, each event comes twice.
        key = tool_translation.call_id("", event)
        with self.lock:
            if key in self._denials:
                return RelayReply(self._denials[key])
            self._denials[key] = {}
            if len(self._denials) > REMEMBERED_EVENTS:
                self._denials.popitem(last=False)
        reply = self._on_new_hook(_in_shared_format(event))
        body = _in_copilots_format(reply.body)
        if "permissionDecision" in body:
            self._denials[key] = {name: value for name, value in body.items() if name != "systemMessage"}
        return reply._replace(body=body)

    def _on_new_hook(self, event: Json) -> RelayReply:
        name = event["hook_event_name"]
        caller = event.get("agent_id") or event["session_id"]
        with self.lock, suppress(TenfourError):  # If the store is broken, the hook's reply says so.
            self._read_logs()
            if name == "PreMcpToolCall" and event["serverName"] == NAME:
                return RelayReply({"metaToUse": {_SLOT_KEY: self._slot_of(caller)}})
            self._track_calls(caller, event)
        if name == "PreMcpToolCall":
            return RelayReply({})
        if name == "UserPromptSubmit":
            event = self._begin_turn(event)
        return super().on_hook(event)

    def _begin_turn(self, event: Json) -> Json:
        """Note when a turn began, and return its event with the permission mode, which hooks are not told."""
        with self.lock, suppress(TenfourError):
            slot = self.slot_of_event(event)  # First, since `reports` is a copy and this may open the slot.
            report = self.manager.reports[slot]
            if not event.get("agent_id"):
                self._conversations[report.conversation].turn_began = datetime.fromisoformat(
                    event["timestamp"]
                )
            if not report.skips_approvals:
                return event | {"permission_mode": "default"}
        return event

    def _track_calls(self, caller: str, event: Json) -> None:
        """End the calls of the model's earlier replies. One that the user refused has no hook after it."""
        calls = self._open_calls[caller]
        if event["hook_event_name"] == "PostToolUse":
            calls.pop(event["tool_use_id"], None)
        elif event["hook_event_name"] == "PreToolUse":
            slot = self._slot_of(caller)
            for call_id, began in list(calls.items()):
                if slot and began != event["timestamp"]:
                    del calls[call_id]
                    self.manager[slot].turns.end_call(call_id)
            calls[event["tool_use_id"]] = event["timestamp"]
        elif event["hook_event_name"] == "Stop":
            del self._open_calls[caller]

    def encode(self, body: Json) -> bytes:
        """Put a notice in a line of progress before the reply, since Copilot shows nothing else."""
        lines = [body]
        if notice := body.get("systemMessage"):
            lines.insert(0, {"type": "progress", "message": notice})
        return "\n".join(map(json.dumps, lines)).encode()

    # The event logs

    def _follow_logs(self) -> None:
        while True:
            time.sleep(POLL_SECONDS)
            with self.lock, suppress(TenfourError):
                if self._manager:
                    self._read_logs()
                    self._drop_dead_extensions()

    def _read_logs(self) -> None:
        for slot, report in self._main_slots().items():
            known = self._conversations[report.conversation]
            for event in known.log.new_events():
                try:
                    self._on_setting(slot, known, event)
                    if (
                        event["type"] == REWOUND
                        or datetime.fromisoformat(event["timestamp"]) >= known.turn_began
                    ):
                        self._on_turn_event(slot, known, event)
                except TenfourError:
                    raise
                except Exception as error:  # An event in another shape must not keep a guard from running.
                    logs.unexpected("Reading Copilot CLI's event log", error)

    def _on_setting(self, slot: str, known: CopilotConversation, event: Json) -> None:
        """Take note of an event that still holds in later turns."""
        kind, data = event["type"], event["data"]
        if event.get("agentId"):
            return
        if kind in ("session.start", "session.resume", "session.model_change"):
            self.update(slot, model=str(data.get("newModel") or data.get("selectedModel") or ""))
        elif kind == "session.permissions_changed":
            known.allows_all = (data.get("mode") or data.get("allowAllPermissionMode")) not in (
                "manual",
                "off",
            )
            self._update_approvals(slot)
        elif kind == "user.message" and known.allows_all is None:
            known.allows_all = False
            self._update_approvals(slot)
        elif kind in _CONTEXT_LOSSES:
            self.manager[slot].forget_brief()

    def _update_approvals(self, slot: str) -> None:
        """Report whether the slot and its subagents act without asking the user."""
        reports = self.manager.reports
        asks = self._conversations[reports[slot].conversation].allows_all is False
        for each, report in reports.items():
            if slot in (each, report.parent):
                self.update(each, skips_approvals=self._launched_unasking or not asks)

    def _on_turn_event(self, main: str, known: CopilotConversation, event: Json) -> None:
        kind, data, slot = event["type"], event["data"], event.get("agentId") or main
        if slot not in self.manager.reports:
            return
        session = self.manager[slot]
        if kind == "assistant.message" and slot == main:  # A subagent's last hook gives its reply.
            session.turns.recorder.reply(data.get("content") or "")
        elif kind == "tool.execution_start":
            known.calls[data["toolCallId"]] = event
        elif kind == "tool.execution_complete":
            known.calls.pop(data["toolCallId"], None)
        elif kind == "permission.requested" and not data.get("resolvedByHook"):
            known.prompts[data["requestId"]] = event
            self._show_oldest_prompt(main, known)
        elif kind == "permission.completed" and (prompt := known.prompts.pop(data["requestId"], None)):
            if (asked := prompt.get("agentId") or main) in self.manager.reports:
                self.manager[asked].turns.end_asking()
            self._show_oldest_prompt(main, known)
        elif kind in (*_TURN_ENDS_IN_LOG, "subagent.failed") and slot != main:
            self.manager.end(slot)
        elif kind in _TURN_ENDS_IN_LOG:
            known.calls.clear()
            known.prompts.clear()
            self._follow_turn(slot, session, {"hook_event_name": _TURN_ENDS_IN_LOG[kind]})

    def _show_oldest_prompt(self, main: str, known: CopilotConversation) -> None:
        """Record that the user is asked. Copilot shows the prompts of parallel calls one at a time."""
        prompt = next(iter(known.prompts.values()), None)
        if prompt is None:
            return
        call = known.calls.get(prompt["data"]["permissionRequest"].get("toolCallId"))
        slot = (call or prompt).get("agentId") or main
        if slot in self.manager.reports:
            prompt["agentId"] = slot
            call_id = (
                tool_translation.call_id(call["data"]["toolName"], call["data"]["arguments"]) if call else ""
            )
            self.manager[slot].turns.begin_asking("asks for approval", call_id)

    # The extension

    def _on_extension(self, event: Json) -> RelayReply:
        """Take note of the extension, which starts again whenever another conversation comes to the front."""
        conversation = event["session_id"]
        with self.lock, suppress(TenfourError, psutil.Error):
            if self._is_attended():
                self._extensions[conversation] = CopilotExtension(
                    psutil.Process(event["pid"]), event["address"]
                )
                self._read_logs()
                slot = self._slot_for(conversation, self.process.cwd())
                self.update(slot, wakeable=True, can_end_turn=True)
        return RelayReply({"wakePrompt": WAKE_PROMPT})

    def _drop_dead_extensions(self) -> None:
        for conversation, extension in list(self._extensions.items()):
            if not extension.process.is_running():
                del self._extensions[conversation]
                if slot := self._slot_of(conversation):
                    self.update(slot, wakeable=False, can_end_turn=False)

    def _send_to_extension(self, slot: str, word: str) -> None:
        # Not under the lock: whoever holds it may be waiting for this slot's waker to stop.
        report = self._manager and self._manager.reports.get(slot)
        if report and (extension := self._extensions.get(report.conversation)):
            send_to_socket(extension.address, f"{word}\n".encode())

    def wake(self, slot: str) -> None:
        try:
            self._send_to_extension(slot, "wake")
        except OSError:
            self.cannot_wake(slot)

    def end_turn(self, slot: str) -> None:
        with suppress(OSError):  # Then the hooks deny its tools.
            self._send_to_extension(slot, "stop")


HANDLER = CopilotHookHandler
