"""Follows the turns of one session, in the same way for every host.

It records the session's prompts, tool calls and replies, and what its host asks the user. It also denies the
tool calls of a turn that the user has interrupted.
"""

import os
import threading
from collections.abc import Mapping
from typing import Any

from tenfour.api.envelope import Envelope
from tenfour.config import environment
from tenfour.core.activity_recorder import ActivityRecorder
from tenfour.core.agents import interrupts
from tenfour.core.agents.activity import ToolUse
from tenfour.core.caller import Caller
from tenfour.core.mail import deliveries, messages
from tenfour.hosts.host_spec import Host
from tenfour.hosts.sessions import tool_activity
from tenfour.store.database import Transaction

STOP = "Not run: your user has interrupted this turn. Call no more tools, and end your turn."
STOP_AND_READ = "Not run: you have been interrupted. Read this before you do anything else."


class TurnTracker:
    """Each host tells it what happens, by way of its `HostSession`."""

    def __init__(self, host: Host, caller: Caller) -> None:
        assert caller.session_id
        self._host, self._hub, self._session_id = host, caller.hub, caller.session_id
        self.recorder = ActivityRecorder(caller.hub, caller.session_id, caller.folder)
        self.can_end_turn = False
        self._has_prompt = False
        self._calls: dict[str, ToolUse] = {}
        self._subject: tuple[str, str | ToolUse] | None = None
        """The call that the host is about to ask the user about, and what it will ask."""
        self._asked_call: str | None = None
        """The call that the user is being asked about. It is empty for a question that belongs to no call."""
        self._reply = ""
        self._denied_reply: str | None = None
        self._lock = threading.RLock()

    def begin_turn(self, prompt: str, *, is_typed: bool) -> None:
        """Record a prompt. If the last turn's end was not reported, this ends its interrupt."""
        # A host that can only deny tools may put a prompt of its own into a turn that goes on.
        if self._has_prompt and (is_typed or self.can_end_turn):
            with self._hub.write(durable=False) as tx:
                self.end_turn(tx)
        self._has_prompt, self._asked_call = True, None
        self.recorder.prompt(prompt)

    def end_turn(self, tx: Transaction) -> None:
        interrupts.remove(tx, self._session_id)
        self._has_prompt = False
        self._calls = {}
        self._subject = self._asked_call = self._denied_reply = None

    # Tool calls

    def begin_call(
        self, call_id: str, tool: str, arguments: Mapping[str, Any], *, folder: str, reply: str
    ) -> None:
        use = tool_activity.describe(self._host, tool, arguments, folder)
        with self._lock:
            if reply and reply != self._reply:  # No host calls its model while it waits for the user.
                self._reply = reply
                self.end_asking()
            self._calls[call_id] = use
            self.recorder.begin_call(call_id, use)
            if tool in self._host.question_tools:
                self._subject = call_id, question_in(arguments)
                self.begin_asking()

    def end_call(self, call_id: str) -> None:
        with self._lock:
            if self._calls.pop(call_id, None):
                self.recorder.end_call(call_id)
            if self._subject and self._subject[0] == call_id:
                self._subject = None
            if self._asked_call == call_id:
                self._asked_call = None

    # Waiting for the user

    @property
    def is_asking(self) -> bool:
        return self._asked_call is not None

    def expect_permission_prompt(self, tool: str, arguments: Mapping[str, Any], folder: str) -> None:
        """Note the call that the host will ask about, unless something else decides first."""
        if tool in self._host.question_tools:
            return
        use = tool_activity.describe(self._host, tool, arguments, folder)
        with self._lock:
            self.end_asking()
            # Hosts do not say which call it is.
            call_id = next((each for each, running in self._calls.items() if running == use), "")
            self._subject = call_id, use

    def begin_asking(self, question: str = "", call_id: str = "") -> None:
        """Record that the host waits for the user. A call that it was expected to ask about says more."""
        if os.environ.get(environment.WORKER):  # Nobody can answer a worker, so its host refuses by itself.
            return
        with self._lock:
            if not self.is_asking:
                self._asked_call, about = self._subject or (call_id, self._calls.get(call_id) or question)
                self.recorder.ask(about, self._asked_call)

    def end_asking(self) -> None:
        """Record that the question was answered or dismissed, or has timed out."""
        with self._lock:
            if self.is_asking:
                self._subject = self._asked_call = None
                self.recorder.answered()

    # Interrupts

    def is_interrupted(self, tx: Transaction) -> bool:
        return interrupts.pending(tx, self._session_id) is not None

    def must_stop(self) -> bool:
        """Say whether the user has interrupted this turn with no words, and so wants nothing more done."""
        with self._hub.read() as tx:
            found = interrupts.pending(tx, self._session_id)
        return found is not None and found.seq is None

    def denial(self, reply: str, envelope: Envelope, agent_id: str) -> str | None:
        """Return why a tool call must not run, if the user has interrupted this turn.

        Where the turn cannot be ended, the user's words go in the envelope, and the model is then free to
        follow them. The other calls of the same reply are denied too, since it made them before it knew.
        """
        with self._lock:
            with self._hub.read() as tx:
                if not self.is_interrupted(tx):
                    return STOP_AND_READ if reply and reply == self._denied_reply else None
            with self._hub.write(durable=False) as tx:
                found = interrupts.pending(tx, self._session_id)
                if found is None or found.seq is None or self.can_end_turn:
                    return STOP
                [header] = messages.by_seqs(tx, [found.seq])
                if deliveries.is_unread(tx, header, agent_id):
                    envelope.add_message(tx, messages.load(tx, header))
                else:
                    envelope.add_excerpt(messages.load(tx, header), 0)
                interrupts.remove(tx, self._session_id)
            self._denied_reply = reply
            return STOP_AND_READ


def question_in(arguments: Mapping[str, Any]) -> str:
    """Return what a host's question tool asks. Each takes one `question`, or a list of `questions`."""
    listed = arguments.get("questions")
    texts = []
    for each in listed if isinstance(listed, list) else [arguments]:
        texts.append(each.get("question") or each.get("title") if isinstance(each, Mapping) else each)
    asked = " ".join(text for text in texts if isinstance(text, str))
    return f"asks: {asked}" if asked else ""
