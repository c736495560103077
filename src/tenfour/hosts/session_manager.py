"""Keeps the sessions of one host process.

A slot is a window, a chat or a subagent. It has one session at a time, and outlasts its conversations.
"""

import threading
from collections.abc import Callable
from dataclasses import dataclass
from functools import partial
from pathlib import Path
from typing import Any, TypeVar

from tenfour.api import housekeeping
from tenfour.api.identify import name_in_environment
from tenfour.config import home as homes
from tenfour.config import names
from tenfour.config.settings import Settings
from tenfour.core import session_lifecycle
from tenfour.core.agents import addresses, chats, sessions
from tenfour.core.agents.sessions import Session
from tenfour.core.caller import Caller
from tenfour.core.hub import Interrupt
from tenfour.core.requests import attempts
from tenfour.errors import Invalid
from tenfour.hosts.host_session import HostSession
from tenfour.hosts.host_spec import Host
from tenfour.hosts.waker import Waker
from tenfour.render import text
from tenfour.store.database import Transaction

T = TypeVar("T")


@dataclass(frozen=True)
class SlotReport:
    """The current state of a slot, as its host reports it."""

    conversation: str
    folder: str
    model: str = ""
    working: bool = False
    wakeable: bool = False
    seat: str | None = None
    """Identifies the terminal, so that a restart in it gets the same agent."""
    chat: str | None = None
    """The chat's key, if people besides the user can write there. Several slots may be in one chat."""
    title: str = ""
    route: dict[str, Any] | None = None
    """What the host needs in order to find that chat again."""
    parent: str | None = None
    """The slot of a subagent's parent."""
    mounts: dict[str, str] | None = None
    """If tools run in a container, this maps its folders to those on this machine."""
    guarded: bool = True
    skips_approvals: bool = True
    """It counts as true until the host says otherwise, so that mail from an unallowed machine is held."""
    wanted: str | None = None
    """The name that it was launched under, if this process's environment does not say."""


@dataclass
class _Slot:
    report: SlotReport
    session: HostSession
    waker: Waker


class SessionManager:
    """Opens, updates and ends the session of each slot, and runs a waker for it.

    `wake` starts a turn in a slot, and `tell` shows text to the user there. `token` is the process token,
    which the host's shells carry.
    """

    def __init__(
        self, host: Host, token: str, wake: Callable[[str], None], tell: Callable[[str, str], None]
    ) -> None:
        self.host = host
        self._wake, self._tell = wake, tell
        self._slots: dict[str, _Slot] = {}
        self._lock = threading.RLock()
        self.hub = housekeeping.open_hub(homes.locate(), homes.locate(), token)
        with self.hub.write(durable=False) as tx:
            session_lifecycle.end_dead(tx, also=token)  # A plugin that restarts its child keeps its token.
            self.hub.life()

    @property
    def reports(self) -> dict[str, SlotReport]:
        return {slot: found.report for slot, found in list(self._slots.items())}

    def __getitem__(self, slot: str) -> HostSession:
        with self._lock:
            self._follow_name(slot)
            if slot not in self._slots:
                raise Invalid("This conversation has no Tenfour session. Run `tenfour doctor`.")
            return self._slots[slot].session

    def use(self, slot: str, action: Callable[[HostSession], T]) -> T:
        """Run an action that may change which agent the session is, and so whose mail wakes it."""
        result = action(self[slot])
        with self._lock:
            self._follow_name(slot)
        return result

    def _follow_name(self, slot: str) -> None:
        """Reopen the slot if its session has become another agent, by taking an offline agent's name."""
        if found := self._slots.get(slot):
            with self.hub.read() as tx:
                session = sessions.get(tx, found.session.session.id)
            if session != found.session.session:
                self._open(slot, found.report, session)

    def report(self, slot: str, report: SlotReport) -> None:
        """Record a slot's state, and open its session if it is new or its conversation has changed."""
        with self._lock:
            known = self._slots.get(slot)
            if report.chat:
                self._bind_in_chat(slot, report, report.chat)
            elif not known or (known.report.conversation != report.conversation and not report.parent):
                self._bind(slot, report)
            found = self[slot]
            self._slots[slot].report = report
            found.caller = found.caller._replace(fixed_folder=report.folder)
            found.mounts = report.mounts
            if not report.working:
                found.settle()
            with self.hub.write(durable=False) as tx:
                self._store_report(tx, found.session, report)
        housekeeping.prune_if_due(self.hub)

    def _store_report(self, tx: Transaction, session: Session, report: SlotReport) -> None:
        """Store the report. A new session needs this at once, or it would be listed as idle and nowhere."""
        session_lifecycle.update(
            tx,
            session,
            sessions.Location(self.host.name, report.folder, report.model),
            working=report.working,
            wakeable=report.wakeable,
            unguarded=report.mounts == {} or not report.guarded,
            skips_approvals=report.skips_approvals,
        )

    def _bind_in_chat(self, slot: str, report: SlotReport, chat: str) -> None:
        """Give the slot its chat's agent. It runs at each report, as the user may rename the chat."""
        Settings(self.hub.store.home, Path(report.folder))  # If they are unusable, no session begins.
        known = self._slots.get(slot)
        previous = known.session.session if known else None
        conversation = f"{self.host.name}:{report.conversation}"
        with self.hub.write(durable=False) as tx:
            agent_id = chats.agent_of(tx, chat)
            session = agent_id and session_lifecycle.begin_as(
                tx, self.hub.token, conversation, agent_id, previous
            )
            if not session or session.agent_id == agent_id:
                chats.record(tx, chat, report.title, report.route)
            if session and session != previous:
                self._store_report(tx, session, report)
        if not session:
            self.end(slot)
            raise chats.refusal(chat)
        if not known or session != previous:
            self._open(slot, report, session)
        elif known.report.conversation != report.conversation:
            known.session.forget_brief()

    def _bind(self, slot: str, report: SlotReport) -> None:
        """Begin a session for the slot's conversation, and tell the user its name."""
        Settings(self.hub.store.home, Path(report.folder))  # If they are unusable, no session begins.
        process_token, conversation = self.hub.token, f"{self.host.name}:{report.conversation}"
        previous = self[slot].session if slot in self._slots else None
        parent = self[report.parent].session if report.parent else None
        seat = report.seat and f"{self.host.name}:{report.seat}:{report.folder}"
        with self.hub.write(durable=False) as tx:
            if parent:
                session = session_lifecycle.begin_subagent(tx, process_token, conversation, parent.agent_id)
            else:
                wanted = (
                    name_in_environment()
                    if report.wanted is None
                    else report.wanted and names.validate(report.wanted, "@")
                )
                session = session_lifecycle.begin(
                    tx, process_token, conversation, previous=previous, wanted=wanted, seat=seat
                )
            if session != previous:
                self._store_report(tx, session, report)
            name = addresses.name_of(tx, session.agent_id)
            sessions.rearm_wake(tx, session.agent_id)
        self._open(slot, report, session)
        if session != previous and not parent:
            self._tell(slot, f"This session is {name}. {self.host.rename_hint}")

    def _open(self, slot: str, report: SlotReport, session: Session) -> None:
        def tell(words: str) -> None:
            self._tell(slot, text.sanitize(words))

        settings = Settings(self.hub.store.home, Path(report.folder))
        self._stop_slot(slot)
        caller = Caller(
            self.hub,
            session.agent_id,
            fixed_folder=report.folder,
            is_user=not report.chat,
            interrupt=Interrupt(),
            session_id=session.id,
            is_guest=bool(report.chat),
        )
        waker = Waker(self.hub, session, settings, wake=partial(self._wake, slot), tell=tell)
        self._slots[slot] = _Slot(report, HostSession(self.host, caller, tell, report.mounts), waker)
        waker.start()

    def _stop_slot(self, slot: str) -> None:
        if dropped := self._slots.pop(slot, None):
            dropped.waker.stop()
            dropped.session.settle()

    def end(self, slot: str) -> None:
        """End the slot's session, and those of its subagents."""
        with self._lock:
            for child in [child for child, report in self.reports.items() if report.parent == slot]:
                self.end(child)
            if slot in self._slots:
                session = self[slot].session
                self._stop_slot(slot)
                with self.hub.write(durable=False) as tx:
                    session_lifecycle.end(tx, session)
                    attempts.requeue_orphans(tx)

    def close(self) -> None:
        try:
            for slot in self.reports:
                self.end(slot)
        finally:
            self.hub.close()
