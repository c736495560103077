"""One live conversation in a host: what reaches its model, and when that counts as delivered."""

import os
import threading
from collections.abc import Callable, Collection, Mapping
from typing import Any

from tenfour.api.envelope import Envelope, escape_tags
from tenfour.api.tools import TOOLS, Tools
from tenfour.core.agents import addresses, identity, sessions
from tenfour.core.agents.sessions import Session
from tenfour.core.caller import Caller
from tenfour.core.files import refusals
from tenfour.core.hub import Interrupt
from tenfour.core.mail import deliveries, wakes
from tenfour.errors import Invalid, TenfourError
from tenfour.guards import guard, tool_specs
from tenfour.hosts.host_spec import Host
from tenfour.render import record_text, text
from tenfour.structs import Struct

# Hosts treat this as typing, so it never holds a peer's words. The mail follows by hook.
WAKE_PROMPT = "Tenfour: mail from other agents has arrived. If it is not shown, call peer_read_inbox."
NOTHING_NEW = 'That mail was handed over already. If you do not see it, use peer_read_inbox(history="NAME").'
SHOWN_CHARACTERS = 600


class Handover(Struct):
    text: str
    mark: str | None = None
    """Once a request that holds this has reached the model, the host reports it as seen."""


class HostSession:
    def __init__(
        self, host: Host, caller: Caller, tell: Callable[[str], None], mounts: Mapping[str, str] | None
    ) -> None:
        assert caller.session_id
        self.session = Session(caller.session_id, caller.agent_id)
        self.caller = caller
        self.mounts = mounts
        self._host = host
        self._tell = tell
        self._briefed_as: str | None = None
        self._unseen: dict[str, Caller] = {}
        self._dropped = False
        self._lock = threading.Lock()  # A host may run several tools at once.

    def forget_brief(self) -> None:
        self._briefed_as = None

    def begin_turn(self, prompt: str) -> Handover:
        self.settle()
        # Hosts put their own prompts, such as the result of a background task, in brackets or tags.
        if prompt and WAKE_PROMPT not in prompt and not prompt.startswith(("[", "<")):
            with self.caller.hub.write(durable=False) as tx:
                wakes.reset_count(tx, self.caller.agent_id)
        handover = self.collect()
        return handover if handover.text or WAKE_PROMPT not in prompt else Handover(NOTHING_NEW)

    def collect(self) -> Handover:
        """The brief if one is due, and new mail: one envelope between two calls of the model."""
        with self._lock:
            if self._unseen:
                return Handover("")
            call = self.caller.for_one_call()
            envelope = Envelope(call)
            with call.hub.write(durable=False) as tx:
                identity.mark_seen(tx, call.agent_id)
                name = addresses.name_of(tx, call.agent_id)
                if name != self._briefed_as:
                    envelope.add_brief(tx)
                envelope.add_mail(tx)
            self._briefed_as = name
            return self._send(call, envelope, "")

    def use_tool(
        self, name: str, arguments: dict[str, Any], folder: str | None, interrupt: Interrupt
    ) -> Handover:
        if name not in TOOLS:
            raise Invalid(f"There is no tool {name!r:.40}. The tools are {', '.join(TOOLS)}.")
        if self.mounts and isinstance(paths := arguments.get("paths"), str | list):
            paths = [paths] if isinstance(paths, str) else paths
            arguments = arguments | {"paths": [self._outside(path) or path for path in paths]}
        folder = self._outside(folder) or self.caller.folder
        call = self.caller._replace(place=folder, reach=refusals.contact_by_tool).for_one_call(interrupt)
        envelope = Envelope(call)
        try:
            result = TOOLS[name].call(Tools(call, envelope), arguments)
        except TenfourError as error:
            if not error.details:
                raise
            result = f"Not done ({error.code})."
            envelope.add_quotation(text.sanitize(str(error)))  # It quotes a holder's reason, or a question.
        with self._lock:
            return self._send(call, envelope, result)

    def _outside(self, path: object) -> str | None:
        return (
            tool_specs.host_path(path, self.mounts) if isinstance(path, str) and os.path.isabs(path) else None
        )

    def before_tool(self, call_id: str, tool: str, arguments: Mapping[str, Any], folder: str) -> str | None:
        """Why one of the host's own tools must not run, if so."""
        if (shape := self._host.shapes.get(tool)) is None:
            return None
        effects = shape.effects(arguments, folder, self.mounts)
        caller = self.caller._replace(reach=refusals.contact_by_tool)
        is_shell, detached = shape.is_shell, shape.is_detached(arguments)
        reason = guard.before(caller, call_id, effects, is_shell=is_shell, detached=detached)
        return reason and escape_tags(text.sanitize(reason))

    def after_tool(self, call_id: str) -> None:
        guard.after(self.caller, call_id)

    def _send(self, call: Caller, envelope: Envelope, result: str) -> Handover:
        sealed = envelope.render()
        if not sealed:
            return Handover(result)
        self._unseen[envelope.mark] = call
        if envelope.mail:
            self._tell(record_text.format_transcript(envelope.mail, SHOWN_CHARACTERS))
        return Handover(f"{result}\n{sealed}".lstrip(), envelope.mark)

    def settle(self, seen: Collection[str] | None = None, *, only: str | None = None) -> None:
        """Confirm what the model has seen, if it replied. The rest never reached it, and goes back.

        A host that says of each envelope by itself whether it was taken gives that one's mark as `only`.
        """
        with self._lock:
            calls = {mark: call for mark, call in self._unseen.items() if only in (None, mark)}
            if not calls:
                return
            hub, agent_id = self.caller.hub, self.caller.agent_id
            arrived = [call for mark, call in calls.items() if mark in (seen or ())]
            with hub.write(durable=False) as tx:
                for call in arrived:
                    deliveries.confirm(tx, agent_id, call.unconfirmed or {})
                deliveries.release(tx, agent_id, hub.token, only=calls[only].unconfirmed if only else None)
                # What did not fit may wake it again. So may what the host dropped, but not for ever.
                if arrived or (seen is not None and not self._dropped):
                    sessions.rearm_wake(tx, agent_id)
            if len(arrived) < len(calls):
                self.forget_brief()
            if seen is not None:
                self._dropped = not arrived
            elif any(call.unconfirmed for call in calls.values()):
                self._tell("The model did not get that mail. It stays queued for the next turn.")
            for mark in calls:
                del self._unseen[mark]
