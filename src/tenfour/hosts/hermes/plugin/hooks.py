"""The hooks, tools and slash commands that Hermes calls. Whatever goes wrong in Tenfour, the turn goes on."""

import json
import logging
import time
from collections.abc import Callable, Iterator
from contextlib import contextmanager, suppress
from contextvars import ContextVar
from dataclasses import dataclass, field
from typing import Any

from . import gateway, internals, tool_search
from .internals import Window
from .stdio_client import ClientError, time_limit
from .window_tracker import NamedChats, WindowTracker

PRIVATE_PLATFORMS = ("cli", "tui", "desktop", "acp")  # Anything else may carry other people's words.
NO_SESSION = "This conversation has no Tenfour session."
HOOK_SECONDS = 20.0  # Hermes gives up on a hook after 30, and then blocks the tool that it was called for.
WAIT_SECONDS = 330.0  # It gives a tool 420, in which the hooks around it and the cancellation must fit too.
REPORTED_CHARACTERS = 100_000

log = logging.getLogger(__name__)

_speaker: ContextVar[gateway.Route | None] = ContextVar("tenfour_speaker", default=None)


@contextmanager
def _errors_contained() -> Iterator[None]:
    """Keep an exception or a delay of ours from reaching Hermes. It also serves as a decorator."""
    try:
        with time_limit(HOOK_SECONDS):
            yield
    except ClientError:
        pass  # The user has been told.
    except Exception:
        log.warning("A hook failed, and Hermes goes on without it", exc_info=True)


@dataclass
class ActiveTurn:
    """A turn that is running, and the mail that it has been given."""

    id: str
    task_id: str
    unseen: set[str] = field(default_factory=set)
    """These are the marks of the envelopes that were handed to Hermes since the model last replied."""
    seen: list[str] = field(default_factory=list)


class HermesHooks:
    """The callbacks that are registered with Hermes. Each hook has the name that Hermes gives it."""

    def __init__(
        self, windows: WindowTracker, chats: NamedChats, tool_names: set[str], guarded: dict[str, list[str]]
    ) -> None:
        self._windows = windows
        self._chats = chats
        self._tool_names = tool_names
        self._guarded = guarded
        self._turns: dict[str, ActiveTurn] = {}
        self._history_lengths: dict[str, int] = {}
        self._compacted: set[str] = set()

    def register(self, ctx: Any) -> None:
        for hook in (
            self.pre_llm_call,
            self.post_llm_call,
            self.pre_api_request,
            self.post_api_request,
            self.on_session_end,
            self.on_session_finalize,
            self.pre_gateway_dispatch,
            self.pre_tool_call,
            self.pre_approval_request,
            self.post_approval_response,
            self.subagent_start,
            self.subagent_stop,
        ):
            ctx.register_hook(hook.__name__, _errors_contained()(hook))
        ctx.register_middleware("llm_request", _errors_contained()(self.llm_request))
        ctx.register_middleware("tool_execution", self.tool_execution)  # The tool's own errors must pass.

    def _slot(self, session_id: str = "", task_id: str = "", **_: Any) -> str | None:
        # Tools that `execute_code` calls have only a task id, and compaction can change a session id.
        current = self._windows.current()
        slots = {turn.task_id: slot for slot, turn in list(self._turns.items()) if slot in current}
        slots |= {window.conversation: slot for slot, window in current.items()}
        return next((slots[key] for key in (session_id, task_id) if key and key in slots), None)

    def _turn(self, turn_id: str) -> tuple[str, ActiveTurn] | tuple[None, None]:
        return next(
            ((slot, turn) for slot, turn in list(self._turns.items()) if turn.id == turn_id), (None, None)
        )

    def pre_llm_call(self, **event: Any) -> dict[str, str] | None:
        """Begin a turn, and add the brief and any mail to its prompt."""
        if internals.is_background_review():
            return None
        slot = self._slot(**event)
        if event.get("platform") != "subagent" and (slot is None or slot in self._windows.from_hooks):
            slot = self._adopt(event)
        if slot is None:
            return None
        self._windows.retry_refused(slot)
        turn = self._turns[slot] = ActiveTurn(event["turn_id"], event.get("task_id", ""))
        self._note_history(slot, event, added=2)  # The last reply, and this prompt.
        prompt = _reportable(event.get("user_message"))
        if speaker := _speaker.get():  # In a shared channel, Hermes puts their name first.
            prompt = prompt.removeprefix(f"[{speaker.get('user_name')}] ")
        context = self._collect(slot, turn, prompt=prompt)
        return {"context": context} if context else None

    def post_llm_call(self, turn_id: str = "", assistant_response: object = "", **_: Any) -> None:
        """Report the reply with which a turn ends."""
        if slot := self._turn(turn_id)[0]:
            self._windows.call("host.replied", slot, text=_reportable(assistant_response))

    def pre_approval_request(self, turn_id: str = "", surface: str = "", **event: Any) -> None:
        """Report that Hermes waits for the user's approval, and not for that of another model."""
        if surface != "smart" and (slot := self._turn(turn_id)[0]):
            question = _reportable(f"asks to approve {event.get('command')}")
            self._windows.call("host.asking", slot, question=question, call=event.get("tool_call_id") or "")

    def post_approval_response(self, turn_id: str = "", surface: str = "", **_: Any) -> None:
        """Report that the approval was given or refused, or has timed out."""
        if surface != "smart" and (slot := self._turn(turn_id)[0]):
            self._windows.call("host.answered", slot)

    def _adopt(self, event: dict[str, Any]) -> str:
        """Open a slot for a conversation that only the hooks know of, and return it."""
        conversation, platform = event["session_id"], event.get("platform") or "cli"
        chat = None if platform in PRIVATE_PLATFORMS else platform
        model = event.get("model") or ""
        if chat and (key := gateway.session_key_of_turn()):
            speaker = _speaker.get()  # A turn that nobody typed for may have inherited another chat's.
            route = speaker if speaker and gateway.session_key(speaker) == key else gateway.stored_route(key)
            if route:
                return self._chats.record_activity(route, conversation, model)
            chat = key
        window = Window(
            slot=conversation,
            conversation=conversation,
            folder=internals.default_folder(),
            model=model,
            working=True,
            wakeable=False,
            chat=chat,
        )
        self._windows.from_hooks[window.slot] = window
        return window.slot

    def _note_history(self, slot: str, event: dict[str, Any], added: int = 0) -> None:
        """Detect a compaction. It fires no hook, but leaves the history shorter than expected."""
        length = len(event.get("conversation_history") or ())
        if slot in self._history_lengths and length < self._history_lengths[slot] + added:
            self._compacted.add(slot)
        self._history_lengths[slot] = length

    def _collect(self, slot: str, current: ActiveTurn, /, **params: Any) -> str:
        with suppress(ClientError):
            handover = self._windows.call("host.collect", slot, compacted=slot in self._compacted, **params)
            self._compacted.discard(slot)
            return _track_mark(current, handover)
        return ""

    def pre_api_request(self, turn_id: str = "", **event: Any) -> None:
        """Note which envelopes are really in the request to the model."""
        slot, turn = self._turn(turn_id)
        if slot and turn:
            self._note_history(slot, event)
            if turn.unseen:  # Hermes drops added context from a message with an image, and cuts long results.
                request = repr(event.get("request_messages") or event.get("conversation_history"))
                turn.seen = [mark for mark in turn.unseen if mark in request]

    def post_api_request(self, turn_id: str = "", **_: Any) -> None:
        """Confirm those envelopes, since the model has replied."""
        slot, turn = self._turn(turn_id)
        if slot and turn and turn.unseen:
            turn.unseen.clear()
            with suppress(ClientError):
                self._windows.call("host.settle", slot, seen=turn.seen)

    def on_session_end(self, turn_id: str = "", platform: str = "", **_: Any) -> None:
        """End a turn, which is what this hook reports despite its name."""
        slot, _turn = self._turn(turn_id)
        if slot and (window := self._windows.from_hooks.get(slot)):
            # Nothing tells of the end of a cron job, or of a window's /background task, but this.
            if platform in ("cron", "subagent") or internals.windows(self._windows.ctx):
                self._forget(slot)
            else:
                self._windows.from_hooks[slot] = window._replace(working=False)

    def on_session_finalize(self, **event: Any) -> None:
        slot = self._slot(**event)
        window = self._windows.from_hooks.get(slot or "")
        if window and not window.route:  # A chat keeps its agent across /new.
            self._forget(window.slot)

    def subagent_start(self, parent_session_id: str, child_session_id: str, **event: Any) -> None:
        """Open a subagent's slot before its first turn, so that it can reach its siblings at once."""
        if parent := self._turn(event.get("parent_turn_id", ""))[0] or self._slot(parent_session_id):
            above = self._windows.current()[parent]
            child = Window(
                slot=child_session_id,
                conversation=child_session_id,
                folder=above.folder,
                model=above.model,
                working=True,
                wakeable=False,
                parent=parent,
            )
            self._windows.from_hooks[child.slot] = child

    def subagent_stop(self, child_session_id: str | None = None, **_: Any) -> None:
        self._forget(child_session_id or "")

    def _forget(self, slot: str) -> None:
        for table in (self._windows.from_hooks, self._turns, self._history_lengths):
            table.pop(slot, None)

    def pre_gateway_dispatch(self, event: Any, **_: Any) -> None:
        """Remember the speaker. Hermes has yet to check them, so nothing is stored for now."""
        _speaker.set(gateway.route_of(event.source))

    def llm_request(self, request: dict[str, Any], turn_id: str = "", **event: Any) -> dict[str, Any] | None:
        """Withhold the tools from a chat that is not named, or say how to reach any that are not offered."""
        slot, _turn = self._turn(turn_id)
        if not (slot and request.get("tools")):
            return None
        others = [tool for tool in request["tools"] if not self._is_ours(tool)]
        window = self._windows.from_hooks.get(slot)
        if window and (window.chat or window.parent) and not self._windows.is_open(slot):
            return {"request": request | {"tools": others}} if others else None
        if len(request["tools"]) - len(others) == len(self._tool_names):
            self._windows.tools_offered = True
            return None
        with _errors_contained():
            if tool_search.hides(self._tool_names, others):
                self._windows.tools_offered = False
        return {"request": tool_search.with_advice(request)}

    def _is_ours(self, tool: dict[str, Any]) -> bool:
        name = str(tool.get("function", tool).get("name"))
        return name.removeprefix("mcp__") in self._tool_names  # Hermes adds that for a Claude subscription.

    def pre_tool_call(self, tool_name: str, args: dict[str, Any], **event: Any) -> dict[str, str] | None:
        """Report the call, and block it if the user has interrupted the turn or the guard objects."""
        if not (slot := self._slot(**event)):
            return None
        call = {
            "call": event.get("tool_call_id") or "",
            "reply": event.get("api_request_id") or "",
            "tool": tool_name,
            "folder": internals.shell_folder(event.get("task_id", ""), for_terminal=tool_name == "terminal"),
        }
        reason = None
        if slot in self._turns and not internals.is_background_review():
            shown = {
                name: _reportable(value) if isinstance(value, str) else value for name, value in args.items()
            }
            with suppress(ClientError):
                denial = self._windows.call("host.begin_tool", slot, arguments=shown, **call)
                reason = _track_mark(self._turns[slot], denial)
        if not reason and tool_name in self._guarded:
            guarded = {name: args.get(name) for name in self._guarded[tool_name]}
            with suppress(ClientError):
                reason = self._windows.call("host.before_tool", slot, arguments=guarded, **call)
        return {"action": "block", "message": reason} if reason else None

    def tool_execution(self, tool_name: str, args: Any, next_call: Callable[[Any], Any], **event: Any) -> Any:
        """Run a tool, and add to its result any mail that arrived meanwhile."""
        try:
            result = next_call(args)
        finally:
            with _errors_contained():
                if not internals.is_background_review() and (slot := self._slot(**event)):
                    self._windows.call("host.end_tool", slot, call=event.get("tool_call_id") or "")
            with _errors_contained():
                if tool_name in self._guarded and (slot := self._slot(**event)):
                    self._windows.call("host.after_tool", slot, call=event.get("tool_call_id") or "")
        with _errors_contained():
            slot, turn = self._turn(event.get("turn_id", ""))
            if slot and turn and isinstance(result, str) and (mail := self._collect(slot, turn)):
                return _with_mail(result, mail)
        return result

    def run_tool(self, name: str, args: dict[str, Any], **event: Any) -> str:
        slot = self._slot(**event)
        end_of_wait = time.monotonic() + WAIT_SECONDS
        try:
            if slot not in self._turns:
                raise ClientError(NO_SESSION)
            with time_limit(WAIT_SECONDS + HOOK_SECONDS):
                handover = self._windows.call(
                    "host.tool",
                    slot,
                    lambda: internals.is_interrupted() or time.monotonic() > end_of_wait,
                    name=name,
                    arguments=args,
                    folder=internals.shell_folder(event.get("task_id", ""), for_terminal=False),
                )
        except ClientError as failure:
            return json.dumps({"error": str(failure)})
        return _track_mark(self._turns[slot], handover)

    def run_command(self, name: str, words: str) -> str:
        try:
            slot = self._slot_of_command()
            self._windows.retry_refused(slot)
            return str(self._windows.call("host.command", slot, name=name, text=words))
        except ClientError as failure:
            return f"Tenfour: {failure}"

    def _slot_of_command(self) -> str:
        if speaker := _speaker.get():
            return self._chats.record_activity(speaker)
        slots = [window.slot for window in internals.windows(self._windows.ctx)]
        slot = internals.slot_of_command() or (slots[0] if len(slots) == 1 else None)
        if slot is None or slot not in slots:
            raise ClientError(
                f"{NO_SESSION} If it has only just opened, try again; or use the `tenfour` command."
            )
        return slot


def _reportable(text: object) -> str:
    """Return valid UTF-8 of a bounded length. What is not text, such as an image, is left out."""
    return text[:REPORTED_CHARACTERS].encode(errors="replace").decode() if isinstance(text, str) else ""


def _track_mark(turn: ActiveTurn, handover: dict[str, Any]) -> str:
    if handover["mark"]:
        turn.unseen.add(handover["mark"])
    return str(handover["text"])


def _with_mail(result: str, mail: str) -> str:
    """Add mail to a tool's result. JSON stays JSON, since Hermes parses it to see whether the tool failed."""
    with suppress(ValueError):
        if isinstance(parsed := json.loads(result), dict):
            return json.dumps(parsed | {"tenfour": mail}, ensure_ascii=False)
    return f"{result}\n\n{mail}"
