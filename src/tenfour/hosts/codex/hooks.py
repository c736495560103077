"""Answers Codex's hooks, and tracks its threads and which window shows each.

Codex's windows share an app server, which Codex calls its daemon. That keeps a thread loaded for a minute
after its window has quit or moved on, and would run a turn in it unattended. So a session is tied to its
window's process, and is woken only while its window is known.
"""

import mmap
import os
import queue
import socket
import threading
from collections.abc import Iterator
from contextlib import suppress
from typing import TYPE_CHECKING

import psutil

from tenfour.api.resolve_caller import name_in_environment
from tenfour.errors import TenfourError
from tenfour.hosts.codex import are_trusted
from tenfour.hosts.hook_handler import HookHandler, skips_approvals, tool_arguments
from tenfour.hosts.request_handler import Json, RelayReply
from tenfour.hosts.sessions.host_sessions import WAKE_PROMPT, SlotReport
from tenfour.hosts.sessions.turn_tracker import question_in
from tenfour.system import programs

if TYPE_CHECKING:
    from tenfour.hosts.codex.app_server_client import AppServerClient

OPEN_QUESTION = "request_user_input_async"  # The turn ends, and the next message is taken as the answer.
_NOT_WINDOWS = {
    "exec",
    "e",
    "review",
    "queue",
    "login",
    "app-server",
    "mcp-server",
    "--no-daemon",
    "-c",
    "--config",
}


def _is_shared_server(process: psutil.Process) -> bool:
    """Say whether the process is a shared app server that can be reached. On Windows, none can."""
    return hasattr(socket, "AF_UNIX") and "--managed-daemon" in process.cmdline()


def _windows_of(daemon: psutil.Process) -> Iterator[psutil.Process]:
    """Yield the terminal programs that use this app server, which does not list its clients."""

    def settings_of(process: psutil.Process) -> str | None:
        variables = process.environ()
        return variables.get("CODEX_HOME") or variables.get("HOME")

    for process in psutil.process_iter():
        with suppress(psutil.Error):
            if (
                process.name() == daemon.name()
                and _NOT_WINDOWS.isdisjoint(process.cmdline()[1:])
                and settings_of(process) == settings_of(daemon)
                # One that has a hook server of its own runs its own threads.
                and not os.path.exists(f"codex{process.pid}")
                and daemon not in process.parents()  # It runs helpers under its own name.
            ):
                yield process


def _likeliest_window(windows: list[psutil.Process], thread: SlotReport) -> psutil.Process:
    """Return the last window opened in the thread's folder before it began. A resumed one began first."""
    began = int(thread.conversation.replace("-", "")[:12], 16) / 1000  # The id is a version 7 UUID.
    return max(
        windows,
        key=lambda each: (each.cwd() == thread.folder, each.create_time() <= began, each.create_time()),
    )


class CodexHookHandler(HookHandler):
    """Keeps a session for each Codex window, from hook events and the app server's notifications."""

    def start(self) -> None:
        self._app_server: AppServerClient | None = None
        self._windows: dict[str, psutil.Process] = {}
        self._without_window: set[str] = set()
        """These slots took over one of several windows. Which one is known once its old thread unloads."""
        self._active: set[str] = set()
        self._asking: dict[str, str] = {}
        """This maps each slot to the question that its last turn left open."""
        self._notifications: queue.SimpleQueue[tuple[str, Json]] = queue.SimpleQueue()
        if _is_shared_server(self.process):
            from tenfour.hosts.codex import app_server_client  # Its WebSocket library takes megabytes.

            with suppress(OSError):
                self._app_server = app_server_client.AppServerClient(
                    lambda method, params: self._notifications.put((method, params))
                )
                threading.Thread(target=self._follow, daemon=True).start()

    def _follow(self) -> None:
        self._notifications.put(("", {}))
        while True:
            method, params = self._notifications.get()
            with self.lock, suppress(TenfourError, OSError, KeyError, psutil.Error):
                self._on_notification(method, params)

    def _on_notification(self, method: str, params: Json) -> None:
        assert self._app_server
        if not method:  # What was there first. Ids grow with time, and so do the windows' starts.
            for thread_id in sorted(self._app_server.call("thread/loaded/list")["data"], reverse=True):
                self._adopt(thread_id, is_new=False)
        elif method == "thread/started":
            self._adopt(params["thread"]["id"], is_new=True)
        elif method == "thread/closed":
            self.end({"session_id": params["threadId"]})
        elif method == "thread/status/changed":
            self._on_status(params["threadId"], params["status"]["type"])
            self._on_flags(params["threadId"], params["status"].get("activeFlags") or [])

    def _on_status(self, thread_id: str, status: str) -> None:
        was_active = thread_id in self._active
        if status == "active":
            self._active.add(thread_id)
        else:
            self._active.discard(thread_id)
        if status != "notLoaded":
            # A thread that turns idle without having worked has just been loaded, by /resume.
            slot = self._adopt(thread_id, is_new=status == "idle" and not was_active)
            if slot and (status == "systemError" or not self.delivers_by_hook()):  # No hook tells of these.
                self.update(slot, working=status == "active")

    def _on_flags(self, thread_id: str, flags: list[str]) -> None:
        """Follow whether the thread waits for the user. No hook tells that they have answered."""
        if not (slot := self._slot_of(thread_id)) or slot in self._asking:
            return
        turns = self.manager[slot].turns
        if "waitingOnApproval" in flags:
            turns.begin_asking("asks for approval")
        elif "waitingOnUserInput" in flags:
            turns.begin_asking()
        else:
            turns.end_asking()

    def on_permission_request(self, slot: str) -> None:
        if not self._app_server:  # Otherwise the thread's flags say whether the user is really asked.
            super().on_permission_request(slot)

    def end_turn(self, slot: str) -> None:
        # Not under the lock, for the same reason as a wake.
        report = self._manager and self._manager.reports.get(slot)
        if not (report and self._app_server):
            return
        with suppress(OSError, LookupError):  # The turn has ended, or else the hooks deny its tools.
            thread_id = report.conversation
            latest = self._app_server.call("thread/turns/list", threadId=thread_id, limit=1)["data"][0]
            self._app_server.call("turn/interrupt", threadId=thread_id, turnId=latest["id"])

    def _slot_of(self, thread_id: str) -> str | None:
        return next((slot for slot, r in self.manager.reports.items() if r.conversation == thread_id), None)

    def _adopt(self, thread_id: str, *, is_new: bool) -> str | None:
        """Return the thread's slot. Give it a free window or, if it is new, the one that it took over."""
        if (slot := self._slot_of(thread_id)) or not self._app_server:
            return slot
        thread = self._app_server.call("thread/read", threadId=thread_id)["thread"]
        if thread.get("threadSource") != "user" or thread.get("originator") != "codex-tui":
            return None
        report = SlotReport(
            conversation=thread_id,
            folder=thread["cwd"],
            model=thread.get("model") or "",
            working=thread["status"]["type"] == "active",
            can_end_turn=True,
        )
        free = [window for window in _windows_of(self.process) if window not in self._windows.values()]
        in_same_folder = [
            slot for slot in self._windows if self.manager.reports[slot].folder == report.folder
        ]
        if free:
            window = _likeliest_window(free, report)
            wanted = name_in_environment(window.environ()) or ""
            seat = str(programs.session_of(window.pid))
            slot = f"window{window.pid}"
            self.manager.report(slot, report._replace(seat=seat, wanted=wanted))
            self._watch(slot, window)
        elif is_new and len(in_same_folder) == 1:
            slot = in_same_folder[0]
            self.update(slot, conversation=thread_id, working=report.working)
        elif is_new and in_same_folder:
            for other in in_same_folder:  # First, since a wake may now go to a thread that no window shows.
                self.update(other, wakeable=False)
            slot = thread_id
            self.manager.report(slot, report._replace(wanted=""))
            self._without_window.add(slot)
        self._update_wakeable()
        return slot

    def _watch(self, slot: str, window: psutil.Process) -> None:
        """End the slot's session when its window exits."""

        def wait() -> None:
            window.wait()
            with self.lock, suppress(TenfourError):
                if self._windows.get(slot) == window:
                    del self._windows[slot]
                    self.manager.end(slot)

        self._windows[slot] = window
        threading.Thread(target=wait, daemon=True).start()

    def _update_wakeable(self) -> None:
        """Work out again which slots are guarded, and which can safely be woken."""
        reports = self.manager.reports
        unclear = {reports[slot].folder for slot in self._without_window}
        for slot in self._windows:
            trusted = self.delivers_by_hook() or self._trusts_hooks(reports[slot].folder)
            wakeable = trusted and reports[slot].folder not in unclear and slot not in self._asking
            self.update(slot, wakeable=wakeable, guarded=trusted)

    def _trusts_hooks(self, folder: str) -> bool:
        """Ask whether our hooks will run. Without them, nothing would report an open question."""
        with suppress(OSError, KeyError):
            return bool(self._app_server and are_trusted(self._app_server.call("hooks/list", cwds=[folder])))
        return False

    def reply_of_event(self, event: Json) -> str:
        """Return where in the transcript the last result before the latest call is.

        No hook tells of a model call. But Codex records all the calls of a reply first, then their results.
        """
        path = event.get("transcript_path") or ""
        if (event.get("agent_id") or event["session_id"]) not in path:  # It is not this conversation's own.
            return ""
        with (
            suppress(OSError, ValueError),
            open(path, "rb") as file,
            mmap.mmap(file.fileno(), 0, access=mmap.ACCESS_READ) as transcript,
        ):
            call = max(map(transcript.rfind, (b'"type":"function_call"', b'"type":"custom_tool_call"')))
            if call >= 0:
                return str(transcript.rfind(b'_call_output"', 0, call))
        return ""

    def slot_of_event(self, event: Json) -> str:
        thread_id = event["session_id"]
        slot = None
        with suppress(OSError, psutil.Error):
            slot = self._adopt(thread_id, is_new=event.get("hook_event_name") == "SessionStart")
        if slot is None:  # It has no window that could be found, as under `codex exec`.
            report = SlotReport(
                conversation=thread_id,
                folder=event["cwd"],
                model=event.get("model", ""),
                guarded="hook_event_name" in event,  # A tool call comes first only if hooks do not run.
                skips_approvals=skips_approvals(event),
            )
            slot = thread_id
            self.manager.report(slot, report)
        return slot

    def end(self, event: Json) -> None:
        if slot := self._slot_of(event["session_id"]):
            reports = self.manager.reports
            self.manager.end(slot)
            self._without_window.discard(slot)
            successors = [
                other for other in self._without_window if reports[other].folder == reports[slot].folder
            ]
            if (window := self._windows.pop(slot, None)) and successors:
                successor = min(successors)
                self._without_window.remove(successor)
                self._watch(successor, window)
            self._update_wakeable()

    def on_hook(self, event: Json) -> RelayReply:
        is_first = not self.delivers_by_hook()
        reply = super().on_hook(event)
        if is_first:
            with self.lock, suppress(TenfourError):
                self._update_wakeable()
        is_question = event.get("tool_name", "").endswith(OPEN_QUESTION)
        if is_question or (self._asking and event.get("hook_event_name") == "UserPromptSubmit"):
            with self.lock, suppress(TenfourError):
                if slot := self._slot_of(event["session_id"]):
                    if is_question:
                        self._asking[slot] = question_in(tool_arguments(event))
                    else:
                        self._asking.pop(slot, None)
                    self._update_wakeable()
        if self._asking and event.get("hook_event_name") == "Stop":
            with self.lock, suppress(TenfourError):
                if (slot := self._slot_of(event["session_id"])) and slot in self._asking:
                    self.manager[slot].turns.begin_asking(self._asking[slot])
        return reply

    def slot_of_call(self, meta: Json) -> str:
        thread_id = str(meta.get("threadId"))
        with self.lock:
            return self._slot_of(thread_id) or self.slot_of_event(
                {"session_id": thread_id, "cwd": meta["tenfour/cwd"]}
            )

    def wake(self, slot: str) -> None:
        # Not under the lock: whoever holds it may be waiting for this waker to stop.
        window, thread_id = (
            self._windows.get(slot),
            self._manager and self._manager.reports[slot].conversation,
        )
        try:
            if (
                self._app_server
                and window
                and window.is_running()
                and window.status() != psutil.STATUS_ZOMBIE
            ):
                self._app_server.call(
                    "turn/start", threadId=thread_id, input=[{"type": "text", "text": WAKE_PROMPT}]
                )
        except (OSError, psutil.Error):
            self.cannot_wake(slot)


HANDLER = CodexHookHandler
