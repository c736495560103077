"""One live conversation in a host: what reaches its model, and when that counts as delivered."""

import os
import threading
from collections.abc import Callable, Collection, Mapping
from typing import Any

from tenfour.api.envelope import Envelope, escape_tags
from tenfour.api.tools import TOOLS, Tools
from tenfour.core.agents import addresses, identity, sessions
from tenfour.core.agents.sessions import Session
from tenfour.core.caller import Callbacks, Caller, UnconfirmedMail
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

_FOR_THE_MODEL = Callbacks(contact_hint=refusals.contact_by_tool)


class Handover(Struct):
    """Text for the host to add to the model's context."""

    text: str
    mark: str | None = None
    """The envelope's id. The host reports it as seen once a request that holds it has reached the model."""


class HostSession:
    """Hands mail and tool results to one conversation's model, and guards the host's own tools."""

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
        self._unseen: dict[str, UnconfirmedMail] = {}
        self._dropped = False
        self._lock = threading.Lock()  # A host may run several tools at once.

    def forget_brief(self) -> None:
        """Send the brief again with the next envelope, since the model may have lost it."""
        self._briefed_as = None

    def begin_turn(self, prompt: str) -> Handover:
        """Return what to add to a turn's prompt. A prompt that the user typed resets the count of wakes."""
        self.settle()
        # Hosts put their own prompts, such as the result of a background task, in brackets or tags.
        if prompt and WAKE_PROMPT not in prompt and not prompt.startswith(("[", "<")):
            with self.caller.hub.write(durable=False) as tx:
                wakes.reset_count(tx, self.caller.agent_id)
        handover = self.collect()
        return handover if handover.text or WAKE_PROMPT not in prompt else Handover(NOTHING_NEW)

    def collect(self) -> Handover:
        """Return the brief, if it is due, and new mail. There is one envelope between two model calls."""
        with self._lock:
            if self._unseen:
                return Handover("")
            call, unconfirmed = self.caller.begin_call()
            envelope = Envelope(call)
            with call.hub.write(durable=False) as tx:
                identity.mark_seen(tx, call.agent_id)
                name = addresses.name_of(tx, call.agent_id)
                if name != self._briefed_as:
                    envelope.add_brief(tx)
                envelope.add_mail(tx)
            self._briefed_as = name
            return self._hand_over(unconfirmed, envelope, "")

    def use_tool(
        self, name: str, arguments: dict[str, Any], folder: str | None, interrupt: Interrupt
    ) -> Handover:
        """Run one of the peer_* tools for the model."""
        if name not in TOOLS:
            raise Invalid(f"There is no tool {name!r:.40}. The tools are {', '.join(TOOLS)}.")
        if self.mounts and isinstance(paths := arguments.get("paths"), str | list):
            paths = [paths] if isinstance(paths, str) else paths
            arguments = arguments | {"paths": [self._host_path(path) or path for path in paths]}
        folder = self._host_path(folder) or self.caller.folder
        caller = self.caller._replace(fixed_folder=folder, callbacks=_FOR_THE_MODEL)
        call, unconfirmed = caller.begin_call(interrupt)
        envelope = Envelope(call)
        try:
            result = TOOLS[name].call(Tools(call, envelope), arguments)
        except TenfourError as error:
            if not error.details:
                raise
            result = f"Not done ({error.code})."
            envelope.add_quotation(text.sanitize(str(error)))  # It quotes a holder's reason, or a question.
        with self._lock:
            return self._hand_over(unconfirmed, envelope, result)

    def _host_path(self, path: object) -> str | None:
        """Translate an absolute path in the session's container to one on this machine."""
        return (
            tool_specs.host_path(path, self.mounts) if isinstance(path, str) and os.path.isabs(path) else None
        )

    def before_tool(self, call_id: str, tool: str, arguments: Mapping[str, Any], folder: str) -> str | None:
        """Return the reason why one of the host's own tools must not run, or None if it may."""
        if (spec := self._host.guarded_tools.get(tool)) is None:
            return None
        effects = spec.effects(arguments, folder, self.mounts)
        caller = self.caller._replace(callbacks=_FOR_THE_MODEL)
        is_shell, detached = spec.is_shell, spec.is_detached(arguments)
        reason = guard.before(caller, call_id, effects, is_shell=is_shell, detached=detached)
        return reason and escape_tags(text.sanitize(reason))

    def after_tool(self, call_id: str) -> None:
        guard.after(self.caller, call_id)

    def _hand_over(self, unconfirmed: UnconfirmedMail, envelope: Envelope, result: str) -> Handover:
        rendered = envelope.render()
        if not rendered:
            return Handover(result)
        self._unseen[envelope.mark] = unconfirmed
        if envelope.mail:
            self._tell(record_text.format_transcript(envelope.mail, SHOWN_CHARACTERS))
        return Handover(f"{result}\n{rendered}".lstrip(), envelope.mark)

    def settle(self, seen: Collection[str] | None = None, *, only: str | None = None) -> None:
        """Confirm the envelopes whose marks the model has seen. Mail in the others becomes unread again.

        `seen` is None if the model did not reply. A host that reports on each envelope separately gives that
        envelope's mark as `only`.
        """
        with self._lock:
            pending = {mark: mail for mark, mail in self._unseen.items() if only in (None, mark)}
            if not pending:
                return
            hub, agent_id = self.caller.hub, self.caller.agent_id
            arrived = [mail for mark, mail in pending.items() if mark in (seen or ())]
            with hub.write(durable=False) as tx:
                for mail in arrived:
                    deliveries.confirm(tx, agent_id, mail.ids, cut=mail.cut)
                deliveries.release(tx, agent_id, hub.token, only=pending[only].ids if only else None)
                # What did not fit may wake it again. So may what the host dropped, but not for ever.
                if arrived or (seen is not None and not self._dropped):
                    sessions.rearm_wake(tx, agent_id)
            if len(arrived) < len(pending):
                self.forget_brief()
            if seen is not None:
                self._dropped = not arrived
            elif any(mail.ids for mail in pending.values()):
                self._tell("The model did not get that mail. It stays queued for the next turn.")
            for mark in pending:
                del self._unseen[mark]
