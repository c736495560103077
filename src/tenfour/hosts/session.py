"""One live conversation in a host: what reaches its model, and when that counts as delivered."""

import threading
from collections.abc import Callable, Collection
from dataclasses import dataclass
from typing import Any

from tenfour.api import text
from tenfour.api.caller import Caller
from tenfour.api.handover import Envelope
from tenfour.api.tools import TOOLS, Tools
from tenfour.core import addresses, inbox, wakes
from tenfour.core.hub import Interrupt
from tenfour.core.sessions import Session
from tenfour.errors import Invalid

SHOWN_CHARACTERS = 600


@dataclass(frozen=True)
class Handover:
    text: str
    mark: str | None = None
    """Once a request that holds this has reached the model, the host reports it as seen."""


class HostSession:
    def __init__(
        self, session: Session, conversation: str, caller: Caller, tell: Callable[[str], None]
    ) -> None:
        self.session = session
        self.conversation = conversation
        self.caller = caller
        self._tell = tell
        self._briefed_as: str | None = None
        self._unseen: dict[str, Caller] = {}
        self._dropped = False
        self._lock = threading.Lock()  # A host may run several tools at once.

    def forget_brief(self) -> None:
        self._briefed_as = None

    def collect(self) -> Handover:
        """The brief if one is due, and new mail: one envelope between two calls of the model."""
        with self._lock:
            if self._unseen:
                return Handover("")
            call = self.caller.for_one_call()
            envelope = Envelope(call)
            with call.hub.write(durable=False) as tx:
                name = addresses.name_of(tx, call.agent_id)
                if name != self._briefed_as:
                    envelope.add_brief(tx)
                envelope.add_mail(tx)
            self._briefed_as = name
            return self._send(call, envelope, "")

    def use_tool(self, name: str, arguments: dict[str, Any], interrupt: Interrupt) -> Handover:
        if name not in TOOLS:
            raise Invalid(f"There is no tool {name!r:.40}. The tools are {', '.join(TOOLS)}.")
        call = self.caller.for_one_call(interrupt)
        envelope = Envelope(call)
        result = TOOLS[name].call(Tools(call, envelope), arguments)
        with self._lock:
            return self._send(call, envelope, result)

    def _send(self, call: Caller, envelope: Envelope, result: str) -> Handover:
        sealed = envelope.seal()
        if not sealed:
            return Handover(result)
        self._unseen[envelope.mark] = call
        if envelope.mail:
            self._tell(text.transcript(envelope.mail, SHOWN_CHARACTERS))
        return Handover(f"{result}\n{sealed}".lstrip(), envelope.mark)

    def settle(self, seen: Collection[str] | None = None) -> None:
        """Confirm what the model has seen, if it replied. The rest never reached it, and goes back."""
        with self._lock:
            if not self._unseen:
                return
            hub, agent_id = self.caller.hub, self.caller.agent_id
            arrived = [call for mark, call in self._unseen.items() if mark in (seen or ())]
            with hub.write(durable=False) as tx:
                for call in arrived:
                    inbox.confirm(tx, agent_id, call.unconfirmed or {})
                inbox.give_back(tx, agent_id, hub.token)
                # What did not fit may wake it again. So may what the host dropped, but not for ever.
                if arrived or (seen is not None and not self._dropped):
                    wakes.rearm(tx, agent_id)
            if len(arrived) < len(self._unseen):
                self.forget_brief()
            if seen is not None:
                self._dropped = not arrived
            self._unseen.clear()
