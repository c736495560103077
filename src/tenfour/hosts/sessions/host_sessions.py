"""The sessions of one host process: what reaches each model, and when that counts as delivered.

A slot is a window, a chat or a subagent. It has one session at a time, and outlasts its conversations.
`SessionManager` keeps the slots. Each has a `HostSession`, which hands mail to the host in an envelope. The
mail is delivered once the host reports that the model has seen the envelope, and is otherwise unread again.

A host waits for its session to begin, so the tools and the guards are imported only when they are first used.
"""

import os
import threading
from collections.abc import Callable, Collection, Mapping
from functools import partial
from pathlib import Path
from typing import TYPE_CHECKING, Any, TypeVar

from tenfour.api import housekeeping
from tenfour.api.brief import Briefing
from tenfour.api.envelope import Envelope, escape_tags
from tenfour.api.resolve_caller import name_in_environment
from tenfour.config import home as homes
from tenfour.config import names
from tenfour.config.settings import Settings
from tenfour.core import agent_lifecycle
from tenfour.core.agents import addresses, chats, identity, interrupts, sessions
from tenfour.core.agents.sessions import Session
from tenfour.core.caller import Callbacks, Caller, UnconfirmedMail
from tenfour.core.files import reservations
from tenfour.core.hub import Interrupt
from tenfour.core.mail import deliveries, wakes
from tenfour.core.projects import project_lookup
from tenfour.core.requests import request_owners
from tenfour.errors import Invalid
from tenfour.guards import reads, tool_specs
from tenfour.hosts.host_spec import Host
from tenfour.hosts.sessions.turn_tracker import TurnTracker
from tenfour.hosts.sessions.waker import Waker
from tenfour.render import result_text, text
from tenfour.store.database import Transaction
from tenfour.structs import Struct

if TYPE_CHECKING:
    from tenfour.guards.stale_writes import SeenWork

# Hosts treat this as typing, so it never holds a peer's words. The mail follows by hook.
WAKE_PROMPT = "Tenfour: mail has arrived. If it is not shown, call peer_read_inbox."
NOTHING_NEW = 'That mail was handed over already. If you do not see it, use peer_read_inbox(history="NAME").'
SHOWN_CHARACTERS = 600

T = TypeVar("T")
_FOR_THE_MODEL = Callbacks(contact_hint=reservations.contact_by_tool)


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
        self.turns = TurnTracker(host, caller)
        self._host = host
        self._tell = tell
        self._briefing = Briefing()
        self._seen: SeenWork | None = None
        self._unseen: dict[str, UnconfirmedMail] = {}
        self._dropped = False
        self._lock = threading.Lock()  # A host may run several tools at once.

    @property
    def _seen_work(self) -> "SeenWork":
        from tenfour.guards.stale_writes import SeenWork

        with self._lock:
            self._seen = self._seen or SeenWork()
            return self._seen

    def forget_brief(self) -> None:
        """Send the brief again, and count peers' work as unseen, since the model may have lost both."""
        self._briefing.forget()
        if self._seen:
            self._seen.forget()

    def begin_turn(self, prompt: str) -> Handover:
        """Return what to add to a turn's prompt. A prompt that the user typed resets the count of wakes."""
        self.settle()
        # Hosts put their own prompts, such as the result of a background task, in brackets or tags.
        is_typed = bool(prompt) and WAKE_PROMPT not in prompt and not prompt.startswith(("[", "<"))
        self.turns.begin_turn("(woken by mail)" if WAKE_PROMPT in prompt else prompt, is_typed=is_typed)
        if is_typed:
            with self.caller.hub.write(durable=False) as tx:
                wakes.reset_count(tx, self.caller.agent_id)
        handover = self.collect(is_new_turn=True)
        return handover if handover.text or WAKE_PROMPT not in prompt else Handover(NOTHING_NEW)

    def collect(self, *, is_new_turn: bool = False) -> Handover:
        """Return the brief, if it is due, and new mail.

        Between two model calls, only the first envelope has those. Notices of changed files never wait.
        """
        from tenfour.guards.observing import observer

        observer.catch_up(self.caller)
        with self._lock:
            call, unconfirmed = self.caller.begin_call()
            envelope = Envelope(call)
            is_first = not self._unseen
            with call.hub.write(durable=False) as tx:
                identity.mark_seen(tx, call.agent_id)
                if is_first and (news := self._briefing.news(tx, call, is_new_turn=is_new_turn)):
                    envelope.add(news)
                envelope.add_urgent_notices(tx)
                # After an interrupt, mail comes with the denial or in the next turn.
                if is_first and not self.turns.is_interrupted(tx):
                    envelope.add_mail(tx)
            return self._hand_over(unconfirmed, envelope, "")

    def use_tool(
        self, name: str, arguments: dict[str, Any], folder: str | None, interrupt: Interrupt
    ) -> Handover:
        """Run one of the peer_* tools for the model."""
        from tenfour.api import tool_calls
        from tenfour.api.tools import Tools

        tool = tool_calls.find(name)
        if self.mounts and isinstance(paths := arguments.get("paths"), str | list):
            paths = [paths] if isinstance(paths, str) else paths
            arguments = arguments | {"paths": [self._host_path(path) or path for path in paths]}
        folder = self._host_path(folder) or self.caller.folder
        caller = self.caller._replace(fixed_folder=folder, callbacks=_FOR_THE_MODEL)
        call, unconfirmed = caller.begin_call(interrupt)
        envelope = Envelope(call)
        result = tool_calls.call(tool, Tools(call, envelope), arguments, envelope)
        with self._lock:
            return self._hand_over(unconfirmed, envelope, result)

    def _host_path(self, path: object) -> str | None:
        """Translate an absolute path in the session's container to one on this machine."""
        return (
            tool_specs.host_path(path, self.mounts) if isinstance(path, str) and os.path.isabs(path) else None
        )

    def begin_tool(
        self, call_id: str, tool: str, arguments: Mapping[str, Any], folder: str, *, reply: str = ""
    ) -> Handover:
        """Record the start of any tool's call. In an interrupted turn, return why it must not run."""
        call, unconfirmed = self.caller.begin_call()
        envelope = Envelope(call)
        if denial := self.turns.denial(reply, envelope, call.agent_id):
            with self._lock:
                return self._hand_over(unconfirmed, envelope, denial)
        self.turns.begin_call(call_id, tool, arguments, folder=folder, reply=reply)
        return Handover("")

    def before_tool(
        self, call_id: str, tool: str, arguments: Mapping[str, Any], folder: str, *, reply: str = ""
    ) -> str | None:
        """Return the reason why one of the host's own tools must not run, or None if it may.

        `reply` is the same for all the calls in one reply of the model. It is empty if the host cannot tell.
        """
        from tenfour.guards import guard, stale_writes

        self._seen_work.note_reply(reply)
        spec = self._host.guarded_tools.get(tool)
        reader = spec or self._host.read_tools.get(tool)
        if reader and (read := reads.of_call(reader, arguments, folder, self.mounts)):
            self._seen_work.begin_read(self.caller, call_id, read)
        if spec is None:
            return None
        effects = spec.effects(arguments, folder, self.mounts)
        caller = self.caller._replace(callbacks=_FOR_THE_MODEL)
        call = stale_writes.hash_of_call(spec, arguments)
        working_folder = spec.working_folder(arguments, folder)
        reason = guard.before(
            caller,
            call_id,
            effects,
            is_shell=spec.is_shell,
            detached=spec.is_detached(arguments),
            folder=tool_specs.host_path(working_folder, self.mounts) or "",
            command=str(arguments.get(spec.command) or ""),
            unseen_work=partial(
                self._seen_work.reason_to_stop, caller, effects, call, is_shell=spec.is_shell
            ),
        )
        if reason:
            self.turns.end_call(call_id)
        return reason and escape_tags(text.sanitize(reason))

    def after_tool(self, call_id: str) -> None:
        from tenfour.guards import guard

        self._seen_work.end_read(call_id)
        guard.after(self.caller, call_id)

    def _hand_over(self, unconfirmed: UnconfirmedMail, envelope: Envelope, result: str) -> Handover:
        rendered = envelope.render()
        if not rendered:
            return Handover(result)
        self._unseen[envelope.mark] = unconfirmed
        if envelope.mail:
            self._tell(result_text.format_transcript(envelope.mail, SHOWN_CHARACTERS))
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


class SlotReport(Struct):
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
    can_end_turn: bool = False
    """Whether the host has a way to end this slot's turn. Otherwise an interrupt denies a tool call."""
    wanted: str | None = None
    """The name that it was launched under, if this process's environment does not say."""


class _Slot:
    def __init__(self, report: SlotReport, session: HostSession, waker: Waker) -> None:
        self.report, self.session, self.waker = report, session, waker


class SessionManager:
    """Opens, updates and ends the session of each slot, and runs a waker for it.

    `wake` starts a turn in a slot, `end_turn` ends one, and `tell` shows text to the user there. `token` is
    the process token, which the host's shells carry. `host_pid` is the id of the host's own process.
    """

    def __init__(
        self,
        host: Host,
        token: str,
        wake: Callable[[str], None],
        tell: Callable[[str, str], None],
        *,
        end_turn: Callable[[str], None] = lambda _: None,
        host_pid: int | None = None,
    ) -> None:
        self.host = host
        self._wake, self._tell, self._end_turn = wake, tell, end_turn
        self._host_pid = host_pid
        self._slots: dict[str, _Slot] = {}
        self._lock = threading.RLock()
        self.hub = housekeeping.open_hub(homes.locate(), homes.locate(), token)
        with self.hub.write(durable=False) as tx:
            agent_lifecycle.end_dead_sessions(
                tx, also=token
            )  # A plugin that restarts its child keeps its token.
            self.hub.process_token()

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
            if not known or known.report.folder != report.folder:
                project_lookup.of_folder(self.hub.store, report.folder)  # Later lookups then start no git.
            was_working = bool(known and known.report.working)
            if report.chat:
                self._bind_in_chat(slot, report, report.chat)
            elif not known or (known.report.conversation != report.conversation and not report.parent):
                self._bind(slot, report)
            found = self[slot]
            self._slots[slot].report = report
            found.caller = found.caller._replace(fixed_folder=report.folder)
            found.mounts = report.mounts
            found.turns.can_end_turn = report.can_end_turn
            if not report.working:
                found.settle()
                if was_working:
                    from tenfour.guards import guard

                    guard.end_turn(found.caller)
            with self.hub.write(durable=False) as tx:
                self._store_report(tx, found.session, report)
                if not report.working:
                    found.turns.end_turn(tx)
        housekeeping.prune_if_due(self.hub)

    def _store_report(self, tx: Transaction, session: Session, report: SlotReport) -> None:
        """Store the report. A new session needs this at once, or it would be listed as idle and nowhere."""
        agent_lifecycle.update_session(
            tx,
            session,
            sessions.Location(self.host.name, report.folder, report.model),
            working=report.working,
            wakeable=report.wakeable,
            unguarded=report.mounts == {} or not report.guarded,
            skips_approvals=report.skips_approvals,
        )
        if self._host_pid:
            sessions.set_host_pid(tx, session.id, self._host_pid)
        interrupts.set_can_end_turn(tx, session.id, report.can_end_turn)

    def _bind_in_chat(self, slot: str, report: SlotReport, chat: str) -> None:
        """Give the slot its chat's agent. It runs at each report, as the user may rename the chat."""
        Settings(self.hub.store.home, Path(report.folder))  # If they are unusable, no session begins.
        known = self._slots.get(slot)
        previous = known.session.session if known else None
        conversation = f"{self.host.name}:{report.conversation}"
        with self.hub.write(durable=False) as tx:
            agent_id = chats.agent_of(tx, chat)
            session = agent_id and agent_lifecycle.begin_session_as(
                tx, self.hub.token, conversation, agent_id=agent_id, previous=previous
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
                session = agent_lifecycle.begin_subagent_session(
                    tx, process_token, conversation, parent.agent_id
                )
            else:
                wanted = (
                    name_in_environment()
                    if report.wanted is None
                    else report.wanted and names.validate(report.wanted, "@")
                )
                session = agent_lifecycle.begin_session(
                    tx,
                    process_token,
                    conversation,
                    previous=previous,
                    wanted=wanted,
                    seat=seat,
                    project=project_lookup.find(tx, report.folder),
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

        def end_turn() -> None:
            if host_session.turns.can_end_turn:
                self._end_turn(slot)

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
        host_session = HostSession(self.host, caller, tell, report.mounts)
        host_session.turns.can_end_turn = report.can_end_turn
        waker = Waker(
            self.hub, session, settings, wake=partial(self._wake, slot), tell=tell, end_turn=end_turn
        )
        self._slots[slot] = _Slot(report, host_session, waker)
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
                    agent_lifecycle.end_session(tx, session)
                    request_owners.requeue_orphans(tx)

    def close(self) -> None:
        try:
            for slot in self.reports:
                self.end(slot)
        finally:
            self.hub.close()
