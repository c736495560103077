"""Hermes's hooks, tools and slash commands. Whatever goes wrong in Tenfour, the turn goes on."""

import json
from collections.abc import Callable
from contextlib import suppress
from contextvars import ContextVar
from dataclasses import dataclass, field
from typing import Any

from . import internals
from .child import Failure
from .internals import Window
from .windows import WAKE, Windows

OWNERS_PLATFORMS = ("cli", "tui", "desktop", "acp")  # Anything else may carry other people's words.
SHELL_TOOLS = ("terminal", "execute_code")
NO_SESSION = "This conversation has no Tenfour session."

_commanding_chat: ContextVar[str | None] = ContextVar("tenfour_chat", default=None)


@dataclass
class Turn:
    id: str
    unseen: set[str] = field(default_factory=set)
    """The marks of the envelopes that were handed to Hermes since the model last replied."""
    seen: list[str] = field(default_factory=list)


class Hooks:
    def __init__(self, windows: Windows, tool_names: set[str]) -> None:
        self._windows = windows
        self._tool_names = tool_names
        self._turns: dict[str, Turn] = {}
        self._history_lengths: dict[str, int] = {}
        self._compacted: set[str] = set()

    def register(self, ctx: Any) -> None:
        for hook in (
            *(self.pre_llm_call, self.pre_api_request, self.post_api_request),
            *(self.on_session_end, self.on_session_finalize, self.pre_gateway_dispatch),
        ):
            ctx.register_hook(hook.__name__, hook)
        for middleware in (self.tool_execution, self.llm_request):
            ctx.register_middleware(middleware.__name__, middleware)

    def _slot(self, session_id: str = "", task_id: str = "", **_: Any) -> str | None:
        # Compaction can be set to give a conversation a new id in mid-turn; its task id stays.
        ids = (session_id, task_id)
        return next(
            (slot for slot, window in self._windows.current().items() if window.conversation in ids), None
        )

    def _turn(self, turn_id: str) -> tuple[str, Turn] | tuple[None, None]:
        return next(
            ((slot, turn) for slot, turn in list(self._turns.items()) if turn.id == turn_id), (None, None)
        )

    def pre_llm_call(self, **event: Any) -> dict[str, str] | None:
        if event.get("platform") == "subagent" or internals.is_background_review():
            return None
        slot = self._slot(**event)
        if slot is None or slot in self._windows.from_hooks:
            slot = self._adopt(event)
        self._windows.reconsider(slot)
        turn = self._turns[slot] = Turn(event["turn_id"])
        self._note_history(slot, event)
        kind = "automatic" if _is_automatic(event.get("user_message")) else "typed"
        context = self._collect(slot, turn, turn=kind)
        return {"context": context} if context else None

    def _adopt(self, event: dict[str, Any]) -> str:
        conversation, platform = event["session_id"], event.get("platform") or "cli"
        chat = None if platform in OWNERS_PLATFORMS else internals.chat_of_turn() or platform
        slot: str = chat if chat and chat != platform else conversation
        wakeable = slot == chat and internals.takes_session_key(self._windows.ctx)
        folder, model = internals.default_folder(), event.get("model") or ""
        self._windows.from_hooks[slot] = Window(slot, conversation, folder, model, True, wakeable, chat=chat)
        return slot

    def _note_history(self, slot: str, event: dict[str, Any]) -> None:
        """Compaction fires no hook, but the history gets shorter."""
        length = len(event.get("conversation_history") or ())
        if length < self._history_lengths.get(slot, 0):
            self._compacted.add(slot)
        self._history_lengths[slot] = length

    def _collect(self, slot: str, current: Turn, /, **params: Any) -> str:
        with suppress(Failure):
            handover = self._windows.call("host.collect", slot, compacted=slot in self._compacted, **params)
            self._compacted.discard(slot)
            return _expect(current, handover)
        return ""

    def pre_api_request(self, turn_id: str = "", **event: Any) -> None:
        slot, turn = self._turn(turn_id)
        if slot and turn:
            self._note_history(slot, event)
            if turn.unseen:  # Hermes drops added context from a message with an image, and cuts long results.
                request = repr(event.get("request_messages") or event.get("conversation_history"))
                turn.seen = [mark for mark in turn.unseen if mark in request]

    def post_api_request(self, turn_id: str = "", **_: Any) -> None:
        slot, turn = self._turn(turn_id)
        if slot and turn and turn.unseen:
            turn.unseen.clear()
            with suppress(Failure):
                self._windows.call("host.settle", slot, seen=turn.seen)

    def on_session_end(self, turn_id: str = "", platform: str = "", **_: Any) -> None:
        """Despite its name, the end of a turn."""
        slot, _turn = self._turn(turn_id)
        if slot and (window := self._windows.from_hooks.get(slot)):
            # Nothing tells of the end of a cron job, or of a window's /background task, but this.
            if platform == "cron" or internals.windows(self._windows.ctx):
                self._forget(slot)
            else:
                self._windows.from_hooks[slot] = window._replace(working=False)

    def on_session_finalize(self, **event: Any) -> None:
        slot = self._slot(**event)
        window = self._windows.from_hooks.get(slot or "")
        if window and window.slot != window.chat:  # A chat keeps its agent across /new.
            self._forget(window.slot)

    def _forget(self, slot: str) -> None:
        for table in (self._windows.from_hooks, self._turns, self._history_lengths):
            table.pop(slot, None)

    def pre_gateway_dispatch(self, event: Any, session_store: Any = None, **_: Any) -> None:
        _commanding_chat.set(internals.chat_of_event(event, session_store))

    def llm_request(self, request: dict[str, Any], turn_id: str = "", **event: Any) -> dict[str, Any] | None:
        """A chat that is not enabled is not even offered the tools."""
        slot, _turn = self._turn(turn_id)
        window = self._windows.from_hooks.get(slot or "")
        if not (window and window.chat and request.get("tools")) or self._windows.is_open(slot):
            return None
        others = [t for t in request["tools"] if t.get("function", t).get("name") not in self._tool_names]
        return {"request": request | {"tools": others}} if others else None

    def tool_execution(
        self, tool_name: str, args: Any, next_call: Callable[[Any], Any], turn_id: str = "", **_: Any
    ) -> Any:
        """Mail for a busy session rides on the result of whichever tool ends next."""
        slot, turn = self._turn(turn_id)
        if not (slot and turn):
            return next_call(args)
        self._mark_shell(slot, tool_name, running=True)
        try:
            result = next_call(args)
        finally:
            self._mark_shell(slot, tool_name, running=False)
        mail = self._collect(slot, turn) if isinstance(result, str) else ""
        return _with_mail(result, mail) if mail else result

    def _mark_shell(self, slot: str, tool_name: str, *, running: bool) -> None:
        if tool_name in SHELL_TOOLS:
            with suppress(Failure):
                self._windows.call("host.shell", slot, running=running)

    def run_tool(self, name: str, args: dict[str, Any], **event: Any) -> str:
        slot = self._slot(**event)
        try:
            if slot not in self._turns:
                raise Failure(NO_SESSION)
            handover = self._windows.call(
                "host.tool", slot, internals.is_interrupted, name=name, arguments=args
            )
        except Failure as failure:
            return json.dumps({"error": str(failure)})
        return _expect(self._turns[slot], handover)

    def run_command(self, name: str, words: str) -> str:
        try:
            slot = self._commanding_slot()
            self._windows.reconsider(slot)
            return str(self._windows.call("host.command", slot, name=name, text=words))
        except Failure as failure:
            return f"Tenfour: {failure}"

    def _commanding_slot(self) -> str:
        if chat := _commanding_chat.get():
            window = Window(chat, chat, internals.default_folder(), "", False, False, chat=chat)
            return self._windows.from_hooks.setdefault(chat, window).slot
        slots = [window.slot for window in internals.windows(self._windows.ctx)]
        slot = internals.commanding_slot() or (slots[0] if len(slots) == 1 else None)
        if slot is None or slot not in slots:
            raise Failure(
                f"{NO_SESSION} If it has only just opened, try again; or use the `tenfour` command."
            )
        return slot


def _expect(turn: Turn, handover: dict[str, Any]) -> str:
    if handover["mark"]:
        turn.unseen.add(handover["mark"])
    return str(handover["text"])


def _is_automatic(user_message: object) -> bool:
    """A wake, or one of Hermes's own prompts, which it puts in brackets."""
    return isinstance(user_message, str) and (WAKE in user_message or user_message.startswith("["))


def _with_mail(result: str, mail: str) -> str:
    """Hermes parses a result that is JSON, to tell whether the tool failed, so it stays JSON."""
    with suppress(ValueError):
        if isinstance(parsed := json.loads(result), dict):
            return json.dumps(parsed | {"tenfour": mail}, ensure_ascii=False)
    return f"{result}\n\n{mail}"
