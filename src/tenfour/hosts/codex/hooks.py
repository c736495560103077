"""Codex's threads, and which window shows each.

Its daemon keeps a thread loaded for a minute after its window has quit or moved on, and would run a turn
in it with nobody watching. So a session is tied to its window's process, and woken only while that is sure.
"""

import queue
import threading
from contextlib import suppress
from dataclasses import replace

import psutil

from tenfour.api.identify import name_in_environment
from tenfour.errors import TenfourError
from tenfour.hosts.codex import app_server, are_trusted
from tenfour.hosts.hook_handler import HookHandler, skips_approvals
from tenfour.hosts.host_session import WAKE_PROMPT
from tenfour.hosts.request_handler import Json, RelayReply
from tenfour.hosts.session_manager import SlotReport
from tenfour.system import programs

OPEN_QUESTION = "request_user_input_async"  # The turn ends, and the next message is taken as the answer.


def _likeliest(windows: list[psutil.Process], thread: SlotReport) -> psutil.Process:
    """The last that was opened in the thread's folder before it began. A resumed one began before all."""
    began = int(thread.conversation.replace("-", "")[:12], 16) / 1000  # The id is a version 7 UUID.
    return max(
        windows,
        key=lambda each: (each.cwd() == thread.folder, each.create_time() <= began, each.create_time()),
    )


class CodexHookHandler(HookHandler):
    def start(self) -> None:
        self._daemon: app_server.AppServerClient | None = None
        self._windows: dict[str, psutil.Process] = {}
        self._adrift: set[str] = set()
        """Slots whose thread replaced one of several windows'. Which one shows when the old one unloads."""
        self._active: set[str] = set()
        self._asking: set[str] = set()
        self._news: queue.SimpleQueue[tuple[str, Json]] = queue.SimpleQueue()
        if app_server.is_daemon(self.process):
            with suppress(OSError):
                self._daemon = app_server.AppServerClient(
                    lambda method, params: self._news.put((method, params))
                )
                threading.Thread(target=self._follow, daemon=True).start()

    def _follow(self) -> None:
        self._news.put(("", {}))
        while True:
            method, params = self._news.get()
            with self.lock, suppress(TenfourError, OSError, KeyError, psutil.Error):
                self._on_news(method, params)

    def _on_news(self, method: str, params: Json) -> None:
        assert self._daemon
        if not method:  # What was there first. Ids grow with time, and so do the windows' starts.
            for thread_id in sorted(self._daemon.call("thread/loaded/list")["data"], reverse=True):
                self._adopt(thread_id, is_new=False)
        elif method == "thread/started":
            self._adopt(params["thread"]["id"], is_new=True)
        elif method == "thread/closed":
            self.end({"session_id": params["threadId"]})
        elif method == "thread/status/changed":
            self._on_status(params["threadId"], params["status"]["type"])

    def _on_status(self, thread_id: str, status: str) -> None:
        was_active = thread_id in self._active
        (self._active.add if status == "active" else self._active.discard)(thread_id)
        if status != "notLoaded":
            # A thread that turns idle without having worked has just been loaded, by /resume.
            slot = self._adopt(thread_id, is_new=status == "idle" and not was_active)
            if slot and (status == "systemError" or not self.delivers_by_hook()):  # No hook tells of these.
                self.update(slot, working=status == "active")

    def _slot_of(self, thread_id: str) -> str | None:
        return next((slot for slot, r in self.manager.reports.items() if r.conversation == thread_id), None)

    def _adopt(self, thread_id: str, *, is_new: bool) -> str | None:
        """Give a person's thread a window that has none; or, if it is new, the one that it took over."""
        if (slot := self._slot_of(thread_id)) or not self._daemon:
            return slot
        thread = self._daemon.call("thread/read", threadId=thread_id)["thread"]
        if thread.get("threadSource") != "user" or thread.get("originator") != "codex-tui":
            return None
        report = SlotReport(
            thread_id, thread["cwd"], thread.get("model") or "", thread["status"]["type"] == "active"
        )
        free = [window for window in app_server.windows(self.process) if window not in self._windows.values()]
        beside = [slot for slot in self._windows if self.manager.reports[slot].folder == report.folder]
        if free:
            window = _likeliest(free, report)
            wanted = name_in_environment(window.environ()) or ""
            seat = str(programs.session_of(window.pid))
            self.manager.report(slot := f"window{window.pid}", replace(report, seat=seat, wanted=wanted))
            self._watch(slot, window)
        elif is_new and len(beside) == 1:
            self.update(slot := beside[0], conversation=thread_id, working=report.working)
        elif is_new and beside:
            for other in beside:  # First, since a wake may now go to a thread that no window shows.
                self.update(other, wakeable=False)
            self.manager.report(slot := thread_id, replace(report, wanted=""))
            self._adrift.add(slot)
        self._review()
        return slot

    def _watch(self, slot: str, window: psutil.Process) -> None:
        def wait() -> None:
            window.wait()
            with self.lock, suppress(TenfourError):
                if self._windows.get(slot) == window:
                    del self._windows[slot]
                    self.manager.end(slot)

        self._windows[slot] = window
        threading.Thread(target=wait, daemon=True).start()

    def _review(self) -> None:
        reports = self.manager.reports
        unclear = {reports[slot].folder for slot in self._adrift}
        for slot in self._windows:
            trusted = self.delivers_by_hook() or self._trusts_hooks(reports[slot].folder)
            wakeable = trusted and reports[slot].folder not in unclear and slot not in self._asking
            self.update(slot, wakeable=wakeable, guarded=trusted)

    def _trusts_hooks(self, folder: str) -> bool:
        """Without hooks, nothing would tell of a question that is open."""
        with suppress(OSError, KeyError):
            return bool(self._daemon and are_trusted(self._daemon.call("hooks/list", cwds=[folder])))
        return False

    def place(self, event: Json) -> str:
        thread_id = event["session_id"]
        slot = None
        with suppress(OSError, psutil.Error):
            slot = self._adopt(thread_id, is_new=event.get("hook_event_name") == "SessionStart")
        if slot is None:  # It has no window that could be found, as under `codex exec`.
            report = SlotReport(
                thread_id,
                event["cwd"],
                event.get("model", ""),
                guarded="hook_event_name" in event,  # A tool call comes first only if hooks do not run.
                skips_approvals=skips_approvals(event),
            )
            self.manager.report(slot := thread_id, report)
        return slot

    def end(self, event: Json) -> None:
        if slot := self._slot_of(event["session_id"]):
            reports = self.manager.reports
            self.manager.end(slot)
            self._adrift.discard(slot)
            heirs = [other for other in self._adrift if reports[other].folder == reports[slot].folder]
            if (window := self._windows.pop(slot, None)) and heirs:
                self._adrift.remove(heir := min(heirs))
                self._watch(heir, window)
            self._review()

    def on_hook(self, event: Json) -> RelayReply:
        is_first = not self.delivers_by_hook()
        reply = super().on_hook(event)
        if is_first:
            with self.lock, suppress(TenfourError):
                self._review()
        is_question = event.get("tool_name", "").endswith(OPEN_QUESTION)
        if is_question or (self._asking and event.get("hook_event_name") == "UserPromptSubmit"):
            with self.lock, suppress(TenfourError):
                if slot := self._slot_of(event["session_id"]):
                    (self._asking.add if is_question else self._asking.discard)(slot)
                    self._review()
        return reply

    def slot_of_call(self, meta: Json) -> str:
        thread_id = str(meta.get("threadId"))
        with self.lock:
            return self._slot_of(thread_id) or self.place(
                {"session_id": thread_id, "cwd": meta["tenfour/cwd"]}
            )

    def wake(self, slot: str) -> None:
        # Not under the lock: whoever holds it may be waiting for this waker to stop.
        window, thread_id = (
            self._windows.get(slot),
            self._manager and self._manager.reports[slot].conversation,
        )
        try:
            if self._daemon and window and window.is_running() and window.status() != psutil.STATUS_ZOMBIE:
                self._daemon.call(
                    "turn/start", threadId=thread_id, input=[{"type": "text", "text": WAKE_PROMPT}]
                )
        except (OSError, psutil.Error):
            self.cannot_wake(slot)
